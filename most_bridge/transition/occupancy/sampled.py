"""State occupancy from simulated paths, for outcomes with too many values for the recursion, and for windows.

The derivative of a mean is the mean of the outcome times the score of the path so far. Every group and every call uses
the same draws, so results repeat, and differences between groups lose most of the simulation's error.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import refuse_past
from most_bridge.likelihood.ordinal.links import EDGE
from most_bridge.structures.window import Running
from most_bridge.transition.simulation.law import OrdinalLaw, pick
from most_bridge.transition.simulation.process import OrdinalProcess
from most_bridge.transition.simulation.visits import Visits

FEWEST_PATHS, MOST_PATHS = 200_000, 2_000_000
BATCH_CELLS = 200_000
MOST_RESULTS = 1000


def paths_for(subjects: int, parameters: int) -> int:
    """Enough that the simulation's error is a small part of the standard error of a fit of this size."""
    return int(np.clip(max(400 * subjects, 100 * parameters), FEWEST_PATHS, MOST_PATHS))


class SampledOccupancy:
    """The same `probabilities` and `gradient` as `ExactOccupancy`."""

    def __init__(self, law: OrdinalLaw, visits: Visits, weight: Array, paths: int) -> None:
        self.law, self.visits, self.weight, self.paths = law, visits, weight, paths
        count = len(law.states)
        self.probabilities = np.zeros((visits.planned.shape[1], count))
        for _, _, _, states, share in self._batches():
            for row, visited in zip(self.probabilities, states):
                row += np.bincount(visited, share, count)

    def _batches(self) -> Iterator[tuple[OrdinalProcess, Array, Array, Array, Array]]:
        """A process, its paths' standard u and v, their states as occasions by paths, and their shares of the mean."""
        generator, (subjects, occasions) = np.random.default_rng(0), self.visits.planned.shape
        each = -(-self.paths // subjects)
        size = int(np.clip(BATCH_CELLS // occasions, 1000, 20_000))
        copies = min(each, max(1, size // subjects))
        rounds = -(-each // copies)
        for first in range(0, subjects, size):
            who = np.arange(first, min(first + size, subjects)).repeat(copies)
            process = OrdinalProcess(self.law, self.visits.take(who))
            for _ in range(rounds):
                effect = generator.standard_normal(len(who))
                noise, spread = process.noise(generator), np.zeros(len(who))
                if self.law.sigma_v is not None:
                    spread = generator.standard_normal(len(who))
                    noise *= np.exp(self.law.sigma_v * spread)
                states = process.follow(effect, noise).T
                for occasion in range(1, occasions):
                    np.copyto(states[occasion], states[occasion - 1], where=states[occasion] < 0)
                yield process, effect, spread, states, self.weight[who] / (copies * rounds)

    def gradient(self, over_time: Any, over_states: Array) -> Array:
        times, columns = over_time.shape[0], over_states.shape[1]
        remedy = "Ask for fewer times, for sets of states, or for means or quantiles."
        refuse_past(MOST_RESULTS, times * columns, "With so many states, the number of results", remedy)
        over_time = over_time if isinstance(over_time, np.ndarray) else over_time.toarray()
        over_states = np.broadcast_to(over_states, (times, columns, len(self.law.states)))
        # Centred values leave the derivative as it is and remove most of its noise.
        means = np.einsum("tck,jk->jtc", over_states, self.probabilities)
        by_state = np.ascontiguousarray(over_states.transpose(0, 2, 1))
        total = np.zeros((self.law.size, times * columns))
        for process, effect, spread, states, share in self._batches():
            windows = [None] * len(states) if self.law.window is None else list(process.windows(states))
            to_come = np.zeros((len(share), times, columns))
            for occasion in range(len(states) - 1, -1, -1):
                for at in np.flatnonzero(over_time[:, occasion]):
                    to_come[:, at] += over_time[at, occasion] * (by_state[at, states[occasion]] - means[occasion, at])
                paths = effect, spread, states, share
                values = to_come.reshape(len(share), -1)
                total += self._scores_times(process, occasion, windows[occasion], paths, values)
        return total.T.reshape(times, columns, -1)

    def _scores_times(
        self, process: OrdinalProcess, occasion: int, window: Running | None, paths: tuple[Array, ...], values: Array
    ) -> Array:
        """The sum over paths of one transition's score times `values`: (parameters, values' columns)."""
        from scipy.sparse import csc_array

        effect, spread, states, share = paths
        law, state = self.law, states[occasion]
        if window is None:
            lag = pick(law.lags, states[occasion - 1]) if occasion else process.visits.baseline
            terms = process.lag_terms.in_full(occasion, lag)
        else:
            terms = process.lag_terms.in_window(occasion, window.mean)
        moving = ~law.absorbs[states[occasion - 1]] if occasion else np.ones(len(state), dtype=bool)
        cuts = np.concatenate([[EDGE], law.intercepts, [-EDGE]])
        pattern = np.pad(law.predictors.pattern, ((1, 1), (0, 0)))
        shift = terms.location + terms.weight * effect
        upper, lower = (cuts[at] + shift + (terms.partial * pattern[at]) @ law.gamma for at in (state, state + 1))
        shrink = np.exp(-(law.sigma_v or 0.0) * spread)
        upper, lower = upper * shrink, lower * shrink
        scale = shrink * share * moving / np.maximum(np.where(moving, law.link.probability(upper, lower), 1), 1e-300)
        above, below = scale * law.link.density(upper), -scale * law.link.density(lower)
        entries, places = np.column_stack([above, below]).ravel(), (state[:, None] + [0, 1]).ravel()
        by_cut = csc_array((entries, places, np.arange(0, len(places) + 1, 2)), shape=(len(cuts), len(state)))
        both = (above + below)[:, None]
        differing = above[:, None] * pattern[state] + below[:, None] * pattern[state + 1]
        remedies = []
        if window is not None:
            change = process.window_slope(occasion, window)
            remedies.append((above + below) * (change[0] + change[1] * effect) + (change[2:].T * differing) @ law.gamma)
        if law.sigma_v is not None:
            upper_part, lower_part = above * upper * (state > 0), below * lower * (state < len(law.intercepts))
            remedies.append(-spread * (upper_part + lower_part) / shrink)
        dense = np.column_stack(
            [terms.matrix * both, terms.partial * differing, *remedies, terms.weight_slopes * (both * effect[:, None])]
        )
        return np.vstack([(by_cut @ values)[1:-1], dense.T @ values])
