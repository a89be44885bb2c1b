"""Structures written as R or Python calls. The text is parsed, never run: only the library's structures are built."""

import ast
import difflib
import re
from typing import Any

import most_bridge
from most_bridge.errors import FormulaError, SpecError
from most_bridge.formula import Call, Constant, Expression, Formula, Name, Number, String, parse_expression

_is_structure_name = re.compile(r"(?:cor|var|pd)[A-Z]\w*").fullmatch
_WORDS = {"T": True, "F": False, "True": True, "False": False, "None": None}


def read_structure(value: Any) -> Any:
    """A formula stays text, a call becomes a structure, and TOML's tables and arrays may hold either."""
    if isinstance(value, dict):
        return {name: read_structure(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(read_structure, value))
    if not isinstance(value, str):
        raise SpecError(f'{value!r} is not a structure. Write one as text, such as "corAR1(form = ~ time | id)".')
    try:
        tree = parse_expression(value)
    except FormulaError as error:
        try:
            return _from_python(ast.parse(value.strip(), mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError, _NotLiteralError):
            raise error from None
    return value if isinstance(tree, Name) and not _is_structure_name(tree.name) else _from_r(tree)


class _NotLiteralError(Exception):
    pass


def _from_r(node: Expression) -> Any:
    if isinstance(node, Number):
        return int(node.value) if node.value.is_integer() and node.value < 2**53 else node.value
    if isinstance(node, String | Constant):
        return node.value
    if isinstance(node, Name) and node.name in _WORDS:
        return _WORDS[node.name]
    if isinstance(node, Call) and node.function == "~":
        return Formula.parse(node).text
    if isinstance(node, Call) and node.function == "-" and node.is_unary and isinstance(node.arguments[0], Number):
        return -_from_r(node.arguments[0])
    if not isinstance(node, Call) or node.is_binary or node.is_unary:
        raise SpecError(f"{node.text} is not a number, text, a formula or a call such as corAR1(form = ~ time | id).")
    positional = [_from_r(argument) for name, argument in zip(node.names, node.arguments) if not name]
    named = {name: _from_r(argument) for name, argument in zip(node.names, node.arguments) if name}
    if len(positional) + len(named) < len(node.arguments):
        raise SpecError(f"{node.text} gives one name twice.")
    if node.function not in ("c", "list"):
        return _build(node.function, positional, named)
    if named and positional:
        raise SpecError(f"In {node.text}, name every element or none.")
    return named or positional


def _from_python(node: ast.expr) -> Any:
    if isinstance(node, ast.Call):
        named = {str(keyword.arg): _from_python(keyword.value) for keyword in node.keywords}
        return _build(ast.unparse(node.func), list(map(_from_python, node.args)), named)
    if isinstance(node, ast.List | ast.Tuple):
        return list(map(_from_python, node.elts))
    if isinstance(node, ast.Dict) and all(isinstance(key, ast.Constant) for key in node.keys):
        return {_from_python(key): _from_python(item) for key, item in zip(node.keys, node.values) if key}
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError) as error:
        raise _NotLiteralError from error


def _build(function: str, positional: list[Any], named: dict[str, Any]) -> Any:
    name = function.removeprefix("mb.").rpartition("::")[2]
    known = list(filter(_is_structure_name, dir(most_bridge)))
    if name not in known:
        near = difflib.get_close_matches(name, known, n=1)
        hint = f"Did you mean {near[0]}?" if near else f"The structures are {', '.join(known)}."
        raise SpecError(f"{function} is not a structure. {hint}")
    try:
        return getattr(most_bridge, name)(*positional, **named)
    except TypeError as error:
        raise SpecError(f"The arguments of {name} are wrong: {error}.") from error
