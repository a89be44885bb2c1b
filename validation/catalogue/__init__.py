"""The case catalogue: every module of this package lists its fits in `CASES`.

A case drives the live comparison with R, its golden and the tests of both.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

GOLDENS = Path(__file__).resolve().parents[1] / "goldens"


@dataclass(frozen=True)
class Case:
    """`fit` makes the native fit. `verdict` is the one expected, and `loglik` a figure known from elsewhere.

    Where rounding decides whether R's own fit converges, `verdict` lists the choices, as in "match|r_failed".
    """

    name: str
    fit: Callable[[], Any]
    verdict: str = "match"
    loglik: str | None = None  # as published: it must hold to its last digit

    def expects(self, verdict: str) -> bool:
        return verdict in self.verdict.split("|")

    @property
    def golden(self) -> Path:
        return GOLDENS / f"{self.name}.json"


@functools.cache
def cases() -> dict[str, Case]:
    """Every case, by name."""
    found: dict[str, Case] = {}
    for module in pkgutil.iter_modules(__path__):
        for case in getattr(importlib.import_module(f"{__name__}.{module.name}"), "CASES", ()):
            if found.setdefault(case.name, case) is not case:
                raise ValueError(f"Two cases are named {case.name}.")
    return found
