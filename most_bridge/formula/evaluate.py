"""Evaluating an R expression on a table, with only the registered functions and those the caller passes."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from most_bridge.errors import DataError, FormulaError, MostBridgeError
from most_bridge.formula import arithmetic, bases, categories  # noqa: F401  (they register the functions)
from most_bridge.formula.columns import to_column, to_floats, to_pandas_values
from most_bridge.formula.contrasts import contrast_name
from most_bridge.formula.expression import Call, Constant, Expression, Name, Number, String
from most_bridge.formula.factor import Factor
from most_bridge.formula.text_checks import check_text
from most_bridge.formula.values import FUNCTIONS, Argument, Basis, Site, Value, conform, length

if TYPE_CHECKING:
    from most_bridge.formula.frame import Frame

_BUILTINS = {"pi": np.pi, "T": True, "F": False}
_PACKAGES = ("base", "stats", "splines", "rms")


def _with_contrast_quoted(call: Call) -> Call:
    """In C(tx, sum), `sum` names a contrast and not a column."""
    arguments = [
        String(argument.name) if at and type(argument) is Name and contrast_name(argument.name) else argument
        for at, argument in enumerate(call.arguments)
    ]
    return Call(call.function, arguments, call.names)


def _base_name(function: str) -> str:
    package, _, name = function.rpartition("::")
    return name if package in _PACKAGES else function


def free_names(expressions: Iterable[Expression | None]) -> Iterator[tuple[str, bool]]:
    """Each name to look up, and whether it has a meaning when the table has no such column."""
    pending = list(expressions)[::-1]
    while pending:
        node = pending.pop()
        if type(node) is Name:
            yield node.name, node.name in _BUILTINS or node.name == "."
        elif type(node) is Call:
            call = _with_contrast_quoted(node) if node.function in ("C", "stats::C") else node
            pending.extend(call.arguments[::-1])


class Evaluator:
    """`learned` is filled at the fit (knots, means, levels) and handed back for new tables."""

    def __init__(
        self, frame: "Frame", learned: dict[Any, Any] | None = None, functions: Mapping[str, Any] | None = None
    ) -> None:
        self.frame = frame
        self.is_fitting = learned is None
        self.learned = {} if learned is None else dict(learned)
        self.functions = frame.functions if functions is None else functions

    def by_row(self, node: Expression) -> Value:
        if type(node) is Name:
            value = self._name(node)
        else:
            with np.errstate(all="ignore"):  # the caller names any value that is not finite
                value = self._value(node)
        rows, found = len(self.frame), length(value)
        if found == rows:
            return value
        if found != 1 or isinstance(value, Basis):
            raise FormulaError(f"{node.text} has {found:,} values, but the table has {rows:,} rows.")
        return value.with_codes(value.codes.repeat(rows)) if isinstance(value, Factor) else value.repeat(rows)

    def _value(self, node: Expression) -> Value:
        if isinstance(node, Name):
            return self._name(node)
        if isinstance(node, Number):
            return np.array([node.value])
        if isinstance(node, String):
            return Factor(np.zeros(1, dtype=np.intp), (node.value,), kind="text")
        if isinstance(node, Constant):
            if isinstance(node.value, bool):
                return Factor.from_logical(np.array([node.value]))
            return np.array([] if node.value is None else [node.value])
        assert isinstance(node, Call)
        if not node.is_binary:
            return self._call(node)
        first, calls = node.chain()
        value = self._value(first)
        for call in calls:
            left, right = call.arguments
            site = Site(call, self.learned)
            value = self._lookup(call).apply(site, Argument(value, left), Argument(self._value(right), right))
        return value

    def _name(self, node: Name, any_text: bool = False) -> Value:
        name = node.name
        if name not in self.frame:
            if name in self.functions:
                if callable(self.functions[name]):
                    raise FormulaError(f"{node.text} is a function. Call it on a column, as in {node.text}(x).")
                return _from_python(self.functions[name], node)
            if name in _BUILTINS:
                return _from_python(_BUILTINS[name], node)
        value = self.frame.column(name)
        if not self.is_fitting:
            fitted = self.learned.get(("column", name))
            if fitted is not None:
                return conform(self.frame.stored(name), fitted, node)
            if isinstance(value, Factor) and not any_text:
                return Argument(value, node).numbers()
        elif isinstance(value, Factor):
            if value.kind == "integer" and not any_text:
                return value.spread(value.values)
            value = value.drop_unused()
            if value.kind == "text" and not any_text:
                check_text(name, value)
            if not any_text or value.kind == "factor":
                self.learned["column", name] = value.with_codes(value.codes[:0].copy())
        return value

    def _lookup(self, call: Call) -> Any:
        found = FUNCTIONS.get(_base_name(call.function))
        if found is None:
            near = difflib.get_close_matches(call.function, [*FUNCTIONS, *self.functions], n=1, cutoff=0.7)
            hint = f" Did you mean {near[0]}()?" if near else ""
            raise FormulaError(
                f"A formula cannot call {call.function}().{hint} "
                "Compute that column in the table, or pass the function in `functions`."
            )
        return found

    def _call(self, call: Call) -> Value:
        if callable(self.functions.get(call.function)):
            return self._call_python(call)
        function = self._lookup(call)
        site = Site(call, self.learned)
        if _base_name(call.function) == "C":
            call = _with_contrast_quoted(call)
        given: list[tuple[str | None, Argument | None]] = []
        for name, node in zip(call.names, call.arguments):
            if type(node) is Constant and node.value is None:
                given.append((name, None))
            elif function.takes_any_text and type(node) is Name:
                value = self._name(node, any_text=True)
                if isinstance(value, np.ndarray) and node.name in self.frame:
                    value = self.frame.stored(node.name)  # exact integers and dates
                given.append((name, Argument(value, node)))
            else:
                given.append((name, Argument(self._value(node), node)))
        return function.apply(site, *_match(site, function.parameters, given))

    def _call_python(self, call: Call) -> Value:
        positional, named = [], {}
        for name, node in zip(call.names, call.arguments):
            value = self._value(node)
            cells = np.array(value.values if isinstance(value, Basis) else to_pandas_values(value))
            is_constant = cells.shape == (1,) and not any(variable in self.frame for variable in node.variables)
            argument = cells.tolist()[0] if is_constant else cells
            if name:
                named[name] = argument
            else:
                positional.append(argument)
        try:
            result = self.functions[call.function](*positional, **named)
        except MostBridgeError:
            raise
        except Exception as error:
            raise FormulaError(f"Your function failed in {call.text}: {type(error).__name__}: {error}") from error
        return _from_python(result, call)


def _from_python(value: Any, source: Expression) -> Value:
    if getattr(value, "ndim", 1) == 2:
        try:
            matrix = np.array(value, dtype=float)
        except (TypeError, ValueError) as error:
            raise DataError(f"{source.text} is a matrix, so it must hold numbers only.") from error
        return Basis(matrix, tuple(map(str, getattr(value, "columns", range(1, matrix.shape[1] + 1)))))
    if isinstance(value, np.ndarray):
        value = np.atleast_1d(value)
    column = to_column(source.text, [value] if isinstance(value, str) or not hasattr(value, "__len__") else value)
    return column if isinstance(column, Factor) else to_floats(column)


def _match(site: Site, parameters: tuple[str, ...], given: list[tuple[str | None, Argument | None]]) -> list[Any]:
    """R's matching of arguments: by name, then by the start of a name, then by position."""
    names = [parameter.rstrip("?") for parameter in parameters]
    dots = names.index("...") if "..." in names else len(names)
    bound: dict[str, Any] = {}
    rest = []
    for name, argument in given:
        matches = [] if not name else [name] if name in names else [n for n in names[:dots] if n.startswith(name)]
        if len(matches) == 1 and matches[0] not in bound:
            bound[matches[0]] = argument
        elif name and (matches or dots == len(names)):
            site.fail(f"{name!r} is repeated or is not one of the arguments {', '.join(names)}")
        else:
            rest.append((name, argument))
    for name in names[:dots]:
        if name not in bound and rest and not rest[0][0]:
            bound[name] = rest.pop(0)[1]
    if dots < len(names):
        bound["..."] = [(name, argument) for name, argument in rest if argument is not None] or None
    elif rest:
        site.fail(f"there are too many arguments; it takes {', '.join(names)}")
    for name, parameter in zip(names, parameters):
        if name == parameter and bound.get(name) is None:
            site.fail("an argument is missing" if name == "..." else f"the argument {name} is missing")
    return [bound.get(name) for name in names]
