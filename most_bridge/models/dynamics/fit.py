"""What both kinds of dynamics fit offer: each subject's parameters, who differs, predictions and simulation."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array
from most_bridge.errors import DataError, require, require_choice, require_flags
from most_bridge.formula import Frame, quote_name
from most_bridge.likelihood.dynamics.empirical_bayes import informative
from most_bridge.likelihood.dynamics.joint import lower_root
from most_bridge.likelihood.dynamics.kalman import draw, smooth
from most_bridge.likelihood.dynamics.series import PARAMETERS, SMALLEST_ERROR
from most_bridge.likelihood.dynamics.shared_error import Pass
from most_bridge.models.cached import cached_series
from most_bridge.models.dynamics.panel import STANDARD, Panel
from most_bridge.models.fit import Fit, Parameters, check_level, dropped_note
from most_bridge.seeds import generator_from
from most_bridge.structures.parameters import CORRELATION, IDENTITY, LOG

if TYPE_CHECKING:
    from most_bridge.models.dynamics.call import DynamicsSpec

NAMES = list(PARAMETERS)
PAIRS = np.triu_indices(4, 1)
LINKS = [IDENTITY] * 4 + [LOG] * 4 + [CORRELATION] * 6 + [LOG]


def correlation_of(covariance: Array) -> Array:
    """NaN where a variance is 0."""
    sd = np.sqrt(np.diag(covariance))
    with np.errstate(all="ignore"):
        correlation = covariance / sd / sd[:, None]
    return np.where(np.abs(correlation) > 1 - 1e-12, np.sign(correlation), correlation)


class DynamicsFit(Fit):
    """A fit of `dynamics`. `params` describes the typical subject, `sigma` is the error SD, and `subjects()` the rest.

    A subclass sets the private arrays below, on the raw scale in standard units.
    """

    spec: "DynamicsSpec"
    sigma: float
    n_parameters = 15
    _centre: Array
    _covariance: Array  # between subjects
    _error: float
    _first_pass: Pass

    def __init__(self, spec: "DynamicsSpec", frame: Frame, panel: Panel) -> None:
        self.spec, self.frame, self.panel = spec, frame, panel
        self.rows, self.nobs, self.units = panel.rows, len(panel.rows), panel.units

    @property
    def _posterior(self) -> tuple[Array, Array]:
        """Each subject's estimates and their covariance."""
        raise NotImplementedError

    def _correlation(self, scale: str) -> Array:
        raise NotImplementedError

    def _reported(self, centre: Array, covariance: Array, error: float) -> Array:
        """The values of `estimates`."""
        units = self.units
        spread = [np.sqrt(np.diag(covariance)) * units.stretch, correlation_of(covariance)[PAIRS]]
        return np.concatenate([units.natural(units.raw(centre)), *spread, [error * units.outcome]])

    @cached_series
    def params(self) -> pd.Series:
        """The typical (median) subject, on the natural scale."""
        return pd.Series(self._on_scale(self._centre, "natural"), index=NAMES)

    @cached_property
    def _others(self) -> Parameters:
        names = [f"sd({name})" for name in NAMES] + [f"cor({NAMES[i]},{NAMES[j]})" for i, j in zip(*PAIRS)]
        keys = [("random", f"{quote_name(self.spec.subject)}: {name}") for name in names] + [("sigma", "sigma")]
        values = self._reported(self._centre, self._covariance, self._error)[4:]
        return Parameters(keys, values, LINKS[4:], np.zeros(len(keys), dtype=bool))

    @property
    def _error_is_zero(self) -> bool:
        return self._error < 1.001 * SMALLEST_ERROR

    @property
    def _model_notes(self) -> list[str]:
        notes = dropped_note(len(self.frame) - self.nobs)
        typical = np.median(self.panel.series.lengths)
        if typical < 20:
            notes.append(
                f"With a median of {typical:g} visits, each subject's drift and diffusion rest largely on the prior."
            )
        if self._drifts_away:
            notes.append(
                "The typical half-life is longer than follow-up, so the series trend or wander, and mean and t0_mean "
                "are poorly determined. Remove any trend first."
            )
        return notes

    @property
    def _drifts_away(self) -> bool:
        series = self.panel.series
        follow_up = np.median(series.total(series.gaps)[informative(series)])
        return bool(-STANDARD.natural(self._centre)[0] * follow_up < np.log(2))

    @property
    def _facts(self) -> dict[str, str]:
        return {"Subjects": str(len(self.panel.series)), "Median gap": f"{self.units.time:.6g}"}

    def _on_scale(self, standard: Array, scale: str) -> Array:
        require_choice("scale", scale, ("natural", "raw"))
        raw = self.units.raw(standard)
        return raw if scale == "raw" else self.units.natural(raw)

    def _by_subject(self, values: Array) -> pd.DataFrame:
        return pd.DataFrame(values, index=self.panel.labels, columns=NAMES)

    def _limits(self, centre: Array, variances: Array, level: float) -> Array:
        """The lower limit, the centre and the upper limit of normal distributions, along a new first axis."""
        from scipy.special import ndtri

        check_level(level)
        return centre + np.multiply.outer([-1, 0, 1], ndtri((1 + level) / 2) * np.sqrt(np.maximum(variances, 0)))

    def subjects(self, scale: str = "natural") -> pd.DataFrame:
        """Each subject's drift, diffusion, t0_mean and mean, on the "natural" or the "raw" scale."""
        return self._by_subject(self._on_scale(self._posterior[0], scale))

    def subject_intervals(self, level: float = 0.95, scale: str = "natural") -> pd.DataFrame:
        """Posterior intervals, normal on the raw scale, with the population's parameters taken as known."""
        codes = np.divmod(np.arange(4 * len(self.panel.labels)), 4)
        index = pd.MultiIndex([self.panel.labels, NAMES], codes, names=[self.spec.subject, "name"])
        estimates, covariance = self._posterior
        limits = self._on_scale(self._limits(estimates, np.diagonal(covariance, axis1=1, axis2=2), level), scale)
        return pd.DataFrame(limits.reshape(3, -1).T, index, ["lower", "estimate", "upper"])

    def ranef(self) -> pd.DataFrame:
        """Each subject's departure from the typical one, on the raw scale."""
        return self._by_subject((self._posterior[0] - self._centre) * self.units.stretch)

    def population(self, level: float = 0.95) -> pd.DataFrame:
        """The typical subject, and the range that holds this share of all subjects, on the natural scale."""
        limits = self._on_scale(self._limits(self._centre, np.diag(self._covariance), level), "natural")
        rows = np.vstack([limits.T, -np.log(2) / limits[:, 0]])
        return pd.DataFrame(rows, [*NAMES, "half_life"], ["lower", "median", "upper"])

    def correlations(self, scale: str = "natural") -> pd.DataFrame:
        """Correlations between the subjects' parameters. The two scales differ, so compare like with like."""
        require_choice("scale", scale, ("natural", "raw"))
        return pd.DataFrame(self._correlation(scale), NAMES, NAMES)

    def to_raw(self, natural: pd.DataFrame) -> pd.DataFrame:
        """Natural values, such as a simulation's truth, on this fit's raw scale."""
        require(isinstance(natural, pd.DataFrame), "natural", natural, f"a DataFrame with columns {', '.join(NAMES)}")
        frame = Frame(natural)
        values = np.column_stack([frame.numeric(name) for name in NAMES])
        if not (values[:, :2] / self.units.rates > 0).all():
            raise DataError("drift must be below 0 and diffusion above 0 in every row.")
        return pd.DataFrame(self.units.from_natural(values), natural.index, NAMES)

    def differences(self, level: float = 0.95, *, shrunk: bool = False) -> pd.DataFrame:
        """Who differs in persistence (half-life) or volatility (diffusion), and by how much; the clearest come first.

        Ratios are to the median subject. A subject is "higher" or "lower" where the ratio's interval leaves out 1,
        with no allowance for the number of subjects. Each subject is judged on its own data, under the first pass's
        weak prior, because a prior fitted to the rest hides a lone exception. `shrunk` uses the final estimates.
        """
        require_flags(shrunk=shrunk)
        estimates, covariance = self._posterior if shrunk else (self._first_pass.raw, self._first_pass.covariance)
        variances = np.diagonal(covariance, axis1=1, axis2=2)
        centre = self._centre if shrunk else np.median(estimates[informative(self.panel.series)], axis=0)
        limits = self._on_scale(self._limits(estimates, variances, level), "natural")
        typical = self._on_scale(centre, "natural")
        columns: dict[str, Any] = {}
        for trait, name, values, ratios in (
            ("persistence", "half_life", -np.log(2) / limits[1, :, 0], typical[0] / limits[..., 0]),
            ("volatility", "diffusion", limits[1, :, 1], limits[..., 1] / typical[1]),
        ):
            columns |= {
                name: values,
                f"{trait}_ratio": ratios[1],
                f"{trait}_lower": ratios[0],
                f"{trait}_upper": ratios[2],
            }
            columns[trait] = np.select([ratios[0] > 1 + 1e-9, ratios[2] < 1 - 1e-9], ["higher", "lower"], "typical")
        evidence = (estimates - centre) ** 2 / np.maximum(variances, 1e-18)
        return pd.DataFrame(columns, self.panel.labels).iloc[np.argsort(-evidence[:, :2].max(axis=1), kind="stable")]

    @cached_property
    def _smoothed(self) -> Array:
        standard = smooth(self.panel.series, STANDARD.natural(self._posterior[0]), self._error)
        return self.units.level + self.units.outcome * standard

    def fitted(self) -> pd.Series:
        """eta + mean at each visit, given all the subject's visits and estimates."""
        return self._by_row(self._smoothed, "fitted")

    def residuals(self) -> pd.Series:
        return self._by_row(self.panel.y - self._smoothed, "residual")

    def predict(self, new: Any = None) -> pd.Series:
        """eta + mean for the fitted subjects at any time from their first visit on. An empty cell gives NaN."""
        if new is None:
            return self.fitted()
        frame, panel, (subject, time) = Frame(new), self.panel, (self.spec.subject, self.spec.time)
        complete = frame.complete(frame.used(subject, time))
        predicted = np.full(len(frame), np.nan)
        if complete.any():
            used = frame.take(complete)
            given, times = used.factor(subject), used.numeric(time)
            codes = given.codes_in(panel.subjects.levels)
            early = times < panel.times[panel.series.starts[codes]]
            for wrong, why in ((codes < 0, "is not in the fit"), (early, f"has a {time} before its first visit")):
                if wrong.any():
                    label = given.levels[given.codes[wrong.argmax()]]
                    raise DataError(f"{subject} {label} {why}. Drop that row, or refit with data for it.")
            predicted[complete] = self._between_visits(codes, times)
        return pd.Series(predicted, frame.index, name="predicted")

    def _between_visits(self, codes: Array, times: Array) -> Array:
        """The process is Markov, so only the smoothed values at the visits on either side matter."""
        panel = self.panel
        # Complex numbers sort by their real part first.
        before = np.searchsorted(panel.subjects.codes + 1j * panel.times, codes + 1j * times, side="right") - 1
        last = before == (panel.series.starts + panel.series.lengths - 1)[codes]
        after = np.where(last, before, before + 1)
        drift, _, _, mean = self._on_scale(self._posterior[0], "natural")[codes].T
        since = drift * (times - panel.times[before])
        until = np.where(last, -np.inf, drift * (panel.times[after] - times))
        left = np.exp(since) * np.expm1(2 * until) * (self._smoothed[before] - mean)
        right = np.exp(until) * np.expm1(2 * since) * (self._smoothed[after] - mean)
        return mean + (left + right) / np.expm1(2 * (since + until))

    def simulate(self, seed: Any = None) -> pd.DataFrame:
        """The fit's table, with the outcome of new subjects from the fitted population. Dropped rows get none."""
        generator, series = generator_from(seed), self.panel.series
        raw = self._centre + generator.standard_normal((len(series), 4)) @ lower_root(self._covariance).T
        standard = draw(series, STANDARD.natural(raw), self._error, generator)
        return self._with_outcome(self.units.level + self.units.outcome * standard)

    def summary(self) -> Any:
        from most_bridge.models.summary import Summary

        summary = Summary(self, self._facts)
        if self.converged:
            limits = self.intervals().iloc[[0, 1, 2, 3, -1], [1, 0, 2]].dropna(axis=1, how="all")
            limits.index = pd.Index([*NAMES, "error"])
            tables = {
                "Typical subject, natural scale": limits.rename(columns={"lower": "lower 95%", "upper": "upper 95%"}),
                "Middle 95% of subjects, natural scale": self.population(),
                "Correlations, natural scale": self.correlations("natural").round(3),
                "Correlations, raw scale": self.correlations("raw").round(3),
            }
            summary.tables = {
                heading: table.map(lambda value: "" if np.isnan(value) else f"{value:.5g}")
                for heading, table in tables.items()
            }
        return summary

    def plot(self, level: float = 0.95, *, shrunk: bool = False) -> Any:
        """Every subject's half-life and diffusion with intervals, marking those who differ. Returns a Figure."""
        from most_bridge.report.plots_dynamics import plot_differences

        return plot_differences(self.differences(level, shrunk=shrunk))
