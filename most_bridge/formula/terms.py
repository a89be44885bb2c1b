"""R's algebra of model terms. A term is a set of variables, held as the bits of an integer."""

from collections.abc import Iterable
from functools import reduce
from operator import or_

from most_bridge.errors import FormulaError, refuse_past
from most_bridge.formula.expression import Call, Constant, Expression, Name, Number, String

MAX_TERMS = 5_000
_MAX_PRODUCTS = 2_000_000
_OPERATORS = frozenset(("+", "-", "*", ":", "/", "^", "%in%"))
_REMEDY = "Use fewer terms or lower orders of interaction."


class Terms:
    """The terms of a right-hand side, in R's order: main effects first, otherwise as written."""

    def __init__(self, rhs: Expression, response: Expression | None = None) -> None:
        self.variables: list[Expression] = []
        self.intercept = True
        self._bits: dict[str, int] = {}
        self._products = 0
        response_bit = 0 if response is None else self._bit(response)
        terms = self._expand(rhs, adding=True)
        self.offsets = [v for v in self.variables if type(v) is Call and v.function == "offset"]
        offset_bits = _union(map(self._bit, self.offsets))
        self.terms = sorted((t for t in terms if t != response_bit and not t & offset_bits), key=int.bit_count)

    def members(self, position: int) -> list[int]:
        """The positions in `variables` of one term's variables."""
        term, found = self.terms[position], []
        while term:
            lowest = term & -term
            found.append(lowest.bit_length() - 1)
            term ^= lowest
        return found

    def has_margin(self, position: int, variable: int) -> bool:
        """Whether an earlier term spans this one without the variable, so that contrasts are enough to code it."""
        margin = self.terms[position] ^ (1 << variable)
        return not margin or any(margin & earlier == margin for earlier in self.terms[:position])

    def _bit(self, variable: Expression) -> int:
        code = variable.code
        if code not in self._bits:
            refuse_past(MAX_TERMS, len(self.variables), "The number of variables in the formula", _REMEDY)
            self._bits[code] = 1 << len(self.variables)
            self.variables.append(variable)
        return self._bits[code]

    def _expand(self, node: Expression, adding: bool) -> dict[int, None]:
        if type(node) is Call:
            if node.function == "(" or (node.function == "+" and node.is_unary):
                return self._expand(node.arguments[0], adding)
            if node.function == "-" and node.is_unary:
                self._expand(node.arguments[0], not adding)
                return {}
            if node.function in _OPERATORS:
                return self._expand_chain(node, adding)
            if node.function in ("|", "||"):
                raise FormulaError(
                    f"({node.text}) cannot be a term. Give random effects as random='~ {node.text}', "
                    "or wrap a logical 'or' in I()."
                )
        elif isinstance(node, Number | Constant) and node.value in (0, 1):
            self.intercept = adding == bool(node.value)
            return {}
        elif not isinstance(node, Name):
            remedy = "Put a column's name in `backticks`." if isinstance(node, String) else "Wrap arithmetic in I()."
            raise FormulaError(f"{node.text} cannot be a term of a formula. {remedy}")
        elif node.name == ".":
            raise FormulaError("A formula cannot use '.' for all other columns. Name the columns that you want.")
        return {self._bit(node): None}

    def _expand_chain(self, node: Expression, adding: bool) -> dict[int, None]:
        calls = []
        while type(node) is Call and node.is_binary and node.function in _OPERATORS:
            calls.append(node)
            node = node.arguments[0]
        terms = self._expand(node, adding)
        for call in reversed(calls):
            operator, operand = call.function, call.arguments[1]
            if operator == "^":
                terms = self._power(terms, call)
                continue
            right = self._expand(operand, adding != (operator == "-"))
            if operator == "+":
                terms.update(right)
            elif operator == "-":
                for term in right:
                    terms.pop(term, None)
            elif operator == ":":
                terms = self._cross(terms, right)
            elif operator == "%in%":
                terms = self._cross(terms, {_union(right): None})
            elif not terms:
                raise FormulaError(f"{call.text} has no term before the {operator}. Wrap arithmetic in I().")
            elif operator == "*":
                terms = terms | right | self._cross(terms, right)
            else:
                terms = terms | self._cross({_union(terms): None}, right)
            refuse_past(MAX_TERMS, len(terms), "The number of terms in the formula", _REMEDY)
        return terms

    def _cross(self, left: dict[int, None], right: dict[int, None]) -> dict[int, None]:
        self._products += len(left) * len(right)
        refuse_past(_MAX_PRODUCTS, self._products, "The number of products of terms in the formula", _REMEDY)
        crossed: dict[int, None] = {}
        for a in left:
            crossed.update({a | b: None for b in right})
            refuse_past(MAX_TERMS, len(crossed), "The number of terms in the formula", _REMEDY)
        return crossed

    def _power(self, terms: dict[int, None], call: Call) -> dict[int, None]:
        power = call.arguments[1]
        if type(power) is not Number or power.value < 1 or not power.value.is_integer():
            raise FormulaError(f"In {call.text}, the power must be a whole number from 1. Wrap arithmetic in I().")
        result = terms
        for _ in range(min(int(power.value) - 1, len(terms))):
            result = self._cross(terms, result)
        return result


def _union(terms: Iterable[int]) -> int:
    return reduce(or_, terms, 0)
