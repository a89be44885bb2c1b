"""Plots of subject-wise dynamics."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from most_bridge.report.style import COLOURS, MUTED, label_ticks, literal, panels

MOST_LABELS = 60


def plot_differences(table: pd.DataFrame) -> Figure:
    """The ratios and intervals of `fit.differences()`, in rank order."""
    named = len(table) <= MOST_LABELS
    figure, axes = panels(2, size=(4.4, max(3.2, 1 + 0.125 * len(table)) if named else 5.0))
    for panel, trait, name in zip(axes, ("persistence", "volatility"), ("Half-life", "Diffusion")):
        ranked = table.sort_values(f"{trait}_ratio", kind="stable")
        for verdict, colour in (("higher", COLOURS[1]), ("typical", MUTED), ("lower", COLOURS[0])):
            ranks = np.flatnonzero(ranked[trait] == verdict)
            rows = ranked.iloc[ranks]
            panel.hlines(ranks, rows[f"{trait}_lower"], rows[f"{trait}_upper"], color=colour, linewidth=1)
            panel.plot(rows[f"{trait}_ratio"], ranks, "o", color=colour, markersize=3, label=f"{verdict} ({len(rows)})")
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(xscale="log", title=trait.capitalize(), xlabel=f"{name}, as a ratio to the median subject's")
        low, high = panel.get_xlim()
        panel.xaxis.set_major_locator(LogLocator(base=2 if high / low < 300 else 10))
        panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.3g}"))
        panel.xaxis.set_minor_formatter(NullFormatter())
        if named:
            label_ticks(panel.yaxis, range(len(ranked)), [literal(label)[:24] for label in ranked.index], labelsize=7)
        panel.set(ylabel=literal(table.index.name) if named else "Rank", ylim=(-1, len(ranked)))
        panel.grid(axis="y", visible=False)
        panel.legend(loc="lower right", fontsize=8)
    return figure
