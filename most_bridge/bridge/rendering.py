"""Writing a fit as R code. It needs no R."""

import re
import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.bridge.families import adapter
from most_bridge.bridge.locate import reference_package
from most_bridge.bridge.script import Script, r_call
from most_bridge.errors import refuse_past
from most_bridge.formula import Call, Expression, Factor, Name, String

MOST_CELLS = 5_000_000
WIDTH = 100


def to_r(fit: Any, data: str | None = None) -> str:
    """R code that reproduces a fit and leaves it in `fit`.

    The code holds the columns that the model uses, so it runs as it stands. To keep the data out of it, give the
    name of an R data frame as `data`.
    """
    script = adapter(fit).script(fit)
    lines = [f"library({package})" for package in dict.fromkeys([*script.packages, *script.functions.values()])]
    if "library(mostbridge)" in lines:
        path = String((reference_package() / "inst" / "attach.R").as_posix()).code
        lines[lines.index("library(mostbridge)")] = f"source({path}, chdir = TRUE) # or library(mostbridge)"
    lines += ["", *(_values(script) if data is None else _columns_of(script, data)), ""]
    for comment, step in script.steps:
        lines += [*comment_lines(comment), f"data <- {_code(step)}"]
    lines += [line for remark in script.remarks for line in comment_lines(remark)]
    return "\n".join([*lines, f"fit <- {_code(script.call)}", script.showing, ""])


def r_model_call(fit: Any) -> str:
    """The R call alone, for showing beside the Python one."""
    return _code(adapter(fit).script(fit).call)


def comment_lines(text: str, width: int = WIDTH, further: str = "# ") -> list[str]:
    """Any text as comments, in R or in Python."""
    printable = "".join(character if character.isprintable() else " " for character in text)
    return textwrap.wrap(printable, width, initial_indent="# ", subsequent_indent=further)


def _code(node: Expression, indent: str = "") -> str:
    """One argument to a line, where the call is long."""
    text = node.code
    if len(text) + len(indent) > WIDTH - 10 and isinstance(node, Call) and re.fullmatch(r"[\w.:]+", node.function):
        if node.function == "c" or node.is_binary:
            return _ascii(text)
        inner = indent + "  "
        labels = [f"{_ascii(Name(name).code)} = " if name else "" for name in node.names]
        arguments = ",\n".join(inner + name + _code(each, inner) for name, each in zip(labels, node.arguments))
        return f"{node.function}(\n{arguments}\n{indent})"
    return _ascii(text)


def _ascii(code: str) -> str:
    """Escape what R would misread in some locales. Only strings need it, but for a stratum's name in a vector."""

    def escape(match: re.Match[str]) -> str:
        if match[0].startswith("`"):
            return match[0]
        return re.sub(r"[^\x00-\x7f]", lambda letter: f"\\U{{{ord(letter[0]):x}}}", match[0])

    return code if code.isascii() else re.sub(r'"(?:[^"\\]|\\.)*"|`(?:[^`\\]|\\.)*`', escape, code)


def _values(script: Script) -> list[str]:
    cells = len(script.frame) * len(script.columns)
    refuse_past(MOST_CELLS, cells, "The number of cells to write as R code", 'Name an R data frame: to_r(data="d").')
    lines = ["data <- data.frame("]
    for position, (name, column) in enumerate(script.columns.items(), 1):
        if name in script.aliases:
            lines += [f"  {line}" for line in comment_lines(f"This is {script.aliases[name]}, renamed for R.")]
        lines.append(f"  {name} = {_column(column)}{',' * (position < len(script.columns))}")
    return [*lines, ")"]


def _column(column: np.ndarray | Factor) -> str:
    if not isinstance(column, Factor):
        return _vector(_numbers(column))
    if column.kind == "logical":
        return _vector(_chosen(column.levels, column.codes))
    codes = _vector(_chosen(map(str, range(1, len(column.levels) + 1)), column.codes))
    labels = _vector([_ascii(String(level).code) for level in column.levels])
    function = "ordered" if column.ordered else "factor"
    return f"{function}({codes},\n    levels = 1:{len(column.levels)}, labels = {labels})"


def _numbers(values: np.ndarray) -> list[str]:
    """Every digit, working on each distinct value once."""
    codes, distinct = pd.factorize(values)
    texts = np.array(list(map(repr, distinct.tolist())), dtype=object)
    for at in np.flatnonzero(distinct == np.rint(distinct)):
        texts[at] = texts[at].removesuffix(".0").replace("inf", "Inf")
    return _chosen(texts, codes)


def _chosen(texts: Iterable[str], codes: np.ndarray) -> list[str]:
    return np.array([*texts, "NA"], dtype=object)[codes].tolist()


def _vector(items: list[str]) -> str:
    count = max(1, (WIDTH - 20) // (max(map(len, items), default=0) + 2))
    return "c(" + ",\n    ".join([", ".join(items[at : at + count]) for at in range(0, len(items), count)]) + ")"


def _columns_of(script: Script, table: str) -> list[str]:
    """Take the used columns from the user's own data frame, with the levels that they had in Python."""
    columns: dict[str, Expression] = {}
    for name, alias in script.names.items():
        column, value = script.columns[alias], r_call("getElement", Name(table), name)
        if isinstance(column, Factor) and column.kind != "logical":
            # The levels of a factor that only groups rows do not matter, and may be subjects' names.
            levels = None if Name(alias) in script.groups - script.terms else column.levels
            value = r_call("factor", value, levels=levels, ordered=bool(column.ordered))
        columns[alias] = value
    computed = [alias for alias in script.columns if alias not in columns]
    lines = comment_lines(f"Compute {', '.join(computed)} in R before running this.") if computed else []
    return [*lines, f"data <- {_code(r_call('data.frame', **columns))}"]
