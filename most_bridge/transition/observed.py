"""A study's transitions, counted, beside those of studies simulated from its fit."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError
from most_bridge.inference.replicates import run_replicates
from most_bridge.transition.simulation.law import OrdinalLaw
from most_bridge.transition.simulation.simulator import Simulator

# An outcome with more values than this is cut at its quantiles into BINS classes.
MOST_STATES, BINS = 10, 5


@dataclass(frozen=True)
class _Counter:
    """Outcomes fall into classes at `edges`. `first` is the class of each subject's baseline, or -1."""

    simulator: Simulator
    edges: Array
    first: Indices

    def counts(self, outcomes: Array) -> Array:
        absent = outcomes < 0 if outcomes.dtype.kind == "i" else np.isnan(outcomes)
        classes = np.column_stack([self.first, np.where(absent, -1, np.searchsorted(self.edges, outcomes))])
        before, after, size = classes[:, :-1], classes[:, 1:], len(self.edges) + 1
        pairs = (before * size + after)[(before >= 0) & (after >= 0)]
        return np.bincount(pairs, minlength=size**2).reshape(size, size)

    def __call__(self, generator: np.random.Generator) -> Array:
        return self.counts(self.simulator.draw(generator))


def observed_transitions(simulator: Simulator, replicates: int, seed: Any, workers: int | None) -> pd.DataFrame:
    law, real = simulator.study.law, simulator.real
    if isinstance(law, OrdinalLaw):
        baseline, values, seen = law.codes_of(simulator.baseline), law.states.levels, real[real >= 0]
        few = len(values) <= MOST_STATES
        edges = np.arange(len(values) - 1) if few else _edges(seen)
        names = list(values) if few else _names([values[at] for at in edges])
        if not few and law.states.values.dtype.kind in "iuf" and isinstance(simulator.baseline, np.ndarray):
            baseline = np.searchsorted(law.states.values, simulator.baseline)
        first = np.where(baseline < 0, -1, np.searchsorted(edges, baseline))
    else:
        edges = _edges(real[~np.isnan(real)])
        names, first = _names([f"{edge:.4g}" for edge in edges]), np.searchsorted(edges, np.asarray(simulator.baseline))
    counter = _Counter(simulator, edges, first)
    done = run_replicates(counter, replicates, seed=seed, workers=workers, description="Transitions")
    if done.failures:
        raise DataError(f"{len(done.failures)} of {replicates} studies could not be simulated. {done.failures[0]}")
    counts, simulated = counter.counts(real), np.array(done.values)
    blocks = []
    for origin in np.flatnonzero(counts.sum(axis=1) * simulated.sum(axis=(0, 2))):
        drawn = simulated[simulated[:, origin].any(axis=1), origin]
        lower, upper = np.quantile(drawn / drawn.sum(axis=1, keepdims=True), [0.025, 0.975], axis=0)
        keys = {"previous": names[origin], "state": names, "count": counts[origin]}
        shares = {"observed": counts[origin] / counts[origin].sum(), "fitted": drawn.sum(axis=0) / drawn.sum()}
        blocks.append(pd.DataFrame({**keys, **shares, "lower": lower, "upper": upper}))
    return pd.concat(blocks, ignore_index=True)


def _edges(seen: Array) -> Array:
    edges = np.unique(np.quantile(seen, np.arange(1, BINS) / BINS, method="lower"))
    return edges[edges < seen.max()] if edges[0] < seen.max() else seen[seen < seen.max()].max(keepdims=True)


def _names(edges: list[str]) -> list[str]:
    return [f"<= {edges[0]}", *(f"{low} to {high}" for low, high in pairwise(edges)), f"> {edges[-1]}"]
