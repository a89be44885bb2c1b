"""Refusing text columns that would make a factor which nobody meant."""

import re

import numpy as np

from most_bridge.errors import DataError
from most_bridge.formula.expression import quote_name
from most_bridge.formula.factor import Factor, list_levels

is_number = re.compile(r"\s*[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|Inf|inf)\s*").fullmatch
# Also decimal commas, thousands separators, a typographic minus and percentages.
_looks_like_number = re.compile(r"\s*[-+\u2212]?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?%?\s*").fullmatch
_MISSING_MARKS = frozenset(("na", "n/a", "nan", "null", "."))


def check_text(name: str, factor: Factor) -> None:
    """Raise if a text column is mostly numbers, or spells one level in two ways."""
    check_not_numbers(name, factor)
    check_spelling(name, factor)


def check_not_numbers(name: str, factor: Factor) -> None:
    levels = factor.levels
    numeric = [bool(_looks_like_number(level)) for level in levels]
    if not any(numeric):
        return
    counts = np.bincount(factor.codes + 1, minlength=len(levels) + 1)[1:]
    words = [not number and level.strip().casefold() not in _MISSING_MARKS for level, number in zip(levels, numeric)]
    if counts[numeric].sum() <= counts[words].sum() and sum(numeric) <= max(10, sum(words)):
        return
    strays = [level for level, number in zip(levels, numeric) if not number]
    odd = [level for level, number in zip(levels, numeric) if number and not is_number(level)]
    if strays:
        problem = f"is mostly numbers but also holds {list_levels(strays, 3)}. Correct or empty those cells"
    elif odd:
        problem = (
            f"holds numbers written as text, such as {odd[0]!r}. Write them with a decimal point and no other marks"
        )
    else:
        problem = f"holds numbers as text, such as {levels[0]!r}. Convert them, or write as.numeric({quote_name(name)})"
    raise DataError(f"Column {name!r} {problem}. {_way_out(name, 'If it is meant as categories')}")


def check_spelling(name: str, factor: Factor) -> None:
    seen: dict[str, str] = {}
    for level in factor.levels:
        twin = seen.setdefault(" ".join(level.casefold().split()), level)
        if twin != level:
            raise DataError(
                f"Column {name!r} holds both {twin!r} and {level!r}, which differ only in case or spaces. "
                f"Spell them alike. {_way_out(name, 'If they are different levels')}"
            )


def _way_out(name: str, condition: str) -> str:
    return f"{condition}, write factor({quote_name(name)}) or make the column categorical."
