"""The adapter for glmm; see `families.py`. R fits with glmmTMB, with glmmPQL, or with our plain `latentGlmm`."""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from most_bridge.bridge.columns import used_frame
from most_bridge.bridge.script import DATA, Script, estimates_for_r, r_call
from most_bridge.bridge.structures import correlation_call, keep_positions, r_class, random_call
from most_bridge.bridge.worker import call
from most_bridge.formula import Call, Expression, Formula, Name, Number
from most_bridge.models.arrangement import group_expressions
from most_bridge.models.glmm.pql import R_ITERATIONS

# glmmTMB's term for each class of random effects; a plain bar is unstructured.
TERMS = {"pdSymm": "(", "pdLogChol": "(", "pdNatural": "(", "pdDiag": "diag", "pdIdent": "homdiag"}
# glmmTMB gives every series a latent variable at every time that any series has, and a matrix over those times.
MOST_LATENT_PER_ROW = 30
MOST_TIMES = 2_000


def design(fit: Any) -> dict[str, Any]:
    outcome = {"(response)": fit.endog, "(trials)": getattr(fit.family, "trials", 1.0), "(offset)": fit.offset}
    return dict(zip(fit.params.index, fit.exog.T)) | {name: each + np.zeros(fit.nobs) for name, each in outcome.items()}


def script(fit: Any) -> Script:
    result, form = _prepared(fit)
    if fit.spec.method == "PQL":
        result.call = _pql_call(result, fit, _structures(result, fit, form, at_estimates=False))
    elif (term := _process_term(fit)) is not None:
        result.call = _tmb_call(result, fit, form, term)
    else:
        result.packages += ["nlme", "mostbridge"]
        result.remarks.append("glmmTMB cannot express this model. latentGlmm is plain R, and slow.")
        result.call = _plain_call(result, fit, form, at_estimates=True)
    return result


def reference(fit: Any, timeout: float | None = None) -> dict[str, Any]:
    (result, form), correlation = _prepared(fit), fit.spec.correlation
    blocks = [block for structure in _levels(fit).values() for block in structure.blocks]
    arguments: dict[str, Any] = {
        "estimates": estimates_for_r(fit),
        "held": [f"{component}: {name}" for component, name in fit.held],
        "ridges": bool(fit.unidentified),
        "pooled": [block.formula.rhs.text for block in blocks if r_class(block) in ("pdIdent", "pdCompSymm")],
    }
    if form is not None and r_class(correlation) == "corSymm" and form.covariates:
        arguments["visits"] = result.labelled(form.covariates[0])
    if fit.spec.method == "PQL":
        function, structures = "glmm_pql_reference", _structures(result, fit, form, at_estimates=False)
        result.call = _pql_call(result, fit, structures)
        # glmmPQL's working outcome has its offset taken off already.
        fixed = Call("~", (Name("zz"), result.without_offsets(fit.formula).arguments[1]))
        weights = r_call("varFixed", Call("~", [Name("invwt")]))
        arguments["working"] = r_call("lme", fixed=fixed, data=DATA, **structures, weights=weights, method="ML")
    else:
        function, term = "glmm_reference", _process_term(fit)
        arguments |= {"model": _plain_call(result, fit, form, at_estimates=False), "term": term}
        arguments["boundary"] = bool(fit.converged and (fit.boundary or fit.unidentified))
        if term is not None:
            result.call = _tmb_call(result, fit, form, term)
    reply = call(function, script=result.for_r(), **arguments, timeout=timeout)
    return reply | {"notes": [*result.remarks, *(reply.get("notes") or ())]}


def _levels(fit: Any) -> dict[Expression, Any]:
    return dict(zip(group_expressions(fit.frame, fit.spec.random), (fit.spec.random or {}).values()))


def _prepared(fit: Any) -> tuple[Script, Formula | None]:
    """The script up to its call, and the correlation's form with every level of its groups."""
    result, form, levels = Script(used_frame(fit), fit.rows), None, tuple(_levels(fit))
    if (correlation := fit.spec.correlation) is not None:
        groups = (*levels, *(group for group in correlation.formula.groups if group not in levels))
        form = keep_positions(result, replace(correlation.formula, groups=groups))
    result.drop_incomplete()
    result.set_contrasts(fit.spec.contrasts)
    return result, form


def _structures(script: Script, fit: Any, form: Formula | None, at_estimates: bool) -> dict[str, Any]:
    levels, correlation = _levels(fit), fit.spec.correlation
    return {
        "random": random_call(script, levels) if levels else None,
        "correlation": None if form is None else correlation_call(script, fit, correlation, form, at_estimates),
    }


def _plain_call(script: Script, fit: Any, form: Formula | None, at_estimates: bool) -> Call:
    model = {"formula": script.formula(fit.formula), "data": DATA, "family": fit.spec.family}
    return r_call("latentGlmm", **model, **_structures(script, fit, form, at_estimates), theta=fit.spec.theta)


def _pql_call(script: Script, fit: Any, structures: dict[str, Any]) -> Call:
    script.packages.append("nlme")
    script.functions["glmmPQL"] = "MASS"
    family: Expression = Name(fit.spec.family)
    if fit.spec.theta is not None:
        script.functions["negative.binomial"] = "MASS"
        family = r_call("negative.binomial", fit.spec.theta)
    niter = fit.iterations if fit.iterations > R_ITERATIONS else None
    model = {"fixed": script.formula(fit.formula), "family": family, "data": DATA}
    return r_call("glmmPQL", **model, **structures, niter=niter, verbose=False)


def _process_term(fit: Any) -> str | None:
    """glmmTMB's term for the latent process, "none" without one, or None where glmmTMB cannot express the model."""
    correlation, schedule = fit.spec.correlation, fit.arrangement.schedule
    blocks = [block for structure in _levels(fit).values() for block in structure.blocks]
    if fit.held or any(r_class(block) not in TERMS for block in blocks):
        return None
    if correlation is None:
        return "none"
    kind, times = r_class(correlation), np.unique(schedule.times)
    if not 1 < len(times) <= min(MOST_TIMES, MOST_LATENT_PER_ROW * fit.nobs / len(schedule.starts)):
        return None
    if kind == "corAR1" and (np.diff(times) == 1).all():
        return "ar1"
    if kind == "corAR1":
        return "ou" if fit.cor_params["Phi"] > 0 else None
    exponential = kind == "corExp" and len(fit.cor_params) == 1 and schedule.coordinates.shape[1] == 1
    return "ou" if kind == "corCAR1" or exponential else None


def _tmb_call(script: Script, fit: Any, form: Formula | None, term: str) -> Call:
    script.functions["glmmTMB"] = "glmmTMB"
    response, right = script.formula(fit.formula).arguments
    levels = _levels(fit)

    def bar(kind: str, effects: Expression, groups: list[Expression]) -> Call:
        nested = reduce(lambda outer, inner: Call(":", (outer, inner)), groups)
        return Call(kind, [Call("|", (effects, nested))])

    for depth, structure in enumerate(levels.values(), 1):
        groups = [script.group(group) for group in list(levels)[:depth]]
        for block in structure.blocks:
            right = Call("+", (right, bar(TERMS[r_class(block)], script.expression(block.formula.rhs), groups)))
    if form is not None:
        groups = [script.group(group) for group in form.groups]
        groups = groups or [script.add_column("All rows are one series.", "series", r_call("factor", 1))]
        if form.covariates:
            time = script.expression(form.covariates[0])
        else:
            time = r_call("ave", r_call("seq_along", Name(next(iter(script.columns)))), *groups, FUN=Name("seq_along"))
        if term == "ou":
            script.functions["numFactor"] = "glmmTMB"
        factor = r_call("numFactor" if term == "ou" else "factor", time)
        visit = script.add_column("glmmTMB needs time as a factor.", "time_factor", factor)
        right = Call("+", (right, bar(term, Call("+", (visit, Number(0))), groups)))
    family = "nbinom2" if fit.spec.family == "negative_binomial" else fit.spec.family
    if family == "nbinom2":
        script.functions[family] = "glmmTMB"
    return r_call("glmmTMB", formula=Call("~", (response, right)), data=DATA, family=Name(family))
