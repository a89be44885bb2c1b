"""Likelihood-ratio tests between fits, each against a reference distribution that is named."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from most_bridge.errors import ConvergenceError, SpecError, require_count
from most_bridge.models.fit import Fit
from most_bridge.seeds import generator_from

# For each loading, those that contain it with every parameter identified and inside its range.
_REGULAR = {"flat": ("step", "tied")}
_CONTAINS = {"none": ("flat", "step", "decay", "tied"), "flat": ("step", "decay", "tied"), "step": ("decay",)}


def anova(*fits: Any, replicates: int = 199, seed: int = 1, workers: int | None = None, **options: Any) -> pd.DataFrame:
    """Compare each fit with the one before it. For a single fit, test its terms: see `fit.anova`.

    Where no reference distribution is known, as between most loadings, the p-value comes from a parametric bootstrap
    of `replicates` studies simulated from the smaller fit.
    """
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise SpecError("anova takes one or more fits.")
    require_count("replicates", replicates)
    require_count("workers", 1 if workers is None else workers)
    if not isinstance(seed, int) or seed < 0:
        generator_from(seed)
    if len(fits) == 1:
        if not hasattr(fits[0], "anova"):
            raise SpecError(f"For {fits[0].spec.model}, anova needs two fits to compare.")
        return fits[0].anova(**options)
    for unknown in options:
        raise SpecError(f"{unknown} applies to the anova of a single fit.")
    for fit in fits:
        fit.require_convergence()
    tests = [(np.nan, np.nan, "")]
    for pair in pairwise(fits):
        small, large = sorted(pair, key=lambda fit: fit.n_parameters)
        _require_comparable(small, large)
        tests.append(_test(small, large, replicates, seed, workers))
    rows = [(fit.n_parameters, fit.aic, fit.bic, fit.llf, *test) for fit, test in zip(fits, tests)]
    columns = ["df", "aic", "bic", "llf", "statistic", "p_value", "reference"]
    return pd.DataFrame(rows, columns=columns, index=pd.RangeIndex(1, len(fits) + 1, name="model"))


def _require_comparable(small: Any, large: Any) -> None:
    if not np.isfinite([small.llf, large.llf]).all():
        raise SpecError("anova needs fits that have a likelihood.")
    if small.nobs != large.nobs:
        raise SpecError(
            f"The fits use {small.nobs} and {large.nobs} rows. Drop the rows with empty cells first, and refit both."
        )
    outcomes = [getattr(fit, "endog", None) for fit in (small, large)]
    if all(outcome is not None for outcome in outcomes) and not np.array_equal(*map(np.sort, outcomes)):  # type: ignore[arg-type]
        raise SpecError("The fits have different outcomes, so their likelihoods cannot be compared.")
    if (small.sigma is None) != (large.sigma is None):
        raise SpecError("The likelihood of a continuous outcome cannot be compared with that of a discrete one.")
    restricted = [getattr(fit.spec, "method", "ML") == "REML" for fit in (small, large)]
    if any(restricted) and not all(restricted):
        raise SpecError('One fit is by REML and one by ML. Refit with fit.update(method="ML").')
    if all(restricted) and not _same_restriction(_in_table_order(small), _in_table_order(large)):
        raise SpecError(
            "REML likelihoods with different fixed effects or contrasts cannot be compared. "
            'Refit both with fit.update(method="ML").'
        )


def _same_restriction(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape or np.array_equal(first, second):
        return first.shape == second.shape
    volumes = [np.log(np.abs(np.diag(np.linalg.qr(matrix, mode="r")))).sum() for matrix in (first, second)]
    return _spans(first, second) and abs(volumes[0] - volumes[1]) <= 1e-7


def _in_table_order(fit: Any) -> np.ndarray:
    # A window's columns depend on its estimate, so formulas are compared at one lag.
    return np.asarray(fit.one_lag_exog if _remedies(fit) else fit.exog).T.take(np.argsort(fit.rows), axis=1).T


def _remedies(fit: Any) -> set[str]:
    return set(getattr(fit.spec, "remedies", ()))


def _spans(large: np.ndarray, small: np.ndarray) -> bool:
    basis = np.linalg.qr(large).Q
    return bool(
        (np.linalg.norm(small - basis @ (basis.T @ small), axis=0) <= 1e-7 * np.linalg.norm(small, axis=0)).all()
    )


def _nested(small: Any, large: Any) -> bool:
    if small.n_parameters == large.n_parameters or large.llf < small.llf - 1e-3:
        return False
    if any(getattr(small.spec, name, None) != getattr(large.spec, name, None) for name in ("family", "link")):
        return False
    if not _remedies(small) <= _remedies(large):
        return False
    loadings = [getattr(fit.spec, "loading", "none") for fit in (small, large)]
    if loadings[0] != loadings[1] and "~" not in loadings[1] and loadings[1] not in _CONTAINS.get(loadings[0], ()):
        return False
    if not (hasattr(small, "exog") and hasattr(large, "exog")) or not np.array_equal(
        *map(np.sort, (small.rows, large.rows))
    ):
        return True
    outer, inner = _in_table_order(large), _in_table_order(small)
    # The usual nested model has some of the other's very columns, which spares a decomposition.
    own = {column.tobytes() for column in outer.T}
    others = [at for at, column in enumerate(inner.T) if column.tobytes() not in own]
    return not others or _spans(np.column_stack([np.ones(len(outer)), outer]), inner[:, others])


def _mixture(statistic: float, df: int) -> tuple[float, str]:
    """The p-value where one of the `df` parameters is tested on its boundary."""
    lower = float(chdtrc(df - 1, statistic)) if df > 1 else float(statistic < 1e-6)
    return (lower + float(chdtrc(df, statistic))) / 2, f"50:50 mixture of chi2({df - 1}) and chi2({df})"


def _test(small: Any, large: Any, replicates: int, seed: int, workers: int | None) -> tuple[float, float, str]:
    if not _nested(small, large):
        return np.nan, np.nan, "not nested: compare AIC"
    statistic, df = max(2 * (large.llf - small.llf), 0.0), large.n_parameters - small.n_parameters
    added = _remedies(large) - _remedies(small)
    first, second = (getattr(fit.spec, "loading", None) for fit in (small, large))
    if (
        first == second
        or second in _REGULAR.get(first or "", ())
        or (first not in (None, "none") and "~" in (second or ""))
    ):
        if added:
            # With two parameters on their boundaries the weights depend on the information; these bound them all.
            p_value, reference = _mixture(statistic, df)
            return statistic, p_value, reference + ", conservative" * (len(added) > 1)
        boundary = first is None and len(large.random_params) > len(small.random_params)
        return (
            statistic,
            float(chdtrc(df, statistic)),
            f"chi2({df})" + (", conservative at a boundary" if boundary else ""),
        )
    if first in (None, "none") and len(large.loading_params) == 1 and not added:
        return statistic, *_mixture(statistic, df)

    from most_bridge.inference.replicates import run_replicates

    done = run_replicates(_NullStatistic(small, large), replicates, seed=seed, workers=workers, description="Bootstrap")
    if len(done.failures) > replicates / 10:
        raise ConvergenceError(
            f"{len(done.failures)} of {replicates} bootstrap fits failed. The first: {done.failures[0]}"
        )
    p_value = (1 + sum(value >= statistic - 1e-6 for value in done.values)) / (1 + len(done.values))
    failed = f", {len(done.failures)} more failed" if done.failures else ""
    return statistic, p_value, f"parametric bootstrap, {len(done.values)} replicates{failed}"


@dataclass(frozen=True)
class _NullStatistic:
    small: Any
    large: Any

    def __call__(self, generator: np.random.Generator) -> float:
        study = self.small.simulate(seed=generator)
        return float(2 * (self.large.refit(study).llf - self.small.refit(study).llf))
