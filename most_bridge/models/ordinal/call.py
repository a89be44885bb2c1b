"""Cumulative-link regression, with or without a random intercept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from most_bridge.errors import DataError, SpecError, require_count
from most_bridge.formula import Factor, Formula, Frame
from most_bridge.likelihood.ordinal.links import link_named
from most_bridge.models.fit import Key, dropped_note
from most_bridge.models.ordinal.arguments import case_weights, ordinal_arguments
from most_bridge.models.ordinal.design import Outcome
from most_bridge.models.ordinal.fit import OrdinalFit, OrdinalModel
from most_bridge.models.spec import Spec, model_formula
from most_bridge.structures.loading import Loading

MOST_STATED_NODES = 100


@dataclass(frozen=True)
class OrmSpec(Spec):
    formula: str
    link: str = "logit"
    random: str | None = None
    weights: str | None = None
    cluster: str | None = None
    partial: str | None = None
    constraint: Any = None
    levels: tuple[Any, ...] | None = None
    nodes: int | None = None
    contrasts: Mapping[str, Any] | None = None
    functions: Mapping[str, Any] | None = None

    @property
    def model(self) -> str:
        return "orm"

    @property
    def reference(self) -> str:
        return "ordinal"


def orm(
    formula: str,
    data: Any,
    *,
    link: str = "logit",
    random: str | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    partial: str | None = None,
    constraint: Any = None,
    levels: Sequence[Any] | None = None,
    nodes: int | None = None,
    contrasts: Mapping[str, Any] | None = None,
    functions: Mapping[str, Any] | None = None,
) -> "OrmFit":
    """Fit P(y >= level) = F(intercept[level] + x'beta), as `rms::orm`, `ordinal::clm` and `ordinal::clmm` do.

    Every distinct value of the outcome is a level, so it may be binary, ordinal or continuous.

    link: "logit", "probit", "cloglog", "loglog" or "cauchit".
    random: a random intercept, "~ 1 | id", integrated out with as many nodes as the likelihood needs.
    weights: the column of case weights. A weight of 2 counts a row twice.
    cluster: the column whose groups the standard errors allow to be correlated, as `rms::robcov` does.
    partial: terms whose effect differs by level, such as "~ tx".
    constraint: how they differ. By default freely; a list of levels gives them an extra effect on `y >= level` at each
        of those; a dict of levels to numbers gives them one extra effect, times that number (0 if not listed).
    levels: the order of a text outcome, lowest first. An ordered categorical carries its own.
    nodes: a fixed number of Gauss-Hermite nodes, as `clmm`'s `nAGQ`; 1 is Laplace's approximation, which is biased.
    contrasts: the coding of factors, such as {"tx": "contr.sum"}.
    functions: further functions and constants that the formulas may use.
    """
    if nodes is not None:
        if random is None:
            raise SpecError('nodes applies to a random effect. Give random too, such as "~ 1 | id".')
        require_count("nodes", nodes, 1, MOST_STATED_NODES)
    if not isinstance(cluster, str | None):
        raise SpecError(f"cluster must be the name of a column, not {cluster!r:.60}.")
    spec = OrmSpec(
        model_formula(formula).text,
        link_named(link).name,
        None if random is None else _random_intercept(random).text,
        cluster=cluster,
        nodes=None if nodes is None else int(nodes),
        contrasts=contrasts,
        functions=functions,
        **ordinal_arguments(levels, partial, constraint, weights),
    )
    return OrmFit(spec, Frame(data, functions)).require_convergence("Simplify the model.")


def _random_intercept(random: Any) -> Formula:
    parsed = Formula.parse(random) if isinstance(random, str | Formula) else None
    if parsed is None or parsed.response or len(parsed.groups) != 1 or parsed.rhs.text != "1":
        raise SpecError(
            f'random must be one random intercept, such as "~ 1 | id", not {random!r}. '
            "For a subject effect whose weight changes with time, use most with a loading."
        )
    return parsed


class OrmFit(OrdinalFit):
    """The result of `orm`."""

    spec: OrmSpec
    title = "Ordinal regression"

    def __init__(self, spec: OrmSpec, table: Frame) -> None:
        self.spec = spec
        formula = Formula.parse(spec.formula)
        partial, random = (None if text is None else Formula.parse(text) for text in (spec.partial, spec.random))
        names = table.used(formula, partial, random, spec.weights, spec.cluster)
        self.frame = table
        self.rows = np.flatnonzero(self.frame.complete(names))
        if not len(self.rows):
            raise DataError(f"No row has a value in each of {', '.join(names)}, so there is nothing to fit.")
        self._row_notes = dropped_note(len(self.frame) - len(self.rows))
        frame, weights = self._used, None
        if spec.weights is not None:
            weights, positive = case_weights(frame, spec.weights)
            self._row_notes += dropped_note(len(positive) - len(weights), "with a weight of 0")
            self.rows = self.rows[positive]
            frame = self._used
        assert formula.response is not None
        if not isinstance(frame.evaluate(formula.response), Factor):
            frame.numeric(formula.response)
        self._subject_name = None if random is None else random.groups[0]
        model = OrdinalModel(
            frame,
            Outcome.of(formula.response, frame.factor(formula.response, strict=True), spec.levels),
            formula,
            link_named(spec.link),
            spec.partial,
            spec.constraint,
            spec.contrasts,
            weights,
            cluster=None if spec.cluster is None else (spec.cluster, frame.factor(spec.cluster)),
            subjects=None if random is None else frame.factor(random.groups[0]),
            loading=None if random is None else Loading(np.ones((len(frame), 1))),
            nodes=spec.nodes,
        )
        self._estimate(model)

    def _loading_keys(self) -> list[Key]:
        return [("random", f"{self._subject_name.text}: sd((Intercept))")] if self.loading else []

    @property
    def _model_notes(self) -> list[str]:
        return [*self._row_notes, *super()._model_notes]
