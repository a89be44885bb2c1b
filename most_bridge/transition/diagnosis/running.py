"""Is one lag enough? A `most` fit is judged by whether studies simulated from it look like the real one."""

import math
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.errors import ConvergenceError, DataError, SpecError, require_choice, require_number, require_share
from most_bridge.formula import Design, Factor
from most_bridge.inference.replicates import Outcome, attempt, check_count, one_blas_thread, run_in_blocks
from most_bridge.structures.schedule import Axis, Schedule, series_starts
from most_bridge.transition.diagnosis.advice import advise
from most_bridge.transition.diagnosis.floor import Floor, fit_floor
from most_bridge.transition.diagnosis.floor_likelihood import Plan
from most_bridge.transition.diagnosis.floor_search import search
from most_bridge.transition.diagnosis.placing import place
from most_bridge.transition.diagnosis.result import Diagnosis
from most_bridge.transition.diagnosis.statistics import Features, Measurer
from most_bridge.transition.diagnosis.target import (
    SCORES,
    Mean,
    level_numbers,
    mean_formula,
    require_series,
    score,
)
from most_bridge.transition.gaps import NOTABLE_SHARE_AFTER_GAPS

MAX_REPLICATES = 100_000
PILOTS = 4
# Replicates are done in blocks of about this many rows in all.
BLOCK_CELLS, LARGEST_BLOCK = 200_000, 200
# Two searches that end this near, on the working scale, have found one peak.
SAME_PEAK = 0.02


def diagnose(
    fit: Any,
    replicates: int = 200,
    *,
    seed: Any = None,
    scores: str | None = None,
    alpha: float = 0.05,
    workers: int | None = None,
) -> Diagnosis:
    """Place the real study's correlation pattern among those of `replicates` studies simulated from `fit`.

    `scores` is "numeric" (the default), "rank" or "normal". The fit is `adequate` unless the overall p-value is at most
    `alpha`. The model is not refitted to the replicates, which makes the test conservative.
    """
    scores = "numeric" if scores is None else scores
    require_choice("scores", scores, SCORES)
    require_share("alpha", alpha, 0.05)
    require_number("alpha", alpha, 1 / MAX_REPLICATES, 1)
    # With fewer, no p-value could be as small as alpha, and every model would pass.
    fewest = max(math.ceil(1 / alpha - 1e-9) - 1, 1)
    check_count("replicates", replicates, MAX_REPLICATES, fewest)
    if fit.spec.weights is not None:
        raise SpecError("A fit with case weights has no whole subjects to simulate. Give each subject its own rows.")
    average = _Average()
    with one_blas_thread:
        task = Replicator(fit, scores)
        run = run_in_blocks(task, task.size, replicates, seed, workers, "Diagnosing", average.add)
    if len(run.values) < max(fewest, replicates / 2):
        raise ConvergenceError(
            f"{len(run.failures)} of {replicates} replicates failed, which leaves too few for a test. "
            f'The first failure: {run.failures[0]} Try scores="rank", a simpler model or more replicates.'
        )
    observed, measurer = pd.Series({name: task.observed.statistics[name][0] for name in task.names}), task.measurer
    simulated = pd.DataFrame(np.array([values for values, _ in run.values]), columns=task.names)
    table = place(observed, simulated)
    advice = advise(fit, table, alpha)
    visits = pd.Index(measurer.times, name=fit.spec.time)
    return Diagnosis(
        call=fit.spec.to_python(),
        scores=scores,
        alpha=float(alpha),
        table=table,
        remedies=list(advice),
        advice=list(advice.values()),
        simulated=simulated,
        failures=run.failures,
        variogram=_envelope(measurer.lags, task.observed.variogram[0], np.array([each for _, each in run.values])),
        observed_correlation=pd.DataFrame(task.observed.correlation[0], visits, visits),
        simulated_correlation=pd.DataFrame(average.mean, visits, visits),
        notes=task.notes + _gap_note(fit),
    )


class Replicator:
    """Draws a block of studies and measures them exactly as the real one was measured."""

    def __init__(self, fit: Any, scores: str) -> None:
        self.simulator, self.scores, self.subject_name = fit.simulator, scores, fit.spec.subject
        simulator, ordinal = self.simulator, fit.spec.family != "gaussian"
        self.numbers = level_numbers(fit.outcome.values) if ordinal else None
        # The last entry answers to the code -1, of a visit with no outcome.
        self.is_live = np.append(~simulator.study.law.absorbs, False) if ordinal else None
        # Up to a subject's last real outcome, a replicate has the rows that the real study has.
        has = self._live(simulator.real)
        goes_on = np.logical_or.accumulate(has[:, ::-1], axis=1)[:, ::-1]
        self.cells = np.flatnonzero(np.where(goes_on, has, simulator.seen))
        self.subjects, self.times = self.cells // has.shape[1], simulator.time.ravel()[self.cells]
        design = Design.fit(mean_formula(fit.spec, fit.transitions), fit.transitions.frame)[0]
        self.mean = Mean(design.matrix(simulator.frame.take(self.cells)))
        real = self.residuals(simulator.real)
        rows = np.flatnonzero(~np.isnan(real))
        baselines = simulator.baseline.codes if isinstance(simulator.baseline, Factor) else simulator.baseline
        self.measurer = Measurer(self.subjects, self.times, rows, score(baselines, scores, None))
        self.size = int(
            np.clip(BLOCK_CELLS // max(len(self.cells), len(has) * len(self.measurer.times)), 1, LARGEST_BLOCK)
        )
        self.plan = Plan(self._schedule(slice(None)), Axis.of(self._schedule(rows)))
        self.start, self.floor = self._rehearse(real)
        self.observed = self.measure(real[None], self.floor.values[None])
        self.names = [name for name, value in self.observed.statistics.items() if np.isfinite(value[0])]

    def _live(self, outcomes: Array) -> Mask:
        return ~np.isnan(outcomes) if self.is_live is None else self.is_live[outcomes]

    def _schedule(self, rows: Indices | slice) -> Schedule:
        return Schedule(self.times[rows, None], series_starts(self.subjects[rows]))

    def _rehearse(self, real: Array) -> tuple[Array | None, Floor]:
        """A start for replicates, and the real study's fit.

        The start is amid the peaks of a few pilot studies, which a poor model puts far from the real one's. There is
        none if they leave doubt: a start on a plateau would hold every replicate there.
        """
        full = self.full_fit(real)
        pilots = (attempt(self.draw, np.random.default_rng(seed))[0] for seed in range(PILOTS))
        studies = np.array([real, *(each for each in pilots if each is not None)])
        peaks = search(self.plan, studies, full.x if full.well_determined else None)
        start = peaks.x[1:].mean(axis=0) if len(peaks.x) > 1 and peaks.sure[1:].all() else None
        # Where a search stops on a plateau is its own habit, so only the replicates' search is comparable with theirs.
        differs = peaks.converged[0] and np.abs(peaks.x[0] - full.x).max() > SAME_PEAK
        return start, Floor(self.plan.natural(peaks.x)[0], peaks.x[0]) if differs else full

    def draw(self, random: np.random.Generator) -> Array:
        return self.residuals(self.simulator.draw(random))

    def residuals(self, outcomes: Array) -> Array:
        """The residuals of the scores, with NaN from a subject's absorption on."""
        outcomes, residuals = outcomes.ravel()[self.cells], np.full(len(self.cells), np.nan)
        rows = np.flatnonzero(self._live(outcomes))
        require_series(self.subjects[rows], self.subject_name)
        residuals[rows] = self.mean.removed(score(outcomes[rows], self.scores, self.numbers), rows)
        return residuals

    def full_fit(self, residuals: Array) -> Floor:
        rows = ~np.isnan(residuals)
        return fit_floor(residuals[rows], self.subjects[rows], self.times[rows])

    def measure(self, studies: Array, floors: Array) -> Features:
        features = self.measurer(studies)
        return features._replace(statistics=dict(zip("kab", floors.T)) | features.statistics)

    def __call__(self, generators: list[np.random.Generator]) -> list[Outcome]:
        outcomes = [attempt(self.draw, random) for random in generators]
        drawn = [at for at, (_, failure) in enumerate(outcomes) if failure is None]
        if not drawn:
            return outcomes
        studies = np.array([outcomes[at][0] for at in drawn])
        peaks = search(self.plan, studies, self.start)
        features = self.measure(studies, self.plan.natural(peaks.x))
        values = np.column_stack([features.statistics[name] for name in self.names])
        for at, *found in zip(drawn, studies, peaks.converged, values, features.variogram, features.correlation):
            outcomes[at] = attempt(self._checked, *found)
        return outcomes

    def _checked(self, study: Array, converged: bool, values: Array, *patterns: Array) -> tuple[Array, ...]:
        if not converged:
            values[:3] = self.full_fit(study).values
        if not np.isfinite(values).all():
            lacking = self.names[np.isfinite(values).argmin()]
            raise DataError(f"A replicate has too few rows, or too little variation, for {lacking}.")
        return values, *patterns

    @property
    def notes(self) -> list[str]:
        lacking = ", ".join(name for name in self.observed.statistics if name not in self.names)
        return self.floor.notes + (
            [f"Left out, for too few visits or too little variation: {lacking}."] if lacking else []
        )


class _Average:
    """Sums the replicates' correlation matrices as they arrive, so that none is stored."""

    def __init__(self) -> None:
        self.total: Any = 0.0
        self.count: Any = 0

    def add(self, value: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        statistics, variogram, correlation = value
        known = ~np.isnan(correlation)
        self.total, self.count = self.total + np.where(known, correlation, 0.0), self.count + known
        return statistics, variogram

    @property
    def mean(self) -> Array:
        return np.where(self.count > 0, self.total / np.maximum(self.count, 1), np.nan)


def _gap_note(fit: Any) -> list[str]:
    """A fit conditions on the first outcome after a gap as if it said nothing of the subject's random effect."""
    seen = fit.simulator.seen
    share = (seen[:, 1:] & ~seen[:, :-1]).sum() / seen.sum()
    if fit.spec.loading == "none" or share < NOTABLE_SHARE_AFTER_GAPS:
        return []
    return [
        f"{share:.0%} of the outcomes follow a missing one. Beside a random effect, leaving out those transitions "
        "biases the fit towards a larger lag effect, which can itself raise an alarm about the floor."
    ]


def _envelope(lags: Array, observed: Array, simulated: Array) -> pd.DataFrame:
    limits = pd.DataFrame(simulated).quantile([0.025, 0.5, 0.975]).to_numpy()
    return pd.DataFrame(
        {"observed": observed, **dict(zip(("lower", "median", "upper"), limits))}, pd.Index(lags, name="lag")
    )
