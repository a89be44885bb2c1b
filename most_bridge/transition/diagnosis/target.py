"""The absorption-adjusted target: the corFloorExp pattern of an outcome's scores about their mean, after Frank Harrell.

Rows in an absorbing state are left out, because a run of deaths would pass for a high floor.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dpotrs, dpstrf, dtrtri

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError, require_choice
from most_bridge.formula import Call, Design, Expression, Factor, Formula
from most_bridge.formula.terms import Terms
from most_bridge.inference.hypotheses import sound_cholesky
from most_bridge.models.fit import dropped_note
from most_bridge.models.most.call import MostSpec
from most_bridge.models.ordinal.arguments import ordered_levels, ordinal_arguments
from most_bridge.models.spec import model_formula
from most_bridge.structures.floor import corFloorExp
from most_bridge.transition.diagnosis.floor import fit_floor
from most_bridge.transition.table import Outcome, Transitions, _missing, absorbing_states

SCORES = ("numeric", "rank", "normal")
FEWEST_SERIES = 2


@dataclass(frozen=True, eq=False)
class Target:
    """`residuals` has columns subject, time and residual, in the caller's order and with the caller's index."""

    cor_params: pd.Series
    scores: str
    residuals: pd.DataFrame = field(repr=False)
    notes: list[str]

    def gls(self) -> Any:
        """The same fit as a `gls` result, for its intervals, its plots and validation against R."""
        from most_bridge.models.linear.call import gls

        return gls("residual ~ 1", self.residuals, correlation=corFloorExp(form="~ time | subject"))

    def __repr__(self) -> str:
        values = ", ".join(f"{name} = {value:.4g}" for name, value in self.cor_params.items())
        return "\n".join([f"<corFloorExp target on {self.scores} scores: {values}>", *self.notes])


def correlation_target(
    formula: str,
    data: Any,
    *,
    subject: str,
    time: str,
    previous: str | None = None,
    absorbing: Any = (),
    scores: str = "numeric",
    levels: Sequence[Any] | None = None,
    functions: Mapping[str, Any] | None = None,
) -> Target:
    """corFloorExp's `k`, `a` and `b` for the follow-up rows that are not in an absorbing state.

    The arguments are those of `most`. The outcome is given "numeric", "rank" or "normal" `scores`, and the formula's
    terms that do not involve the lag are removed from them by least squares.
    """
    require_choice("scores", scores, SCORES)
    ordered = ordinal_arguments(levels, None, None, None)["levels"]
    text, states = model_formula(formula).text, absorbing_states(absorbing)
    spec = MostSpec(text, subject, time, previous, absorbing=states, levels=ordered, functions=functions)
    every = spec.transitions(data)
    mean = mean_formula(spec, every)
    # The lag plays no part here, so a row counts even if the visit before it was missed.
    usable = np.flatnonzero(~_missing(every.outcome) & every.frame.complete(every.frame.used(mean)))
    live = np.flatnonzero(~every.absorbed[usable])
    rows = usable[live]
    subjects, times = every.subject.codes[rows], every.time[rows]
    require_series(subjects, subject)
    outcome, numbers = _coded(every.outcome.take(rows), spec)
    matrix = Design.fit(mean, every.frame.take(usable))[1]
    residuals = Mean(matrix).removed(score(outcome, scores, numbers), live)
    floor = fit_floor(residuals, subjects, times)
    table = {"subject": every.subject.values[subjects], "time": times, "residual": residuals}
    notes = [
        *every.notes,
        *dropped_note(len(every.time) - len(usable)),
        *dropped_note(len(usable) - len(rows), "entering an absorbing state"),
        *floor.notes,
    ]
    in_order = pd.DataFrame(table, every.source.index[every.rows[rows]]).iloc[np.argsort(every.rows[rows])]
    return Target(pd.Series(floor.values, list("kab")), scores, in_order, notes)


def require_series(subjects: Indices, name: str) -> None:
    if np.count_nonzero(np.bincount(subjects) >= 3) < FEWEST_SERIES:
        raise DataError(
            f"A correlation pattern needs at least {FEWEST_SERIES} subjects ({name}) with 3 follow-up visits each, "
            "not counting baselines and absorbing states."
        )


def split_terms(spec: MostSpec, transitions: Transitions) -> tuple[list[list[Expression]], list[list[Expression]]]:
    """The formula's terms that involve the lag, and the others, each as the variables that it multiplies."""
    formula = Formula.parse(spec.formula)
    terms = Terms(formula.rhs, formula.response)
    products = [[terms.variables[at] for at in terms.members(term)] for term in range(len(terms.terms))]
    products += [[offset] for offset in terms.offsets]
    lagged = [term for term in products if transitions.lag in transitions.frame.used(*term)]
    return lagged, [term for term in products if term not in lagged]


def mean_formula(spec: MostSpec, transitions: Transitions) -> Formula:
    """An intercept and the terms that do not involve the lag."""
    others = split_terms(spec, transitions)[1]
    return Formula.parse("~ " + " + ".join(["1", *(":".join(map(_as_term, term)) for term in others)]))


def _as_term(variable: Expression) -> str:
    """An offset is on the model's scale and not the scores', so it gets a coefficient of its own."""
    is_offset = isinstance(variable, Call) and variable.function == "offset"
    return "I" + variable.code.removeprefix("offset") if is_offset else variable.code


def _coded(outcome: Outcome, spec: MostSpec) -> tuple[Array, Array | None]:
    """Numbers as they are, or level codes and each level's numeric score."""
    if not isinstance(outcome, Factor) and spec.levels is None:
        return outcome, None
    factor = outcome.declared(outcome.ordered) if isinstance(outcome, Factor) else Factor.from_numbers(outcome)
    factor = ordered_levels(factor, spec.formula.partition("~")[0].strip(), spec.levels)
    return factor.codes, level_numbers(factor.values)


def level_numbers(values: Array) -> Array:
    """The levels' own values if those are numbers in order, and otherwise 1, 2, 3 and so on."""
    if all(isinstance(value, int | float) for value in values.tolist()):
        numbers = values.astype(float)
        if (np.diff(numbers) > 0).all() or (np.diff(numbers) < 0).all():
            return numbers
    return np.arange(1.0, len(values) + 1)


def score(outcome: Array, scores: str, numbers: Array | None) -> Array:
    """`outcome` holds numbers, or codes of the levels that have these `numbers`.

    Rank scores are mid-ranks less one half, over the number of rows. Normal scores are their normal quantiles.
    """
    if scores == "numeric":
        return outcome if numbers is None else numbers[outcome]
    from scipy.special import ndtri

    codes = np.unique(outcome, return_inverse=True)[1] if numbers is None else outcome
    counts = np.bincount(codes)
    shares = (np.cumsum(counts) - counts / 2) / len(codes)
    return (shares if scores == "rank" else ndtri(shares))[codes]


class Mean:
    """Least squares on any subset of a design's rows. A column that the subset cannot estimate does no harm."""

    def __init__(self, matrix: Array) -> None:
        centred = matrix[:, 1:] - matrix[:, 1:].mean(axis=0)
        sizes = np.abs(centred).max(axis=0, initial=0)
        varies = sizes > 1e-14 * np.abs(matrix[:, 1:]).max(axis=0, initial=0)
        columns = np.column_stack([matrix[:, 0], centred[:, varies] / sizes[varies]])
        if (factor := sound_cholesky(columns.T @ columns)) is not None:
            self.basis = columns @ dtrtri(factor, lower=1)[0].T
        else:
            basis, values, _ = np.linalg.svd(columns, full_matrices=False)
            self.basis = np.ascontiguousarray(basis[:, values > 1e-10 * values[0]])
        self._last: tuple[Indices, Array, Array] | None = None

    def _on(self, rows: Indices) -> tuple[Array, Array]:
        """Independent columns of the basis on these rows, and their products' factor. Studies often share rows."""
        if (last := self._last) is None or not np.array_equal(last[0], rows):
            basis = self.basis.take(rows, axis=0)
            factor, pivots, rank, _ = dpstrf(basis.T @ basis, tol=1e-11)
            self._last = last = rows, basis.take(pivots[:rank] - 1, axis=1), np.asfortranarray(factor[:rank, :rank])
        return last[1:]

    def removed(self, values: Array, rows: Indices) -> Array:
        (basis, factor), centred = self._on(rows), values - values.mean()
        residuals = centred - basis @ dpotrs(factor, centred @ basis)[0]
        size = np.abs(residuals).max()
        if not np.isfinite(size):
            raise DataError("The outcome overflows. The lag effect is explosive, or the outcome needs rescaling.")
        if size <= max(1e-9 * np.abs(centred).max(), 1e-15 * np.abs(values).max()):
            raise DataError("Outside absorbing states the outcome does not vary about its mean: it has no correlation.")
        return residuals
