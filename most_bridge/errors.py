"""The errors that the library raises."""

from collections.abc import Hashable
from typing import Any


class MostBridgeError(Exception):
    """Base of every error the library raises."""


class FormulaError(MostBridgeError, ValueError):
    """A formula cannot be read or evaluated."""


class DataError(MostBridgeError, ValueError):
    """The table or file cannot support the model."""


class SpecError(MostBridgeError, ValueError):
    """An argument does not describe a model or a request that makes sense."""


class LimitError(MostBridgeError):
    """The input is past a stated limit."""


class ConvergenceError(MostBridgeError):
    """No maximum was found. `fit`, when set, is the last iterate, with `converged` false."""

    def __init__(self, message: str, fit: Any = None) -> None:
        super().__init__(message)
        self.fit = fit


class RError(MostBridgeError):
    """R raised an error, crashed or ran out of time."""


class RUnavailableError(RError):
    """R, rpy2 or an R package is not installed."""


def refuse_past(limit: float, size: float, what: str, remedy: str) -> None:
    """Raise before anything of this size is allocated."""
    if size > limit:
        shown = f"{size:,.0f}" if size < 1e18 else "over 1e18"
        raise LimitError(f"{what} is {shown}, past the limit of {limit:,.0f}. {remedy}")


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise SpecError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r:.80}.")


def require_flags(**flags: object) -> None:
    """Text such as "False" would otherwise count as true."""
    for name, value in flags.items():
        if not isinstance(value, Hashable) or value not in (True, False):
            raise SpecError(f"{name} must be True or False, not {value!r:.60}.")
