"""Which of the caller's columns a model reads. Only these go to R, into R code, or into a golden's hashes."""

from collections.abc import Iterator, Mapping
from typing import Any

from most_bridge.errors import FormulaError
from most_bridge.formula import Formula, Frame, parse_expression
from most_bridge.structures.base import Structure

# Arguments whose text is a choice or a label, though a column may happen to have the same name.
_NOT_COLUMNS = frozenset(
    ("method", "family", "link", "metric", "outliers", "absorbing", "levels", "fixed", "contrasts", "functions")
)


def used_frame(fit: Any) -> Frame:
    """Every row of the columns that the fit's arguments name, alone or in a formula."""
    arguments = {name: value for name, value in fit.spec.arguments().items() if name not in _NOT_COLUMNS}
    if fit.spec.model in ("gls", "lme"):
        arguments["formula"] = fit.design.formula  # parsed already
    if "~" not in str(arguments.get("loading")):
        arguments.pop("loading", None)
    arguments.pop("volatility", None)
    # In a table of transitions, a window finds the times of the lags from the gaps.
    if arguments.pop("memory", None) and "previous" in arguments:
        arguments["memory"] = "gap"
    named = set(_names(list(arguments.values()), fit.frame))
    return fit.frame.select([name for name in fit.frame.names if name in named])


def _names(value: Any, frame: Frame) -> Iterator[str]:
    if isinstance(value, Structure):
        arguments = value.arguments()
        value = [arguments.get("form"), arguments.get("functions"), arguments.get("value")]
        value = [each for each in value if not isinstance(each, Mapping)]
    if isinstance(value, Mapping):
        value = [*value.keys(), *value.values()]
    if isinstance(value, list | tuple):
        for each in value:
            yield from _names(each, frame)
    elif isinstance(value, Formula):
        yield from value.variables
    elif isinstance(value, str) and value in frame:
        yield value
    elif isinstance(value, str):
        try:
            yield from parse_expression(value).variables
        except FormulaError:
            return
