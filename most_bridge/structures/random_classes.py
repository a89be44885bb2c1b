"""Covariance structures of random effects.

Each is `F F'` for a factor `F = sum(sinh(x_k) B_k)` with fixed matrices `B_k`, on standardised columns and relative to
sigma. A standard deviation of 0 or a correlation of 1 is then an ordinary point, and large ones are on a log scale.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import DataError, SpecError, refuse_past
from most_bridge.formula import Formula
from most_bridge.structures.base import Structure, lower_root, numbers, one_sided
from most_bridge.structures.parameters import CORRELATION, LOG, Link

MOST_CORRELATED_COLUMNS = 40


class RandomStructure(Structure):
    """As in R, the formula may come first, or follow as `form` a starting covariance matrix relative to sigma^2."""

    value: Any
    form: str

    def __init__(self, value: Any = None, form: str | None = None) -> None:
        if form is None:
            value, form = None, value
        if value is not None:
            numbers(value, "value")
        super().__init__(value=value, form=one_sided(form, f"The form of {type(self).__name__}", "~ time").text)

    def __repr__(self) -> str:
        return f"mb.{type(self).__name__}({self.form!r})" if self.value is None else super().__repr__()

    @property
    def blocks(self) -> tuple["RandomStructure", ...]:
        return (self,)

    @property
    def formula(self) -> Formula:
        return Formula.parse(self.form)

    def standardiser(self, columns: Array) -> Array:
        """A matrix that takes the columns to order 1 and leaves the structure's form as it is."""
        return np.eye(columns.shape[1]) / np.sqrt((columns**2).sum(axis=1).mean())

    def basis(self, size: int) -> Array:
        raise NotImplementedError

    def coordinates(self, covariance: Array) -> Array:
        """The multiples of `basis` whose factor gives this covariance."""
        raise NotImplementedError

    def labels(self, columns: Sequence[str]) -> list[tuple[str, Link]]:
        raise NotImplementedError

    def natural(self, covariance: Array) -> Array:
        """The standard deviations and correlations in `labels`."""
        raise NotImplementedError

    def covariance(self, natural: Array, size: int) -> Array:
        raise NotImplementedError


class pdSymm(RandomStructure):
    """Any covariance matrix."""

    def standardiser(self, columns: Array) -> Array:
        refuse_past(MOST_CORRELATED_COLUMNS, columns.shape[1], "The number of correlated random effects", "Use pdDiag.")
        if columns.shape[1] == 1:
            return super().standardiser(columns)
        root = np.linalg.qr(columns, mode="r")
        if len(root) < root.shape[1] or (np.abs(np.diag(root)) < 1e-11 * np.linalg.norm(root, axis=0)).any():
            raise DataError(f"The random effects {self.form} have collinear columns. Remove one.")
        return np.linalg.inv(root * np.sign(np.diag(root))[:, None]) * np.sqrt(len(columns))

    def basis(self, size: int) -> Array:
        cells = [(row, column) for row in range(size) for column in range(row + 1)]
        basis = np.zeros((len(cells), size, size))
        for matrix, cell in zip(basis, cells):
            matrix[cell] = 1.0
        return basis

    def coordinates(self, covariance: Array) -> Array:
        return lower_root(covariance)[np.tri(len(covariance), dtype=bool)]

    def labels(self, columns: Sequence[str]) -> list[tuple[str, Link]]:
        pairs = [f"cor({first},{second})" for at, first in enumerate(columns) for second in columns[at + 1 :]]
        return [(f"sd({column})", LOG) for column in columns] + [(pair, CORRELATION) for pair in pairs]

    def natural(self, covariance: Array) -> Array:
        sd = np.sqrt(covariance.diagonal())
        if len(sd) == 1:
            return sd
        with np.errstate(invalid="ignore"):
            correlations = (covariance / np.outer(sd, sd))[~np.tri(len(sd), dtype=bool)]
        return np.concatenate([sd, np.where(np.abs(correlations) > 1 - 1e-14, np.sign(correlations), correlations)])

    def covariance(self, natural: Array, size: int) -> Array:
        upper = np.zeros((size, size))
        upper[np.triu_indices(size, 1)] = np.nan_to_num(natural[size:])
        return (np.eye(size) + upper + upper.T) * np.outer(natural[:size], natural[:size])


class pdLogChol(pdSymm):
    """Any covariance matrix; the default. In R it differs from pdSymm only in how it is optimised."""


class pdNatural(pdSymm):
    """Any covariance matrix. In R it differs from pdSymm only in how it is optimised."""


class pdDiag(RandomStructure):
    """Independent effects, each with its own variance."""

    def standardiser(self, columns: Array) -> Array:
        return np.diag(1 / np.sqrt((columns**2).mean(axis=0)))

    def basis(self, size: int) -> Array:
        return np.eye(size)[:, :, None] * np.eye(size)

    def coordinates(self, covariance: Array) -> Array:
        return np.sqrt(np.diag(covariance))

    def labels(self, columns: Sequence[str]) -> list[tuple[str, Link]]:
        return [(f"sd({column})", LOG) for column in columns]

    def natural(self, covariance: Array) -> Array:
        return self.coordinates(covariance)

    def covariance(self, natural: Array, size: int) -> Array:
        return np.diag(natural**2)


class pdIdent(RandomStructure):
    """Independent effects with one variance."""

    def basis(self, size: int) -> Array:
        return np.eye(size)[None]

    def coordinates(self, covariance: Array) -> Array:
        return np.sqrt([np.diag(covariance).mean()])

    def labels(self, columns: Sequence[str]) -> list[tuple[str, Link]]:
        return [(f"sd({columns[0] if len(columns) == 1 else self.formula.rhs.text})", LOG)]

    def natural(self, covariance: Array) -> Array:
        return self.coordinates(covariance)

    def covariance(self, natural: Array, size: int) -> Array:
        return np.eye(size) * natural[0] ** 2


class pdCompSymm(RandomStructure):
    """Effects with one variance and one correlation."""

    def basis(self, size: int) -> Array:
        if size < 2:
            raise SpecError(f"pdCompSymm needs two columns or more, and {self.form} has one. Use pdIdent.")
        mean = np.full((size, size), 1 / size)
        return np.array([np.eye(size) - mean, mean])

    def coordinates(self, covariance: Array) -> Array:
        along_mean = covariance.sum() / len(covariance)
        return np.sqrt(np.maximum([(np.trace(covariance) - along_mean) / (len(covariance) - 1), along_mean], 0))

    def labels(self, columns: Sequence[str]) -> list[tuple[str, Link]]:
        text = self.formula.rhs.text
        return [(f"sd({text})", LOG), (f"cor({text})", Link(-1 / (len(columns) - 1), 1.0))]

    def natural(self, covariance: Array) -> Array:
        lowest = -1 / (len(covariance) - 1)
        with np.errstate(invalid="ignore"):
            shared = covariance[0, 1] / covariance[0, 0]
        return np.array(
            [np.sqrt(covariance[0, 0]), 1.0 if shared > 1 - 1e-14 else lowest if shared < lowest + 1e-14 else shared]
        )

    def covariance(self, natural: Array, size: int) -> Array:
        shared = np.nan_to_num(natural[1])
        return (np.eye(size) * (1 - shared) + shared) * natural[0] ** 2


class pdBlocked(RandomStructure):
    """Independent blocks. A block is a structure, or a formula that takes the class named by `pdClass`."""

    def __init__(self, value: Sequence[Any], pdClass: str | Sequence[str] = "pdSymm") -> None:
        if not isinstance(value, list | tuple) or not value:
            example = '[pdIdent("~ 1"), pdIdent("~ variety - 1")]'
            raise SpecError(f"pdBlocked takes a list of blocks, such as {example}, not {value!r:.60}.")
        classes = {kind.__name__: kind for kind in (pdSymm, pdLogChol, pdNatural, pdDiag, pdIdent, pdCompSymm)}
        names: list[Any] = [pdClass] * len(value) if not isinstance(pdClass, list | tuple) else list(pdClass)
        if len(names) != len(value) or not all(isinstance(name, str) and name in classes for name in names):
            raise SpecError(f"pdClass must be one of {', '.join(classes)}, or a list with one for each block.")
        parts = [part if isinstance(part, RandomStructure) else classes[name](part) for part, name in zip(value, names)]
        Structure.__init__(self, value=[block for part in parts for block in part.blocks])

    def __repr__(self) -> str:
        return f"mb.pdBlocked({list(self.value)!r})"

    @property
    def blocks(self) -> tuple[RandomStructure, ...]:
        return self.value
