"""Easy slips in setting up a transition model, which would otherwise give a plausible fit of another model."""

from dataclasses import replace

import numpy as np

from most_bridge.errors import SpecError
from most_bridge.formula import Call, Formula
from most_bridge.transition.table import LAG, Transitions

_TRANSFORMS = ("log", "log2", "log10", "log1p", "sqrt", "qlogis")


def refuse_transforming_twice(formula: Formula) -> None:
    response = formula.response
    if isinstance(response, Call) and response.function in _TRANSFORMS:
        for node in formula.rhs.walk():
            if isinstance(node, Call) and node.function == response.function and LAG in node.variables:
                raise SpecError(
                    f"{LAG} is the previous {response.text} already, so {node.text} would take the "
                    f"{node.function} twice. Write {LAG} alone."
                )


def noting_skipped_visits(used: Transitions, time: str) -> Transitions:
    """`used`, with a note if transitions pass over a time at which most subjects have a row."""
    if not np.ptp(used.time - used.lag_time) > 0:
        return used
    times, arrivals = np.unique(used.time, return_counts=True)
    after, reached = np.searchsorted(times, used.lag_time, side="right"), np.searchsorted(times, used.time)
    passing = np.cumsum(np.bincount(after, minlength=len(times)) - arrivals)
    scheduled = np.append(0, np.cumsum(arrivals > np.maximum(passing, len(used.starts) / 5)))
    skipping = np.flatnonzero(scheduled[reached] > scheduled[after])
    if not len(skipping):
        return used
    row = skipping[0]
    note = (
        f"Transitions that skip a visit count as one step: {len(skipping)} of them, such as from {time} "
        f"{used.lag_time[row]:g} to {used.time[row]:g}. Put gap in the formula, or add the missed visits as rows "
        "with an empty outcome."
    )
    return replace(used, notes=(*used.notes, note))
