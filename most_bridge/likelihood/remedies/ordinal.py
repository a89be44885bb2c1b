"""The ordinal model: a row's probability is `F(s (upper + w u)) - F(s (lower + w u))`, with `s = exp(-sigma_v z)`."""

from typing import NamedTuple

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.likelihood.ordinal.links import EDGE, CumulativeLink, Terms
from most_bridge.likelihood.remedies.integral import WIDE, Evaluation, Integral, Nodes
from most_bridge.likelihood.remedies.predictor import Lines, Predictor

# From this rung on, and with both effects, the nodes of u gather at the edges: sooner for the widest spreads.
EDGED, SOONEST_EDGED = 6, 3
REACH = 6.5


class _Cells(NamedTuple):
    """A batch's rows as (subjects, rows), their case weights, 0 in the padding, and what they are at each node."""

    rows: Indices
    weights: Array
    scale: Array
    upper: Array
    lower: Array
    terms: Terms

    def totals(self, cells: Array) -> Array:
        """Over each subject's rows, at each node."""
        return (_flat(cells) @ self.weights[..., None]).reshape(cells.shape[:3])


class OrdinalIntegral(Integral):
    """The two predictors are each row's upper and lower argument of F."""

    def __init__(self, predictor: Predictor, starts: Indices, link: CumulativeLink, weights: Array | None) -> None:
        super().__init__(predictor, starts, integrates_u=predictor.loading is not None)
        self.link, self.weights = link, np.ones(len(predictor.elapsed)) if weights is None else weights
        self.finite = np.abs(predictor.design[:, -1]) < EDGE / 2

    def find_edges(self, lines: Lines) -> tuple[Array, float] | None:
        """The ends of the range of u in which all a subject's outcomes are the likeliest, and `sigma_v`."""
        if not (self.integrates_u and self.predictor.has_volatility):
            return None
        weight = np.where(lines.values[2] == 0, 1e-100, lines.values[2])
        low, high = np.sort(-lines.values[:2] / weight, axis=0)
        edges = np.array([np.maximum.reduceat(low, self.starts), np.minimum.reduceat(high, self.starts)])
        mean, sd = self.centres[2], np.hypot(self.centres[4], self.centres[1] * self.centres[3])
        # Between edges that are in order the posterior follows the prior, however narrow it looked on the last nodes.
        matters = (np.abs(edges - mean) < 4 * sd) | ((edges[0] < edges[1]) & (edges**2 < mean**2 + 16))
        edges = np.where(matters, edges, np.nan)
        edges = np.where(np.isnan(edges), edges[::-1], edges)
        steepest = np.maximum.reduceat(np.abs(weight), self.starts)
        return np.array([*np.where(np.isnan(edges), mean, edges), 2 / steepest, 2 * sd]), self.sigma_v(lines.x)

    def nodes_of_u(self, subjects: Indices, z: Array, rung: int) -> tuple[Array, Array]:
        """At a small scale the likelihood is a step at each edge, which Gauss-Hermite resolves very slowly.

        The rule for that is the trapezoid rule in the mean of `asinh((u - edge) / width)` over the two edges.
        """
        if self.edges is None or rung < (SOONEST_EDGED if abs(self.edges[1]) > WIDE[-1] else EDGED):
            return super().nodes_of_u(subjects, z, rung)
        (first, second, width, widest), mean = self.edges[0][:, subjects, None, None], self.centres[2, subjects]
        width = np.clip(width * np.exp(self.edges[1] * z), 1e-4 * widest, widest)
        ends = np.array([np.minimum(mean, 0) - REACH, np.maximum(mean, 0) + REACH])[..., None, None]
        low, high = (np.arcsinh((ends - first) / width) + np.arcsinh((ends - second) / width)) / 2
        count = self.counts(rung)[1]
        t = low + (high - low) * np.linspace(0, 1, count)
        u = (first + second) / 2 + np.tanh(t) * np.hypot(width * np.cosh(t), (second - first) / 2)
        density = (1 / np.hypot(u - first, width) + 1 / np.hypot(u - second, width)) / 2
        return u, np.log((high - low) / (count - 1) / density / np.sqrt(2 * np.pi))

    def allows(self, lines: Lines) -> bool:
        return bool((lines.values[0] > lines.values[1]).all())

    def _cells(self, lines: Lines, nodes: Nodes) -> _Cells:
        lengths = self.lengths[nodes.subjects, None]
        places = np.arange(lengths.max())
        rows = self.starts[nodes.subjects, None] + np.minimum(places, lengths - 1)
        upper, lower, weight = lines.values[:, rows[:, None, None]]
        scale = np.exp(np.clip(-self.sigma_v(lines.x) * nodes.z, -60, 60))
        shift, gap = (scale * nodes.u)[..., None] * weight, scale[..., None] * (upper - lower)
        upper, lower = shift + scale[..., None] * upper, np.add(shift, scale[..., None] * lower, out=shift)
        weights = self.weights[rows] * (places < lengths)
        return _Cells(rows, weights, scale, upper, lower, self.link.terms(upper, lower, gap))

    def log_terms(self, lines: Lines, nodes: Nodes) -> Array:
        cells = self._cells(lines, nodes)
        return cells.totals(cells.terms.log_p)

    def evaluate(self, x: Array) -> Evaluation | None:
        lines, sigma_v = self.lines(x), self.predictor.sigma_v
        if not self.allows(lines):
            return None
        value, loss = 0.0, _Loss(self.predictor)
        # For each row, in its upper argument, its lower one, its weight of u and sigma_v: 4 slopes, then 10 curvatures.
        by_row, effects = np.empty((14, len(self.weights))), np.empty((2, len(self.starts)))
        for nodes in self.batches(self.everyone, self.rungs):
            cells = self._cells(lines, nodes)
            shares, logliks = nodes.posterior(cells.totals(cells.terms.log_p))
            value += logliks.sum()
            effects[:, nodes.subjects] = [(shares * effect).sum(axis=(1, 2)) for effect in (nodes.u, nodes.z)]
            means, stretch = self._posterior_means(cells, nodes, shares)
            real = cells.weights > 0
            by_row[:, cells.rows[real]] = (means * cells.weights)[:, real]
            if shares[0].size > 1:
                loss.add(cells, *self._scores(cells, nodes, shares, lines, stretch))
        lost = loss.total()
        slopes, curvatures = by_row[:4], by_row[4 + np.array([[0, 1, 2], [1, 3, 4], [2, 4, 5]])]
        gradient, information = lines.chain(slopes[:3], curvatures)
        if sigma_v is not None:
            gradient[sigma_v] = slopes[3].sum()
            information[sigma_v] = information[:, sigma_v] = lines.gradient(by_row[10:13])
            information[sigma_v, sigma_v] = by_row[13].sum()
        return self.result(value, gradient, information - lost, effects, slopes, lost)

    def _posterior_means(self, cells: _Cells, nodes: Nodes, shares: Array) -> tuple[Array, Array | None]:
        """The 14 numbers of each row, and each cell's slope in the log of its scale."""
        _, upper_slope, lower_slope, upper_bend, lower_bend, coupling = cells.terms
        assert coupling is not None
        means, by_u = np.zeros((14, *cells.rows.shape)), np.array([shares, shares * nodes.u, shares * nodes.u**2])

        def mean(weights: Array, values: Array) -> Array:
            lines = weights.reshape(len(weights), len(shares), -1).swapaxes(0, 1)
            return (lines @ _flat(np.broadcast_to(values, cells.upper.shape))).swapaxes(0, 1)

        once, twice = by_u[:2] * cells.scale, by_u * cells.scale**2
        above, below = mean(once, upper_slope), mean(once, lower_slope)
        means[:3] = above[0], below[0], above[1] + below[1]
        above, below, spring = mean(twice, upper_bend), mean(twice, lower_bend), mean(twice[:1], coupling)[0]
        means[4:10] = above[0] + spring, -spring, above[1], below[0] + spring, below[1], above[2] + below[2]
        if self.predictor.sigma_v is None:
            return means, None
        upper, lower = (side * ends[cells.rows][:, None, None] for side, ends in zip(cells[3:5], self.finite))
        stretch, pull = upper_slope * upper + lower_slope * lower, coupling * (upper - lower)
        upper_change, lower_change = upper_slope - upper_bend * upper - pull, lower_slope - lower_bend * lower + pull
        above, below = mean(once * nodes.z, upper_change), mean(once * nodes.z, lower_change)
        means[10:13] = above[0], below[0], above[1] + below[1]
        means[3] = -mean(by_u[:1] * nodes.z, stretch)[0]
        means[13] = -mean(by_u[:1] * nodes.z**2, upper * upper_change + lower * lower_change)[0]
        return means, stretch

    def _scores(
        self, cells: _Cells, nodes: Nodes, shares: Array, lines: Lines, stretch: Array | None
    ) -> tuple[Array, Array | None]:
        """Roots of their posterior covariances, nodes last: in the narrow parameters, and in each row's shift."""
        upper, lower = (_flat(each).swapaxes(1, 2) for each in cells.terms[1:3])
        narrow = self.predictor.narrow
        sides, weighing = (
            each.take(cells.rows, axis=-1) * cells.weights for each in (lines.slopes, lines.weight_slopes)
        )
        scores, both = np.zeros((len(shares), len(narrow), shares[0].size)), upper + lower
        scores[:, : sides.shape[1]] = sides[0].swapaxes(0, 1) @ upper + sides[1].swapaxes(0, 1) @ lower

        def by_node(values: Array) -> Array:
            return np.broadcast_to(values, shares.shape).reshape(len(shares), 1, -1)

        def centred(values: Array) -> Array:
            values = values * by_node(cells.scale) if stretch is not None else values
            return (values - values @ by_node(shares).mT) * by_node(np.sqrt(shares))

        scores[:, np.searchsorted(narrow, self.predictor.weighing)] += weighing.swapaxes(0, 1) @ both * by_node(nodes.u)
        if stretch is not None:
            by_sigma_v = -nodes.z * cells.totals(stretch) / cells.scale
            scores[:, narrow.tolist().index(self.predictor.sigma_v)] = by_node(by_sigma_v)[:, 0]
        return centred(scores), None if self.predictor.wide is None else centred(both)


class _Loss:
    """The information that is lost by not knowing the subjects' effects: the covariance of their scores."""

    def __init__(self, predictor: Predictor) -> None:
        self.wide, self.narrow, self.size = predictor.wide, predictor.narrow, len(predictor.box.lower)
        self.square = np.zeros((len(self.narrow), len(self.narrow)))
        self.across = np.zeros((0 if self.wide is None else len(predictor.elapsed), len(self.narrow)))
        self.mixtures: list[tuple[Array, Indices, Indices]] = []

    def add(self, cells: _Cells, scores: Array, shifts: Array | None) -> None:
        flat = scores.mT.reshape(-1, scores.shape[1])
        self.square += flat.T @ flat
        if shifts is None:
            return
        (_, rows, nodes), real = shifts.shape, cells.weights > 0
        self.across[cells.rows[real]] = (shifts @ scores.mT * cells.weights[..., None])[real]
        # A subject's scores in the wide columns have no more dimensions than it has rows.
        shares = (np.linalg.qr(shifts.mT, mode="r") if rows < nodes else shifts.mT) * cells.weights[:, None]
        places = np.broadcast_to(cells.rows[:, None], shares.shape)
        self.mixtures.append((shares.ravel(), places.ravel(), np.full(shares.size // rows, rows)))

    def total(self) -> Array:
        lost = np.zeros((self.size, self.size))
        lost[self.narrow[:, None], self.narrow] = self.square
        if self.wide is not None and self.mixtures:
            shares, rows, lengths = map(np.concatenate, zip(*self.mixtures))
            lost[self.wide.at, self.wide.at] = self.wide.mixed_gram(
                shares, rows, lengths.cumsum(), np.ones(len(lengths))
            )
            self.wide.border(lost, self.narrow, self.across.T)
        return lost


def _flat(cells: Array) -> Array:
    """With one axis for all of a subject's nodes."""
    return cells.reshape(len(cells), -1, cells.shape[3])
