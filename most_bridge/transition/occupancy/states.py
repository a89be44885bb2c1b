"""The states that a report names: sets of them, and scores for them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array
from most_bridge.errors import SpecError, refuse_past
from most_bridge.formula.factor import label, list_levels
from most_bridge.transition.occupancy.groups import as_list
from most_bridge.transition.occupancy.request import numbers
from most_bridge.transition.simulation.law import OrdinalLaw

MOST_LISTED_STATES = 1000


def state_values(law: OrdinalLaw) -> Array:
    """Whole numbers as integers, as a table of states most likely held them."""
    values = law.states.values
    is_whole = values.dtype.kind == "f" and (values == np.rint(values)).all() and np.abs(values).max() < 2**53
    return values.astype(np.int64) if is_whole else values


def state_sets(law: OrdinalLaw, states: Any) -> tuple[Array, Array]:
    """The names of some sets of states, and a row for each that marks its members."""
    levels = law.states.levels
    if states is None:
        remedy = "Give sets of them in states, or use mean_outcome or quantile_outcome."
        refuse_past(MOST_LISTED_STATES, len(levels), "The number of states", remedy)
        return state_values(law), np.eye(len(levels))
    if not isinstance(states, Mapping):
        members = as_list(states)
        states = {members[0] if len(members) == 1 else ", ".join(map(label, members)): members}
    sets = [[label(state) for state in as_list(members)] for members in states.values()]
    unknown = sorted({state for members in sets for state in members} - set(levels))
    if unknown or not sets or not all(sets):
        problem = f"has no state {unknown[0]!r}" if unknown else "has no empty set of states"
        raise SpecError(f"{law.name} {problem}. Its states at follow-up are {list_levels(levels)}.")
    return pd.Index(list(states), tupleize_cols=False).to_numpy(), np.array(
        [np.isin(levels, each) for each in sets], dtype=float
    )


def state_scores(law: OrdinalLaw, scores: Any) -> Array:
    levels = law.states.levels
    if scores is None:
        if not all(isinstance(value, int | float) for value in law.states.values.tolist()):
            raise SpecError(f"The states of {law.name} are not numbers. Use occupancy, or mean_outcome with scores.")
        return law.states.values.astype(float)
    if isinstance(scores, Mapping):
        by_label = {label(state): score for state, score in scores.items()}
        scores = [by_label[level] for level in levels if level in by_label]
    if len(as_list(scores)) != len(levels):
        raise SpecError(f"scores must give a number to each of the states {list_levels(levels)}.")
    return numbers("scores", scores, len(levels))
