"""From chosen parameters, named as a fit names them, to the law of a planned study."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array
from most_bridge.errors import DataError, SpecError, require_choice
from most_bridge.formula import Design, Factor, Formula, Frame, Name
from most_bridge.formula.factor import label, list_levels
from most_bridge.likelihood.ordinal.links import link_named
from most_bridge.models.most.call import FAMILIES, MostSpec
from most_bridge.models.ordinal.arguments import in_order, ordinal_arguments
from most_bridge.models.ordinal.design import Outcome, Predictors
from most_bridge.models.spec import model_formula
from most_bridge.structures.base import one_sided
from most_bridge.structures.loading import NAMED_LOADINGS, KnownLoading, Loading, TiedLoading, named_loading
from most_bridge.transition.occupancy.population import ABSORBED_AT_BASELINE, BASELINE, Population, table_population
from most_bridge.transition.occupancy.request import numbers
from most_bridge.transition.simulation.law import LinearLaw, OrdinalLaw, as_levels, as_numbers, pick
from most_bridge.transition.simulation.visits import rows_of
from most_bridge.transition.table import LAG, absorbing_states


def chosen_spec(
    formula: str,
    subject: str,
    time: str,
    family: str,
    loading: str,
    absorbing: Any,
    levels: Any,
    partial: Any,
    constraint: Any,
) -> MostSpec:
    require_choice("family", family, FAMILIES)
    if isinstance(loading, str) and "~" in loading:
        loading = one_sided(loading, "loading", "~ 0 + w").text
    else:
        require_choice(
            "loading", loading, tuple(name for name in NAMED_LOADINGS if name != "tied" or family == "gaussian")
        )
    parsed, states = model_formula(formula), absorbing_states(absorbing)
    if not isinstance(parsed.response, Name):
        raise SpecError('The response of a planned study must be a plain name, as in "y ~ yprev + tx".')
    if not (isinstance(subject, str) and isinstance(time, str)) or len({subject, time, parsed.response.name}) < 3:
        raise SpecError("subject, time and the response must be three different names for columns.")
    if family == "gaussian" and (states or levels is not None or partial is not None):
        raise SpecError('absorbing, levels and partial apply to an ordinal outcome, not to family="gaussian".')
    if family != "gaussian" and levels is None:
        raise SpecError("An ordinal outcome needs levels: its states, lowest first, such as levels=[1, 2, 3, 4].")
    ordinal = ordinal_arguments(levels, partial, constraint, None)
    return MostSpec(parsed.text, subject, time, None, family, loading, states, **ordinal)


def chosen_law(
    spec: MostSpec, subjects: Any, grid: Array, start: float, params: Any, sigma: Any, loading_params: Any
) -> tuple[LinearLaw | OrdinalLaw, Population]:
    table, formula = Frame(subjects, spec.functions), Formula.parse(spec.formula)
    assert formula.response is not None
    name = formula.response.variables[0]
    table = table.select(each for each in table.names if each not in (spec.subject, spec.time, "gap", "occasion"))
    built = dict.fromkeys((name, spec.time, LAG, BASELINE, "gap", "occasion"), np.zeros(len(table)))
    covariates = [each for each in spec.columns(table.assign(built)) if each not in (name, LAG)]
    population = replace(table_population(table, spec, LAG, covariates, None, start), schedule=grid)
    if spec.levels is None:
        population = replace(population, baseline=as_numbers(population.baseline, name))
        lags = _spread_about(np.asarray(population.baseline))
    else:
        states, population, lags = _ordinal_states(spec, name, population)

    # Levels and bases are learned from every subject at every time, with the lags spread over them.
    visits = population.on_grid(LAG, covariates, grid, {})
    rows = np.arange(max(len(visits.frame), len(lags))) % len(visits.frame)
    frame = rows_of(visits.frame, rows).assign({LAG: pick(lags, np.arange(len(rows)) % len(lags))})
    shared = {"lag": LAG, **_loading(spec, frame, visits.elapsed.ravel()[rows], loading_params)}
    if spec.levels is None:
        design = Design.fit(formula, frame, spec.contrasts)[0]
        if sigma is None or numbers("sigma", sigma, 1)[0] <= 0:
            raise SpecError("A Gaussian outcome needs sigma, the residual standard deviation, above 0.")
        linear = LinearLaw(design=design, beta=_named("params", params, design.names), sigma=float(sigma), **shared)
        if spec.loading == "tied" and not linear.is_affine:
            raise SpecError(f'To plan with loading="tied", the formula must be a straight line in {LAG}.')
        return linear, population
    if sigma is not None:
        raise SpecError('sigma applies to family="gaussian". An ordinal outcome has the scale of its link.')
    outcome = Outcome(name, states)
    predictors: Any = Predictors.fit(formula, spec.partial, spec.constraint, frame, outcome, spec.contrasts)[0]
    values = _named("params", params, [*outcome.intercept_names(), *predictors.names])
    intercepts, beta, gamma = np.split(values, [outcome.size - 1, len(values) - predictors.pattern.shape[1]])
    if (np.diff(intercepts) >= 0).any():
        raise SpecError("The intercepts must fall as the level rises: each is that of P(y >= level).")
    law = OrdinalLaw(
        predictors=predictors,
        name=name,
        states=states,
        link=link_named(spec.family),
        intercepts=intercepts,
        beta=beta,
        gamma=gamma,
        absorbing=spec.absorbing,
        lag_levels=lags if isinstance(lags, Factor) else None,
        **shared,
    )
    return law, population


def _spread_about(baseline: Array) -> Array:
    return baseline if np.ptp(baseline) else baseline[0] * np.linspace(0.5, 1.5, 11) + np.linspace(0, 1e-3, 11)


def _ordinal_states(spec: MostSpec, name: str, population: Population) -> tuple[Factor, Population, Any]:
    """The states, the subjects with their baselines in the lag's form, and each lag that can occur."""
    assert spec.levels is not None
    baseline = in_order(as_levels(population.baseline), name, spec.levels)
    states = baseline.with_codes(np.arange(len(spec.levels)))
    ends = [label(state) for state in spec.absorbing]
    if not set(ends) <= set(states.levels) or len(states) - len(set(ends)) < 1 or len(states) < 2:
        raise SpecError(f"levels needs two states or more, and absorbing some of them, not {list_levels(ends)}.")
    live = np.flatnonzero(~np.isin(states.levels, ends))
    if not np.isin(baseline.codes, live).all():
        raise DataError(ABSORBED_AT_BASELINE)
    if states.values.dtype.kind in "iuf":
        return states, replace(population, baseline=as_numbers(baseline, name)), states.values[live].astype(float)
    lags = states.keep_levels(live).declared(ordered=False).with_codes(np.arange(len(live)))
    return states, replace(population, baseline=lags.with_codes(baseline.codes_in(lags.levels))), lags


def _loading(spec: MostSpec, frame: Frame, elapsed: Array, given: Any) -> dict[str, Any]:
    if spec.loading == "none":
        if given is not None and (not hasattr(given, "__len__") or len(given)):
            raise SpecError('loading_params needs a loading. Give one, such as loading="flat" or loading="decay".')
        return {"loading_x": np.empty(0)}
    loading: Loading
    design = None
    if spec.loading_formula is not None:
        design, known = Design.fit(spec.loading_formula, frame, spec.contrasts)
        loading = KnownLoading(known, design.names)
    else:
        loading = TiedLoading(elapsed, elapsed) if spec.loading == "tied" else named_loading(spec.loading, elapsed)
    names = [name for name in loading.names if name not in ("s1", "s_inf")]
    values = dict(zip(names, _named("loading_params", given, names, spare=("s1", "s_inf"))))
    if values["sigma_u"] < 0 or not 0 <= values.get("rho", 0) < 1:
        raise SpecError("In loading_params, sigma_u must be 0 or more, and rho from 0 to below 1.")
    return {"loading": loading, "loading_design": design, "loading_x": loading.working(values)}


def _named(argument: str, given: Any, names: Sequence[str], spare: Sequence[str] = ()) -> Array:
    """A value for each name, and for no other."""
    values = dict(given.items()) if isinstance(given, Mapping | pd.Series) else {}
    absent, extra = (
        [name for name in names if name not in values],
        [str(key) for key in values if key not in (*names, *spare)],
    )
    if absent or extra:
        problem = f"lacks {absent[0]!r}" if absent else f"also has {extra[0]!r}"
        raise SpecError(f"{argument} must be a dict with a value for {list_levels(names, 30)}, but it {problem}.")
    return numbers(argument, [values[name] for name in names], len(names))
