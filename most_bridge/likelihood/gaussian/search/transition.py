"""The search for the maximum of the linear transition model.

The lag and the random effect can each explain persistence, at peaks of their own, and a low peak gives no sign that
there is a higher one. So every search starts from no effect and from large effects of every shape.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise, product

import numpy as np
from scipy.linalg import orth

from most_bridge.arrays import Array, Indices
from most_bridge.inference.lanes import minimise_lanes
from most_bridge.inference.loading_search import LoadingSearch, polish_scan, same_peak
from most_bridge.inference.optimise import Box, Optimum, best_of, minimise
from most_bridge.likelihood.gaussian.engine import GaussianLikelihood, Point
from most_bridge.likelihood.gaussian.loaded import LagTie, LoadedObjective
from most_bridge.likelihood.gaussian.scale_profile import ScaleProfile
from most_bridge.structures.loading import DecayLoading, Loading

# The sizes of the first starting scale and of the others, in multiples of sigma: for every search, and a thorough one.
USUAL, THOROUGH = [(8, 8)], [(2, 2), (60, 60), (60, 25), (25, 60)]
# Peaks are many in a study this small, and narrow in rho once a scale is this large.
FEW_ROWS, STRONG = 200, 2.5
# Past this scale the cross-products lose their digits, and only the polish goes on.
LARGEST = 1e4
# A rough search stops at this Newton decrement, and is then within `ERROR` of its peak.
ROUGH, ERROR = 1e-3, 0.01
# All the starts are tried at one value of rho in this many. The others start from the peaks found on either side.
STRIDE = 3
# The searches that step together have about this many products, which fit the processor's cache.
TOGETHER = 200_000
UNBOUNDED = "the likelihood rises without limit as sigma goes to 0, so the subjects have too few rows for this model"


def search_transition(objective: LoadedObjective) -> LoadingSearch:
    loading, likelihood = objective.loading, objective.likelihood
    assert loading is not None

    def solve(start: Array, box: Box, previous: Optimum | None = None, rough: bool = False) -> Optimum:
        found = minimise(objective, start, box)
        ran_off = not found.converged and objective.tie is None and np.abs(found.x).max() > LARGEST
        return replace(found, message=UNBOUNDED) if ran_off else found

    if isinstance(loading, DecayLoading):
        return polish_scan(loading, solve, _scan(likelihood, loading), objective.box, 2 * ERROR)
    if objective.tie is None:
        peaks = _peaks(likelihood, loading)
        starts = [peak.x for peak in peaks if peak.value < peaks[0].value + 2 * ERROR]
    else:
        rough = partial(minimise, objective, tolerance=ROUGH / 10, confirm=False, max_iterations=60)
        peaks = _distinct([rough(start) for start in _tied_starts(likelihood, loading, objective.tie)], ROUGH / 10)
        starts = [peak.x for peak in peaks[:3] if peak.value < peaks[0].value + 0.5]
    return LoadingSearch(best_of([solve(start, objective.box) for start in starts]), np.empty(0), np.empty(0))


def _starts(loading: Loading, thorough: bool) -> Array:
    """No effect, then at each size every pattern of signs and, once, every column alone."""
    size, signs = loading.scales, np.array(loading.directions())
    sized = [np.where(np.arange(size), others, first) * signs for first, others in USUAL + THOROUGH * thorough]
    return np.vstack([np.zeros(size), *sized, np.diag(sized[0][0])])


def _peaks(likelihood: GaussianLikelihood, loading: Loading) -> list[Optimum]:
    return _climb(likelihood, loading, np.empty((1, 0)), [_starts(loading, True)])[0]


def _tied_starts(likelihood: GaussianLikelihood, loading: Loading, tie: LagTie) -> Iterator[Array]:
    """From the peaks of a free loading of the same shapes, which is `tied` itself where the lag has one slope."""
    later = tie.elapsed > 0
    shapes = orth(tie.matrix * later[:, None] / (np.abs(tie.matrix).max(axis=0) + 1e-300), 1e-8) * np.sqrt(later.sum())
    # A constant is one of these shapes if the lag has a term of its own. Then the first weight is free too.
    is_free = len(orth(np.column_stack([shapes, later]), 1e-8).T) == len(shapes.T)
    free = Loading(np.column_stack([~later | (not is_free), shapes]))
    for peak in _peaks(likelihood, free):
        weights = free.weights(peak.x)
        held = tie.rows @ likelihood.evaluate(Point([np.ones((1, 1))], loading=weights), False).coefficients
        first = weights[~later].mean()
        fall, slopes = first - weights[later], (tie.base + tie.matrix @ held)[later]
        yield np.append(held, [first, fall @ slopes / (slopes @ slopes + 1e-12)])
        # With a large lambda of either sign, small slopes can take any shape. No climb crosses from one to the other.
        for scale in np.array([-10, 10])[: 2 * (len(held) > 1)] * (np.abs(fall).max() + 0.1):
            yield np.append(np.linalg.lstsq(tie.matrix[later], fall / scale - tie.base[later])[0], [first, scale])
    if len(tie.rows) > 1:
        for size, direction in product((0.7, 2.5), loading.directions()):
            yield np.append(np.zeros(len(tie.rows)), size * direction)


def _scan(likelihood: GaussianLikelihood, loading: DecayLoading) -> list[list[Optimum]]:
    scan, is_small = loading.scan(), likelihood.regression.rows <= FEW_ROWS
    first = np.linspace(0, len(scan) - 1, (len(scan) + 1) // STRIDE + 1).round().astype(int)
    starts = _starts(loading, is_small)
    rows = _climb(likelihood, loading, scan[first, None], [starts] * len(first))

    others = np.delete(scan, first)
    if loading.typical > loading.tick:
        # With uneven visits the profile can be level at 0 and still peak before the scan's next point.
        others = np.append(scan[1] * np.array([0.1, 0.4]), others)
    between = []
    is_strong = max(np.abs(peak.x[:2]).max() for row in rows for peak in row) > STRONG
    for lower, upper in pairwise(rows):
        peaks = upper + [peak for peak in lower if not any(same_peak(peak, other) for other in upper)]
        between.append(np.vstack([[peak.x[:2] for peak in peaks], starts[: len(starts) * (is_small or is_strong)]]))
    rows += _climb(likelihood, loading, others[:, None], [between[at - 1] for at in scan[first].searchsorted(others)])
    return sorted(rows, key=lambda row: row[0].x[-1])


def _climb(likelihood: GaussianLikelihood, loading: Loading, rhos: Array, starts: list[Array]) -> list[list[Optimum]]:
    """For each row of `rhos`, which is empty for a loading without one, the peaks that its own starts lead to."""
    size, limit = loading.scales, np.full(loading.scales, np.arcsinh(LARGEST))
    owners, scales = np.repeat(np.arange(len(rhos)), [len(each) for each in starts]), np.concatenate(starts)
    count = max(TOGETHER // (size * len(likelihood.weights) * len((likelihood.absorbed or likelihood).data[0])), 1)
    found: list[list[Optimum]] = [[] for _ in rhos]
    built = range(0)
    for first in range(0, len(owners), count):
        own = owners[first : first + count]
        if own[-1] >= built.stop:
            built = range(own[0], own[-1] + 1)
            # The column for rho is its derivative where the two scales differ by 1.
            bases = [loading.jacobian(np.append(np.arange(size), rhos[at])).T for at in built]
            profile = ScaleProfile(likelihood, np.array(bases))
        stretched = partial(_stretched, profile, own - built.start)
        lanes = minimise_lanes(stretched, np.arcsinh(scales[first : first + count]), ROUGH, Box(-limit, limit))
        x, gradients = np.sinh(lanes.x), np.zeros((len(own), loading.size))
        if loading.has_rho:
            gradients = profile(np.column_stack([x, np.zeros(len(x))]), own - built.start)[1]
            gradients[:, -1] *= x[:, 1] - x[:, 0]
        for at, point, value, gradient in zip(own, np.hstack([x, rhos[own]]), lanes.value.tolist(), gradients):
            found[at].append(Optimum(point, value, gradient, None, True, 1))
    return [_distinct(each) for each in found]


def _stretched(profile: ScaleProfile, bases: Indices, x: Array, lanes: Indices) -> tuple[Array, Array, Array]:
    """The profile in the inverse hyperbolic sines of the scales, in which a large effect is a few steps from none."""
    scales, slopes = np.sinh(x), np.cosh(x)
    value, gradient, hessian = profile(scales, bases[lanes])
    hessian = hessian * slopes[:, None] * slopes[:, :, None] + (gradient * scales)[:, None] * np.eye(x.shape[1])
    return value, gradient * slopes, hessian


def _distinct(optima: list[Optimum], apart: float = ERROR) -> list[Optimum]:
    """The lowest first. Those of one value are taken for one peak."""
    ranked = sorted(optima, key=lambda optimum: optimum.value)
    return ranked[:1] + [each for lower, each in pairwise(ranked) if each.value > lower.value + apart]
