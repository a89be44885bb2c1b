"""What the linear and the ordinal fits with a window or a subject's own volatility share."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array
from most_bridge.errors import ConvergenceError, DataError, SpecError
from most_bridge.formula import Frame
from most_bridge.inference.optimise import Optimum
from most_bridge.inference.surface import Surface, Uncertainty
from most_bridge.likelihood.remedies.integral import Integral
from most_bridge.likelihood.remedies.predictor import Predictor
from most_bridge.likelihood.remedies.search import CLOSE, EXACT, Solver, maximise
from most_bridge.likelihood.remedies.wide import Wide
from most_bridge.models.fit import Key, Parameters
from most_bridge.models.gaussian_shared import group_index
from most_bridge.models.most.call import MostSpec
from most_bridge.models.most.profile import RemedyProfiles
from most_bridge.structures.loading import Loading
from most_bridge.structures.parameters import IDENTITY, LOG, LOGIT, Link
from most_bridge.transition.table import Transitions
from most_bridge.transition.window import Window, WindowColumns, windowed_rows

KAPPA, SIGMA_V, SIGMA = ("memory", "kappa"), ("volatility", "sigma_v"), ("sigma", "sigma")
MOST_CELLS = 30_000_000


class Remedied(RemedyProfiles):
    """`optimum.x` holds the fixed parameters on a standard scale, `kappa`'s, `sigma_v`'s and the loading's."""

    spec: MostSpec
    transitions: Transitions
    loading: Loading | None
    optimum: Optimum
    frame: Frame
    params: Any
    converged: Any
    _index: Any
    _given: Any
    _predictor: Predictor
    _columns: WindowColumns | None
    _outcome_scale = 1.0  # the unit of the working scales
    _unit = 1.0  # that of the objective
    _shift = 0.0  # the log-likelihood less that of the standardised outcome

    # Supplied by each family

    def _likelihood(self) -> Integral:
        raise NotImplementedError

    def _fixed_values(self, x: Array) -> Array:
        """`params`, and then sigma if the model has one."""
        raise NotImplementedError

    def _fixed_working(self, values: Array) -> Array:
        raise NotImplementedError

    def _window_changes(self, working: float) -> tuple[Array, Array]:
        """What `Predictor.window` returns."""
        raise NotImplementedError

    # Fitting

    def _set_predictor(
        self, design: Array, lift: Array, known: Array | None, wide: Wide | None, tie: Array | None = None
    ) -> None:
        """`lift` has a row for each of the window's moving columns. The columns that are `wide` are dropped here."""
        window, upper = (None, 0.0) if self.window is None else (self._window_changes, self.window.fading.upper)
        elapsed, volatile = self.transitions.elapsed, self.spec.volatility == "subject"
        if wide is not None:
            design, lift = np.delete(design, wide.at, axis=1), np.delete(lift, wide.at, axis=1)
            tie = None if tie is None else np.delete(tie, wide.at, axis=1)
        self._predictor = Predictor(design, elapsed, self.loading, volatile, window, lift, upper, known, tie, wide)

    def _maximise_from(self, fixed: Array, loading: Array, plain_llf: float) -> None:
        predictor = self._predictor
        plain = np.concatenate([fixed, np.zeros(predictor.loading_start - predictor.fixed), loading])
        kappas = [] if self._columns is None else self._columns.scan
        found = maximise(self._likelihood(), plain, (self._shift - plain_llf) / self._unit, kappas)
        self.optimum, self._found = found.solution.optimum, found
        if not np.isfinite(self.optimum.value):
            raise ConvergenceError("most found no finite likelihood. Check the outcome for extreme values.")
        self.llf, self.n_parameters = self._shift - self.optimum.value * self._unit, len(plain)
        if self.window is not None and 0 < self.kappa_x < predictor.largest_kappa and not 0 < self.kappa < 1 - 1e-13:
            time = self.spec.time
            raise DataError(
                f"kappa, a fading per unit of {time}, rounds to {self.kappa:.0f} in this unit. Rescale {time}."
            )

    @property
    def window(self) -> Window | None:
        return None if self._columns is None else self._columns.window

    @property
    def kappa_x(self) -> float:
        """The working value of `kappa`."""
        return 0.0 if self._predictor.kappa is None else float(self.optimum.x[self._predictor.kappa])

    @property
    def kappa(self) -> float:
        """The factor by which a state's weight in the window falls in one unit of time. It is 0 for one lag."""
        return 0.0 if self.window is None else self.window.fading.kappa(self.kappa_x)

    @property
    def sigma_v_x(self) -> float | None:
        """`sigma_v` with an arbitrary sign, or None if subjects do not differ in volatility."""
        return None if self._predictor.sigma_v is None else float(self.optimum.x[self._predictor.sigma_v])

    @property
    def sigma_v(self) -> float:
        """The SD of the log of a subject's residual scale."""
        return abs(self.sigma_v_x or 0.0)

    @property
    def _own(self) -> Array:
        return self.optimum.x[self._predictor.loading_start :]

    # Parameters

    @cached_property
    def _reported(self) -> dict[Key, Link]:
        reported = (
            {} if self.loading is None else {("loading", n): k for n, k in zip(self.loading.names, self.loading.links)}
        )
        reported |= {KAPPA: LOGIT} if self.window is not None else {}
        reported |= {SIGMA_V: LOG} if self._predictor.has_volatility else {}
        return reported | ({SIGMA: LOG} if self.spec.family == "gaussian" else {})

    def _natural(self, x: Array) -> Array:
        """`estimates`, but with `kappa` as its working value, which is of order 1 in any unit of time."""
        predictor, fixed = self._predictor, self._fixed_values(x)
        count, start = len(fixed) - (SIGMA in self._reported), predictor.loading_start
        loading = np.empty(0) if self.loading is None else self.loading.natural(x[start:], self._outcome_scale)
        return np.concatenate([fixed[:count], loading, np.abs(x[predictor.fixed : start]), fixed[count:]])

    @cached_property
    def _others(self) -> Parameters:
        keys = list(self._reported)
        values = self._natural(self.optimum.x)[-len(keys) :]
        values[[key == KAPPA for key in keys]] = self.kappa
        return Parameters(keys, values, list(self._reported.values()), np.zeros(len(keys), dtype=bool))

    def loglik_at(self, estimates: pd.Series) -> float:
        """The log-likelihood with every parameter as given."""
        values: dict[Any, float] = dict(zip(self._index, self._given(estimates)))
        if not 0 <= values.get(KAPPA, 0) <= 1:
            raise SpecError(f"kappa must be from 0 to 1, not {values[KAPPA]!r}.")
        own = {name: value for (part, name), value in values.items() if part == "loading"}
        x = [
            *self._fixed_working(np.array([value for key, value in values.items() if key[0] in ("fixed", "sigma")])),
            *([] if self.window is None else [self.window.fading.working(values[KAPPA])]),
            *([values[SIGMA_V]] if SIGMA_V in values else []),
            *([] if self.loading is None else self.loading.working(own, self._outcome_scale)),
        ]
        return self._shift + self._unit * self._likelihood().loglik(np.array(x), EXACT)

    # Uncertainty

    def _at_optimum(self, x: Array) -> tuple[float, Array]:
        """The objective at the only place where `surface` asks for it."""
        return self.optimum.value * self._unit, np.zeros(len(x))

    @cached_property
    def surface(self) -> Surface:
        """The observed information of all parameters together."""
        working = Link(0.0, self._predictor.largest_kappa)
        links = [IDENTITY] * len(self.params) + [working if key == KAPPA else k for key, k in self._reported.items()]
        information = self._found.solution.evaluation.information.corner * self._unit
        box, pinned = self._predictor.box, self._found.pinned
        return Surface(self._at_optimum, self.optimum.x, box, self._natural, links, pinned, information)

    @property
    def _working_covariance(self) -> Array:
        return self.surface.covariance

    @cached_property
    def _se(self) -> Array:
        """Those of `_natural`, on the scales of the surface's links."""
        jacobian = np.nan_to_num(self.surface.jacobian, posinf=0, neginf=0)
        se = np.sqrt(np.maximum(((jacobian @ self._working_covariance) * jacobian).sum(axis=1), 0))
        return np.where(np.isnan(self.surface.uncertainty.se), np.nan, se)

    @cached_property
    def _others_uncertainty(self) -> Uncertainty:
        count, whole = len(self.params), self.surface.uncertainty
        se = self._se[count:].copy()
        if self.window is not None and np.isfinite(se[at := self._others.keys.index(KAPPA)]):
            se[at] *= self.surface.links[count + at].slope(self.kappa_x) * self.window.fading.logit_slope(self.kappa_x)
        return Uncertainty(se, whole.boundary[count:], whole.unidentified[count:])

    def _optima_at_rho(self, working: float) -> list[Optimum]:
        """For `rho_profile`: from the estimate, with each sign of the late scale. Values are minus log-likelihoods."""
        solver, optima = Solver(self._likelihood()), []
        box = solver.box.holding(-1, working)
        for sign in (1, -1):
            scales = self._own[:2] if self._own[:2].any() else np.full(2, 0.3)
            optima.append(
                solver.solve(np.array([*self.optimum.x[:-3], *scales * [1, sign], working]), box, None).optimum
            )
        best = solver.solve(min(optima, key=lambda optimum: optimum.value).x, box, CLOSE).optimum
        return [replace(best, value=best.value * self._unit - self._shift)]

    # Rows and subjects

    @cached_property
    def _used(self) -> Frame:
        """The rows used, with the window in place of the lag."""
        if self._columns is None:
            return self.transitions.frame
        return self._columns.window.placed(self.transitions.frame, self._columns.means(self.kappa_x)[0])

    def _on_new_rows(self, new: Any, predict: Callable[[Any], Any]) -> Any:
        """Predictions from the windows of a new table, empty for a row that is no transition."""
        if new is None:
            return predict(new)
        frame = Frame(new, self.frame.functions)
        if self.window is None:
            return self.spec.on_long(frame, predict) if self.spec.is_long(frame) else predict(frame)
        windowed, rows = windowed_rows(self.window, self.kappa_x, self.spec, frame)
        return predict(windowed).set_axis(rows).reindex(range(len(frame))).set_axis(frame.index)

    def ranef(self) -> pd.DataFrame:
        """The posterior means of each subject's random effect, and of `v`, the log of its relative residual scale."""
        if self.loading is None and self.sigma_v_x is None:
            raise SpecError('A fit with loading="none" has no random effect.')
        (u, z), columns = self._found.solution.evaluation.effects, {}
        if self.loading is not None:
            name = "u" if self.spec.family == "gaussian" else "(Intercept)"
            columns[name] = u * self.loading.first_scale(self._own) * self._outcome_scale
        if self.sigma_v_x is not None:
            columns["v"] = z * self.sigma_v_x
        subjects = self.transitions
        return pd.DataFrame(columns, index=group_index([subjects.subject], subjects.starts, [self.spec.subject]))

    @property
    def _remedy_notes(self) -> list[str]:
        if not self.converged:
            return []
        notes, profile = [], 'Use intervals(method="profile") for it.'
        if self.window is not None and self.kappa_x == 0:
            notes.append(f'kappa is 0: one lag is enough, and the fit equals that without memory="window". {profile}')
        elif self.window is not None and self.kappa == 1:
            notes.append(f"kappa is 1: the window weighs all earlier states alike. {profile}")
        if self.sigma_v_x == 0:
            notes.append(f'sigma_v is 0: the fit equals that without volatility="subject". {profile}')
        drops = [peak.value - self.optimum.value for peak in self._found.peaks if peak.converged]
        if drops := [drop for drop in drops if 10 * CLOSE < drop < 1.92]:
            notes.append(
                f"The likelihood has another peak, {min(drops):.2g} lower. "
                'Wald intervals do not see it; use intervals(method="profile").'
            )
        return notes
