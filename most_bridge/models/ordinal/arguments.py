"""The arguments that `orm` and the ordinal `most` share."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from most_bridge.arrays import Array, Mask
from most_bridge.errors import DataError, SpecError
from most_bridge.formula import Factor, Frame
from most_bridge.formula.factor import label, list_levels
from most_bridge.structures.base import one_sided


def ordinal_arguments(levels: Any, partial: Any, constraint: Any, weights: Any) -> dict[str, Any]:
    """These arguments in the normal form that a spec holds."""
    if not isinstance(weights, str | None):
        raise SpecError(f"weights must be the name of a column of case weights, not {weights!r:.60}.")
    if levels is not None and (isinstance(levels, str | set) or not isinstance(levels, Iterable)):
        raise SpecError(f"levels must be a list of the outcome's values, lowest first, not {levels!r:.60}.")
    if partial is None and constraint is not None:
        raise SpecError('constraint says how the terms in partial differ by level. Give partial too, such as "~ tx".')
    terms = None if partial is None else one_sided(partial, "partial", "~ tx")
    if terms is not None and terms.groups:
        raise SpecError('A bar has no place in partial. Write it like "~ tx".')
    return {
        "levels": None if levels is None else tuple(map(_plain, levels)),
        "partial": None if terms is None else terms.text,
        "constraint": None if constraint is None else _constraint(constraint),
        "weights": weights,
    }


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _constraint(constraint: Any) -> dict[Any, float] | tuple[Any, ...]:
    if isinstance(constraint, Mapping):
        numbers = list(constraint.values())
        if not (all(isinstance(number, Real) and np.isfinite(float(number)) for number in numbers) and any(numbers)):
            raise SpecError(f"constraint must map levels to finite numbers, not all 0; it is {constraint!r:.80}.")
        return {_plain(level): float(number) for level, number in constraint.items()}
    several = isinstance(constraint, Iterable) and not isinstance(constraint, str)
    levels = tuple(map(_plain, constraint if several else [constraint]))
    if not levels:
        raise SpecError("constraint names no level. Leave it out to let the terms differ at every level.")
    return levels


def case_weights(frame: Frame, name: str) -> tuple[Array, Mask]:
    """The positive weights, and the rows that have them."""
    weights = frame.numeric(name)
    if weights.min() < 0 or not weights.any():
        found = f"is {weights.min():g} in the row with index {frame.index[weights.argmin()]}"
        raise DataError(f"Case weights must be 0 or more, and not all 0, but {name} {found}.")
    return weights[weights > 0], weights > 0


def in_order(factor: Factor, name: str, levels: Sequence[Any]) -> Factor:
    """The factor with exactly these levels, as an ordered one."""
    labels = list(map(label, levels))
    listed = set(labels)
    unlisted = [level for level in factor.levels if level not in listed]
    if unlisted or len(listed) < len(labels):
        problem = f"leaves out {list_levels(unlisted)}" if unlisted else "repeats one"
        raise SpecError(f"levels must list each value of {name} once, lowest first, but it {problem}.")
    text = any(isinstance(level, str) for level in levels)
    return Factor(factor.codes_in(labels), labels, True, np.array(levels, dtype=object if text else None))


def ordered_levels(factor: Factor, name: str, levels: Sequence[Any] | None) -> Factor:
    """The levels in use, lowest first. Two levels need no order: the intercept's name shows which is the higher."""
    if levels is not None:
        return in_order(factor, name, levels).drop_unused()
    if factor.ordered or len(factor.values) <= 2:
        return factor
    if factor.values.dtype.kind in "OUS" and not all(isinstance(value, Real) for value in factor.values.tolist()):
        raise DataError(
            f"{name} is text ({list_levels(factor.levels)}), which has no order. Give levels=[...] from lowest to "
            "highest, or make the column an ordered categorical."
        )
    ascending = (factor.values[1:] > factor.values[:-1]).all()
    return factor if ascending else factor.keep_levels(np.argsort(factor.values))
