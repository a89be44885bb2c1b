"""Cluster-robust covariances CR0, CR2 and CR3, with the degrees of freedom of Bell and McCaffrey (2002).

In coordinates where the model-based covariance is the identity, a cluster's share of the information has the same
nonzero eigenvalues as its block of the hat matrix: its leverages. All that is needed follows from those eigenpairs, so
no matrix has a side as long as the rows or the clusters.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.inference.hypotheses import Tests

# The power of 1 - leverage by which each method scales the residuals.
POWERS = {"empirical": 0.0, "bias-reduced": -0.5, "jackknife": -1.0}
CHUNK_CELLS = 2_000_000
MANY_COEFFICIENTS = 100
NEGLIGIBLE = 1e-6  # at most, as a share of the degrees of freedom


@dataclass(frozen=True)
class SandwichTests(Tests):
    model_root: Array  # of the model-based covariance
    axes: Array  # the clusters' eigenvectors as rows, cluster after cluster
    leverages: Array
    corrections: Array  # 0 where the leverage is 1
    starts: Indices
    residual_df: int

    def standard_df(self, rows: Array) -> Array:
        return np.array([self._df(row) for row in rows @ self.model_root])

    def _df(self, row: Array) -> float:
        """The variance is a quadratic form with the matrix `diag(own) - shared shared'`, clusters by clusters."""
        from scipy.sparse import csr_array

        along = self.axes @ row
        weights = along * self.corrections * self.leverages
        own = np.add.reduceat(weights * along * self.corrections, self.starts)
        shared = csr_array((weights, np.arange(len(weights)), np.append(self.starts, len(weights)))) @ self.axes
        lengths = np.einsum("ij,ij->i", shared, shared)
        trace = (own - lengths).sum() + (along[self.corrections == 0] ** 2).sum()
        squares = own @ (own - 2 * lengths) + _squared_products(shared, own, lengths)
        return float(trace**2 / max(squares, trace**2 / self.residual_df))


def _squared_products(shared: Array, own: Array, lengths: Array) -> float:
    """The sum of squares of `shared shared'`. A level of a large factor rests on a few clusters, and they suffice."""
    if shared.shape[1] >= MANY_COEFFICIENTS:
        # `diag(own) - shared shared'` is positive, which bounds what the lightest clusters add among themselves.
        order = np.argsort(own)
        heavy = order[own[order] * np.cumsum(lengths[order]) > NEGLIGIBLE * ((own - lengths) ** 2).sum()]
        if len(heavy) < shared.shape[1] / 2:
            products = (shared @ shared[heavy].T) ** 2
            return float(2 * products.sum() - products[heavy].sum())
    return float(((shared.T @ shared) ** 2).sum())


def sandwich(
    method: str, transform: Array, data: Array, solved: Array, clusters: Indices, describe: Callable[[int], str]
) -> Tests:
    """`data` is the design and then the residuals, as (variables, rows), and `solved` is the design times `V^-1`."""
    root = np.linalg.inv(np.linalg.cholesky(data[:-1] @ solved.T)).T
    design, solved = data[:-1].T @ root, solved.T @ root
    parts = []
    for chosen, rows in _clusters_by_size(clusters, len(root)):
        weighted = solved[rows].mT
        values, vectors = _leverages(weighted, design[rows])
        scores = vectors @ (weighted @ data[-1, rows, None])
        parts.append((chosen.repeat(values.shape[1]), values.ravel(), vectors.reshape(-1, len(root)), scores.ravel()))
    owners, leverages, axes, scores = (np.concatenate(each) for each in zip(*parts))
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    # A cluster that alone determines a combination fits it exactly, so its residuals say nothing of that variance.
    alone = leverages > 1 - 1e-8
    corrections = np.where(alone, 1.0, 1 - leverages) ** POWERS[method] * ~alone
    influence = np.vstack([np.add.reduceat(axes * (scores * corrections)[:, None], starts), axes[alone]]) @ root.T
    notes = []
    if alone.any():
        names = [describe(int(cluster)) for cluster in np.unique(owners[alone])[:6]]
        notes.append(
            f"Some coefficients rest on a single cluster ({', '.join(names[:5] + ['...'] * len(names[5:]))}), which "
            "leaves no residual to show their variance. That part of it is the model's."
        )
    arrays = (root, axes, leverages, corrections, starts)
    return SandwichTests(transform, influence.T @ influence, *arrays, len(design) - len(root), notes=tuple(notes))


def _leverages(weighted: Array, design: Array) -> tuple[Array, Array]:
    """The eigenvalues of each `weighted @ design` that can be nonzero, and their eigenvectors as rows."""
    if design.shape[1] >= design.shape[2]:
        values, vectors = np.linalg.eigh(weighted @ design)
        return values, vectors.mT
    # The eigenvectors lie in the span of a cluster's few rows.
    basis, triangle = np.linalg.qr(design.mT)
    values, vectors = np.linalg.eigh(basis.mT @ weighted @ triangle.mT)
    return values, (basis @ vectors).mT


def _clusters_by_size(clusters: Indices, columns: int) -> Iterator[tuple[Indices, Indices]]:
    """Clusters of one size, a bounded number at a time, with their rows as (clusters, size)."""
    order, sizes = np.argsort(clusters, kind="stable"), np.bincount(clusters)
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        same = np.flatnonzero(sizes == size)
        count = max(CHUNK_CELLS // (columns * size), 1)
        for first in range(0, len(same), count):
            chosen = same[first : first + count]
            yield chosen, order[starts[chosen, None] + np.arange(size)]
