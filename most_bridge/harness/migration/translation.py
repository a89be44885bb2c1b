"""From R's record of a fit (R/capture-model.R) to a native call and its table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

import most_bridge
from most_bridge.errors import MostBridgeError, SpecError
from most_bridge.formula import Call, Design, Expression, Factor, Formula, Frame, Name, Number, parse_expression
from most_bridge.formula.contrasts import CONTRASTS, make_contrast
from most_bridge.formula.terms import Terms
from most_bridge.harness.migration.data_files import Columns
from most_bridge.structures.base import Structure

BLANK = "(blank)"


@dataclass(frozen=True)
class Translation:
    """`most_bridge.<model>(data=columns, **arguments)`. `names` maps R's coefficient names to ours."""

    model: str
    arguments: dict[str, Any]
    columns: Columns
    names: dict[str, str]
    notes: tuple[str, ...]

    def fit(self) -> Any:
        return getattr(most_bridge, self.model)(data=self.columns, **self.arguments)


def translate(record: Mapping[str, Any]) -> Translation:
    return _Translator(record).translation()


class _Translator:
    def __init__(self, record: Mapping[str, Any]) -> None:
        self.record, self.notes = record, list(record["notes"])
        self.columns = {name: self._without_blanks(name, values) for name, values in (record["columns"] or {}).items()}
        self.used: dict[str, None] = {}
        self.contrasts: dict[str, Any] = {}
        self.resolved: dict[str, Expression] = {}
        self.computed: list[str] = []

    def translation(self) -> Translation:
        given = dict(self.record["arguments"])
        formula = Formula.parse(self._substitute(parse_expression(given.pop("formula")[".formula"])))
        names = self._matching_names(formula)
        if names is None:
            formula, names = self._on_r_columns(formula)
        arguments = {"formula": self._text(formula)} | {name: self._value(value) for name, value in given.items()}
        if contrasts := {key: each for key, each in self.contrasts.items() if self._is_coded(key)}:
            arguments["contrasts"] = contrasts
        if computed := [name for name in self.computed if name in self.used]:
            self.notes.append(f"R computed these columns, so a new table needs them too: {', '.join(computed)}.")
        columns = {name: self.columns[name] for name in self.used}
        return Translation(self.record["model"], arguments, columns, names, tuple(dict.fromkeys(self.notes)))

    def _is_coded(self, key: str) -> bool:
        return key in self.used if key in self.columns else set(parse_expression(key).variables) <= self.used.keys()

    def _value(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value.tolist()
        if isinstance(value, list):
            return list(map(self._value, value))
        if not isinstance(value, dict):
            return value
        if ".formula" in value:
            return self._text(Formula.parse(self._substitute(parse_expression(value[".formula"]))))
        if ".column" in value:
            return self._column(value[".column"])
        if ".levels" in value:
            return _simplest_random({self._value(group): self._value(each) for group, each in value[".levels"]})
        if ".structure" in value:
            return _structure(value[".structure"], self._value(value[".positional"]), self._value(value[".named"]))
        return {name: self._value(item) for name, item in value.items()}

    def _text(self, formula: Formula) -> str:
        self.used.update({name: None for name in formula.variables if name in self.columns})
        return formula.text

    def _column(self, key: str) -> str:
        node = self._variable(key)
        if not isinstance(node, Name):
            variable = self.record["variables"][key]
            node = self._add(variable["text"], variable["value"])
        self.used[node.name] = None
        return node.name

    def _substitute(self, node: Expression) -> Expression:
        if isinstance(node, Name):
            return self._variable(node.name) if node.name in self.record["variables"] else node
        if not isinstance(node, Call):
            return node
        if not node.is_binary:
            return Call(node.function, map(self._substitute, node.arguments), node.names)
        first, calls = node.chain()
        result = self._substitute(first)
        for call in calls:
            result = Call(call.function, (result, self._substitute(call.arguments[1])))
        return result

    def _variable(self, key: str) -> Expression:
        """The variable as R's code, if that gives R's values here, or else as a column of those values."""
        if key in self.resolved:
            return self.resolved[key]
        variable = self.record["variables"][key]
        values = self._without_blanks(variable["text"], variable["value"])
        node = next(filter(None, (self._giving(code, values) for code in variable["codes"])), None)
        if node is None and np.ndim(values) == 2:
            node = Call("(", [_sum([self._add(f"{variable['text']}{at}", x) for at, x in enumerate(values.T, 1)])])
        elif node is None:
            node = self._add(variable["text"], values)
        if variable.get("contrast") is not None:
            choice = _contrast(variable["contrast"], Frame(self.columns).factor(node))
            if choice is not None:
                self.contrasts[node.name if isinstance(node, Name) else node.text] = choice
        self.resolved[key] = node
        return node

    def _giving(self, code: str, values: Any) -> Expression | None:
        try:
            node = parse_expression(code)
            return node if _equal(Frame(self.columns).evaluate(node), values) else None
        except MostBridgeError:
            return None

    def _add(self, name: str, values: Any) -> Name:
        while name in self.columns and not _equal(Frame(self.columns).column(name), values):
            name += "_"
        if name not in self.columns:
            self.columns[name] = values
            self.computed.append(name)
        return Name(name)

    def _without_blanks(self, name: str, values: Any) -> Any:
        """A blank level is one like any other in R, and a missing value here."""
        if not isinstance(values, pd.Categorical) or all(level.strip() for level in values.categories):
            return values
        self.notes.append(f"The blank level of {name} is written {BLANK}.")
        return values.rename_categories(lambda level: level if level.strip() else BLANK + level)

    def _matching_names(self, formula: Formula) -> dict[str, str] | None:
        """Our name for each of R's columns, or None if the two design matrices differ."""
        theirs, keys = self.record["x"], {part.text for part in formula.rhs.walk()} | set(formula.variables)
        try:
            contrasts = {key: each for key, each in self.contrasts.items() if key in keys}
            design, ours = Design.fit(formula, Frame(self.columns), contrasts)
        except MostBridgeError:
            return None
        if ours.shape != theirs.shape:
            return None
        probe = np.sin(np.arange(len(ours)) ** 1.5 + 1)
        nearest = np.abs((probe @ theirs)[:, None] - probe @ ours).argmin(axis=1)
        if len(set(nearest)) < len(nearest) or not _equal(ours[:, nearest], theirs):
            return None
        return {name: design.names[at] for name, at in zip(self.record["x_names"], nearest)}

    def _on_r_columns(self, formula: Formula) -> tuple[Formula, dict[str, str]]:
        """The same model on the columns of R's own design matrix."""
        names: dict[str, str] = {}
        terms: list[Expression] = []
        for name, values in zip(self.record["x_names"], self.record["x"].T):
            if name in ("(Intercept)", "Intercept") and (values == 1).all():
                names[name] = "(Intercept)"
            else:
                terms.append(self._add(name, values))
                names[name] = terms[-1].text
        if "(Intercept)" not in names.values() or not terms:
            terms.insert(0, Number("(Intercept)" in names.values()))
        right = _sum([*terms, *Terms(formula.rhs, formula.response).offsets])
        self.notes.append(f"R codes the terms of {formula.text} in its own way, so the model uses R's columns.")
        return Formula(formula.response, right), names


def _sum(terms: Sequence[Expression]) -> Expression:
    return reduce(lambda total, term: Call("+", (total, term)), terms)


def _equal(ours: np.ndarray | Factor, theirs: Any) -> bool:
    if isinstance(theirs, pd.Categorical):
        return (
            isinstance(ours, Factor)
            and ours.levels == tuple(theirs.categories)
            and np.array_equal(ours.codes, theirs.codes)
        )
    if isinstance(ours, Factor):
        return ours.kind == "logical" and theirs.dtype == bool and np.array_equal(ours.values[ours.codes], theirs)
    if theirs.dtype == bool or ours.size != theirs.size:
        return False
    with np.errstate(invalid="ignore"):
        return bool((np.abs(ours.reshape(theirs.shape) - theirs) <= 1e-11 * np.abs(theirs).max(axis=0)).all())


def _contrast(matrix: np.ndarray, factor: Factor) -> Any:
    """R's name for a contrast matrix, None for the default, or else the matrix."""
    for choice in (None, *CONTRASTS):
        try:
            ours = make_contrast(choice, factor, "").matrix
        except MostBridgeError:
            continue
        if ours.shape == matrix.shape and _equal(ours, matrix):
            return choice
    return matrix.tolist()


def _structure(name: str, positional: list[Any], named: Any) -> Structure:
    if name not in dir(most_bridge):
        raise SpecError(f"the structure {name} is not supported")
    return getattr(most_bridge, name)(*positional, **(named or {}))


def _simplest_random(levels: dict[str, Any]) -> Any:
    first, *rest = levels.values()
    if type(first).__name__ != "pdLogChol" or any(each != first for each in rest):
        return levels
    return Formula(None, first.formula.rhs, tuple(map(Name, levels))).text
