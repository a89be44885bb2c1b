"""Integrals over a subject's two standard normal effects: z for its volatility, and u for its location.

Each subject has its own nodes, placed by its posterior mean and covariance, and its own number of them. With the nodes
held, the likelihood is a finite mixture whose gradient and information are exact (Louis's identity).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.likelihood.ordinal.information import Information
from most_bridge.likelihood.ordinal.quadrature import log_rule
from most_bridge.likelihood.remedies.predictor import Lines, Predictor

# The rules tried in turn. With two effects, z gets the rule before u's, because its posterior is nearer to normal.
COUNTS = (3, 5, 7, 11, 15, 19, 25, 33, 45, 65, 97, 145, 217)
TOP = len(COUNTS) - 2
CELLS = 40_000
FINEST = 1e-8  # the error for each subject
WIDE = (0.5, 0.7, 0.9)


class Nodes(NamedTuple):
    """For some `subjects`: z is (subjects, nodes of z, 1), and u and the log weights have u's nodes last."""

    subjects: Indices
    z: Array
    u: Array
    log_weights: Array

    def posterior(self, log_terms: Array) -> tuple[Array, Array]:
        """The nodes' posterior probabilities and the subjects' log-likelihoods, from those at each node."""
        joint = log_terms + self.log_weights
        top = joint.max(axis=(1, 2), keepdims=True)
        shares = np.exp(joint - top)
        total = shares.sum(axis=(1, 2), keepdims=True)
        return shares / total, (top + np.log(total)).ravel()


@dataclass(frozen=True)
class Evaluation:
    """The negative log-likelihood and its derivatives. `effects` holds the posterior means of u and z by subject."""

    value: float
    gradient: Array
    information: Information
    effects: Array
    slopes: Array  # of the log-likelihood in each row's predictors, its weight of u and, if ordinal, sigma_v
    lost: Array | None = None  # the information that the subjects' effects would add, were they known


class Integral:
    """A likelihood of rows sorted by subject. It remembers its nodes, so each thread needs its own."""

    def __init__(self, predictor: Predictor, starts: Indices, integrates_u: bool) -> None:
        self.predictor, self.starts, self.integrates_u = predictor, starts, integrates_u
        self.lengths = np.diff(starts, append=len(predictor.elapsed))
        self.costs = self.lengths
        self.everyone, self.rungs = np.arange(len(starts)), np.zeros(len(starts), dtype=np.intp)
        # The mean and SD of z; the mean of u, its slope in z and its SD given z.
        self.centres = np.tile(np.array([[0.0], [1.0], [0.0], [0.0], [1.0]]), len(starts))
        self.edges: tuple[Array, float] | None = None
        self._last: Lines | None = None

    def log_terms(self, lines: Lines, nodes: Nodes) -> Array:
        """The subjects' log-likelihoods at each node."""
        raise NotImplementedError

    def evaluate(self, x: Array) -> Evaluation | None:
        """None where the likelihood is not defined."""
        raise NotImplementedError

    def lines(self, x: Array) -> Lines:
        self._last = Lines(self.predictor, x, self._last)
        return self._last

    def allows(self, lines: Lines) -> bool:
        return True

    def find_edges(self, lines: Lines) -> tuple[Array, float] | None:
        """Where the integrand is steepest, if `nodes_of_u` needs to know."""
        return None

    def sigma_v(self, x: Array) -> float:
        return 0.0 if self.predictor.sigma_v is None else float(x[self.predictor.sigma_v])

    def result(self, value: float, gradient: Array, information: Array, *rest: Array) -> Evaluation | None:
        if not np.isfinite(value + information.sum()):
            return None
        bounded = len(gradient) - self.predictor.fixed
        return Evaluation(-value, -gradient, Information.dense((information + information.T) / 2, bounded), *rest)

    def counts(self, rung: int) -> tuple[int, int]:
        has_z = self.predictor.has_volatility
        return (COUNTS[rung + (not self.integrates_u)] if has_z else 1), (COUNTS[rung + 1] if self.integrates_u else 1)

    def batches(self, subjects: Indices, rungs: Indices) -> Iterator[Nodes]:
        """Subjects with the same rule and similar lengths, in batches that fit in the processor's cache."""
        for rung in np.unique(rungs).tolist():
            chosen = subjects[rungs == rung]
            chosen = chosen[np.argsort(-self.costs[chosen], kind="stable")]
            (outer, outer_weights), inner = log_rule(self.counts(rung)[0]), self.counts(rung)[1]
            while len(chosen):
                count = max(1, CELLS // (len(outer) * inner * self.costs[chosen[0]]))
                some, chosen = chosen[:count], chosen[count:]
                z_mean, z_sd = self.centres[:2, some, None, None]
                z = z_mean + z_sd * outer[:, None]
                u, u_weights = self.nodes_of_u(some, z, rung)
                yield Nodes(some, z, u, outer_weights[:, None] + np.log(z_sd) + u_weights - (z * z + u * u) / 2)

    def nodes_of_u(self, subjects: Indices, z: Array, rung: int) -> tuple[Array, Array]:
        """For each value of z: nodes, and log weights as `log_rule` gives them."""
        z_mean, _, u_mean, slope, u_sd = self.centres[:, subjects, None, None]
        nodes, log_weights = log_rule(self.counts(rung)[1])
        return u_mean + slope * (z - z_mean) + u_sd * nodes, log_weights + np.log(u_sd)

    def by_subject(self, lines: Lines, subjects: Indices, rungs: Indices) -> Array:
        values = np.empty(len(self.starts))
        for nodes in self.batches(subjects, rungs):
            values[nodes.subjects] = nodes.posterior(self.log_terms(lines, nodes))[1]
        return values[subjects]

    def centre(self, lines: Lines, rung: int) -> None:
        """Move each subject's nodes to its posterior, again and again until they stay."""
        moving = self.everyone if max(self.counts(rung)) > 1 else self.everyone[:0]
        for _ in range(60):
            if not len(moving):
                return
            batches = self.batches(moving, np.full(len(moving), rung))
            moving = np.concatenate([self._move(nodes, self.log_terms(lines, nodes)) for nodes in batches])

    def _move(self, nodes: Nodes, log_terms: Array) -> Indices:
        """Returns the subjects whose nodes moved far."""
        shares, old = nodes.posterior(log_terms)[0], self.centres[:, nodes.subjects]

        def mean(values: Array) -> Array:
            return (shares * values).sum(axis=(1, 2))

        z_mean, u_mean = mean(nodes.z), mean(nodes.u)
        z, u = nodes.z - z_mean[:, None, None], nodes.u - u_mean[:, None, None]
        z_variance, covariance = mean(z * z), mean(z * u)
        slope = np.where(z_variance > 0.1 * old[1] ** 2, covariance / (z_variance + 1e-300), old[3])
        sds = np.sqrt([z_variance, np.maximum(mean(u * u) - slope * covariance, 0)])
        shifts = np.abs([z_mean - old[0], u_mean - old[2] - old[3] * (z_mean - old[0])]) / old[[1, 4]]
        # A posterior beyond the nodes, or between them, looks narrower than it is.
        sds = np.maximum(sds, old[[1, 4]] * np.where(shifts > 1.5, 1.0, 0.5))
        sds[np.array(nodes.u.shape[1:]) == 1] = 1.0
        new = np.array([z_mean, sds[0], u_mean, slope, sds[1]])
        usable = np.isfinite(new).all(axis=0)
        self.centres[:, nodes.subjects] = np.where(usable, new, old)
        return nodes.subjects[usable & ((shifts > 0.5) | (np.abs(np.log(sds / old[[1, 4]])) > 0.2)).any(axis=0)]

    def adapt(self, x: Array, accuracy: float | None) -> bool:
        """Choose nodes that give the log-likelihood at `x` to this accuracy, or else the fewest. False if none do."""
        lines = self.lines(x)
        # A wide spread of scales makes the posteriors far from normal.
        self.rungs[:] = lowest = int(np.searchsorted(WIDE, abs(self.sigma_v(x))))
        if not self.allows(lines):
            return True
        self.centre(lines, lowest + (accuracy is not None))
        self.edges = self.find_edges(lines)
        if accuracy is None or max(self.counts(0)) == 1:
            return True
        self.rungs[:] = lowest + (1 if accuracy > 1e-4 else 2)
        unsettled, tolerance = self.everyone, max(2 * accuracy / len(self.starts), FINEST)
        values = self.by_subject(lines, unsettled, self.rungs)
        while len(unsettled) and self.rungs[unsettled[0]] < TOP:
            finer = self.by_subject(lines, unsettled, self.rungs[unsettled] + 1)
            changes = np.abs(finer - values)
            moved = changes > tolerance
            unsettled, values = unsettled[moved], finer[moved]
            self.rungs[unsettled] += 1
        return not len(unsettled) or bool(changes.sum() < accuracy)

    def loglik(self, x: Array, accuracy: float) -> float:
        with np.errstate(all="ignore"):
            self.adapt(x, accuracy)
            lines = self.lines(x)
            return float(self.by_subject(lines, self.everyone, self.rungs).sum()) if self.allows(lines) else -np.inf
