"""Is one lag enough? A `most` fit is judged by whether studies simulated from it look like the real one."""

import math
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices
from most_bridge.errors import ConvergenceError, DataError, SpecError, require_choice, require_number, require_share
from most_bridge.formula import Design, Factor
from most_bridge.inference.replicates import check_count, one_blas_thread, run_replicates
from most_bridge.transition.diagnosis.advice import advise
from most_bridge.transition.diagnosis.floor import FARTHEST, Floor, Study, fit_floor, rough_floor, typical_floor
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
        task = Replicate(fit, scores)
        run = run_replicates(task, replicates, seed=seed, workers=workers, description="Diagnosing", keep=average.add)
    if len(run.values) < max(fewest, replicates / 2):
        raise ConvergenceError(
            f"{len(run.failures)} of {replicates} replicates failed, which leaves too few for a test. "
            f'The first failure: {run.failures[0]} Try scores="rank", a simpler model or more replicates.'
        )
    observed, measurer = pd.Series(task.observed.statistics)[task.names], task.measurer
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
        variogram=_envelope(measurer.lags, task.observed.variogram, np.array([each for _, each in run.values])),
        observed_correlation=pd.DataFrame(task.observed.correlation, visits, visits),
        simulated_correlation=pd.DataFrame(average.mean, visits, visits),
        notes=task.notes + _gap_note(fit),
    )


class Replicate:
    """Draws one study and measures it exactly as the real one was measured."""

    def __init__(self, fit: Any, scores: str) -> None:
        self.simulator, self.scores, self.subject_name = fit.simulator, scores, fit.spec.subject
        simulator, ordinal = self.simulator, fit.spec.family != "gaussian"
        self.cells = np.flatnonzero(simulator.planned)
        self.subjects, self.times = self.cells // simulator.planned.shape[1], simulator.time.ravel()[self.cells]
        self.numbers = level_numbers(fit.outcome.values) if ordinal else None
        # The last entry answers to the code -1, of a visit with no outcome.
        self.is_live = np.append(~simulator.study.law.absorbs, False) if ordinal else None
        design = Design.fit(mean_formula(fit.spec, fit.transitions), fit.transitions.frame)[0]
        self.mean = Mean(design.matrix(simulator.frame.take(self.cells)))
        residuals, rows = self.residuals(simulator.real)
        baselines = simulator.baseline.codes if isinstance(simulator.baseline, Factor) else simulator.baseline
        self.measurer = Measurer(self.subjects, self.times, rows, score(baselines, scores, None))
        study = residuals, self.subjects[rows], self.times[rows]
        self.floor = fit_floor(*study)
        if np.abs(self.floor.optimum.x).max() > FARTHEST:
            self.floor = rough_floor(*study)  # Beyond the replicates' reach, it would be sure to stand out.
        self.observed = self.measure(residuals, rows, self.floor)
        self.names = [name for name, value in self.observed.statistics.items() if np.isfinite(value)]
        self.start = typical_floor(self.floor, map(self._pilot, range(PILOTS)))

    def _pilot(self, seed: int) -> Study:
        residuals, rows = self.residuals(self.simulator.draw(np.random.default_rng(seed)))
        return residuals, self.subjects[rows], self.times[rows]

    def residuals(self, outcomes: Array) -> tuple[Array, Indices]:
        """The residuals of the scores, and the planned rows that have them: those seen, and not absorbed."""
        outcomes = outcomes.ravel()[self.cells]
        rows = np.flatnonzero(~np.isnan(outcomes) if self.is_live is None else self.is_live[outcomes])
        require_series(self.subjects[rows], self.subject_name)
        return self.mean.removed(score(outcomes[rows], self.scores, self.numbers), rows), rows

    def measure(self, residuals: Array, rows: Indices, floor: Floor) -> Features:
        features = self.measurer(residuals, rows)
        return features._replace(statistics=dict(zip("kab", floor.values)) | features.statistics)

    def __call__(self, random: np.random.Generator) -> tuple[Array, Array, Array]:
        residuals, rows = self.residuals(self.simulator.draw(random))
        floor = rough_floor(residuals, self.subjects[rows], self.times[rows], self.start)
        features = self.measure(residuals, rows, floor)
        values = np.array([features.statistics[name] for name in self.names])
        if not np.isfinite(values).all():
            lacking = self.names[np.isfinite(values).argmin()]
            raise DataError(f"A replicate has too few rows, or too little variation, for {lacking}.")
        return values, features.variogram, features.correlation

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
