"""Design matrices, equal to those of R's `model.matrix` in value, order and name."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from most_bridge.errors import DataError, FormulaError, SpecError, refuse_past
from most_bridge.formula.contrasts import Contrast, make_contrast, require_two_levels
from most_bridge.formula.evaluate import Evaluator
from most_bridge.formula.expression import Call, Expression, Name
from most_bridge.formula.factor import Factor
from most_bridge.formula.formula import Formula
from most_bridge.formula.frame import Frame
from most_bridge.formula.terms import Terms
from most_bridge.formula.values import MAX_COLUMNS, Basis, Value, as_numbers, conform, refuse_large_matrix


class Design:
    """What a formula learned from the rows of a fit: its columns, levels, contrasts and bases.

    `assign` gives each column's term, counted from 1, with 0 for the intercept. For each of `term_labels`,
    `term_variables` holds the table's columns that it reads and `term_factors` the expressions that it multiplies.
    `columns` are the table's columns that `matrix` and `offset` need.
    """

    names: tuple[str, ...]
    assign: np.ndarray

    @classmethod
    def fit(
        cls,
        formula: Formula | str,
        frame: Frame,
        contrasts: Mapping[str, Any] | None = None,
        intercept: bool | None = None,
        most_coefficients: int = MAX_COLUMNS,
    ) -> tuple["Design", np.ndarray]:
        """The design of the terms before any bar, and its matrix. `intercept` overrides the formula's."""
        if not len(frame):
            raise DataError("There are no rows to fit. Check for a column that is empty throughout.")
        formula = Formula.parse(formula)
        terms = Terms(formula.rhs, formula.response)
        design = cls(formula, terms, frame, terms.intercept if intercept is None else intercept)
        evaluator = Evaluator(frame)
        values = {}
        for at, variable in design._variables.items():
            value = evaluator.by_row(variable)
            is_trimmed = type(variable) is Name or not isinstance(value, Factor)
            values[at] = value if is_trimmed else value.drop_unused()  # type: ignore[union-attr]
        for offset in design._offsets:
            evaluator.by_row(offset)
        design._learned = evaluator.learned
        design._code(terms, values, frame, {} if contrasts is None else contrasts)
        size = len(design.names) - design.intercept
        refuse_past(most_coefficients, size, "The number of coefficients", "Is a number read as text?")
        return design, design._build(values, frame)

    def __init__(self, formula: Formula, terms: Terms, frame: Frame, intercept: bool) -> None:
        members = [terms.members(position) for position in range(len(terms.terms))]
        self.formula = formula
        self.intercept = intercept
        self._members = members
        self._variables = {at: terms.variables[at] for at in sorted({at for term in members for at in term})}
        self._offsets = terms.offsets
        self._texts = {at: variable.text for at, variable in self._variables.items()}
        reads = {at: frame.used(variable) for at, variable in self._variables.items()}
        self.term_factors = tuple(tuple([self._texts[at] for at in term]) for term in members)
        self.term_labels = tuple(map(":".join, self.term_factors))
        self.term_variables = tuple(tuple({name: None for at in term for name in reads[at]}) for term in members)
        self._matrix_columns = tuple({name: None for names in reads.values() for name in names})
        self._numbers = [name for name in self._matrix_columns if _holds(frame, name, "iuf")]
        self.columns = tuple(dict.fromkeys((*self._matrix_columns, *frame.used(*self._offsets))))
        self._functions = _functions_used(formula.rhs, frame.functions) if frame.functions else {}
        self._learned: dict[Any, Any] = {}
        self._factors: dict[int, Factor] = {}
        self._contrasts: dict[int, Contrast] = {}
        self._widths: dict[int, int] = {}
        self._indicators: set[tuple[int, int]] = set()  # (term, variable) pairs that get a column for every level

    @property
    def levels(self) -> dict[str, tuple[str, ...]]:
        return {self._texts[at]: factor.levels for at, factor in self._factors.items()}

    @property
    def contrasts(self) -> dict[str, str | np.ndarray]:
        """Each factor's contrast: R's name for it, or its matrix."""
        return {self._texts[at]: contrast.name or contrast.matrix for at, contrast in self._contrasts.items()}

    def matrix(self, frame: Frame) -> np.ndarray:
        """The same columns for other rows. A row with an empty cell is all NaN."""
        complete = frame.complete(self._matrix_columns)
        for name in (name for name in self._numbers if _holds(frame, name, "M")):
            raise DataError(f"{name} holds dates, but held numbers in the fit's table. Give it in the same unit.")
        refuse_large_matrix(len(frame), len(self.names), "the design matrix")
        if not complete.all() or not len(frame):
            matrix = np.full((len(frame), len(self.names)), np.nan, order="F")
            if complete.any():
                matrix[complete] = self.matrix(frame.take(complete))
            return matrix
        evaluator = Evaluator(frame, self._learned, self._functions)
        values: dict[int, Value] = {}
        for at, variable in self._variables.items():
            value = evaluator.by_row(variable)
            if at in self._factors:
                value = conform(value, self._factors[at], variable)
            elif self._widths[at] == 1:
                value = as_numbers(value, variable)
            elif not isinstance(value, Basis) or len(value.names) != self._widths[at]:
                raise FormulaError(
                    f"{variable.text} no longer gives the {self._widths[at]} columns that it gave the fit."
                )
            values[at] = value
        return self._build(values, frame)

    def grouping_of(self, term: int, frame: Frame) -> np.ndarray | None:
        """If the term, counted from 1, and any intercept give each level of one factor its own mean: its codes."""
        at, *more = self._members[term - 1]
        if more or at not in self._factors:
            return None
        if (self.assign == term).sum() + self.intercept != len(self._factors[at].values):
            return None
        value = Evaluator(frame, self._learned, self._functions).by_row(self._variables[at])
        return conform(value, self._factors[at], self._variables[at]).codes

    def offset(self, frame: Frame) -> np.ndarray | None:
        """The sum of the formula's offsets, NaN in a row with an empty cell, or None if it has none."""
        if not self._offsets:
            return None
        total = np.full(len(frame), np.nan)
        complete = frame.complete(name for name in self.columns if any(name in o.variables for o in self._offsets))
        if complete.any():
            rows = frame if complete.all() else frame.take(complete)
            evaluator = Evaluator(rows, self._learned, self._functions)
            total[complete] = 0
            for offset in self._offsets:
                numbers = as_numbers(evaluator.by_row(offset), offset)
                rows.require_finite(numbers, offset)
                total[complete] += numbers
        return total

    def _code(self, terms: Terms, values: dict[int, Value], frame: Frame, choices: Mapping[str, Any]) -> None:
        """Choose each factor's coding in each term, and name the columns."""
        chosen = self._chosen_contrasts(choices, values, frame)
        suffixes: dict[int, tuple[str, ...]] = {}
        for at, value in values.items():
            if isinstance(value, Factor):
                require_two_levels(value, self._texts[at])
                refuse_large_matrix(len(frame), len(value.values) - 1, self._texts[at])
                self._factors[at] = value.with_codes(value.codes[:0].copy())
                contrast = None if at in chosen else value.contrast
                self._contrasts[at] = contrast or make_contrast(chosen.get(at), value, self._texts[at])
                suffixes[at] = self._contrasts[at].suffixes
            elif isinstance(value, Basis) and len(value.names) != 1:
                suffixes[at] = value.names if any(value.names) else tuple(map(str, range(1, len(value.names) + 1)))
            else:
                suffixes[at] = ("",)
            self._widths[at] = len(suffixes[at])
        spans_constant = self.intercept
        endings = []
        for position, term in enumerate(self._members):
            for at in term:
                if at in self._factors and not (spans_constant and terms.has_margin(position, at)):
                    self._indicators.add((position, at))
                    spans_constant = True
            endings.append(
                [self._factors[at].levels if (position, at) in self._indicators else suffixes[at] for at in term]
            )
        sizes = [int(self.intercept), *(math.prod(map(len, term)) for term in endings)]
        refuse_large_matrix(len(frame), sum(sizes), "the design matrix")
        names = ["(Intercept)"] if self.intercept else []
        for texts, term_endings in zip(self.term_factors, endings):
            block = [texts[0] + ending for ending in term_endings[0]]
            for text, later in zip(texts[1:], term_endings[1:]):
                block = [f"{name}:{text}{ending}" for ending in later for name in block]
            names += block
        self.names = tuple(names)
        self.assign = np.arange(len(sizes)).repeat(sizes)

    def _chosen_contrasts(self, choices: Mapping[str, Any], values: dict[int, Value], frame: Frame) -> dict[int, Any]:
        if not isinstance(choices, Mapping):
            raise SpecError(f"contrasts must be a dict such as {{'tx': 'contr.sum'}}, not {choices!r:.60}.")
        chosen = {}
        for key, choice in choices.items():
            found = [at for at, v in self._variables.items() if key in (v.text, getattr(v, "name", None))]
            if found and not isinstance(values[found[0]], Factor):
                raise SpecError(f"{key} is not a factor, so it has no contrasts. Write factor({key}) in both places.")
            if found:
                chosen[found[0]] = choice
            elif "(" not in str(key):
                frame.stored(str(key))  # another formula of the model may use it, but it must exist
        return chosen

    def _build(self, values: dict[int, Value], frame: Frame) -> np.ndarray:
        # Built transposed, so that every column is contiguous.
        columns = np.empty((len(self.names), len(frame)))
        start = int(self.intercept)
        columns[:start] = 1
        for at, value in values.items():
            if not isinstance(value, Factor):
                frame.require_finite(value.values if isinstance(value, Basis) else value, self._variables[at])
            elif value.codes.min() < 0:
                frame.require_finite(np.where(value.codes < 0, np.nan, 0), self._variables[at])
        for position, term in enumerate(self._members):
            block = self._block(position, term[0], values[term[0]])
            for at in term[1:]:
                with np.errstate(all="ignore"):
                    block = (self._block(position, at, values[at])[:, None] * block).reshape(-1, len(frame))
            if len(term) > 1 and not np.isfinite(block).all():
                raise DataError(f"{self.term_labels[position]} overflows. Rescale its columns.")
            columns[start : start + len(block)] = block
            start += len(block)
        return columns.T

    def _block(self, position: int, at: int, value: Value) -> np.ndarray:
        if isinstance(value, Basis):
            return value.values.T
        if not isinstance(value, Factor):
            return value[None]
        if (position, at) in self._indicators:
            return np.arange(len(value.values))[:, None] == value.codes
        if self._contrasts[at].name == "contr.treatment":
            return np.arange(1, len(value.values))[:, None] == value.codes
        return self._contrasts[at].matrix.T.take(value.codes, axis=1)


def _holds(frame: Frame, name: str, kinds: str) -> bool:
    column = frame.stored(name)
    return not isinstance(column, Factor) and column.dtype.kind in kinds


def _functions_used(rhs: Expression, functions: Mapping[str, Any]) -> dict[str, Any]:
    names = {node.function if isinstance(node, Call) else getattr(node, "name", "") for node in rhs.walk()}
    return {name: value for name, value in functions.items() if name in names}
