"""The adapter for dynamics; see `families.py`. R runs the plain version in the reference package, not ctsem."""

from dataclasses import replace
from typing import Any

import numpy as np

from most_bridge.bridge.columns import used_frame
from most_bridge.bridge.script import DATA, Script, estimates_for_r, r_call
from most_bridge.bridge.worker import call
from most_bridge.formula import Formula
from most_bridge.harness.comparison import Tolerances
from most_bridge.harness.record import Record, label
from most_bridge.likelihood.dynamics.joint import SETTLED
from most_bridge.likelihood.dynamics.series import PARAMETERS


def design(fit: Any) -> dict[str, Any]:
    return {"(response)": fit.panel.y, "(time)": fit.panel.times}


def script(fit: Any) -> Script:
    given, result = fit.spec.arguments(), Script(used_frame(fit), fit.rows)
    result.packages.append("mostbridge")
    result.drop_incomplete()
    given["formula"] = result.formula(Formula.parse(given["formula"]))
    given |= {role: result.name(given[role]).name for role in ("subject", "time")}
    result.call = r_call("subjectDynamics", formula=given.pop("formula"), data=DATA, **given)
    return result


def reference(fit: Any, timeout: float | None = None) -> dict[str, Any]:
    return call("dynamics_reference", script=script(fit).for_r(), estimates=estimates_for_r(fit), timeout=timeout)


def tolerances(fit: Any) -> Tolerances:
    """The two sides place their quadrature nodes differently, and take their Hessians on coarser rules."""
    if fit.spec.method != "joint":
        return Tolerances()
    error = max(SETTLED * len(fit.panel.series), fit.quadrature_error)
    return Tolerances(loglik_floor=2 * error, estimate=1e-2, interval=1e-2, stopped=1e-3)


def amend(fit: Any, record: Record) -> Record:
    """Empirical Bayes has no standard errors to compare in, so every pass is compared through positive summaries.

    Levels and correlations may be near 0, where a ratio means nothing, so they are first moved away from it.
    """
    if fit.spec.method == "joint":
        return record
    keys, values = list(record.estimates), fit.estimates.to_numpy()
    signed = keys[2:4] + keys[8:14]
    levels = np.exp(np.arcsinh(fit.units.standard(values[:4])[2:]))
    extras = {f"shifted {label(key)}": value for key, value in zip(signed, [*levels, *(2 + values[8:14])])}
    for number, done in enumerate(fit.passes, 1):
        sizes = {
            "prior SD": done.prior.sd,
            "RMS departure": np.sqrt(np.mean((done.raw - done.prior.centre) ** 2, axis=0)),
            "RMS posterior SD": np.sqrt(np.diag(done.covariance.mean(axis=0))),
        }
        extras |= {
            f"pass {number}: {what} of {name}": size for what in sizes for name, size in zip(PARAMETERS, sizes[what])
        }
        extras[f"pass {number}: error"] = done.error
    return replace(record, extras=extras, reasons=dict.fromkeys(signed, "shifted") | record.reasons)
