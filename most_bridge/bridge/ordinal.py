"""The adapter for `orm` and the ordinal transition model; see `families.py`.

R's own fit is by `rms::orm` without a random effect, `ordinal::clm` for free partial odds, `ordinal::clmm` for a
flat random effect, and the reference package's `most_ordinal` for what none of them can fit.
"""

import dataclasses
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from most_bridge.bridge.columns import used_frame
from most_bridge.bridge.script import DATA, Script, estimates_for_r, r_call
from most_bridge.bridge.transitions import transition_steps
from most_bridge.bridge.worker import call
from most_bridge.errors import refuse_past
from most_bridge.formula import Call, Expression, Factor, Formula, Name, Number
from most_bridge.formula.factor import label
from most_bridge.formula.terms import Terms
from most_bridge.harness.comparison import Tolerances
from most_bridge.harness.record import Record

# clm models P(y <= level), so its two Gumbel links have each other's names. Those of clmm do not: they are ours.
MIRRORED = {"cloglog": "loglog", "loglog": "cloglog"}
MOST_CLMM_NODES = 21
MOST_CLMM_LEVELS = 15
# rms inverts the whole information matrix to give every intercept's standard error.
MOST_LEVELS = 5000


class _Plan(NamedTuple):
    script: Script
    model: Call
    peer: str


def design(fit: Any) -> dict[str, Any]:
    frame = fit._used
    matrix, partial, offset = fit.predictors.matrices(frame)
    columns = dict(zip(fit.predictors.names, [*matrix.T, *partial.T]))
    weights = np.ones(len(frame)) if fit.spec.weights is None else frame.numeric(fit.spec.weights)
    offset = np.zeros(len(frame)) if offset is None else offset
    return columns | {"(response)": fit.endog + 1, "(offset)": offset, "(weights)": weights}


def amend(fit: Any, record: Record) -> Record:
    """A separated parameter is on the boundary at infinity."""
    return dataclasses.replace(record, reasons=record.reasons | {("fixed", name): "boundary" for name in fit.separated})


def tolerances(fit: Any) -> Tolerances:
    """Quadrature settles to 1e-5, and a separated fit stops within about that of its limit."""
    return Tolerances(loglik_floor=2e-5) if fit.loading is not None or fit.separated else Tolerances()


def reference(fit: Any, timeout: float | None = None, captured: dict[str, float] | None = None) -> dict[str, Any]:
    """`captured` holds the estimates of a fit that R has made already, which then need not be made again."""
    refuse_past(MOST_LEVELS, fit.outcome.size, "The number of levels to validate", "Validate a sample of the rows.")
    plan = _plan(fit, start=None)
    return call(
        "ordinal_reference",
        script=plan.script.for_r(),
        model=plan.model,
        peer=plan.peer,
        estimates=estimates_for_r(fit),
        sd_name=next(iter(fit.random_params.index), None),
        nodes=getattr(fit.spec, "nodes", None),
        captured=captured,
        separated=bool(fit.separated),
        timeout=timeout,
    )


def script(fit: Any) -> Script:
    values = fit.loading_params
    names = [name for name in ("s1", "s_inf", "rho") if name in values] or list(values.index)
    plan = _plan(fit, start=[float(f"{value:.10g}") for value in values[names]] or None)
    if plan.peer == "most_ordinal" and names:
        plan.script.remarks.append("R's search is local, so it starts at the fitted loading.")
    if fit._cluster is not None and plan.peer != "orm":
        plan.script.remarks.append("This R fit's standard errors are not clustered.")
    return plan.script


def _plan(fit: Any, start: list[float] | None) -> _Plan:
    spec, peer = fit.spec, _peer(fit)
    result, subject, elapsed = _prepare(fit)
    formula = Formula.parse(spec.formula)
    assert formula.response is not None
    response = _response(fit, result, formula.response, as_factor=peer in ("clm", "clmm"))
    rhs = result.expression(formula.rhs)
    weights, cluster = (name and result.name(name) for name in (spec.weights, fit._cluster and fit._cluster[0]))
    loading: Any = "none" if fit.loading is None else getattr(spec, "loading", "flat")
    partial = spec.partial and result.formula(Formula.parse(spec.partial))
    arguments = {
        "formula": Call("~", (response, rhs)),
        "data": DATA,
        "link": fit.link.name,
        "subject": subject.name if subject and fit.loading else None,
        "loading": result.formula(Formula.parse(loading)) if "~" in loading else loading,
        "partial": partial,
        "constraint": constraint_for_r(spec.constraint),
        "weights": weights and weights.name,
        "elapsed": None if elapsed in (None, Name("elapsed")) else elapsed.name,
    }
    model = r_call("ordinal_model", **arguments, cluster=cluster and cluster.name)
    link = MIRRORED.get(fit.link.name, fit.link.name) if peer == "clm" else fit.link.name
    if peer == "orm":
        result.packages.append("rms")
        result.showing = "print(fit)"  # its summary needs a datadist
        result.call = r_call(
            "orm",
            formula=Call("~", (response, _rms_terms(fit, result, formula))),
            data=DATA,
            family={"logit": "logistic"}.get(fit.link.name, fit.link.name),
            weights=weights,
            x=True,
            y=True,
            mscore=True if cluster else None,
            eps=1e-8,
            gradtol=1e-6,
            maxit=100,
        )
        if cluster:
            result.call = r_call("robcov", result.call, r_call("getElement", DATA, cluster.name))
    elif peer == "clm":
        result.packages.append("ordinal")
        result.call = r_call(
            "clm", formula=arguments["formula"], nominal=partial, data=DATA, link=link, weights=weights
        )
    elif peer == "clmm":
        result.packages.append("ordinal")
        assert subject is not None
        result.step(
            "clmm needs its groups as a factor.", r_call("transform", DATA, **{subject.name: r_call("factor", subject)})
        )
        mixed = Call("+", (rhs, Call("(", [Call("|", (Number(1), subject))])))
        nodes = getattr(spec, "nodes", None) or min(fit.nodes, MOST_CLMM_NODES)
        result.call = r_call(
            "clmm", formula=Call("~", (response, mixed)), data=DATA, link=link, weights=weights, nAGQ=nodes
        )
    else:
        result.packages += ["nlme", "mostbridge"]
        result.call = r_call("most_ordinal", **arguments, start=start)
    if link != fit.link.name:
        result.remarks.append(f"clm models P(y <= level), so {fit.link.name} is its {link}.")
    # most_ordinal maximises the likelihood itself, which is not what a stated number of nodes asks for.
    return _Plan(result, model, "none" if peer == "most_ordinal" and getattr(spec, "nodes", None) else peer)


def constraint_for_r(constraint: Any) -> Any:
    if isinstance(constraint, dict):
        return r_call("setNames", list(constraint.values()), list(map(label, constraint)))
    return None if constraint is None else list(map(label, constraint))


def _peer(fit: Any) -> str:
    spec = fit.spec
    if fit.loading is None:
        return "orm" if spec.partial is None else "clm" if spec.constraint is None else "most_ordinal"
    flat = getattr(spec, "loading", "flat") == "flat" and spec.partial is None
    # With the cauchit link, clmm fails at its own starting values.
    return "clmm" if flat and fit.link.name != "cauchit" and fit.outcome.size <= MOST_CLMM_LEVELS else "most_ordinal"


def _prepare(fit: Any) -> tuple[Script, Any, Any]:
    """A script that leaves the rows used, and its columns for the subject and the time since first follow-up."""
    spec = fit.spec
    subject: Any = None
    elapsed = None
    if spec.model == "most":
        result, elapsed = transition_steps(fit)
        subject = result.name(spec.subject)
    else:
        result = Script(used_frame(fit), fit.rows)
        result.drop_incomplete()
    if spec.weights is not None and (fit.frame.column(spec.weights) == 0).any():
        positive = r_call("subset", DATA, Call(">", (result.name(spec.weights), Number(0))))
        result.step("Drop rows with a weight of 0.", r_call("droplevels", positive))
    if spec.model == "orm":
        result.set_contrasts(spec.contrasts)
        subject = spec.random and result.group(Formula.parse(spec.random).groups[0])
    return result, subject, elapsed


def _response(fit: Any, result: Script, node: Expression, as_factor: bool) -> Expression:
    """The outcome, as a column with its levels in order wherever R would not find them itself."""
    response, values = result.expression(node), fit.outcome.values
    stated = fit.spec.levels is not None or isinstance(fit._used.evaluate(node), Factor)
    # rms rounds a numeric outcome to 7 decimals.
    if not (as_factor or stated or np.diff(values).min() < 1e-6):
        return response
    ordered = r_call("ordered", response, levels=list(fit.outcome.levels) if stated else None)
    return result.add_column("The outcome's levels, lowest first.", "level", ordered)


def _rms_terms(fit: Any, result: Script, formula: Formula) -> Expression:
    """The right side for rms, which codes anything but plain columns and their full interactions in its own way."""
    design, terms = fit.predictors.design, Terms(formula.rhs, formula.response)
    present = set(map(frozenset, design.term_factors))
    complete = all(
        len(term) <= 3 and all(frozenset(margin) in present for margin in combinations(term, len(term) - 1) if margin)
        for term in design.term_factors
    )
    variables = {terms.variables[at] for term in range(len(terms.terms)) for at in terms.members(term)}
    columns = all(isinstance(node, Name) and node.name in fit._used for node in variables)
    dummies = all(isinstance(coding, str) and coding == "contr.treatment" for coding in design.contrasts.values())
    rhs = result.expression(formula.rhs)
    if complete and columns and dummies and terms.intercept and ":" not in formula.rhs.text:
        return rhs
    with_intercept = rhs if terms.intercept else Call("+", (rhs, Number(1)))
    matrix = r_call("model.matrix", Call("~", [with_intercept]), DATA)
    name = Name(result.unused_name("X"))
    without = r_call("subset", matrix, select=-1)
    result.step(
        "rms would code these terms otherwise.", r_call("data.frame", DATA, **{name.name: r_call("I", without)})
    )
    total: Expression = name
    for offset in terms.offsets:
        total = Call("+", (total, result.expression(offset)))
    return total
