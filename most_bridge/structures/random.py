"""Random effects as a call gives them, and bound to the rows of a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import DataError, SpecError, refuse_past
from most_bridge.formula import Design, Frame, quote_name
from most_bridge.structures.base import one_sided
from most_bridge.structures.parameters import Link
from most_bridge.structures.random_classes import RandomStructure, pdBlocked, pdLogChol, pdSymm

__all__ = ["BoundRandom", "RandomStructure", "random_levels"]

MOST_COLUMNS = 300


def random_levels(random: Any) -> dict[str, RandomStructure]:
    """Any form of `random` as {group: structure}, outermost group first."""
    example = 'such as "~ time | id", "~ 1 | site/id" or {"id": mb.pdDiag("~ time")}'
    if isinstance(random, str) or (isinstance(random, RandomStructure) and not isinstance(random, pdBlocked)):
        formula = one_sided(random, "random", "~ 1 | id") if isinstance(random, str) else random.formula
        if not formula.groups:
            raise SpecError(f"random must name its groups, {example}.")
        inner = f"~{formula.rhs.text}"
        structure = pdLogChol(inner) if isinstance(random, str) else type(random)(random.value, inner)
        return {group.text: structure for group in formula.groups}
    if not isinstance(random, Mapping) or not random or not all(isinstance(group, str) for group in random):
        raise SpecError(f"random must be a formula or a dict, {example}, not {random!r}.")
    levels = {group: each if isinstance(each, RandomStructure) else pdLogChol(each) for group, each in random.items()}
    for group, structure in levels.items():
        if any(block.formula.groups for block in structure.blocks):
            raise SpecError(f"The key {group!r} names the group, so its formula must not have a bar.")
    return levels


class BoundRandom:
    """One level's random effects on the rows of a table. `columns` are standardised by `transform`."""

    def __init__(self, group: str, structure: RandomStructure, frame: Frame, contrasts: Any = None) -> None:
        self.group, self.blocks = group, structure.blocks
        fitted = [Design.fit(block.formula, frame, contrasts) for block in self.blocks]
        self.designs = [design for design, _ in fitted]
        self.column_names = [name for design in self.designs for name in design.names]
        size = len(self.column_names)
        refuse_past(MOST_COLUMNS, size, f"The number of random effects for each {group}", "Use a nested level instead.")
        self.transform = np.zeros((size, size))
        self.spans: list[tuple[slice, slice]] = []  # each block's columns and reported parameters
        labels: list[tuple[str, Link]] = []
        bases, first = [], 0
        for block, (design, matrix) in zip(self.blocks, fitted):
            if not matrix.size or not matrix.any(axis=0).all():
                raise DataError(f"The random effects {block.form} have no columns, or one that is all 0.")
            span = slice(first, first := first + matrix.shape[1])
            self.transform[span, span] = block.standardiser(matrix)
            basis = block.basis(matrix.shape[1])
            bases.append(np.zeros((len(basis), size, size)))
            bases[-1][:, span, span] = basis
            self.spans.append((span, slice(len(labels), len(labels) + len(basis))))
            labels += block.labels(design.names)
        self.basis = np.concatenate(bases).reshape(-1, size * size)
        self.columns = np.hstack([matrix for _, matrix in fitted]) @ self.transform
        shown = quote_name(group) if group in frame else group  # As a formula names it, and so as R does.
        self.names, self.links = [f"{shown}: {name}" for name, _ in labels], [link for _, link in labels]
        # The coordinates that scale a direction of their own, and that vanish on a boundary.
        self.diagonal = self.basis[:, :: size + 1].any(axis=1)

    @property
    def is_general(self) -> bool:
        """Several effects with any covariance, which no turn of the columns restricts."""
        return len(self.blocks) == 1 and isinstance(self.blocks[0], pdSymm) and len(self.transform) > 1

    def turn_to(self, covariance: Array) -> None:
        """Turn the standardised columns to this covariance's principal axes, the longest first."""
        axes = np.linalg.eigh(covariance)[1][:, ::-1]
        self.transform, self.columns = self.transform @ axes, self.columns @ axes

    def matrix(self, frame: Frame) -> Array:
        """The columns for new rows, as the formulas give them."""
        return np.hstack([design.matrix(frame) for design in self.designs])

    def factor(self, x: Array) -> Array:
        return (np.sinh(x) @ self.basis).reshape(self.transform.shape)

    def gradient(self, x: Array, by_factor: Array) -> Array:
        return np.cosh(x) * (self.basis @ by_factor.ravel())

    def covariance(self, x: Array, unit: float) -> Array:
        """The covariance of the effects of the formulas' own columns, when sigma is `unit`."""
        factor = self.transform @ self.factor(x) * unit
        return factor @ factor.T

    def natural(self, x: Array, unit: float) -> Array:
        covariance = self.covariance(x, unit)
        return np.concatenate(
            [block.natural(covariance[span, span]) for block, (span, _) in zip(self.blocks, self.spans)]
        )

    def working(self, natural: Array, unit: float) -> Array:
        sizes = [span.stop - span.start for span, _ in self.spans]
        covariances = [
            block.covariance(natural[own], size) for block, (_, own), size in zip(self.blocks, self.spans, sizes)
        ]
        return self.from_covariances([covariance / unit**2 for covariance in covariances])

    def from_covariances(self, covariances: Sequence[Array]) -> Array:
        inverses = [np.linalg.inv(self.transform[span, span]) for span, _ in self.spans]
        return self.from_standard([inverse @ each @ inverse.T for inverse, each in zip(inverses, covariances)])

    def from_standard(self, covariances: Sequence[Array]) -> Array:
        """Working parameters from each block's covariance on the standardised columns."""
        return np.arcsinh(np.concatenate([block.coordinates(each) for block, each in zip(self.blocks, covariances)]))

    def given_start(self) -> Array | None:
        if any(block.value is None for block in self.blocks):
            return None
        given = [np.atleast_2d(np.array(block.value, dtype=float)) for block in self.blocks]
        for matrix, block, (span, _) in zip(given, self.blocks, self.spans):
            if matrix.shape != (span.stop - span.start,) * 2 or (np.diag(matrix) < 0).any():
                raise SpecError(f"The value of {type(block).__name__} must be a covariance matrix for {block.form}.")
        return self.from_covariances(given)
