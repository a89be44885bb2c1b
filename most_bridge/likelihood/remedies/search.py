"""The global maximum of a remedy's likelihood, from the maximum of the model without it.

A window, a lag and a random effect all explain persistence, so `kappa` is scanned before the loading is searched.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf

from most_bridge.arrays import Array, Mask
from most_bridge.errors import ConvergenceError
from most_bridge.inference.loading_search import HOPELESS, NEGLIGIBLE_SCALE, LoadingSearch, search_loading
from most_bridge.inference.optimise import NOISE_TOLERANCE, TOLERANCE, Box, Optimum, best_of, minimise
from most_bridge.likelihood.ordinal.independent import Descent, Penalty, Solution
from most_bridge.likelihood.ordinal.settling import LARGEST_SCALE, TOO_LARGE
from most_bridge.likelihood.remedies.integral import Integral
from most_bridge.likelihood.remedies.predictor import LARGEST_SIGMA_V

# The quadrature's error in the log-likelihood: of a fit, and of a peak that is compared or a profile that is followed.
EXACT, CLOSE = 1e-5, 2e-3
FIRST_SIGMA_V = 0.25
CUSP = 1e-5
# Many coefficients that fit some subjects almost exactly can crawl on for ever, at a high cost for each step.
WILD_SIGMA_V, WILD_ROUNDS = 2.0, 4
LONG_STEP = 0.003
DAMPINGS = (0.0, 0.01, 0.03, 0.1, 0.3, 1.0)
TOO_VOLATILE = "subjects differ in volatility without limit, as when the outcomes of some never change"


class _DampedDescent(Descent):
    """Where subjects of small scale bend the likelihood the wrong way in the coefficients, steps lean towards EM's."""

    edges: tuple[Array, float] | None = None
    follows = False

    def evaluate(self, x: Array) -> Any:
        """A long step takes the nodes along with the edges, which would otherwise slip between them and leave lumps.

        If that gains nothing, shorter steps keep the nodes where they were.
        """
        if self.edges is not None:
            self.likelihood.edges = self.likelihood.find_edges(self.likelihood.lines(x)) if self.follows else self.edges
        self.follows = False
        return super().evaluate(x)

    def newton(self, x: Array, gradient: Array, free: Mask) -> Array:
        lost, plain, fixed = self.latest.lost, self.information, slice(self.likelihood.predictor.fixed)
        if lost is not None and self.likelihood.predictor.has_volatility:
            for share in DAMPINGS:
                if not dpotrf(plain.corner[fixed, fixed] + share * lost[fixed, fixed])[1]:
                    self.information = plain.plus(2 * share * lost)
                    break
        step = super().newton(x, gradient, free)
        self.information, self.edges, self.follows = plain, self.likelihood.edges, np.abs(step).max() > LONG_STEP
        return step


class Solver:
    """Newton's method, with the nodes placed again after every long move."""

    def __init__(self, likelihood: Integral) -> None:
        self.likelihood, self.box = likelihood, likelihood.predictor.box
        # The bounds of the signed SDs stand for no limit at all.
        self.far = np.where(self.box.lower < 0, self.box.upper, np.inf)
        self._adapted: tuple[Array, float | None, bool] | None = None

    def _adapt(self, x: Array, accuracy: float | None) -> bool:
        if self._adapted is None or self._adapted[1] != accuracy or np.abs(x - self._adapted[0]).max() > 0.02:
            with np.errstate(all="ignore"):
                self._adapted = x, accuracy, self.likelihood.adapt(x, accuracy)
        return self._adapted[2]

    def solve(self, x: Array, box: Box, accuracy: float | None, penalty: Penalty | None = None) -> Solution:
        """With no `accuracy`, a rough optimum by the fewest nodes."""
        tolerance, steps, near, rounds = (0.05, 4, 0.3, 5) if accuracy is None else (TOLERANCE, 30, 0.05, 20)
        x, before = box.clip(x), np.inf
        near = near if max(self.likelihood.counts(0)) > 1 else np.inf  # Without nodes, there are none to place again.
        for done in range(rounds):
            settled, descent = self._adapt(x, accuracy), _DampedDescent(self.likelihood, penalty)
            optimum = minimise(
                descent.objective, x, box, newton=descent.newton, tolerance=tolerance, max_iterations=steps
            )
            moved, x = np.abs(optimum.x - x).max(), optimum.x
            is_stuck, before = not optimum.converged and abs(before - optimum.value) < 1e-7, optimum.value
            is_wild = self.likelihood.predictor.wide is not None and abs(self.likelihood.sigma_v(x)) > WILD_SIGMA_V
            is_hopeless = not optimum.converged and ((np.abs(x) >= self.far).any() or (is_wild and done >= WILD_ROUNDS))
            if moved == 0 or (optimum.converged and moved < near) or not settled or is_stuck or is_hopeless:
                break
        # With uneven gaps, kappa and rho have a cusp at 0, beside which Newton's steps neither gain nor stop.
        cusps = np.flatnonzero((box.lower == 0) & (box.upper > 0) & (x < CUSP))
        if settled and is_stuck and len(cusps):
            held = self.solve(x, box.holding(cusps, 0.0), accuracy, penalty)
            if held.optimum.converged and held.optimum.value < optimum.value + NOISE_TOLERANCE:
                return held
        if not settled:
            message = TOO_VOLATILE if self.likelihood.predictor.has_volatility else TOO_LARGE
            optimum = replace(optimum, converged=False, message=message)
        return Solution(optimum, descent.accepted)


@dataclass(frozen=True)
class Maximum:
    """`pinned` marks the coordinates that an SD of 0 fixes, and `peaks` holds the other optima that were polished."""

    solution: Solution
    pinned: Mask
    search: LoadingSearch
    peaks: list[Optimum]


def maximise(likelihood: Integral, plain: Array, plain_value: float, kappas: list[float]) -> Maximum:
    """`plain` is the maximum without the remedies, with zeros for their parameters. `kappas` are those to scan."""
    return _Search(likelihood, plain_value).run(plain, kappas)


class _Search:
    def __init__(self, likelihood: Integral, plain_value: float) -> None:
        self.solver, self.predictor, self.plain_value = Solver(likelihood), likelihood.predictor, plain_value
        self.box, self.first = self.solver.box, self.predictor.loading_start
        loading = self.predictor.loading
        self.scales = self.first + np.arange(0 if loading is None else loading.scales)
        self.peaks: list[Optimum] = []
        self.tried: list[Array] = []

    def run(self, plain: Array, kappas: list[float]) -> Maximum:
        starts = self.scan_kappa(self.rough(plain, self.box), kappas, self.box)
        best = best_of([self.polish(start.x) for start in starts])
        search = LoadingSearch(best, np.empty(0), np.empty(0))
        if self.predictor.loading is not None:
            scale = max(float(np.abs(best.x[self.scales]).max()), 0.3)
            search = search_loading(self.predictor.loading, self.for_loading, best.x[: self.first], self.box, scale)
            self.from_no_effect(plain, kappas)
        best = best_of(self.peaks)
        solution = self.solver.solve(best.x, self.box, EXACT) if best.converged else Solution(best, None)
        if solution.optimum.value > self.plain_value + 10 * EXACT:
            solution = self.solver.solve(plain, self.box, EXACT)
        solution, pinned = self.settle(solution)
        return Maximum(self.checked(solution, pinned), pinned, search, self.peaks)

    def rough(self, start: Array, box: Box) -> Optimum:
        """An SD of 0 is always stationary, so no search starts there."""
        start, sigma_v = start.copy(), self.predictor.sigma_v
        if sigma_v is not None and abs(start[sigma_v]) < NEGLIGIBLE_SCALE:
            start[sigma_v] = FIRST_SIGMA_V / 2 if self.peaks else FIRST_SIGMA_V
        if len(self.scales) and np.abs(start[self.scales]).max() < NEGLIGIBLE_SCALE:
            start[self.scales] = 0.3
        return self.unless_overfitted(self.solver.solve(start, box, None).optimum)

    def unless_overfitted(self, found: Optimum) -> Optimum:
        """End the search once a wide model's best point is at the bound of `sigma_v`, where every step is slow."""
        predictor, best = self.predictor, min([self.plain_value, *(peak.value for peak in self.peaks)])
        is_far = predictor.sigma_v is not None and abs(found.x[predictor.sigma_v]) >= LARGEST_SIGMA_V
        if predictor.wide is not None and is_far and found.value < best:
            raise ConvergenceError(
                f"sigma_v reaches its bound of {LARGEST_SIGMA_V:g}: with {predictor.fixed} coefficients for "
                f"{len(predictor.elapsed):,} rows, the model fits the outcomes of some subjects almost exactly. "
                'Use fewer terms, or leave out volatility="subject".'
            )
        return found

    def from_no_effect(self, plain: Array, kappas: list[float]) -> None:
        """The remedy and the lag may do the random effect's work, at a peak that no start with an effect leads to."""
        own = np.arange(self.first, len(plain))
        box = self.box.holding(own, np.where(np.isin(own, self.scales), 0.0, plain[own]))
        for found in self.scan_kappa(self.rough(plain, box), kappas, box):
            if found.value < best_of(self.peaks).value + HOPELESS:
                start = found.x.copy()
                start[self.scales] = NEGLIGIBLE_SCALE
                self.polish(start)

    def scan_kappa(self, first: Optimum, kappas: list[float], box: Box) -> list[Optimum]:
        """`first`, and the points of the scan that may lead to another peak."""
        index, scanned = self.predictor.kappa, [first]
        if index is None:
            return scanned
        for working in (each for each in kappas if each > first.x[index] + 0.1):
            scanned.append(self.rough(scanned[-1].x, box.holding(index, working)))
            if not scanned[-1].value < first.value + 10 + 0.02 * len(self.solver.likelihood.starts):
                break
        values = np.array([optimum.value for optimum in scanned] + [np.inf])
        peaks = [at for at in range(1, len(scanned)) if values[at] <= min(values[at - 1], values[at + 1])]
        return [scanned[at] for at in [0, *peaks] if not values[at] > values.min() + HOPELESS]

    def polish(self, start: Array) -> Optimum:
        rough = self.rough(start, self.box)
        for tried, peak in zip(self.tried, self.peaks):
            if min(np.abs(rough.x - tried).max(), np.abs(rough.x - peak.x).max()) < 0.05:
                return peak
        self.tried.append(rough.x)
        self.peaks.append(self.unless_overfitted(self.solver.solve(rough.x, self.box, CLOSE).optimum))
        return self.peaks[-1]

    def for_loading(self, start: Array, box: Box, previous: Optimum | None, rough: bool) -> Optimum:
        return self.rough(start, box) if rough else self.polish(start)

    def settle(self, solution: Solution) -> tuple[Solution, Mask]:
        """Put at exactly 0 what has all but reached it, where that costs no likelihood."""
        predictor, box, size = self.predictor, self.box, len(self.box.lower)
        pinned = np.zeros(size, dtype=bool)
        edges = [(np.array([at]), [at], 0.01) for at in (predictor.sigma_v, predictor.kappa) if at is not None]
        if predictor.loading is not None:
            edges.append((self.scales, list(range(self.first, size)), NEGLIGIBLE_SCALE))
            edges += [(np.array([size - 1]), [size - 1], 0.5)] * predictor.loading.has_rho
        for zeroed, fixed, reach in edges:
            x = solution.optimum.x.copy()
            if solution.optimum.converged and np.abs(x[zeroed]).max() < reach and not pinned[zeroed].any():
                if not x[zeroed].any():
                    box, pinned[fixed] = box.holding(np.array(fixed), x[fixed]), True
                    continue
                x[zeroed] = 0
                with np.errstate(all="ignore"):
                    there = self.solver.likelihood.evaluate(x)
                if there is not None and there.value < solution.optimum.value + 1e-3:
                    held = box.holding(np.array(fixed), x[fixed])
                    settled = self.solver.solve(x, held, EXACT)
                    if settled.optimum.converged and settled.optimum.value < solution.optimum.value + 2e-7:
                        solution, box, pinned[fixed] = settled, held, True
        return solution, pinned

    def checked(self, solution: Solution, pinned: Mask) -> Solution:
        optimum, sigma_v, message = solution.optimum, self.predictor.sigma_v, ""
        if sigma_v is not None and abs(optimum.x[sigma_v]) >= self.box.upper[sigma_v]:
            message = TOO_VOLATILE
        elif np.abs(optimum.x[self.scales]).max(initial=0) >= LARGEST_SCALE:
            message = TOO_LARGE
        elif optimum.converged:
            free = ~pinned & ~self.box.touches(optimum.x)
            values = np.linalg.eigvalsh(solution.evaluation.information.corner[np.ix_(free, free)])
            message = "the search ended at a saddle point" if values[0] < -1e-6 * values[-1] else ""
        return replace(solution, optimum=replace(optimum, converged=False, message=message)) if message else solution
