"""The global maximum of the marginal likelihood: the search over the loading starts from each peak in the SD."""

from dataclasses import dataclass

import numpy as np

from most_bridge.arrays import Array, Mask
from most_bridge.inference.loading_search import search_loading, settle_loading
from most_bridge.inference.optimise import Box, Optimum, best_of
from most_bridge.likelihood.ordinal.independent import Solution
from most_bridge.likelihood.ordinal.marginal import MarginalLikelihood
from most_bridge.likelihood.ordinal.scale_scan import LARGEST, Rung, has_long_subjects, scan_scale
from most_bridge.likelihood.ordinal.settling import LARGEST_SCALE, Settler
from most_bridge.likelihood.ordinal.stand_in import can_stand_in
from most_bridge.likelihood.ordinal.survey import Survey
from most_bridge.structures.loading import DecayLoading, Loading, StepLoading

# Another peak within this much of the best is inside any 95% interval.
RIVAL = 1.92
LOPSIDED = 4.0
# The data favour one sign of the late scale clearly when the other fits this much worse.
DECISIVE = 5.0
# A survey that misses the best peak's height by more than this is made again from that peak.
AGREEMENT = 0.15
# A huge scale sends its rows to the lowest and the highest level, so it fits only if most rows are there.
MOSTLY_AT_THE_ENDS = 0.7
# An effect below this share of the SD of the subjects' fixed parts may have a remote rival.
REMOTE = 0.6


@dataclass(frozen=True)
class Maximum:
    """`pinned` marks the coordinates that an SD of 0 fixes.

    `peaks` holds the optima met on the way, rough ones included, or is None if a survey spared the scan of `rho`.
    `rivals` holds the other local maxima, best first.
    """

    solution: Solution
    nodes: int
    pinned: Mask
    peaks: list[Optimum] | None
    rivals: list[Optimum]


def maximise(likelihood: MarginalLikelihood, independent: Optimum, surveying: bool = True) -> Maximum:
    """`independent` is a rough fit without the random effect."""
    return _Search(likelihood).run(independent, surveying and likelihood.loading.has_rho and can_stand_in(likelihood))


class _Search:
    def __init__(self, likelihood: MarginalLikelihood) -> None:
        self.likelihood, self.settler = likelihood, Settler(likelihood)
        self.box = self.settler.box
        self.best: tuple[Solution, int] | None = None
        self.peaks: list[Optimum] = []
        self.polished: list[Optimum] = []
        self.climbed = np.empty(0)
        self.survey: Survey | None = None

    def run(self, independent: Optimum, surveying: bool) -> Maximum:
        loading = self.likelihood.loading
        equal = self.likelihood.with_equal_scales()
        scanner = self.settler if equal is self.likelihood else Settler(equal)
        scan = scan_scale(scanner, independent, alone=loading.size == 1)
        self.settler.centres, self.settler.rough_nodes = scanner.centres, scanner.rough_nodes
        self.settler.rough_chosen_at = scanner.rough_chosen_at
        falls_from_zero = scan.falls_from_zero and loading.size == 1
        if loading.size == 1 and scan.peaks[0].climbed:
            self.climbed = np.append(scan.peaks[0].others, scan.peaks[0].scale)
        surveyed = surveying and len(scan.peaks) == 1 and self.follow_surveys(scanner, scan.peaks[0])
        for peak in [] if surveyed else scan.peaks:
            search_loading(loading, self.solve, peak.others, self.box, peak.scale)
        if self.is_mostly_at_the_ends() if surveyed else scan.shallow and loading.scales > 1:
            self.try_lopsided(scan.peaks[0].others)
        assert self.best is not None
        if self.survey and not surveyed and self.survey.least < self.best[0].optimum.value - DECISIVE:
            # Even a survey that is not trusted may have seen a remote peak.
            for start in filter(self.likelihood.rows.is_feasible, self.survey.peaks[:1]):
                self.solve(start, self.box, None, False)
        found = self.best[0].optimum
        vanished = found.converged and np.abs(found.x[len(independent.x) :][: loading.scales]).max() < 1e-4
        if not vanished and found.value > independent.value - (RIVAL if falls_from_zero else 0.2):
            self.settler = Settler(self.likelihood)
            self.solve(np.append(independent.x, np.zeros(loading.size)), self.box, None, False)
        self.try_without_the_lag()
        self.try_the_bound()
        solution, self.settler.nodes = self.best
        pinned = np.zeros(len(solution.optimum.x), dtype=bool)
        if solution.optimum.converged:
            optimum, pinned = settle_loading(loading, self.settler.held_objective(solution), solution.optimum)
            if optimum is not solution.optimum:
                solution = self.settler.solve(optimum.x, self.box.holding(np.flatnonzero(pinned), optimum.x[pinned]))
        best = solution.optimum
        rivals = [peak for peak in self.polished if peak.converged and 1e-3 < peak.value - best.value < RIVAL]
        rivals = [peak for peak in rivals if falls_from_zero or peak.x[-loading.size :].any()]
        rivals.sort(key=lambda peak: peak.value)
        return Maximum(solution, self.settler.nodes, pinned, None if surveyed else self.peaks + self.polished, rivals)

    def follow_surveys(self, scanner: Settler, flat: Rung) -> bool:
        """Climb the peaks that the stand-in shows. False if it cannot be trusted to have shown them all."""
        if not flat.climbed:
            scanner.rough(np.append(flat.others, flat.scale), scanner.box.holding(-1, flat.scale))
        anchor = scanner.last.accepted
        for _ in range(3):
            if anchor is None:
                return False
            self.survey = survey = Survey(self.likelihood, anchor)
            if not survey.is_promising:
                return False
            for start in survey.peaks:
                if not any(survey.is_beside(start, peak.x) for peak in self.polished):
                    self.solve(start, self.box, None, False)
            assert self.best is not None
            best = self.best[0]
            if not best.optimum.converged:
                return False
            if best.evaluation is anchor or abs(best.optimum.value - survey.least) < AGREEMENT:
                break
            anchor = best.evaluation
        if not survey.is_faithful(best.evaluation):
            return False
        if best.optimum.x[-1] < survey.workings[1] / 100:
            # With uneven visits the profile can be level at 0 and still peak before the scan's next point.
            self.solve(np.append(best.optimum.x[:-1], survey.workings[1] / 2), self.box, None, False)
        return True

    def is_mostly_at_the_ends(self) -> bool:
        shares = self.likelihood.rows.marginal_shares()
        return bool(1 - shares[0] + shares[-1] > MOSTLY_AT_THE_ENDS)

    def try_without_the_lag(self) -> None:
        """Where the fixed terms set subjects far apart, as a strong lag does, a large effect may do so instead.

        The valley between those two peaks can be too deep for the scan of the SD to cross.
        """
        assert self.best is not None
        likelihood, best, found = self.likelihood, self.best[0].optimum, self.best[0].evaluation
        rows, panel, loading = likelihood.rows, likelihood.panel, likelihood.loading
        if not best.converged:
            return
        apart = float(np.std(panel.totals(rows.combine(best.x[rows.intercepts : rows.size])) / panel.lengths))
        # A long subject's own rows settle the lag.
        if apart < max(likelihood.link.noise, self.typical_weight(best) / REMOTE) or has_long_subjects(
            likelihood, found
        ):
            return
        for direction in _remote_directions(loading):
            direction[: loading.scales] *= np.clip(1.6 * apart, 3 * likelihood.link.noise, LARGEST)
            held, scanner = self.box.holding(rows.size + np.arange(loading.size), direction), self.settler.coarser(10)
            optimum = scanner.rough(scanner.rough(np.append(best.x[: rows.size], direction), held).x, self.box)
            if optimum.value < self.best[0].optimum.value + RIVAL + 1 and self.typical_weight(optimum) > apart / 3:
                self.solve(optimum.x, self.box, None, False)

    def typical_weight(self, optimum: Optimum) -> float:
        return float(np.sqrt(np.mean(self.likelihood.loading.weights(optimum.x[self.likelihood.rows.size :]) ** 2)))

    def try_the_bound(self) -> None:
        """On the way to an infinite SD the gains fall below the rule's error, and a climb may stop anywhere."""
        assert self.best is not None
        best, size = self.best[0].optimum, self.likelihood.rows.size
        at = size + int(np.abs(best.x[size:][: self.likelihood.loading.scales]).argmax())
        if best.converged and abs(best.x[at]) > LARGEST:
            start, bound = best.x.copy(), np.copysign(LARGEST_SCALE, best.x[at])
            start[: size + self.likelihood.loading.scales] *= bound / best.x[at]
            solution = self.settler.solve(start, self.box.holding(at, bound))
            if solution.optimum.value < best.value + 1e-4:
                self.best = solution, self.settler.nodes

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
        if rough:
            return self.descend(start, box)
        if not np.array_equal(start, self.climbed):
            optimum = self.settler.rough(start, box)
            start = optimum.x
            for peak in self.polished:
                if peak.converged and self.is_at(optimum, peak):
                    return peak
        solution = self.settler.solve(start, box)
        self.polished.append(solution.optimum)
        # Only the best is kept, because each holds arrays as long as the data.
        if self.best is None or best_of([self.best[0].optimum, solution.optimum]) is solution.optimum:
            self.best = solution, self.settler.nodes
        return solution.optimum

    def is_at(self, optimum: Optimum, peak: Optimum) -> bool:
        """Whether polishing a rough optimum would only find this peak again."""
        size, scales = self.likelihood.rows.size, self.likelihood.loading.scales
        apart = optimum.x[size:] - peak.x[size:]
        if optimum.x[size:][:scales] @ peak.x[size:][:scales] < 0:
            apart[:scales] += 2 * peak.x[size:][:scales]
        near = np.abs(apart).max() < 0.02 and abs(optimum.value - peak.value) < 0.01
        return bool(near and np.abs(peak.x[size:][:scales]).max() > 0.2)

    def descend(self, start: Array, box: Box) -> Optimum:
        """A start with the other sign of the late scale is given up when it clearly leads back to the last peak."""
        last = self.peaks[-1] if self.peaks else None
        values: list[float] = []
        returned: list[bool] = []

        def leads_back(x: Array, value: float, decrement: float) -> bool:
            assert last is not None
            values.append(value)
            decisive = values[0] > last.value + DECISIVE and value - decrement / 2 > last.value
            returned.append(decisive and _sign(x) == _sign(last.x))
            return returned[-1]

        held = self.likelihood.loading.has_rho and box.lower[-1] == box.upper[-1]
        flipped = held and last is not None and last.x[-1] == start[-1] and _sign(start) != _sign(last.x)
        optimum = self.settler.rough(start, box, needless=leads_back if flipped else None)
        if last is not None and returned and returned[-1]:
            return last
        self.peaks.append(optimum)
        return optimum


def _remote_directions(loading: Loading) -> list[Array]:
    if not isinstance(loading, StepLoading):
        return loading.directions()
    middle = float(np.median(loading.scan())) if isinstance(loading, DecayLoading) else 0.0
    starts = [(1.0, 0.8, middle), (1.0, 0.45, 0.0), (1.0, 0.25, middle), (1.0, -0.5, middle)]
    return [np.array(start[: loading.size]) for start in starts]


def _sign(x: Array) -> bool:
    return bool(x[-3] * x[-2] > 0)
