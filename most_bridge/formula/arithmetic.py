"""R's operators, maths and summaries."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from most_bridge.errors import refuse_past
from most_bridge.formula.columns import is_missing, to_floats
from most_bridge.formula.factor import Factor, collation_key, list_levels
from most_bridge.formula.text_checks import check_not_numbers, is_number
from most_bridge.formula.values import Argument, Basis, Site, Value, flag, function

MAX_SEQUENCE = 10_000_000

Dots = list[tuple[str | None, Argument]]


def _special(name: str) -> Callable[[np.ndarray], np.ndarray]:
    def apply(x: np.ndarray) -> np.ndarray:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return apply


_MATHS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log2", "log10", "log1p", "sqrt", "abs", "sign")},
    **{name: getattr(np, name) for name in ("floor", "trunc", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "ceiling": np.ceil,
    "sinpi": lambda x: np.sin(np.pi * x),
    "cospi": lambda x: np.cos(np.pi * x),
    "gamma": _special("gamma"),
    "lgamma": _special("gammaln"),
    "plogis": _special("expit"),
    "qlogis": _special("logit"),
    "pnorm": _special("ndtr"),
    "qnorm": _special("ndtri"),
}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
    "atan2": np.arctan2,
}
_COMPARISONS: dict[str, Callable[..., Any]] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
_SUMMARIES: dict[str, Callable[..., Any]] = {
    "mean": np.mean,
    "median": np.median,
    "sd": lambda x: np.std(x, ddof=1) if len(x) > 1 else np.nan,
    "var": lambda x: np.var(x, ddof=1) if len(x) > 1 else np.nan,
    "min": np.min,
    "max": np.max,
    "sum": np.sum,
    "range": lambda x: (x.min(), x.max()),
}


def _is_categorical(value: Value) -> bool:
    return isinstance(value, Factor) and value.kind in ("factor", "text")


@function("( I offset", "x")
def _identity(site: Site, x: Argument) -> Value:
    return x.value


@function(" ".join(_MATHS), "x")
def _maths(site: Site, x: Argument) -> Value:
    return _MATHS[site.name](x.numbers())


@function("log", "x base?")
def _log(site: Site, x: Argument, base: Argument | None) -> Value:
    return np.log(x.numbers()) if base is None else np.log(x.numbers()) / np.log(base.number())


@function("round", "x digits?")
def _round(site: Site, x: Argument, digits: Argument | None) -> Value:
    numbers, places = x.numbers(), 0 if digits is None else digits.whole(-300)
    if places > 300:
        return numbers
    # R takes the nearer of the two candidates as doubles, so 0.15 goes to 0.1; a tie goes to the even one.
    scaled = numbers * 10.0**places
    down, up = np.floor(scaled) / 10.0**places, np.ceil(scaled) / 10.0**places
    below, above = numbers - down, up - numbers
    rounded = np.where((below < above) | ((below == above) & (np.floor(scaled) % 2 == 0)), down, up)
    return np.where(np.abs(scaled) < 1e15, rounded, numbers)


@function(" ".join(_ARITHMETIC), "e1 e2?")
def _arithmetic(site: Site, left: Argument, right: Argument | None) -> Value:
    if right is None:
        if not site.call.is_unary:
            site.fail("an argument is missing")
        return -left.numbers() if site.name == "-" else left.numbers()
    return _ARITHMETIC[site.name](*site.align(left.numbers(), right.numbers()))


@function(" ".join(_COMPARISONS), "e1 e2")
def _compare(site: Site, left: Argument, right: Argument) -> Value:
    if _is_categorical(left.value) or _is_categorical(right.value):
        a, b = site.align(*_ranks(site, left.factor(), right.factor()))
    else:
        a, b = site.align(left.numbers(), right.numbers())
    return Factor.from_logical(_COMPARISONS[site.name](a, b), np.isnan(a) | np.isnan(b))


def _ranks(site: Site, left: Factor, right: Factor) -> list[np.ndarray]:
    """Both sides of a comparison of categories, as positions in one list of levels."""
    levels = sorted({*left.levels, *right.levels}, key=collation_key)
    if site.name not in ("==", "!="):
        if left.ordered or right.ordered:
            scale = list((left if left.ordered else right).levels)
            if len(scale) < len(levels):
                site.fail(f"both sides must be among the levels {list_levels(scale)}")
            levels = scale
        elif left.kind != "text" or right.kind != "text":
            site.fail(f"{site.name} needs numbers on both sides, or an ordered factor")
    return [np.where(side.codes < 0, np.nan, side.codes_in(levels)) for side in (left, right)]


@function("& |", "e1 e2")
def _connect(site: Site, left: Argument, right: Argument) -> Value:
    a, b = site.align(left.numbers(), right.numbers())
    unknown = np.isnan(a) | np.isnan(b)
    if site.name == "&":
        truth = (a != 0) & (b != 0)
        return Factor.from_logical(truth, unknown & truth)
    truth = (np.abs(a) > 0) | (np.abs(b) > 0)
    return Factor.from_logical(truth, unknown & ~truth)


@function("! as.logical", "x")
def _truth(site: Site, x: Argument) -> Value:
    numbers = x.numbers()
    return Factor.from_logical((numbers == 0) == (site.name == "!"), np.isnan(numbers))


@function("is.na", "x")
def _is_na(site: Site, x: Argument) -> Value:
    return Factor.from_logical(is_missing(x.value if isinstance(x.value, Factor) else x.numbers()))


@function("%in%", "x table")
def _is_in(site: Site, x: Argument, table: Argument) -> Value:
    if _is_categorical(x.value) or _is_categorical(table.value):
        return Factor.from_logical(x.factor().codes_in(table.factor().levels) >= 0)
    return Factor.from_logical(np.isin(x.numbers(), table.numbers()))


@function(":", "from to")
def _colon(site: Site, start: Argument, stop: Argument) -> Value:
    return _sequence(site, start, stop, None, None)


@function("seq", "from to by? length.out?")
def _sequence(site: Site, start: Argument, stop: Argument, by: Argument | None, count: Argument | None) -> Value:
    first, last = start.number(), stop.number()
    step = math.copysign(1, last - first) if by is None else by.number()
    if step == 0 or (last - first) * step < 0 or (by is not None and count is not None):
        site.fail("the step does not lead from the first value to the last")
    size = (last - first) / step + 1 + 1e-10 if count is None else count.whole(1)
    refuse_past(MAX_SEQUENCE, size, f"The length of {site.call.text}", "Use a shorter sequence.")
    return first + step * np.arange(int(size)) if count is None else np.linspace(first, last, int(size))


@function("c", "...")
def _combine(site: Site, parts: Dots) -> Value:
    size = sum(len(part.value) for _, part in parts)
    refuse_past(MAX_SEQUENCE, size, f"The length of {site.call.text[:80]}", "Use a shorter vector.")
    if any(_is_categorical(part.value) for _, part in parts):
        labels = [text for _, part in parts for text in part.labels()]
        return Factor.from_text(np.arange(len(labels)), labels)
    numbers = np.concatenate([part.numbers() for _, part in parts])
    if all(isinstance(part.value, Factor) for _, part in parts):
        return Factor.from_logical(numbers == 1, np.isnan(numbers))
    return numbers


@function("ifelse", "test yes no")
def _ifelse(site: Site, test: Argument, yes: Argument, no: Argument) -> Value:
    if _is_categorical(yes.value) or _is_categorical(no.value):
        first, second = yes.factor(), no.factor()
        if any(isinstance(side.value, Factor) and side.value.kind == "factor" for side in (yes, no)):
            site.fail("R would use a factor's codes and not its labels. Wrap it in as.character() or as.numeric()")
        labels = [*first.levels, *second.levels]
        condition, a, b = site.align(test.numbers(), first.codes, second.codes_in(labels))
        return Factor.from_text(np.where(np.isnan(condition), -1, np.where(condition != 0, a, b)), labels)
    condition, a, b = site.align(test.numbers(), yes.numbers(), no.numbers())
    chosen = np.where(np.isnan(condition), np.nan, np.where(condition != 0, a, b))
    if isinstance(yes.value, Factor) and isinstance(no.value, Factor):
        return Factor.from_logical(chosen == 1, np.isnan(chosen))
    return chosen


@function("pmin pmax", "... na.rm?")
def _parallel_extreme(site: Site, parts: Dots, skip_missing: Argument | None) -> Value:
    smaller, larger = (np.fmin, np.fmax) if flag(skip_missing) else (np.minimum, np.maximum)
    return reduce(smaller if site.name == "pmin" else larger, site.align(*(part.numbers() for _, part in parts)))


def observed(site: Site, numbers: np.ndarray) -> np.ndarray:
    """The values that a summary or a basis is learned from."""
    known = numbers[~np.isnan(numbers)]
    if not len(known) or np.isinf(known).any():
        site.fail("some values are infinite" if len(known) else "there are no values")
    return known


@function("mean median sd var sum range", "x na.rm?")
def _summary(site: Site, x: Argument, skip_missing: Argument | None) -> Value:
    if skip_missing is not None and not isinstance(skip_missing.value, Factor):
        site.fail("only one column can be summarised")
    return site.freeze(lambda: np.atleast_1d(_SUMMARIES[site.name](observed(site, x.numbers()))))


@function("min max", "... na.rm?")
def _extreme(site: Site, parts: Dots, skip_missing: Argument | None) -> Value:
    return _summary(site, Argument(np.concatenate([part.numbers() for _, part in parts]), site.call), None)


@function("quantile", "x probs na.rm?")
def _quantile(site: Site, x: Argument, probabilities: Argument, skip_missing: Argument | None) -> Value:
    shares = probabilities.finite()
    if shares.min() < 0 or shares.max() > 1:
        site.fail("the probabilities must be from 0 to 1")
    return site.freeze(lambda: np.quantile(observed(site, x.numbers()), shares))


@function("as.numeric as.double as.integer", "x", takes_any_text=True)
def _as_numeric(site: Site, x: Argument) -> Value:
    value = x.value
    if isinstance(value, Factor) and value.kind == "factor":
        return value.spread(np.arange(1, len(value.values) + 1))
    if isinstance(value, Factor) and value.kind == "text":
        if not all(map(is_number, value.levels)):
            check_not_numbers(x.source.text, value)
            site.fail(f"the text {next(text for text in value.levels if not is_number(text))!r} is not a number")
        numbers = value.spread([float(level) for level in value.levels])
    else:
        numbers = to_floats(x.numbers())
    return np.trunc(numbers) if site.name == "as.integer" else numbers


@function("cbind", "...")
def _cbind(site: Site, parts: Dots) -> Value:
    columns: list[np.ndarray] = []
    names: list[str] = []
    for name, part in parts:
        if isinstance(part.value, Basis):
            columns.extend(part.value.values.T)
            names.extend(part.value.names)
        else:
            columns.append(part.numbers())
            names.append(name or getattr(part.source, "name", ""))
    site.refuse_large(max(map(len, columns)), len(columns))
    return Basis(np.column_stack(site.align(*columns)), tuple(names))
