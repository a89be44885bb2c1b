"""From the statistics that a model fails to reproduce to the change most likely to help."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.formula import Name
from most_bridge.formula.terms import Terms
from most_bridge.transition.diagnosis_statistics import MEANINGS

# Almost any fault moves the correlations, so they count for this much beside a statistic aimed at one fault.
INDIRECT = 0.5
MIDDLE, LONG = ("middle_lag_early", "middle_lag_late"), ("long_lag_early", "long_lag_late")


def advise(fit: Any, table: pd.DataFrame, alpha: float) -> dict[str, str]:
    """Each remedy that a failed statistic points to, with its advice, the best supported first."""
    failed = table[table["p_adjusted"] <= alpha]
    evidence: dict[str, dict[str, float]] = {}
    for name, z in failed["z"].items():
        remedy, weight = _points_to(str(name), z, fit.spec.loading)
        # k, a and b can lie any distance out where the data determine them poorly.
        evidence.setdefault(remedy, {})[str(name)] = weight * min(abs(z), 8.0 if name in ("k", "a", "b") else np.inf)
    # The aimed statistics rank the remedies even when they have not failed by themselves.
    aimed = {remedy: table["z"].get(name, 0.0) for remedy, name in AIMED.items()}
    aimed["lag_by_time"] = abs(aimed["lag_by_time"])
    strength = {remedy: max(*found.values(), aimed.get(remedy, 0.0)) for remedy, found in evidence.items()}
    model = _Model(fit)
    return {
        remedy: f"{WORDS[remedy](model)} {_evidence(table, max(evidence[remedy], key=evidence[remedy].__getitem__))}"
        for remedy in sorted(strength, key=lambda remedy: -strength[remedy])
    }


AIMED = {"lag_by_time": "lag_by_time", "window": "second_lag", "volatility": "volatility_spread"}


def _points_to(name: str, z: float, loading: str) -> tuple[str, float]:
    if name == "lag_by_time":
        return "lag_by_time", 1.0
    if name in ("second_lag", "volatility_spread"):
        return ("window" if name == "second_lag" else "volatility", 1.0) if z > 0 else ("terms", INDIRECT)
    if name == "k" or name in LONG:
        if loading == "none":
            return ("loading", 1.0) if z > 0 else ("terms", INDIRECT)
        if loading != "decay":
            return "loading", INDIRECT
        return ("volatility" if name == "k" else "window"), INDIRECT
    if name == "a" or name in MIDDLE:
        return "window", INDIRECT
    return "lag_by_time", INDIRECT


def _evidence(table: pd.DataFrame, name: str) -> str:
    row = table.loc[name]
    return (
        f"Evidence: {MEANINGS[name]} is {row['observed']:.3g}, "
        f"where 95% of the replicates lie between {row['lower']:.3g} and {row['upper']:.3g}."
    )


class _Model:
    """The user's names as source code, and what the fitted formula already does with the lag."""

    def __init__(self, fit: Any) -> None:
        from most_bridge.formula import Formula

        self.spec, transitions = fit.spec, fit.transitions
        self.arguments, self.formula = self.spec.arguments(), Formula.parse(self.spec.formula)
        terms = Terms(self.formula.rhs, self.formula.response)
        members = [[terms.variables[at] for at in terms.members(term)] for term in range(len(terms.terms))]
        lagged = [term for term in members if transitions.lag in transitions.frame.used(*term)]
        self.beside_lag = {name for term in lagged for part in term for name in part.variables}
        self.lag = next((term[0].code for term in lagged if len(term) == 1), Name(transitions.lag).code)
        self.time, self.has_lag = Name(self.spec.time).code, bool(lagged)
        gaps = np.diff(transitions.time)[np.diff(transitions.subject.codes) == 0]
        self.uneven = gaps.std() > 0.25 * gaps.mean() and "gap" in transitions.frame

    def adding(self, term: str) -> str:
        return f"fit.update({_quoted('. ~ . + ' + term)})"

    @property
    def dynamics(self) -> str:
        assert self.formula.response is not None
        outcome, subject, time = map(_quoted, (self.formula.response.code, self.spec.subject, self.spec.time))
        scored = "" if self.spec.family == "gaussian" else ", on numeric scores and without absorbing states"
        return (
            f"To see which subjects differ, and by how much{scored}: "
            f"mb.dynamics({outcome}, data, subject={subject}, time={time}).differences()."
        )


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _lag_by_time(model: _Model) -> str:
    if model.beside_lag & {model.spec.time, "occasion"}:
        words = (
            "Persistence changes with time in a way that the lag-by-time term misses. Let it bend: "
            f"{model.adding(f'{model.lag} * I({model.time}^2)')}."
        )
    else:
        words = f"Persistence changes with time. Add a lag-by-time term: {model.adding(f'{model.lag} * {model.time}')}."
    if model.uneven and "gap" not in model.beside_lag:
        words += f" The gaps between visits are uneven, so try {model.adding(f'{model.lag} * gap')} too."
    return words


def _window(model: _Model) -> str:
    if "memory" in model.arguments:
        return (
            "The window model does not reproduce how earlier states matter. Add the baseline, as in "
            f"{model.adding('y0')}, or look for a slowly changing covariate that the model lacks."
        )
    return (
        "The outcome has a longer memory than one lag. Use the window model, which replaces the lag by a weighted mean "
        'of all earlier states: mb.most(..., memory="window"), or fit.update(memory="window").'
    )


def _volatility(model: _Model) -> str:
    if "volatility" in model.arguments:
        return f"Subjects differ in ways that the location-scale model does not reproduce. {model.dynamics}"
    return (
        "Subjects differ in volatility. Use the location-scale model, which gives each its own residual scale: "
        f'mb.most(..., volatility="subject"), or fit.update(volatility="subject"). {model.dynamics}'
    )


def _loading(model: _Model) -> str:
    return (
        "The correlation that lasts over long lags is not reproduced. Give subjects a random effect whose weight can "
        'change over follow-up: mb.most(..., loading="decay"), or fit.update(loading="decay").'
    )


def _terms(model: _Model) -> str:
    return (
        "The data show less lasting dependence, or less difference between subjects, than the model makes. Check the "
        f"form of the lag and of time, as with {model.adding(f'I({model.time}^2)')}, and look for cycles or outliers."
    )


WORDS: dict[str, Callable[[_Model], str]] = {
    "lag_by_time": _lag_by_time,
    "window": _window,
    "volatility": _volatility,
    "loading": _loading,
    "terms": _terms,
}
