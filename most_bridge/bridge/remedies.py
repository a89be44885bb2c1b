"""The adapter for the window and location-scale models; see `families.py`.

No R package fits them, so the reference is the R package's own plain likelihood, which builds the windows itself.
"""

from typing import Any

import numpy as np

from most_bridge.bridge import ordinal
from most_bridge.bridge.script import DATA, Script, estimates_for_r, r_call
from most_bridge.bridge.transitions import transition_steps
from most_bridge.bridge.worker import call
from most_bridge.errors import SpecError
from most_bridge.formula import Call, Formula, Name
from most_bridge.harness.comparison import Tolerances
from most_bridge.harness.record import Record


def _is_linear(fit: Any) -> bool:
    return bool(fit.spec.family == "gaussian")


def design(fit: Any) -> dict[str, Any]:
    if not _is_linear(fit):
        return ordinal.design(fit)
    return {**dict(zip(fit.params.index, fit.exog.T)), "(response)": fit.endog - fit.offset}


def amend(fit: Any, record: Record) -> Record:
    return record if _is_linear(fit) else ordinal.amend(fit, record)


def tolerances(fit: Any) -> Tolerances:
    """Our quadrature settles to 1e-5, and so does the grid of R's own fit."""
    exact = fit.spec.volatility == "constant" and _is_linear(fit)
    return Tolerances() if exact else Tolerances(loglik_floor=3e-5)


def reference(fit: Any, timeout: float | None = None) -> dict[str, Any]:
    plain, model = _plan(fit, start=None)
    given = {"estimates": estimates_for_r(fit), "ridges": bool(fit.unidentified or getattr(fit, "separated", []))}
    return call("remedy_reference", script=plain.for_r(), model=model, **given, timeout=timeout)


def script(fit: Any) -> Script:
    loading = fit.loading_params.fillna(0)
    if "lambda" in loading:
        loading["lambda"] *= loading["sigma_u"]
    names = [name for name in ("s1", "s_inf", "rho") if name in loading] or list(loading.index)
    own = [{"memory": fit.kappa, "volatility": fit.sigma_v}[name] for name in fit.spec.remedies]
    result = _plan(fit, start=[float(f"{value:.10g}") for value in np.nan_to_num([*loading[names], *own])])[0]
    result.remarks.append("R's search is local, so it starts at the fitted values of all but the coefficients.")
    return result


def _plan(fit: Any, start: list[float] | None) -> tuple[Script, Call]:
    spec, formula = fit.spec, Formula.parse(fit.spec.formula)
    assert formula.response is not None
    result, elapsed = transition_steps(fit) if _is_linear(fit) else ordinal._prepare(fit)[::2]
    if _is_linear(fit):
        response = result.expression(formula.response)
    else:
        response = ordinal._response(fit, result, formula.response, as_factor=False)
    subject, lag = result.name(spec.subject).name, spec.previous and result.name(spec.previous).name
    arguments = {
        "formula": Call("~", (response, result.expression(formula.rhs))),
        "data": DATA,
        "family": spec.family,
        "subject": subject,
        "loading": result.formula(spec.loading_formula) if spec.loading_formula else spec.loading,
        "window": None if fit.window is None else "numbers" if fit.window.states is None else "states",
        "volatility": spec.volatility == "subject" or None,
        "partial": spec.partial and result.formula(Formula.parse(spec.partial)),
        "constraint": ordinal.constraint_for_r(spec.constraint),
        "weights": spec.weights and result.name(spec.weights).name,
        "lag": lag,
        "elapsed": None if elapsed == Name("elapsed") else elapsed.name,
    }
    if fit.window is not None:
        for node in (node for node in result._computed if fit.window.lag in node.variables):
            raise SpecError(f"R would take {node.text} as a ready column, which its window cannot follow.")
        outcome = Call("~", [result.on_every_row(formula.response)])
        history = r_call("most_history", DATA, outcome, subject=subject, time=result.name(spec.time).name, previous=lag)
        place = next(
            at for at, (_, step) in enumerate(result.steps) if getattr(step, "function", "") == "most_transitions"
        )
        result.steps.insert(place, ("List each visit's earlier states.", history))
    cluster = getattr(fit, "_cluster", None)
    result.call = r_call("most_remedy", **arguments, start=start)
    return result, r_call("remedy_model", **arguments, cluster=cluster and result.name(cluster[0]).name)
