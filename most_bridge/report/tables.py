"""The estimates and tolerances of a report, as text and as positions for the template's small plots."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

from most_bridge.harness.check import LAYERS, Check, Comparison
from most_bridge.harness.ranked_names import INTERCEPT, MOST_INTERCEPTS, has_many_intercepts
from most_bridge.harness.record import Estimate, Key, label
from most_bridge.models.summary import HEADINGS
from most_bridge.report.privacy import Mask

MOST_ROWS = 150
MOST_FAILURES = 20
# The plot of differences runs over these powers of ten of the tolerance.
LEAST, GREATEST = -8, 2
BLANK = Estimate(math.nan)
REASONS = {"held": "held fixed", "boundary": "on a boundary", "unidentified": "not identified"}


class Row(NamedTuple):
    """`marks` places the estimates and limits between 0 and 100."""

    name: str
    python: Estimate
    r: Estimate
    r_fit: Estimate
    p_value: float
    reason: str
    differs: bool
    marks: dict[str, float]


class Layer(NamedTuple):
    name: str
    size: int
    failed: int
    worst: Comparison
    marks: list[tuple[int, bool]]


def number(value: float | None, digits: int = 6) -> str:
    """Trailing zeros are kept, so that equal numbers in two columns look equal."""
    if value is None or math.isnan(value):
        return ""
    text = f"{value:#.{digits}g}" if value else "0"
    return text.removesuffix(".").replace(".e", "e").replace("-", "\N{MINUS SIGN}").replace("inf", "∞")


def estimate_rows(fit: Any, check: Check | None, mask: Mask) -> tuple[dict[str, list[Row]], list[str]]:
    """The rows under each heading, and what was left out of them."""
    tests: dict[Key, float] = {}
    if check is not None:
        ours, reasons, exact = check.ours.estimates, check.ours.reasons, check.reference.optimum.estimates
        own = check.reference.fit.estimates if check.reference.fit else {}
    else:
        tidy, exact, own = fit.tidy(), {}, {}
        keys = list(zip(tidy["component"], tidy["name"]))
        ours = dict(zip(keys, map(Estimate._make, tidy[["estimate", "se", "lower", "upper"]].to_numpy().tolist())))
        tests = dict(zip(keys, tidy["p_value"]))
        reasons = {key: reason for reason in ("unidentified", "boundary", "held") for key in getattr(fit, reason)}

    keys, left_out = list(ours | exact), []
    if fit is not None and has_many_intercepts(fit):
        keys = [key for key in keys if not key[1].startswith(INTERCEPT)]
        left_out.append(f"The intercepts: there are over {MOST_INTERCEPTS}, and their names list the outcome's values.")
    failures = [] if check is None else [_parameter(failure) for failure in check.failures]
    differing, groups, counts = set(failures), defaultdict(list), defaultdict[str, int](int)
    for key in keys:
        heading = HEADINGS.get(key[0], key[0].capitalize())
        counts[heading] += 1
        if counts[heading] <= MOST_ROWS:
            sides = ours.get(key, BLANK), exact.get(key, BLANK), own.get(key, BLANK)
            name, reason = mask(label(key)).partition(": ")[2], REASONS.get(reasons.get(key, ""), "")
            differs = label(key) in differing
            groups[heading].append(Row(name, *sides, tests.get(key, math.nan), reason, differs, _marks(key, *sides)))
    left_out += [f"{name}: all but the first {MOST_ROWS} of {n:,}." for name, n in counts.items() if n > MOST_ROWS]
    return dict(groups), left_out


def _parameter(comparison: Comparison) -> str:
    text = comparison.quantity.removesuffix(", in R's own fit").removesuffix(" (held)")
    for part in ("standard error of ", "lower limit of ", "upper limit of ", "parameters named "):
        text = text.removeprefix(part)
    return text


def _marks(key: Key, python: Estimate, r: Estimate, r_fit: Estimate) -> dict[str, float]:
    points = {"python": python.value, "python_lower": python.lower, "python_upper": python.upper}
    points |= {"r": r.value, "r_lower": r.lower, "r_upper": r.upper, "r_fit": r_fit.value}
    points = {name: value for name, value in points.items() if math.isfinite(value)}
    if not {"python_lower", "python_upper"} <= points.keys():
        return {}
    if key[0] == "fixed":
        points["zero"] = 0.0
    low, high = min(points.values()), max(points.values())
    if not 0 < high - low < math.inf:
        return {}
    return {name: round(5 + 90 * (value - low) / (high - low), 1) for name, value in points.items()}


def layer_rows(check: Check) -> list[Layer]:
    """For each layer and unit, the comparison that comes closest to its tolerance, or goes furthest past it."""
    groups = defaultdict(list)
    for comparison in check.comparisons:
        groups[comparison.layer, comparison.unit].append(comparison)
    layers = []
    for (name, _), found in sorted(groups.items(), key=lambda group: LAYERS.index(group[0][0])):
        marks = sorted({(place(_share(each)), each.ok) for each in found})
        layers.append(Layer(name, len(found), sum(not each.ok for each in found), max(found, key=_share), marks))
    return layers


def _share(comparison: Comparison) -> float:
    if comparison.tolerance > 0 and not math.isnan(comparison.difference):
        return comparison.difference / comparison.tolerance
    return 0.0 if comparison.ok else math.inf


def place(share: float) -> int:
    """Where a difference that is this share of its tolerance goes on an axis from 0 to 100."""
    power = math.log10(min(max(share, 10.0**LEAST), 10.0**GREATEST))
    return round(4 + 92 * (power - LEAST) / (GREATEST - LEAST))
