"""`most-bridge demo`."""

import dataclasses
import math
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
from most_bridge.errors import RUnavailableError
from most_bridge.harness import Check, check_golden, time_fit, validate


@dataclass(frozen=True)
class Example:
    name: str
    title: str
    fit: Callable[[], Any]

    @property
    def golden(self) -> Path:
        """R's results, which `python -m validation.record demo-` writes."""
        return Path(__file__).parent / "stored" / f"{self.name}.json"


def _floor_exp() -> Any:
    visits = mb.transitions(mb.datasets.load("trial"), y="y", subject="id", time="time")
    return mb.gls("y ~ y0 + tx * time", visits, correlation=mb.corFloorExp(form="~ time | id"))


def _linear_most() -> Any:
    return mb.most("y ~ yprev + time + tx", mb.datasets.load("trial"), subject="id", time="time", family="gaussian")


def _ordinal_most() -> Any:
    trial = mb.datasets.load("ordinal_trial")
    return mb.most("y ~ yprev + time + tx", trial, subject="id", time="time", absorbing=[5])


EXAMPLES = (
    Example("demo-floor-exp", "Correlation that decays to a floor", _floor_exp),
    Example("demo-linear-most", "Linear MOST model", _linear_most),
    Example("demo-ordinal-most", "Ordinal MOST model, with death", _ordinal_most),
)


def run_demo() -> bool:
    """Whether R agrees on every example."""
    console = Console(markup=False, highlight=False, emoji=False)
    checks = []
    for example in EXAMPLES:
        progress(f"Fitting and checking: {example.title}")
        checks.append(_checked(example))
        _print_estimates(console, example, checks[-1])
    _print_overview(console, checks)
    return all(checks)


def _checked(example: Example) -> Check:
    fit = example.fit()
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
