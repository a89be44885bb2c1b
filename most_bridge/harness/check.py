"""The outcome of a comparison with R."""

import math
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from most_bridge import notebook
from most_bridge.harness.record import Estimate, Record, Reference, label

LAYERS = ("rows", "design matrix", "likelihood", "optimum", "intervals")


class Verdict(StrEnum):
    MATCH = "match"
    R_STOPPED_SHORT = "r_stopped_short"
    R_FAILED = "r_failed"
    UNIDENTIFIED = "unidentified"
    MISMATCH = "mismatch"
    UNSUPPORTED = "unsupported"

    @property
    def ok(self) -> bool:
        return self not in (Verdict.MISMATCH, Verdict.UNSUPPORTED)

    @property
    def tone(self) -> str:
        """How it is coloured: "good", "noted" for a pass with a reservation, or "bad"."""
        return "good" if self is Verdict.MATCH else "noted" if self.ok else "bad"


class Comparison(NamedTuple):
    """One quantity in both engines. `difference` and `tolerance` are in `unit`."""

    layer: str
    quantity: str
    python: float
    r: float
    difference: float
    tolerance: float
    unit: str = ""

    @property
    def ok(self) -> bool:
        return bool(self.difference <= self.tolerance)

    def __str__(self) -> str:
        values = f"{self.quantity}: Python {self.python:.10g}, R {self.r:.10g}"
        if not self.unit:
            return values
        return f"{values}; they differ by {self.difference:.3g} {self.unit}, tolerance {self.tolerance:.3g}"


@dataclass(frozen=True, repr=False)
class Check:
    """A verdict and its evidence. It is true when `ok`, and prints as a table.

    `seconds` is the native fit's time, when it was measured; `stored` says that R's side came from a golden.
    """

    verdict: Verdict
    comparisons: tuple[Comparison, ...]
    ours: Record
    reference: Reference
    notes: tuple[str, ...] = ()
    model: str = ""
    seconds: float | None = None
    stored: bool = False

    @property
    def ok(self) -> bool:
        return self.verdict.ok

    def __bool__(self) -> bool:
        return self.ok

    @property
    def r_seconds(self) -> float | None:
        """The time of R's own fit, without starting R or checking."""
        return self.reference.seconds

    @property
    def failures(self) -> list[Comparison]:
        return [comparison for comparison in self.comparisons if not comparison.ok]

    @property
    def layer(self) -> str | None:
        """The first layer that differs."""
        return min((failure.layer for failure in self.failures), key=LAYERS.index, default=None)

    @cached_property
    def table(self) -> pd.DataFrame:
        """Every comparison made: layer, quantity, python, r, difference, tolerance, unit, ok."""
        return pd.DataFrame([(*row, row.ok) for row in self.comparisons], columns=[*Comparison._fields, "ok"])

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """The parameters side by side. `r_*` is R's exact optimum, and `r_printed_*` what R's own fit prints."""
        sides = {"python": self.ours, "r": self.reference.optimum, "r_printed": self.reference.fit}
        keys = list(self.ours.estimates | self.reference.optimum.estimates)
        blank = Estimate(math.nan)
        return pd.DataFrame(
            [
                [x for side in sides.values() for x in (side.estimates.get(key, blank) if side else blank)]
                for key in keys
            ],
            index=pd.MultiIndex.from_tuples(keys, names=["component", "name"]),
            columns=[side + part for side in sides for part in ("", "_se", "_lower", "_upper")],
        )

    @property
    def reason(self) -> str:
        """The verdict in a sentence."""
        own = self.reference.fit
        if self.verdict is Verdict.MISMATCH:
            first = next(failure for failure in self.failures if failure.layer == self.layer)
            return f"The first layer that differs is the {self.layer}. {first}."
        confirmed = "R's likelihood equals ours at our estimates and has no slope there."
        if self.verdict is Verdict.R_FAILED:
            return f"R's own fit failed ({self.reference.error}). {confirmed}"
        if self.verdict is Verdict.R_STOPPED_SHORT and own and own.loglik is not None and self.ours.loglik is not None:
            return f"R's own fit stopped {self.ours.loglik - own.loglik:.4g} lower in log-likelihood. {confirmed}"
        if self.verdict is Verdict.R_STOPPED_SHORT:
            return "R's own fit stopped a little short of its exact solution, which equals ours."
        if self.verdict is Verdict.UNIDENTIFIED:
            return "The likelihood and the fitted covariance agree, but the data do not determine every parameter."
        return (
            "The same estimates and intervals."
            if self.ours.loglik is None
            else "The same likelihood, optimum and intervals."
        )

    def __str__(self) -> str:
        lines = [f"{self.verdict}: {self.reason}", *filter(None, [self.model]), "", self._grid().to_string(), ""]
        return "\n".join(lines + self._remarks())

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return notebook.block(
            notebook.verdict(self.verdict, self.verdict.tone, self.reason),
            notebook.code(self.model) if self.model else "",
            notebook.table(self._grid()),
            notebook.listed("", self._remarks()),
        )

    def _grid(self) -> pd.DataFrame:
        def number(value: float | None, digits: int = 6) -> str:
            return "" if value is None or math.isnan(value) else f"{value:.{digits}g}"

        def interval(row: pd.Series, side: str) -> str:
            lower, upper = row[f"{side}_lower"], row[f"{side}_upper"]
            return "" if math.isnan(lower) else f"{lower:.4g} to {upper:.4g}"

        own, sides = self.reference.fit, ("python", "r", "r_printed")
        logliks = [self.ours.loglik, self.reference.optimum.loglik, own.loglik if own else None]
        rows = {"log-likelihood": [number(value, 9) for value in logliks] + [""] * 3}
        for key, row in self.estimates.iterrows():
            cells = [number(row[side]) for side in sides] + [interval(row, side) for side in sides]
            cells[3] = cells[3] or self.ours.reasons.get(key, "")
            rows[label(key)] = cells
        columns = ["Python", "R exact", "R's fit", "95% Python", "95% R exact", "95% R's fit"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns)

    def _remarks(self) -> list[str]:
        failures = self.failures
        lines = [f"Differs ({failure.layer}) {failure}" for failure in failures[:10]]
        lines += [f"... and {len(failures) - 10} more in .table"] * (len(failures) > 10)
        times = {"Python": self.seconds, "R, when recorded," if self.stored else "R": self.r_seconds}
        timing = ", ".join(f"{who} {seconds:.3g} s" for who, seconds in times.items() if seconds is not None)
        versions = ", ".join(f"{name} {version}" for name, version in self.reference.versions.items())
        source = f"Compared with stored results of {versions}." if self.stored else f"Checked live with {versions}."
        return [*lines, *self.notes, *([f"Time to fit: {timing}."] if timing else []), source]
