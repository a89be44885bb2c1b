"""`most-bridge demo`."""

import dataclasses
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Column, Table

import most_bridge as mb
from most_bridge.bridge import r_available
from most_bridge.cli.fitting import progress
from most_bridge.cli.model_file import FORMAT, ModelFile
from most_bridge.errors import MostBridgeError, RUnavailableError
from most_bridge.files import write_atomically
from most_bridge.harness import Check, check_golden, time_fit, validate
from most_bridge.report.html import Entry, write_report

TITLE = "most-bridge demo: three models of two simulated trials"
REPORT = "report.html"


@dataclass(frozen=True)
class Example:
    """`model` is the text of a model file, and `data` the name of a table in `TABLES`."""

    name: str
    title: str
    data: str
    model: str
    by: str | None = None

    @property
    def golden(self) -> Path:
        """R's results, which `python -m validation.record demo-` writes."""
        return Path(__file__).parent / "stored" / f"{self.name}.json"

    @property
    def file(self) -> str:
        return f"{self.name.removeprefix('demo-')}.toml"

    @property
    def command(self) -> str:
        arms = "" if self.by is None else f" --by {self.by}"
        return f"most-bridge fit {self.file} {self.data}.csv --report {Path(self.file).stem}.html{arms}"

    def fit(self) -> Any:
        return ModelFile.parse(self.model).fit(TABLES[self.data]())


TABLES: dict[str, Callable[[], Any]] = {
    "trial": lambda: mb.datasets.load("trial"),
    "trial_follow_up": lambda: mb.transitions(mb.datasets.load("trial"), y="y", subject="id", time="time"),
    "ordinal_trial": lambda: mb.datasets.load("ordinal_trial"),
}
_FLOOR_EXP = 'model = "gls"\nformula = "y ~ y0 + tx * time"\ncorrelation = "corFloorExp(form = ~ time | id)"\n'
_MOST = 'model = "most"\nformula = "y ~ yprev + time + tx"\nsubject = "id"\ntime = "time"\n'
EXAMPLES = (
    Example("demo-floor-exp", "Correlation that decays to a floor", "trial_follow_up", _FLOOR_EXP),
    Example("demo-linear-most", "Linear MOST model", "trial", _MOST + 'family = "gaussian"\n'),
    Example("demo-ordinal-most", "Ordinal MOST model, with death", "ordinal_trial", _MOST + "absorbing = [5]\n", "tx"),
)


def run_demo(out: Path | None = None, *, overwrite: bool = False) -> bool:
    """Whether R agrees on every example."""
    console = Console(markup=False, highlight=False, emoji=False)
    if out is not None:
        _write_inputs(out, overwrite)
    entries, checks = [], []
    for example in EXAMPLES:
        progress(f"Fitting and checking: {example.title}")
        fit = example.fit()
        checks.append(_checked(example, fit))
        entries.append(Entry(example.title, fit, checks[-1], by=example.by))
        _print_estimates(console, example, checks[-1])
    _print_overview(console, checks)
    if out is not None:
        progress("Diagnosing the transition models, and writing the report")
        write_report(out / REPORT, entries, title=TITLE, details=True)
        console.print(f"\nWrote {out / REPORT}. To fit a model again, in that folder:", soft_wrap=True)
        console.print("\n".join(f"  {example.command}" for example in EXAMPLES), soft_wrap=True)
    return all(checks)


def _write_inputs(out: Path, overwrite: bool) -> None:
    """The files are there to be edited, so only those that are still the demo's own are replaced unasked."""
    texts = {}
    for example in EXAMPLES:
        texts[example.file] = f"# {example.title}\n# {example.command}\nformat = {FORMAT}\n{example.model}"
        texts[f"{example.data}.csv"] = TABLES[example.data]().to_csv(index=False, lineterminator="\n")

    def is_ours(name: str) -> bool:
        try:
            content = (out / name).read_bytes()
        except OSError:
            return not os.path.lexists(out / name)
        return f"<title>{TITLE}</title>".encode() in content if name == REPORT else content == texts[name].encode()

    if not overwrite and (taken := [name for name in (*texts, REPORT) if not is_ours(name)]):
        raise MostBridgeError(
            f"{out} has its own {', '.join(taken)}, and nothing was changed. Choose another folder, or --overwrite."
        )
    for name, text in texts.items():
        write_atomically(out / name, text)


def _checked(example: Example, fit: Any) -> Check:
    if r_available():
        try:
            return validate(fit)
        except RUnavailableError as error:
            progress(str(error))
    return dataclasses.replace(check_golden(fit, example.golden), seconds=time_fit(fit))


def _number(value: float | None, form: str = ".5f") -> str:
    return "" if value is None or math.isnan(value) else format(value, form)


def _table(first: str, *others: str) -> Table:
    return Table(first, *(Column(name, justify="right") for name in others), box=SIMPLE_HEAD)


def _print_estimates(console: Console, example: Example, check: Check) -> None:
    console.rule(example.title, align="left")
    console.print(check.model, soft_wrap=True)
    table = _table("", "Python", "R", "SE Python", "SE R")
    for (_, name), row in check.estimates.iterrows():
        table.add_row(name, *map(_number, row[["python", "r", "python_se", "r_se"]]))
    table.add_row("log-likelihood", _number(check.ours.loglik), _number(check.reference.optimum.loglik))
    console.print(table)
    console.print(f"{check.verdict}: {check.reason}\n", style="green" if check.ok else "bold red", soft_wrap=True)


def _print_overview(console: Console, checks: list[Check]) -> None:
    table = _table("model", "verdict", "Python, s", "R, s")
    for example, check in zip(EXAMPLES, checks):
        r_time = _number(check.r_seconds, ".3g") + " (stored)" * check.stored
        table.add_row(example.title, check.verdict, _number(check.seconds, ".2g"), r_time)
    console.print(table)
    for stored, source in ((False, "Checked live with"), (True, "Compared with the stored results of")):
        versions = {
            name: v for check in checks if check.stored == stored for name, v in check.reference.versions.items()
        }
        if versions:
            console.print(f"{source} {', '.join(f'{name} {v}' for name, v in versions.items())}.", soft_wrap=True)
    if any(check.stored for check in checks):
        console.print(
            "R or one of its packages was not found. `most-bridge doctor` says how to get it.", soft_wrap=True
        )
