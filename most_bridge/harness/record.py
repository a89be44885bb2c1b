"""The plain record of a fit that both engines return."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from most_bridge.structures.parameters import IDENTITY, Link

Key = tuple[str, str]
LEVEL = 0.95


class Estimate(NamedTuple):
    """A parameter on its natural scale, with NaN for what is not available."""

    value: float
    se: float = math.nan
    lower: float = math.nan
    upper: float = math.nan


@dataclass(frozen=True)
class Record:
    """What one engine found. It holds no row's values.

    `loglik` is None for a method without a likelihood. `design` has two summaries of each column, and `extras` any
    further numbers that must agree to 0.1%. Only the native record has `links`, and `reasons` ("held", "boundary" or
    "unidentified") for the parameters that it gives no interval.
    """

    loglik: float | None
    estimates: dict[Key, Estimate]
    rows: int = 0
    rows_hash: str = ""
    design: dict[str, tuple[float, float]] = field(default_factory=dict)
    extras: dict[str, float] = field(default_factory=dict)
    links: dict[Key, Link] = field(default_factory=dict)
    reasons: dict[Key, str] = field(default_factory=dict)
    converged: bool = True


@dataclass(frozen=True)
class Reference:
    """Everything that R says about a model.

    `fit` is R's own fit with the intervals that it prints, or None with its `error`. `optimum` is the maximum of R's
    likelihood found by Newton steps from the native estimates, with intervals from an accurate Hessian. `at_ours` and
    `slope` describe R's likelihood at the native estimates, so a stored reference has neither.
    """

    optimum: Record
    fit: Record | None
    error: str | None = None
    notes: tuple[str, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    seconds: float | None = None
    at_ours: float | None = None
    slope: float | None = None


def label(key: Key) -> str:
    """A key as R and goldens write it."""
    return f"{key[0]}: {key[1]}"


def key_of(text: str) -> Key:
    component, _, name = text.partition(": ")
    return component, name


def native_record(fit: Any, columns: Mapping[str, Any]) -> Record:
    """The record of a native fit, whose design has these columns, each in the order of `fit.rows`."""
    if fit.converged:
        table = fit.tidy(LEVEL)
        cells = dict(zip(table.columns.tolist(), table.to_numpy().T.tolist()))
        numbers = zip(cells["estimate"], cells["se"], cells["lower"], cells["upper"])
        estimates = dict(zip(zip(cells["component"], cells["name"]), map(Estimate._make, numbers)))
        reasons = {key: reason for reason in ("unidentified", "boundary", "held") for key in getattr(fit, reason)}
    else:
        estimates, reasons = {key: Estimate(value) for key, value in fit.estimates.items()}, {}
    count, weights, design = len(fit.rows), 1 + _sines(fit.rows + 1), {}
    for name, column in columns.items():
        values = np.asarray(column, dtype=float)
        design[name] = math.sqrt(values.dot(values) / count), float(values.dot(weights)) / count
    loglik = None if fit.llf is None or math.isnan(fit.llf) else float(fit.llf)
    links = dict(zip(estimates, fit.links))
    return Record(loglik, estimates, count, _hash_rows(fit.rows), design, {}, links, reasons, fit.converged)


def _sines(numbers: np.ndarray) -> np.ndarray:
    """The sines of whole numbers, from those of their two digits in base 256, which are far fewer."""
    high, low = np.arange(0, numbers.max() + 1, 256), np.arange(256)
    return (np.array([np.sin(high), np.cos(high)]).T @ [np.cos(low), np.sin(low)]).ravel()[numbers]


def read_reference(reply: Mapping[str, Any], links: Mapping[Key, Link]) -> Reference:
    """A reference from the list that a family's R function returns. `links` are the scales of the Wald intervals."""
    found, own = reply["optimum"], reply.get("fit") or {}
    optimum = Record(
        found.get("loglik"),
        _with_intervals(found, links),
        len(reply["rows"]),
        _hash_rows(np.asarray(reply["rows"]) - 1),
        {name: (float(size), float(mean)) for name, (size, mean) in (reply.get("design") or {}).items()},
        found.get("extras") or {},
    )
    fit = None
    if "estimates" in own:
        printed = [own.get(part) or {} for part in ("estimates", "se", "lower", "upper")]
        estimates = {key_of(name): Estimate(*(part.get(name, math.nan) for part in printed)) for name in printed[0]}
        fit = Record(own.get("loglik"), estimates, extras=own.get("extras") or {})
    notes = reply.get("notes") or []
    notes = (notes,) if isinstance(notes, str) else tuple(notes)
    versions, seconds = reply["versions"], own.get("seconds")
    return Reference(optimum, fit, own.get("error"), notes, versions, seconds, found.get("at_ours"), found.get("slope"))


def _with_intervals(found: Mapping[str, Any], links: Mapping[Key, Link]) -> dict[Key, Estimate]:
    from scipy.special import ndtri, stdtrit

    estimates, normal = {}, float(ndtri((1 + LEVEL) / 2))
    errors, dfs, interval_errors, exact = (found.get(part) or {} for part in ("se", "df", "interval_se", "limits"))
    for name, value in found["estimates"].items():
        link, se, df = links.get(key := key_of(name), IDENTITY), errors.get(name, math.nan), dfs.get(name, math.inf)
        half = (normal if df == math.inf else float(stdtrit(df, (1 + LEVEL) / 2))) * interval_errors.get(name, se)
        limits: Any = value - half, value + half
        if link is not IDENTITY:
            with np.errstate(all="ignore"):
                limits = link.inverse(link(value) + np.array([-half, half]) / link.slope(value))
        lower, upper = exact.get(name, limits)
        estimates[key] = Estimate(value, se, float(lower), float(upper))
    return estimates


def _hash_rows(rows: Any) -> str:
    return hashlib.sha256(np.sort(rows.astype(np.int32)).astype("<i8").data).hexdigest()[:16]
