"""Keeping outcomes out of goldens. With an intercept for each distinct outcome, the names would list every value."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from most_bridge.harness.record import Record, Reference

# With more intercepts than this, their names would list the outcome's values.
MOST_INTERCEPTS = 20
INTERCEPT = "y>="
_THRESHOLD = re.compile(rf"{INTERCEPT}[^\s,:]*[^\s,:.]")


def has_many_intercepts(fit: Any) -> bool:
    return hasattr(fit, "separated") and fit.outcome.size > MOST_INTERCEPTS + 1


def ranked_names(fit: Any) -> dict[str, str]:
    """Each intercept's name by the rank of its level, such as "y>=#2" for "y>=0.173"; none if levels are few."""
    if not has_many_intercepts(fit):
        return {}
    return {name: f"{INTERCEPT}#{rank}" for rank, name in enumerate(fit.params.index[: fit.outcome.size - 1], 2)}


def renamed(reference: Reference, names: Mapping[str, str]) -> Reference:
    if not names:
        return reference

    def text(old: str) -> str:
        return names.get(old) or _THRESHOLD.sub(lambda found: names.get(found[0], found[0]), old)

    def record(old: Record) -> Record:
        return replace(
            old,
            estimates={(component, text(name)): each for (component, name), each in old.estimates.items()},
            design={text(name): each for name, each in old.design.items()},
            extras={text(name): each for name, each in old.extras.items()},
        )

    own = reference.fit and record(reference.fit)
    return replace(reference, optimum=record(reference.optimum), fit=own, notes=tuple(map(text, reference.notes)))
