"""Where the `decay` loading may peak, by the Gaussian stand-in: every value of `rho` from several starts, at once."""

import numpy as np

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.inference.lanes import minimise_lanes
from most_bridge.inference.loading_search import NEGLIGIBLE_SCALE
from most_bridge.likelihood.ordinal.marginal import MarginalEvaluation, MarginalLikelihood
from most_bridge.likelihood.ordinal.stand_in import StandIn
from most_bridge.structures.loading import DecayLoading

# The first and the last scale at which the climbs start, in thirds of the typical weight.
STARTS = np.array([[5.0, 2.0], [1.5, 4.5], [3.0, -3.0]])
# The working rho at half-lives of half a tick and of one, which the scan of long subjects leaves out.
SHORT_HALF_LIVES = -np.log([0.75, 0.5])
# The region within this much of the stand-in's best must be one where it holds. Peaks are climbed from twice as low.
PLAUSIBLE = 2.5
# A row's parabola holds while the posterior SD of its shift is at most this many SDs of the noise.
MOST_STRAIN = 1.3
# A stand-in that is this much more curved than the likelihood may hide peaks at large scales.
MOST_OVERSTATED = 2.0


class Survey:
    """`peaks` are starts for the likelihood's own climbs, best first. `least` is the stand-in's best value."""

    def __init__(self, likelihood: MarginalLikelihood, anchor: MarginalEvaluation) -> None:
        loading = likelihood.loading
        assert isinstance(loading, DecayLoading)
        scan = loading.scan()
        self.workings = np.insert(scan, 1, SHORT_HALF_LIVES[0.7 * scan[1] > SHORT_HALF_LIVES])
        bases = np.array([loading.jacobian(np.array([0, 0, working])).T[:2] for working in self.workings])
        self.stand_in, shapes = StandIn(likelihood, anchor, bases), np.arange(len(bases)).repeat(len(STARTS))
        unit = max(0.5, float(np.sqrt(np.mean(anchor.weight**2)))) / 3

        def objective(x: Array, lanes: Indices) -> tuple[Array, Array, Array]:
            value, gradient, hessian, _ = self.stand_in.evaluate(shapes[lanes], unit * x)
            return value, unit * gradient, unit**2 * hessian

        lanes = minimise_lanes(objective, np.tile(STARTS, (len(bases), 1)), 0.02, max_iterations=20)
        scales = unit * (lanes.x + lanes.step * lanes.converged[:, None])
        values, _, hessians, fixed = self.stand_in.evaluate(shapes, scales)
        self.least = values.min()
        tops = _tops(values.reshape(len(bases), -1), scales.reshape(len(bases), -1, 2)).ravel()
        chosen = [at for at in np.argsort(values) if tops[at] and values[at] < self.least + 2 * PLAUSIBLE]
        self.peaks = [np.concatenate([fixed[at], scales[at], [self.workings[shapes[at]]]]) for at in chosen]

        plausible = values < self.least + PLAUSIBLE
        curvatures, axes = np.linalg.eigh(hessians[plausible])
        variances = (axes**2 / np.maximum(curvatures, 1e-6)[:, None]).sum(axis=2)
        furthest = np.abs(scales[plausible]) + np.sqrt(
            2 * (self.least + PLAUSIBLE - values[plausible, None]) * variances
        )
        self.strain = furthest.max(initial=0) * np.median(anchor.centres.spread) / likelihood.link.noise
        self.is_promising = bool(
            self.peaks and self.strain < 1.3 * MOST_STRAIN and all(map(likelihood.rows.is_feasible, self.peaks))
        )

    def is_beside(self, first: Array, second: Array) -> bool:
        """Whether two points have about the same scales, and less than a step of the scan between their `rho`."""
        places = np.interp([first[-1], second[-1]], self.workings, np.arange(len(self.workings)))
        return bool(np.ptp(places) < 1 and _same(first[None, None, -3:-1], second[None, None, -3:-1]).all())

    def is_faithful(self, best: MarginalEvaluation) -> bool:
        """Judged at the likelihood's `best` peak, by the curvature in the scales with `rho` held."""
        exact, scales = best.information.corner[:-1, :-1], best.x[None, -3:-1]
        shape = np.abs(self.workings - best.x[-1]).argmin(keepdims=True)
        ours = self.stand_in.evaluate(shape, scales).hessian[0]
        # This is positive definite when the exact profile is more curved than that share of ours in every direction.
        margin = exact + 1e-6 * np.eye(len(exact))
        margin[-2:, -2:] -= ours / MOST_OVERSTATED
        return bool(self.strain < MOST_STRAIN and np.linalg.eigvalsh(margin)[0] > 0)


def _same(first: Array, second: Array) -> Mask:
    return _apart(first, second) < 0.15 * np.abs(first).max(axis=-1, keepdims=True) + NEGLIGIBLE_SCALE


def _apart(first: Array, second: Array) -> Array:
    """For each `rho`, the distance between each of `first` and each of `second`. A joint sign means nothing."""
    first, second = first[:, :, None], second[:, None]
    return np.minimum(np.abs(first - second).max(axis=-1), np.abs(first + second).max(axis=-1))


def _tops(values: Array, scales: Array) -> Mask:
    """Which climbs, laid out as (rho, start), are the highest points of their ridges."""
    beaten = np.tril(_same(scales, scales), -1).any(axis=2)
    distance = np.where(beaten[:-1, :, None] | beaten[1:, None], np.inf, _apart(scales[:-1], scales[1:]))
    # Points at neighbouring values of rho are on one ridge if each is the other's nearest.
    joined = (distance == distance.min(axis=1, keepdims=True)) & (distance == distance.min(axis=2, keepdims=True))
    joined &= distance < np.inf
    rises = values[1:, None] < values[:-1, :, None] - 1e-5
    beaten[:-1] |= (joined & rises).any(axis=2)
    beaten[1:] |= (joined & ~rises).any(axis=1)
    return ~beaten
