"""A fit's summary, as text and as HTML."""

import html
import textwrap
from typing import TYPE_CHECKING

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
        for component, rows in fit.tidy().groupby("component", sort=False):
            rows = rows.set_index("name").rename_axis(None)
            table = _coefficients(rows) if component == "fixed" else _estimates(rows)
            self.tables[HEADINGS.get(str(component), str(component).capitalize())] = table

    def __repr__(self) -> str:
        lines = [self.title, *(f"  {name}: {value}" for name, value in self.facts.items())]
        for heading, table in self.tables.items():
            lines += ["", f"{heading}:", table.to_string(max_rows=MOST_ROWS, min_rows=MOST_ROWS)]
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


def _numbers(values: pd.Series, pattern: str = "{:.6g}") -> pd.Series:
    return values.map(lambda value: "" if np.isnan(value) else pattern.format(value))


def _coefficients(rows: pd.DataFrame) -> pd.DataFrame:
    table = pd.DataFrame({"Value": _numbers(rows["estimate"]), "Std.Error": _numbers(rows["se"])})
    normal = np.isinf(rows["df"]).all()
    if not normal:
        table["DF"] = _numbers(rows["df"].round(2), "{:.10g}")
    table["z-value" if normal else "t-value"] = _numbers(rows["statistic"], "{:.3f}")
    table["p-value"] = _numbers(rows["p_value"], "{:.4f}").replace("0.0000", "<.0001")
    return table


def _estimates(rows: pd.DataFrame) -> pd.DataFrame:
    columns = {"Estimate": "estimate", "Lower 95%": "lower", "Upper 95%": "upper"}
    return pd.DataFrame({heading: _numbers(rows[name]) for heading, name in columns.items()})
