"""Coverage of the intervals for what trials report: occupancy, time in a state, and their differences between arms."""

import numpy as np
import pandas as pd

import most_bridge as mb
from validation.recovery.ordinal import fit_trial
from validation.recovery.study import Study

HOME, DEAD, VISITS = 1, 5, 8


def true_occupancy(treated: int) -> np.ndarray:
    """Visits by states in the population behind `simulated_ordinal_trial`, by a recursion of its own."""
    total = np.zeros((VISITS, 5))
    nodes, weights = np.polynomial.hermite_e.hermegauss(101)
    for effect, weight in zip(2 * nodes, weights / weights.sum()):
        state = np.array([0, 0.35, 0.45, 0.2, 0])
        for time in range(1, VISITS + 1):
            location = 1.4 * np.arange(1, 5) - 0.08 * time - 0.6 * treated + (0.3 + 0.7 * 0.5 ** (time - 1)) * effect
            reaches = 1 / (1 + np.exp(np.array([1.2, 3.6, 5.8, 8]) - location[:, None]))
            state = state @ np.vstack([-np.diff(reaches, prepend=1, append=0), np.eye(5)[-1]])
            total[time - 1] += weight * state
    return total


CONTROL, TREATED = true_occupancy(0), true_occupancy(1)
TRUTH = {
    "difference at home, visit 8": (TREATED - CONTROL)[-1, HOME - 1],
    "difference dead, visit 8": (TREATED - CONTROL)[-1, DEAD - 1],
    "difference in time at home": (TREATED - CONTROL)[:, HOME - 1].sum(),
    "control at home, visit 8": CONTROL[-1, HOME - 1],
    "control dead, visit 8": CONTROL[-1, DEAD - 1],
}


def trial(generator: np.random.Generator) -> pd.DataFrame:
    fit = fit_trial(mb.datasets.simulated_ordinal_trial(500, seed=int(generator.integers(2**31))))
    ends = {"home": HOME, "dead": DEAD}
    tables = [
        fit.occupancy(VISITS, "tx", states=ends, versus="control"),
        fit.time_in_states(HOME, by="tx", versus="control"),
        fit.occupancy(VISITS, {"tx": "control"}, states=ends),
    ]
    return pd.concat(tables).set_axis(list(TRUTH))


STUDIES = [
    Study(
        "occupancy",
        "500 subjects, 8 visits, 5 states with death absorbing, a decaying loading. The truth is the population's.",
        TRUTH,
        trial,
        covered=tuple(name for name in TRUTH if name.startswith("difference")),
    )
]
