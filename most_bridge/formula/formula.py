"""A formula: response ~ terms | groups."""

from dataclasses import dataclass

from most_bridge.errors import FormulaError
from most_bridge.formula.expression import Call, Expression, Number
from most_bridge.formula.parser import parse_expression


@dataclass(frozen=True, repr=False)
class Formula:
    """`rhs` stands before the bar, and `groups` after it, outermost first."""

    response: Expression | None
    rhs: Expression
    groups: tuple[Expression, ...] = ()

    @classmethod
    def parse(cls, text: "str | Formula | Expression") -> "Formula":
        if isinstance(text, Formula):
            return text
        tree = text if isinstance(text, Expression) else parse_expression(text)
        if not isinstance(tree, Call) or tree.function != "~":
            raise FormulaError(f'{tree.text[:200]!r} is not a formula: it needs a ~, as in "y ~ time" or "~ 1 | id".')
        if any(type(side) is Call and side.function == "~" for side in tree.arguments):
            raise FormulaError(f"{tree.text[:200]!r} has more than one ~.")
        response = tree.arguments[0] if tree.is_binary else None
        rhs = tree.arguments[-1]
        if type(rhs) is not Call or rhs.function != "|":
            return cls(response, rhs)
        rhs, groups = rhs.arguments
        if type(rhs) is Call and rhs.function == "|":
            raise FormulaError(f"{tree.text[:200]!r} has more than one |. Nest groups with /, as in ~ 1 | site/id.")
        nested = groups.split("/")
        # Arithmetic on numeric ids would merge unrelated groups without a sign.
        for part in (part for group in nested for cell in group.split("*") for part in cell.split(":")):
            if type(part) is Call and part.function in ("+", "-", "^", "/", "%in%"):
                raise FormulaError(
                    f"The groups {groups.text[:200]} cannot be joined by {part.function}. Nest them, as in site/id, "
                    "or combine them, as in site:id. Crossed random effects are not supported."
                )
        return cls(response, rhs, nested)

    @property
    def covariates(self) -> tuple[Expression, ...]:
        """The summands of `rhs`, without the constants 0 and 1."""
        return tuple(part for part in self.rhs.split("+") if not (type(part) is Number and part.value in (0, 1)))

    @property
    def variables(self) -> tuple[str, ...]:
        parts = (self.response, self.rhs, *self.groups)
        return tuple({name: None for part in parts if part is not None for name in part.variables})

    @property
    def text(self) -> str:
        """R source that reads back as this formula."""
        right = self.rhs
        if self.groups:
            nested = self.groups[0]
            for group in self.groups[1:]:
                nested = Call("/", (nested, group))
            right = Call("|", (right, nested))
        return Call("~", (right,) if self.response is None else (self.response, right)).code

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Formula({self.text!r})"
