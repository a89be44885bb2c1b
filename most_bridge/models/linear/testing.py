"""Tests of the coefficients of gls and lme, by nlme's rules or by a method chosen with `inference`."""

import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices
from most_bridge.errors import SpecError, require_choice
from most_bridge.inference.hypotheses import CountedTests, Tests, combinations, require_one_df, require_regular, t_table
from most_bridge.inference.surface import Surface
from most_bridge.likelihood.gaussian.engine import Evaluation
from most_bridge.models.fit import check_level
from most_bridge.models.linear.rows import RowResults

if TYPE_CHECKING:
    from most_bridge.models.linear.means import MarginalMeans


class CoefficientTests(RowResults):
    """Under ML, standard errors follow nlme accessor by accessor: `bse` and the tests are inflated by
    sqrt(N / (N - p)), and so are `cov_params` and `intervals` for gls, but not for lme."""

    evaluation: Evaluation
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
    def _model_covariance(self) -> Array:
        """That of the standard coefficients, as nlme's `vcov` has it."""
        return self.evaluation.covariance * self.evaluation.variance * (1.0 if self.problem.random else self._inflation)

    @property
    def _covariance(self) -> Array:
        return self._chosen.covariance if self._chosen else self.problem.regression.covariance(self._model_covariance)

    def cov_params(self) -> pd.DataFrame:
        return pd.DataFrame(self._covariance, index=self._names, columns=self._names)

    @property
    def _interval_se(self) -> Array:
        return np.sqrt(self._covariance.diagonal())

    @cached_property
    def bse(self) -> pd.Series:
        inflation = self._inflation if self.problem.random and not self._chosen else 1.0
        return pd.Series(self._interval_se * np.sqrt(inflation), index=self._names)

    @cached_property
    def df(self) -> pd.Series:
        """By nlme's rule, N - p for gls, and for lme those of the level at which each column varies."""
        df = self._chosen.df(np.eye(len(self._names))) if self._chosen else self._counted_df(self._strata)
        return pd.Series(df, index=self._names)

    @cached_property
    def _strata(self) -> Indices:
        """For each column, the outermost level within whose groups it is constant; 0 is the whole table."""
        columns, groupings = self.problem.exog.T, self.problem.arrangement.groupings
        if not groupings:
            return np.zeros(len(columns), dtype=np.intp)
        # A basis such as poly() gives equal values different rounding errors.
        spread = np.ptp(columns, axis=1)
        firsts = (each.first_rows[each.codes] for each in groupings)
        varies = [np.abs(columns - columns.take(first, axis=1)).max(axis=1) > 1e-11 * spread for first in firsts]
        return np.sum([spread > 0, *varies], axis=0)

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
        tests, params = self._tests, self.params.to_numpy()
        if L is not None:
            results = {"L": tests.f_test(combinations(L, self._names.tolist())[0], params)}
        else:
            rows = self._sequential_rows() if type == "sequential" and terms is None else np.eye(len(params))
            results = {
                label: tests.f_test(rows[columns], params, self._term_df(columns))
                for label, columns in self._term_columns(terms).items()
            }
        index = pd.Index(list(results), name="term")
        return pd.DataFrame(list(results.values()), index=index, columns=["num_df", "den_df", "statistic", "p_value"])

    def _sequential_rows(self) -> Array:
        """Uncorrelated combinations: each coefficient as it would be estimated without those after it."""
        require_regular(self.evaluation.covariance)
        root = np.linalg.cholesky(self.evaluation.covariance[::-1, ::-1])[::-1, ::-1]
        rows = np.triu(np.linalg.inv(self.problem.regression.transform @ root))
        return rows / rows.diagonal()[:, None]

    def _term_columns(self, terms: Any) -> dict[str, Indices]:
        design = self.problem.design
        labels = ("(Intercept)", *design.term_labels)
        columns = {labels[term]: np.flatnonzero(design.assign == term) for term in np.unique(design.assign)}
        if terms is None:
            return columns
        chosen = list(terms) if isinstance(terms, list | tuple) and terms else [terms]
        for term in chosen:
            require_choice("terms", term, tuple(columns))
        return {", ".join(chosen): np.unique(np.concatenate([columns[term] for term in chosen]))}

    def _term_df(self, columns: Indices) -> float | None:
        """For its F test, nlme puts a whole term at the innermost level of any of its columns."""
        if self._chosen:
            return None
        assign, strata = self.problem.design.assign, self._strata
        df = self._counted_df(np.array([strata[assign == term].max() for term in assign]))[columns]
        require_one_df(df.min(), df.max())
        return float(df[0])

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
        if not len(lacking := self.df.index[self.df <= 0]):
            return []
        return [
            f'nlme\'s rule leaves no degrees of freedom to test {", ".join(lacking)}. Use inference("satterthwaite").'
        ]
