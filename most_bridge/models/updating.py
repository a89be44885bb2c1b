"""R's `update.formula`."""

from most_bridge.errors import FormulaError
from most_bridge.formula import Call, Expression, Formula, Name, parse_expression
from most_bridge.formula.terms import Terms


def updated_formula(old: str, change: str) -> str:
    """`change`, with each "." standing for that side of `old`, expanded into its terms as R does.

    >>> updated_formula("y ~ a * b", "log(.) ~ . - a:b + x")
    'log(y) ~ a + b + x'
    """
    before, after = Formula.parse(old), Formula.parse(change)
    response = before.response
    if after.response is not None and after.response != Name("."):
        if before.response is None and "." in after.response.variables:
            raise FormulaError(f"{before.text} has no response for the '.' in {after.response.text} to stand for.")
        response = _with_dot_as(before.response, after.response) if before.response else after.response
    terms = Terms(_with_dot_as(before.rhs, after.rhs), response)
    labels = [":".join(terms.variables[at].code for at in terms.members(k)) for k in range(len(terms.terms))]
    rhs = " + ".join([*labels, *(offset.code for offset in terms.offsets)]) or "1"
    simplified = parse_expression(rhs if terms.intercept else f"{rhs} - 1")
    return Formula(response, simplified, after.groups or before.groups).text


def _with_dot_as(replacement: Expression, node: Expression) -> Expression:
    if not isinstance(node, Call):
        return replacement if node == Name(".") else node
    if not node.is_binary:
        return Call(node.function, [_with_dot_as(replacement, argument) for argument in node.arguments], node.names)
    first, calls = node.chain()
    result = _with_dot_as(replacement, first)
    for call in calls:
        result = Call(call.function, (result, _with_dot_as(replacement, call.arguments[1])))
    return result
