"""What correlation, variance and random-effect structures share: they are immutable records of R's arguments."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import SpecError
from most_bridge.formula import Formula

STEP = 1e-30


class Structure:
    """Its arguments are its attributes, in the order given to `__init__`."""

    def __init__(self, **arguments: Any) -> None:
        self.__dict__.update({name: _plain(value) for name, value in arguments.items()})

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments, without those that are None or False."""
        return {name: value for name, value in vars(self).items() if value is not None and value is not False}

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} is immutable. Make a new one.")

    def __repr__(self) -> str:
        return f"mb.{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.arguments().items())})"

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(repr(self))


def one_sided(text: Any, argument: str, example: str) -> Formula:
    """Parse an argument that must be a one-sided formula."""
    formula = Formula.parse(text) if isinstance(text, str) and "~" in text else None
    if formula is None or formula.response is not None:
        raise SpecError(f'{argument} must be a one-sided formula such as "{example}", not {text!r}.')
    return formula


def numbers(value: Any, argument: str) -> list[float]:
    """An argument that must be one finite number or several."""
    try:
        found = np.asarray(value, dtype=float).ravel()
    except (TypeError, ValueError):
        found = np.array([np.nan])
    if not np.isfinite(found).all():
        raise SpecError(f"{argument} must be finite numbers, not {value!r}.")
    return found.tolist()


def with_jacobian(function: Callable[[Array], Any], x: Array) -> tuple[Any, Array]:
    """`function(x)`, a sequence of numbers, and its exact Jacobian by complex steps."""
    if not len(x):
        return (values := function(x)), np.empty((len(values), 0))
    stepped = np.array([function(point) for point in x + STEP * 1j * np.eye(len(x))])
    return stepped[0].real, stepped.imag.T / STEP


def lower_root(covariance: Array, floor: float = 0.0) -> Array:
    """A Cholesky factor that exists for a singular matrix too, whose eigenvalues are raised to `floor`."""
    if len(covariance) == 1:
        return np.sqrt(np.maximum(covariance, floor))
    values, vectors = np.linalg.eigh(covariance)
    root = np.linalg.qr((vectors * np.sqrt(np.maximum(values, floor))).T, mode="r").T
    return root * np.where(root.diagonal() < 0, -1, 1)


def _plain(value: Any) -> Any:
    """A private copy in built-in types, so that `repr` is valid source and equality is plain."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping) or hasattr(value, "to_dict"):
        return {str(name): _plain(item) for name, item in dict(value).items()}
    return tuple(_plain(item) for item in value) if isinstance(value, list | tuple) else value
