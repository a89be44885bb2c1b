"""Checking a fit against R, through the adapter of its model family."""

import dataclasses
import re
import time
from collections.abc import Mapping
from typing import Any

import pandas as pd

from most_bridge.bridge.families import adapter
from most_bridge.harness.check import Check
from most_bridge.harness.comparison import compare
from most_bridge.harness.record import Key, Record, Reference, native_record, read_reference


def validate(fit: Any, *, timeout: float | None = None) -> Check:
    """Fit the same model in R and compare rows, design matrix, likelihood, optimum and intervals.

    The result has `.verdict`, `.ok`, `.layer` and `.table`, and prints both fits side by side. R gets `timeout`
    seconds, 600 by default.
    """
    check = judge(fit, ask_r(fit, timeout=timeout))
    return dataclasses.replace(check, seconds=time_fit(fit) if fit.converged else None)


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

    def loglik_at(values: Mapping[Key, float]) -> float:
        return float(fit.loglik_at(pd.Series([values[key] for key in index], index=index)))

    tolerances = family.tolerances(fit) if hasattr(family, "tolerances") else None
    return dataclasses.replace(compare(record_of(fit), reference, loglik_at, tolerances), model=model_text(fit))


def model_text(fit: Any) -> str:
    """The Python call, without the memory addresses of the caller's functions, which change from run to run."""
    return re.sub(r" at 0x[0-9A-Fa-f]+>", ">", fit.spec.to_python())


def time_fit(fit: Any) -> float:
    """Seconds to fit the model again, from the table to the intervals."""
    started = time.perf_counter()
    fit.update().intervals()
    return time.perf_counter() - started
