"""Prediction from gls and lme, with its uncertainty. The covariance parameters are taken as known.

A new outcome is `x'beta + z'b + e`. Given the coefficients and effects, the observed residuals of its series predict
`e` by `k'(y - X beta - Z b)`. What is left is a combination of `b` and `beta`, whose joint law given the data is known,
plus noise. All of it is on the standard scale of `Regression`.
"""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError, SpecError, refuse_past
from most_bridge.formula import Frame
from most_bridge.likelihood.gaussian.marginal import Precision, design_and_response, joined
from most_bridge.models.arrangement import group_expressions
from most_bridge.models.gaussian_shared import known_groups
from most_bridge.structures.arma import corARMA
from most_bridge.structures.correlation import BoundCorrelation
from most_bridge.structures.schedule import Schedule, places_in_series
from most_bridge.structures.serial import corAR1, on_whole_times
from most_bridge.structures.variance import variance_formulas

if TYPE_CHECKING:
    from most_bridge.models.linear.fit import LinearFit

MOST_PAIRS = 2e9
CHUNK_CELLS = 2_000_000


class Prediction:
    """For complete new rows. `shift` is what serial correlation adds to their means."""

    def __init__(self, fit: "LinearFit", frame: Frame, level: int) -> None:
        self.fit, self.frame, problem = fit, frame, fit.problem
        self.likelihood, regression = problem.by_row, problem.regression
        self.point = fit._row_objective.point(fit.x)[0]
        self.design = problem.design.matrix(frame) @ regression.transform / regression.scale
        self.place = np.argsort(self.likelihood.layout.order)  # of each series among the layout's blocks
        # Each new row's known effects, innermost level first, and a block that shares them.
        self.columns, self.blocks = np.zeros((len(frame), self.likelihood.random)), np.zeros(len(frame), dtype=np.intp)
        self.known: list[Indices] = []
        last = self.likelihood.random
        for depth, (effects, grouping) in enumerate(zip(problem.random, problem.arrangement.groupings)):
            groups = fit._known_groups(frame, depth) if depth < level else np.full(len(frame), -1)
            self.known.append(known := np.flatnonzero(groups >= 0))
            span = slice(last - len(effects.column_names), last)
            last = span.start
            if len(known):
                self.columns[known, span] = effects.matrix(frame.take(known)) @ effects.transform
                series = np.searchsorted(problem.arrangement.starts, grouping.first_rows[groups[known]])
                self.blocks[known] = self.place[series]
        self.shift, self.explained = np.zeros(len(frame)), np.zeros(len(frame))

    @cached_property
    def precision(self) -> Precision:
        return Precision(self.likelihood, self.point)

    @cached_property
    def data(self) -> Array:
        """The design and the residuals about the population's mean, by cell."""
        data = design_and_response(self.likelihood).copy()
        data[-1] -= self.fit.evaluation.coefficients @ data[:-1]
        return data

    def residual_sd(self, mean: Array) -> Array:
        fit = self.fit
        parts = zip(fit.problem.variance, fit.objective.variance_spans)
        logs = [part.at(self.frame, mean).log_sd(fit.x[span])[0] for part, span in parts]
        return np.exp(sum(logs, np.full(len(mean), np.log(fit.sigma))))

    def use_series(self, sd: Array) -> None:
        """Condition on the observed rows of each new row's series."""
        fit, likelihood, correlation = self.fit, self.likelihood, self.fit.problem.correlation
        assert correlation is not None
        series, coordinates = self._series(), self._coordinates(correlation)
        rows = np.flatnonzero(series >= 0)
        if not len(rows):
            return
        carried = np.zeros((len(self.frame), likelihood.random + len(self.data)))
        condition = self._on_neighbours if correlation.markov else self._on_whole_series
        self.explained[rows], carried[rows] = condition(correlation, series[rows], coordinates[rows])
        if not (self.explained < 1 + 1e-6).all():
            row = self.frame.index[int(np.argmin(self.explained < 1 + 1e-6))]
            raise DataError(
                f"The fitted structure gives the new row with index {row} no valid correlations with the rest of its "
                "series. Predict it with serial=False."
            )
        carried *= (sd / fit.effect_unit)[:, None]
        self.columns -= carried[:, : likelihood.random]
        self.design -= carried[:, likelihood.random : -1]
        self.shift = carried[:, -1]
        if likelihood.random:
            effects = self.precision.effects(self.data[-1:])[0][:, 0, self.blocks]
            self.shift = self.shift + np.einsum("ij,ji->i", carried[:, : likelihood.random], effects)
        self.shift = self.shift * fit.problem.regression.scale

    def _on_neighbours(self, correlation: BoundCorrelation, series: Indices, new: Array) -> tuple[Array, Array]:
        """What `_on_whole_series` gives, where only the observed rows to either side of a new one matter."""
        schedule, layout = correlation.schedule, self.likelihood.layout
        # Complex numbers sort by their real part first, so one search serves every series.
        keys = np.arange(len(schedule.starts)).repeat(schedule.sizes) + 1j * schedule.times
        # A search runs several times faster with its questions roughly in order.
        order, later = np.argsort(series + new[:, 0] / (2 * np.abs(new).max() + 1)), np.empty_like(series)
        later[order] = np.searchsorted(keys, (series + 1j * new[:, 0])[order], "right")
        sides = later[:, None] - [1, 0]
        first = schedule.starts[series, None]
        rows = sides.clip(first, first + schedule.sizes[series, None] - 1)
        before, after = (self._correlations(correlation, new, rows) * (rows == sides)).T
        weights = np.array([before * (1 - after**2), after * (1 - before**2)]) / (1 - (before * after) ** 2)
        cells, live = np.empty(len(keys), dtype=np.intp), np.flatnonzero(layout.weights)
        cells[layout.rows[live]] = live
        observed = np.vstack([joined(self.precision.columns), self.data]) * self.precision.scale
        carried = sum(observed.take(cells[side], axis=1) * weight for side, weight in zip(rows.T, weights))
        return weights[0] * before + weights[1] * after, np.transpose(carried)

    def _on_whole_series(self, correlation: BoundCorrelation, series: Indices, new: Array) -> tuple[Array, Array]:
        """The share of each new residual's variance that its series explains, and `k' [Z X r]`."""
        pairs = int(correlation.schedule.sizes[series].sum())
        refuse_past(MOST_PAIRS, pairs, "The number of pairs of a new row and an observed one", "Predict fewer rows.")
        blocks, slots, white = self.place[series], places_in_series(series), self.precision.whiten(self.data)
        explained, carried = np.empty(len(new)), np.empty((len(new), self.likelihood.random + len(self.data)))
        for index, batch in enumerate(self.likelihood.layout.batches):
            inside = np.flatnonzero((blocks >= batch.blocks.start) & (blocks < batch.blocks.stop))
            observed = np.concatenate([self.precision.white_columns[index], white[index]])
            count = max(CHUNK_CELLS // batch.rows.size, 1)
            for first in range(0, slots[inside].max(initial=-1) + 1, count):
                chosen = inside[(slots[inside] >= first) & (slots[inside] < first + count)]
                slot, block = slots[chosen] - first, blocks[chosen] - batch.blocks.start
                links = np.zeros((slot.max() + 1, *batch.rows.shape))
                found = self._correlations(correlation, new[chosen], batch.rows.T[block])
                links[slot, :, block] = found if batch.live is None else np.where(batch.live.T[block] > 0, found, 0.0)
                links = self.precision.factorisations[index].whiten(links)
                explained[chosen] = (links[slot, :, block] ** 2).sum(axis=1)
                carried[chosen] = (links.transpose(2, 0, 1) @ observed.T)[block, slot]
        return explained, carried

    def _series(self) -> Indices:
        """Each new row's series among the fitted ones, or -1."""
        problem = self.fit.problem
        blocks, structure = problem.arrangement.blocks, problem.spec.correlation
        if blocks is None or structure is None:
            return np.zeros(len(self.frame), dtype=np.intp)
        levels = group_expressions(self.fit.frame, problem.spec.random)
        levels += [group for group in structure.formula.groups if group not in levels]
        self.frame.used(*levels)
        return known_groups(blocks.factors, blocks.first_rows, self.frame, levels)

    def _coordinates(self, correlation: BoundCorrelation) -> Array:
        structure = self.fit.problem.spec.correlation
        assert structure is not None
        if not structure.uses_time:
            return np.zeros((len(self.frame), 1))
        name = type(structure).__name__
        if not structure.formula.covariates:
            raise SpecError(f'New rows have no time in {name}(form="{structure.form}"). Refit with time in its form.')
        coordinates, labels = structure.locate(structure.formula, self.frame)
        if labels is not None:
            fitted = correlation.schedule.levels or ()
            for unseen in sorted(set(labels) - set(fitted)):
                raise DataError(f"{name} has no visit {unseen!r}. Its visits are {', '.join(fitted)}.")
            return np.array([fitted.index(label) + 1.0 for label in labels])[coordinates.astype(np.intp) - 1]
        if isinstance(structure, corAR1 | corARMA):
            return on_whole_times(Schedule(coordinates, np.zeros(1, dtype=np.intp)), name).coordinates
        return coordinates

    def _correlations(self, correlation: BoundCorrelation, new: Array, rows: Indices) -> Array:
        """Of each new row with its line of observed `rows`."""
        old = correlation.schedule.coordinates[rows]
        before = old[..., :1] <= new[:, None, :1]
        pairs = correlation.pairs(np.where(before, old, new[:, None]), np.where(before, new[:, None], old))
        found = correlation.evaluate(self.point.correlation, pairs)
        structure = self.fit.problem.spec.correlation
        if not (getattr(structure, "allows_ties", False) or getattr(structure, "nugget", False)):
            # Such a structure has one residual for each time.
            found = np.where((old == new[:, None]).all(axis=2), 1.0, found)
        return found

    def mean_variance(self) -> Array:
        """From the coefficients and the predicted effects."""
        fit, design, variance = self.fit, self.design, np.zeros(len(self.frame))
        if self.columns.any():
            effects, root = self.precision.effects(self.data[:-1])
            design = design.copy()
            for column, own in zip(self.columns.T, effects):
                design += column[:, None] * own.T[self.blocks]
            spread = np.einsum("ij,jki->ki", self.columns, root[:, :, self.blocks])
            variance = (spread**2).sum(axis=0) * self.precision.variance
        covariance = fit._chosen.standard if fit._chosen else fit.evaluation.covariance * fit._model_variance
        return (variance + ((design @ covariance) * design).sum(axis=1)) * fit.problem.regression.scale**2

    def noise_variance(self, sd: Array) -> Array:
        """From the residual, and the effects of the levels that are not known."""
        variance = sd**2 * np.maximum(1 - self.explained, 0)
        for effects, factor, known in zip(self.fit.problem.random, self.point.factors[::-1], self.known):
            unknown = np.delete(np.arange(len(sd)), known)
            if len(unknown):
                spread = effects.matrix(self.frame.take(unknown)) @ effects.transform @ factor * self.fit.effect_unit
                variance[unknown] += (spread**2).sum(axis=1)
        return variance


def predictions(fit: "LinearFit", frame: Frame, level: int, interval: str | None, serial: bool) -> tuple[Array, Array]:
    """Means and standard errors, NaN for a row with an empty cell in a column that they need."""
    spec, mean, se = fit.problem.spec, fit._expected(frame, level), np.full(len(frame), np.nan)
    needed = []
    if spec.weights is not None and (serial or interval == "prediction"):
        needed += frame.used(*variance_formulas(spec.weights))
    if serial and spec.correlation is not None and spec.correlation.uses_time:
        needed += frame.used(*spec.correlation.formula.covariates)
    rows = np.flatnonzero(usable := np.isfinite(mean) & frame.complete(needed))
    if serial:
        mean[~usable] = np.nan
    if len(rows):
        prediction = Prediction(fit, frame.take(rows), level)
        sd = prediction.residual_sd(mean[rows]) if serial or interval == "prediction" else np.empty(0)
        if serial:
            prediction.use_series(sd)
            mean[rows] += prediction.shift
        if interval is not None:
            noise = prediction.noise_variance(sd) if interval == "prediction" else 0.0
            se[rows] = np.sqrt(prediction.mean_variance() + noise)
    return mean, se
