"""The real study beside its replicates."""

from typing import TYPE_CHECKING, Any

import numpy as np

from most_bridge.report.style import COLOURS, MUTED, Plot, label_ticks, literal, panels

if TYPE_CHECKING:
    from most_bridge.transition.diagnosis.result import Diagnosis

DATA, FAILED = COLOURS[:2]
MOST_TICKS = 7
COLUMNS = 5


def plot_diagnosis(diagnosis: "Diagnosis", kind: str) -> Plot:
    count = len(diagnosis.table)
    if kind == "variogram":
        figure, axes = panels(1, size=(6.0, 4.0))
        _variogram(axes[0], diagnosis)
    elif kind == "correlations":
        figure, axes = panels(2, size=(4.6, 4.0))
        _correlations(axes, diagnosis)
    elif kind == "statistics":
        figure, axes = panels(count, COLUMNS, size=(2.6, 1.7))
        _statistics(axes, diagnosis)
    else:
        rows = -(-count // COLUMNS)
        figure, axes = panels(3 + count)
        figure.set_size_inches(13, 4.2 + 1.6 * rows)
        halves = figure.add_gridspec(2, 1, height_ratios=[3.6, 1.3 * rows])
        top, bottom = halves[0].subgridspec(1, 3), halves[1].subgridspec(rows, COLUMNS)
        cells = [top[index] for index in range(3)] + [bottom[index] for index in range(count)]
        for panel, cell in zip(axes, cells):
            panel.set_subplotspec(cell)
        _variogram(axes[0], diagnosis)
        _correlations(axes[1:3], diagnosis)
        _statistics(axes[3:], diagnosis)
        failed = f" {diagnosis.failed} of {diagnosis.replicates} replicates failed." if diagnosis.failed else ""
        figure.suptitle(diagnosis.verdict + failed)
    return figure


def _variogram(panel: Any, diagnosis: "Diagnosis") -> None:
    points = diagnosis.variogram
    envelope = {"color": MUTED, "alpha": 0.3, "linewidth": 0, "label": "95% of replicates"}
    panel.fill_between(points.index, points["lower"], points["upper"], **envelope)
    panel.plot(points.index, points["median"], color=MUTED, label="their median")
    panel.plot(points.index, points["observed"], "o-", color=DATA, markersize=4, label="data")
    time = literal(diagnosis.observed_correlation.index.name)
    panel.set(title="Variogram", xlabel=f"lag in {time}", ylabel=f"semivariance of {diagnosis.scores} scores")
    panel.legend(frameon=False, loc="lower right")


def _correlations(axes: Any, diagnosis: "Diagnosis") -> None:
    matrices = {"Correlation: data": diagnosis.observed_correlation}
    matrices["Correlation: mean of replicates"] = diagnosis.simulated_correlation
    times = diagnosis.observed_correlation.index
    lowest = min(0.0, *(float(np.nanmin(matrix)) for matrix in matrices.values()))
    ticks = np.arange(0, len(times), -(-len(times) // MOST_TICKS))
    labels = [np.format_float_positional(time, 2 if np.ptp(times) > 1 else 6, trim="-") for time in times[ticks]]
    for panel, (title, matrix) in zip(axes, matrices.items()):
        image = panel.imshow(matrix, vmin=lowest, vmax=1, cmap="viridis", aspect="auto")
        panel.set(title=title, xlabel=literal(times.name))
        label_ticks(panel.xaxis, ticks, labels)
        label_ticks(panel.yaxis, ticks, labels)
        panel.grid(False)
    axes[1].figure.colorbar(image, cax=axes[1].inset_axes((1.03, 0, 0.05, 1)))


def _statistics(axes: Any, diagnosis: "Diagnosis") -> None:
    for panel, (name, row) in zip(axes, diagnosis.table.iterrows()):
        values = diagnosis.simulated[name].to_numpy()
        # A few wild corFloorExp fits would squeeze all the rest into one bar, so they join the outermost bars.
        reach = row["upper"] - row["lower"]
        shown = np.clip(values, row["lower"] - reach, row["upper"] + reach)
        span = (shown.min(), shown.max()) if reach > 1e-9 * abs(row["median"]) else None
        panel.hist(
            shown if span else np.full(len(shown), row["median"]),
            24,
            range=span,
            histtype="stepfilled",
            color=MUTED,
            alpha=0.6,
        )
        colour = FAILED if row["p_adjusted"] <= diagnosis.alpha else DATA
        panel.axvline(row["observed"], color=colour, linewidth=2)
        panel.set_title(f"{name}: p = {row['p_adjusted']:.2g}", fontsize=10, color=colour)
        panel.set_yticks([])
        panel.locator_params(axis="x", nbins=4)
        panel.spines["left"].set_visible(False)
    axes[0].figure.supxlabel("Bars: replicates. Line: data. Each p allows for the number of statistics.", fontsize=10)
