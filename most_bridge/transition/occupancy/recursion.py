"""State occupancy by the Markov recursion, with its exact derivatives.

Given its random effect a subject is a Markov chain, so the recursion runs at each value of the effect and only its
results are averaged. Setting the effect to 0, or averaging each step, gives other numbers.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.errors import ConvergenceError
from most_bridge.likelihood.remedies.scales import scale_rule
from most_bridge.transition.occupancy.stand_ins import Pool, StandIns
from most_bridge.transition.simulation.law import OrdinalLaw, Terms, pick
from most_bridge.transition.simulation.visits import Visits, rows_of

# The effect is integrated by the trapezoid rule, halving its spacing until no probability moves by more than
# SETTLED. The error falls as the square of that change, and no value is computed twice.
REACH, FIRST_INTERVALS, MOST_HALVINGS, SETTLED = 5.6, 14, 8, 2e-5
# Stand-ins grow by half in number until no probability moves by more than this. The error left is far smaller.
FEWEST_STAND_INS, POOLED = 8, 1e-7
CACHED_CELLS = 120_000
DESIGN_CELLS = 4_000_000
# For one occasion, by subject and previous state: the cuts, the effect's weight, and the columns that need a line.
Step = tuple[Array, Array, Array]


class ExactOccupancy:
    """`probabilities` is (occasions, states), averaged over subjects, whose `weight`s sum to 1.

    With `origins`, each subject's row among the states that a transition can start from, `flows` holds the chance of
    each pair of states at each step: (occasions, origins, 1 + parameters, states), the value and then its derivatives.
    """

    def __init__(
        self, law: OrdinalLaw, visits: Visits, weight: Array, slopes: bool, origins: tuple[Indices, int] | None = None
    ) -> None:
        self.law, self.visits, self.origins, pool = law, visits, origins, Pool(law, visits, weight)
        self.fixed = pool.fixed
        most, before = FEWEST_STAND_INS, None
        while 2 * pool.count(most + most // 2) <= len(weight):
            before = self._average(pool.stand_ins(most), False) if before is None else before
            flows = self._average(pool.stand_ins(most := most + most // 2), slopes)
            if np.abs(flows[:, :, 0] - before[:, :, 0]).max() <= POOLED:
                break
            before = flows
        else:
            flows = self._average(pool.everyone, slopes)
        self.flows, self._total = flows, flows.sum(axis=1)
        self.probabilities = self._total[:, 0].clip(0, 1)

    def gradient(self, over_time: Any, over_states: Array) -> Array:
        """The derivatives of `sum(over_time[t, j] over_states[t, c, k] probabilities[j, k])`: (t, c, parameters)."""
        slopes = self._total[:, 1:]
        return over_states @ (over_time @ slopes.reshape(len(slopes), -1)).reshape(-1, *slopes.shape[1:]).swapaxes(1, 2)

    def _average(self, everyone: StandIns, slopes: bool) -> Array:
        law, count = self.law, len(self.law.states)
        size = max(1, DESIGN_CELLS // (self.visits.planned.shape[1] * count * (law.size + count)))
        pieces = (everyone.take(slice(first, first + size)) for first in range(0, len(everyone.weight), size))
        total = sum(self._integrate(list(self._steps(some)), some, slopes) for some in pieces)
        # The lines of the fixed columns come last, and are put back among those of the other coefficients.
        is_last = np.zeros(1 + law.size, dtype=bool)
        is_last[count : count + len(law.beta)] = self.fixed
        return np.take(total, np.argsort(np.argsort(is_last, kind="stable")) if slopes else [0], axis=2)

    def _steps(self, some: StandIns) -> Iterator[Step]:
        law, visits = self.law, self.visits.take(some.subjects)
        subjects, occasions = visits.planned.shape
        cells = np.arange(subjects) * occasions
        frame = rows_of(visits.frame, cells).assign({law.lag: visits.baseline})
        yield from self._arranged(law.terms(frame, visits.elapsed[:, 0]), (1, subjects, 1), some.shift)
        if occasions > 1:
            rows = (np.arange(1, occasions)[:, None] + cells).repeat(len(law.live))
            lags = pick(law.lags, np.tile(law.live, len(rows) // len(law.live)))
            frame = rows_of(visits.frame, rows).assign({law.lag: lags})
            shape = (occasions - 1, subjects, len(law.live))
            yield from self._arranged(law.terms(frame, visits.elapsed.ravel()[rows]), shape, some.shift)

    def _arranged(self, terms: Terms, shape: tuple[int, int, int], shift: Array) -> Iterator[Step]:
        cuts = (self.law.cuts(terms.partial) + terms.location[:, None]).reshape(*shape, -1) + shift[:, None, None]
        blank = np.zeros((len(terms.matrix), self.law.remedies))
        design = np.hstack([terms.matrix[:, ~self.fixed], terms.partial, blank, terms.weight_slopes])
        design = design.reshape(*shape, design.shape[1]).swapaxes(2, 3)
        return zip(cuts, terms.weight.reshape(*shape, 1), np.ascontiguousarray(design))

    def _integrate(self, steps: list[Step], some: StandIns, slopes: bool) -> Array:
        if not any(step[1].any() for step in steps):
            return self._sum(steps, some, np.zeros(1), slopes)
        nodes = np.linspace(-REACH, REACH, FIRST_INTERVALS + 1)
        total, mass = self._sum(steps, some, nodes, slopes), _density(nodes).sum()
        for halving in range(MOST_HALVINGS):
            nodes = np.linspace(-REACH, REACH, FIRST_INTERVALS * 2 ** (halving + 1) + 1)[1::2]
            before = total[:, :, 0] / mass
            total, mass = total + self._sum(steps, some, nodes, slopes), mass + _density(nodes).sum()
            if np.abs(total[:, :, 0] / mass - before).max() <= SETTLED * some.weight.sum():
                return total / mass
        raise ConvergenceError('The random effect is too large to integrate over. Pass method="simulation".')

    def _sum(self, steps: list[Step], some: StandIns, nodes: Array, slopes: bool) -> Array:
        """Over subjects and nodes, in pieces that stay in the processor's cache."""
        count = len(self.law.states)
        lines = count + steps[0][2].shape[1] if slopes else 1
        chains = max(1, CACHED_CELLS // (count * max(lines, count)))
        size, total = max(1, chains // len(nodes)), np.zeros(1)
        for first in range(0, len(some.weight), size):
            at = slice(first, first + size)
            piece = [(cuts[at], loading[at], design[at]) for cuts, loading, design in steps]
            for few in np.array_split(nodes, -(-len(nodes) // chains)):
                for spread, share in zip(*scale_rule(self.law.sigma_v or 0.0)):
                    total = total + share * self._recurse(piece, some.take(at), few, spread, lines)
        return total

    def _recurse(self, steps: list[Step], some: StandIns, nodes: Array, spread: float, lines: int) -> Array:
        """Each chain carries a line of probabilities, and under it a line of derivatives for each parameter.

        A fixed column needs no line, since it moves all the intercepts alike. `spread` is the standard value of the
        subjects' log residual scale.
        """
        law, count, subjects = self.law, len(self.law.states), len(some.weight)
        columns = some.columns[:, : None if lines > 1 else 0]
        # Probabilities are differences of exceedances, with the mass itself standing before the first.
        difference = np.eye(count - 1, count, 1) - np.eye(count - 1, count)
        moving, loaded = np.count_nonzero(~self.fixed), steps[0][2].shape[1] - len(law.loading_x)
        by_node = np.ones((len(nodes), steps[0][2].shape[1], count - 1))
        by_node[:, moving : moving + len(law.gamma)] = law.predictors.pattern.T
        by_node[:, loaded:] = nodes[:, None, None]
        shrink, sigma_v = np.exp(-(law.sigma_v or 0.0) * spread), count + loaded - 1
        live, alive = _as_slice(law.live), np.zeros((subjects, len(nodes), lines, 1))
        alive[:, :, 0, 0] = some.weight[:, None] * _density(nodes)
        totals = np.zeros((len(steps), self.origins[1] if self.origins else 1, lines + columns.shape[1], count))
        ended, each_node = np.zeros(totals.shape[2:]), np.ones(len(nodes))
        for occasion, (cuts, loading, design) in enumerate(steps):
            z = shrink * cuts[:, None] + shrink * loading[:, None] * nodes[:, None, None]
            moves = _times(law.link.cdf(z), difference)
            moves[..., 0] += 1
            state = alive @ moves
            if lines > 1:
                pull = law.link.density(z) * (shrink * alive[:, :, 0, :, None])
                state[:, :, 1:count] += (np.ones(pull.shape[2]) @ pull)[..., None] * difference
                state[:, :, count:] += _times((design[:, None] @ pull) * by_node, difference)
                if law.sigma_v is not None:
                    stretch = _times(pull * z, difference * (-spread / shrink))
                    state[:, :, sigma_v] += stretch.sum(axis=2)
            own = (each_node @ state.reshape(subjects, len(nodes), -1)).reshape(subjects, lines, count)
            if self.origins is None:
                reached = _summed(own, columns)
                totals[occasion, 0] = reached + ended
                ended += reached * law.absorbs
            elif occasion:
                flows = alive.transpose(3, 0, 2, 1) @ moves.transpose(2, 0, 1, 3)  # by origin and subject
                if lines > 1:
                    plain, weighted = np.tensordot([each_node, nodes], pull, (1, 1)).swapaxes(1, 2)[:, :, :, None]
                    flows[:, :, 1:count] += plain.swapaxes(2, 3) * difference
                    by_cut = design.transpose(2, 0, 1)[..., None]
                    parts = by_cut[:, :, :loaded] * plain * by_node[0, :loaded], by_cut[:, :, loaded:] * weighted
                    flows[:, :, count:] += _times(np.concatenate(parts, axis=2), difference)
                    if law.sigma_v is not None:
                        flows[:, :, sigma_v] += stretch.sum(axis=1).swapaxes(0, 1)
                totals[occasion, live] = _summed(flows, columns)
            else:
                origins = self.origins[0][some.subjects]
                for origin in np.unique(origins):
                    totals[0, origin] = _summed(own[origins == origin], columns[origins == origin])
            alive = state[..., live]
        return totals


def _summed(lines: Array, columns: Array) -> Array:
    """(..., subjects, lines, states) over the subjects, with a further line for each of their fixed `columns`."""
    shifted = lines[..., 1 : lines.shape[-1], :].sum(axis=-2)
    return np.concatenate([lines.sum(axis=-3), columns.T @ shifted], axis=-2)


def _density(nodes: Array) -> Array:
    return np.exp(-(nodes**2) / 2)


def _times(batch: Array, matrix: Array) -> Array:
    """One product in place of many small ones."""
    return (batch.reshape(-1, len(matrix)) @ matrix).reshape(*batch.shape[:-1], matrix.shape[1])


def _as_slice(positions: Indices) -> slice | Indices:
    is_run = len(positions) and positions[-1] - positions[0] == len(positions) - 1
    return slice(positions[0], positions[-1] + 1) if is_run else positions


def exact_work(law: OrdinalLaw, visits: Visits) -> float:
    """Roughly the multiplications that the recursion takes."""
    nodes = 1 if law.loading is None else 2 * FIRST_INTERVALS + 1
    nodes *= len(scale_rule(law.sigma_v or 0.0)[0])
    return float(visits.planned.size) * nodes * len(law.states) ** 2 * (law.size + 100)
