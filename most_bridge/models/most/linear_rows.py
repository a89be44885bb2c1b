"""Results of the linear transition model by row and by subject."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array
from most_bridge.errors import DataError, MostBridgeError, SpecError, require_count
from most_bridge.formula import Design, Factor, Frame, Name, parse_expression
from most_bridge.inference.hypotheses import wald_table
from most_bridge.inference.loading_search import loading_notes
from most_bridge.models.fit import Fit
from most_bridge.models.gaussian_shared import group_index, known_groups, residual_type
from most_bridge.models.most.call import MostSpec
from most_bridge.structures.loading import Loading
from most_bridge.transition.table import Transitions


class LinearMostRows(Fit):
    """Everything is conditional on the previous outcome. `level=0` leaves out the subject's random effect."""

    spec: MostSpec
    transitions: Transitions
    design: Design
    exog: Array
    endog: Array
    offset: Array | float
    sigma: float
    loading: Loading | None
    loading_design: Design | None
    loading_x: Array  # the loading's working values, such that its weights are `sigma_u w` in the outcome's units

    def _slope_design(self, frame: Frame) -> Array:
        """The derivative of each column of the design with respect to the lag."""
        name = self.transitions.lag
        if name not in self.design.columns:
            return np.zeros((len(frame), len(self.design.names)))
        lag = frame.column(name)
        if isinstance(lag, Factor):
            raise SpecError(f"{name} is not a number, so the model has no slope in it.")

        def matrix(values: Array) -> Array:
            return self.design.matrix(frame.assign({name: values}))

        uses = [
            each for factors in self.design.term_factors for each in factors if name in parse_expression(each).variables
        ]
        if all(isinstance(parse_expression(each), Name) for each in uses):  # Linear in the lag, so this is exact.
            return matrix(np.ones(len(frame))) - matrix(np.zeros(len(frame)))
        step = 1e-5 * (float(self.endog.std()) or 1.0)
        return (matrix(lag + step) - matrix(lag - step)) / (2 * step)

    def lag_slope(self, frame: Frame) -> Array:
        """`phi` for each row of a table of transitions."""
        return self._slope_design(frame) @ self.params.to_numpy()

    @cached_property
    def _population(self) -> Array:
        return self.exog @ self.params.to_numpy() + self.offset

    @cached_property
    def _weights(self) -> Array:
        return np.zeros(self.nobs) if self.loading is None else self.loading.weights(self.loading_x)

    @cached_property
    def _standard_effects(self) -> Array:
        """Each subject's predicted `u / sigma_u`, in the sign of the working values."""
        weights, starts = self._weights, self.transitions.starts
        information = self.sigma**2 + np.add.reduceat(weights**2, starts)
        return np.add.reduceat(weights * (self.endog - self._population), starts) / information

    def _with_effect(self, level: int | None) -> bool:
        if level is not None:
            require_count("level", level, 0, 1)
        return level != 0 and self.loading is not None

    def _fitted(self, level: int | None) -> Array:
        if not self._with_effect(level):
            return self._population
        return self._population + self._weights * np.repeat(
            self._standard_effects, np.diff(self.transitions.starts, append=self.nobs)
        )

    def fitted(self, level: int | None = None) -> pd.Series:
        return self._by_row(self._fitted(level), "fitted")

    @property
    def _residual_sd(self) -> Array | float:
        return self.sigma

    def residuals(self, type: str = "response", level: int | None = None) -> pd.Series:
        """Raw ("response") or over sigma. The errors are independent, so "normalized" equals "pearson"."""
        scale = 1.0 if residual_type(type) == "response" else self._residual_sd
        return self._by_row((self.endog - self._fitted(level)) / scale, "residual")

    def anova(self) -> pd.DataFrame:
        """A Wald test of each term given the others."""
        self.require_convergence()
        terms = {name: np.flatnonzero(self.design.assign == at) for at, name in enumerate(self.design.term_labels, 1)}
        return wald_table(self.params.to_numpy(), self.cov_params().to_numpy(), terms)

    def ranef(self) -> pd.DataFrame:
        """Each subject's predicted random effect `u`."""
        if self.loading is None:
            raise SpecError('A fit with loading="none" has no random effect.')
        index = group_index([self.transitions.subject], self.transitions.starts, [self.spec.subject])
        return pd.DataFrame({"u": self._standard_effects * self.loading.first_scale(self.loading_x)}, index=index)

    def predict(self, new: Any = None, level: int | None = None) -> pd.Series:
        """The expected next outcome for each row of a table of transitions, which holds the lag as a column.

        A subject that the fit did not see, or none, has a random effect of 0. Long data without the lag are turned
        into transitions as in the fit, and give NaN at baseline.
        """
        if new is None:
            return self.fitted(level).rename("prediction")
        frame = Frame(new, self.frame.functions)
        if self.spec.is_long(frame):
            return self.spec.on_long(frame, lambda rows: LinearMostRows.predict(self, rows, level))
        offset = self.design.offset(frame)
        predictions = self.design.matrix(frame) @ self.params.to_numpy() + (0.0 if offset is None else offset)
        if self._with_effect(level) and self.loading is not None:
            starts = self.transitions.starts
            subjects = known_groups([self.transitions.subject], starts, frame, [Name(self.spec.subject)])
            if len(known := np.flatnonzero((subjects >= 0) & ~np.isnan(predictions))):
                weights = self._weights_at(self.loading, frame.take(known), starts[subjects[known]])
                predictions[known] += weights * self._standard_effects[subjects[known]]
        return pd.Series(predictions, index=frame.index, name="prediction")

    def _weights_at(self, loading: Loading, frame: Frame, first_rows: Array) -> Array:
        """The weights of new rows, each of the subject whose first row in the fit is given."""
        first_times = self.transitions.time[first_rows] - self.transitions.elapsed[first_rows]
        elapsed = frame.numeric(self.spec.time) - first_times
        elapsed[np.abs(elapsed) <= 1e-12 * np.abs(first_times)] = 0.0
        if (elapsed < 0).any() and self.spec.loading in ("step", "decay", "tied"):
            raise DataError(
                "A row is before its subject's first follow-up, where the loading is undefined. Use level=0."
            )
        known = None if self.loading_design is None else self.loading_design.matrix(frame)
        return loading.at(elapsed, self.lag_slope(frame) if self.spec.loading == "tied" else known).weights(
            self.loading_x
        )

    @property
    def _facts(self) -> dict[str, str]:
        return {"Groups": f"{len(self.transitions.starts)} {self.spec.subject}"}

    @property
    def _model_notes(self) -> list[str]:
        notes = list(self.transitions.notes)
        if self.loading is not None:
            notes += loading_notes(self.loading, self.loading_x)
        try:
            explosive = np.abs(self.lag_slope(self.transitions.frame)) >= 1
        except MostBridgeError:  # The lag enters as a factor, and has no slope.
            return notes
        if explosive.any():
            time = self.transitions.time[explosive].min()
            notes.append(
                f"|phi| reaches 1 within follow-up, first at {self.spec.time} {time:.6g}: the process is unstable."
            )
        return notes
