"""Rules for integrals against a standard normal density."""

from functools import cache

import numpy as np

from most_bridge.arrays import Array

# The numbers of nodes that are tried in turn.
LADDER = (5, 7, 9, 11, 15, 19, 25, 33, 45, 65, 97, 145, 217, 325, 487, 731, 1097, 1645)
MOST_HERMITE = 45


@cache
def log_rule(count: int, hermite: bool = False) -> tuple[Array, Array]:
    """Nodes z and log weights such that `sum(exp(log_weight) f(z))` is the integral of `f / sqrt(2 pi)`.

    Up to 45 nodes the rule is Gauss-Hermite. Integrands that need more have a sharp edge and one long tail, as when
    the SD is large and a subject never leaves the lowest level. There Gauss-Hermite's error falls only with the root
    of the count, so the rule becomes the trapezoid rule on a sinh grid, whose error falls with the count itself.
    """
    if hermite or count <= MOST_HERMITE:
        nodes, weights = np.polynomial.hermite_e.hermegauss(count)
        return nodes, np.log(weights / weights.sum()) + nodes**2 / 2
    grid, spacing = np.linspace(-3.5, 3.5, count, retstep=True)
    return 3 * np.sinh(grid), np.log(3 * np.cosh(grid) * spacing / np.sqrt(2 * np.pi))


def likely_enough(nodes: int, error: float, tolerance: float, subjects: int) -> int | None:
    """A finer rule whose error should be within `tolerance`, given that of `nodes`; None if none can be checked.

    The log of the error for each subject is about proportional to the 0.6th power of the count.
    """
    finer = [count for count in LADDER[:-1] if count > nodes]
    digits = -np.log(error / subjects) if 0 < error < 0.3 * subjects else 1.0
    wanted = nodes * min(max(-np.log(tolerance / subjects) / digits, 1) ** (1 / 0.6), 4 if nodes < 33 else 2)
    return next((count for count in finer if count >= wanted), finer[-1]) if finer else None


def normal_rule(count: int) -> tuple[Array, Array]:
    """Nodes and weights for the mean of a function of a standard normal, without nodes of negligible weight."""
    nodes, log_weights = log_rule(count)
    weights = np.exp(log_weights - nodes**2 / 2)
    kept = weights > 1e-18
    return nodes[kept], weights[kept] / weights[kept].sum()


def nodes_for(scale: float) -> int:
    """Enough nodes of `normal_rule` to average F(z + scale u) to about 1e-7."""
    wanted = 8 + 12 * scale**2 if scale < 1.7 else 45 * scale
    return next((count for count in LADDER if count >= wanted), LADDER[-1])
