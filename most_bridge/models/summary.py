"""A fit's summary, as text and as HTML."""

import html
import math
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from most_bridge import notebook

if TYPE_CHECKING:
    from most_bridge.models.fit import Fit

HEADINGS = {
    "fixed": "Coefficients",
    "random": "Random effects",
    "correlation": "Correlation structure",
    "variance": "Variance function",
    "loading": "Loading",
    "sigma": "Residual standard deviation",
}
MOST_ROWS = 100


class Summary:
    """The head lines, one table per component, and the notes."""

    def __init__(self, fit: "Fit", facts: dict[str, str]) -> None:
        self.title, self.notes = fit.title, fit.notes
        self.facts = {
            "Call": fit.spec.to_python(),
            "Observations": str(fit.nobs),
            **facts,
        }
        self.tables: dict[str, pd.DataFrame] = {}
        if not fit.converged:
            return
        if np.isfinite(fit.llf):
            self.facts["Fit"] = f"logLik {fit.llf:.4f}   AIC {fit.aic:.3f}   BIC {fit.bic:.3f}"
        # Plain lists: pandas would take longer over these few rows than R takes over the whole summary.
        tidy = fit.tidy()
        rows = [dict(zip(tidy.columns.tolist(), row)) for row in tidy.to_numpy().tolist()]
        for component in dict.fromkeys(row["component"] for row in rows):
            own = [row for row in rows if row["component"] == component]
            columns = _coefficients(own) if component == "fixed" else _estimates(own)
            cells = np.array(list(columns.values()), dtype=object).T
            labels = (pd.Index(each, dtype=object) for each in ([row["name"] for row in own], list(columns)))
            self.tables[HEADINGS.get(component, component.capitalize())] = pd.DataFrame(cells, *labels, dtype=object)

    def __repr__(self) -> str:
        lines = [self.title, *(f"  {name}: {value}" for name, value in self.facts.items())]
        for heading, table in self.tables.items():
            lines += ["", f"{heading}:", _text(table)]
        if self.notes:
            lines += ["", "Notes:"]
            lines += [textwrap.fill(note, 100, initial_indent="  - ", subsequent_indent="    ") for note in self.notes]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        facts = {name: value.replace("   ", ", ") for name, value in self.facts.items() if name != "Call"}
        lines = "<br>".join(f"{html.escape(name)}: {html.escape(value)}" for name, value in facts.items())
        return notebook.block(
            notebook.heading(self.title),
            notebook.code(self.facts["Call"]),
            f"<p>{lines}</p>",
            notebook.listed("Notes", self.notes),
            *(notebook.heading(heading) + notebook.table(table) for heading, table in self.tables.items()),
        )


def _text(table: pd.DataFrame) -> str:
    """What `to_string` gives, which is slow to start."""
    names, cells = table.index.tolist(), table.to_numpy().tolist()
    if len(table) > MOST_ROWS or not all(isinstance(text, str) and text.isprintable() for text in (*names, *cells[0])):
        return table.to_string(max_rows=MOST_ROWS, min_rows=MOST_ROWS)
    rows = [table.columns.tolist(), *([f" {cell}" for cell in row] for row in cells)]
    widths, first = [max(map(len, column)) for column in zip(*rows)], max(map(len, names))
    return "\n".join(
        " ".join([name.ljust(first), *map(str.rjust, row, widths)]) for name, row in zip(["", *names], rows)
    )


def _numbers(rows: list[dict[str, Any]], column: str, pattern: str = "{:.6g}") -> list[str]:
    return ["" if math.isnan(row[column]) else pattern.format(row[column]) for row in rows]


def _coefficients(rows: list[dict[str, Any]]) -> dict[str, list[str]]:
    columns = {"Value": _numbers(rows, "estimate"), "Std.Error": _numbers(rows, "se")}
    normal = all(math.isinf(row["df"]) for row in rows)
    if not normal:
        columns["DF"] = _numbers([{"df": round(row["df"], 2)} for row in rows], "df", "{:.10g}")
    columns["z-value" if normal else "t-value"] = _numbers(rows, "statistic", "{:.3f}")
    columns["p-value"] = ["<.0001" if text == "0.0000" else text for text in _numbers(rows, "p_value", "{:.4f}")]
    return columns


def _estimates(rows: list[dict[str, Any]]) -> dict[str, list[str]]:
    columns = {"Estimate": "estimate", "Lower 95%": "lower", "Upper 95%": "upper"}
    return {heading: _numbers(rows, name) for heading, name in columns.items()}
