"""The adapter for gls and lme; see `families.py`."""

from typing import Any

from most_bridge.bridge.columns import used_frame
from most_bridge.bridge.script import DATA, Script, estimates_for_r, r_call
from most_bridge.bridge.structures import correlation_call, keep_positions, r_class, random_call, variance_call
from most_bridge.bridge.worker import call
from most_bridge.errors import SpecError
from most_bridge.formula import Expression, Formula, Name, parse_expression
from most_bridge.structures.random import random_levels


def design(fit: Any) -> dict[str, Any]:
    # Taking the rows costs more than all the rest, so it is left to the formulas that may need it.
    offset = fit.design.offset(fit.frame.take(fit.rows)) if "offset" in fit.spec.formula else None
    response = fit.endog if offset is None else fit.endog - offset
    return {**dict(zip(fit.params.index.tolist(), fit.exog.T)), "(response)": response}


def reference(fit: Any, timeout: float | None = None, captured: dict[str, float] | None = None) -> dict[str, Any]:
    for part in fit.problem.variance:
        kinds = {name.partition("[")[0].rpartition(".")[2] for name in part.names}
        if kinds == {"const", "power"} and part.held.all():
            raise SpecError(
                "nlme ignores a varConstPower whose parameters are all held, so R cannot check this fit. "
                'Give the same weights as a formula: weights="~ I((const + abs(x)^power)^2)".'
            )
    plain, visits = _script(fit, at_estimates=False)
    blocks = [block for structure in _levels(fit).values() for block in structure.blocks]
    reply = call(
        "linear_reference",
        script=plain.for_r(),
        estimates=estimates_for_r(fit),
        held=[f"{component}: {name}" for component, name in fit.held],
        ridges=bool(fit.unidentified),
        visits=visits,
        captured=captured,
        pooled=[block.formula.rhs.text for block in blocks if r_class(block) in ("pdIdent", "pdCompSymm")],
        timeout=timeout,
    )
    return reply | {"notes": [*plain.remarks, *reply["notes"]]}


def script(fit: Any) -> Script:
    return _script(fit, at_estimates=True)[0]


def _levels(fit: Any) -> dict[Expression, Any]:
    random = fit.spec.arguments().get("random")
    levels = {} if random is None else random_levels(random)
    return {Name(group) if group in fit.frame else parse_expression(group): each for group, each in levels.items()}


def _script(fit: Any, at_estimates: bool) -> tuple[Script, Expression | None]:
    """R's own fit, from its default start or helped to our estimates, and the visits of a corSymm."""
    given, levels, result = fit.spec.arguments(), _levels(fit), Script(used_frame(fit), fit.rows)
    correlation, weights, sigma = given.get("correlation"), given.get("weights"), given.get("sigma")
    result.packages.append("nlme")
    if correlation is not None:
        r_class(correlation)
        groups = max(correlation.formula.groups, tuple(levels), key=len)
        form = keep_positions(result, Formula(None, correlation.formula.rhs, groups))
    result.drop_incomplete()
    result.set_contrasts(given.get("contrasts"))
    arguments: dict[str, Any] = {
        "fixed" if levels else "model": result.without_offsets(Formula.parse(given["formula"]))
    }
    arguments |= {"data": DATA, "random": random_call(result, levels) if levels else None}
    visits = None
    if correlation is not None:
        arguments["correlation"] = correlation_call(result, fit, correlation, form, at_estimates)
        if r_class(correlation) == "corSymm" and form.covariates:
            visits = result.labelled(form.covariates[0])
    if weights is not None:
        arguments["weights"] = variance_call(result, fit, weights)
    control: dict[str, Any] = {"sigma": sigma} if sigma else {}
    if at_estimates and levels and (correlation or weights or fit.boundary):
        control |= {"msMaxIter": 500, "msMaxEval": 2000, "returnObject": True}
    elif at_estimates and correlation is not None:
        # Started at a maximum, nlminb may report false convergence.
        control |= {"opt": "optim", "msTol": 1e-14, "msMaxIter": 1000}
    if at_estimates and levels and sigma:
        result.remarks.append(
            "With a fixed sigma lme misstates the likelihood, and under REML its estimates differ too."
        )
    arguments["method"] = given.get("method", "REML")
    arguments["control"] = r_call(f"{fit.spec.model}Control", **control) if control else None
    result.call = r_call(fit.spec.model, **arguments)
    return result, visits
