"""Reading a glmm's outcome from a table, and writing a simulated one back."""

from dataclasses import replace
from typing import Any

import numpy as np

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.errors import DataError, refuse_past
from most_bridge.formula import Call, Expression, Factor, Formula, Frame, Name
from most_bridge.likelihood.latent.families import Binomial, Family, Gaussian, NegativeBinomial, Poisson

LARGEST_COUNT = 1e9


def parts_of(response: Expression) -> tuple[Expression, ...]:
    """The successes and failures of `cbind(successes, failures)`, or else the response alone."""
    return tuple(response.arguments) if isinstance(response, Call) and response.function == "cbind" else (response,)


def read_outcome(family: str, response: Expression, frame: Frame) -> Family:
    parts = parts_of(response)
    if parts != (response,) and (family != "binomial" or len(parts) != 2):
        raise DataError(f'The outcome {response.text} must be one column, or two with family="binomial".')
    if family == "gaussian":
        return Gaussian(frame.numeric(response))
    if family != "binomial":
        return (Poisson if family == "poisson" else NegativeBinomial)(_counts(response, frame))
    if len(parts) == 2:
        successes, failures = (_counts(part, frame) for part in parts)
        _require(successes + failures > 0, response, frame, "has no trials", "Drop such rows.")
        return Binomial(successes, successes + failures)
    value = frame.evaluate(response)
    if isinstance(value, Factor) and value.kind != "logical":
        if len(value.levels) > 2:
            raise DataError(f"{response.text} has {len(value.levels)} levels, not 2. Merge some, or use orm or most.")
        _require(value.codes >= 0, response, frame, "is undefined", "Correct or drop such rows.")
        return Binomial(value.codes.astype(float), np.ones(len(frame)))
    y = frame.numeric(response)
    _require(
        (y == 0) | (y == 1), response, frame, "is neither 0 nor 1", "For counts, write cbind(successes, failures)."
    )
    return Binomial(y, np.ones(len(y)))


def _counts(expression: Expression, frame: Frame) -> Array:
    given = frame.numeric(expression)
    counts = np.rint(given)
    whole = (counts >= 0) & (np.abs(given - counts) <= 1e-9 * np.minimum(np.maximum(counts, np.abs(given).max()), 100))
    _require(whole, expression, frame, "is not a count", "For rates, model the count and add offset(log(exposure)).")
    refuse_past(LARGEST_COUNT, counts.max(), f"The largest {expression.text}", 'Model its log, with family="gaussian".')
    return counts


def _require(holds: Mask, expression: Expression, frame: Frame, fault: str, remedy: str) -> None:
    if not holds.all():
        raise DataError(f"{expression.text} {fault} {frame.describe_row(int(holds.argmin()), expression)}. {remedy}")


def with_outcome(source: Frame, rows: Indices, response: Expression, family: Family, drawn: Array) -> Frame:
    """The table with `drawn` as the outcome of `rows`, and none in the other rows.

    A part of the response that is not a plain column, and does not follow from one, gets a column named by its text.
    """
    parts = parts_of(response)
    values = [drawn, family.trials - drawn] if isinstance(family, Binomial) else [drawn]
    for part, value in sorted(zip(parts, values), key=lambda pair: not isinstance(pair[0], Name)):
        if not isinstance(part, Name) and len(parts) == 2 and np.array_equal(source.take(rows).numeric(part), value):
            continue
        column: Any = np.full(len(source), np.nan)
        column[rows] = value
        if isinstance(part, Name) and isinstance(factor := source.take(rows).column(part.name), Factor):
            column = factor.with_codes(np.nan_to_num(column, nan=-1).astype(np.intp))
        source = source.assign({part.name if isinstance(part, Name) else part.text: column})
    return source


def formula_for_simulated(formula: Formula, table: Any) -> str:
    """The formula that reads the outcome of a table from `with_outcome`."""
    assert formula.response is not None
    parts = [
        Name(part.text) if not isinstance(part, Name) and part.text in table else part
        for part in parts_of(formula.response)
    ]
    return replace(formula, response=parts[0] if len(parts) == 1 else Call("cbind", parts)).text
