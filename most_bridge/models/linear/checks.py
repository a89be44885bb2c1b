"""Checks of the residuals of gls and lme: their autocorrelations, their variogram, and plots."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError, SpecError, refuse_past, require_choice, require_count, require_flags
from most_bridge.formula import Formula
from most_bridge.models.gaussian_shared import residual_type
from most_bridge.models.linear.rows import RowResults
from most_bridge.structures.base import numbers, one_sided
from most_bridge.structures.schedule import nested_groupings, places_in_series, series_order, series_starts

MOST_PAIRS = 5e7
MOST_LAGGED_PAIRS = 2e9
MOST_DEFAULT_LAGS = 200


@dataclass(frozen=True)
class Series:
    """Rows of the fit, sorted by group and then by their first coordinate."""

    rows: Indices
    groups: Indices
    coordinates: Array

    def pairs(self, reach: float, most: float, remedy: str) -> Iterator[tuple[Indices, Indices]]:
        """The places of the pairs within a group whose first coordinates are within `reach`: neighbours first."""
        times = self.coordinates[:, 0]
        # Complex numbers sort by their real part first, so one search serves every group.
        keys = self.groups + 1j * times
        later = np.searchsorted(keys, keys + 1j * min(reach, 2 * np.ptp(times)), "right") - np.arange(len(keys)) - 1
        refuse_past(most, later.sum(), "The number of pairs of rows", remedy)
        first = np.arange(len(keys))
        for offset in range(1, later.max() + 1):
            first = first[later[first] >= offset]
            yield first, first + offset

    def lagged_products(self, values: Array, times: Array, size: int) -> tuple[Array, Array]:
        """For each lag from 1 to below `size`, the sum of the products of its pairs' values, and their number."""
        sums, counts, follows = np.zeros(size), np.zeros(size, dtype=int), np.diff(self.groups) == 0
        lengths = np.diff(np.flatnonzero(~follows), prepend=-1, append=len(follows))
        if (np.diff(times)[follows] == 1).all() and size <= min(4 * lengths.mean(), MOST_LAGGED_PAIRS / len(values)):
            # With zeros between them, series without gaps make one long series.
            spaced = np.zeros(len(values) + len(lengths) * size)
            spaced[np.arange(len(values)) + size * np.append(0, np.cumsum(~follows))] = values
            longer = np.bincount(lengths, minlength=size + 1)[::-1].cumsum().cumsum()[::-1]
            return np.correlate(spaced, spaced[: 1 - size or None])[:size], longer[1 : size + 1]
        for first, second in self.pairs(size - 0.5, MOST_LAGGED_PAIRS, "Give a smaller maxLag."):
            lags = (times[second] - times[first]).astype(np.intp)
            np.add.at(sums, lags, values[first] * values[second])
            np.add.at(counts, lags, 1)
        return sums, counts


class ResidualChecks(RowResults):
    def _series(self, form: str | None, own_coordinates: bool) -> Series:
        arrangement, structure = self.problem.arrangement, self.problem.spec.correlation
        groups = np.zeros(self.nobs, dtype=np.intp) if arrangement.blocks is None else arrangement.blocks.codes
        coordinates = None
        if form is not None:
            formula, frame = one_sided(form, "form", "~ time | id"), arrangement.frame
            for name in frame.used(formula):
                if not frame.complete([name]).all():
                    raise DataError(f"{name} is empty in some rows of the fit. Fill them in, or drop them and refit.")
            groups = nested_groupings(frame, formula.groups)[-1].codes if formula.groups else groups
            if formula.covariates:
                coordinates = np.column_stack([frame.numeric(each) for each in formula.covariates])
        elif own_coordinates and arrangement.schedule is not None and structure is not None and structure.uses_time:
            coordinates = arrangement.schedule.coordinates
        if coordinates is None:
            # Series that the model has put in time order stay in it. Other rows count in the caller's order.
            is_timed = structure is not None and structure.uses_time and arrangement.schedule is not None
            order = np.arange(self.nobs) if is_timed else np.argsort(self.rows)
            coordinates = np.empty((self.nobs, 1))
            coordinates[order, 0] = places_in_series(groups[order])
        rows = series_order(groups, coordinates[:, 0])
        return Series(rows, groups[rows], coordinates[rows])

    def ACF(self, maxLag: int | None = None, resType: str = "pearson", form: str | None = None) -> pd.DataFrame:
        """The residuals' autocorrelation at each lag, pooled over the innermost groups, and the number of pairs.

        As in nlme a lag counts rows, whatever the gaps between them. For lags in time, give whole-number times in
        `form`, as in "~ visit | id".
        """
        series = self._series(form, own_coordinates=False)
        times, residuals = np.rint(series.coordinates[:, 0]), self._residuals(resType)[series.rows]
        if series.coordinates.shape[1] > 1 or np.abs(series.coordinates[:, 0] - times).max() > 1e-8:
            raise SpecError(f"ACF needs one whole-number time, which {form} is not. Use Variogram.")
        if maxLag is None:
            is_timed = form is not None and bool(Formula.parse(form).covariates)
            maxLag = (
                MOST_DEFAULT_LAGS
                if self.problem.random or is_timed
                else int(10 * np.log10(np.bincount(series.groups).max()))
            )
        require_count("maxLag", maxLag, 0)
        size = int(min(maxLag, np.ptp(times))) + 1
        refuse_past(MOST_PAIRS, size, "The number of lags", "Give a smaller maxLag.")
        sums, counts = series.lagged_products(residuals, times, size)
        sums[0], counts[0] = residuals @ residuals, self.nobs
        lags = np.flatnonzero(counts)
        means = sums[lags] / counts[lags]
        return pd.DataFrame({"lag": lags, "ACF": means / means[0], "n_pairs": counts[lags]}, copy=False)

    def Variogram(
        self,
        form: str | None = None,
        resType: str = "pearson",
        maxDist: float | None = None,
        collapse: str = "quantiles",
        nint: int = 20,
        breaks: Any = None,
        robust: bool = False,
        metric: str | None = None,
        nearest: bool = False,
    ) -> pd.DataFrame:
        """Half the squared difference of the residuals of two rows of a group, against their distance.

        Pairs are averaged within `nint` intervals of distance, of equal counts ("quantiles") or lengths ("fixed"), or
        between `breaks`; "none" lists them. `model` is what the fitted structure expects of the same pairs. `form` and
        `metric` default to those of the correlation structure. nlme's intervals leave out the pairs at the very
        shortest distance, and so do these unless `nearest` is true.
        """
        from most_bridge.structures.spatial import METRICS

        require_flags(robust=robust, nearest=nearest)
        if metric is None:
            metric = getattr(self.problem.spec.correlation if form is None else None, "metric", None) or "euclidean"
        require_choice("metric", metric, tuple(METRICS))
        require_choice("collapse", collapse, ("quantiles", "fixed", "none"))
        require_count("nint", nint)
        reach = np.inf if maxDist is None else min(numbers(maxDist, "maxDist"), default=np.inf)
        series, residuals, parts = self._series(form, own_coordinates=True), self._residuals(resType), []
        expected = self._expected_variogram(residual_type(resType))
        for first, second in series.pairs(reach * (1 + 1e-9), MOST_PAIRS, "Give a smaller maxDist."):
            distances = np.linalg.norm(series.coordinates[second] - series.coordinates[first], METRICS[metric], axis=1)
            first, second = series.rows[first[near := distances <= reach]], series.rows[second[near]]
            parts.append([(residuals[first] - residuals[second]) ** 2 / 2, distances[near], expected(first, second)])
        values, distances, model = np.concatenate([np.empty((3, 0)), *parts], axis=1)
        if not len(values):
            raise DataError("No group has two rows" + ("." if maxDist is None else f" within {maxDist} of each other."))
        order = np.argsort(distances, kind="stable")
        values, distances, model = values[order], distances[order], model[order]
        if collapse == "none" and breaks is None:
            return pd.DataFrame({"variog": values, "dist": distances, "model": model})
        bins = _bins(distances, collapse, nint, breaks)
        starts = series_starts(bins)
        starts = starts[(bins[starts] > 0) | nearest]
        counts = np.diff(starts, append=len(bins))
        means, model = np.add.reduceat([values**0.25 if robust else values, model], starts, axis=1) / counts
        if robust:
            # Cressie and Hawkins' (1980) estimator.
            means = means**4 / (0.457 + 0.494 / counts)
        medians = (distances[starts + (counts - 1) // 2] + distances[starts + counts // 2]) / 2
        return pd.DataFrame({"variog": means, "dist": medians, "n_pairs": counts, "model": model})

    def _expected_variogram(self, kind: str) -> Any:
        correlation = None if kind == "normalized" else self.problem.correlation
        sd = self._residual_sd if kind == "response" else np.ones(self.nobs)
        if correlation is None:
            return lambda first, second: (sd[first] ** 2 + sd[second] ** 2) / 2
        values, schedule = correlation.expand(self.x[self.objective.correlation_span])[0], correlation.schedule
        series = np.cumsum(~schedule.follows)

        def expected(first: Indices, second: Indices) -> Array:
            shared, same = np.zeros(len(first)), series[first] == series[second]
            if same.any():
                earlier, later = schedule.coordinates[np.sort([first[same], second[same]], axis=0)]
                shared[same] = correlation.evaluate(values, correlation.pairs(earlier, later))
            return (sd[first] ** 2 + sd[second] ** 2) / 2 - shared * sd[first] * sd[second]

        return expected

    def plot(self, kind: str = "residuals", **options: Any) -> Any:
        """A matplotlib figure of "residuals", "qq", "acf", "variogram" or "subjects".

        For the options of each, see `most_bridge.report.plots_linear`.
        """
        from most_bridge.report.plots_linear import plot

        return plot(self, kind, options)


def _bins(distances: Array, collapse: str, count: int, breaks: Any) -> Indices:
    """For rising distances, each one's interval, open on the left and numbered from 1. The lowest edge gets 0."""
    is_new = np.append(True, distances[1:] > distances[:-1])
    distinct = distances[is_new]
    if breaks is not None:
        edges = np.unique(numbers(breaks, "breaks"))
        edges = np.unique([min(distinct[0], *edges), *edges, max(distinct[-1], *edges)]) if len(edges) else distinct
        count = len(edges) - 1
    if count >= len(distinct):
        return is_new.cumsum()
    if breaks is None:
        shares = np.arange(count + 1) * (1 / count)
        edges = (
            np.quantile(distances, shares)
            if collapse == "quantiles"
            else np.linspace(distinct[0], distinct[-1], count + 1)
        )
    return np.searchsorted(np.unique(edges), distances)
