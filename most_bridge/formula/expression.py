"""The tree of an R expression, and its text as R's `deparse` writes it."""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any

from most_bridge.errors import FormulaError

BINARY_PRECEDENCE = {
    "~": 1,
    **dict.fromkeys(("|", "||"), 2),
    **dict.fromkeys(("&", "&&"), 3),
    **dict.fromkeys(("==", "!=", "<", ">", "<=", ">="), 5),
    **dict.fromkeys(("+", "-"), 6),
    **dict.fromkeys(("*", "/"), 7),
    **dict.fromkeys(("%in%", "%%", "%/%"), 8),
    ":": 9,
    "^": 11,
}
UNARY_PRECEDENCE = {"~": 1, "!": 4, "+": 10, "-": 10}
CONSTANTS = {"TRUE": True, "FALSE": False, "NULL": None, "NA": math.nan}

_ATOM = 12
_UNSPACED = frozenset(("/", "^", ":", "%%", "%/%"))
_RESERVED = frozenset(
    (
        *CONSTANTS,
        *("if", "else", "repeat", "while", "function", "for", "next", "break", "in", "Inf", "NaN"),
        *("NA_integer_", "NA_real_", "NA_character_", "NA_complex_"),
    )
)
NAME_PATTERN = r"(?:[^\W\d_]|\.(?!\d))[\w.]*"
_is_plain_name = re.compile(NAME_PATTERN).fullmatch
ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "a": "\a", "b": "\b", "f": "\f", "v": "\v", "\\": "\\"}
_ESCAPED = {code: f"\\{code:03o}" for code in (*range(32), 127)} | {ord(c): "\\" + key for key, c in ESCAPES.items()}


def _quote(text: str, mark: str) -> str:
    return mark + text.translate(_ESCAPED).replace(mark, "\\" + mark) + mark


def quote_name(name: str) -> str:
    """A column's name as it is written in a formula."""
    is_plain = _is_plain_name(name) and (name.isascii() or all(c.isascii() or c.isalpha() for c in name))
    return name if is_plain and name not in _RESERVED else _quote(name, "`")


def format_number(value: float, digits: int = 15) -> str:
    """A number as R prints it: the shorter of fixed and scientific notation."""
    if -1e5 < value < 1e5 and value == int(value):
        return str(int(value))
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Inf" if value > 0 else "-Inf"
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    if "." in mantissa:
        mantissa = mantissa.rstrip("0").rstrip(".")
    scientific = f"{mantissa}e{exponent}"
    fixed = f"{value:.{max(0, len(mantissa.partition('.')[2]) - int(exponent))}f}"
    return fixed if len(fixed) <= len(scientific) else scientific


class Expression:
    """A node. `text` is R's name for it; `code` is the same with every digit of its numbers kept."""

    __slots__ = ()

    def _render(self, exact: bool) -> str:
        raise NotImplementedError

    @property
    def text(self) -> str:
        return self._render(False)

    @property
    def code(self) -> str:
        return self._render(True)

    @property
    def precedence(self) -> int:
        return _ATOM

    @property
    def variables(self) -> tuple[str, ...]:
        """The names used, other than those of functions, in order of appearance."""
        return tuple({node.name: None for node in self.walk() if type(node) is Name})

    def walk(self) -> Iterator["Expression"]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            if type(node) is Call:
                pending.extend(node.arguments[::-1])

    def split(self, operator: str) -> tuple["Expression", ...]:
        """The operands of a chain of one binary operator, looking through brackets."""
        parts, pending = [], [self]
        while pending:
            node = pending.pop()
            if type(node) is Call and (node.function == "(" or (node.function == operator and node.is_binary)):
                pending.extend(node.arguments[::-1])
            else:
                parts.append(node)
        return tuple(parts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.code == other.code

    def __hash__(self) -> int:
        return hash(self.code)

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.code!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        # As text, because a sum of a thousand terms is too deep for pickle's recursion.
        from most_bridge.formula.parser import parse_expression

        return parse_expression, (self.code,)


class Name(Expression):
    __slots__ = ("_text", "name")

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise FormulaError(f'A column is given by its name as text, such as "id", not by {name!r:.60}.')
        self.name = name
        self._text = quote_name(name)

    def _render(self, exact: bool) -> str:
        return self._text

    @property
    def variables(self) -> tuple[str, ...]:
        return (self.name,)


class Number(Expression):
    __slots__ = ("integer", "value")

    def __init__(self, value: float, integer: bool = False) -> None:
        self.value = float(value)
        self.integer = integer

    def _render(self, exact: bool) -> str:
        if self.integer:
            return f"{self.value:.0f}{'L' if exact else ''}"
        text = format_number(self.value)
        return repr(self.value) if exact and math.isfinite(self.value) and float(text) != self.value else text

    @property
    def precedence(self) -> int:
        return UNARY_PRECEDENCE["-"] if self.value < 0 else _ATOM


class String(Expression):
    __slots__ = ("value",)

    def __init__(self, value: str) -> None:
        self.value = value

    def _render(self, exact: bool) -> str:
        return _quote(self.value, '"')


class Constant(Expression):
    """TRUE, FALSE, NULL or NA, whose `value` is True, False, None or NaN."""

    __slots__ = ("value", "word")

    def __init__(self, word: str) -> None:
        self.word = word
        self.value = CONSTANTS[word]

    def _render(self, exact: bool) -> str:
        return self.word


class Call(Expression):
    """A function, an operator or a bracket ("("). `names` holds each argument's name, or None."""

    __slots__ = ("arguments", "function", "is_binary", "names")

    def __init__(self, function: str, arguments: Iterable[Expression], names: Iterable[str | None] = ()) -> None:
        self.function = function
        self.arguments = tuple(arguments)
        self.names = tuple(names) or (None,) * len(self.arguments)
        self.is_binary = function in BINARY_PRECEDENCE and len(self.arguments) == 2

    @property
    def is_unary(self) -> bool:
        return self.function in UNARY_PRECEDENCE and len(self.arguments) == 1

    @property
    def precedence(self) -> int:
        if self.is_binary:
            return BINARY_PRECEDENCE[self.function]
        return UNARY_PRECEDENCE[self.function] if self.is_unary else _ATOM

    def chain(self) -> tuple[Expression, list["Call"]]:
        """The leftmost operand and the binary calls above it, innermost first, so long sums need no recursion."""
        calls = []
        node: Expression = self
        while type(node) is Call and node.is_binary:
            calls.append(node)
            node = node.arguments[0]
        return node, calls[::-1]

    def _render(self, exact: bool) -> str:
        if self.is_binary:
            return self._render_chain(exact)
        if self.is_unary:
            return self.function + _operand(self.arguments[0], self.precedence, exact)
        arguments = ", ".join(
            f"{quote_name(name)} = {argument._render(exact)}" if name else argument._render(exact)
            for name, argument in zip(self.names, self.arguments)
        )
        function = "" if self.function == "(" else "::".join(map(quote_name, self.function.split("::")))
        return f"{function}({arguments})"

    def _render_chain(self, exact: bool) -> str:
        first, calls = self.chain()
        text = first._render(exact)
        for call in calls:
            left, right = call.arguments
            from_right = call.function == "^"
            if left.precedence < call.precedence + from_right:
                text = f"({text})"
            text += call.function if call.function in _UNSPACED else f" {call.function} "
            text += _operand(right, call.precedence + (not from_right), exact)
        return text


def _operand(node: Expression, precedence: int, exact: bool) -> str:
    """A right-hand operand, bracketed if a tree built in code would otherwise read differently."""
    text = node._render(exact)
    return f"({text})" if node.precedence < precedence and type(node) is Call and node.is_binary else text
