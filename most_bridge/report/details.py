"""The costly parts of a report: figures, the diagnosis and occupancy. None shows a subject or a row."""

import base64
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from most_bridge.errors import DataError, LimitError, MostBridgeError, refuse_past
from most_bridge.formula.factor import label
from most_bridge.harness.ranked_names import MOST_INTERCEPTS, has_many_intercepts

REPLICATES, SEED = 200, 1
PIXELS = 300  # about one to a printed point
MOST_TIMES = 8
MOST_PAIRS = 1_000_000
MOST_STATES_ACROSS = 6


class Picture(NamedTuple):
    source: str
    caption: str
    wide: bool


class Grid(NamedTuple):
    """Estimates with their limits, by group and time down and by state across."""

    stubs: list[str]
    states: list[str]
    rows: list[tuple[list[str], list[list[float]]]]


@dataclass
class Details:
    """`left_out` has the name of each part that could not be made, and the reason."""

    plots: list[Picture] = field(default_factory=list)
    diagnosis: Any = None
    diagnosis_plots: list[Picture] = field(default_factory=list)
    occupancy: list[Grid] = field(default_factory=list)
    occupancy_plots: list[Picture] = field(default_factory=list)
    occupancy_notes: list[str] = field(default_factory=list)
    left_out: list[tuple[str, str]] = field(default_factory=list)

    @contextmanager
    def part(self, name: str) -> Iterator[None]:
        try:
            yield
        except MostBridgeError as error:
            self.left_out.append((name, str(error)))
        except Exception as error:  # The verdicts of a long migration must not be lost to a fault in one plot.
            self.left_out.append((name, f"A fault in most_bridge ({type(error).__name__}: {error})."))

    def draw(self, into: list[Picture], name: str, caption: str, plot: Callable[[], Any]) -> None:
        from most_bridge.report.style import save_svg

        with self.part(name):
            figure, image = plot(), io.BytesIO()
            width, height = figure.get_size_inches()
            wide = width > 6.5
            # So that every figure's lettering comes out at about one size.
            scale = min(1.0, (9.5 if wide else 5.0) / width) if len(figure.axes) < 4 else 1.0
            figure.set_size_inches(width * scale, height * scale)
            save_svg(figure, image)
            source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
            into.append(Picture(source, f"{name}. {caption}", wide))


def details_of(fit: Any, by: str | None, diagnosis: Any, occupancy: pd.DataFrame | None, compute: bool) -> Details:
    """Without `compute`, only a diagnosis and an occupancy table that are given are shown."""
    details = Details()
    if compute:
        _add_plots(details, fit)
    if diagnosis is not None or (compute and fit.spec.model == "most"):
        with details.part("Diagnosis"):
            _add_diagnosis(details, fit.diagnose(REPLICATES, seed=SEED) if diagnosis is None else diagnosis)
    if occupancy is not None or (compute and fit.spec.model == "most" and fit.spec.family != "gaussian"):
        with details.part("Occupancy"):
            _add_occupancy(details, fit, by, occupancy)
    return details


def has_details(fit: Any) -> bool:
    return fit.spec.model in ("gls", "lme", "most")


def _add_plots(details: Details, fit: Any) -> None:
    if fit.spec.model in ("gls", "lme"):
        if fit.spec.correlation is not None or fit.spec.random is not None:
            caption = "The points should follow the fitted line."
            details.draw(details.plots, "Variogram of the residuals", caption, lambda: _variogram(fit))
        caption = "The points should follow the line."
        details.draw(details.plots, "Normal quantiles of the residuals", caption, lambda: _quantiles(fit))
    elif fit.spec.model == "most" and fit.spec.loading != "none":
        caption = "The size of the subject's random effect over time, with its 95% band."
        details.draw(details.plots, "Loading", caption, fit.plot_loading)
        if fit.spec.loading == "decay":
            caption = "The 95% interval lies above the dashed line."
            details.draw(details.plots, "Profile likelihood of rho", caption, fit.plot_rho_profile)


def _variogram(fit: Any) -> Any:
    lengths = np.diff(fit.problem.arrangement.starts, append=fit.nobs).astype(np.int64)
    pairs = int(lengths @ (lengths - 1)) // 2
    refuse_past(MOST_PAIRS, pairs, "The number of pairs of rows", 'Use fit.plot("variogram", maxDist=...).')
    return fit.plot("variogram")


def _quantiles(fit: Any) -> Any:
    figure = fit.plot("qq")
    # Exact points would hold each row's residual to six digits. These hold what a picture's pixels would.
    points = figure.axes[0].lines[-1]
    places = points.get_xydata()
    low, step = places.min(axis=0), np.ptp(places, axis=0) / PIXELS
    cells = np.unique(np.rint((places - low) / np.where(step > 0, step, 1)), axis=0)
    points.set(data=(low + cells * step).T, rasterized=False, alpha=0.7, markersize=3.5)
    return figure


def _add_diagnosis(details: Details, diagnosis: Any) -> None:
    details.diagnosis = diagnosis
    for kind, caption in (
        ("variogram", "The data should stay within the band of the simulated studies."),
        ("correlations", "Between visits, in the data and on average in the simulated studies."),
    ):
        details.draw(details.diagnosis_plots, kind.capitalize(), caption, partial(diagnosis.plot, kind))


def _add_occupancy(details: Details, fit: Any, by: str | None, table: pd.DataFrame | None) -> None:
    from most_bridge.report.plots_transition import plot_differences, plot_occupancy

    if table is None:
        if has_many_intercepts(fit):
            raise LimitError(f"The outcome has over {MOST_INTERCEPTS + 1} states. Use fit.mean_outcome().")
        table = fit.occupancy(by=by)
    if not {"time", "state", "estimate", "lower", "upper"} <= set(table):
        raise DataError("The table given is not a result of fit.occupancy().")
    details.occupancy, details.occupancy_notes = _grids(table), list(table.attrs.get("notes", []))
    name, caption, plot = "Occupancy", "The probability of each state over time.", plot_occupancy
    if "versus" in table:
        name, caption, plot = "Differences in occupancy", "With pointwise 95% bands.", plot_differences
    details.draw(details.occupancy_plots, name, caption, lambda: plot(table, fit.spec))


def _grids(table: pd.DataFrame) -> list[Grid]:
    times = np.unique(table["time"])
    table = table[table["time"].isin(times[:: len(times) // -MOST_TIMES])]
    stubs = [name for name in table if name not in ("time", "state", "estimate", "se", "lower", "upper", "p_value")]
    stubs, states, grids = [*stubs, "time"], list(dict.fromkeys(table["state"])), []
    for first in range(0, len(states), MOST_STATES_ACROSS):
        shown = states[first : first + MOST_STATES_ACROSS]
        rows = [
            (list(map(label, key)), cells[["estimate", "lower", "upper"]].to_numpy().tolist())
            for key, cells in table[table["state"].isin(shown)].groupby(stubs, sort=False)
        ]
        grids.append(Grid(stubs, list(map(label, shown)), rows))
    return grids
