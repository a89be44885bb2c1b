"""The repair of correlation matrices that are not positive definite. The batch is the last axis."""

import numpy as np

from most_bridge.arrays import Array

SMALLEST_EIGENVALUE = 1e-6


def might_need_repair(inverse_factors: Array) -> bool:
    """No eigenvalue of `R` is below `1 / trace(R^-1)`, which spares nearly every eigendecomposition."""
    return bool(np.einsum("ijb,ijb->b", inverse_factors, inverse_factors).max() * SMALLEST_EIGENVALUE >= 1)


def needs_repair(matrices: Array) -> bool:
    return bool(np.linalg.eigvalsh(matrices.T)[:, 0].min() <= SMALLEST_EIGENVALUE)


class Repair:
    """Raises small eigenvalues, rebuilds each matrix and rescales it to a unit diagonal."""

    def __init__(self, matrices: Array) -> None:
        self.values, self.vectors = np.linalg.eigh(matrices.T)
        self.raised = np.maximum(self.values, SMALLEST_EIGENVALUE)
        rebuilt = matrices.T + (self.vectors * (self.raised - self.values)[:, None]) @ self.vectors.mT
        scale = rebuilt.diagonal(axis1=1, axis2=2) ** -0.5
        self.scales = scale[:, :, None] * scale[:, None]
        self.matrices = (rebuilt * self.scales).T

    def pullback(self, adjoint: Array) -> Array:
        """A derivative with respect to the repaired matrices, as one with respect to the original ones."""
        rows = (adjoint * self.matrices).T.sum(axis=2)
        rebuilt = (adjoint.T - rows[:, :, None] * np.eye(len(adjoint))) * self.scales
        # The derivative of a function of the eigenvalues is their divided differences, in the eigenvectors' basis.
        kept = self.values > SMALLEST_EIGENVALUE
        mixed = kept[:, :, None] != kept[:, None]
        gaps = np.where(mixed, self.values[:, :, None] - self.values[:, None], 1.0)
        quotients = np.where(mixed, (self.raised[:, :, None] - self.raised[:, None]) / gaps, kept[:, :, None])
        return (self.vectors @ (quotients * (self.vectors.mT @ rebuilt @ self.vectors)) @ self.vectors.mT).T
