"""The global maximum of the marginal likelihood.

A lag and a random effect explain the same persistence, so the likelihood often has one peak at a small SD and another
at a large one. The SD is therefore scanned first, and the search over the loading starts from each peak.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from most_bridge.arrays import Array, Mask
from most_bridge.inference.loading_search import HOPELESS, LoadingSearch, search_loading, settle_loading
from most_bridge.inference.optimise import Box, Optimum, best_of
from most_bridge.likelihood.ordinal.independent import Solution
from most_bridge.likelihood.ordinal.marginal import MarginalLikelihood
from most_bridge.likelihood.ordinal.settling import Settler

SCALES = (0.4, 0.8, 1.6, 3.2, 6.4, 12.8)
# The valleys between peaks that we have seen are under 0.01 deep for each subject.
DEEPEST_VALLEY = 0.05
# Another peak within this much of the best is inside any 95% interval.
RIVAL = 1.92
LOPSIDED = 4.0


@dataclass(frozen=True)
class Maximum:
    """`pinned` marks the coordinates that an SD of 0 fixes.

    `peaks` holds the optima met on the way, rough ones included, and `rivals` the other local maxima, best first.
    """

    solution: Solution
    nodes: int
    pinned: Mask
    search: LoadingSearch
    peaks: list[Optimum]
    rivals: list[Optimum]


def maximise(likelihood: MarginalLikelihood, independent: Optimum) -> Maximum:
    """`independent` is a rough fit without the random effect."""
    return _Search(likelihood).run(independent)


class _Search:
    def __init__(self, likelihood: MarginalLikelihood) -> None:
        self.likelihood, self.settler = likelihood, Settler(likelihood)
        self.box = self.settler.box
        self.best: tuple[Solution, int] | None = None
        self.peaks: list[Optimum] = []
        self.polished: list[Optimum] = []
        self.falls_from_zero = self.shallow = False

    def run(self, independent: Optimum) -> Maximum:
        loading = self.likelihood.loading
        starts = self.scan_scale(independent)
        searches = [search_loading(loading, self.solve, others, self.box, scale) for others, scale in starts]
        if loading.has_rho:
            self.sweep_back()
        if self.shallow and loading.scales > 1:
            self.try_lopsided(starts[0][0])
        assert self.best is not None
        if self.best[0].optimum.value > independent.value - (RIVAL if self.falls_from_zero else 0.2):
            self.settler = Settler(self.likelihood)
            self.solve(np.append(independent.x, np.zeros(loading.size)), self.box, None, False)
        search = replace(searches[0], values=np.min([search.values for search in searches], axis=0))
        solution, self.settler.nodes = self.best
        pinned = np.zeros(len(solution.optimum.x), dtype=bool)
        if solution.optimum.converged:
            optimum, pinned = settle_loading(loading, self.settler.held_objective(solution), solution.optimum)
            if optimum is not solution.optimum:
                solution = self.settler.solve(optimum.x, self.box.holding(np.flatnonzero(pinned), optimum.x[pinned]))
        best = solution.optimum
        rivals = [peak for peak in self.polished if peak.converged and 1e-3 < peak.value - best.value < RIVAL]
        rivals = [peak for peak in rivals if self.falls_from_zero or peak.x[-loading.size :].any()]
        rivals.sort(key=lambda peak: peak.value)
        peaks = self.peaks + self.polished
        return Maximum(solution, self.settler.nodes, pinned, replace(search, optimum=best), peaks, rivals)

    def scan_scale(self, independent: Optimum) -> list[tuple[Array, float]]:
        """The other parameters and the scale near each peak, with all the loading's scales equal."""
        loading, size = self.likelihood.loading, self.likelihood.rows.size
        direction = (np.arange(loading.size) < loading.scales).astype(float)
        scanner, hopeless = Settler(self.likelihood, roughness=10), 5 + DEEPEST_VALLEY * len(self.likelihood.panel)
        scales, points, values, rising = [0.0], [independent.x], [independent.value], [False]
        for scale in SCALES:
            others = points[-1]
            if len(points) > 1:
                ahead = others + (others - points[-2]) * (scale - scales[-1]) / (scales[-1] - scales[-2])
                others = ahead if self.likelihood.rows.arguments(ahead)[2].min() > 0 else others
            held = self.box.holding(size + np.arange(loading.size), scale * direction)
            optimum = scanner.rough(np.append(others, scale * direction), held)
            scales.append(scale)
            points.append(optimum.x[:size])
            values.append(optimum.value)
            rising.append(bool(optimum.gradient[size:] @ direction < 0))
            if not optimum.value < min(values) + hopeless:
                break
        self.falls_from_zero = not rising[1] and loading.size == 1
        # A peak lies past each rung that is the last to rise, or before one that falls but is above its predecessor.
        values.append(np.inf)
        rising.append(False)
        chosen = {int(np.argmin(values[1:])) + 1}
        for at in range(len(scales)):
            ends_climb = (rising[at] or at == 0) and not rising[at + 1]
            if ends_climb or (not rising[at] and not rising[at + 1] and values[at + 1] < values[at]):
                near = at if at and values[at] < values[at + 1] else at + 1
                if values[near] < min(values) + hopeless:
                    chosen.add(near)
        self.shallow = sum(value < min(values) + hopeless for value in values[1:]) >= 3
        return [(points[at], scales[at]) for at in sorted(chosen, key=values.__getitem__)]

    def sweep_back(self) -> None:
        """The scan goes up in rho, so a ridge that it joins part of the way along may peak further down."""
        best = {peak.x[-1]: peak for peak in sorted(self.peaks, key=lambda peak: -peak.value)}
        least = min(peak.value for peak in best.values())
        for higher, lower in pairwise(sorted(best, reverse=True)):
            if best[higher].value < min(least + HOPELESS, best[lower].value - 0.1):
                found = self.solve(np.append(best[higher].x[:-1], lower), self.box.holding(-1, lower), None, True)
                if found.value < best[lower].value - 0.05:
                    best[lower] = found
                    if found.value < least + HOPELESS:
                        self.solve(found.x, self.box, None, False)

    def try_lopsided(self, others: Array) -> None:
        """Where the data say little about the SD, one scale alone may peak far above where equal ones do."""
        loading = self.likelihood.loading
        for start in LOPSIDED * np.eye(loading.size)[: loading.scales]:
            optimum = self.solve(np.append(others, start), self.box, None, True)
            assert self.best is not None
            best = self.best[0].optimum
            first, second = (each.x[len(others) :][: loading.scales] for each in (optimum, best))
            elsewhere = min(np.abs(first - second).max(), np.abs(first + second).max()) > 0.3
            if optimum.value < best.value + (0.5 if elsewhere else 0):
                self.solve(optimum.x, self.box, None, False)

    def solve(self, start: Array, box: Box, previous: Optimum | None, rough: bool) -> Optimum:
        optimum = self.settler.rough(start, box)
        if rough:
            self.peaks.append(optimum)
            return optimum
        solution = self.settler.solve(optimum.x, box)
        self.polished.append(solution.optimum)
        # Only the best is kept, because each holds arrays as long as the data.
        if self.best is None or best_of([self.best[0].optimum, solution.optimum]) is solution.optimum:
            self.best = solution, self.settler.nodes
        return solution.optimum
