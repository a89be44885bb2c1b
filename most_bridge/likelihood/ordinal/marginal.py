"""The likelihood with a loaded subject effect, by adaptive quadrature.

With the nodes held where they are, the approximation is a finite mixture. Its gradient is the posterior mean of the
score given u, and its information is the posterior mean of the information given u less the posterior covariance of
that score (Louis's identity). Both are exact, so Newton's method converges quadratically.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.likelihood.ordinal.independent import Evaluation
from most_bridge.likelihood.ordinal.information import Information
from most_bridge.likelihood.ordinal.links import CumulativeLink, Terms
from most_bridge.likelihood.ordinal.loss import Loss
from most_bridge.likelihood.ordinal.panel import Batch, Panel
from most_bridge.likelihood.ordinal.rows import Rows
from most_bridge.structures.loading import Loading


class Point(NamedTuple):
    """The rows' arguments at u = 0, and the weight of u in each with its derivatives, at parameters `x`."""

    x: Array
    upper: Array
    lower: Array
    gap: Array
    weight: Array
    jacobian: Array


class Centres(NamedTuple):
    """Where each subject's nodes are: the posterior's mode, and the SD that its curvature there implies."""

    mode: Array
    spread: Array


@dataclass(frozen=True)
class MarginalEvaluation(Evaluation):
    """The slopes and curvatures are posterior means. `weight_slope` is each row's derivative in its `weight` of u.

    `given` is the corner of the information that there would be if u were known.
    """

    weight_slope: Array
    by_subject: Array
    centres: Centres
    x: Array
    weight: Array
    curvatures: Array
    given: Array


class MarginalLikelihood:
    """The parameters are those of `Rows`, then the loading's. u is standard normal."""

    def __init__(self, rows: Rows, link: CumulativeLink, subject: Indices, loading: Loading) -> None:
        self.panel = Panel(rows, subject)
        self.rows, self.link, self.loading = self.panel.rows, link, loading.take(self.panel.source)

    def with_equal_scales(self) -> "MarginalLikelihood":
        """The same rows with one scale, which stands for all the loading's."""
        if self.loading.size == 1:
            return self
        equal = copy.copy(self)
        equal.loading = Loading(self.loading.weights(self.loading.equal_scales(1.0))[:, None])
        return equal

    def point(self, x: Array) -> Point | None:
        upper, lower, gap = self.rows.arguments(x)
        if not gap.min() > 0:
            return None
        working = x[self.rows.size :]
        jacobian = self.loading.jacobian(working).T
        scales = self.loading.scales
        return Point(x, upper, lower, gap, working[:scales] @ jacobian[:scales], jacobian)

    def terms_at(self, point: Point, shift: Array) -> Terms:
        return self.rows.weigh(self.link.shifting_terms(point.upper + shift, point.lower + shift, point.gap))

    def centre(self, point: Point, start: Centres | None = None, tolerance: float = 0.2) -> Centres:
        """Newton's method for all subjects at once, kept in a bracket, until no step exceeds `tolerance` spreads."""
        panel, weight = self.panel, point.weight
        mode = np.zeros(len(panel)) if start is None else start.mode
        low, high, last = np.array([[-50.0], [50.0], [100.0]])
        square = weight * weight
        for _ in range(100):
            terms = self.terms_at(point, weight * panel.each_row(mode))
            slope = panel.totals(weight * (terms.upper_slope + terms.lower_slope)) - mode
            curvature = 1 + panel.totals(square * (terms.upper_curvature + terms.lower_curvature))
            # Only cauchit can bend less than the prior does.
            curvature = np.maximum(curvature, 0.1)
            step, spread = slope / curvature, curvature**-0.5
            unsettled = np.abs(step) > tolerance * spread
            if not unsettled.any():
                return Centres(mode + step, spread)
            low, high = np.where(slope > 0, mode, low), np.where(slope < 0, mode, high)
            step = np.minimum(np.maximum(step, -3.0), 3.0)
            stalled = (mode + step < low) | (mode + step > high) | ((np.abs(step) > last / 2) & (high - low < 20))
            step = np.where(stalled & unsettled, (low + high) / 2 - mode, step)
            mode, last = mode + step, np.abs(step)
        return Centres(mode, spread)

    def nodes(
        self, point: Point, centres: Centres, rule: tuple[Array, Array]
    ) -> Iterator[tuple[Batch, Terms, Array, Array, Array]]:
        """For each batch: the terms (nodes, rows), u and its posterior (nodes, subjects), and the log-likelihoods."""
        nodes, log_weights = rule
        line = np.ones((len(nodes), 2))
        line[:, 1] = nodes
        places = np.array(centres)
        upper = self.panel.each_row(places) * point.weight
        lower = upper.copy()
        upper[0] += point.upper
        lower[0] += point.lower
        for batch in self.panel.batches(len(nodes)):
            at = batch.rows
            terms = self.link.shifting_terms(line @ upper[:, at], line @ lower[:, at], point.gap[at])
            if self.rows.weights is not None:
                self.rows.take(at).weigh(terms)
            u = line @ places[:, batch.subjects]
            joint = batch.totals(terms.log_p)
            joint += log_weights[:, None] - 0.5 * u * u
            top = joint.max(axis=0)
            joint -= top
            posterior = np.exp(joint, out=joint)
            total = posterior.sum(axis=0)
            posterior /= total
            yield batch, terms, u, posterior, top + np.log(total * centres.spread[batch.subjects])

    def by_subject(self, point: Point, centres: Centres, rule: tuple[Array, Array]) -> Array:
        """Each subject's log-likelihood, without the terms that no rule affects."""
        return np.concatenate([loglik for *_, loglik in self.nodes(point, centres, rule)])

    def gap_terms(self, point: Point) -> Terms:
        zeros = np.zeros((5, len(self.rows)))
        return self.rows.weigh(self.link.with_gap_terms(Terms._make([*zeros, None]), point.gap))

    def evaluate(self, point: Point, centres: Centres, rule: tuple[Array, Array]) -> MarginalEvaluation | None:
        rows, size = self.rows, self.loading.size
        by_subject = np.empty(len(self.panel))
        # Posterior means of the two slopes and the two curvatures, times 1, z and z^2, for the standard nodes z.
        means, powers = np.empty((4, 3, len(rows))), np.array([np.ones(len(rule[0])), rule[0], rule[0] ** 2])
        gaps = self.gap_terms(point)
        coupling = np.empty(len(rows)) if gaps.coupling is None else gaps.coupling
        loss = Loss(self.panel, point.jacobian, len(rule[0]))
        for batch, terms, u, posterior, loglik in self.nodes(point, centres, rule):
            by_subject[batch.subjects] = loglik
            loss.add(batch, terms, u, posterior)
            shares = posterior.repeat(batch.lengths, axis=1)
            for mean, term in zip(means, terms[1:5]):
                np.matmul(powers, np.multiply(term, shares, out=term), out=mean[:, batch.rows])
            if terms.coupling is not None:
                coupling[batch.rows] = np.einsum("ij,ij->j", terms.coupling, shares)
        # From powers of z to those of u.
        mode, spread = self.panel.each_row(np.array(centres))
        plain, once, twice = means[2] + means[3]
        by_square = mode * (mode * plain + 2 * spread * once) + spread * spread * twice
        means[:, 1] = mode * means[:, 0] + spread * means[:, 1]
        upper_slope, lower_slope = means[0, 0] + gaps.upper_slope, means[1, 0] + gaps.lower_slope
        weight_slope = means[0, 1] + means[1, 1]
        gradient = np.concatenate([rows.gradient(upper_slope, lower_slope), point.jacobian @ weight_slope])

        mass, springs, fixed = rows.curvature(means[2, 0], means[3, 0], coupling)
        cross = rows.project(means[2, 1], means[3, 1], point.jacobian)
        own = (point.jacobian * by_square) @ point.jacobian.T
        columns = np.empty((rows.size + size, fixed.shape[1] + size))
        columns[:-size, :-size], columns[:-size, -size:] = fixed, cross
        columns[-size:, :-size] = cross[rows.intercepts :].T
        columns[-size:, -size:] = own - self._bend(point, weight_slope)
        value = -float(by_subject.sum() + gaps.log_p.sum())
        if not np.isfinite(value + columns.sum() + loss.corner.sum()):
            return None
        given = Information.from_pieces(mass, springs, columns, rows.few, size)
        details = by_subject, centres, point.x, point.weight, means[2:, 0].copy(), given.corner
        return MarginalEvaluation(
            value, -gradient, loss.taken_from(given), upper_slope, lower_slope, weight_slope, *details
        )

    def _bend(self, point: Point, weight_slope: Array) -> Array:
        """The weights' second derivatives, summed against `weight_slope`. Only those in rho are not 0."""
        bend = np.zeros((self.loading.size, self.loading.size))
        if self.loading.has_rho:
            moved = point.x[self.rows.size :].copy()
            moved[-1] += 1e-7
            bend[-1] = bend[:, -1] = (self.loading.jacobian(moved).T - point.jacobian) @ weight_slope / 1e-7
        return bend
