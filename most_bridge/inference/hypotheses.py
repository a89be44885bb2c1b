"""t and F tests of linear combinations of the coefficients.

A hypothesis is a matrix `L` with a column for each coefficient. Covariances are kept on the regression's standard
scale, where `L` becomes `L @ transform`, so that no test depends on the units of a covariate.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dpocon, dpotrf, dtrtrs

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError, SpecError, require_number

# Above this reciprocal condition number, a Cholesky factor keeps half the digits.
WELL_CONDITIONED = 1e-8
# Both degrees of freedom, the statistic and its p-value.
FTest = tuple[int, float, float, float]


@dataclass(frozen=True)
class Tests:
    """A covariance of the coefficients, and a rule for degrees of freedom that each subclass supplies."""

    transform: Array
    standard: Array  # the covariance on the standard scale
    notes: tuple[str, ...] = field(default=(), kw_only=True)

    @cached_property
    def root(self) -> Array:
        """`root root'` is `standard`, which few clusters can leave singular."""
        if (factor := sound_cholesky(self.standard)) is not None:
            return factor
        values, vectors = np.linalg.eigh(self.standard)
        return vectors * np.sqrt(np.maximum(values, 0))

    @cached_property
    def covariance(self) -> Array:
        return self.transform @ self.standard @ self.transform.T

    def se(self, rows: Array) -> Array:
        scaled = rows @ self.transform
        return np.sqrt(((scaled @ self.standard) * scaled).sum(axis=1))

    def df(self, rows: Array) -> Array:
        """For the t test of each row."""
        return self.standard_df(rows @ self.transform)

    def standard_df(self, rows: Array) -> Array:
        raise NotImplementedError

    def denominator(self, rows: Array, basis: Array) -> tuple[float, float]:
        """The denominator degrees of freedom of an F test, and a multiplier for its statistic.

        F is the mean of independent squared t statistics, and this matches its expectation (Fai and Cornelius, 1996).
        """
        scaled = rows @ self.transform
        axes = np.linalg.svd(scaled @ self.root, full_matrices=False).U
        df = self.standard_df(axes[:, : len(basis)].T @ scaled)
        if np.isinf(df).all() or np.ptp(df) < 1e-6 * df.min():
            return float(df[0]), 1.0
        return 2.0 if df.min() <= 2 else float(2 + len(df) / (1 / (df - 2)).sum()), 1.0

    def f_statistic(self, rows: Array, coefficients: Array) -> tuple[float, Array]:
        """Wald's F, and an orthonormal basis of the hypothesis on the standard scale."""
        scaled = rows @ self.transform
        _, sizes, axes = np.linalg.svd(scaled / np.linalg.norm(scaled, axis=1)[:, None], full_matrices=False)
        basis = axes[sizes > 1e-13 * sizes[0]]
        values, vectors = np.linalg.eigh(basis @ self.standard @ basis.T)
        if values[0] <= 1e-13 * values[-1]:
            raise DataError(f"The clusters are too few to test {len(basis)} combinations at once. Test fewer.")
        estimates = vectors.T @ basis @ np.linalg.solve(self.transform, coefficients)
        return float(np.mean(estimates**2 / values)), basis

    def f_test(self, rows: Array, coefficients: Array) -> FTest:
        statistic, basis = self.f_statistic(rows, coefficients)
        df, multiplier = self.denominator(rows, basis)
        return f_row(len(basis), df, statistic * multiplier)

    def f_tests(self, rows: Array, coefficients: Array, terms: Sequence[Indices]) -> list[FTest]:
        """A test of each of some sets of the rows. That of a single row is its t test, and those are made at once."""
        single = rows[[term[0] for term in terms if len(term) == 1]]
        with np.errstate(all="ignore"):
            found = zip(self.df(single), (single @ coefficients / self.se(single)) ** 2)
        tests = [f_row(1, *next(found)) if len(term) == 1 else None for term in terms]
        return [
            test if test and np.isfinite(test[2]) else self.f_test(rows[term], coefficients)
            for test, term in zip(tests, terms)
        ]


def f_row(count: int, df: float, statistic: float) -> FTest:
    from scipy.special import chdtrc, fdtrc

    p_value = chdtrc(count, count * statistic) if np.isinf(df) else fdtrc(count, df, statistic)
    return count, float(df), float(statistic), float(p_value)


def sound_cholesky(covariance: Array) -> Array | None:
    """The lower factor, or None where the matrix is too nearly singular to trust it."""
    factor, failed = dpotrf(covariance, lower=1)
    if failed or not dpocon(factor, np.abs(covariance).sum(axis=0).max(), uplo="L")[0] > WELL_CONDITIONED:
        return None
    return factor


def wald_f(estimates: Array, loadings: Array) -> float | None:
    """For estimates whose covariance is `loadings loadings'`. None where they are nearly collinear."""
    covariance = loadings @ loadings.T
    se = np.sqrt(covariance.diagonal())
    factor = sound_cholesky(covariance / se / se[:, None])
    return None if factor is None else float(np.mean(dtrtrs(factor, estimates / se, lower=1)[0] ** 2))


def wald_table(estimates: Array, covariance: Array, terms: Mapping[str, Indices]) -> pd.DataFrame:
    """A chi-squared test that each term's coefficients are 0. It is empty where they have no regular covariance."""
    from scipy.special import chdtrc

    df, statistics = np.array([len(at) for at in terms.values()], dtype=int), np.full(len(terms), np.nan)
    for row, at in enumerate(terms.values()):
        block = covariance[at[:, None], at]
        if np.isfinite(block).all() and block.diagonal().min() > 0:
            se = np.sqrt(block.diagonal())
            correlation, z = block / se / se[:, None], estimates[at] / se
            if sound_cholesky(correlation) is not None or np.linalg.matrix_rank(correlation) == len(at):
                statistics[row] = z @ np.linalg.solve(correlation, z)
    return pd.DataFrame({"df": df, "statistic": statistics, "p_value": chdtrc(df, statistics)}, index=list(terms))


@dataclass(frozen=True)
class CountedTests(Tests):
    """Each coefficient has its own whole degrees of freedom. A combination has the least of those it involves."""

    counts: Array
    strict: bool = True  # refuse, as nlme does, a combination of coefficients that differ in them

    def df(self, rows: Array) -> Array:
        sizes = np.abs(rows) * np.linalg.norm(self.transform, axis=1)
        involved = sizes > 1e-10 * sizes.max(axis=1, keepdims=True)
        least = np.where(involved, self.counts, np.inf).min(axis=1)
        if self.strict:
            require_one_df(least, np.where(involved, self.counts, -np.inf).max(axis=1))
        return least

    def denominator(self, rows: Array, basis: Array) -> tuple[float, float]:
        df = self.df(rows)
        if self.strict:
            require_one_df(df.min(), df.max())
        return float(df.min()), 1.0


def require_regular(covariance: Array, error: float = 0.0) -> None:
    """Refuse where rounding has taken over: `error` is a relative one, measured in some use of the covariance."""
    if not len(covariance):
        raise SpecError("The model has no coefficients to test.")
    if error < 1e-3 and sound_cholesky(covariance) is not None:
        return
    values = np.linalg.eigvalsh(covariance)
    if not (error < 1e-3 and values[0] > 1e-13 * values[-1]):
        raise DataError(
            "The fitted covariance of the rows is too nearly singular for these tests to be computed. "
            "The model is too rich for the data: simplify it."
        )


def require_one_df(least: Any, most: Any) -> None:
    if np.any(least != most):
        raise SpecError(
            f"nlme's rule has no degrees of freedom for a test that mixes coefficients with {np.min(least):g} and "
            f'{np.max(most):g}. Test it on fit.inference("satterthwaite") or fit.inference("kenward-roger").'
        )


def t_table(estimates: Array, se: Array, df: Array, level: float, null: float = 0.0) -> dict[str, Array]:
    """The columns of `tidy`, for any combinations."""
    from scipy.special import stdtr, stdtrit

    require_number("null", null)
    statistic, half = (estimates - null) / se, stdtrit(df, (1 + level) / 2) * se
    tests = {"statistic": statistic, "p_value": 2 * stdtr(df, -np.abs(statistic))}
    return {"estimate": estimates, "se": se, "df": df, **tests, "lower": estimates - half, "upper": estimates + half}


def combinations(given: Any, names: Sequence[str], argument: str = "L") -> tuple[Array, list[Any]]:
    """Weights on `names` as a matrix, with a label for each row.

    One combination is a vector or a {name: weight} dict. Several are a matrix, a table, or a list or dict of those.
    """
    if isinstance(given, pd.DataFrame):
        labelled = [(label, row.fillna(0)) for label, row in given.iterrows()]
    elif isinstance(given, Mapping) and not all(map(np.isscalar, given.values())):
        labelled = list(given.items())
    elif (
        isinstance(given, list | tuple | np.ndarray)
        and getattr(given, "ndim", None) != 0
        and not all(map(np.isscalar, given))
    ):
        labelled = list(enumerate(given, 1))
    else:
        labelled = [(1, given)]
    if not labelled:
        raise SpecError(f"{argument} has no rows.")
    return np.array([_weights(row, names, argument) for _, row in labelled]), [label for label, _ in labelled]


def _weights(row: Any, names: Sequence[str], argument: str) -> Array:
    listed = ", ".join(names[:30]) + ", ..." * (len(names) > 30)
    if isinstance(row, Mapping | pd.Series):
        named = {str(name): weight for name, weight in row.items()}
        for unknown in sorted(named.keys() - set(names)):
            raise SpecError(f"{argument} names {unknown!r}, which is not one of {listed}.")
        row = [named.get(name, 0.0) for name in names]
    try:
        weights = np.asarray(row, dtype=float)
    except (TypeError, ValueError):
        weights = np.empty(0)
    if weights.shape != (len(names),) or not np.isfinite(weights).all() or not weights.any():
        raise SpecError(f"Each row of {argument} needs a finite weight, not all 0, for each of {listed}.")
    return weights
