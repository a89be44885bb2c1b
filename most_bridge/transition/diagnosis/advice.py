"""From the statistics that a model fails to reproduce to the change most likely to help."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from most_bridge.formula import Formula, Name
from most_bridge.transition.diagnosis.placing import FRAGILE
from most_bridge.transition.diagnosis.statistics import MEANINGS
from most_bridge.transition.diagnosis.target import split_terms

# Almost any fault moves the correlations, so they count for this much beside a statistic aimed at one fault.
INDIRECT = 0.5
# k, a and b can lie any distance out where the data determine them poorly.
MOST_FRAGILE_EVIDENCE = 8.0


class _Clue(NamedTuple):
    statistic: str
    remedy: str
    aimed: bool
    failed: bool
    strength: float


def advise(fit: Any, table: pd.DataFrame, alpha: float) -> dict[str, str]:
    """Each remedy that the table points to, with its advice, the best supported first. Empty if nothing failed."""
    clues = []
    for name, row in table[table["p_value"] <= alpha].iterrows():
        remedy, aimed = _points_to(str(name), row["z"] > 0, fit.spec.loading)
        distance = min(abs(row["z"]), MOST_FRAGILE_EVIDENCE if name in FRAGILE else np.inf)
        clues.append(_Clue(str(name), remedy, aimed, row["p_adjusted"] <= alpha, distance * (1 if aimed else INDIRECT)))
    if not any(clue.failed for clue in clues):
        return {}
    # A failed statistic that names a fault explains the correlations. Failing that, one that nearly failed may.
    chosen = [clue for clue in clues if clue.aimed and clue.failed]
    chosen = chosen or [clue for clue in clues if clue.aimed or clue.failed]
    model, advice = _Model(fit), dict[str, str]()
    for clue in sorted(chosen, key=lambda clue: -clue.strength):
        advice.setdefault(clue.remedy, f"{WORDS[clue.remedy](model)} {_evidence(table, clue.statistic)}")
    return advice


def _points_to(name: str, above: bool, loading: str) -> tuple[str, bool]:
    """The remedy that a statistic suggests when it is above or below its replicates, and whether it is aimed at it."""
    if name in ("lag_by_time", "baseline"):
        return name, True
    if name in ("second_lag", "volatility_spread"):
        return ("window" if name == "second_lag" else "volatility", True) if above else ("terms", False)
    if name == "k" or name.startswith("long"):
        if loading == "none":
            return ("loading", True) if above else ("terms", False)
        if loading != "decay":
            return "loading", False
        return "volatility" if name == "k" else "window", False
    return "window" if name == "a" or name.startswith("middle") else "lag_by_time", False


def _evidence(table: pd.DataFrame, name: str) -> str:
    row = table.loc[name]
    return (
        f"Evidence: {MEANINGS[name]} is {row['observed']:.3g}, "
        f"where 95% of the replicates lie between {row['lower']:.3g} and {row['upper']:.3g}."
    )


class _Model:
    """The user's names as source code, and what the fitted formula already does with the lag."""

    def __init__(self, fit: Any) -> None:
        self.spec, transitions = fit.spec, fit.transitions
        self.arguments, self.formula = self.spec.arguments(), Formula.parse(self.spec.formula)
        lagged = split_terms(self.spec, transitions)[0]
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
    if not model.has_lag:
        return f"The model has no lag, so it cannot make near visits more alike. Add one: {model.adding(model.lag)}."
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
            "The window model does not reproduce how earlier states matter. Look for a slowly changing covariate that "
            f"the model lacks, or for subjects who differ in persistence. {model.dynamics}"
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


def _baseline(model: _Model) -> str:
    if "y0" in model.formula.variables:
        return f"The baseline's effect changes over follow-up. Let it: {model.adding(f'y0 * {model.time}')}."
    return (
        "The baseline says more about a subject than the lag passes on, as it does when the process began before the "
        f"study. Add it as a covariate: {model.adding('y0')}."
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
    "baseline": _baseline,
    "loading": _loading,
    "terms": _terms,
}
