"""Plots of transition models: occupancy, differences, observed transitions, the loading and the profile in rho."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from most_bridge.errors import refuse_past
from most_bridge.formula import Formula
from most_bridge.formula.factor import label
from most_bridge.report.style import COLOURS, MUTED, label_ticks, literal, panels

MOST_PANELS, MOST_LAYERS = 24, 30
# Half the 95% point of chi-squared with one degree of freedom.
PROFILE_DROP = 1.920729410347062
_RESULT = ("time", "state", "versus", "estimate", "se", "lower", "upper", "p_value")


def plot_occupancy(table: pd.DataFrame, spec: Any) -> Figure:
    groups, states = _groups(table), list(dict.fromkeys(table["state"]))
    refuse_past(MOST_LAYERS, len(states), "The number of states to stack", "Give named sets of them in states.")
    refuse_past(MOST_PANELS, len(groups), "The number of panels", "Give by fewer values.")
    figure, axes = panels(len(groups), size=(4.6 if len(groups) == 1 else 3.9, 3.2), sharey=True)
    colours = colormaps["viridis"](np.linspace(0.92, 0.02, len(states)))
    for panel, (name, rows) in zip(axes, groups):
        times, layers = rows["time"].to_numpy()[:: len(states)], rows["estimate"].to_numpy().reshape(-1, len(states)).T
        width = 0.88 * np.diff(times).min() if len(times) > 1 else 0.8
        if len(times) > 60:
            marks = panel.stackplot(times, layers, colors=colours)
        else:
            stacked = zip(layers, layers.cumsum(axis=0) - layers, colours)
            marks = [panel.bar(times, layer, width, bottom=bottom, color=colour) for layer, bottom, colour in stacked]
        panel.set(title=name, ylim=(0, max(1, layers.sum(axis=0).max())))
        panel.grid(visible=False)
        _time_axis(panel, times, spec)
    axes[0].set_ylabel("Probability")
    names = [literal(label(state)) for state in states]
    figure.legend(marks[::-1], names[::-1], title=_outcome(spec), loc="outside right center", frameon=False)
    return figure


def plot_differences(table: pd.DataFrame, spec: Any) -> Figure:
    """A panel for each state, or one for the mean, with a line and a band for each comparison."""
    parts = list(table.groupby("state", sort=False)) if "state" in table else [(None, table)]
    refuse_past(MOST_PANELS, len(parts), "The number of panels", "Give named sets of states in states.")
    size = (5.0, 3.4) if len(parts) == 1 else (3.3, 2.7)
    figure, axes = panels(len(parts), 2 if len(parts) == 4 else 3, size=size, sharey=True)
    for panel, (state, part) in zip(axes, parts):
        panel.axhline(0, color="black", linewidth=0.8)
        groups, lines = _groups(part), []
        for _, rows in groups:
            lines += panel.plot(rows["time"], rows["estimate"], marker="o" if len(rows) < 15 else None, markersize=3)
            if "lower" in rows:
                panel.fill_between(
                    rows["time"], rows["lower"], rows["upper"], color=lines[-1].get_color(), alpha=0.2, linewidth=0
                )
        panel.set_title("" if state is None else f"{_outcome(spec)} = {literal(label(state))}")
        _time_axis(panel, part["time"].to_numpy(), spec)
    figure.supylabel(
        "Difference in probability" if "state" in table else f"Difference in mean {_outcome(spec)}", fontsize=10
    )
    names = [f"{name} minus {literal(label(table['versus'].iloc[0]))}" for name, _ in groups]
    figure.legend(lines, names, loc="outside upper center", ncols=min(len(names), 2), frameon=False)
    return figure


def plot_transitions(table: pd.DataFrame, spec: Any) -> Figure:
    parts = list(table.groupby("previous", sort=False))
    figure, axes = panels(len(parts), 2 if len(parts) == 4 else 3, size=(3.3, 2.8), sharey=True)
    for panel, (previous, rows) in zip(axes, parts):
        places = np.arange(len(rows))
        panel.bar(places, rows["fitted"], 0.7, color=COLOURS[5], label="Fitted")
        panel.vlines(places, rows["lower"], rows["upper"], color=COLOURS[0], label="95% of simulated studies")
        panel.plot(places, rows["observed"], "o", color=COLOURS[1], markersize=4.5, label="Observed")
        names = [literal(name) for name in rows["state"]]
        label_ticks(panel.xaxis, places, names, rotation=30 * (max(map(len, names)) > 5))
        panel.set(title=f"From {literal(previous)} (n = {rows['count'].sum()})", xlabel=f"Next {_outcome(spec)}")
        panel.grid(axis="x", visible=False)
    figure.supylabel("Share of transitions", fontsize=10)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def plot_loading(table: pd.DataFrame, spec: Any) -> Figure:
    figure, (panel,) = panels(size=(5.0, 3.4))
    panel.axhline(0, color="black", linewidth=0.8)
    panel.plot(table["elapsed"], table["estimate"], marker="o" if len(table) < 30 else None, markersize=3)
    panel.fill_between(table["elapsed"], table["lower"], table["upper"], color=COLOURS[0], alpha=0.2, linewidth=0)
    panel.set(title=f"Loading: {literal(spec.loading)}", ylabel="sigma_u w")
    panel.set_xlabel(f"{literal(spec.time)} since the first follow-up")
    return figure


def plot_rho_profile(points: pd.DataFrame, rho: float, llf: float) -> Figure:
    figure, (panel,) = panels(size=(5.0, 3.4))
    panel.plot(points["rho"], points["llf"] - llf, marker="o", markersize=3, label="Profile")
    panel.plot([rho], [0], "D", color=COLOURS[1], label=f"Estimate, {rho:.3g}")
    panel.axhline(-PROFILE_DROP, color=MUTED, linestyle="--", linewidth=1, label="95% limit")
    panel.set(xlabel="rho", ylabel="Log-likelihood minus its maximum")
    panel.legend(frameon=False)
    return figure


def _groups(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    names = [name for name in table.columns if name not in _RESULT]
    if not names:
        return [("", table)]
    return [
        (literal(", ".join(f"{name} = {label(value)}" for name, value in zip(names, values))), rows)
        for values, rows in table.groupby(names, sort=False)
    ]


def _outcome(spec: Any) -> str:
    response = Formula.parse(spec.formula).response
    assert response is not None
    return literal(response.text)


def _time_axis(panel: Any, times: np.ndarray, spec: Any) -> None:
    panel.set_xlabel(literal(spec.time))
    panel.xaxis.set_major_locator(
        MaxNLocator("auto", integer=bool((times == np.rint(times)).all()), steps=[1, 2, 5, 10])
    )
