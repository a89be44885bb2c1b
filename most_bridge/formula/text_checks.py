"""Refusing text columns that would make a factor which nobody meant."""

import re
import unicodedata

import numpy as np

from most_bridge.errors import DataError
from most_bridge.formula.expression import quote_name
from most_bridge.formula.factor import Factor, list_levels

is_number = re.compile(r"\s*[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|Inf|inf)\s*").fullmatch
# Also decimal commas, thousands separators, percentages, and a minus that is typographic, trailing or brackets.
_looks_like_number = re.compile(
    r"\s*[-+(\u2212\u2013]?[$€£]?[.,]?\d[\d.,'\u2019\s]*+(?:[eE][-+]?\d+)?%?[-)]?\s*"
).fullmatch
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
looks_like_date = re.compile(
    rf"\s*(?:\d{{4}}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d){{1,2}}|\d\d?[- ]?{_MONTH}[- ]?(?:\d\d){{1,2}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})(?:[ T:]\d\d?:.*)?\s*",
    re.IGNORECASE,
).fullmatch
MISSING_MARKS = frozenset(("", ".", "na", "n/a", "#n/a", "nan", "null", "<na>"))


def check_text(name: str, factor: Factor) -> None:
    """Raise if a text column is mostly numbers or dates, or spells one level in two ways."""
    check_not_numbers(name, factor)
    check_spelling(name, factor)


def _is_number_or_date(text: str) -> bool:
    return bool(_looks_like_number(text) or looks_like_date(text))


def check_not_numbers(name: str, factor: Factor) -> None:
    levels = factor.levels
    numeric = list(map(_is_number_or_date, levels))
    if not any(numeric):
        return
    counts = np.bincount(factor.codes + 1, minlength=len(levels) + 1)[1:]
    words = [not number and level.strip().casefold() not in MISSING_MARKS for level, number in zip(levels, numeric)]
    if counts[numeric].sum() <= counts[words].sum() and sum(numeric) <= max(10, sum(words)):
        return
    strays = [level for level in (*levels, *factor.dropped) if not _is_number_or_date(level)]
    odd = [level for level, number in zip(levels, numeric) if number and not is_number(level)]
    are_dates = bool(odd and looks_like_date(odd[0]))
    if strays:
        kind = "dates" if are_dates else "numbers"
        problem = f"is mostly {kind} but also holds {list_levels(strays, 3)}. Correct or empty those cells"
    elif are_dates:
        problem = f"holds dates as text, such as {odd[0]!r}. Convert them to dates; in a file, write them as YYYY-MM-DD"
    elif odd:
        problem = (
            f"holds numbers written as text, such as {odd[0]!r}. Write them with a decimal point and no other marks"
        )
    else:
        problem = (
            f"holds numbers as text, such as {levels[0]!r}. In a file, remove any points that mark "
            f"thousands; in a table, convert the column or write as.numeric({quote_name(name)})"
        )
    raise DataError(f"Column {name!r} {problem}. {_way_out(name, 'If it is meant as categories')}")


def check_spelling(name: str, factor: Factor) -> None:
    seen: dict[str, str] = {}
    for level in factor.levels:
        twin = seen.setdefault(
            " ".join(unicodedata.normalize("NFKC", level).casefold().split()).removesuffix("."), level
        )
        if twin != level:
            raise DataError(
                f"Column {name!r} holds both {twin!r} and {level!r}, which differ only in case, spaces or typing. "
                f"Spell them alike. {_way_out(name, 'If they are different levels')}"
            )


def _way_out(name: str, condition: str) -> str:
    return f"{condition}, write factor({quote_name(name)}) or make the column categorical."
