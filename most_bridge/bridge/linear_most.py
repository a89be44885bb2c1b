"""The adapter for the linear transition model; see `families.py`."""

from typing import Any

import numpy as np

from most_bridge.bridge.linear import design
from most_bridge.bridge.script import DATA, Script, estimates_for_r, r_call
from most_bridge.bridge.transitions import transition_steps
from most_bridge.bridge.worker import call
from most_bridge.formula import Formula

__all__ = ["design", "reference", "script"]


def reference(fit: Any, timeout: float | None = None) -> dict[str, Any]:
    plain = _script(fit, start=None).for_r()
    ridges = bool(fit.unidentified)
    return call("linear_most_reference", script=plain, estimates=estimates_for_r(fit), ridges=ridges, timeout=timeout)


def script(fit: Any) -> Script:
    values = fit.loading_params.drop(["s1", "s_inf"], errors="ignore")
    shape = values.iloc[1:] / (values.iloc[0] if fit.spec.loading_formula else 1)
    start = {
        name: float(f"{value:.10g}") for name, value in zip(shape.index, np.nan_to_num(shape, posinf=1e8, neginf=-1e8))
    }
    result = _script(fit, start or None)
    if start:
        result.remarks.append("R's search is local, so it starts at the fitted loading.")
    return result


def _script(fit: Any, start: dict[str, float] | None) -> Script:
    spec, (result, elapsed) = fit.spec, transition_steps(fit)
    result.call = r_call(
        "most_lme",
        formula=result.without_offsets(Formula.parse(spec.formula)),
        data=DATA,
        subject=result.name(spec.subject).name,
        loading=result.formula(spec.loading_formula) if spec.loading_formula else spec.loading,
        start=start,
        lag=spec.previous and result.name(spec.previous).name,
        elapsed=None if elapsed.name == "elapsed" else elapsed.name,
    )
    return result
