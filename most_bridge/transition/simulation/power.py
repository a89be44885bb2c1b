"""The power of a planned study, by simulating and fitting it many times."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.errors import ConvergenceError, DataError, SpecError, require_share
from most_bridge.formula.factor import list_levels
from most_bridge.inference.replicates import check_count, run_replicates
from most_bridge.transition.occupancy.groups import as_list
from most_bridge.transition.simulation.visits import MOST_VISITS
from most_bridge.transition.table import KnownStates

WILSON = 1.959963984540054


@dataclass(frozen=True)
class _PValue:
    plan: Any
    size: int
    test: Any
    analysis: dict[str, Any]

    def __call__(self, generator: np.random.Generator) -> float:
        study, spec = self.plan.simulate(generator, self.size), self.plan.spec
        # A study in which nobody dies is a study like any other.
        fit = spec.fit(study, **({"absorbing": KnownStates(spec.absorbing)} | self.analysis))
        found = np.asarray(self.test(fit) if callable(self.test) else _wald(fit, as_list(self.test)))
        if found.size != 1 or found.dtype.kind != "f" or not 0 <= found.item() <= 1:
            raise DataError(f"The test must give one p-value, not {found.tolist()!r:.60}.")
        return float(found.item())


def _wald(fit: Any, names: list[str]) -> float:
    from scipy.special import chdtrc

    if not names or not all(isinstance(name, str) and name in fit.params.index for name in names):
        raise SpecError(
            f"test must be a function or name coefficients among {list_levels(list(fit.params.index), 30)}."
        )
    if len(names) == 1:
        return float(fit.pvalues[names[0]])
    estimates, covariance = fit.params[names].to_numpy(), fit.cov_params().loc[names, names].to_numpy()
    if not np.isfinite(covariance).all():
        raise DataError("A tested coefficient has no finite estimate.")
    return float(chdtrc(len(names), estimates @ np.linalg.pinv(covariance, hermitian=True) @ estimates))


def power_table(
    plan: Any,
    test: Any,
    sizes: Any,
    replicates: int,
    alpha: float,
    seed: Any,
    workers: int | None,
    analysis: dict[str, Any],
) -> pd.DataFrame:
    require_share("alpha", alpha, 0.05)
    for unknown in analysis.keys() - plan.spec.__dataclass_fields__.keys():
        raise SpecError(f"{unknown} is not an argument of power or of most.")
    sizes = as_list(sizes)
    for size in sizes or [None]:
        check_count("subjects", size, MOST_VISITS // len(plan.times), least=2)
    # A mistyped test or analysis is an error now, not a thousand failures later.
    with suppress(ConvergenceError, DataError):
        _PValue(plan, max(sizes), test, analysis)(np.random.default_rng(0))
    rows, notes = [], []
    for size in sizes:
        task = _PValue(plan, size, test, analysis)
        done = run_replicates(task, replicates, seed=seed, workers=workers, description=f"{size} subjects")
        if not done.values:
            raise DataError(f"Every study of {size} subjects failed. {done.failures[0]}")
        notes += [f"{size} subjects, {count} failed: {why}" for why, count in Counter(done.failures).most_common(3)]
        rows.append((size, sum(p <= alpha for p in done.values) / replicates, len(done.failures)))
    size, power, failures = map(np.array, zip(*rows))
    pull = WILSON**2 / replicates
    centre, half = power + pull / 2, np.sqrt(pull * power * (1 - power) + pull**2 / 4)
    limits = {"lower": ((centre - half) / (1 + pull)).clip(0, 1), "upper": ((centre + half) / (1 + pull)).clip(0, 1)}
    table = pd.DataFrame({"size": size, "power": power, **limits, "failures": failures})
    table.attrs["notes"] = notes
    return table
