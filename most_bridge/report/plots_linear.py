"""Plots that check a gls or lme fit. `fit.plot(kind, **options)` passes its options to the function of that kind."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError, SpecError, refuse_past, require_choice, require_flags, require_names
from most_bridge.formula import Factor, Frame
from most_bridge.models.fit import check_level
from most_bridge.models.gaussian_shared import residual_type
from most_bridge.models.linear.grid import factor_columns
from most_bridge.report.style import COLOURS, MUTED, label_ticks, literal, panels

if TYPE_CHECKING:
    from most_bridge.models.linear.fit import LinearFit

SIZE = (5.6, 3.8)
DEFAULT_SUBJECTS = 12
CURVE_POINTS = 60
MOST_PANELS = 60


def plot_residuals(
    fit: "LinearFit", type: str = "pearson", against: str | None = None, by: str | None = None
) -> Figure:
    """Residuals against the fitted values or the column `against`, with a panel for each level of `by`."""
    require_names(**{role: name for role, name in (("against", against), ("by", by)) if name is not None})
    residuals, (groups, titles) = fit._residuals(type), _panels_by(fit, by)
    x, ticks = (fit._fitted[-1], None) if against is None else _axis(fit.problem.arrangement.frame, against)
    figure, axes = panels(len(titles), size=SIZE if by is None else (3.6, 3), sharex=True, sharey=True)
    # Spread the points of one level sideways, by a sequence that needs no seed.
    spread = 0.0 if ticks is None else (np.arange(len(x)) * 0.618034 % 1 - 0.5) * 0.4
    for code, (panel, title) in enumerate(zip(axes, titles)):
        own = groups == code
        panel.axhline(0, color=MUTED, linewidth=0.8)
        _points(panel, (x + spread)[own], residuals[own])
        panel.set(title=title, xlabel=literal(against or "Fitted value"), ylabel=_residual_label(type))
        _label_levels(panel, ticks)
    return figure


def plot_qq(fit: "LinearFit", type: str = "normalized", effects: bool = False) -> Figure:
    """Normal quantiles of the residuals or, with `effects`, of each random effect. The line joins the quartiles."""
    require_flags(effects=effects)
    samples = {_residual_label(type): fit._residuals(type)}
    if effects:
        tables = fit._effect_tables().items()
        samples = {f"{group}: {name}": own.to_numpy() for group, table in tables for name, own in table.items()}
    refuse_past(MOST_PANELS, len(samples), "The number of panels", "Plot columns of fit.ranef() instead.")
    figure, axes = panels(len(samples), size=SIZE if len(samples) == 1 else (3.6, 3))
    for panel, (name, values) in zip(axes, samples.items()):
        lower, upper = np.quantile(values, [0.25, 0.75])
        panel.axline((0, (lower + upper) / 2), slope=(upper - lower) / (2 * ndtri(0.75)), color=COLOURS[1], linewidth=1)
        _points(panel, ndtri((np.arange(len(values)) + 0.5) / len(values)), np.sort(values))
        panel.set(xlabel="Normal quantile", ylabel=literal(name))
    return figure


def plot_acf(
    fit: "LinearFit", maxLag: int | None = None, resType: str = "pearson", form: str | None = None, level: float = 0.95
) -> Figure:
    """`fit.ACF`, with the band within which each lag's estimate falls if the residuals are independent."""
    check_level(level)
    lags, values, pairs = _arrays(fit.ACF(maxLag, resType, form), "lag", "ACF", "n_pairs")
    figure, (panel,) = panels(size=SIZE)
    half = np.minimum(ndtri((1 + level) / 2) / np.sqrt(pairs), 1)
    label = f"{level * 100:g}% band under independence"
    panel.fill_between(lags, -half, half, color=MUTED, alpha=0.2, linewidth=0, label=label)
    panel.axhline(0, color=MUTED, linewidth=0.8)
    panel.vlines(lags, 0, values, color=COLOURS[0])
    panel.plot(lags, values, "o", markersize=4)
    panel.set(xlabel="Lag", ylabel="Autocorrelation", title=f"{_residual_label(resType)}s")
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.legend(loc="upper right", fontsize=8, frameon=False)
    return figure


def plot_variogram(fit: "LinearFit", **options: Any) -> Figure:
    """`fit.Variogram`, whose options it takes, with the fitted curve. The nearest pairs are included."""
    _require_options(fit.Variogram, options)
    options.setdefault("nearest", True)
    table = fit.Variogram(**options)
    figure, (panel,) = panels(size=SIZE)
    distances, observed, model = _arrays(table, "dist", "variog", "model")
    pairs = table["n_pairs"].to_numpy() if "n_pairs" in table else None
    areas = 6 if pairs is None else 8 + 50 * pairs / pairs.max()
    panel.scatter(distances, observed, areas, color=COLOURS[0], label="Observed", zorder=3)
    places, codes = np.unique(distances, return_inverse=True)
    curve = np.bincount(codes, model) / np.bincount(codes)
    panel.plot(places, curve, color=COLOURS[1], marker="_" if len(curve) == 1 else "", label="Fitted")
    panel.set(xlabel="Distance", ylabel="Semivariance", title=f"{_residual_label(options.get('resType', 'pearson'))}s")
    panel.set(xlim=(0, None), ylim=(0, 1.1 * np.max([observed, model])))
    panel.legend(loc="lower right", fontsize=8, frameon=False)
    return figure


def plot_subjects(fit: "LinearFit", time: str | None = None, subjects: Any = None) -> Figure:
    """The observations and fitted curves of some innermost groups: those in `subjects`, or twelve spread over all.

    `time` is the column on the horizontal axis; by default, the first in the model that varies within subjects.
    """
    arrangement = fit.problem.arrangement
    groups = arrangement.groupings[-1] if arrangement.groupings else arrangement.blocks
    if groups is None:
        raise SpecError("The model has no groups, so there are no subjects to plot.")
    time = _time_column(fit, groups.first_rows[groups.codes]) if time is None else time
    require_names(time=time)
    x, ticks = _axis(arrangement.frame, time)
    if subjects is None:
        chosen = np.unique(np.linspace(0, groups.count - 1, DEFAULT_SUBJECTS).round().astype(int))
    else:
        listed = list(subjects) if np.iterable(subjects) and not isinstance(subjects, str) else [subjects]
        chosen = np.unique(
            [code for each in listed[: MOST_PANELS + 1] for code in groups.codes[fit._rows_of_individual(each)]]
        )
    if not len(chosen):
        raise SpecError("subjects names no subject.")
    refuse_past(MOST_PANELS, len(chosen), "The number of subjects to plot, at the least,", "Plot them in batches.")
    figure, axes = panels(len(chosen), 4, (2.5, 2.0), sharex=True, sharey=True)
    series = [np.flatnonzero(groups.codes == group) for group in chosen]
    series = [rows[np.argsort(x[rows], kind="stable")] for rows in series]
    curves = _curves(fit, series, time, x, smooth=ticks is None)
    for panel, group, rows, (at, population, own) in zip(axes, chosen, series, curves):
        panel.plot(x[rows], fit.endog[rows], "o", color="black", markersize=3, label="Observed", zorder=3)
        panel.plot(at, population, "--" if fit.problem.random else "-", color=COLOURS[1], label="Population")
        if fit.problem.random:
            panel.plot(at, own, color=COLOURS[0], label="Subject")
        panel.set_title(literal(groups.label(group))[:30], fontsize=9)
        _label_levels(panel, ticks)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    figure.supxlabel(literal(time))
    figure.supylabel(literal(fit.problem.response.text))
    return figure


def _curves(fit: "LinearFit", series: list[Indices], time: str, x: Array, smooth: bool) -> list[tuple[Array, ...]]:
    """On a fine grid where time is a covariate and all else is constant within the subject; otherwise at its rows."""
    frame, problem = fit.problem.arrangement.frame, fit.problem
    designs = [problem.design, *(design for level in problem.random for design in level.designs)]
    curves: list[tuple[Array, ...]] = [(x[rows], fit._fitted[0][rows], fit._fitted[-1][rows]) for rows in series]
    if not smooth or any(time in factor_columns(design) for design in designs):
        return curves
    others = [_axis(frame, name)[0] for name in {name for design in designs for name in design.columns} - {time}]
    steady = [at for at, rows in enumerate(series) if not any(np.ptp(values[rows]) for values in others)]
    if steady:
        first, last = np.array([series[at][[0, -1]] for at in steady]).T
        times = np.linspace(x[first], x[last], CURVE_POINTS, axis=1)
        grid = frame.take(first.repeat(CURVE_POINTS)).assign({time: times.ravel()})
        levels = [fit._expected(grid, level).reshape(times.shape) for level in (0, len(problem.random))]
        for at, curve in zip(steady, zip(times, *levels)):
            curves[at] = curve
    return curves


def _time_column(fit: "LinearFit", first: Indices) -> str:
    problem, frame = fit.problem, fit.problem.arrangement.frame
    structure = problem.spec.correlation
    names = [] if structure is None else frame.used(*structure.formula.covariates)
    names += [name for level in problem.random for design in level.designs for name in design.columns]
    for name in [*names, *problem.design.columns]:
        values = _axis(frame, name)[0]
        if (values != values[first]).any():
            return name
    raise SpecError('No column of the model varies within subjects. Name one for the axis, as in time="week".')


def _axis(frame: Frame, name: str) -> tuple[Array, tuple[str, ...] | None]:
    """A column's values as positions, and its levels if it is a factor."""
    column = frame.column(name)
    if isinstance(column, Factor):
        return np.where(column.codes < 0, np.nan, column.codes), column.levels
    return column, None


def _label_levels(panel: Any, levels: tuple[str, ...] | None) -> None:
    if levels is not None and len(levels) <= MOST_PANELS:
        crowded = sum(map(len, levels)) > 20
        label_ticks(panel.xaxis, range(len(levels)), [literal(level)[:20] for level in levels], rotation=90 * crowded)


def _panels_by(fit: "LinearFit", by: str | None) -> tuple[Indices, list[str]]:
    if by is None:
        return np.zeros(fit.nobs, dtype=np.intp), [""]
    factor = fit.problem.arrangement.frame.factor(by)
    if not factor.levels:
        raise DataError(f"{by} is empty in every row of the fit.")
    refuse_past(MOST_PANELS, len(factor.levels), f"The number of levels of {by}", "Use it as against= instead.")
    return factor.codes, [literal(level) for level in factor.levels]


def _arrays(table: Any, *names: str) -> list[Array]:
    """matplotlib takes arrays much faster than pandas' columns."""
    return [table[name].to_numpy() for name in names]


def _points(panel: Any, x: Array, y: Array) -> None:
    many = len(x) > 2000
    panel.plot(x, y, "o", markersize=1.5 if many else 3.5, alpha=0.4 if many else 0.7, mew=0, rasterized=many)


def _residual_label(name: str) -> str:
    return {"response": "Raw", "pearson": "Pearson", "normalized": "Normalised"}[residual_type(name)] + " residual"


def _require_options(function: Callable[..., Any], options: dict[str, Any]) -> None:
    allowed = tuple(name for name in inspect.signature(function).parameters if name != "fit")
    for name in options:
        require_choice("An option of this plot", name, allowed)


KINDS: dict[str, Callable[..., Figure]] = {
    "residuals": plot_residuals,
    "qq": plot_qq,
    "acf": plot_acf,
    "variogram": plot_variogram,
    "subjects": plot_subjects,
}


def plot(fit: Any, kind: str, options: dict[str, Any]) -> Figure:
    require_choice("kind", kind, tuple(KINDS))
    if kind != "variogram":
        _require_options(KINDS[kind], options)
    return KINDS[kind](fit, **options)
