"""What the closed forms need from a linear fit: its lag effect and its loading at chosen visits."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import SpecError
from most_bridge.formula import Frame
from most_bridge.transition.closed_forms import MAX_VISITS, visit_times
from most_bridge.transition.simulation.law import law_of
from most_bridge.transition.simulation.visits import shared_schedule


def lag_effect_and_loading(fit: Any, times: Any, at: Any) -> tuple[Array, Array, Array]:
    """The visit times, and `phi` and `sigma_u w` at each."""
    spec, transitions = fit.spec, fit.transitions
    if spec.family != "gaussian":
        raise SpecError('Closed forms exist only for family="gaussian". Use fit.diagnose() or fit.simulate().')
    if remedies := [name for name in ("memory", "volatility") if name in spec.arguments()]:
        raise SpecError(f"The closed forms do not cover a fit with {remedies[0]}=. Use fit.simulate().")
    law = law_of(fit)
    if not law.is_affine:
        raise SpecError(f"The closed forms need a formula that is a straight line in {law.lag}. Use fit.simulate().")
    if times is None and (times := shared_schedule(transitions.time, transitions.starts)) is None:
        raise SpecError("The subjects have their own visit times. Give a schedule, as in times=[1, 2, 4, 8].")
    visits = visit_times(times, MAX_VISITS)
    given = _given_columns(fit, visits, law.covariates, at)
    _require_settled(fit, given)
    # The other covariates only move the mean, so any row's values will do.
    frame = transitions.frame.take(np.zeros(len(visits), dtype=np.intp))
    frame = frame.assign({name: given.stored(name) for name in given.names})
    reach = float(np.abs(fit.endog).max())
    low, high = (
        law.terms(frame.assign({law.lag: np.full(len(visits), lag)}), visits - visits[0]) for lag in (0, reach)
    )
    if not np.allclose(low.weight, high.weight, rtol=1e-6, atol=0):
        raise SpecError(f"The closed forms need a loading that does not depend on {law.lag}. Use fit.simulate().")
    return visits, (high.location - low.location) / reach, low.weight


def _given_columns(fit: Any, visits: Array, covariates: list[str], at: Any) -> Frame:
    if not isinstance(at, Mapping | None):
        raise SpecError(f"at must be a dict of covariates and their values, such as {{'tx': 'a'}}, not {at!r:.60}.")
    transitions = fit.transitions
    columns = {fit.spec.time: visits, "occasion": np.arange(1.0, len(visits) + 1)}
    if "gap" in covariates:
        origin = np.median((transitions.time - transitions.frame.numeric("gap"))[transitions.starts])
        if origin >= visits[0] and "gap" not in (at or {}):
            raise SpecError(f"times must all follow the baseline, which is at {fit.spec.time} {origin:g}.")
        columns["gap"] = np.diff(visits, prepend=origin)
    for name, value in (at or {}).items():
        if name not in covariates or name == fit.spec.time:
            raise SpecError(f"at names {name!r}, which is not among the model's covariates other than time.")
        if np.size(value) not in (1, len(visits)):
            raise SpecError(f"at[{name!r}] must be one value, or one for each of the {len(visits)} times.")
        columns[name] = np.broadcast_to(np.ravel(value), len(visits)).copy()
    return Frame(columns)


def _require_settled(fit: Any, given: Frame) -> None:
    lag = fit.transitions.lag
    needed = [name for names in fit.design.term_variables if lag in names for name in names]
    needed += [] if fit.loading_design is None else fit.loading_design.columns
    for name in needed:
        if name != lag and name not in given:
            raise SpecError(f"The lag effect or the loading depends on {name}. Give its value: at={{{name!r}: ...}}.")
