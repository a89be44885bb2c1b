"""The linear model. Given z, u integrates in closed form, and a subject is three sums: r'r, w'r and w'w."""

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.likelihood.remedies.integral import Evaluation, Integral, Nodes
from most_bridge.likelihood.remedies.predictor import Lines, Predictor


class GaussianIntegral(Integral):
    """The one predictor is the residual. The last fixed parameter is log sigma."""

    def __init__(self, predictor: Predictor, starts: Indices) -> None:
        super().__init__(predictor, starts, integrates_u=False)
        self.costs = np.full(len(starts), 4)
        self._summed: tuple[Lines, Array] | None = None

    def _pieces(self, lines: Lines, nodes: Nodes) -> tuple[Array, ...]:
        """The three sums, the number of rows, and the residual variance at each node."""
        if self._summed is None or self._summed[0] is not lines:
            residual, weight = lines.values
            self._summed = lines, np.add.reduceat([residual**2, weight * residual, weight**2], self.starts, axis=1)
        variance = np.exp(2 * (lines.x[self.predictor.fixed - 1] + self.sigma_v(lines.x) * nodes.z))
        return *self._summed[1][:, nodes.subjects, None, None], self.lengths[nodes.subjects, None, None], variance

    def log_terms(self, lines: Lines, nodes: Nodes) -> Array:
        a, b, c, count, variance = self._pieces(lines, nodes)
        squares = np.maximum(a - b * b / (variance + c), 0) / variance
        return -(count * np.log(2 * np.pi * variance) + np.log1p(c / variance) + squares) / 2

    def _derivatives(self, lines: Lines, nodes: Nodes, shares: Array) -> tuple[Array, Array, Array]:
        """By subject: the gradient and Hessian in the three sums, log sigma and sigma_v, and the effects' means."""
        a, b, c, count, variance = (piece[..., 0] for piece in self._pieces(lines, nodes))
        z, inverse = nodes.z[..., 0], 1 / (variance + c)
        kept, by_b = variance * inverse, b * inverse / variance
        explained, squares = b * by_b, a / variance
        first, second = np.zeros((5, *z.shape)), np.zeros((5, 5, *z.shape))
        first[0], first[1], first[2] = -0.5 / variance, by_b, -inverse * (1 + explained) / 2
        first[3] = 1 - count - kept + squares - explained * (1 + kept)
        first[4] = first[3] * z
        second[1, 1], second[2, 2] = inverse / variance, inverse**2 * (0.5 + explained)
        second[1, 2] = second[2, 1] = -by_b * inverse
        second[3, 0], second[3, 1] = 1 / variance, -2 * by_b * (1 + kept)
        second[3, 2] = inverse * (kept + explained * (1 + 2 * kept))
        second[3, 3] = 2 * (explained * (1 + kept) ** 2 - kept * (1 - kept) * (1 + explained) - squares)
        second[3, 4] = second[3, 3] * z
        second[4] = second[3] * z
        second[:3, 3:] = second[3:, :3].swapaxes(0, 1)
        mean = (first * shares).sum(axis=2)
        first -= mean[..., None]
        hessian = np.einsum("ijsk,sk->ijs", second + first * first[:, None], shares)
        return mean, hessian, (np.array([b * inverse, z]) * shares).sum(axis=2)

    def evaluate(self, x: Array) -> Evaluation | None:
        lines, count, predictor = self.lines(x), len(self.starts), self.predictor
        value, means, hessians, effects = 0.0, np.empty((5, count)), np.empty((5, 5, count)), np.empty((2, count))
        for nodes in self.batches(self.everyone, self.rungs):
            shares, logliks = nodes.posterior(self.log_terms(lines, nodes))
            value, at = value + logliks.sum(), nodes.subjects
            means[:, at], hessians[..., at], effects[:, at] = self._derivatives(lines, nodes, shares[..., 0])
        by_a, by_b, by_c = np.repeat(means[:3], self.lengths, axis=1)
        residual, weight = lines.values
        pulls = np.array([2 * by_a * residual + by_b * weight, by_b * residual + 2 * by_c * weight])
        gradient, information = lines.chain(pulls, -np.array([[2 * by_a, by_b], [by_b, 2 * by_c]]))

        # The slopes of each subject's three sums, log sigma and sigma_v, in the parameters that are not wide.
        narrow = predictor.narrow
        inner, weighing = np.zeros((5, len(narrow), count)), np.searchsorted(narrow, predictor.weighing)
        for line, values in enumerate(lines.values):
            inner[line, : lines.slopes.shape[1]] = np.add.reduceat(lines.slopes[0] * values, self.starts, axis=1)
        for line, values in enumerate(lines.values, 1):
            inner[line, weighing] += np.add.reduceat(lines.weight_slopes * values, self.starts, axis=1)
        inner[::2] *= 2
        for line, index in ((3, predictor.fixed - 1), (4, predictor.sigma_v)):
            if index is not None:
                inner[line, np.searchsorted(narrow, index)], gradient[index] = 1, means[line].sum()
        mixed = np.einsum("ijs,jps->ips", hessians, inner)
        information[narrow[:, None], narrow] -= (inner @ mixed.mT).sum(axis=0)
        if (wide := predictor.wide) is not None:
            by_a, by_b = np.repeat(mixed[:2], self.lengths, axis=2)
            wide.border(information, narrow, -2 * residual * by_a - weight * by_b)
            # Completing the square in the first two sums leaves symmetric products. With one variance, a has no part.
            (aa, ab), (_, bb) = hessians[:2, :2]
            shared, rows = np.divide(ab, bb, out=np.zeros(count), where=bb != 0), np.arange(len(weight))
            for shares, weights in (
                (weight + 2 * residual * shared.repeat(self.lengths), bb),
                (2 * residual, aa - shared * ab),
            ):
                if weights.any():
                    information[wide.at, wide.at] -= wide.mixed_gram(shares, rows, self.lengths.cumsum(), weights)
        return self.result(value, gradient, information, effects, pulls)
