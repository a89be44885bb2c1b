"""Predictions and draws from a fitted cumulative-link model."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError, SpecError, refuse_past, require_choice, require_share
from most_bridge.formula import Factor, Frame
from most_bridge.likelihood.ordinal.links import CumulativeLink
from most_bridge.likelihood.ordinal.quadrature import nodes_for, normal_rule
from most_bridge.models.ordinal.design import Outcome, Predictors
from most_bridge.seeds import generator_from
from most_bridge.structures.loading import Loading

KINDS = ("probability", "exceedance", "mean", "quantile", "linear")
EFFECTS = ("average", "zero", "subject")
MOST_CELLS = 200_000_000
PIECE = 60_000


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
    optimum: Any
    _rows: Any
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
        require_choice("effect", effect, EFFECTS)
        require_share("q", q, 0.5)
        self.require_convergence()
        frame = self._used if new is None else Frame(new, self.frame.functions)
        linear, partial = self._linear(frame)
        shift, weight = self._effect(frame, effect, fitted=new is None)
        linear += shift
        values = linear if kind == "linear" else self._summarise(kind, q, linear, weight, partial, frame.index)
        order = np.argsort(self.rows, kind="stable") if new is None else slice(None)
        index = self.frame.index[self.rows[order]] if new is None else frame.index
        if values.ndim == 1:
            return pd.Series(values[order], index=index, name=kind)
        columns = pd.Index(self.outcome.values, name=self.outcome.name)
        return pd.DataFrame(values[order], index=index, columns=columns, copy=False)

    def residuals(self, type: str = "probability", effect: str = "average") -> pd.Series:
        """Li and Shepherd's P(Y < y) - P(Y > y), as in rms; or with "response", the outcome less its mean.

        `effect` is as in `predict`.
        """
        require_choice("type", type, ("probability", "response"))
        require_choice("effect", effect, EFFECTS)
        if type == "response":
            mean = self.predict(kind="mean", effect=effect).to_numpy()
            return self._by_row(self.outcome.values[self.endog], "residual") - mean
        self.require_convergence()
        shift, weight = self._effect(self._used, effect, fitted=True)
        ends = np.column_stack(self._rows.arguments(self.optimum.x)[:2]) + shift[:, None]
        above = _averaged(self._link_of_rows(effect).cdf, ends, weight, _rule(weight))
        return self._by_row(1 - above[:, 0] - above[:, 1], "residual")

    def _link_of_rows(self, effect: str) -> Any:
        """The distribution of the noise in the rows used."""
        return self.link

    def _effect(self, frame: Frame, effect: str, fitted: bool) -> tuple[Array, Array]:
        """What the random effect adds to each row, and the weight of the part that is to be averaged over."""
        none = np.zeros(len(frame))
        if self.loading is None or effect == "zero":
            return none, none
        weight = (self.loading if fitted else self._loading_on(frame)).weights(self.split()[3])
        return (weight * self._modes(frame), none) if effect == "subject" else (none, weight)

    def _modes(self, frame: Frame) -> Array:
        assert self.subjects is not None
        given = frame.factor(self._subject_name)
        codes = given.groups_in(self.subjects)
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
            table = np.empty((len(linear), len(values)), order="F" if len(values) <= 100 else "C")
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
        rule, step = _rule(weight), max(1, PIECE // len(intercepts))
        for start in range(0, len(linear), step):
            at = slice(start, start + step)
            # Stored level by level, or row by row, whichever gives the longer loops.
            order: Any = "F" if len(intercepts) < 100 else "C"
            cuts = np.add(
                self.predictors.cuts(intercepts, gamma, partial[at], labels[at]), linear[at, None], order=order
            )
            above = np.empty((len(cuts), len(intercepts) + 1), order=order)
            above[:, 0], above[:, 1:] = 1, _averaged(self.link.cdf, cuts, weight[at], rule)
            if kind == "probability":
                # Each difference is taken in the nearer tail.
                below = _averaged(self.link.survival, cuts, weight[at], rule)
                middle = np.where(above[:, 2:] > 0.5, np.diff(below, axis=1), -np.diff(above[:, 1:], axis=1))
                above[:, 0], above[:, 1:-1] = below[:, 0], middle
            above[np.isnan(cuts[:, 0] + weight[at])] = np.nan
            yield at, above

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


def _rule(weight: Array) -> tuple[Array, Array] | None:
    scale = float(np.nanmax(np.abs(weight), initial=0))
    return normal_rule(nodes_for(scale)) if scale else None


def _averaged(
    function: Callable[[Array], Array], cuts: Array, weight: Array, rule: tuple[Array, Array] | None
) -> Array:
    """The mean of `function(cuts + weight u)` over a standard normal u, for a line of cuts in each row."""
    if rule is None:
        return function(cuts)
    total = np.zeros_like(cuts)
    for node, share in zip(*rule):
        total += share * function(cuts + node * weight[:, None])
    return total
