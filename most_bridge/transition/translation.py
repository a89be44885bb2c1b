"""From a corFloorExp correlation pattern to the linear transition model that comes closest to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array
from most_bridge.errors import ConvergenceError, SpecError, require_choice, require_flags
from most_bridge.inference.optimise import Box, Optimum, best_of, minimise
from most_bridge.structures.correlation import STEP
from most_bridge.structures.floor import corFloorExp
from most_bridge.structures.loading import NAMED_LOADINGS, DecayLoading, Loading, TiedLoading, named_loading
from most_bridge.transition.closed_forms import (
    BASELINES,
    Implied,
    correlation_of,
    implied,
    moments,
    one_number,
    visit_times,
)

MAX_VISITS = 400
# The loss is this multiple of 1 - accuracy, so that the optimiser's tolerance settles accuracy to 1e-11.
LOSS_SCALE = 100.0
# sigma_u w / sigma stays within this, where the subject's share of the variance is 1 to within 1e-4.
LARGEST_LOADING = 100.0
LARGEST_STATIONARY_PHI = 1 - 1e-6


@dataclass(frozen=True, eq=False)
class Translation:
    """The closest model, with `phi = b + d time` and a residual standard deviation of 1.

    `accuracy` is 1 minus the squared error over the off-diagonal correlations, divided by their squared spread.
    """

    loading: str
    params: pd.Series  # b, d, r = sigma_u^2, and the loading's parameters
    accuracy: float
    target: pd.DataFrame
    implied: Implied

    @property
    def largest_error(self) -> float:
        return float(np.abs(self.implied.correlation.to_numpy() - self.target.to_numpy()).max())

    def __repr__(self) -> str:
        values = ", ".join(f"{name} = {value:.4g}" for name, value in self.params.items())
        fit = f"accuracy {self.accuracy:.4f}, largest error {self.largest_error:.3f}"
        return f'<closest transition model, loading="{self.loading}": {values}; {fit}>'


def closest_transition(
    target: Any, times: Any, *, loading: str = "decay", lag_by_time: bool = True, baseline: str = "fresh"
) -> Translation:
    """The linear transition model whose correlations at the follow-up `times` are nearest to those of `target`.

    `target` gives corFloorExp's `k`, `a` and `b`: a dict or Series, a fit with that structure, or the result of
    `correlation_target`. `lag_by_time=False` holds `d` at 0.
    """
    require_choice("loading", loading, NAMED_LOADINGS)
    require_choice("baseline", baseline, BASELINES)
    require_flags(lag_by_time=lag_by_time)
    at = visit_times(times, MAX_VISITS)
    if len(at) < 3:
        raise SpecError(f"A correlation pattern needs at least 3 follow-up times, not {len(at)}.")
    wanted = corFloorExp().matrix(at, *_target_values(target))
    problem = _Problem(at, wanted, loading, bool(lag_by_time), baseline == "stationary")
    # The model without d is a start for the one with it, which can then never come out worse.
    optimum = _Problem(at, wanted, loading, False, baseline == "stationary").solve([])
    if lag_by_time:
        optimum = problem.solve([np.append(optimum.x[0], optimum.x)])
    if not optimum.converged:
        raise ConvergenceError(f"The closest model was not found: {optimum.message}. Try a simpler loading.")
    phi, weights = problem.slopes @ optimum.x[: problem.lags], problem.weights(optimum.x)[0]
    d = (phi[-1] - phi[0]) / (at[-1] - at[0])
    params, unit = {"b": phi[0] - d * at[0], "d": d, "r": weights[0] ** 2}, weights[0] or 1.0
    if (bound := problem.loading(phi)) is not None:
        params |= dict(zip(bound.names, bound.natural(optimum.x[problem.lags :])))
    index = pd.Index(at, name="time")
    return Translation(
        loading,
        pd.Series(params),
        1 - optimum.value / LOSS_SCALE,
        pd.DataFrame(wanted, index, index),
        implied(at, phi=phi, w=weights / unit, sigma_u=abs(unit), baseline=baseline),
    )


def _target_values(target: Any) -> list[float]:
    values = getattr(target, "cor_params", target)
    if not isinstance(values, Mapping | pd.Series) or set(values.keys()) != set("kab"):
        raise SpecError('target must give k, a and b, as in {"k": 0.3, "a": -1, "b": 0}, or be a corFloorExp fit.')
    structure = getattr(getattr(target, "spec", None), "correlation", corFloorExp())
    if not isinstance(structure, corFloorExp):
        raise SpecError(f"The target fit must use corFloorExp, not {type(structure).__name__}.")
    k, a, b = (one_number(values[name], name) for name in "kab")
    if not 0 <= k < 1:
        raise SpecError(f"k is the floor itself, at least 0 and below 1, not {k:g}.")
    return [k, a, b]


class _Problem:
    """The parameters are phi at the first visit, phi at the last if it may differ, and the loading's working ones."""

    def __init__(self, times: Array, wanted: Array, name: str, lag_by_time: bool, stationary: bool) -> None:
        self.name, self.stationary, self.elapsed = name, stationary, times - times[0]
        share = self.elapsed / self.elapsed[-1]
        self.slopes = np.column_stack([1 - share, share] if lag_by_time else [np.ones(len(times))])
        self.lags = self.slopes.shape[1]
        self.pairs = np.tril_indices(len(times), -1)
        self.wanted, self.neighbours, self.far = wanted[self.pairs], np.diag(wanted, 1), wanted[0, -1]
        self.spread = float(((self.wanted - self.wanted.mean()) ** 2).sum())
        if not self.spread > 1e-12 * len(self.wanted):
            raise SpecError(
                f"The target's correlations are all {self.wanted[0]:.4g} at these times, so it has no decay to match. "
                "Check that a and b are in the unit of the times."
            )
        self.bound = None if name in ("none", "tied") else named_loading(name, self.elapsed)

    def loading(self, phi: Array) -> Loading | None:
        return TiedLoading(self.elapsed, phi) if self.name == "tied" else self.bound

    def weights(self, x: Array) -> tuple[Array, Array]:
        """`sigma_u w`, and its derivative with respect to each of `x` along the rows."""
        loading, own = self.loading(self.slopes @ x[: self.lags]), x[self.lags :]
        jacobian = np.zeros((len(x), len(self.elapsed)))
        if loading is None:
            return np.zeros(len(self.elapsed)), jacobian
        jacobian[self.lags :] = loading.jacobian(own).T
        if self.name == "tied":
            jacobian[: self.lags] = -own[1] * (self.elapsed > 0) * self.slopes.T
        return loading.weights(own), jacobian

    def loss(self, x: Array) -> tuple[float, Array]:
        phi = (x + STEP * 1j * np.eye(len(x)))[:, : self.lags] @ self.slopes.T
        weights, jacobian = self.weights(x)
        correlation = correlation_of(moments(phi, weights + STEP * 1j * jacobian, self.stationary)[2])
        errors = correlation[:, self.pairs[0], self.pairs[1]] - self.wanted
        losses = (errors**2).sum(axis=1) * (LOSS_SCALE / self.spread)
        return float(losses[0].real), losses.imag / STEP

    def solve(self, known: list[Array]) -> Optimum:
        ends = np.clip((self.neighbours[[0, -1]] - self.far) / (1 - self.far + 1e-12), 0.05, 0.95)
        phi = ends if self.lags == 2 else ends.mean(keepdims=True)
        limit = np.full(self.lags, np.inf)
        limit[0] = LARGEST_STATIONARY_PHI if self.stationary else np.inf
        box, loading = Box(-limit, limit), self.loading(self.slopes @ phi)
        if loading is None:
            return best_of([minimise(self.loss, start, box) for start in (phi, *known)])
        own = loading.box
        box = Box.join(box, Box(np.maximum(own.lower, -LARGEST_LOADING), np.minimum(own.upper, LARGEST_LOADING)))
        size = np.sqrt(np.clip(self.far, 0.05, 0.95) / (1 - min(self.far, 0.95)))
        shapes = [each * size for each in loading.directions()]
        shapes += [shape * np.append(1.0, np.full(len(shape) - 1, 1 - phi.mean())) for shape in shapes]
        rhos = [[rho] for rho in loading.scan()[[0, 2, -2]]] if isinstance(loading, DecayLoading) else [[]]
        starts = known + [np.concatenate([phi, shape, rho]) for shape in shapes for rho in rhos]
        scanned = [
            minimise(self.loss, start, box, tolerance=1e-5, confirm=False, max_iterations=80) for start in starts
        ]
        return best_of([minimise(self.loss, each.x, box) for each in sorted(scanned, key=lambda each: each.value)[:2]])
