"""Directions in which the likelihood has no maximum.

Under separation Newton's method pushes some ends of some rows' intervals so far out that they no longer count. What
the remaining ends leave undetermined is infinite or arbitrary; everything else has converged to its limit.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from most_bridge.arrays import Array, Mask
from most_bridge.likelihood.ordinal.links import EDGE
from most_bridge.likelihood.ordinal.rows import Rows

SATURATED = 1e-7


class Separation(NamedTuple):
    """`directions` has a column for each flat direction. `loose` marks intercepts that are flat by themselves."""

    directions: Array
    loose: Mask


def open_ends(rows: Rows, upper_slope: Array, lower_slope: Array) -> tuple[Mask, Mask]:
    """Which rows' upper and lower arguments still move the likelihood."""
    least = SATURATED if rows.weights is None else SATURATED * rows.weights
    return upper_slope > least, lower_slope < -least


def find_separation(rows: Rows, upper_slope: Array, lower_slope: Array) -> Separation:
    k = rows.intercepts
    upper, lower = open_ends(rows, upper_slope, lower_slope)
    counts = np.bincount(rows.level, minlength=k + 1)
    ends = 2 * len(rows) - counts[0] - counts[k]
    if np.count_nonzero(upper) + np.count_nonzero(lower) == ends and not len(rows.gap_columns):
        return Separation(np.empty((rows.size, 0)), np.zeros(k, dtype=bool))
    mass, _, columns = rows.curvature(upper.astype(float), lower.astype(float), np.zeros(len(rows)))
    response = columns[:k] / np.maximum(mass, 1)[:, None]
    values, vectors = np.linalg.eigh(columns[k:] - columns[:k].T @ response)
    flat = vectors[:, values < 1e-10 * len(rows)]
    return Separation(np.vstack([-response @ flat, flat]), mass == 0)


def uncrossed(
    rows: Rows, x: Array, separation: Separation, spacings: Callable[[Array, Array], Array], partial: Array
) -> Array:
    """Move `x` along flat directions, if that can put every row's cuts in order at no cost in likelihood.

    When a group never reaches its top two levels, the lower of those cuts runs off to minus infinity and passes the
    higher one, which nothing determines. `spacings(x, partial)` gives the gaps that must not be negative.
    """
    directions = np.hstack([separation.directions, np.eye(rows.size)[:, np.flatnonzero(separation.loose)]])
    if not directions.shape[1]:
        return x
    partial = np.unique(partial, axis=0)
    gaps = spacings(x, partial)
    if gaps.min() >= 0:
        return x
    from scipy.optimize import linprog

    moves = [replace(rows, offset=None).arguments(direction)[:2] for direction in directions.T]
    outward = np.array([np.concatenate([upper, -lower]) for upper, lower in moves]).T
    outward = np.unique(outward[np.abs(outward[:, 0]) < EDGE / 2].round(9), axis=0)
    gains = np.vstack([np.array([spacings(direction, partial) for direction in directions.T]).T.round(9), outward])
    # Every gap keeps a margin: one that ended at exactly 0 would be negative by the solver's tolerance.
    margin = np.where(gaps < 0, 1e-3, np.minimum(gaps / 2, 1e-3))
    slack = np.concatenate([gaps - margin, np.full(len(outward), 1e-5)])
    found = linprog(np.ones(2 * directions.shape[1]), A_ub=np.hstack([-gains, gains]), b_ub=slack)
    if not found.success:
        return x
    forward, backward = np.split(found.x, 2)
    return np.concatenate([x[: rows.size] + directions @ (forward - backward), x[rows.size :]])
