"""How well each way of fitting recovers subjects' dynamics: `python -m validation.dynamics_study [--out DIR]`.

Each study has 50 subjects with 80 irregular visits and correlated parameters. Correlation with the truth measures
ranking, and RMSE also sees bias and over-shrinkage.
"""

import argparse
import io
from pathlib import Path

import numpy as np
import pandas as pd

import most_bridge as mb
from most_bridge.datasets.dynamics import NAMES, simulated_dynamics
from most_bridge.files import write_atomically
from most_bridge.inference.replicates import run_replicates
from most_bridge.report.style import COLOURS, MUTED, panels

PAIRS = [("drift", "diffusion"), ("drift", "mean"), ("diffusion", "mean")]


def plot_recovery(truth, estimates):
    """Subjects' estimates against their true values: a row for each way of fitting, and a column for each parameter."""
    columns = len(truth.columns)
    figure, axes = panels(len(estimates) * columns, columns, size=(2.9, 2.6), sharex="col", sharey="col")
    for row, (method, found), colour in zip(axes.reshape(-1, columns), estimates.items(), COLOURS):
        for panel, name in zip(row, truth.columns):
            true, estimate = truth[name], found[name]
            panel.axline((true.median(), true.median()), slope=1, color=MUTED, linewidth=0.8)
            panel.plot(true, estimate, "o", color=colour, markersize=3.5, alpha=0.8)
            rmse = np.sqrt(((estimate - true) ** 2).mean())
            panel.set_title(f"r {true.corr(estimate):.2f}, RMSE {rmse:.2f}", fontsize=9)
            panel.set_xlabel(f"True {name}")
        row[0].set_ylabel(f"Estimate: {method}")
    return figure


def fit_all(seed):
    """One study's table, its true subjects, and the three fits."""
    data = simulated_dynamics(50, 80, seed=seed)
    ways = {"first pass": {"passes": 1}, "final pass": {}, "joint": {"method": "joint"}}
    fits = {way: mb.dynamics("y", data, subject="id", time="time", **options) for way, options in ways.items()}
    return data, data.groupby("id")[NAMES].first(), fits


def replicate(generator):
    """One study's figures, by table, row and column. Raw estimates meet raw truth, and natural ones natural truth."""
    data, natural, fits = fit_all(int(generator.integers(2**31)))
    figures = {}
    for scale, truth in (("natural", natural), ("raw", fits["joint"].to_raw(natural))):
        for way, fit in fits.items():
            found = fit.subjects(scale)
            for name in NAMES:
                figures[f"Correlation with the truth, {scale} scale", way, name] = found[name].corr(truth[name])
                figures[f"RMSE, {scale} scale", way, name] = np.sqrt(((found[name] - truth[name]) ** 2).mean())
        for way, matrix in (
            {"truth": truth.corr()} | {way: fit.correlations(scale) for way, fit in fits.items()}
        ).items():
            for pair in PAIRS:
                figures[f"Correlation between parameters, {scale} scale", way, ", ".join(pair)] = matrix.loc[pair]
    for way, fit in fits.items():
        limits = fit.subject_intervals()
        for name in NAMES:
            covered = natural[name].between(*(limits[side].xs(name, level="name") for side in ("lower", "upper")))
            figures["Coverage of subjects' 95% intervals", way, name] = covered.mean()
    wild = data.assign(y=data["y"].where(data["id"] != 1, data["y"] * 1000))
    for way, robust in (("robust", True), ("not robust", False)):
        before, after = (fits["final pass"].update(data=table, robust=robust).priors.loc[2] for table in (data, wild))
        for name in NAMES:
            moved = (after.loc[name] - before.loc[name]).abs() / before.loc[name, "sd"]
            figures["One subject times 1,000: shift of the prior's centre, in its SDs", way, name] = moved["centre"]
            figures["One subject times 1,000: relative change of the prior's SD", way, name] = moved["sd"]
    return pd.Series(figures)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m validation.dynamics_study", description=__doc__)
    parser.add_argument("--replicates", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, help="a folder for the plots of one study")
    options = parser.parse_args(arguments)
    done = run_replicates(replicate, options.replicates, seed=options.seed, workers=options.workers)
    print(f"Means over {len(done.values)} studies; {len(done.failures)} failed.")
    for heading, means in pd.concat(done.values, axis=1).mean(axis=1).groupby(level=0, sort=False):
        table = means.droplevel(0)
        table = table.unstack().loc[table.index.unique(0), table.index.unique(1)]
        print(f"\n{heading}\n{table.round(3).to_string()}")
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
        _, truth, fits = fit_all(options.seed)
        recovery = plot_recovery(truth, {way: fit.subjects() for way, fit in fits.items()})
        for name, figure in (("recovery", recovery), ("differences", fits["final pass"].plot())):
            image = io.BytesIO()
            figure.savefig(image, format="png", dpi=80)
            write_atomically(options.out / f"dynamics-{name}.png", image.getvalue())


if __name__ == "__main__":
    main()
