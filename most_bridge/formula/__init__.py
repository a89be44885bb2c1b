"""R's formulas, read by our own parser and turned into R's design matrices. No Python is ever evaluated."""

from most_bridge.formula.design import Design
from most_bridge.formula.expression import Call, Constant, Expression, Name, Number, String, format_number, quote_name
from most_bridge.formula.factor import Factor
from most_bridge.formula.formula import Formula
from most_bridge.formula.frame import Frame
from most_bridge.formula.parser import parse_expression

__all__ = [
    "Call",
    "Constant",
    "Design",
    "Expression",
    "Factor",
    "Formula",
    "Frame",
    "Name",
    "Number",
    "String",
    "format_number",
    "parse_expression",
    "quote_name",
]
