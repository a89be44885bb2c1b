"""The linear transition model with a window, a subject's own volatility, or both."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from most_bridge.arrays import Array
from most_bridge.errors import SpecError, refuse_past
from most_bridge.formula import Design
from most_bridge.likelihood.remedies.gaussian import GaussianIntegral
from most_bridge.likelihood.remedies.predictor import Lines
from most_bridge.likelihood.remedies.wide import Turn, Wide
from most_bridge.models.cached import cached_series
from most_bridge.models.most.call import MostSpec
from most_bridge.models.most.linear import LinearMostFit
from most_bridge.models.most.linear_rows import LinearMostRows
from most_bridge.models.most.remedy import MOST_CELLS, Remedied
from most_bridge.structures.loading import TiedLoading
from most_bridge.transition.methods import TransitionMethods
from most_bridge.transition.simulation.law import is_affine
from most_bridge.transition.table import Transitions
from most_bridge.transition.window import WindowColumns


class LinearRemedyFit(Remedied, TransitionMethods, LinearMostRows):  # type: ignore[misc]
    """With `volatility="subject"`, `sigma` is the median subject's residual SD."""

    title = LinearMostFit.title

    def __init__(self, spec: MostSpec, transitions: Transitions) -> None:
        plain = LinearMostFit(spec, transitions)
        for name in ("spec", "transitions", "frame", "rows", "nobs", "endog", "design", "loading", "loading_design"):
            setattr(self, name, getattr(plain, name))
        self.one_lag_exog, self._regression = plain.exog, plain.objective.likelihood.regression
        self._outcome_scale = self._regression.scale
        self._shift = -self.nobs * float(np.log(self._outcome_scale))
        refuse_past(MOST_CELLS, plain.exog.size, "Rows times coefficients", "Use fewer rows or terms.")
        start = np.append(self._lay_out(plain.evaluation.coefficients), np.log(plain.sigma / self._outcome_scale))
        self._maximise_from(start, self._rescaled(plain.loading_x, 1 / self._outcome_scale), plain.llf)
        self.sigma = float(self._fixed_values(self.optimum.x)[-1])
        self.loading_x = self._rescaled(self._own, self._outcome_scale)
        if self.window is not None:
            self.design, self.loading_design = map(self.window.averaging, (self.design, self.loading_design))
        offset = self.design.offset(self._used)
        self.exog, self.offset = self.design.matrix(self._used), 0.0 if offset is None else offset
        if self.loading is not None:
            self.loading = Lines(self._predictor, self.optimum.x).loading

    def _rescaled(self, loading_x: Array, unit: float) -> Array:
        return loading_x * np.where(np.arange(len(loading_x)) < (self.loading.scales if self.loading else 0), unit, 1)

    def _lay_out(self, start: Array) -> Array:
        """Returns the plain fit's working coefficients, `start`, as ours."""
        regression, frame, lag = self._regression, self.transitions.frame, self.transitions.lag
        self._columns, lift, known, moves = None, np.empty((0, 0)), None, np.zeros(regression.size, dtype=bool)
        if self.spec.memory == "window":
            designs: list[Design] = [each for each in (self.design, self.loading_design) if each]
            if self.spec.loading == "tied" and not is_affine(designs, lag):
                raise SpecError(f'With a window, loading="tied" needs a straight line in {lag}. Use loading="decay".')
            self._columns = WindowColumns(self.spec, self.transitions, designs)
            known = None if self.loading_design is None else self.loading_design.matrix(frame)
            moves = np.isin(np.arange(regression.size) + 1, self._columns.moved)
        slopes = self._slope_design(frame) if isinstance(self.loading, TiedLoading) else None
        moves = moves if slopes is None else moves | slopes.any(axis=0)
        standard, transform = regression.standard[:-1], regression.transform
        turn = Turn.of(self.one_lag_exog, standard, transform / self._outcome_scale, moves, 0)
        if turn is not None:
            standard, start = turn.matrix.T @ standard, np.linalg.solve(turn.matrix, start)
            transform = turn.transform * self._outcome_scale
        # The residual is the last standard row less the others' fit. Log sigma has a column of zeros.
        design = np.vstack([-standard, np.zeros(self.nobs), regression.standard[-1]])
        self._transform = transform
        to_coefficients = np.column_stack([transform, np.zeros(regression.size), regression.least_squares])
        if self._columns is not None:
            mean = np.vstack([np.eye(len(design))[-1], to_coefficients]) / -self._outcome_scale
            lift = block_diag(mean, np.eye(0 if known is None else known.shape[1]))[self._columns.moved]
        wide = None if turn is None else Wide(turn.wide.at, -turn.wide.matrix)
        self._set_predictor(design[None], lift, known, wide, None if slopes is None else slopes @ to_coefficients)
        return start

    def _window_changes(self, working: float) -> tuple[Array, Array]:
        assert self._columns is not None
        change, slope = self._columns(working)
        return change[None], slope[None]

    def _likelihood(self) -> GaussianIntegral:
        return GaussianIntegral(self._predictor, self.transitions.starts)

    def _fixed_values(self, x: Array) -> Array:
        size = self._regression.size
        coefficients = self._regression.least_squares + self._transform @ x[:size]
        return np.append(coefficients, np.exp(x[size]) * self._outcome_scale)

    def _fixed_working(self, values: Array) -> Array:
        standard = np.linalg.solve(self._transform, values[:-1] - self._regression.least_squares)
        return np.append(standard, np.log(values[-1] / self._outcome_scale))

    @cached_series
    def params(self) -> pd.Series:
        return pd.Series(self._fixed_values(self.optimum.x)[:-1], index=pd.Index(self.design.names, dtype=object))

    def cov_params(self) -> pd.DataFrame:
        size, names = self._regression.size, self.params.index
        return pd.DataFrame(self._transform @ self.surface.covariance[:size, :size] @ self._transform.T, names, names)

    @property
    def covariance_root(self) -> Array:
        """A root of the joint covariance of the coefficients, the remedies' parameters, `loading_x` and log sigma."""
        size, start = self._regression.size, self._predictor.loading_start
        values, vectors = np.linalg.eigh(self.surface.covariance)
        root = vectors * np.sqrt(np.maximum(values, 0))
        root[start:] *= self._rescaled(np.ones(len(self._own)), self._outcome_scale)[:, None]
        return np.vstack([self._transform @ root[:size], root[size + 1 :], root[size]])

    @property
    def rho_scan(self) -> pd.DataFrame:
        """For `decay`, the profile log-likelihood, roughly, at the values of `rho` that the search visited."""
        return pd.DataFrame({"rho": self._found.search.rho, "llf": self._shift - self._found.search.values})

    @property
    def _standard_effects(self) -> Array:  # type: ignore[override]
        return self._found.solution.evaluation.effects[0]

    @property
    def _residual_sd(self) -> Array:
        v = self._found.solution.evaluation.effects[1] * (self.sigma_v_x or 0.0)
        return self.sigma * np.exp(v).repeat(np.diff(self.transitions.starts, append=self.nobs))

    def predict(self, new: Any = None, level: int | None = None) -> pd.Series:
        """The expected next outcome. With a window, each subject's earlier rows in `new` are its history."""
        return self._on_new_rows(new, partial(super().predict, level=level))

    @property
    def _model_notes(self) -> list[str]:
        return [*super()._model_notes, *self._remedy_notes]
