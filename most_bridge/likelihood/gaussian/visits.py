"""The exact Hessian of an unstructured model, whose parameters are too many for differences.

Every subject's covariance is a submatrix of one matrix `S` over the visits. With `W` its inverse, padded with 0,
`a = W r` for the residuals and `B = W X L`, where `L L'` is the coefficients' covariance, the second derivative of the
negative log-likelihood along changes `E` and `F` of `S` is

    sum tr(E W F (a a' + B B' - W / 2)) - q_E' q_F - tr(Q_E Q_F) / 2,    q_E = sum B' E a,    Q_E = sum B' E B

over the subjects. Under ML, `B B'` and the last term are left out.
"""

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.optimise import MANY_PARAMETERS
from most_bridge.likelihood.gaussian.objective import LinearObjective
from most_bridge.structures.unstructured import BoundUnstructured

WIDEST = 3000


def suits(objective: LinearObjective) -> bool:
    """A gls with many free correlations, whose log standard deviations are linear and depend on the visit alone."""
    correlation, likelihood = objective.correlation, objective.likelihood
    if not isinstance(correlation, BoundUnstructured) or objective.random or objective.sigma is not None:
        return False
    if objective.size <= MANY_PARAMETERS or correlation.held.any():
        return False
    visits = correlation.visits[likelihood.rows]
    present, first = np.unique(visits, return_index=True)
    if len(present) < correlation.size or correlation.size * likelihood.regression.size > WIDEST:
        return False
    return all(
        part.function.log_linear and (key == key[first][visits]).all()
        for part in objective.variance
        for key in (part.covariate, part.strata)
    )


class VisitModel:
    """Points `x` end with log sigma."""

    def __init__(self, objective: LinearObjective) -> None:
        assert isinstance(objective.correlation, BoundUnstructured)
        self.objective, self.correlation, likelihood = objective, objective.correlation, objective.likelihood
        visits, size = self.correlation.visits[likelihood.rows], self.correlation.size
        self.data = np.zeros((len(likelihood.weights), size, likelihood.regression.size + 1))
        present = np.zeros((len(likelihood.weights), size), dtype=bool)
        for batch, data in zip(likelihood.layout.batches, likelihood.data):
            place, block = np.nonzero(np.ones(batch.rows.shape) if batch.live is None else batch.live)
            cell = batch.blocks.start + block, visits[batch.cells].reshape(batch.rows.shape)[place, block]
            self.data[cell], present[cell] = data[:, place, block].T, True
        _, first, self.pattern = np.unique(present @ 2 ** np.arange(size), return_index=True, return_inverse=True)
        self.seen = present[first, :, None] & present[first, None]
        self.counts = np.bincount(self.pattern, likelihood.weights)

        # The log standard deviations at the visits are `origin + slopes @ x`, and are centred as the objective's are.
        self.origin, self.slopes = np.zeros(size), np.zeros((size, objective.size + 1))
        cells = np.unique(visits, return_index=True)[1]
        for part, span in zip(objective.variance, objective.variance_spans):
            at_visits, count = part.take(cells), span.stop - span.start
            logs = np.array([at_visits.log_sd(unit)[0] for unit in np.eye(count + 1, count)])
            self.origin += logs[-1]
            self.slopes[:, span] = (logs[:-1] - logs[-1]).T
        shares = self.counts @ present[first] / likelihood.regression.rows
        self.centre = shares @ self.slopes
        self.origin, self.slopes = self.origin - shares @ self.origin, self.slopes - self.centre
        self.slopes[:, -1] = 1.0

    def hessian(self, x: Array) -> Array:
        """Exact where the slope in the correlations is 0. Raises LinAlgError where a covariance is singular."""
        correlation, span, size = self.correlation, self.objective.correlation_span, self.correlation.size
        values, jacobian = correlation.expand(x[span])
        sd = np.exp(self.origin + self.slopes @ x)
        covariance = np.nan_to_num(correlation.square(values)) * np.outer(sd, sd)
        changes = covariance[:, :, None] * (self.slopes[:, None] + self.slopes)
        changes[:, :, span] = jacobian[correlation.index] * (np.outer(sd, sd) * (1 - np.eye(size)))[:, :, None]
        by_entries, by_variances = self._by_entries(covariance)
        changes = changes.reshape(size * size, -1)
        return changes.T @ by_entries @ changes + (self.slopes.T * (4 * sd**2 * by_variances)) @ self.slopes

    def _by_entries(self, covariance: Array) -> tuple[Array, Array]:
        """The Hessian in the entries of the covariance, and the gradient in its diagonal."""
        size, restricted = len(covariance), self.objective.likelihood.restricted
        precisions = np.linalg.inv(np.where(self.seen, covariance, np.eye(size))) * self.seen
        solved, columns = precisions[self.pattern] @ self.data, self.data.shape[2]
        mix = np.linalg.inv(np.linalg.cholesky(self.data.reshape(-1, columns).T @ solved.reshape(-1, columns))).T
        mix[:, -1] /= mix[-1, -1]
        mixed = (solved.reshape(-1, columns) @ mix).reshape(solved.shape)  # B, then a

        counted = mixed if restricted else mixed[:, :, -1:]
        outer = np.zeros(precisions.shape)
        np.add.at(outer, self.pattern, counted @ counted.mT)
        expected = precisions * self.counts[:, None, None]
        within = precisions.reshape(-1, size * size).T @ (outer - expected / 2).reshape(-1, size * size)
        hessian = within.reshape((size,) * 4).transpose(2, 0, 3, 1).reshape(size * size, -1)

        across = mixed.reshape(len(mixed), -1).T @ counted.reshape(len(mixed), -1)
        across = across.reshape(size, columns, size, -1).transpose(0, 2, 1, 3)[:, :, :-1]
        scores = across[..., -1].reshape(size * size, -1)
        hessian -= scores @ scores.T
        if restricted:
            traces = across[..., :-1].reshape(size * size, -1)
            hessian -= traces @ traces.T / 2
        return hessian, (expected - outer).sum(axis=0).diagonal() / 2

    def curvature(self, start: Array) -> Array | None:
        """With sigma profiled out, as the search has it."""
        try:
            hessian = self.hessian(np.append(start, np.log(self.objective.evaluate(start).variance) / 2))
        except np.linalg.LinAlgError:
            return None
        return hessian[:-1, :-1] - np.outer(hessian[-1, :-1], hessian[-1, :-1] / hessian[-1, -1])

    def jacobian(self, x: Array) -> Array:
        """That of the reported parameters on their link scales."""
        objective, span = self.objective, self.objective.correlation_span
        values, by_x = self.correlation.expand(x[span])
        rows = [np.zeros((len(values), len(x)))]
        rows[0][:, span] = by_x * (2 / (1 - values**2))[:, None]
        for part, span in zip(objective.variance, objective.variance_spans):
            count = span.stop - span.start
            naturals = np.array([part.natural(unit) for unit in np.eye(count + 1, count)])
            linked = part.function.parameters[0].link(naturals) if count else naturals
            rows.append(np.zeros((len(part.names), len(x))))
            rows[-1][:, span] = (linked[:-1] - linked[-1]).T
        return np.vstack([*rows, np.eye(len(x))[-1] - self.centre])
