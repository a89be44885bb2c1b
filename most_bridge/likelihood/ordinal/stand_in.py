"""A Gaussian stand-in for the likelihood near one point, on which many loadings are tried at once.

Each row's log-probability is replaced by the parabola that has its posterior mean slope and curvature. The model is
then a linear mixed model: u integrates out, the fixed parameters are profiled out, and a subject is a few sums.
"""

from typing import NamedTuple

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.likelihood.ordinal.marginal import MarginalEvaluation, MarginalLikelihood

# With more fixed parameters, profiling them out of every trial costs as much as the likelihood itself.
MOST_FIXED = 250
# Fixed parameters times subjects. A survey keeps about 200 bytes for each.
MOST_SUMS = 1_000_000
# Trials times parameters times subjects whose temporaries fit in the processor's cache.
CELLS = 60_000


class Trials(NamedTuple):
    """For each trial: the negative log-likelihood, its derivatives in the scales, and the best fixed parameters."""

    value: Array
    gradient: Array
    hessian: Array
    fixed: Array


def can_stand_in(likelihood: MarginalLikelihood) -> bool:
    """Cauchit's parabolas may open the wrong way."""
    rows = likelihood.rows
    is_small = rows.few and rows.size <= min(MOST_FIXED, MOST_SUMS / len(likelihood.panel))
    return is_small and likelihood.link.name != "cauchit"


class StandIn:
    """`bases` is (shapes, scales, rows): a trial's weights of u are its scales times the basis of one shape.

    At the point where the likelihood's evaluation `found` was made, the stand-in has the same value.
    """

    def __init__(self, likelihood: MarginalLikelihood, found: MarginalEvaluation, bases: Array) -> None:
        panel, rows, size = likelihood.panel, likelihood.rows, likelihood.rows.size
        self.fixed, weight = found.x[:size], found.weight
        slope, curvature = found.upper_slope + found.lower_slope, found.curvatures.sum(axis=0)
        # By Stein's identity, the total here is the posterior mean of u.
        shift = weight * panel.each_row(panel.totals(weight * slope))
        pull = slope + curvature * shift
        # For each shape, scale and subject: sums against the fixed parameters' curvatures, the pull, and each scale.
        self.linear = np.empty((*bases.shape[:2], size + 1, len(panel)))
        self.square = np.empty((*bases.shape[:2], bases.shape[1], len(panel)))
        for batch in panel.batches(size // 2):
            at = batch.rows
            lines = np.vstack([rows.take(at).spread(*found.curvatures[:, at]), pull[at]])
            basis = bases[..., at].reshape(-1, len(lines[0]))
            sums = np.concatenate([run.by_subject(basis) @ run.by_subject(lines).mT for run in batch.runs])
            self.linear[..., batch.subjects] = sums.transpose(1, 2, 0).reshape(*self.linear.shape[:3], -1)
            products = (bases[:, :, None, at] * (bases[:, None, :, at] * curvature[at])).reshape(-1, len(lines[0]))
            self.square[..., batch.subjects] = batch.totals(products).reshape(*self.square.shape[:3], -1)
        # The rows' quadratic at u = 0, bordered by its slope. The ridge holds parameters that separation has freed.
        self.given = np.zeros((size + 1, size + 1))
        self.given[:-1, :-1] = found.given[:size, :size] + 1e-6 * np.eye(size)
        self.given[-1, :-1] = self.given[:-1, -1] = rows.gradient(*found.curvatures * shift) - found.gradient[:size]
        precision, total = 1 + panel.totals(weight**2 * curvature), panel.totals(weight * pull)
        self.constant = found.value - (np.log(precision) - total**2 / precision).sum() / 2

    def evaluate(self, shapes: Indices, scales: Array) -> Trials:
        step = max(1, CELLS // self.linear[0, 0].size)
        if len(shapes) > step:
            pieces = [
                self.evaluate(shapes[at : at + step], scales[at : at + step]) for at in range(0, len(shapes), step)
            ]
            return Trials(*map(np.concatenate, zip(*pieces)))
        linear, square, scales = self.linear[shapes], self.square[shapes], scales[:, None]
        count, width, size, subjects = linear.shape
        totals = (scales @ linear.reshape(count, width, -1)).reshape(count, size, subjects)
        bend = (scales @ square.reshape(count, width, -1)).reshape(count, width, subjects)
        variance = 1 / (1 + scales @ bend)
        shrunk = totals * variance
        matrix = self.given - shrunk @ totals.mT
        information, back = matrix[:, :-1, :-1], np.ones((count, 1, size))
        back[:, 0, :-1] = -np.linalg.solve(information, matrix[:, :-1, -1:])[..., 0]
        value = self.constant + ((back[:, 0] * matrix[:, -1]).sum(axis=1) - np.log(variance).sum(axis=(1, 2))) / 2

        # `mean` and `variance` are those of u's posterior, and `pulls` the slopes in each scale times u, at u = 0.
        mean, pulls = back @ shrunk, (back[:, None] @ linear)[:, :, 0]
        mean_square = mean * mean + variance
        gradient = (bend @ mean_square.mT - pulls @ mean.mT)[..., 0]
        turn, narrowing = pulls - 2 * mean * bend, variance * bend
        cross = (linear @ mean.mT[:, None])[:, :, :-1, 0] + turn @ shrunk[:, :-1].mT
        hessian = (square @ mean_square.mT[:, None])[..., 0] - (variance * turn) @ turn.mT
        hessian -= 2 * narrowing @ narrowing.mT + cross @ np.linalg.solve(information, cross.mT)
        return Trials(value, gradient, hessian, self.fixed - back[:, 0, :-1])
