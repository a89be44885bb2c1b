"""The likelihood of independent rows, and what it shares with the likelihood that has a random effect."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from most_bridge.arrays import Array, Mask
from most_bridge.inference.optimise import TOLERANCE, Box, Optimum, minimise
from most_bridge.likelihood.ordinal.information import Information
from most_bridge.likelihood.ordinal.links import CumulativeLink
from most_bridge.likelihood.ordinal.rows import Rows

# Given the parameters, returns a value, its gradient, and its Hessian in the information's corner.
Penalty = Callable[[Array], tuple[float, Array, Array]]

# From this many rows, a fit to a sample of them is a cheaper start than the first few iterations.
SAMPLE_FROM = 30_000
MAX_ITERATIONS = 200


@dataclass(frozen=True)
class Evaluation:
    """The negative log-likelihood at one point, with its derivatives and each row's slopes in its two arguments."""

    value: float
    gradient: Array
    information: Information
    upper_slope: Array
    lower_slope: Array


@dataclass(frozen=True)
class Solution:
    optimum: Optimum
    evaluation: Any  # at the optimum; None if not even the start was feasible


class Descent:
    """One run of Newton's method."""

    def __init__(self, likelihood: Any, penalty: Penalty | None = None) -> None:
        self.likelihood, self.penalty = likelihood, penalty
        self.latest: Any = None
        self.accepted: Any = None
        self.step, self.max_iterations = np.zeros(0), MAX_ITERATIONS

    def evaluate(self, x: Array) -> Any:
        """None where a probability is not positive."""
        return self.likelihood.evaluate(x)

    def objective(self, x: Array) -> tuple[float, Array]:
        self.latest = self.evaluate(x)
        if self.latest is None:
            return np.inf, np.zeros(len(x))
        self.information = self.latest.information
        if self.penalty is None:
            return self.latest.value, self.latest.gradient
        value, gradient, hessian = self.penalty(x)
        self.information = self.information.plus(hessian)
        return self.latest.value + value, self.latest.gradient + gradient

    def newton(self, x: Array, gradient: Array, free: Mask) -> Array:
        self.accepted = self.latest
        self.step = self.information.step(x, gradient, free)
        return self.step

    def run(self, start: Array, box: Box | None = None, tolerance: float = TOLERANCE) -> Solution:
        optimum = minimise(
            self.objective, start, box, newton=self.newton, tolerance=tolerance, max_iterations=self.max_iterations
        )
        return Solution(optimum, self.accepted)


class IndependentLikelihood:
    """A sum over rows. Where few rows are distinct, as with discrete covariates, each is computed once."""

    def __init__(self, rows: Rows, link: CumulativeLink) -> None:
        self.every, self.link = rows, link
        collapsed = rows.collapsed()
        self.rows = rows if collapsed is None else collapsed[0]
        self.position = None if collapsed is None else collapsed[1]

    def loglik(self, x: Array) -> float:
        upper, lower, gap = self.rows.arguments(x)
        if not gap.min() > 0:
            return -np.inf
        with np.errstate(all="ignore"):
            return float(self.rows.weigh(self.link.terms(upper, lower, gap)).log_p.sum())

    def evaluate(self, x: Array) -> Evaluation | None:
        slopes = np.empty((2, len(self.rows)))
        totals: list[Any] = []
        for at, part in self.rows.parts:
            upper, lower, gap = part.arguments(x)
            if not gap.min() > 0:
                return None
            terms = part.weigh(self.link.terms(upper, lower, gap))
            assert terms.coupling is not None
            slopes[0, at], slopes[1, at] = terms.upper_slope, terms.lower_slope
            curvature = part.curvature(terms.upper_curvature, terms.lower_curvature, terms.coupling)
            sums = [terms.log_p.sum(), part.gradient(terms.upper_slope, terms.lower_slope), *curvature]
            totals = [total + piece for total, piece in zip(totals, sums)] if totals else sums
        loglik, gradient, mass, springs, columns = totals
        if not np.isfinite(loglik + columns.sum() + mass.sum()):
            return None
        information = Information.from_pieces(mass, springs, columns, self.rows.few)
        return Evaluation(-float(loglik), -gradient, information, *slopes)

    def start(self) -> Array:
        rows = self.rows
        if len(rows) >= SAMPLE_FROM and rows.few and not len(rows.gap_columns):
            chosen = np.random.default_rng(0).integers(len(self.every), size=len(rows) // 16)
            sample = self.every.take(np.sort(chosen))
            if np.bincount(sample.level, minlength=rows.intercepts + 1).min() >= 5:
                # The loose tolerance stops a coefficient that is separated in the sample alone from running away.
                smaller = IndependentLikelihood(sample, self.link)
                return Descent(smaller).run(smaller.start(), tolerance=2.0).optimum.x
        shares = rows.marginal_shares()
        null = np.concatenate([self.link.quantile(shares), np.zeros(len(rows.columns))])
        plain = self.every.weights is None and rows.offset is None and not len(rows.gap_columns)
        if self.link.name == "cauchit" or not plain:
            return null
        # Least squares on each level's latent score saves about three iterations. The columns are orthonormal.
        share = np.full(len(rows), 1 / len(rows)) if rows.weights is None else rows.weights / len(self.every)
        score = -self.link.quantile((np.append(1, shares) + np.append(shares, 0)) / 2).take(rows.level)
        score -= share @ score
        slopes = rows.columns @ (share * score)
        if np.abs(slopes @ rows.columns).max() > 6:
            return null
        stretch = 1 / np.sqrt(max(1 - slopes @ slopes / (share @ score**2), 0.1))
        start = np.append(null[: len(shares)], slopes) * stretch
        return self._with_shares(start, null) if stretch > 1.2 and rows.few else start

    def _with_shares(self, start: Array, null: Array) -> Array:
        """Move the intercepts towards each level's observed share. Stretching alone puts a rare level too far out."""
        k, matched = self.rows.intercepts, start.copy()
        # Steps of the golden ratio fall in with no table's order.
        sample = (np.arange(500) * 0.6180339887 % 1 * len(self.every)).astype(np.intp)
        linear = start[k:] @ self.every.columns.take(sample, axis=1)
        for _ in range(2):
            implied = self.link.cdf(matched[:k, None] + linear).mean(axis=1)
            matched[:k] += null[:k] - self.link.quantile(np.clip(implied, 1e-12, 1 - 1e-12))
        return matched if self.rows.is_feasible(matched) else start

    def solve(
        self, start: Array, box: Box | None = None, penalty: Penalty | None = None, tolerance: float = TOLERANCE
    ) -> Solution:
        solution = Descent(self, penalty).run(start, box, tolerance)
        if self.position is None or (found := solution.evaluation) is None:
            return solution
        slopes = (np.array([found.upper_slope, found.lower_slope]) / self.rows.weights).take(self.position, axis=1)
        if self.every.weights is not None:
            slopes *= self.every.weights
        return replace(solution, evaluation=replace(found, upper_slope=slopes[0], lower_slope=slopes[1]))
