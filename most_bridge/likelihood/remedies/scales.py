"""Averages over a subject's residual scale, `exp(sigma_v z)`."""

import numpy as np

from most_bridge.arrays import Array
from most_bridge.likelihood.ordinal.links import CumulativeLink
from most_bridge.likelihood.ordinal.quadrature import normal_rule


def scale_rule(sigma_v: float) -> tuple[Array, Array]:
    """Values of z, and their weights, that average a probability to about 1e-6."""
    return normal_rule(int(np.ceil(5 + 14 * abs(sigma_v) + 14 * sigma_v**2)) if sigma_v else 1)


class ScaledLink(CumulativeLink):
    """For predictions: a link whose argument is divided by each of `scales` in turn, then averaged by `shares`."""

    def __init__(self, link: CumulativeLink, scales: Array, shares: Array) -> None:
        self.link, self.scales, self.shares = link, scales, shares

    def cdf(self, z: Array) -> Array:
        return np.asarray(sum(share * self.link.cdf(z / scale) for scale, share in zip(self.scales, self.shares)))

    def survival(self, z: Array) -> Array:
        return np.asarray(sum(share * self.link.survival(z / scale) for scale, share in zip(self.scales, self.shares)))
