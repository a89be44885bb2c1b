"""Predictions and draws from a fitted cumulative-link model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError, SpecError, refuse_past, require_choice
from most_bridge.formula import Factor, Frame
from most_bridge.likelihood.ordinal.links import CumulativeLink
from most_bridge.likelihood.ordinal.quadrature import nodes_for, normal_rule
from most_bridge.models.ordinal.design import Outcome, Predictors
from most_bridge.seeds import generator_from
from most_bridge.structures.loading import Loading

KINDS = ("probability", "exceedance", "mean", "quantile", "linear")
MOST_CELLS = 200_000_000
PIECE = 200_000


class Prediction:
    """The part of `OrdinalFit` that looks at rows."""

    frame: Frame
    rows: Indices
    link: CumulativeLink
    outcome: Outcome
    predictors: Predictors
    loading: Loading | None
    subjects: Factor | None
    split: Any
    ranef: Any
    require_convergence: Any
    _by_row: Any
    _signed_sd: Any
    _subject_name: Any

    @property
    def _used(self) -> Frame:
        """The rows used, in the order of `rows`."""
        return self.frame if len(self.rows) == len(self.frame) else self.frame.take(self.rows)

    @property
    def exog(self) -> Array:
        """The main terms' design, without an intercept, in the order of `rows`."""
        return self.predictors.matrices(self._used)[0]

    @property
    def endog(self) -> Indices:
        """Each row's level, counted from 0."""
        return self.outcome.codes

    def _loading_on(self, frame: Frame) -> Loading:
        return Loading(np.ones((len(frame), 1)))

    def _linear(self, frame: Frame) -> tuple[Array, Array]:
        matrix, partial, offset = self.predictors.matrices(frame)
        return matrix @ self.split()[1] + (0 if offset is None else offset), partial

    def predict(self, new: Any = None, kind: str = "probability", effect: str = "average", q: float = 0.5) -> Any:
        """Predictions for the rows of `new`, or for the rows used. A row with an empty cell gives NaN.

        `kind` is "probability" or "exceedance" (a column for each level: P(y = level) or P(y >= level)), "mean",
        "quantile" (the lowest level at which P(y <= level) reaches `q`) or "linear" (no intercepts or partial terms).
        `effect` says what to do with a random effect: "average" over it, set it to "zero", or use the "subject" mode.
        """
        require_choice("kind", kind, KINDS)
        require_choice("effect", effect, ("average", "zero", "subject"))
        if not (isinstance(q, float) and 0 < q < 1):
            raise SpecError(f"q must be between 0 and 1, such as 0.5, not {q!r}.")
        self.require_convergence()
        frame = self._used if new is None else Frame(new, self.frame.functions)
        linear, partial = self._linear(frame)
        weight = np.zeros(len(frame))
        if self.loading is not None and effect != "zero":
            weight = (self.loading if new is None else self._loading_on(frame)).weights(self.split()[3])
            if effect == "subject":
                linear, weight = linear + weight * self._modes(frame), np.zeros(len(frame))
        values = linear if kind == "linear" else self._summarise(kind, q, linear, weight, partial, frame.index)
        order = np.argsort(self.rows, kind="stable") if new is None else slice(None)
        index = self.frame.index[self.rows[order]] if new is None else frame.index
        if values.ndim == 1:
            return pd.Series(values[order], index=index, name=kind)
        return pd.DataFrame(values[order], index=index, columns=pd.Index(self.outcome.values, name=self.outcome.name))

    def _modes(self, frame: Frame) -> Array:
        assert self.subjects is not None
        given = frame.factor(self._subject_name)
        codes = given.codes_in(self.subjects.levels)
        unseen = given.codes[(codes < 0) & (given.codes >= 0)]
        if len(unseen):
            raise DataError(
                f'Subject {given.levels[unseen[0]]} was not in the fit. Use effect="average" for new subjects.'
            )
        return self.subjects.with_codes(codes).spread(self.ranef().iloc[:, 0] / (self._signed_sd or 1.0))

    def _summarise(self, kind: str, q: float, linear: Array, weight: Array, partial: Array, labels: Any) -> Array:
        values = self.outcome.values
        if kind in ("probability", "exceedance"):
            refuse_past(MOST_CELLS, len(linear) * len(values), "Rows times levels", 'Use fewer rows, or kind="mean".')
            table = np.empty((len(linear), len(values)))
            for at, piece in self._distributions(kind, linear, weight, partial, labels):
                table[at] = piece
            return table
        if kind == "mean" and values.dtype.kind not in "biuf":
            raise SpecError(f'The levels of {self.outcome.name} are not numbers, so there is no mean. Use "quantile".')
        summary = np.empty(len(linear))
        for at, above in self._distributions("exceedance", linear, weight, partial, labels):
            if kind == "mean":
                summary[at] = above @ np.diff(values.astype(float), prepend=0)
            else:
                summary[at] = np.where(np.isnan(above[:, 0]), np.nan, (above[:, 1:] > 1 - q).sum(axis=1))
        if kind == "mean":
            return summary
        return pd.Series(values).reindex(np.nan_to_num(summary, nan=-1).astype(int)).to_numpy()

    def _distributions(
        self, kind: str, linear: Array, weight: Array, partial: Array, labels: Any
    ) -> Iterator[tuple[slice, Array]]:
        intercepts, _, gamma, _ = self.split()
        scale = float(np.nanmax(np.abs(weight), initial=0))
        nodes, shares = normal_rule(nodes_for(scale)) if scale else (np.zeros(1), np.ones(1))
        step = max(1, PIECE // len(intercepts))
        for start in range(0, len(linear), step):
            at = slice(start, start + step)
            cuts = self.predictors.cuts(intercepts, gamma, partial[at], labels[at]) + linear[at, None]
            cuts = np.pad(cuts, ((0, 0), (1, 1)), constant_values=(np.inf, -np.inf))
            total = np.zeros((len(cuts), cuts.shape[1] - 1))
            for node, share in zip(nodes, shares):
                z = cuts + node * weight[at, None]
                piece = self.link.cdf(z[:, :-1]) if kind == "exceedance" else self.link.probability(z[:, :-1], z[:, 1:])
                total += share * piece
            total[np.isnan(cuts[:, 1] + weight[at])] = np.nan
            yield at, total

    def simulate(self, seed: Any = None) -> pd.DataFrame:
        """The rows used, with an outcome drawn from the fit, and new random effects if it has them."""
        self.require_convergence()
        generator, frame = generator_from(seed), self._used
        intercepts, _, gamma, working = self.split()
        linear, partial = self._linear(frame)
        if self.loading is not None and self.subjects is not None:
            effects = generator.standard_normal(len(self.subjects.values))
            linear += self.loading.weights(working) * effects[self.subjects.codes]
        # y >= level exactly when the level's cut is above this draw.
        draw = self.link.quantile(generator.random(len(frame))) - linear
        if len(gamma):
            codes = (self.predictors.cuts(intercepts, gamma, partial) > draw[:, None]).sum(axis=1)
        else:
            codes = np.searchsorted(-intercepts, -draw)
        values = self.outcome.values
        drawn = values[codes] if values.dtype.kind in "biuf" else pd.Categorical.from_codes(codes, values, ordered=True)
        return frame.to_pandas().assign(**{self.outcome.name: drawn})
