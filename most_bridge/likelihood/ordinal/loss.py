"""The information lost by not knowing u: the posterior covariance of each subject's score, summed."""

from dataclasses import replace
from typing import Any

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import refuse_past
from most_bridge.likelihood.ordinal.information import Deflated, Information, Tridiagonal
from most_bridge.likelihood.ordinal.links import Terms
from most_bridge.likelihood.ordinal.panel import Batch, Panel

MOST_SPARSE_CELLS = 100_000_000


class Loss:
    """`corner` is that of all parameters but sparse columns and many intercepts, whose scores are sparse matrices."""

    def __init__(self, panel: Panel, jacobian: Array, nodes: int) -> None:
        self.panel, self.rows, self.jacobian = panel, panel.rows, jacobian
        self.dense = self.rows.intercepts if self.rows.few else 0
        size = self.dense + len(self.rows.columns) - self.rows.sparse + len(self.jacobian)
        self.corner = np.zeros((size, size))
        self.scores: list[Array] = []
        self.slopes: list[Array] = []
        self.nodes = nodes
        if not self.rows.few:
            remedy = "Round the outcome to 33 levels or fewer, or use fewer rows."
            refuse_past(MOST_SPARSE_CELLS, 2 * nodes * len(self.rows), "The size of the sparse information", remedy)
            self.entries = np.empty(2 * nodes * len(self.rows))
            self.places = np.empty(len(self.entries), dtype=np.int32)

    def add(self, batch: Batch, terms: Terms, u: Array, posterior: Array) -> None:
        k, size = self.dense, len(self.corner) - len(self.jacobian)
        both, further = (design[:, batch.rows] for design in self.panel.designs)
        lines, slope = np.concatenate([both, self.jacobian[:, batch.rows]]), terms.upper_slope + terms.lower_slope
        scores, extra = (np.empty((len(each), len(batch.lengths), len(u))) for each in (lines, further))
        for design, slopes, out in ((lines, slope, scores), (further, terms.upper_slope, extra)):
            by_subject = out.transpose(1, 0, 2)
            for run in batch.runs:
                np.matmul(run.by_subject(design), run.by_subject(slopes).mT, out=by_subject[run.subjects])
        scores[:k] += extra[:k]
        scores[size - len(extra) + k : size] += extra[k:]
        scores[size:] *= u.T
        root = np.sqrt(posterior.T, order="C")
        scores *= root
        means, flat = np.einsum("isn,sn->is", scores, root), scores.reshape(len(scores), -1)
        self.corner += flat @ flat.T - means @ means.T
        if self.rows.sparse or not self.rows.few:
            self.scores.append(flat.T)
        if self.rows.sparse:
            shares = posterior.repeat(batch.lengths, axis=1)
            self.slopes.append(((slope - np.einsum("ij,ij->j", slope, shares)) * np.sqrt(shares)).T)
        if not self.rows.few:
            self._add_intercepts(batch, terms, posterior, root)

    def _add_intercepts(self, batch: Batch, terms: Terms, posterior: Array, root: Array) -> None:
        """The many intercepts' centred scores, as the entries of a sparse line for each subject and node."""
        for run in batch.runs:
            at = slice(*(2 * self.nodes * (batch.rows.start + end) for end in (run.rows.start, run.rows.stop)))
            entries, places = (each[at].reshape(-1, self.nodes, 2, run.length) for each in (self.entries, self.places))
            level = self.rows.level[batch.rows][run.rows].reshape(-1, 1, run.length)
            for side, slopes in enumerate(map(run.by_subject, terms[1:3])):
                entries[:, :, side] = (slopes - posterior.T[run.subjects, None] @ slopes) * root[run.subjects, :, None]
                # The ends of the scale have no intercept, and a slope of 0.
                places[:, :, side] = np.clip(level - 1 + side, 0, self.rows.intercepts - 1)

    def _sparse_scores(self) -> Any:
        """The sparse columns' centred scores, one to a line, at each subject and node."""
        from scipy.sparse import csr_array

        places = self.panel.each_row(np.arange(len(self.panel)))[:, None] * self.nodes + np.arange(self.nodes)
        slopes = np.concatenate(self.slopes).ravel(), places.ravel(), np.arange(0, places.size + 1, self.nodes)
        return self.rows.compressed @ csr_array(slopes)

    def taken_from(self, given: Information) -> Information:
        if not self.scores:
            return Information.dense(given.corner - self.corner, given.loadings)
        scores, corner = np.concatenate(self.scores), given.corner.copy()
        thin = slice(self.dense, self.dense + self.rows.sparse)
        others = np.delete(np.arange(len(corner)), thin)
        corner[others[:, None], others] -= self.corner
        if self.rows.sparse:
            sparse = self._sparse_scores()
            corner[thin, thin] -= (sparse @ sparse.T).toarray()
            corner[thin, others] -= sparse @ scores
            corner[others, thin] = corner[thin, others].T
        if not isinstance(given.block, Tridiagonal):
            return replace(given, corner=corner)
        from scipy.sparse import csr_array

        ends = np.append(0, np.cumsum(np.repeat(2 * self.panel.lengths, self.nodes))).astype(np.int32)
        lost: Any = csr_array((self.entries, self.places, ends), shape=(len(ends) - 1, self.rows.intercepts))
        border = given.border.copy()
        border[:, thin.stop :] -= lost.T @ scores
        if self.rows.sparse:
            border[:, thin] -= (sparse @ lost).T.toarray()
        return replace(given, block=Deflated(given.block, lost), border=border, corner=corner)
