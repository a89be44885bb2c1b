"""A fit as an R script: a table, steps that prepare it, and one call, all as trees.

`validate` sends a script to R as language objects and `to_r` prints it, so the two cannot drift apart.
"""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.bridge.values import Table
from most_bridge.errors import SpecError
from most_bridge.formula import Call, Constant, Expression, Factor, Formula, Frame, Name, Number, String, quote_name
from most_bridge.formula.contrasts import contrast_name, make_contrast
from most_bridge.formula.terms import Terms

DATA = Name("data")
PACKAGE_OF = {"ns": "splines", "bs": "splines", "rcs": "rms"}
_MAKE_LEVELS = ("factor", "as.factor", "ordered", "as.ordered", "interaction")
_is_plain = re.compile(r"[A-Za-z][A-Za-z0-9._]*").fullmatch
# R prints 15 digits, so it would merge larger ids.
_LARGEST_ID = 10**15


def r_call(function: str, /, *arguments: Any, **named: Any) -> Call:
    """A call whose arguments are expressions or plain values. Named ones that are None are left out."""
    named = {name: value for name, value in named.items() if value is not None}
    return Call(function, map(literal, [*arguments, *named.values()]), [None] * len(arguments) + list(named))


def literal(value: Any) -> Expression:
    """A plain value as an R expression. A dict is a named vector, or a list if it holds more than scalars."""
    if isinstance(value, Expression):
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, bool):
        return Constant("NULL" if value is None else str(value).upper())
    if isinstance(value, str):
        return String(value)
    if isinstance(value, Mapping):
        return r_call("c" if all(map(np.isscalar, value.values())) else "list", **value)
    if isinstance(value, list | tuple):
        return r_call("rbind" if value and isinstance(value[0], list | tuple) else "c", *value)
    return Constant("NA") if np.isnan(value) else Number(value)


class Script:
    """Build it with `expression`, `formula` and the steps, then set `call`.

    nlme takes only syntactic names, so other columns get an alias. `aliases` maps each back to its text in a formula,
    as it does a term that had to be rewritten for R. `rows` are those of the fit, and `at_rows` is the table
    at them, if steps add columns to it.
    """

    def __init__(self, frame: Frame, rows: np.ndarray | None = None, at_rows: Frame | None = None) -> None:
        self.frame, self._rows = frame, np.arange(len(frame)) if rows is None else rows
        self._at_rows = frame.take(self._rows) if at_rows is None else at_rows
        self.aliases: dict[str, str] = {}
        self.functions: dict[str, str] = {}
        self.packages: list[str] = []  # "mostbridge" is the reference package
        self.remarks: list[str] = []
        self.showing = "summary(fit)"
        self.steps: list[tuple[str, Expression]] = []
        self.call: Call = r_call("identity", DATA)
        self.names = {name: self._alias(name, quote_name(name)) for name in frame.names}
        self.columns = {alias: _column(frame, name) for name, alias in self.names.items()}
        self.groups: set[Expression] = set()  # what has been used to group rows, and in formulas' terms
        self.terms: set[Expression] = set()
        self._computed: dict[Expression, Name] = {}

    def name(self, column: str) -> Name:
        """What R calls a column, of the table or made by a step."""
        return Name(self.names.get(column) or self._alias(column, quote_name(column)))

    def expression(self, node: Expression) -> Expression:
        """The same expression in the script's names."""
        if self._computed and node in self._computed:
            return self._computed[node]
        if isinstance(node, Name):
            if node.name not in self.frame and node.name in self.frame.functions:
                return literal(np.asarray(self.frame.functions[node.name]))
            return self.name(node.name) if node.name in self.frame else node
        if not isinstance(node, Call):
            return node
        if node.is_binary:
            first, calls = node.chain()
            known = max((at for at, call in enumerate(calls) if self._computed and call in self._computed), default=-1)
            result = self.expression(calls[known] if known >= 0 else first)
            for call in calls[known + 1 :]:
                result = Call(call.function, (result, self.expression(call.arguments[1])))
            return result
        if callable(self.frame.functions.get(node.function)):
            return self._compute_natively(node)
        if node.function in PACKAGE_OF:
            self.functions[node.function] = PACKAGE_OF[node.function]
        convert = self.labelled if node.function in _MAKE_LEVELS else self.expression
        result = Call(node.function, map(convert, node.arguments), self._argument_names(node))
        if node.function != "(" and self._restore(result.text) != node.text:
            self.aliases[result.text] = node.text
        return result

    def _argument_names(self, call: Call) -> Any:
        """cbind names its columns after its arguments, without the backticks that their aliases stand for."""
        if call.function != "cbind":
            return call.names
        return [
            self._alias(f"{each.name} column", each.name)
            if not given and isinstance(each, Name) and quote_name(each.name) != each.name
            else given
            for each, given in zip(call.arguments, call.names)
        ]

    def labelled(self, node: Expression) -> Expression:
        """As `expression`, for values that become levels. As doubles, integers and dates print otherwise."""
        stored = self.frame.stored(node.name) if isinstance(node, Name) and node.name in self.frame else None
        result = self.expression(node)
        if not isinstance(stored, np.ndarray) or isinstance(self.columns[result.text], Factor):
            return result
        if stored.dtype.kind in "iu" and 1e5 <= np.abs(stored).max() < 2**31:
            return r_call("as.integer", result)
        if stored.dtype.kind == "M" and not (np.asarray(self.columns[result.text]) % 1 > 0).any():
            return r_call("as.Date", result, origin="1970-01-01")
        return result

    def stratum(self, node: Expression) -> Expression:
        """A grouping factor whose labels name parameters."""
        labelled = self.labelled(node)
        self.terms.add(labelled)
        if labelled == self.expression(node):
            return self.group(node)
        return self.add_column(
            "A stratum as a factor.", f"{self.expression(node).text}_level", r_call("factor", labelled)
        )

    def on_every_row(self, node: Expression) -> Expression:
        """As `expression`, for a value that is also read on rows which the fit does not use, such as baselines."""
        fitted = self._rows, self._at_rows
        self._rows = np.flatnonzero(self.frame.complete(self.frame.used(node)))
        self._at_rows = self.frame.take(self._rows)
        result = self.expression(node)
        self._rows, self._at_rows = fitted
        return result

    def formula(self, formula: Formula) -> Call:
        right = self.expression(formula.rhs)
        self.terms |= set(map(Name, right.variables))
        if formula.groups:
            nested = self.group(formula.groups[0])
            for group in formula.groups[1:]:
                nested = Call("/", (nested, self.group(group)))
            right = Call("|", (right, nested))
        return Call("~", [right] if formula.response is None else [self.expression(formula.response), right])

    def without_offsets(self, formula: Formula) -> Call:
        """The formula with its offsets subtracted from the response, as nlme has none."""
        offsets = Terms(formula.rhs, formula.response).offsets
        if not offsets:
            return self.formula(formula)
        assert formula.response is not None
        response = self.expression(formula.response)
        self.terms |= set(map(Name, self.expression(formula.rhs).variables))
        for offset in offsets:
            assert isinstance(offset, Call)
            response = Call("-", (response, self.expression(offset.arguments[0])))
        return Call("~", (r_call("I", response), self.expression(_drop(formula.rhs, offsets) or Number(1))))

    def group(self, node: Expression) -> Expression:
        """A grouping factor, which nlme wants as a plain column."""
        if isinstance(node, Name):
            self.groups.add(self.expression(node))
            return self.expression(node)
        crossed = isinstance(node, Call) and node.function in (":", "*")
        parts = map(self.expression, node.split(node.function)) if isinstance(node, Call) and crossed else None
        value = r_call("interaction", *parts, drop=True) if parts else None
        return self.compute(node, "nlme needs each grouping factor as a column.", value)

    def unused_name(self, name: str) -> str:
        while name in self.columns or name in self.frame:
            name += "_"
        return name

    def step(self, comment: str, new_data: Expression) -> None:
        self.steps.append((comment, new_data))

    def add_column(self, comment: str, name: str, value: Expression) -> Name:
        """Add a step that makes a column, under a name that the table does not have."""
        name = self.unused_name(name)
        self.step(comment, r_call("transform", DATA, **{name: value}))
        return Name(name)

    def compute(self, node: Expression, comment: str, value: Expression | None = None) -> Name:
        """Make an expression a column, which stands for it from then on."""
        if node not in self._computed:
            alias = self._alias(node.text, node.text)
            self._computed[node] = self.add_column(comment, alias, value or self.expression(node))
        return self._computed[node]

    def drop_incomplete(self) -> None:
        """Add the step that drops rows with an empty cell, and levels that no row has, where there are any."""
        columns = self.columns.values()
        if not self.frame.complete(self.frame.names).all():
            self.step("Drop rows with an empty cell.", r_call("droplevels", r_call("na.omit", DATA)))
        elif any(isinstance(each, Factor) and len(np.unique(each.codes)) < len(each.levels) for each in columns):
            self.step("Drop unused levels.", r_call("droplevels", DATA))

    def set_contrasts(self, contrasts: Mapping[str, Any] | None) -> None:
        """Add steps that give factors their contrasts. Call it after the rows are dropped and before `formula`."""
        for key, choice in (contrasts or {}).items():
            node = Formula.parse(f"~{key}").rhs if "(" in key and key not in self.frame else Name(key)
            if not set(node.variables) & {*self.frame.names, "yprev", "y0"}:
                continue
            column = self.expression(node) if isinstance(node, Name) else self.compute(node, "A factor as a column.")
            assert isinstance(column, Name)
            factor = r_call("as.factor", column)
            if isinstance(choice, str):
                coded = r_call("C", factor, Name(str(contrast_name(choice))))
            else:
                matrix, suffixes, _ = make_contrast(choice, self._at_rows.factor(node), key)
                coded = r_call("C", factor, r_call("cbind", **dict(zip(suffixes, matrix.T))), len(suffixes))
            self.step("Set contrasts.", r_call("transform", DATA, **{column.name: coded}))

    def for_r(self) -> dict[str, Any]:
        """The `script` argument of the reference package's functions; see R/script.R."""
        steps = [step for _, step in self.steps]
        table = Table(self.columns, len(self.frame))
        return {"data": table, "steps": steps, "call": self.call, "functions": self.functions, "aliases": self.aliases}

    def _alias(self, name: str, text: str) -> str:
        # nlme takes a column named pi for the constant, and transform() takes one named X_data for its table.
        if _is_plain(name) and quote_name(name) == name and name not in ("pi", "X_data"):
            return name
        words = "_".join(re.findall("[A-Za-z][A-Za-z0-9]*", name))[:30] or "column"
        alias = f"{words}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:6]}"
        self.aliases[alias] = text
        return alias

    def _restore(self, text: str) -> str:
        for alias, true in reversed(self.aliases.items()):
            text = text.replace(alias, true)
        return text

    def _compute_natively(self, node: Expression) -> Name:
        """R cannot run the caller's Python functions, so it is sent their values."""
        if node not in self._computed:
            value = self._at_rows.evaluate(node)
            if isinstance(value, Factor):
                codes = np.full(len(self.frame), -1)
                codes[self._rows] = value.codes
                column: Any = value.with_codes(codes)
            elif value.ndim == 1:
                column = np.full(len(self.frame), np.nan)
                column[self._rows] = value
            else:
                raise SpecError(f"R cannot run {node.text}. Put each of its columns in the table, and name them.")
            alias = self._alias(f"({node.text})", node.text)
            self.columns[alias], self._computed[node] = column, Name(alias)
            self.remarks.append(f"The column {alias} holds {node.text}, computed in Python.")
        return self._computed[node]


def estimates_for_r(fit: Any) -> dict[str, float]:
    """A fit's estimates, named "component: name"."""
    estimates: pd.Series = fit.estimates
    return {f"{component}: {name}": value for (component, name), value in estimates.items()}


def _column(frame: Frame, name: str) -> np.ndarray | Factor:
    stored = frame.stored(name)
    if isinstance(stored, np.ndarray) and stored.dtype.kind in "iu" and (np.abs(stored) >= _LARGEST_ID).any():
        return frame.factor(name)
    return frame.column(name)


def _drop(node: Expression, unwanted: Any) -> Expression | None:
    """A sum of terms without some of them."""
    if node in unwanted:
        return None
    if not isinstance(node, Call) or node.function not in ("+", "-", "("):
        return node
    kept = [_drop(argument, unwanted) for argument in node.arguments]
    if kept[0] is None and kept[-1] is not None and node.function == "-":
        return Call("-", kept[-1:])  # type: ignore[arg-type]
    present = [argument for argument in kept if argument is not None]
    return Call(node.function, present) if len(present) == len(kept) else next(iter(present), None)
