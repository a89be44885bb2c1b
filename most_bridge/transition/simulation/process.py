"""Drawing studies from a transition model. The formula is worked through once, so that a draw is a few array steps."""

import copy
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError, refuse_past
from most_bridge.formula import Factor, Frame
from most_bridge.structures.window import Running
from most_bridge.transition.recurrence import recurrence
from most_bridge.transition.simulation.law import Law, LinearLaw, OrdinalLaw, Terms, pick
from most_bridge.transition.simulation.visits import Visits, rows_of
from most_bridge.transition.table import Outcome

# Up to these sizes, the terms of every visit are kept for every previous state.
MOST_TABLED_STATES = 30
MOST_TABLED_CELLS = 20_000_000
MOST_SOLVED_SERIES = 200


class LagTerms:
    """`Terms.stacked` at each occasion for any value of the lag, by evaluating the formula on it."""

    def __init__(self, law: Law, visits: Visits) -> None:
        self.law, self.visits = law, visits
        self.subjects, self.occasions = visits.planned.shape

    @cached_property
    def _frames(self) -> list[Frame]:
        first_rows = np.arange(self.subjects) * self.occasions
        return [rows_of(self.visits.frame, first_rows + occasion) for occasion in range(self.occasions)]

    def in_full(self, occasion: int, lag: Outcome) -> Terms:
        return self.law.terms(self._frames[occasion].assign({self.law.lag: lag}), self.visits.elapsed[:, occasion])

    def in_window(self, occasion: int, means: Array) -> Terms:
        assert self.law.window is not None
        return self.law.terms(self.law.window.placed(self._frames[occasion], means), self.visits.elapsed[:, occasion])

    def at(self, occasion: int, lag: Outcome) -> Array:
        return self.in_full(occasion, lag).stacked

    def throughout(self, lag: Outcome) -> Array:
        """(occasions, terms, subjects), were each subject's lag to stay at one value."""
        frame = self.visits.frame.assign({self.law.lag: pick(lag, np.arange(self.subjects).repeat(self.occasions))})
        stacked = self.law.terms(frame, self.visits.elapsed.ravel()).stacked
        return np.ascontiguousarray(stacked.reshape(-1, self.subjects, self.occasions).transpose(2, 0, 1))


class AffineTerms(LagTerms):
    """The same for a formula that is a straight line in the lag, from two evaluations."""

    def __init__(self, law: Law, visits: Visits) -> None:
        super().__init__(law, visits)
        baseline = np.asarray(visits.baseline, dtype=float)
        self.centre = float(baseline.mean())
        reach = float(np.abs(baseline).max()) or 1.0
        self.level = self.throughout(np.full(self.subjects, self.centre))
        self.slope = (self.throughout(np.full(self.subjects, self.centre + reach)) - self.level) / reach

    def at(self, occasion: int, lag: Outcome) -> Array:
        return self.level[occasion] + self.slope[occasion] * (np.asarray(lag) - self.centre)

    def take(self, subjects: Indices, visits: Visits) -> "AffineTerms":
        """For copies of these subjects, who have these visits."""
        taken = copy.copy(self)
        LagTerms.__init__(taken, self.law, visits)
        taken.level, taken.slope = self.level.take(subjects, axis=2), self.slope.take(subjects, axis=2)
        return taken


def lag_terms(law: Law, visits: Visits) -> LagTerms:
    return (AffineTerms if law.is_affine and not isinstance(visits.baseline, Factor) else LagTerms)(law, visits)


class Process:
    """A model on given subjects and visits. It pickles, and drawing from it changes nothing."""

    law: Law
    absent: float  # stands for an outcome that does not exist

    def __init__(self, law: Law, visits: Visits, terms: LagTerms | None = None) -> None:
        self.visits, self.planned = visits, np.ascontiguousarray(visits.planned.T)
        self.lag_terms = terms or lag_terms(law, visits)
        self.first = self.lag_terms.at(0, visits.baseline)

    def draw(self, generator: np.random.Generator) -> Array:
        """The outcomes of one study, as subjects by occasions; `absent` in the padding and after absorption."""
        effect, noise = generator.standard_normal(len(self.visits.planned)), self.noise(generator)
        if self.law.sigma_v is not None:
            noise *= np.exp(self.law.sigma_v * generator.standard_normal(len(effect)))
        return self.follow(effect, noise)

    def follow(self, effect: Array, noise: Array) -> Array:
        """The outcomes that these standard random effects and residuals lead to."""
        outcomes = np.empty(self.planned.shape, dtype=type(self.absent))
        with np.errstate(over="ignore", invalid="ignore"):
            for occasion, terms in enumerate(self._each_terms(outcomes)):
                latent = terms[0] + terms[1] * effect + noise[occasion]
                outcomes[occasion] = self.outcome(occasion, latent, terms, outcomes)
        return np.where(self.exists(outcomes), outcomes, self.absent).T

    def _each_terms(self, outcomes: Array) -> Iterator[Array]:
        """It reads each occasion's `outcomes` only when asked for the next one's terms."""
        yield self.first
        if self.law.window is None:
            yield from (self.terms(occasion, outcomes) for occasion in range(1, len(outcomes)))
            return
        for occasion, window in enumerate(self.windows(outcomes)):
            if occasion:
                yield self._window_terms(occasion, window.mean)

    def _window_terms(self, occasion: int, means: Array) -> Array:
        assert self.law.window is not None
        if self.law.window.states is None:
            return self.terms_at(occasion, means[0])
        return np.einsum("sn,stn->tn", means, self._state_terms[:, occasion])

    def window_slope(self, occasion: int, window: Running) -> Array:
        """The derivative of `Terms.stacked` in the working `kappa`."""
        moved = window.mean + 1e-6 * window.mean_slope
        return (self._window_terms(occasion, moved) - self._window_terms(occasion, window.mean)) / 1e-6

    def windows(self, outcomes: Array) -> Iterator[Running]:
        """The subjects' windows at each occasion."""
        assert self.law.window is not None
        window = Running().then(self.law.window.known_scores(self.visits.baseline))
        yield window
        for before, fade, fade_slope in zip(outcomes, *self._fades):
            window = window.then(self.scores(before), fade, fade_slope)
            yield window

    @cached_property
    def _fades(self) -> tuple[Array, Array]:
        assert self.law.window is not None and self.visits.start is not None
        gaps = np.diff(self.visits.time[:, :-1], prepend=self.visits.start[:, None])
        return self.law.window.fading.over(self.law.kappa_x, gaps.T)

    @cached_property
    def _state_terms(self) -> Array:
        """(the window's states, occasions, terms, subjects)"""
        assert self.law.window is not None and self.law.window.states is not None
        states, subjects = self.law.window.states, len(self.visits.planned)
        refuse_past(
            5 * MOST_TABLED_CELLS, len(states) * self.planned.size, "States times visits", "Use fewer subjects."
        )
        return np.array([self.lag_terms.throughout(pick(states, np.full(subjects, at))) for at in range(len(states))])

    def scores(self, outcomes: Array) -> Array:
        """What the window makes of one occasion's outcomes."""
        assert self.law.window is not None
        return self.law.window.known_scores(outcomes)

    def terms_at(self, occasion: int, lag: Array) -> Array:
        try:
            return self.lag_terms.at(occasion, np.where(self.planned[occasion], lag, np.asarray(self.visits.baseline)))
        except DataError as error:
            raise DataError(f"A simulated outcome cannot serve as {self.law.lag} in this formula. {error}") from None

    def noise(self, generator: np.random.Generator) -> Array:
        """The residuals, as occasions by subjects."""
        raise NotImplementedError

    def terms(self, occasion: int, outcomes: Array) -> Array:
        """`Terms.stacked` at an occasion after the first, given the `outcomes` of those before it."""
        raise NotImplementedError

    def outcome(self, occasion: int, latent: Array, terms: Array, outcomes: Array) -> Array:
        raise NotImplementedError

    def exists(self, outcomes: Array) -> Array:
        raise NotImplementedError


class LinearProcess(Process):
    law: LinearLaw
    absent = np.nan

    def __init__(self, law: LinearLaw, visits: Visits, terms: LagTerms | None = None) -> None:
        super().__init__(law, visits, terms)
        self.law = law

    def take(self, subjects: Indices, visits: Visits) -> "LinearProcess":
        """For copies of these subjects, who have these visits."""
        terms = self.lag_terms.take(subjects, visits) if isinstance(self.lag_terms, AffineTerms) else None
        taken = LinearProcess(self.law, visits, terms)
        if self.law.window is not None:
            taken._fades = self._fades[0].take(subjects, axis=1), self._fades[1].take(subjects, axis=1)
        return taken

    def follow(self, effect: Array, noise: Array) -> Array:
        terms = self.lag_terms
        if not isinstance(terms, AffineTerms) or self.law.window is not None or terms.subjects > MOST_SOLVED_SERIES:
            return super().follow(effect, noise)
        # A few long series are one banded system, which spares a step in Python for each occasion.
        slopes, inputs = (each[:, 0] + each[:, 1] * effect for each in (terms.slope, terms.level))
        inputs += noise - terms.centre
        inputs[0] += slopes[0] * (np.asarray(self.visits.baseline) - terms.centre)
        slopes[0] = 0
        slopes, inputs = (np.where(self.planned, each, 0.0).T.ravel() for each in (slopes, inputs))
        outcomes = recurrence(slopes, inputs).reshape(terms.subjects, -1).T + terms.centre
        return np.where(self.exists(outcomes), outcomes, self.absent).T

    def noise(self, generator: np.random.Generator) -> Array:
        return self.law.sigma * generator.standard_normal(self.planned.shape)

    def terms(self, occasion: int, outcomes: Array) -> Array:
        return self.terms_at(occasion, outcomes[occasion - 1])

    def outcome(self, occasion: int, latent: Array, terms: Array, outcomes: Array) -> Array:
        return latent

    def exists(self, outcomes: Array) -> Array:
        if not np.isfinite(outcomes[self.planned]).all():
            raise DataError(f"The simulated outcomes overflow: the slope in {self.law.lag} is beyond 1 for too long.")
        return self.planned


class OrdinalProcess(Process):
    """Outcomes are states, counted from 0."""

    law: OrdinalLaw
    absent = -1

    def __init__(self, law: OrdinalLaw, visits: Visits) -> None:
        super().__init__(law, visits)
        self.law = law
        self.table: Array | None = None
        occasions, subjects = self.planned.shape
        count = len(law.states)
        fits = count <= MOST_TABLED_STATES and count * self.first.size * occasions <= MOST_TABLED_CELLS
        if occasions > 1 and fits and law.window is None and not isinstance(self.lag_terms, AffineTerms):
            table = np.zeros((occasions, len(self.first), subjects, count))
            for state in law.live:
                table[..., state] = self.lag_terms.throughout(pick(law.lags, np.full(subjects, state)))
            self.table, self.cells = table.reshape(occasions, len(self.first), -1), np.arange(subjects) * count

    def noise(self, generator: np.random.Generator) -> Array:
        return -self.law.link.quantile(generator.random(self.planned.shape))

    @cached_property
    def _state_scores(self) -> Array:
        assert self.law.window is not None
        return self.law.window.known_scores(self.law.lags)

    def scores(self, outcomes: Array) -> Array:
        return self._state_scores[:, outcomes]

    def terms(self, occasion: int, outcomes: Array) -> Array:
        if self.table is not None:
            return self.table[occasion].take(self.cells + outcomes[occasion - 1], axis=1)
        return self.lag_terms.at(occasion, pick(self.law.lags, outcomes[occasion - 1]))

    def outcome(self, occasion: int, latent: Array, terms: Array, outcomes: Array) -> Array:
        """The outcome reaches a level exactly when that level's cut is above minus the latent value."""
        law = self.law
        if not len(law.gamma):
            return np.searchsorted(-law.intercepts, latent)
        # Rows that do not exist may have cuts that cross, which is no fault of the model.
        rows = self.planned[occasion] & ~law.absorbs[outcomes[:occasion]].any(axis=0)
        states = np.full(len(latent), law.live[0])
        states[rows] = (law.cuts(terms[2:, rows].T) > -latent[rows, None]).sum(axis=1)
        return states

    def exists(self, outcomes: Array) -> Array:
        exists = self.planned.copy()
        exists[1:] &= ~np.logical_or.accumulate(self.law.absorbs[outcomes[:-1]], axis=0)
        return exists


def process_of(law: LinearLaw | OrdinalLaw, visits: Visits) -> Process:
    return LinearProcess(law, visits) if isinstance(law, LinearLaw) else OrdinalProcess(law, visits)
