"""nlme's variance functions."""

from collections.abc import Sequence
from string import ascii_uppercase
from typing import Any

import numpy as np

from most_bridge.arrays import Array
from most_bridge.errors import SpecError
from most_bridge.formula import Formula
from most_bridge.structures.base import one_sided
from most_bridge.structures.parameters import Positive, Real
from most_bridge.structures.variance import Variance


class _OneParameter(Variance):
    def __init__(self, value: Any = None, form: str = "~ fitted(.)", fixed: Any = None) -> None:
        if isinstance(value, str):
            raise SpecError(f'The first argument is the starting value. Write {type(self).__name__}(form="{value}").')
        super().__init__(value=value, form=one_sided(form, "form", "~ time | arm").text, fixed=fixed)


class varFixed(Variance):
    """A variance proportional to a known covariate: sd = sigma sqrt(|v|)."""

    value: str

    def __init__(self, value: str) -> None:
        formula = one_sided(value, "The argument of varFixed", "~ 1 / n")
        super().__init__(value=formula.text)

    @property
    def formula(self) -> Formula:
        return Formula.parse(self.value)

    def log_sd(self, v: Array, *values: Array) -> tuple[Array, Sequence[Any]]:
        return np.log(np.abs(v)) / 2, ()

    def settings(self) -> tuple[list[Any], list[Any]]:
        return [], []

    def start(self, unit: float) -> list[float]:
        return []

    def check(self, v: Array, text: str) -> None:
        self._refuse(v == 0, text, "0")


class varIdent(_OneParameter):
    """A standard deviation for each stratum, as a multiple of the first stratum's."""

    parameters = (Positive("ratio"),)
    by_stratum_only = True

    def __init__(self, value: Any = None, form: str = "~ 1", fixed: Any = None) -> None:
        super().__init__(value, form, fixed)

    def log_sd(self, v: Array, *values: Array) -> tuple[Array, Sequence[Any]]:
        return np.log(values[0]), (1 / values[0],)

    def start(self, unit: float) -> list[float]:
        return [1.0]


class varPower(_OneParameter):
    """sd = sigma |v|^power."""

    parameters = (Real("power"),)

    def log_sd(self, v: Array, *values: Array) -> tuple[Array, Sequence[Any]]:
        logs = np.log(np.abs(v))
        return values[0] * logs, (logs,)

    def other_starts(self, unit: float) -> list[list[float]]:
        return [[1.5], [-1.5]]

    def check(self, v: Array, text: str) -> None:
        self._refuse(v == 0, text, "0")


class varExp(_OneParameter):
    """sd = sigma exp(expon v)."""

    parameters = (Real("expon"),)

    def log_sd(self, v: Array, *values: Array) -> tuple[Array, Sequence[Any]]:
        return values[0] * v, (v,)

    def other_starts(self, unit: float) -> list[list[float]]:
        return [[0.7], [-0.7]]

    def scaled(self, values: list[Array], size: float, sign: int) -> list[Array]:
        return [values[0] / size**sign]

    def size(self, v: Array) -> float:
        return float(v.std())


class _TwoParameters(Variance):
    log_linear = False

    def __init__(self, form: str, fixed: Any, **values: Any) -> None:
        if fixed is not None and not (isinstance(fixed, dict) and fixed.keys() <= values.keys()):
            raise SpecError(f"fixed must be a dict with the keys {' or '.join(values)}, not {fixed!r}.")
        super().__init__(**values, form=one_sided(form, "form", "~ time | arm").text, fixed=fixed)

    def settings(self) -> tuple[list[Any], list[Any]]:
        names = [parameter.name for parameter in self.parameters]
        return [self.__dict__[name] for name in names], [(self.fixed or {}).get(name) for name in names]


class varConstPower(_TwoParameters):
    """sd = sigma (const + |v|^power)."""

    parameters = (Positive("const"), Real("power"))

    def __init__(self, const: Any = None, power: Any = None, form: str = "~ fitted(.)", fixed: Any = None) -> None:
        super().__init__(form, fixed, const=const, power=power)

    def log_sd(self, v: Array, *values: Array) -> tuple[Array, Sequence[Any]]:
        powers = np.abs(v) ** values[1]
        total = values[0] + powers
        return np.log(total), (1 / total, powers * np.log(np.abs(v) + (v == 0)) / total)

    def scaled(self, values: list[Array], size: float, sign: int) -> list[Array]:
        return [values[0] * size ** (sign * values[1]), values[1]]

    def start(self, unit: float) -> list[float]:
        return [1.0, 0.5]

    def other_starts(self, unit: float) -> list[list[float]]:
        return [[1.0, -0.5], [0.05, 0.0], [20.0, 4.0], [200.0, -4.0]]


class varConstProp(_TwoParameters):
    """sd = sigma sqrt(const^2 + prop^2 v^2). Fit it with sigma=1, or one of the three is not identified."""

    parameters = (Positive("const"), Real("prop"))
    signless = ("prop",)

    def __init__(self, const: Any = None, prop: Any = None, form: str = "~ fitted(.)", fixed: Any = None) -> None:
        super().__init__(form, fixed, const=const, prop=prop)

    def log_sd(self, v: Array, *values: Array) -> tuple[Array, Sequence[Any]]:
        total = values[0] ** 2 + (values[1] * v) ** 2
        return np.log(total) / 2, (values[0] / total, values[1] * v**2 / total)

    def scaled(self, values: list[Array], size: float, sign: int) -> list[Array]:
        # Only the size of prop matters, so it is reported positive.
        return [values[0], values[1] * np.where(values[1].real < 0, -1, 1) / size**sign]

    def start(self, unit: float) -> list[float]:
        return [0.7 * unit, 0.7 * unit]

    def other_starts(self, unit: float) -> list[list[float]]:
        return [[unit, 0.1 * unit], [0.1 * unit, unit]]


class varComb(Variance):
    """The product of several variance functions."""

    functions: tuple[Variance, ...]
    prefixes = tuple(f"{letter}." for letter in ascii_uppercase)

    def __init__(self, *functions: Variance) -> None:
        if not 0 < len(functions) <= 26 or not all(isinstance(function, Variance) for function in functions):
            raise SpecError("varComb takes variance functions, such as varComb(varIdent(...), varPower(...)).")
        super().__init__(functions=[part for function in functions for part in function.parts])

    @property
    def parts(self) -> tuple[Variance, ...]:
        return self.functions

    def __repr__(self) -> str:
        return f"mb.varComb({', '.join(map(repr, self.functions))})"
