"""From a table to the rows of a cumulative-link model, and from its working parameters to the reported ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtrs

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError, SpecError, refuse_past
from most_bridge.formula import Design, Expression, Factor, Formula, Frame
from most_bridge.formula.factor import label, list_levels
from most_bridge.likelihood.ordinal.rows import PART, Rows, compress
from most_bridge.models.ordinal.arguments import ordered_levels

MOST_COEFFICIENTS = 2000
MOST_PARTIAL = 500
# A probability may be this far below 0 by rounding alone.
ROUNDING = 1e-9
# A column is sparse if at most this share of it is not 0, and sparse products pay from this many such columns.
SPARSE_SHARE, MANY_SPARSE = 0.05, 60


@dataclass(frozen=True)
class Outcome:
    """The response as ordered levels."""

    name: str
    factor: Factor

    @classmethod
    def of(cls, response: Expression, factor: Factor, levels: Sequence[Any] | None) -> "Outcome":
        name = getattr(response, "name", response.text)
        if factor.codes.min() == factor.codes.max():
            only = factor.levels[factor.codes[0]]
            raise DataError(f"{name} is {only} in every row used. An ordinal model needs two levels or more.")
        return cls(name, ordered_levels(factor, name, levels))

    @property
    def codes(self) -> Indices:
        return self.factor.codes

    @property
    def values(self) -> Array:
        return self.factor.values

    @property
    def levels(self) -> tuple[str, ...]:
        return self.factor.levels

    @property
    def size(self) -> int:
        return len(self.factor.values)

    def intercept_names(self) -> list[str]:
        values = self.values[1:]
        if values.dtype.kind != "f" or len(values) < 100:
            return [f"y>={level}" for level in self.levels[1:]]
        # One call formats them all; R differs from %g only where it turns to scientific notation.
        names = ("y>=%.15g " * len(values) % tuple(values.tolist())).split()
        for at in np.flatnonzero((np.abs(values) < 1e-3) | (np.abs(values) >= 1e5)).tolist():
            names[at] = f"y>={label(values[at])}"
        return names

    def intercept_of(self, level: Any) -> int:
        """The position of the intercept for `y >= level`."""
        text = label(level)
        if text not in self.levels:
            raise SpecError(f"constraint names {level!r}, but {self.name} has the levels {list_levels(self.levels)}.")
        if text == self.levels[0]:
            raise SpecError(
                f"constraint names {level!r}, the lowest level, and y >= {text} is certain. To give that level an "
                f"effect of its own, name the next one, {self.levels[1]!r}."
            )
        return self.levels.index(text) - 1


class Predictors:
    """The main terms, and the terms whose effect differs by level.

    Partial coefficient m adds `Z[:, m] * gamma[m] * pattern[j, m]` to the argument of intercept j.
    """

    design: Design
    names: list[str]
    outcome: Outcome
    pattern: Array
    sources: Indices
    partial_design: Design | None = None

    @classmethod
    def fit(
        cls, formula: Any, partial: Any, constraint: Any, frame: Frame, outcome: Outcome, contrasts: Any
    ) -> tuple["Predictors", Array, Array, Array | None]:
        self = cls()
        self.design, matrix = Design.fit(formula, frame, contrasts, intercept=True, most_coefficients=MOST_COEFFICIENTS)
        self.names = list(self.design.names[1:])
        self.outcome = Outcome(outcome.name, outcome.factor.with_codes(outcome.codes[:0]))
        self.pattern, self.sources = np.empty((outcome.size - 1, 0)), np.empty(0, dtype=np.intp)
        partial_matrix = matrix[:, :0]
        if partial is not None:
            partial = Formula.parse(partial)
            self.partial_design, partial_matrix = Design.fit(partial, frame, contrasts, intercept=True)
            if partial_matrix.shape[1] == 1:
                raise SpecError(f'partial must name terms, such as "~ tx", not "{partial.text}".')
            if self.partial_design.offset(frame) is not None:
                raise SpecError("An offset cannot differ by level. Move it from partial to the model's formula.")
            whitener(partial_matrix[:, 1:].T.copy(), list(self.partial_design.names[1:]))
            self._lay_out(self.partial_design.names, constraint)
        return self, matrix[:, 1:], partial_matrix[:, self.sources], self.design.offset(frame)

    def _lay_out(self, columns: tuple[str, ...], constraint: Any) -> None:
        """One coefficient for each column and pattern. A column that is also a main term has one pattern to spare."""
        k, main = len(self.pattern), set(self.names)
        if isinstance(constraint, dict):
            shared = np.zeros((k, 1))
            shared[[self.outcome.intercept_of(level) for level in constraint], 0] = list(constraint.values())
            patterns, endings, spans_all = shared, ["f(y)"], np.ptp(shared) == 0
        else:
            chosen = range(k) if constraint is None else sorted({*map(self.outcome.intercept_of, constraint)})
            remedy = "Give a constraint, such as the levels at which the effect differs."
            refuse_past(MOST_PARTIAL, len(chosen) * (len(columns) - 1), "The number of partial coefficients", remedy)
            patterns = (np.arange(k)[:, None] == np.array(chosen)).astype(float)
            endings, spans_all = [f"y>={self.outcome.levels[at + 1]}" for at in chosen], len(chosen) == k
        pairs = [
            (source, at)
            for source, column in list(enumerate(columns))[1:]
            for at in range(int(spans_all and column in main), len(endings))
        ]
        if not pairs:
            raise SpecError(
                "The partial terms would have the same effect at every level, which the main terms already give them. "
                "The outcome needs three levels, and a constraint must differ between them."
            )
        self.sources, self.pattern = np.array([source for source, _ in pairs]), patterns[:, [at for _, at in pairs]]
        self.names += [f"{columns[source]}:{endings[at]}" for source, at in pairs]

    @property
    def variables(self) -> tuple[str, ...]:
        extra = () if self.partial_design is None else self.partial_design.columns
        return tuple(dict.fromkeys((*self.design.columns, *extra)))

    def matrices(self, frame: Frame) -> tuple[Array, Array, Array | None]:
        """X without an intercept, Z and the offset. A row with an empty cell has NaNs."""
        matrix = self.design.matrix(frame)
        partial = matrix if self.partial_design is None else self.partial_design.matrix(frame)
        return matrix[:, 1:], partial[:, self.sources], self.design.offset(frame)

    def cuts(self, intercepts: Array, gamma: Array, partial: Array, labels: Any = None) -> Array:
        """The intercepts with the partial terms added, for each row of `partial`; one row if there are none."""
        if not len(gamma):
            return intercepts[None]
        cuts = intercepts + (partial * gamma) @ self.pattern.T
        crossed = np.diff(cuts, axis=1) > ROUNDING
        if crossed.any():
            row, at = np.argwhere(crossed)[0]
            assert self.partial_design is not None
            values = {self.partial_design.names[source]: value for source, value in zip(self.sources, partial[row])}
            where = ", ".join(f"{name} = {value:.6g}" for name, value in values.items())
            raise DataError(
                f"The partial odds give {self.outcome.name} = {self.outcome.levels[at + 1]} a negative probability "
                f"where {where}{'' if labels is None else f' (the row with index {labels[row]})'}. Constrain the "
                "partial terms, use fewer of them, or merge that level with a neighbour."
            )
        return cuts


def whitener(columns: Array, names: list[str]) -> tuple[Array, Array, Array]:
    """What centring takes from each new column, the matrix that makes them orthonormal, and those, in place."""
    count = columns.shape[1]
    with np.errstate(all="ignore"):
        centre = columns.mean(axis=1)
        centred = np.subtract(columns, centre[:, None], out=columns)
        gram = centred @ centred.T / count
    spread = np.sqrt(gram.diagonal())
    for name, mean, sd, line in zip(names, centre, spread, centred):
        if not np.isfinite(sd):
            raise DataError(f"{name} is too large to square. Rescale it.")
        if sd < 1e-140 and line.any() and abs(mean) < 1e-120:
            raise DataError(f"{name} is too small to square. Rescale it.")
        if sd <= 1e-14 * abs(mean):
            raise DataError(f"{name} is constant in the rows used, so it is confounded with the intercepts. Remove it.")
    correlation = gram / np.outer(spread, spread)
    try:
        root = np.linalg.cholesky(correlation).T
    except np.linalg.LinAlgError:
        root = np.zeros_like(correlation)
    if len(names) and root.diagonal().min() < 1e-4:
        # Cross-products cannot tell nearly collinear from collinear.
        root = np.linalg.qr((centred / spread[:, None]).T, mode="r") / np.sqrt(count)
        size = np.append(np.abs(root.diagonal()), np.zeros(len(names) - len(root)))
        if size.min() < 1e-8:
            at = int(np.argmax(size < 1e-8))
            shares = np.linalg.solve(root[:at, :at], root[:at, at])
            others = ", ".join(name for name, share in zip(names, shares) if abs(share) > 1e-6)
            raise DataError(f"{names[at]} is collinear with {others} in the rows used. Remove one of them.")
    transform = np.linalg.inv(root) / spread[:, None]
    for start in range(0, count, PART):
        centred[:, start : start + PART] = transform.T @ centred[:, start : start + PART]
    return centre @ transform, transform, centred


def sparse_whitener(columns: Array) -> tuple[Array, Array, Array, int] | None:
    """As `whitener`, but sparse columns are only scaled, and come first. Also returns their number.

    None if they are few, or if the columns are so nearly collinear that all need whitening.
    """
    count = columns.shape[1]
    if len(columns) < MANY_SPARSE:
        return None
    thin = (columns != 0).sum(axis=1, dtype=np.int32) <= SPARSE_SHARE * count
    if (sparse := int(thin.sum())) < MANY_SPARSE:
        return None
    order = np.argsort(~thin, kind="stable")
    columns = columns[order]
    matrix, dense = compress(columns[:sparse]), columns[sparse:]
    with np.errstate(all="ignore"):
        centre = np.append(matrix.sum(axis=1) / count, dense.mean(axis=1))
        dense -= centre[sparse:, None]
        own, cross = (
            (matrix @ matrix.T).toarray() - count * np.outer(centre[:sparse], centre[:sparse]),
            matrix @ dense.T,
        )
        gram = np.block([[own, cross], [cross.T, dense @ dense.T]]) / count
        spread = np.sqrt(gram.diagonal())
        root, failed = dpotrf(gram / np.outer(spread, spread))
    if failed or not (root.diagonal().min() > 1e-3 and (spread > 1e-14 * np.abs(centre) + 1e-140).all()):
        return None
    transform = np.eye(len(order))
    transform[:, sparse:] = dtrtrs(root, transform[:, sparse:])[0]
    transform /= spread[:, None]
    on_sparse, on_dense = np.split(transform[:, sparse:].T, [sparse], axis=1)
    dense[:] = on_sparse @ matrix - (on_sparse @ centre[:sparse])[:, None] + on_dense @ dense
    columns[:sparse] /= spread[:sparse, None]
    means = np.append(np.zeros(sparse), centre @ transform[:, sparse:])
    return means, transform[np.argsort(order)], columns, sparse


class Scaling:
    """The working parameters belong to centred, orthonormal columns, so that no result depends on units or origins.

    A large factor's columns are only scaled, which keeps them sparse.

    coefficients = transform @ working;  intercepts = working - shift @ (working coefficients) - mean offset
    """

    def __init__(self, predictors: Predictors, matrix: Array, partial: Array, offset: Array | None) -> None:
        pattern, main = predictors.pattern, matrix.shape[1]
        whitened = sparse_whitener(matrix.T) or (*whitener(matrix.T, predictors.names[:main]), 0)
        shift, transform, self._columns, self._sparse = whitened
        self.mean_offset = 0.0 if offset is None else float(offset.mean())
        self._offset = None if offset is None else offset - self.mean_offset
        self.transform, self.shift = transform, shift[None]
        self._partial, self._pattern = partial.T, pattern
        if pattern.shape[1]:
            middle, scale = partial.mean(axis=0), 1 / (partial.std(axis=0) * np.abs(pattern).max(axis=0))
            self.transform = np.diag(np.append(np.zeros(main), scale))
            self.transform[:main, :main] = transform
            self.shift = np.hstack([self.shift.repeat(len(pattern), axis=0), pattern * middle * scale])
            self._partial = ((partial - middle) * scale).T

    def rows(self, level: Indices, weights: Array | None) -> Rows:
        """Called once: the columns are handed over."""
        columns, gap_columns, k = self._columns, self._partial, len(self._pattern)
        if len(gap_columns):
            # The ends of the scale have one argument only, which then serves for both.
            upper, lower = (self._pattern.T[:, np.clip(at, 0, k - 1)] for at in (level - 1, level))
            columns, gap_columns = np.vstack([columns, gap_columns * lower]), gap_columns * (upper - lower)
        rows = Rows(k, level, columns, np.array(gap_columns), self._offset, weights, self._sparse)
        del self._columns, self._partial, self._offset
        return rows

    def directions(self, working: Array) -> Array:
        """Changes in the reported parameters for changes in the working ones, which run down the first axis."""
        k, size = len(self._pattern), len(self._pattern) + len(self.transform)
        coefficients = working[k:size]
        return np.concatenate([working[:k] - self.shift @ coefficients, self.transform @ coefficients, working[size:]])

    def natural(self, x: Array) -> Array:
        theta = self.directions(x)
        theta[: len(self._pattern)] -= self.mean_offset
        return theta

    def working(self, theta: Array) -> Array:
        k, size = len(self._pattern), len(self._pattern) + len(self.transform)
        coefficients = np.linalg.solve(self.transform, theta[k:size])
        return np.concatenate([theta[:k] + self.shift @ coefficients + self.mean_offset, coefficients, theta[size:]])
