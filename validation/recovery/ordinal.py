"""Recovery of the ordinal transition model, and the robustness of its search over the `decay` loading.

`python -m validation.recovery.ordinal` runs the search study.
"""

import sys

import numpy as np
import pandas as pd

import most_bridge as mb
from most_bridge.inference.replicates import run_replicates
from most_bridge.likelihood.ordinal.settling import Settler
from validation.recovery.study import Study, intervals_by_name

FORMULA = "y ~ yprev + time + tx"
TRUTH = {"txtreated": -0.6, "yprev": 1.4, "time": -0.08, "sigma_u": 2.0, "w_inf": 0.3, "rho": 0.5}
ALLOWED_SHORTFALL = 1e-3


def fit_trial(table: pd.DataFrame, loading: str = "decay"):
    return mb.most(FORMULA, table, subject="id", time="time", absorbing=5, loading=loading)


def trial(generator: np.random.Generator) -> pd.DataFrame:
    return intervals_by_name(fit_trial(mb.datasets.simulated_ordinal_trial(500, seed=int(generator.integers(2**31)))))


STUDIES = [
    Study(
        "ordinal-decay",
        "500 subjects, 8 visits, 5 states with death absorbing, a decaying loading.",
        TRUTH,
        trial,
        covered=("txtreated",),
    )
]


def small_study(generator: np.random.Generator) -> pd.DataFrame:
    """100 subjects and 8 visits, with the lag's strength and the loading drawn afresh, from absent to very large."""
    sigma_u, w_inf = generator.choice([0, 0.5, 1, 2, 4]), generator.choice([-0.5, 0, 0.3, 0.7, 1])
    rho, lag = generator.choice([0, 0.3, 0.6, 0.9]), generator.choice([0.7, 1.4, 2.5])
    y, tx, effect = np.empty((100, 9), dtype=int), np.arange(100) % 2, generator.normal(0, sigma_u, 100)
    y[:, 0] = generator.integers(1, 5, 100)
    for visit in range(1, 9):
        loading = w_inf + (1 - w_inf) * rho ** (visit - 1)
        location = lag * (y[:, visit - 1] - 2.5) - 0.08 * visit - 0.6 * tx + loading * effect
        drawn = 1 + np.searchsorted([-2.5, -0.3, 1.8, 4.5], generator.logistic(location))
        y[:, visit] = np.where(y[:, visit - 1] == 5, 5, drawn)
    subject, time = np.indices(y.shape).reshape(2, -1)
    return pd.DataFrame({"id": subject, "time": time, "tx": tx[subject], "y": y.ravel()})


def strong_study(generator: np.random.Generator) -> pd.DataFrame:
    """A large effect that is in the baseline too, so that the lag and the effect can stand in for each other."""
    subjects, visits = [(60, 5), (100, 4), (40, 8), (150, 3), (25, 15)][generator.integers(5)]
    sigma_u, w_inf = generator.choice([3, 5, 8]), generator.choice([-1, -0.5, -0.2, 0.2, 0.5, 1])
    rho, lag = generator.choice([0, 0.3, 0.6, 0.9]), generator.choice([0, 0.5, 0.8])
    levels = generator.choice([4, 7, 12])
    cuts, middles = np.linspace(-1.3, 1.3, levels - 1) * sigma_u, np.linspace(-1.6, 1.6, levels) * sigma_u
    y, tx = np.empty((subjects, visits + 1), dtype=int), np.arange(subjects) % 2
    effect = generator.normal(0, sigma_u, subjects)
    y[:, 0] = np.searchsorted(cuts, generator.logistic(effect * generator.choice([0.5, 1, 1])))
    for visit in range(1, visits + 1):
        location = lag * middles[y[:, visit - 1]] - 0.5 * tx + (w_inf + (1 - w_inf) * rho ** (visit - 1)) * effect
        y[:, visit] = np.searchsorted(cuts, generator.logistic(location))
    subject, time = np.indices(y.shape).reshape(2, -1)
    return pd.DataFrame({"id": subject, "time": time, "tx": tx[subject], "y": y.ravel()})


def grid_maximum(fit, none, points: int = 40) -> float:
    """The highest log-likelihood over a dense grid of rho, each with seven fresh starts for the two scales.

    It shares the likelihood with the fit, but none of the search's starting values or decisions.
    """
    likelihood, upper = fit._solver().likelihood, fit.loading.box.upper[-1]
    starts = [(0.5, 0.5), (0.5, -0.5), (2.5, 2.5), (2.5, -2.5), (4, 0.2), (0.2, 3), (6, 5)]
    found = []
    for working in np.linspace(0, upper, points):
        settler = Settler(likelihood)
        box = settler.box.holding(-1, working)
        for scales in starts:
            found.append((settler.rough(np.concatenate([none.optimum.x, scales, [working]]), box), box))
    least = min(optimum.value for optimum, _ in found)
    settler = Settler(likelihood)
    near = {
        (*optimum.x[-3:-1].round(1), optimum.x[-1]): (optimum, box)
        for optimum, box in found
        if optimum.value < least + 0.3
    }
    polished = [settler.solve(optimum.x, box).optimum for optimum, box in near.values()]
    return -min(optimum.value for optimum in polished if optimum.converged)


def shortfalls(generator: np.random.Generator) -> dict[str, float]:
    """How far `decay` ends below each rival. Negative numbers mean that it ends above."""
    table = small_study(generator)
    decay = fit_trial(table)
    rivals = {loading: fit_trial(table, loading).llf for loading in ("flat", "step")}
    rivals["grid"] = grid_maximum(decay, fit_trial(table, "none"))
    return {name: llf - decay.llf for name, llf in rivals.items()}


def main(replicates: int = 200, seed: int = 1) -> int:
    done = run_replicates(shortfalls, replicates, seed=seed, description="Small studies")
    table = pd.DataFrame(done.values)
    print(f"{replicates} studies of 100 subjects and 8 visits; {len(done.failures)} failed", *done.failures, sep="\n")
    print(pd.DataFrame({"worst shortfall": table.max(), "over 1e-3": (table > ALLOWED_SHORTFALL).sum()}))
    return int(bool(done.failures) or (table > ALLOWED_SHORTFALL).any(axis=None))


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
