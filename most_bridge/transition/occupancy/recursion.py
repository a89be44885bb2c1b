"""State occupancy by the Markov recursion, with its exact derivatives.

Given its random effect a subject is a Markov chain, so the recursion runs at each value of the effect and only its
results are averaged. Setting the effect to 0, or averaging each step, gives other numbers.
"""

from collections.abc import Iterator

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.errors import ConvergenceError
from most_bridge.likelihood.remedies.scales import scale_rule
from most_bridge.transition.simulation.law import OrdinalLaw, Terms, pick
from most_bridge.transition.simulation.visits import Visits, rows_of

# The effect is integrated by the trapezoid rule, halving its spacing until no probability moves by more than
# SETTLED. The error falls as the square of that change, and no value is computed twice.
REACH, FIRST_INTERVALS, MOST_HALVINGS, SETTLED = 5.6, 14, 8, 2e-5
CACHED_CELLS = 120_000
DESIGN_CELLS = 1_000_000


class ExactOccupancy:
    """`probabilities` is (occasions, states), averaged over subjects, whose `weight`s sum to 1.

    With `origins`, each subject's row among the states that a transition can start from, `flows` holds the chance of
    each pair of states at each step: (occasions, origins, 1 + parameters, states), the value and then its derivatives.
    """

    def __init__(
        self, law: OrdinalLaw, visits: Visits, weight: Array, slopes: bool, origins: tuple[Indices, int] | None = None
    ) -> None:
        self.law, self.lines, self.origins = law, 1 + law.size * slopes, origins
        subjects, occasions = visits.planned.shape
        count = len(law.states)
        total = np.zeros((occasions, 1 if origins is None else origins[1], self.lines, count))
        per_subject = occasions * count * (law.size + count)
        size = max(1, DESIGN_CELLS // per_subject)
        for first in range(0, subjects, size):
            some = np.arange(first, min(first + size, subjects))
            total += self._integrate(list(self._steps(visits.take(some))), weight[some], some)
        self.flows, self._total = total, total.sum(axis=1)
        self.probabilities = self._total[:, 0].clip(0, 1)

    def gradient(self, over_time: Array, over_states: Array) -> Array:
        """The derivatives of `sum(over_time[t, j] over_states[t, c, k] probabilities[j, k])`: (t, c, parameters)."""
        return over_states @ np.tensordot(over_time, self._total[:, 1:], 1).transpose(0, 2, 1)

    def _steps(self, visits: Visits) -> Iterator[tuple[Array, Array, Array]]:
        """For each occasion, by subject and previous state: the cuts, the effect's weight, and the design."""
        law, (subjects, occasions) = self.law, visits.planned.shape
        cells = np.arange(subjects) * occasions
        frame = rows_of(visits.frame, cells).assign({law.lag: visits.baseline})
        yield from self._arranged(law.terms(frame, visits.elapsed[:, 0]), (1, subjects, 1))
        if occasions > 1:
            rows = (np.arange(1, occasions)[:, None] + cells).repeat(len(law.live))
            lags = pick(law.lags, np.tile(law.live, len(rows) // len(law.live)))
            frame = rows_of(visits.frame, rows).assign({law.lag: lags})
            shape = (occasions - 1, subjects, len(law.live))
            yield from self._arranged(law.terms(frame, visits.elapsed.ravel()[rows]), shape)

    def _arranged(self, terms: Terms, shape: tuple[int, int, int]) -> Iterator[tuple[Array, Array, Array]]:
        cuts = (self.law.cuts(terms.partial) + terms.location[:, None]).reshape(*shape, -1)
        blank = np.zeros((len(terms.matrix), self.law.remedies))
        design = np.hstack([terms.matrix, terms.partial, blank, terms.weight_slopes])
        design = design.reshape(*shape, design.shape[1]).swapaxes(2, 3)
        return zip(cuts, terms.weight.reshape(*shape, 1), np.ascontiguousarray(design))

    def _integrate(self, steps: list[tuple[Array, Array, Array]], weight: Array, some: Indices) -> Array:
        if not any(step[1].any() for step in steps):
            return self._sum(steps, weight, some, np.zeros(1))
        nodes = np.linspace(-REACH, REACH, FIRST_INTERVALS + 1)
        total, mass = self._sum(steps, weight, some, nodes), _density(nodes).sum()
        for halving in range(MOST_HALVINGS):
            nodes = np.linspace(-REACH, REACH, FIRST_INTERVALS * 2 ** (halving + 1) + 1)[1::2]
            before = total[:, :, 0] / mass
            total, mass = total + self._sum(steps, weight, some, nodes), mass + _density(nodes).sum()
            if np.abs(total[:, :, 0] / mass - before).max() <= SETTLED * weight.sum():
                return total / mass
        raise ConvergenceError('The random effect is too large to integrate over. Pass method="simulation".')

    def _sum(self, steps: list[tuple[Array, Array, Array]], weight: Array, some: Indices, nodes: Array) -> Array:
        """Over subjects and nodes, in pieces that stay in the processor's cache."""
        count = len(self.law.states)
        chains = max(1, CACHED_CELLS // (count * max(self.lines, count)))
        size, total = max(1, chains // len(nodes)), np.zeros(1)
        for first in range(0, len(weight), size):
            at = slice(first, first + size)
            piece = [(cuts[at], loading[at], design[at]) for cuts, loading, design in steps]
            for few in np.array_split(nodes, -(-len(nodes) // chains)):
                for spread, share in zip(*scale_rule(self.law.sigma_v or 0.0)):
                    total = total + self._recurse(
                        piece, share * weight[at, None] * _density(few), some[at], few, spread
                    )
        return total

    def _recurse(
        self, steps: list[tuple[Array, Array, Array]], mass: Array, some: Indices, nodes: Array, spread: float
    ) -> Array:
        """Each chain carries a line of probabilities, and under it a line of derivatives for each parameter.

        `spread` is the standard value of the subjects' log residual scale.
        """
        law, lines, count = self.law, self.lines, len(self.law.states)
        # Probabilities are differences of exceedances, with the mass itself standing before the first.
        difference = np.eye(count - 1, count, 1) - np.eye(count - 1, count)
        by_node = np.ones((len(nodes), law.size - count + 1, count - 1))
        by_node[:, len(law.beta) : len(law.beta) + len(law.gamma)] = law.predictors.pattern.T
        by_node[:, by_node.shape[1] - len(law.loading_x) :] = nodes[:, None, None]
        shrink, sigma_v = np.exp(-(law.sigma_v or 0.0) * spread), lines - len(law.loading_x) - 1
        live = _as_slice(law.live)
        alive = np.zeros((*mass.shape, lines, 1))
        alive[:, :, 0, 0] = mass
        totals = np.zeros((len(steps), 1 if self.origins is None else self.origins[1], lines, count))
        ended = np.zeros((lines, count))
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
            reached = state.reshape(mass.size, -1).sum(axis=0).reshape(lines, count)
            if self.origins is None:
                totals[occasion, 0] = reached + ended
            else:
                flows = np.einsum("nqls,nqsk->nslk", alive, moves)
                if lines > 1:
                    flows[:, :, 1:count] += pull.sum(axis=1)[..., None] * difference
                    flows[:, :, count:] += np.einsum("nps,nqsk,qpk->nspk", design, pull, by_node) @ difference
                    if law.sigma_v is not None:
                        flows[:, :, sigma_v] += stretch.sum(axis=1)
                np.add.at(
                    totals[occasion],
                    law.live if occasion else self.origins[0][some, None],
                    flows.sum(0) if occasion else flows,
                )
            ended += reached * law.absorbs
            alive = state[..., live]
        return totals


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
