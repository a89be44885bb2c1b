"""Starting values for gls and lme, read off the least-squares residuals."""

from collections.abc import Iterator, Sequence

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.likelihood.gaussian.engine import GaussianLikelihood
from most_bridge.likelihood.gaussian.objective import LinearObjective
from most_bridge.likelihood.gaussian.regression import Regression
from most_bridge.likelihood.gaussian.search.moments import moment_covariance
from most_bridge.structures.correlation import Hint
from most_bridge.structures.variance import BoundVariance

SCATTERED = 8
SMALL_STUDY = 150


def residual_hint(regression: Regression, starts: Indices) -> Hint:
    """`far` is the floor to which correlations would decay, judging by neighbours and by each series' two ends."""
    residuals = regression.standard[-1]
    ends = np.append(starts[1:], len(residuals))
    sizes = ends - starts
    if sizes.max() < 2:
        return Hint()
    first, last = residuals[starts], residuals[ends - 1]
    products = residuals[1:] @ residuals[:-1] - first[1:] @ last[:-1]
    near = float(products / (len(residuals) - (first @ first + last @ last) / 2 + 1e-300))
    # A long series has a third of its rows at each end.
    totals, counts = np.append(0.0, residuals.cumsum()), (sizes + 1) // 3
    across = (totals[starts + counts] - totals[starts]) @ (totals[ends] - totals[ends - counts])
    far, lag = float(across / (counts @ counts)), float((sizes - counts) @ counts**2 / (counts @ counts))
    # Residuals keep only a share of the errors' correlation.
    kept = 1 - regression.size / regression.rows
    near, far = (min(each / kept, (1 + each) / 2) for each in (near, min(far, near)))
    floor = far
    for _ in range(3 * (lag > 1.5 and 0 < far < near < 1)):
        serial = ((near - floor) / (1 - floor)) ** lag
        floor = max((far - serial) / (1 - serial), far / 2)
    return Hint(near, floor, residuals)


def starting_values(objective: LinearObjective, variance: Sequence[BoundVariance], starts: Indices) -> Iterator[Array]:
    """The likeliest start, then others that differ from it in one structure each."""
    regression, correlation = objective.likelihood.regression, objective.correlation
    residuals = regression.standard[-1]
    hint, x, share = residual_hint(regression, starts), np.zeros(objective.size), 0.0
    if objective.random:
        share = min(hint.far, hint.near) if correlation is not None else (hint.near + max(hint.far, hint.near / 2)) / 2
        share = min(max(share, 0.2), 0.999)
        hint = Hint((hint.near - share) / (1 - share), 0.1)
    unit = regression.scale / objective.sigma if objective.sigma else 1.0
    for part, span in zip(variance, objective.variance_spans):
        x[span] = part.start(residuals, unit * np.sqrt(1 - share))

    def with_effects(x: Array, first: float, others: float) -> Array:
        x = x.copy()
        for level, span in zip(objective.random, objective.random_spans):
            x[span] = np.arcsinh(others) * level.diagonal
            x[span.start] = np.arcsinh(first)
        return x

    ratio = np.sqrt(share / (1 - share) / max(len(objective.random), 1))
    x = with_effects(x, ratio, 0.3 + 0.2 * ratio)
    if correlation is None and objective.random:
        x = with_moments(objective, objective.likelihood, x)
    for level, span in zip(objective.random, objective.random_spans):
        if (given := level.given_start()) is not None:
            x[span] = given
    candidates = [np.empty(0)] if correlation is None else correlation.starts(hint)
    for candidate in candidates[: None if len(candidates[0]) else 1]:
        x = x.copy()
        x[objective.correlation_span] = candidate
        yield x
    x = x.copy()
    x[objective.correlation_span] = candidates[0]
    for part, span in zip(variance, objective.variance_spans):
        for other in part.other_starts(unit) if regression.rows <= SMALL_STUDY or not part.function.log_linear else ():
            yield np.concatenate([x[: span.start], other, x[span.stop :]])
    if objective.random:
        yield with_effects(x, 3 * ratio + 1, 3 * ratio + 1)
        if correlation is not None and len(candidates[0]):
            # Serial correlation may do the random effects' work.
            x[objective.correlation_span] = correlation.starts(residual_hint(regression, starts))[correlation.has_start]
        yield with_effects(x, 0.1, 0.1)


def with_moments(objective: LinearObjective, likelihood: GaussianLikelihood, x: Array) -> Array:
    """`x`, with the random effects at their moment estimates where there are such."""
    if (spread := moment_covariance(likelihood)) is None:
        return x
    only = objective.random[0]
    return np.append(
        only.from_standard([spread[own, own] for own, _ in only.spans]), x[objective.random_spans[0].stop :]
    )


def scattered(objective: LinearObjective, starts: Sequence[Array]) -> Iterator[Array]:
    """A last resort: points about the usual starts, the same ones every time."""
    random = np.random.default_rng(0)
    room = np.minimum((objective.box.upper - objective.box.lower) / 4, 0.7)
    for index in range(SCATTERED):
        yield objective.box.clip(starts[index % len(starts)] + room * random.standard_normal(objective.size))
    for part, span in zip(objective.variance, objective.variance_spans):
        count = span.stop - span.start
        if part.function.by_stratum_only and objective.random and 0 < count <= SCATTERED:
            # Each stratum in turn, the reference last, leaves its rows to the random effects.
            for ratios in (*(-3 * np.eye(count)), np.full(count, 3.0)):
                yield np.concatenate([starts[0][: span.start], ratios, starts[0][span.stop :]])
