"""The random-effects likelihood, with raw values distributed as N(mu, L L').

Write raw = mu + L z. The filter integrates over the last two of z exactly, and adaptive Gauss-Hermite quadrature over
the first two. Each subject's nodes follow mu and L through a fixed Gaussian stand-in for its likelihood, so the
objective needs no inner search, has an exact gradient, and stays smooth where L is singular.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.optimise import Box
from most_bridge.likelihood.dynamics.empirical_bayes import Passes
from most_bridge.likelihood.dynamics.kalman import BATCH, Filtered, run_filter
from most_bridge.likelihood.dynamics.series import SIGNS, SMALLEST_ERROR, Series, log_slope, softplus

# Nodes per axis. More are added until the log-likelihood changes by less than SETTLED per subject.
RULES = (3, 5, 7, 11, 15, 21, 31, 45)
SETTLED = 2e-6
LOWER = np.tril_indices(4)
# The working error is log(1 + variance / ERROR_KNEE): a log for most data, and a finite bound at 0.
ERROR_KNEE = 0.01
BOX = Box.join(14, Box(np.log1p([SMALLEST_ERROR**2 / ERROR_KNEE]), np.array([60.0])))
# The first visit measures t0_mean + mean.
_START = np.array([0.0, 0.0, 1.0, 1.0])
_SYMMETRIC = [[0, 1], [1, 2]]


@cache
def normal_rule(count: int, dimensions: int) -> tuple[Array, Array]:
    """The nodes and weights of a product rule for independent standard normal variables."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    grid = np.indices((count,) * dimensions).reshape(dimensions, -1).T
    return nodes[grid], (weights / weights.sum())[grid].prod(axis=1)


def lower_root(covariance: Array, negligible: float = 0.0) -> Array:
    """A Cholesky factor that allows a singular matrix, and takes `negligible` conditional variances as 0."""
    root = np.zeros_like(covariance)
    for j in range(len(root)):
        column = covariance[j:, j] - root[j:] @ root[j]
        if column[0] > max(1e-13 * covariance[j, j], negligible):
            root[j:, j] = column / np.sqrt(column[0])
    return root


@dataclass(frozen=True)
class _Block:
    """Some subjects, with stand-ins exp(score' r - r' information r / 2) in r, the raw values in working units.

    They leave out the first visit, whose term is known exactly and grows without limit as the error shrinks.
    `shift` and `stretch` correct the stand-in's nodes to the posterior mean and covariance last measured.
    """

    series: Series
    information: Array
    score: Array
    shift: Array
    stretch: Array


@dataclass(frozen=True)
class _Integral:
    """One block's quadrature. Arrays run over subjects, then nodes."""

    value: float
    weights: Array
    offsets: Array  # the nodes, in units of the stand-in's posterior
    z: Array
    raw: Array
    filtered: Filtered
    information: Array  # the stand-in's, with the first visit
    slope: Array  # its score at mu
    mean: Array  # of all four z, under the stand-in
    covariance: Array
    root: Array  # of the covariance of the first two


@dataclass(frozen=True)
class JointLikelihood:
    """Minus the log-likelihood of (mu, L's lower triangle, error), in units of `scale` about `origin`."""

    blocks: list[_Block]
    origin: Array
    scale: Array
    nodes: int

    @classmethod
    def around(cls, series: Series, found: Passes) -> "JointLikelihood":
        """Take the stand-ins from a pass: its posteriors, with its prior divided out."""
        last = found.passes[-1]
        origin, scale = last.prior.centre, last.prior.sd
        variances, axes = np.linalg.eigh(last.covariance / np.outer(scale, scale))
        start, mode = scale * _START / last.error, (last.raw - origin) / scale
        information = axes / np.clip(variances, 1e-14, 1)[:, None, :] @ axes.mT - np.eye(4) - np.outer(start, start)
        values, axes = np.linalg.eigh(information)
        information = axes * np.maximum(values, 0)[:, None, :] @ axes.mT
        score = _times(information, mode) + mode - np.outer((series.first - last.raw @ _START) / last.error, start)
        blocks = [
            _Block(
                series.take(at), information[at], score[at], np.zeros((len(at), 2)), np.tile(np.eye(2), (len(at), 1, 1))
            )
            for at in series.blocks(BATCH // 3)
        ]
        return cls(blocks, origin, scale, RULES[0])

    def pack(self, mu: Array, root: Array, error: float) -> Array:
        spread = (root / self.scale[:, None])[LOWER]
        return BOX.clip(np.concatenate([(mu - self.origin) / self.scale, spread, np.log1p([error**2 / ERROR_KNEE])]))

    def unpack(self, x: Array) -> tuple[Array, Array, float]:
        return (
            self.origin + self.scale * x[:4],
            self.scale[:, None] * triangle(x),
            np.sqrt(ERROR_KNEE * np.expm1(x[14])),
        )

    def _first_visit(self, block: _Block, mu: Array, error: float) -> tuple[Array, Array]:
        """The first visit's regression on the working values, and its residuals at mu, in error SDs."""
        return self.scale * _START / error, (block.series.first - mu @ _START) / error

    def _integrate(self, block: _Block, x: Array) -> _Integral:
        mu, root, error = self.unpack(x)
        working = triangle(x)
        start, surprise = self._first_visit(block, mu, error)
        information = block.information + np.outer(start, start)
        slope = block.score - block.information @ x[:4] + np.outer(surprise, start)
        covariance = np.linalg.inv(np.eye(4) + working.T @ information @ working)
        mean = _times(covariance, slope @ working)
        z_root = np.linalg.cholesky(covariance[:, :2, :2])
        nodes, weights = normal_rule(self.nodes, 2)
        offsets = block.shift[:, None] + nodes @ block.stretch.mT
        z = mean[:, None, :2] + offsets @ z_root.mT
        raw = mu + z @ root[:, :2].T
        rate, diffusion = softplus(SIGNS * raw[..., :2]).T
        filtered = run_filter(block.series, rate, diffusion, error, raw[..., 2:].T, root[2:, 2:])
        logs = np.log(weights) + ((nodes**2).sum(axis=1) - (z**2).sum(axis=2)) / 2 - filtered.value.T
        top = logs.max(axis=1, keepdims=True)
        terms = np.exp(logs - top)
        sums = terms.sum(axis=1, keepdims=True)
        volume = np.log(np.diagonal(z_root @ block.stretch, axis1=1, axis2=2)).sum()
        value = -float((top + np.log(sums)).sum() + volume)
        return _Integral(value, terms / sums, offsets, z, raw, filtered, information, slope, mean, covariance, z_root)

    def __call__(self, x: Array) -> tuple[float, Array]:
        value, gradient = 0.0, np.zeros(len(x))
        for block in self.blocks:
            try:
                integral = self._integrate(block, x)
            except np.linalg.LinAlgError:
                return np.inf, gradient
            value += integral.value
            gradient += self._gradient(block, integral, x)
        return value, gradient

    def _gradient(self, block: _Block, at: _Integral, x: Array) -> Array:
        mu, root, error = self.unpack(x)
        working, filtered, weights = triangle(x), at.filtered, at.weights[..., None]
        by_dynamics = filtered.by_logs[:2].T * SIGNS * log_slope(softplus(SIGNS * at.raw[..., :2]))
        by_raw = weights * np.concatenate([by_dynamics, filtered.by_centre.T], axis=2) * self.scale
        by_mu, by_root = by_raw.sum(axis=(0, 1)), np.zeros((4, 4))
        by_root[:, :2] = by_raw.reshape(-1, 4).T @ at.z.reshape(-1, 2)
        by_covariance = (weights * filtered.by_covariance.T).sum(axis=(0, 1))[_SYMMETRIC]
        by_root[2:, 2:] = 2 * self.scale[2:, None] * (by_covariance @ root[2:, 2:])
        by_error = (at.weights * filtered.by_logs[2].T).sum()

        # The nodes move too. These terms would vanish if the rule were exact.
        by_z = by_raw @ working[:, :2] + weights * at.z
        inner = (at.root.mT @ by_z.mT @ at.offsets - np.eye(2)) * np.array([[0.5, 0], [1, 0.5]])
        reach = at.covariance[:, :, :2] @ np.linalg.inv(at.root).mT
        push = _times(at.covariance[:, :, :2], by_z.sum(axis=1))
        by_precision = -reach @ inner @ reach.mT - push[:, :, None] * at.mean[:, None, :]
        weighted = at.information @ working
        by_root += (weighted @ (by_precision + by_precision.mT)).sum(axis=0)
        by_root += at.slope.T @ push
        by_mu -= _times(weighted, push).sum(axis=0)
        start, surprise = self._first_visit(block, mu, error)
        along = start @ working
        by_error -= 2 * (along @ by_precision.sum(axis=0) @ along + surprise @ push @ along)
        return np.concatenate([by_mu, by_root[LOWER], [by_error * ERROR_KNEE * np.exp(x[14]) / (2 * error**2)]])

    def adapted(self, x: Array, nodes: int) -> "JointLikelihood":
        """A rule of this many nodes, moved onto each subject's posterior at `x`."""
        probe = replace(self, nodes=min(max(nodes, 5), 11))
        blocks = []
        for block in self.blocks:
            for _ in range(30):
                integral = probe._integrate(block, x)
                shift, covariance = _moments(integral.weights, integral.offsets)
                moved = np.abs(np.linalg.solve(block.stretch, (shift - block.shift)[..., None])).max()
                # A rule that misses the peak puts all weight on one node, and must not shrink to that point.
                stretch = np.linalg.cholesky(0.95 * covariance + 0.05 * block.stretch @ block.stretch.mT)
                resized = np.abs(np.linalg.solve(block.stretch, stretch) - np.eye(2)).max()
                block = replace(block, shift=shift, stretch=stretch)
                if not max(moved, resized) > 0.2:
                    break
            blocks.append(block)
        return replace(self, blocks=blocks, nodes=nodes)

    def settled(self, x: Array) -> tuple["JointLikelihood", float]:
        """The first rule from this one on that agrees with the rule before it, and their difference."""
        rule, subjects = self.adapted(x, self.nodes), sum(len(block.series) for block in self.blocks)
        value, change = rule(x)[0], np.inf
        for nodes in RULES[min(RULES.index(self.nodes) + 1, len(RULES) - 1) :]:
            rule, before = replace(rule, nodes=nodes), value
            value = rule(x)[0]
            change = abs(value - before)
            if change < SETTLED * subjects:
                break
        return rule, change

    def posterior(self, x: Array) -> tuple[Array, Array]:
        """Each subject's posterior mean and covariance of the raw values."""
        means, covariances = [], []
        for block in self.blocks:
            at = self._integrate(block, x)
            mean, covariance = _moments(at.weights, np.concatenate([at.raw[..., :2], at.filtered.levels.T], axis=2))
            within = (at.weights[..., None] * at.filtered.level_covariance.T).sum(axis=1)
            covariance[:, 2:, 2:] += within[:, _SYMMETRIC]
            means.append(mean)
            covariances.append(covariance)
        return np.concatenate(means), np.concatenate(covariances)


def triangle(x: Array) -> Array:
    root = np.zeros((4, 4))
    root[LOWER] = x[4:14]
    return root


def _times(matrices: Array, vectors: Array) -> Array:
    return np.einsum("ijk,ik->ij", matrices, vectors)


def _moments(weights: Array, points: Array) -> tuple[Array, Array]:
    mean = (weights[..., None] * points).sum(axis=1)
    departures = points - mean[:, None]
    return mean, (weights[..., None] * departures).mT @ departures
