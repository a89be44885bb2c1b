"""Tests of the coefficients of gls and lme, by nlme's rules or by a method chosen with `inference`."""

import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dtrtri, dtrtrs

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.errors import SpecError, require_choice
from most_bridge.inference.hypotheses import (
    CountedTests,
    FTest,
    Tests,
    combinations,
    f_row,
    require_one_df,
    require_regular,
    t_table,
    wald_f,
)
from most_bridge.inference.surface import Surface
from most_bridge.models.cached import cached_series
from most_bridge.models.fit import check_level
from most_bridge.models.linear.rows import RowResults

if TYPE_CHECKING:
    from most_bridge.models.linear.means import MarginalMeans


class CoefficientTests(RowResults):
    """Under ML, standard errors follow nlme accessor by accessor: `bse` and the tests are inflated by
    sqrt(N / (N - p)), and so are `cov_params` and `intervals` for gls, but not for lme."""

    _chosen: Tests | None = None  # set by `inference`

    @property
    def surface(self) -> Surface:
        raise NotImplementedError

    def inference(self, method: str, cluster: str | None = None) -> Self:
        """The same fit, with the coefficients' standard errors and degrees of freedom from another method.

        `method` is "satterthwaite", "kenward-roger" or "kenward-roger-linear"; one of the cluster-robust "empirical",
        "bias-reduced" and "jackknife"; or "nlme", which a new fit has. A cluster is a group of the outermost level,
        unless `cluster` names a column. The summary, intervals, tests and means of the result all use the method.
        """
        from most_bridge.models.linear.inference import chosen_tests, with_inference

        self.require_convergence()
        spec = with_inference(self.problem.spec, method, cluster)
        tests = None if method == "nlme" else chosen_tests(self, method, cluster)
        other = copy.copy(self)
        for cached in ("bse", "df"):
            vars(other).pop(cached, None)
        other.spec, other._chosen = spec, tests
        return other

    @cached_property
    def _names(self) -> pd.Index:
        return pd.Index(self.problem.design.names, dtype=object)

    @property
    def _inflation(self) -> float:
        return self.nobs / (self.nobs - len(self._names)) if self.problem.spec.method == "ML" else 1.0

    @property
    def _model_variance(self) -> float:
        """The multiple of `evaluation.covariance` that nlme's `vcov` has."""
        return self.evaluation.variance * (1.0 if self.problem.random else self._inflation)

    @cached_property
    def _loadings(self) -> Array:
        """An upper triangle whose product with its transpose is the coefficients' covariance, over sigma^2."""
        return dtrmm(1.0, self.evaluation.root.T, self.problem.regression.transform, side=1)

    def cov_params(self) -> pd.DataFrame:
        chosen = self._chosen
        covariance = chosen.covariance if chosen else self._loadings @ self._loadings.T * self._model_variance
        return pd.DataFrame(covariance, index=self._names, columns=self._names, copy=True)

    @property
    def _interval_se(self) -> Array:
        if self._chosen:
            return np.sqrt(self._chosen.covariance.diagonal())
        return np.sqrt(np.einsum("ij,ij->i", self._loadings, self._loadings) * self._model_variance)

    @cached_series
    def bse(self) -> pd.Series:
        inflation = self._inflation if self.problem.random and not self._chosen else 1.0
        return pd.Series(self._interval_se * np.sqrt(inflation), index=self._names, copy=False)

    @cached_series
    def df(self) -> pd.Series:
        """By nlme's rule, N - p for gls, and for lme those of the level at which each column varies."""
        df = self._chosen.df(np.eye(len(self._names))) if self._chosen else self._counted_df(self._strata)
        return pd.Series(df, index=self._names, copy=False)

    @cached_property
    def _strata(self) -> Indices:
        """For each column, the outermost level within whose groups it is constant; 0 is the whole table."""
        design, groupings = self.problem.exog, self.problem.arrangement.groupings
        if not groupings:
            return np.zeros(design.shape[1], dtype=np.intp)
        columns = design.T
        changes = columns[:, 1:] != columns[:, :-1]
        varies = [_vary(columns, changes & (each.codes[1:] == each.codes[:-1])) for each in groupings]
        return np.sum([changes.any(axis=1), *varies], axis=0)

    def _counted_df(self, strata: Indices) -> Array:
        groupings = self.problem.arrangement.groupings
        if not groupings:
            return np.full(len(strata), float(self.nobs - len(strata)))
        intercept = (strata == 0).any()
        units = np.array([intercept and strata.any(), *(each.count for each in groupings), self.nobs], dtype=float)
        df = np.diff(units) - np.bincount(strata, minlength=len(units))[1:]
        df[1:] += not intercept
        return np.append(df.max(), df)[strata]

    @property
    def _tests(self) -> Tests:
        standard = self.evaluation.covariance * self.evaluation.variance * self._inflation
        return self._chosen or CountedTests(self.problem.regression.transform, standard, self.df.to_numpy())

    def anova(self, type: str = "sequential", terms: Any = None, L: Any = None) -> pd.DataFrame:
        """F tests of each term, given those before it ("sequential") or all the others ("marginal").

        With `terms`, one test that those terms' coefficients are all 0. With `L`, one test that some combinations of
        the coefficients are: see `contrast` for how to write them.
        """
        require_choice("type", type, ("sequential", "marginal"))
        if terms is not None and L is not None:
            raise SpecError("anova takes terms or L, not both.")
        self.require_convergence()
        params, sequential = self.params.to_numpy(), type == "sequential" and terms is None
        if not len(params) or (sequential and not _is_sound(self.evaluation.root)):
            require_regular(self.evaluation.covariance)
        if L is not None:
            labels, results = ["L"], [self._tests.f_test(combinations(L, self._names.tolist())[0], params)]
        else:
            columns = self._term_columns(terms)
            labels, chosen = list(columns), list(columns.values())
            if self._chosen:
                rows = self._sequential_rows() if sequential else np.eye(len(params))
                results = self._chosen.f_tests(rows, params, chosen)
            else:
                results = self._counted_tests(chosen, sequential)
        table = dict(zip(("num_df", "den_df", "statistic", "p_value"), map(np.array, zip(*results))))
        return pd.DataFrame(table, index=pd.Index(labels, name="term"), copy=False)

    def _sequential_rows(self) -> Array:
        """Uncorrelated combinations: each coefficient as it would be estimated without those after it."""
        rows = dtrtri(self._loadings)[0]
        return rows / rows.diagonal()[:, None]

    def _counted_tests(self, terms: list[Indices], sequential: bool) -> list[FTest]:
        """For its F test, nlme puts a whole term at the innermost level of any of its columns."""
        params, assign = self.params.to_numpy(), self.problem.design.assign
        innermost = np.zeros(assign.max() + 1, dtype=np.intp)
        np.maximum.at(innermost, assign, self._strata)
        df, scaled = self._counted_df(innermost[assign]), params / np.sqrt(self.evaluation.variance * self._inflation)
        if sequential:
            effects = dtrtrs(self.evaluation.root.T, dtrtrs(self.problem.regression.transform, scaled)[0])[0]
        else:
            effects = params / self.bse.to_numpy()
        squares, tests = effects**2, []
        for columns in terms:
            statistic: float | None = squares[columns[0]]
            if len(columns) > 1:
                require_one_df(df[columns].min(), df[columns].max())
                statistic = squares[columns].mean() if sequential else wald_f(scaled[columns], self._loadings[columns])
            if statistic is None:
                statistic = self._tests.f_statistic(np.eye(len(params))[columns], params)[0]
            tests.append(f_row(len(columns), df[columns[0]], statistic))
        return tests

    def _term_columns(self, terms: Any) -> dict[str, Indices]:
        design = self.problem.design
        members: dict[str, list[int]] = {}
        labels = ("(Intercept)", *design.term_labels)
        for column, term in enumerate(design.assign.tolist()):
            members.setdefault(labels[term], []).append(column)
        if terms is None:
            return {label: np.array(columns) for label, columns in members.items()}
        chosen = list(terms) if isinstance(terms, list | tuple) and terms else [terms]
        for term in chosen:
            require_choice("terms", term, tuple(members))
        return {", ".join(chosen): np.unique(np.concatenate([members[term] for term in chosen]))}

    def contrast(self, L: Any, null: float = 0.0, level: float = 0.95) -> pd.DataFrame:
        """An estimate, a t test against `null` and an interval for each linear combination of the coefficients.

        A combination is a dict such as {"txtreated": 1, "time:txtreated": 6}, or a weight for each coefficient. Give
        several as a list, a matrix or a dict by label.
        """
        check_level(level)
        self.require_convergence()
        (rows, labels), tests = combinations(L, self._names.tolist()), self._tests
        table = t_table(rows @ self.params.to_numpy(), tests.se(rows), tests.df(rows), level, null)
        return pd.DataFrame(table, index=pd.Index(labels, name="contrast", tupleize_cols=False))

    def emmeans(self, specs: Any = (), by: Any = (), at: Any = None, weights: str = "equal") -> "MarginalMeans":
        """Least-squares means for each level of `specs` within each level of `by`, as R's emmeans finds them.

        Covariates are at their means, or at the values in the dict `at`. Other factors are averaged over, with
        `weights` "equal" or "proportional" to their frequencies. Unless `inference` chose them, the degrees of
        freedom are emmeans' defaults: Satterthwaite's for gls, and containment for lme.
        """
        from most_bridge.models.linear.grid import ReferenceGrid
        from most_bridge.models.linear.inference import tests_of_means
        from most_bridge.models.linear.means import MarginalMeans

        self.require_convergence()
        grid = ReferenceGrid(self.problem.design, self.problem.arrangement.frame, specs, by, at, weights)
        return MarginalMeans(grid, self.params.to_numpy(), self._chosen or tests_of_means(self))

    @property
    def _test_notes(self) -> list[str]:
        if self._chosen:
            return list(self._chosen.notes)
        if not len(lacking := self._names[self.df.to_numpy() <= 0]):
            return []
        return [
            f'nlme\'s rule leaves no degrees of freedom to test {", ".join(lacking)}. Use inference("satterthwaite").'
        ]


def _is_sound(root: Array) -> bool:
    """Whether `root' root` is surely far from singular. The Frobenius norms bound its condition number."""
    return bool(np.linalg.norm(root) * np.linalg.norm(dtrtri(root.T)[0]) < 1e6)


def _vary(columns: Array, changes: Mask) -> Mask:
    """Whether any of each column's changes is more than rounding, by which poly() can tell equal values apart."""
    varies = changes.any(axis=1)
    if len(moving := np.flatnonzero(varies)):
        # Mostly the first change settles it, against a bound on the spread that takes a single pass.
        first, span = changes.argmax(axis=1)[moving], columns[moving[0] : moving[-1] + 1]
        bound = 2 * np.sqrt(np.vecdot(span, span))[moving - moving[0]]
        for at in moving[np.abs(columns[moving, first + 1] - columns[moving, first]) <= 1e-11 * bound]:
            varies[at] = (np.abs(np.diff(columns[at])[changes[at]]) > 1e-11 * np.ptp(columns[at])).any()
    return varies
