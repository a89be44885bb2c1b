"""The errors that the library raises, and the checks of arguments that raise them."""

import math
from numbers import Integral, Real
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


def require(holds: object, name: str, value: object, wanted: str) -> None:
    if not holds:
        raise SpecError(f"{name} must be {wanted}, not {value!r:.80}.")


def require_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    require(isinstance(value, str) and value in choices, name, value, f"one of {', '.join(map(repr, choices))}")


def require_flags(**flags: object) -> None:
    """Text such as "False" would otherwise count as true."""
    for name, value in flags.items():
        is_scalar = isinstance(value, Real) or type(value).__name__ == "bool"  # NumPy's is no Real
        require(is_scalar and value in (True, False), name, value, "True or False")


def require_names(**names: object) -> None:
    for name, value in names.items():
        require(isinstance(value, str), name, value, "the name of a column")


def require_count(name: str, value: Any, least: int = 1, most: float = math.inf) -> None:
    holds = is_number(value) and isinstance(value, Integral) and least <= int(value) <= most
    require(holds, name, value, f"a whole number {_span(least, most)}")


def require_number(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> None:
    holds = is_number(value) and least <= value <= most and abs(value) < 1e308
    require(holds, name, value, "one finite number" if least == -math.inf else f"a number {_span(least, most)}")


def require_share(name: str, value: Any, example: float = 0.95) -> None:
    require(is_number(value) and 0 < value < 1, name, value, f"between 0 and 1, such as {example}")


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _span(least: float, most: float) -> str:
    return f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
