"""B-splines, natural splines and restricted cubic splines at given knots."""

from typing import Any

import numpy as np


def b_splines(x: np.ndarray, knots: np.ndarray, degree: int, derivative: int = 0) -> np.ndarray:
    """Every B-spline on `knots` (both boundaries and those between). The end pieces carry on beyond the boundaries."""
    padded = np.concatenate([[knots[0]] * degree, knots, [knots[-1]] * degree])
    count = len(padded) - degree - 1
    first, last = np.searchsorted(padded, knots[0], "right") - 1, np.searchsorted(padded, knots[-1], "left") - 1
    span = np.clip(np.searchsorted(padded, x, "right") - 1, first, last)
    pieces = [np.ones(len(x))]
    for order in range(1, degree + 1):
        raised = [np.zeros(len(x))]
        for at, piece in enumerate(pieces):
            lower, upper = padded[span + at + 1 - order], padded[span + at + 1]
            share = piece / (upper - lower)
            falling, rising = (-order, order) if order > degree - derivative else (upper - x, x - lower)
            raised[-1] += falling * share
            raised.append(rising * share)
        pieces = raised
    basis = np.zeros((len(x), count), order="F")
    rows = np.arange(len(x))
    for at, piece in enumerate(pieces):
        basis[rows, span - degree + at] = piece
    return basis


def natural_splines(x: np.ndarray, knots: np.ndarray, intercept: bool) -> np.ndarray:
    """The cubic splines with no curvature at the boundaries, continued as straight lines beyond them."""
    inside = np.clip(x, knots[0], knots[-1])
    basis = b_splines(inside, knots, 3)
    outside = np.flatnonzero(np.abs(x - inside) > 0)
    if len(outside):
        basis[outside] += (x - inside)[outside, None] * b_splines(inside[outside], knots, 3, derivative=1)
    start = 0 if intercept else 1
    curvature = b_splines(knots[[0, -1]], knots, 3, derivative=2)[:, start:]
    return basis[:, start:] @ np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]


def restricted_cubic_splines(x: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """`x` and Harrell's truncated cubes, divided by the squared range of the knots."""
    cubes = (np.maximum(x - knots[:, None], 0) / (knots[-1] - knots[0]) ** (2 / 3)) ** 3
    inner, before_last, last = knots[:-2, None], knots[-2], knots[-1]
    tails = (cubes[-1] * (before_last - inner) - cubes[-2] * (last - inner)) / (last - before_last)
    return np.vstack([x, cubes[:-2] + tails]).T


def restricted_cubic_knots(x: np.ndarray, count: int) -> np.ndarray:
    """rms's default knots: evenly spaced quantiles, with its rules for few values, small samples and tied ends."""
    values, counts = np.unique(x, return_counts=True)
    if len(values) - 2 <= count:
        return values[1:-1]
    outer = 0.1 if count == 3 else 0.05 if count < 7 else 0.025
    tied = counts / len(x) >= 0.05
    # A pile at an end, such as many zeros, gets a knot at the next value; the other knots come from what is left.
    low, high = (False, False) if tied[1:-1].any() else (bool(tied[0]), bool(tied[-1]))
    rest = np.sort(x[(x > (values[1] if low else -np.inf)) & (x < (values[-2] if high else np.inf))])
    left = count - low - high
    shares = {1: [0.5], 2: [0.5, 1 - outer]}.get(left, np.linspace(outer, 1 - outer, left))
    beside_piles = [*values[1:2][:low], *values[-2:-1][:high]]
    knots = _quantiles(rest, shares)
    if len(np.unique([*knots, *beside_piles])) < 3:
        knots = _quantiles(rest, np.linspace(outer, 1 - outer, 2 * left))
        if len(np.unique([*knots, *beside_piles])) < 3:
            return np.unique(knots)
    if len(rest) < 100 and left > 1:
        knots[0] = knots[0] if low else rest[4]
        knots[left - 1] = knots[left - 1] if high else rest[-5]
    return np.unique([*knots, *beside_piles])


def _quantiles(ordered: np.ndarray, shares: Any) -> np.ndarray:
    """Rounding the positions keeps a knot that falls on a value exactly on it."""
    positions = np.round(np.multiply(shares, len(ordered) - 1), 9)
    return np.interp(positions, np.arange(len(ordered)), ordered)
