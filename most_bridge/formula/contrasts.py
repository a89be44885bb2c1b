"""R's codings of a factor's levels."""

from typing import Any, NamedTuple

import numpy as np

from most_bridge.errors import DataError, SpecError
from most_bridge.formula.factor import Factor, list_levels

CONTRASTS = ("contr.treatment", "contr.sum", "contr.helmert", "contr.poly", "contr.SAS")
_MAX_POLYNOMIAL_LEVELS = 95  # R's limit


class Contrast(NamedTuple):
    """One row for each level. `name` is R's, or None for a matrix that the caller gave."""

    matrix: np.ndarray
    suffixes: tuple[str, ...]
    name: str | None = None

    def first(self, count: int) -> "Contrast":
        return Contrast(self.matrix[:, :count], self.suffixes[:count])


def contrast_name(word: str) -> str | None:
    """R's full name for "sum" or "contr.sum"."""
    name = word if word.startswith("contr.") else f"contr.{word}"
    return name if name in CONTRASTS else None


def orthogonal_polynomials(x: np.ndarray, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """The orthonormal polynomials of degrees 0 to `degree` at `x`, as rows, and the recurrence that makes them."""
    rows = np.empty((degree + 1, len(x)))
    recurrence = np.zeros((degree + 1, degree + 1))
    recurrence[0, 0] = np.sqrt(len(x))
    rows[0] = 1 / recurrence[0, 0]
    for k in range(1, degree + 1):
        row = x * rows[k - 1]
        for _ in range(2):  # the second pass removes the first one's rounding error
            overlap = rows[:k] @ row
            row -= overlap @ rows[:k]
            recurrence[k, :k] += overlap
        recurrence[k, k] = np.sqrt(row @ row)
        rows[k] = row / recurrence[k, k]
    return rows, recurrence


def require_two_levels(factor: Factor, variable: str) -> None:
    if len(factor.values) < 2:
        found = f"only the level {list_levels(factor.levels)}" if len(factor.values) else "no levels"
        raise DataError(f"{variable} has {found} in the rows used, so it has no effect to estimate. Drop the term.")


def make_contrast(choice: Any, factor: Factor, variable: str) -> Contrast:
    """`choice` is None for R's default, a name, a matrix, or a matrix with its columns' names."""
    require_two_levels(factor, variable)
    if choice is None:
        choice = "contr.poly" if factor.ordered else "contr.treatment"
    if not isinstance(choice, str):
        return _from_matrix(choice, factor.levels, variable)
    name, levels, count = contrast_name(choice), factor.levels, len(factor.values)
    if name == "contr.treatment":
        return Contrast(np.eye(count, count - 1, -1), levels[1:], name)
    if name == "contr.SAS":
        return Contrast(np.eye(count, count - 1), levels[:-1], name)
    numbers = tuple(map(str, range(1, count)))
    if name == "contr.sum":
        return Contrast(np.vstack([np.eye(count - 1), -np.ones(count - 1)]), numbers, name)
    if name == "contr.helmert":
        matrix = np.eye(count, count - 1, -1) * np.arange(1, count) - np.triu(np.ones((count, count - 1)))
        return Contrast(matrix, numbers, name)
    if name is None:
        raise SpecError(f"The contrast of {variable} must be {', '.join(CONTRASTS)} or a matrix, not {choice!r}.")
    if count > _MAX_POLYNOMIAL_LEVELS:
        raise DataError(
            f"{variable} has {count} ordered levels, too many for polynomial contrasts. "
            "Make it unordered, or use it as a number."
        )
    rows, _ = orthogonal_polynomials(np.arange(count) - (count - 1) / 2, count - 1)
    return Contrast(rows[1:].T, (".L", ".Q", ".C", *(f"^{k}" for k in numbers[3:]))[: count - 1], name)


def _from_matrix(given: Any, levels: tuple[str, ...], variable: str) -> Contrast:
    names = getattr(given, "columns", None)
    if isinstance(given, tuple) and len(given) == 2 and isinstance(given[0], np.ndarray) and given[0].ndim == 2:
        given, names = given
    elif names is not None and sorted(map(str, given.index)) == sorted(levels):
        given = given.rename(index=str).loc[list(levels)]
    wanted = (
        f"The contrast matrix of {variable} must hold finite numbers, with a row for each of its {len(levels)} levels "
        f"({list_levels(levels)}) and fewer columns than rows."
    )
    try:
        matrix = np.array(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise SpecError(wanted) from error
    if matrix.ndim == 1:
        matrix = matrix[:, None]
    if matrix.ndim != 2 or not 0 < matrix.shape[1] < len(matrix) == len(levels) or not np.isfinite(matrix).all():
        raise SpecError(wanted)
    if names is None or not any(names):
        names = range(1, matrix.shape[1] + 1)
    return Contrast(matrix, tuple(map(str, names)))
