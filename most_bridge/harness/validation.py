"""Checking a fit against R, through the adapter of its model family."""

import dataclasses
import re
import time
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.bridge.families import adapter
from most_bridge.errors import DataError
from most_bridge.harness.check import Check
from most_bridge.harness.comparison import compare
from most_bridge.harness.record import Record, Reference, native_record, read_reference


def validate(fit: Any, *, timeout: float | None = None) -> Check:
    """Fit the same model in R and compare rows, design matrix, likelihood, optimum and intervals.

    The result has `.verdict`, `.ok`, `.layer` and `.table`, and prints both fits side by side. R gets `timeout`
    seconds, 600 by default.
    """
    check = judge(fit, ask_r(fit, timeout=timeout))
    return dataclasses.replace(check, seconds=time_fit(fit) if fit.converged else None)


def _require_ordinary_time_unit(fit: Any) -> None:
    """A decay per unit of time can round to 0 or 1. R is then sent a number that no longer stands for the fit."""
    for key, value in fit.estimates.items():
        if key not in (("loading", "rho"), ("correlation", "Phi")) or key in fit.held:
            continue
        is_lost = not 1e-300 < value < 1 - 1e-7 and abs(fit.loglik_at(fit.estimates) - fit.llf) > 1e-7
        if is_lost or (key not in fit.boundary and (0 < value < 1e-300 or 1 - 1e-7 < value < 1)):
            raise DataError(
                f"R cannot check this fit: {key[1]} is a decay per unit of time, and in these units it rounds to "
                f"{value:.0f}. Rescale the times so that visits are about 1 apart, and fit again."
            )


def ask_r(fit: Any, *, timeout: float | None = None) -> Reference:
    """Run R on a fit's model and data."""
    reply = adapter(fit).reference(fit, timeout=timeout)
    return read_reference(reply, dict(zip(fit.estimates.index, fit.links)))


def record_of(fit: Any) -> Record:
    """The native fit's record."""
    family = adapter(fit)
    record = native_record(fit, family.design(fit))
    return family.amend(fit, record) if hasattr(family, "amend") else record


def judge(fit: Any, reference: Reference) -> Check:
    """Compare a fit with what R said, now or earlier. It needs no R."""
    family, index = adapter(fit), fit.estimates.index

    def loglik_at(values: list[float]) -> float:
        return float(fit.loglik_at(pd.Series(np.array(values), index=index, copy=False)))

    tolerances = family.tolerances(fit) if hasattr(family, "tolerances") else None
    check = compare(record_of(fit), reference, loglik_at, tolerances)
    if not check.ok and fit.converged and check.layer not in ("rows", "design matrix"):
        _require_ordinary_time_unit(fit)
    return dataclasses.replace(check, model=model_text(fit))


def model_text(fit: Any) -> str:
    """The Python call, without the memory addresses of the caller's functions, which change from run to run."""
    return re.sub(r" at 0x[0-9A-Fa-f]+>", ">", fit.spec.to_python())


def time_fit(fit: Any) -> float:
    """Seconds to fit the model again, from the table to the intervals."""
    started = time.perf_counter()
    fit.update().intervals()
    return time.perf_counter() - started
