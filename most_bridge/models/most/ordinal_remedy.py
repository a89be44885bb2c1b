"""The ordinal transition model with a window, a subject's own volatility, or both."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError, refuse_past, require_choice
from most_bridge.formula import Design, Frame, Name
from most_bridge.likelihood.ordinal.links import EDGE
from most_bridge.likelihood.ordinal.separation import find_separation
from most_bridge.likelihood.remedies.ordinal import OrdinalIntegral
from most_bridge.likelihood.remedies.predictor import Lines
from most_bridge.likelihood.remedies.scales import ScaledLink, scale_rule
from most_bridge.likelihood.remedies.wide import Turn, Wide
from most_bridge.models.cached import cached_series
from most_bridge.models.gaussian_shared import known_groups
from most_bridge.models.most.ordinal import OrdinalMostFit
from most_bridge.models.most.remedy import MOST_CELLS, Remedied
from most_bridge.models.ordinal.fit import OrdinalModel
from most_bridge.models.ordinal.prediction import PIECE
from most_bridge.transition.window import WindowColumns

MOST_LEVELS = 200


class OrdinalRemedyFit(Remedied, OrdinalMostFit):  # type: ignore[misc]
    """`theta` holds the intercepts, the coefficients, the working `kappa` and `sigma_v`, and the loading's."""

    _scales: tuple[Array, Array]  # during a prediction

    def _estimate(self, model: OrdinalModel) -> None:
        remedy = 'Round the outcome, or use family="gaussian".'
        refuse_past(MOST_LEVELS, model.outcome.size, "With memory or volatility, the number of levels", remedy)
        self._columns = None
        super()._estimate(model)
        rows, plain = self._rows, self.optimum.x
        refuse_past(MOST_CELLS, len(rows) * rows.size, "Rows times parameters", "Use fewer rows, levels or terms.")
        self.one_lag_exog = self.predictors.matrices(model.frame)[0]
        # With a subject's own effect, the size of the weights is part of the model.
        self._unit = 1.0 if self.spec.volatility == "subject" else self._unit
        self._weights = None if model.weights is None else model.weights / self._unit
        self._lay_out(model.frame)
        self._maximise_from(self._scaling.working(self.theta)[: rows.size], plain[rows.size :], self.llf)
        self.theta, self._rivals = self._scaling.natural(self.optimum.x), []
        self._evaluation, lines = self._found.solution.evaluation, Lines(self._predictor, self.optimum.x)
        self.loading = lines.loading
        if self.window is not None:
            predictors, averaging = self.predictors, self.window.averaging
            predictors.design, predictors.partial_design = map(
                averaging, (predictors.design, predictors.partial_design)
            )
            self.loading_design = averaging(self.loading_design)
        if not self.converged:
            return
        upper, lower = lines.columns()[:, rows.intercepts : rows.size]
        gaps = (upper - lower)[len(lower) - len(rows.gap_columns) :]
        offset, offset_of = rows.offset, self.predictors.design.offset
        if offset is not None:
            offset = offset + np.subtract(offset_of(self._used), offset_of(model.frame))  # type: ignore[arg-type]
        self._rows = replace(rows, columns=lower, gap_columns=gaps, weights=self._weights, offset=offset)
        self._separation = find_separation(self._rows, *self._evaluation.slopes[:2])
        if len(gaps):
            self._require_probabilities(self.predictors.matrices(self._used)[1], model.frame.index)

    def _lay_out(self, frame: Frame) -> None:
        rows, predictors, k = self._rows, self.predictors, self._rows.intercepts
        known = None
        if self.spec.memory == "window":
            designs: list[Design] = [
                each for each in (predictors.design, predictors.partial_design, self.loading_design) if each
            ]
            self._columns = WindowColumns(self.spec, self.transitions, designs)
            known = None if self.loading_design is None else self.loading_design.matrix(frame)
        design = np.zeros((2, rows.size + 1, len(rows)))
        design[:, k:-1] = rows.columns
        wide = self._turn(design[:, k : k + self.one_lag_exog.shape[1]])
        design[0, rows.size - len(rows.gap_columns) : -1] += rows.gap_columns
        design[:, -1] = 0 if rows.offset is None else rows.offset
        design[0, :k], design[1, :k] = (rows.level == np.arange(k)[:, None] + side for side in (1, 0))
        design[0, -1, rows.level == 0], design[1, -1, rows.level == k] = EDGE, -EDGE
        lift = np.empty((0, 0))
        if self._columns is not None:
            lift = self._lift(self._columns.moved, 0 if known is None else known.shape[1])
        self._set_predictor(design, lift, known, wide)

    def _turn(self, columns: Array) -> Wide | None:
        """Change the main `columns` of both predictors, and the scaling with them, so that many are wide."""
        scaling, main = self._scaling, columns.shape[1]
        moves = np.isin(np.arange(main) + 2, [] if self._columns is None else self._columns.moved)
        turn = Turn.of(self.one_lag_exog, columns[0], scaling.transform[:main, :main], moves, self._rows.intercepts)
        if turn is None:
            return None
        columns[:] = turn.matrix.T @ columns[0]
        scaling.transform[:main, :main] = turn.transform
        scaling.shift[:, :main] = scaling.shift[:, :main] @ turn.matrix
        scaling.shift[:, : turn.indicators] = 0  # They are not centred.
        return turn.wide

    def _lift(self, moved: Indices, known: int) -> Array:
        """Also notes which of the window's `moved` columns each of ours is, and its multiple at a row's two cuts."""
        rows, predictors, k = self._rows, self.predictors, self._rows.intercepts
        main, count = len(predictors.design.names), rows.size - k
        last = main + 1 + (0 if predictors.partial_design is None else len(predictors.partial_design.names))
        # Ours are those of the coefficients, the offset, and those of the loading's formula.
        sources = np.concatenate([np.arange(2, main + 1), main + 1 + predictors.sources, [0], last + np.arange(known)])
        ours = np.flatnonzero(np.isin(sources, moved))
        pattern = np.hstack([np.ones((k, main - 1)), predictors.pattern, np.ones((k, 1 + known))])[:, ours].T
        self._sources = np.searchsorted(moved, sources[ours])
        self._multiples = np.array([pattern[:, level.clip(0, k - 1)] for level in (rows.level - 1, rows.level)])
        return np.hstack([np.zeros((count + 1 + known, k)), block_diag(self._scaling.transform, np.eye(1 + known))])[
            ours
        ]

    def _window_changes(self, working: float) -> tuple[Array, Array]:
        assert self._columns is not None
        change, slope = self._columns(working)
        return change[self._sources] * self._multiples, slope[self._sources] * self._multiples

    def _likelihood(self) -> OrdinalIntegral:
        return OrdinalIntegral(self._predictor, self.transitions.starts, self.link, self._weights)

    def _fixed_values(self, x: Array) -> Array:
        return self._scaling.natural(x)[: self._rows.size]

    def _fixed_working(self, values: Array) -> Array:
        return self._scaling.working(values)

    def _check(self, model: OrdinalModel) -> None:
        super()._check(model)
        if self.spec.volatility == "subject" and model.cluster is not None:
            subjects, clusters = self.transitions.subject, model.cluster[1].codes
            for row in np.flatnonzero((np.diff(subjects.codes) == 0) & (np.diff(clusters) != 0)):
                raise DataError(
                    f"Subject {subjects.levels[subjects.codes[row]]} is in more than one {model.cluster[0]}. "
                    'With volatility="subject", each cluster must hold whole subjects.'
                )

    def split(self, theta: Array | None = None) -> tuple[Array, Array, Array, Array]:
        *fixed, rest = super().split(theta)
        return fixed[0], fixed[1], fixed[2], rest[len(rest) - (0 if self.loading is None else self.loading.size) :]

    @cached_property
    def _working_covariance(self) -> Array:  # type: ignore[override]
        self.require_convergence()
        model = self.surface.covariance
        if self._cluster is None:
            return model
        slopes, sigma_v = self._evaluation.slopes * self._unit, self._predictor.sigma_v
        by_row = Lines(self._predictor, self.optimum.x).by_row(slopes[:3])
        if sigma_v is not None:
            by_row[sigma_v] = slopes[3]
        influence = np.array([np.bincount(self._cluster[1].codes, line) for line in by_row]).T @ model
        return influence.T @ influence

    def covariance_times(self, right: Array) -> Array:
        # In working parameters, since a covariate far from 0 would cancel every digit of theta's own covariance.
        lift = self._scaling.directions(np.eye(len(self._working_covariance)))
        return lift @ (self._working_covariance @ (lift.T @ np.asarray(right, dtype=float)))

    @cached_series
    def bse(self) -> pd.Series:
        return pd.Series(np.sqrt(np.diag(self.cov_params())), index=self._names)

    @property
    def _signed_sd(self) -> float:
        return 0.0 if self.loading is None else self.loading.first_scale(self._own)

    def predict(self, new: Any = None, kind: str = "probability", effect: str = "average", q: float = 0.5) -> Any:
        """As for `orm`. `effect` also applies to `v`. With a window, earlier rows of `new` are the history."""

        def predictions(table: Any) -> Any:
            twin = copy.copy(self)
            twin._scales = self._residual_scales(table, effect)
            return OrdinalMostFit.predict(twin, table, kind, effect, q)

        return self._on_new_rows(new, predictions)

    def _link_of_rows(self, effect: str) -> Any:
        return ScaledLink(self.link, *self._residual_scales(None, effect))

    def _residual_scales(self, new: Any, effect: str) -> tuple[Array, Array]:
        """The scales to average over, as (scales, rows, 1), and their shares."""
        require_choice("effect", effect, ("average", "zero", "subject"))
        frame = self._used if new is None else Frame(new, self.frame.functions)
        if self.sigma_v and effect == "subject":
            self._modes(frame)  # refuses a subject that the fit did not see
            found = known_groups([self.transitions.subject], self.transitions.starts, frame, [Name(self.spec.subject)])
            return np.exp(np.append(self.ranef()["v"], np.nan)[found])[None, :, None], np.ones(1)
        nodes, shares = scale_rule(self.sigma_v * (effect == "average"))
        return np.broadcast_to(np.exp(self.sigma_v * nodes)[:, None, None], (len(nodes), len(frame), 1)), shares

    def _distributions(
        self, kind: str, linear: Array, weight: Array, partial: Array, labels: Any
    ) -> Iterator[tuple[slice, Array]]:
        (scales, shares), step, twin = self._scales, max(1, PIECE // self._rows.intercepts), copy.copy(self)
        for start in range(0, len(linear), step):
            at = slice(start, start + step)
            twin.link = ScaledLink(self.link, scales[:, at], shares)
            pieces = OrdinalMostFit._distributions(twin, kind, linear[at], weight[at], partial[at], labels[at])
            yield at, np.concatenate([piece for _, piece in pieces])

    @property
    def _facts(self) -> dict[str, str]:
        return {name: fact for name, fact in super()._facts.items() if name != "Quadrature"}

    @property
    def _model_notes(self) -> list[str]:
        return [*super()._model_notes, *self._remedy_notes]
