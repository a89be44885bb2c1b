"""The result of a diagnosis, as numbers, text, HTML and plots."""

import textwrap
from collections import Counter
from dataclasses import dataclass
from typing import Any

import pandas as pd

from most_bridge import notebook
from most_bridge.errors import require_choice

PLOTS = ("all", "variogram", "correlations", "statistics")
MOST_FAILURES_SHOWN = 3


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """`table` places each statistic among the replicates; `p_adjusted` there allows for the number of statistics.

    `advice` is empty for an adequate fit. Otherwise it lists changes, the best supported first, and `remedies` names
    each in a word: "lag_by_time", "window", "volatility", "baseline", "loading" or "terms".
    """

    call: str
    scores: str
    alpha: float
    table: pd.DataFrame
    remedies: list[str]
    advice: list[str]
    simulated: pd.DataFrame  # the statistics of each replicate that succeeded
    failures: list[str]  # the message of each that did not
    variogram: pd.DataFrame
    observed_correlation: pd.DataFrame
    simulated_correlation: pd.DataFrame  # the mean over the replicates
    notes: list[str]

    @property
    def p_value(self) -> float:
        """Of the one overall test."""
        return float(self.table["p_adjusted"].min())

    @property
    def adequate(self) -> bool:
        return self.p_value > self.alpha

    @property
    def target(self) -> pd.Series:
        """The real study's corFloorExp parameters."""
        return self.table["observed"][["k", "a", "b"]].rename(None).rename_axis(None)

    @property
    def failed(self) -> int:
        return len(self.failures)

    @property
    def replicates(self) -> int:
        """Those that were run, the failed ones included."""
        return len(self.simulated) + self.failed

    def plot(self, kind: str = "all") -> Any:
        """A matplotlib figure: "variogram", "correlations", "statistics", or "all" three together."""
        from most_bridge.report.plots_diagnosis import plot_diagnosis

        require_choice("kind", kind, PLOTS)
        return plot_diagnosis(self, kind)

    @property
    def verdict(self) -> str:
        finding = "Adequate: no sign that the model misses" if self.adequate else "Not adequate: the model misses"
        return f"{finding} the data's correlation pattern (overall p = {self.p_value:.3g})."

    def _facts(self) -> list[str]:
        return [self.call, f"{self.replicates} replicates, {self.failed} failed; {self.scores} scores."]

    def _remarks(self) -> list[str]:
        common = Counter(self.failures).most_common(MOST_FAILURES_SHOWN)
        return [*self.notes, *(f"{count} failed and left out: {message}" for message, count in common)]

    def _shown(self) -> pd.DataFrame:
        patterns = {"percentile": "{:.1f}", "z": "{:.1f}", "p_value": "{:.3f}", "p_adjusted": "{:.3f}"}
        shown = pd.DataFrame({name: self.table[name].map(patterns.get(name, "{:.4f}").format) for name in self.table})
        shown[""] = ["*" if p <= self.alpha else "" for p in self.table["p_adjusted"]]
        return shown.rename_axis(None)

    def __repr__(self) -> str:
        lines = [self.verdict, *(f"  {fact}" for fact in self._facts()), "", self._shown().to_string()]
        for heading, items in (("Advice", self.advice), ("Notes", self._remarks())):
            lines += ["", f"{heading}:"] if items else []
            wrapper = textwrap.TextWrapper(100, "  - ", "    ", break_long_words=False, break_on_hyphens=False)
            lines += map(wrapper.fill, items)
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        word, _, finding = self.verdict.partition(": ")
        call, size = self._facts()
        return notebook.block(
            notebook.verdict(word, "good" if self.adequate else "bad", finding.capitalize()),
            notebook.code(call),
            notebook.listed("Advice", self.advice, "ol"),
            notebook.table(self._shown()),
            notebook.listed("", [size, *self._remarks()]),
        )
