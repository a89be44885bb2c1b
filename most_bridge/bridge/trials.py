"""The adapter for a gls fit with `.inference(...)`: nlme proves the fit, and mmrm the coefficients' tests."""

import dataclasses
from typing import Any

import numpy as np

from most_bridge.bridge import linear
from most_bridge.bridge.columns import used_frame
from most_bridge.bridge.linear import design
from most_bridge.bridge.script import DATA, Script, r_call
from most_bridge.bridge.worker import call
from most_bridge.errors import SpecError
from most_bridge.formula import Call, Expression, Formula, Name, Number
from most_bridge.harness.comparison import SECOND_FIT
from most_bridge.models.linear.inference import visit_strata
from most_bridge.structures.variance_functions import varFixed, varIdent

__all__ = ["amend", "design", "reference", "script"]

COVARIANCES = {
    "satterthwaite": "Asymptotic",
    "kenward-roger": "Kenward-Roger",
    "kenward-roger-linear": "Kenward-Roger-Linear",
    "empirical": "Empirical",
    "bias-reduced": "Empirical-Bias-Reduced",
    "jackknife": "Empirical-Jackknife",
}
# mmrm's name for each correlation, with one variance and with one for each visit.
STRUCTURES = {
    "corSymm": (None, "us"),
    "corAR1": ("ar1", "ar1h"),
    "corCompSymm": ("cs", "csh"),
    "corCAR1": ("sp_exp", None),
    "corExp": ("sp_exp", None),
    "corGaus": ("sp_gau", None),
}


def reference(fit: Any, timeout: float | None = None) -> dict[str, Any]:
    terms = _joint_terms(fit)
    columns = {term: [int(at) + 1 for at in own] for term, own in terms.items()}
    tests = call("trials_reference", script=script(fit).for_r(), terms=columns, timeout=timeout)
    reply = linear.reference(fit, timeout)
    optimum, own = reply["optimum"], reply.get("fit") or {}
    for part, source in (("se", "se"), ("interval_se", "se"), ("df", "df")):
        optimum[part] = (optimum.get(part) or {}) | tests[source]
    for part in own.keys() & {"se", "lower", "upper"}:
        own[part] |= tests[part]
    optimum["extras"] = (optimum.get("extras") or {}) | (tests["joint"] or {}) | {SECOND_FIT + "mmrm": tests["loglik"]}
    return reply | {"versions": reply["versions"] | tests["versions"]}


def amend(fit: Any, record: Any) -> Any:
    """Add the marginal F test of each term that has several columns."""
    extras: dict[str, float] = {}
    for term in _joint_terms(fit):
        test = fit.anova(terms=term).iloc[0]
        extras |= {f"F of {term}": test["statistic"], f"denominator df of {term}": test["den_df"]}
    return dataclasses.replace(record, extras=extras)


def _joint_terms(fit: Any) -> dict[str, np.ndarray]:
    return {term: columns for term, columns in fit._term_columns(None).items() if len(columns) > 1}


def script(fit: Any) -> Script:
    spec, result = fit.spec, Script(used_frame(fit), fit.rows)
    structure, form = _structure(fit), spec.correlation.formula
    result.packages.append("mmrm")
    subject, functions = result.group(form.groups[0]), () if spec.weights is None else spec.weights.parts
    times = [result.expression(each) for each in form.covariates if spec.correlation.uses_time]
    if not times:
        order = r_call("ave", r_call("seq_along", subject), subject, FUN=Name("seq_along"))
        times = [result.add_column("Row order stands in for time.", "place", order)]
    result.drop_incomplete()
    result.set_contrasts(spec.contrasts)
    subject = result.add_column("mmrm wants subjects as a factor.", "subject", r_call("factor", subject))
    if structure.startswith("sp_"):
        places = [result.add_column("A coordinate.", "coordinate" + str(at), each) for at, each in enumerate(times, 1)]
    else:
        visits = r_call("factor", times[0])
        if structure.startswith("ar1"):
            steps = r_call("seq", r_call("min", times[0]), r_call("max", times[0]))
            visits = r_call("factor", r_call("round", times[0]), levels=r_call("round", steps))
        elif structure == "csh":
            strata = next(each for each in functions if isinstance(each, varIdent)).formula.groups[0]
            visits = r_call("factor", result.expression(strata))
        places = [result.add_column("mmrm wants visits as a factor.", "visit", visits)]
    weights: Expression | None = None
    for known in (each for each in functions if isinstance(each, varFixed)):
        inverse = Call("/", (weights or Number(1), r_call("abs", result.expression(known.formula.rhs))))
        weights = result.add_column("mmrm's weights are inverse variances.", "weight", inverse)
    response, right = result.without_offsets(Formula.parse(spec.formula)).arguments
    covariance = Call(structure, [*places[:-1], Call("|", (places[-1], subject))])
    control = r_call(
        "mmrm_control",
        method="Kenward-Roger" if spec.inference.startswith("kenward") else "Satterthwaite",
        vcov=COVARIANCES[spec.inference],
        drop_visit_levels=False,
        # The default optimiser stops where standard errors are still 0.1% from their limit.
        optimizer="nlminb",
    )
    result.call = r_call(
        "mmrm",
        formula=Call("~", (response, Call("+", (right, covariance)))),
        data=DATA,
        weights=None if weights is None else r_call("with", DATA, weights),
        reml=spec.method == "REML",
        control=control,
    )
    return result


def _structure(fit: Any) -> str:
    """mmrm's name for the fit's covariance."""
    spec, problem, correlation = fit.spec, fit.problem, fit.spec.correlation
    estimated, structure = [part for part in problem.variance if not isinstance(part.function, varFixed)], None
    if correlation is not None and len(correlation.formula.groups) == 1:
        alone, by_visit = STRUCTURES.get(type(correlation).__name__, (None, None))
        if not estimated:
            structure = alone
        elif len(estimated) == 1 and isinstance(estimated[0].function, varIdent):
            cells = problem.arrangement.blocks.codes * len(estimated[0].labels) + estimated[0].strata
            is_visit = visit_strata(problem) is not None if correlation.uses_time else np.bincount(cells).max() == 1
            structure = by_visit if is_visit else None
    unusual = [
        spec.random,
        spec.cluster,
        fit.held,
        fit.unidentified,
        *(getattr(correlation, name, None) for name in ("nugget", "metric")),
    ]
    if structure is None or any(unusual):
        raise SpecError(
            f"R's mmrm cannot fit this model, so R has no counterpart of its {spec.inference} inference. "
            'For the fit itself, use fit.inference("nlme").'
        )
    return structure
