"""Correlation, variance and random-effect structures as calls to nlme's constructors."""

from typing import Any

import numpy as np

from most_bridge.bridge.script import Script, literal, r_call
from most_bridge.errors import SpecError
from most_bridge.formula import Call, Expression, Formula, Name, Number

OWN_CORRELATIONS = ("corFloorExp", "corExpNonIso", "corLinTime")
SPATIAL = ("corExp", "corGaus", "corLin", "corRatio", "corSpher")
KNOWN = (
    *(*OWN_CORRELATIONS, *SPATIAL, "corAR1", "corCAR1", "corCompSymm", "corARMA", "corSymm"),
    *("varFixed", "varIdent", "varPower", "varExp", "varConstPower", "varConstProp", "varComb"),
    *("pdSymm", "pdLogChol", "pdNatural", "pdDiag", "pdIdent", "pdCompSymm", "pdBlocked"),
)


def r_class(structure: Any) -> str:
    """R's name for a structure. A subclass may compute anything, so it is not taken for its parent."""
    kind = type(structure)
    if kind.__name__ not in KNOWN or not kind.__module__.startswith("most_bridge."):
        raise SpecError(
            f"R has no counterpart of your structure {kind.__name__}, so this fit cannot be checked in R or written "
            "as R code. To test it, hold its parameters where it equals a built-in structure, and compare the fits."
        )
    return kind.__name__


def keep_positions(script: Script, form: Formula) -> Formula:
    """Where row order stands for time and rows are dropped, number the rows first. Call it before they are."""
    if form.covariates or script.frame.complete(script.frame.names).all():
        return form
    rows = r_call("seq_along", Name(next(iter(script.columns))))
    groups = [script.group(group) for group in form.groups]
    position = r_call("ave", rows, *groups, FUN=Name("seq_along")) if groups else rows
    column = script.add_column("Rows that are dropped keep their place in a series.", "position", position)
    return Formula(None, column, form.groups)


def correlation_call(script: Script, fit: Any, structure: Any, form: Formula, at_estimates: bool) -> Call:
    """`form` is the structure's formula with its groups filled in. `at_estimates` starts R at the fitted values."""
    kind, arguments = r_class(structure), structure.arguments()
    held = {name: float(fit.cor_params[name]) for component, name in fit.held if component == "correlation"}
    if kind in OWN_CORRELATIONS:
        script.packages.append("mostbridge")
    elif held:
        arguments["fixed"] = True
        if len(held) < len(fit.cor_params):
            script.remarks.append(
                f"nlme cannot hold single parameters of {kind}, so R's fit holds all at our estimates."
            )
    if held and kind not in OWN_CORRELATIONS:
        arguments["value"] = _nearly(kind, fit.cor_params.to_numpy(), 1e-12)
    elif at_estimates and arguments.get("fixed") is not True:
        values = [float(f"{value:.10g}") for value in _nearly(kind, fit.cor_params.to_numpy(), 1e-9)]
        # nlme refuses a stationary ARMA start with a coefficient past 1.
        if kind != "corARMA" or np.abs(values).max() < 1:
            arguments["value"] = values
            script.remarks.append("R starts at the fitted correlation: from its default start it can stop short.")
    if isinstance(arguments.get("value"), list | tuple) and len(arguments["value"]) == 1:
        arguments["value"] = arguments["value"][0]
    arguments["form"] = script.formula(Formula(None, _covariate(script, fit, kind, form), form.groups))
    return r_call(kind, **arguments)


def _nearly(kind: str, values: np.ndarray, margin: float) -> list[float]:
    """Estimates as a constructor's `value`, just inside any boundary."""
    values = np.nan_to_num(values)
    if kind == "corFloorExp":
        floor = np.clip(values[0], margin, 1 - margin)
        values[0] = np.log(floor / (1 - floor))
    elif kind in SPATIAL:
        values[1:] = np.clip(values[1:], margin, 1 - margin)
    elif kind in ("corAR1", "corCAR1", "corCompSymm", "corSymm"):
        values = np.clip(values, 1e-300 if kind == "corCAR1" else margin - 1, 1 - 1e-15)
    return values.tolist()


def _covariate(script: Script, fit: Any, kind: str, form: Formula) -> Expression:
    if not form.covariates or kind == "corCompSymm":
        return Number(1)
    first = form.covariates[0]
    if kind == "corSymm":
        index = r_call("as.integer", r_call("factor", script.expression(first)))
        return script.add_column("corSymm needs visits numbered from 1.", "visit_number", index)
    if kind in SPATIAL:
        # nlme reads these as a model formula, where arithmetic means something else.
        total, *rest = (part if isinstance(part, Name) else r_call("I", part) for part in form.covariates)
        for part in rest:
            total = Call("+", (total, part))
        return total
    if kind in ("corAR1", "corARMA") and set(first.variables) & set(fit.frame.names):
        times = fit.frame.take(fit.rows).numeric(first)
        if (times != np.rint(times)).any():
            rounded = r_call("round", script.expression(first))
            return script.add_column("nlme would truncate times a hair below a whole number.", "whole_time", rounded)
    if isinstance(first, Name):
        return first
    return script.add_column("Time, as one column.", "series_time", script.expression(first))


def variance_call(script: Script, fit: Any, structure: Any, prefix: str = "") -> Call:
    kind = r_class(structure)
    if kind == "varComb":
        parts = enumerate(structure.parts)
        return r_call(kind, *(variance_call(script, fit, part, f"{chr(ord('A') + at)}.") for at, part in parts))
    form = structure.formula
    right = script.expression(form.rhs)
    if form.groups:
        # nlme crosses strata with * alone, and wants each as a plain column.
        first, *rest = (part for group in form.groups for cell in group.split("*") for part in cell.split(":"))
        strata = script.stratum(first)
        for part in rest:
            strata = Call("*", (strata, script.stratum(part)))
        right = Call("|", (right, strata))
    if kind == "varFixed":
        return r_call(kind, Call("~", [right]))
    names = [name.removeprefix(prefix) for name in fit.var_params.index if name.startswith(prefix)]
    held = {name: float(fit.var_params[prefix + name]) for name in names if ("variance", prefix + name) in fit.held}
    if kind == "varIdent":
        # Naming every other stratum in `value` is how nlme is told the reference.
        given = structure.value if isinstance(structure.value, dict) else None
        value = given and {name: given.get(name, 1.0) for name in names if name not in held}
        return r_call(kind, value=value or None, form=Call("~", [right]), fixed=held or None)
    fixed: dict[str, Any] = {}
    for name, number in held.items():
        parameter, _, stratum = name.partition("[")
        fixed[parameter] = {**fixed.get(parameter, {}), stratum[:-1]: number} if stratum else number
    setting = r_call("list", **fixed) if kind.startswith("varConst") else literal(next(iter(fixed.values()), None))
    return r_call(kind, form=Call("~", [right]), fixed=setting if fixed else None)


def random_call(script: Script, levels: dict[Expression, Any]) -> Call:
    """`levels` maps each grouping factor, outermost first, to its structure."""
    structures = list(levels.values())
    if r_class(structures[0]) == "pdLogChol" and structures[0].value is None and len(set(structures)) == 1:
        return script.formula(Formula(None, structures[0].formula.rhs, tuple(levels)))
    return r_call("list", **{script.group(group).text: _covariance(script, each) for group, each in levels.items()})


def _covariance(script: Script, structure: Any) -> Call:
    kind = r_class(structure)
    if kind == "pdBlocked":
        blocks = [_covariance(script, block) for block in structure.blocks]
        return blocks[0] if len(blocks) == 1 else r_call(kind, r_call("list", *blocks))
    form = script.formula(structure.formula)
    if structure.value is None:
        return r_call(kind, form)
    return r_call(kind, np.atleast_2d(np.array(structure.value, dtype=float)), form=form)
