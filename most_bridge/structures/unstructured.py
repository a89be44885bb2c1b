"""A free correlation for each pair of visits."""

from typing import Any

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.errors import SpecError, refuse_past
from most_bridge.formula import Formula, Frame
from most_bridge.inference.optimise import Box
from most_bridge.structures.base import lower_root
from most_bridge.structures.correlation import BoundCorrelation, Correlation, Hint, Pairs
from most_bridge.structures.parameters import FAR, Between
from most_bridge.structures.schedule import Schedule, refuse_ties

MOST_VISITS = 50


class corSymm(Correlation):
    """Any correlation matrix. Visits are told apart by label: numbers, text or a factor.

    `value` lists the correlations as R does, by rows of the upper triangle: (1,2), (1,3), ..., (2,3), ...
    """

    def locate(self, formula: Formula, frame: Frame) -> tuple[Array, tuple[str, ...] | None]:
        if len(formula.covariates) > 1:
            raise SpecError(f"corSymm takes one visit variable, but its form is {self.form}.")
        visits = frame.factor(formula.covariates[0])
        seen = np.bincount(visits.codes, minlength=len(visits.levels)) > 0
        labels = tuple(label for label, present in zip(visits.levels, seen) if present)
        return np.cumsum(seen, dtype=float)[visits.codes][:, None], labels

    def bind(self, schedule: Schedule) -> BoundCorrelation:
        remedy = "Bin the times into visits, or use a structure in continuous time, such as corCAR1."
        refuse_past(MOST_VISITS, schedule.times.max(), "The number of distinct visits in corSymm", remedy)
        refuse_ties(schedule, "corSymm")
        return BoundUnstructured(self, schedule)


class BoundUnstructured(BoundCorrelation):
    """The values are the correlations.

    The working parameters are, on Fisher's scale, each pair's correlation given the visits before both, so that any
    point is positive definite. When some pairs are held or never seen, they are the other pairs' own correlations.
    """

    def __init__(self, structure: corSymm, schedule: Schedule) -> None:
        self.schedule, self.visits = schedule, schedule.times.astype(np.intp) - 1
        self.size = size = int(self.visits.max()) + 1
        labels = schedule.levels or [str(visit + 1) for visit in range(size)]
        self.first, self.second = np.triu_indices(size, 1)
        self.index: Indices = np.zeros((size, size), dtype=np.intp)
        self.index[self.first, self.second] = self.index[self.second, self.first] = np.arange(len(self.first))
        parameters = [Between(f"cor({labels[i]},{labels[j]})") for i, j in zip(self.first, self.second)]
        if not parameters:
            raise SpecError(f"corSymm needs two visits or more, and {structure.form} has one.")
        self.names, self.links = [each.name for each in parameters], [each.link for each in parameters]
        self.given, self.held_values = structure.given_and_held(parameters)
        self.held, self.has_start = ~np.isnan(self.held_values), self.given is not None
        if self.given is not None and np.linalg.eigvalsh(self.square(self.given))[0] <= 0:
            raise SpecError("The value of corSymm is not a positive definite correlation matrix.")
        self.present = self.by_visit(np.ones(len(self.visits)))
        self.inestimable = ((self.present.T @ self.present)[self.first, self.second] == 0) & ~self.held
        self.free = ~self.held & ~self.inestimable
        self.direct = not self.free.all()
        self.box = Box(np.full(self.free.sum(), -FAR / 2), np.full(self.free.sum(), FAR / 2))

    def by_visit(self, values: Array) -> Array:
        """Values by row as (series, visits), with 0 for a visit that was missed."""
        table = np.zeros((len(self.schedule.starts), self.size))
        table[np.cumsum(~self.schedule.follows) - 1, self.visits] = values
        return table

    def square(self, values: Array) -> Array:
        matrix = values[self.index]
        np.fill_diagonal(matrix, 1.0)
        return matrix

    def _root(self, x: Array) -> tuple[Array, Array, Array]:
        """The Cholesky factor, the partial correlations, and what each row has left of its length at each column."""
        partials, shrinkage = np.eye(self.size), np.ones((self.size, self.size))
        partials[self.second, self.first], shrinkage[self.second, self.first + 1] = np.tanh(x), 1 / np.cosh(x)
        left = np.cumprod(shrinkage, axis=1)
        return partials * left, partials, left

    def natural(self, x: Array) -> Array:
        if self.direct:
            values = self.held_values.copy()
            values[self.free] = np.tanh(x)
            return values
        root = self._root(x)[0]
        return (root @ root.T)[self.first, self.second]

    def working(self, natural: Array) -> Array:
        if not self.direct:
            root = lower_root(self.square(natural), 1e-30)
            left = np.sqrt(np.cumsum(root[:, ::-1] ** 2, axis=1))[:, ::-1]
            return self.box.clip(np.arcsinh(root[self.second, self.first] / left[self.second, self.first + 1]))
        with np.errstate(divide="ignore"):
            return self.box.clip(np.arctanh(natural[self.free]))

    def expand(self, x: Array) -> tuple[Any, Array]:
        if self.direct:
            return self.natural(x), np.eye(len(self.free))[:, self.free] / np.cosh(x) ** 2
        root, partials, left = self._root(x)
        column, row, every = self.first, self.second, np.arange(len(x))
        # A parameter moves one row of the factor: its own entry, and those after it.
        moves = -partials[row, column][:, None] * root[row] * (np.arange(self.size) > column[:, None])
        moves[every, column] = left[row, column] / np.cosh(x) ** 2
        changes = moves @ root.T
        parameter, other = np.nonzero(np.arange(self.size) != row[:, None])
        jacobian = np.zeros((len(x), len(x)))
        jacobian[self.index[row[parameter], other], parameter] = changes[parameter, other]
        return (root @ root.T)[self.first, self.second], jacobian

    def starts(self, hint: Hint) -> list[Array]:
        near, far = min(max(hint.near, 0.0), 0.95), min(max(hint.far, 0.0), 0.9)
        decay = far + (1 - far) * max((near - far) / (1 - far), 0) ** (self.second - self.first)
        candidates = [decay, np.zeros(len(decay)), np.full(len(decay), 0.6)]
        if hint.residuals is not None:
            candidates.insert(0, self._pairwise(hint.residuals, decay))
        return [self.working(each) for each in ([] if self.given is None else [self.given]) + candidates]

    def _pairwise(self, residuals: Array, target: Array) -> Array:
        """Each pair's correlation among the series that have both, shrunk until all are positive definite."""
        table = self.by_visit(residuals)
        squares = (table**2).T @ self.present
        found = (table.T @ table / (np.sqrt(squares * squares.T) + 1e-300))[self.first, self.second]
        counts = (self.present.T @ self.present)[self.first, self.second]
        found = target + (found - target) * counts / (counts + 1)
        floor = 0.02 * np.linalg.eigvalsh(self.square(target))[0]
        while np.linalg.eigvalsh(self.square(found))[0] < floor:
            found = target + 0.8 * (found - target)
        return found

    def pairs(self, first: Array, second: Array) -> Pairs:
        return (self.index[first[..., 0].astype(np.intp) - 1, second[..., 0].astype(np.intp) - 1],)

    def evaluate(self, values: Any, pairs: Pairs) -> Array:
        return values.take(pairs[0])

    def pullback(self, values: Any, pairs: Pairs, adjoint: Array) -> Array:
        return np.bincount(pairs[0].ravel(), adjoint.ravel(), len(values))

    def notes(self, x: Array) -> list[str]:
        unseen = [name for name, lost in zip(self.names, ~self.held & ~self.free) if lost]
        return [f"Not estimable, as no subject has both visits: {', '.join(unseen)}."] if unseen else []
