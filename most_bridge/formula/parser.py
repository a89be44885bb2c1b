"""A Pratt parser for the part of R that formulas and structure calls use."""

import re
from typing import NoReturn

from most_bridge.errors import FormulaError, refuse_past
from most_bridge.formula.expression import (
    BINARY_PRECEDENCE,
    CONSTANTS,
    ESCAPES,
    NAME_PATTERN,
    UNARY_PRECEDENCE,
    Call,
    Constant,
    Expression,
    Name,
    Number,
    String,
)

MAX_CHARACTERS = 200_000
MAX_NESTING = 50

_TOKEN = re.compile(
    rf"{NAME_PATTERN}|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?"
    + "".join(rf"|{mark}(?:[^{mark}\\]|\\.)*+{mark}" for mark in "`\"'")
    + r"|%[^%\s]*%|[=!<>]=|<-|\|\||&&|\*\*|::|\S",
    re.DOTALL,
)
_ESCAPE = re.compile(
    r"\\(?:([0-7]{1,3})|(x[0-9a-fA-F]{1,2}|[uU]\{[0-9a-fA-F]{1,6}\}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8})|(.))",
    re.DOTALL,
)
_END = ""
_HINTS = {
    "$": "Name the column alone, without its table.",
    "[": "Indexing is not supported: make the column in the table first.",
    "=": "Write == to compare.",
    "<-": "Put a space between < and - to compare.",
    **dict.fromkeys("`\"'", "The quote is not closed."),
}


def parse_expression(text: str) -> Expression:
    """Read one R expression. Nothing is evaluated."""
    if not isinstance(text, str):
        raise FormulaError(f'A formula is text, such as "y ~ time", not {type(text).__name__}.')
    refuse_past(MAX_CHARACTERS, len(text), "The number of characters in the formula", "Use fewer terms.")
    parser = _Parser(text)
    tree = parser.expression(0, 0)
    parser.expect(_END)
    return tree


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [*_TOKEN.findall(text), _END, _END]
        self.at = 0

    def fail(self, wanted: str) -> NoReturn:
        token = self.tokens[self.at]
        if token == _END:
            start, found = len(self.text), "it ends"
        else:
            start = list(_TOKEN.finditer(self.text))[self.at].start()
            found = f"{token[:40]!r} stands at character {start + 1}"
        hint = _HINTS.get(token, "A column whose name has spaces or symbols goes in `backticks`." if token else "")
        shown = self.text[max(0, start - 80) : start + 40]
        raise FormulaError(f"Cannot read {shown!r}: {found} where {wanted} should be. {hint}".rstrip())

    def expect(self, token: str) -> None:
        if self.tokens[self.at] != token:
            self.fail(f"an operator or {repr(token) if token else 'the end'}")
        self.at += 1

    def expression(self, floor: int, depth: int) -> Expression:
        """The longest expression whose operators bind more tightly than `floor`."""
        if depth > MAX_NESTING:
            refuse_past(MAX_NESTING, depth, "The nesting of the formula", "Compute the inner parts as columns.")
        left = self.operand(depth + 1)
        compared = False
        while True:
            operator = self.tokens[self.at]
            if operator == "**":
                operator = "^"
            precedence = BINARY_PRECEDENCE.get(operator, 0)
            if precedence <= floor:
                return left
            if precedence == BINARY_PRECEDENCE["=="]:
                if compared:
                    self.fail("& or |, between two comparisons,")
                compared = True
            else:
                compared = False
            self.at += 1
            left = Call(operator, (left, self.expression(precedence - (operator == "^"), depth + 1)))

    def operand(self, depth: int) -> Expression:
        token = self.tokens[self.at]
        if token in UNARY_PRECEDENCE:
            self.at += 1
            return Call(token, (self.expression(UNARY_PRECEDENCE[token], depth),))
        if token == "(":
            self.at += 1
            inner = self.expression(0, depth)
            self.expect(")")
            return Call("(", (inner,))
        atom = self.atom()
        if type(atom) is not Name:
            return atom
        function = atom.name
        if self.tokens[self.at] == "::":
            self.at += 1
            function += "::" + self.atom().text
        elif self.tokens[self.at] != "(":
            return atom
        if function == "(" or function in BINARY_PRECEDENCE or function in UNARY_PRECEDENCE:
            self.fail("an operator")
        self.expect("(")
        return self.call(function, depth)

    def atom(self) -> Expression:
        token = self.tokens[self.at]
        first = token[:1]
        node: Expression
        if token in CONSTANTS:
            node = Constant(token)
        elif token in ("Inf", "NaN") or "0" <= first <= "9" or (first == "." and "0" <= token[1:2] <= "9"):
            value = float(token.removesuffix("L"))
            node = Number(value, token[-1] == "L" and value.is_integer() and value < 2**31)
        elif first.isalpha() or first == ".":
            node = Name(token)
        elif first == "`" and len(token) > 2:
            node = Name(self.unquote(token))
        elif first in "\"'" and len(token) > 1:
            node = String(self.unquote(token))
        else:
            self.fail("a name, a number or a call")
        self.at += 1
        return node

    def call(self, function: str, depth: int) -> Call:
        arguments: list[Expression] = []
        names: list[str | None] = []
        while self.tokens[self.at] != ")":
            if arguments:
                if self.tokens[self.at] != ",":
                    self.fail("',' or ')'")
                self.at += 1
            name = None
            if self.tokens[self.at + 1] == "=":
                label = self.atom()
                if not isinstance(label, Name | String):
                    self.fail("an operator")
                name = label.name if isinstance(label, Name) else label.value
                self.at += 1
            names.append(name or None)
            arguments.append(self.expression(0, depth))
        self.at += 1
        return Call(function, arguments, names)

    def unquote(self, token: str) -> str:
        def character(match: re.Match[str]) -> str:
            octal, hexadecimal, letter = match.groups()
            if letter is None:
                point = int(octal, 8) if octal else int(hexadecimal[1:].strip("{}"), 16)
                if 0 < point < 0x110000 and not 0xD800 <= point < 0xE000:
                    return chr(point)
            elif letter in ESCAPES or letter in "`\"' \n":
                return ESCAPES.get(letter, letter)
            raise FormulaError(f"{match[0]} in {token[:80]} is not an escape that R knows. Write \\\\ for a backslash.")

        return _ESCAPE.sub(character, token[1:-1])
