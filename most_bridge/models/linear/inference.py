"""The methods of `fit.inference`, applied to a gls or lme fit."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError, SpecError, require_choice
from most_bridge.formula import Name
from most_bridge.inference.hypotheses import CountedTests, Tests, require_regular
from most_bridge.inference.sandwich import POWERS, sandwich
from most_bridge.inference.small_sample import kenward_roger, satterthwaite
from most_bridge.likelihood.gaussian.marginal import Precision, by_batch, design_and_response
from most_bridge.models.linear.call import LinearSpec
from most_bridge.structures.schedule import Grouping, nested_groupings
from most_bridge.structures.serial import corAR1
from most_bridge.structures.spatial import corExp, corGaus
from most_bridge.structures.unstructured import BoundUnstructured
from most_bridge.structures.variance_functions import varIdent

if TYPE_CHECKING:
    from most_bridge.models.linear.problem import LinearProblem
    from most_bridge.models.linear.testing import CoefficientTests

METHODS = ("nlme", "satterthwaite", "kenward-roger", "kenward-roger-linear", *POWERS)


@dataclass(frozen=True)
class InferenceSpec(LinearSpec):
    """A gls or lme call followed by `.inference(...)`."""

    inference: str = "satterthwaite"
    cluster: str | None = None

    @property
    def reference(self) -> str:
        return "trials"

    def arguments(self) -> dict[str, Any]:
        return {name: value for name, value in super().arguments().items() if name not in ("inference", "cluster")}

    def fit(self, data: Any, **changes: Any) -> Any:
        return super().fit(data, **changes).inference(self.inference, self.cluster)

    def to_python(self, data: str = "data") -> str:
        cluster = "" if self.cluster is None else f", cluster={self.cluster!r}"
        return f"{super().to_python(data)}.inference({self.inference!r}{cluster})"


def with_inference(spec: LinearSpec, method: str, cluster: str | None) -> LinearSpec:
    require_choice("method", method, METHODS)
    if cluster is not None and (method not in POWERS or not isinstance(cluster, str)):
        raise SpecError(f"cluster must be the name of a column, and applies only to {', '.join(POWERS)}.")
    given = {field.name: getattr(spec, field.name) for field in fields(LinearSpec)}
    return spec if method == "nlme" else InferenceSpec(**given, inference=method, cluster=cluster)


def chosen_tests(fit: "CoefficientTests", method: str, cluster: str | None) -> Tests:
    require_regular(fit.evaluation.covariance)
    if method in POWERS:
        return _robust(fit, method, _clusters(fit.problem, cluster))
    if method == "satterthwaite":
        return satterthwaite(fit.objective, fit.surface)
    if fit.problem.spec.method != "REML":
        raise SpecError('Kenward and Roger\'s method needs a REML fit. For one by ML, use inference("satterthwaite").')
    if fit.evaluation.repaired:
        raise SpecError('Kenward and Roger\'s method does not apply while the guard is in use. Use "satterthwaite".')
    return kenward_roger(fit.objective, fit.surface, _second_order_scale(fit) if method == "kenward-roger" else None)


def tests_of_means(fit: "CoefficientTests") -> Tests:
    """What emmeans does by default."""
    problem = fit.problem
    require_regular(fit.evaluation.covariance)
    if not problem.random:
        return satterthwaite(fit.objective, fit.surface, fit._inflation)
    counts = np.where(problem.design.assign == 0, problem.arrangement.groupings[0].count - 1, fit.df)
    return CountedTests(problem.regression.transform, fit._tests.standard, counts, strict=False)


def _clusters(problem: "LinearProblem", column: str | None) -> Grouping:
    arrangement = problem.arrangement
    own = arrangement.groupings[0] if arrangement.groupings else arrangement.blocks
    clusters = own
    if column is not None:
        if not arrangement.frame.complete([column]).all():
            raise DataError(f"{column} is empty in some rows of the fit, which then have no cluster. Fill them in.")
        clusters = nested_groupings(arrangement.frame, [Name(column)])[0]
    if clusters is None:
        raise SpecError('The model has no groups, so name the independent units, as in cluster="id".')
    if own is None:
        divides = problem.correlation is not None and clusters.count > 1
    else:
        divides = bool((clusters.codes != clusters.codes[own.first_rows[own.codes]]).any())
    if divides:
        whole = "the one series" if own is None else f"a group of {own.name}"
        raise SpecError(f"The model correlates the rows of {whole}, which {column} divides. Use coarser clusters.")
    if clusters.count < 2:
        raise DataError(f"Robust standard errors need several clusters, and {clusters.name} has one.")
    return clusters


def _robust(fit: "CoefficientTests", method: str, clusters: Grouping) -> Tests:
    likelihood, regression = fit.problem.by_row, fit.problem.regression
    cells = Precision(likelihood, fit._row_objective.point(fit.x)[0]).solve(design_and_response(likelihood)[:-1])
    solved, data = likelihood.layout.scatter(by_batch(likelihood, cells), fit.nobs), regression.standard.copy()
    model = fit.evaluation.covariance * fit.evaluation.variance
    require_regular(model, np.abs(data[:-1] @ solved.T @ model - np.eye(len(model))).max())
    data[-1] -= fit.evaluation.coefficients @ data[:-1]
    return sandwich(
        method, regression.transform, data, solved, clusters.codes, lambda at: f"{clusters.name} {clusters.label(at)}"
    )


def visit_strata(problem: "LinearProblem") -> Indices | None:
    """Where the only estimated variances are one for each visit of the correlation structure: each visit's stratum."""
    estimated = [part for part in problem.variance if part.names]
    if problem.correlation is None or len(estimated) != 1 or not isinstance(estimated[0].function, varIdent):
        return None
    _, first, visits = np.unique(problem.correlation.schedule.times, return_index=True, return_inverse=True)
    strata = estimated[0].strata
    one_each = len(first) == len(estimated[0].labels) and (strata[first][visits] == strata).all()
    return strata[first] if one_each and not estimated[0].held.any() else None


def _second_order_scale(fit: "CoefficientTests") -> Callable[[Array], Array]:
    """The parameters of the residuals' covariance in which Kenward and Roger's second derivatives are taken.

    They are mmrm's for the structures that it has. Otherwise they are on the scales of their intervals, except that
    with random effects or no correlation, one variance or one for each stratum are themselves the parameters, which
    keeps classical tests exact.
    """
    problem, objective, correlation = fit.problem, fit.objective, fit.problem.correlation
    estimated = [type(part.function) for part in problem.variance if part.names]
    as_variances = (bool(problem.random) or correlation is None) and estimated in ([], [varIdent])
    parts = list(zip(problem.variance, objective.variance_spans))
    strata, structure = visit_strata(problem), problem.spec.correlation

    def log_cholesky(x: Array) -> Array:
        assert isinstance(correlation, BoundUnstructured)
        ratios = np.concatenate([[1.0], *(part.natural(x[span]) for part, span in parts)])
        part = next(part for part, _ in parts if part.names)
        sd = np.insert(ratios[1:], part.reported[0].argmin(), 1.0)[strata] * objective.units(x)[0]
        root = np.linalg.cholesky(correlation.square(correlation.natural(x[objective.correlation_span])))
        return np.append(np.log(root.diagonal() * sd), (root / root.diagonal()[:, None])[np.tri(len(sd), k=-1) > 0])

    def linked(x: Array) -> Array:
        sigma = objective.units(x)[0]
        values = [sigma**2 if as_variances else np.log(sigma)]
        for part, span in parts:
            natural = part.natural(x[span])
            values += [(sigma * at) ** 2 if as_variances else link(at) for link, at in zip(part.links, natural)]
        if correlation is not None:
            natural = correlation.natural(x[objective.correlation_span])
            values += [link(at) for link, at in zip(correlation.links, natural)]
            if isinstance(structure, corAR1) and not problem.random:
                values[-1] = natural[0] / np.sqrt(1 - natural[0] ** 2)
            if isinstance(structure, corExp | corGaus) and not structure.nugget and not problem.random:
                # The logit of the correlation at a distance of 1, in a form that cannot overflow.
                rate = natural[0] ** -structure.power
                values[-1] = -rate - np.log(-np.expm1(-rate))
        return np.array(values, dtype=float)

    is_unstructured = isinstance(correlation, BoundUnstructured) and not correlation.direct and strata is not None
    return log_cholesky if is_unstructured and not problem.random else linked
