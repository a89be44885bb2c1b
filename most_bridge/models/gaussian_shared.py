"""Pieces that the results of gls, lme and the linear transition model share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices
from most_bridge.errors import require_choice
from most_bridge.formula import Factor, Frame
from most_bridge.inference.optimise import Box, Objective, Optimum
from most_bridge.inference.profile import profile_limits
from most_bridge.inference.surface import Surface
from most_bridge.likelihood.gaussian.regression import Regression
from most_bridge.structures.parameters import IDENTITY

_RESIDUAL_SPELLINGS = {"raw": "response", "normalised": "normalized"}


def residual_type(name: Any) -> str:
    """R's name for a type of residual."""
    require_choice("type", name, ("response", "pearson", "normalized", *_RESIDUAL_SPELLINGS))
    return _RESIDUAL_SPELLINGS.get(name, name)


def hessian_with_sigma(optimum: Optimum, objective: Objective, x: Array) -> Array | None:
    """The Hessian at `x`, which is the optimum followed by log sigma, from the optimiser's own with sigma profiled out.

    That costs one evaluation. None where the optimiser's forward differences are not accurate enough.
    """
    profiled = optimum.curvature
    if profiled is None or not optimum.measured or len(x) == len(optimum.x) or not (profiled.diagonal() > 1).all():
        return None
    scale = profiled.diagonal() ** -0.5
    if np.linalg.eigvalsh(profiled * scale * scale[:, None])[0] < 0.01:
        return None
    stepped = x.copy()
    stepped[-1] += 0.5
    # The gradient is linear in 1 / sigma^2, so a step of any size gives the derivative exactly.
    column = (objective(stepped)[1] - np.append(optimum.gradient, 0.0)) * (2 / -np.expm1(-1.0))
    hessian = np.outer(column, column / column[-1])
    hessian[:-1, :-1] += profiled
    return hessian


class HeldCoefficient:
    """One coefficient as a further, last working parameter, so that it can be profiled like any other."""

    def __init__(self, regression: Regression, position: int) -> None:
        self.rows, slope = regression.restriction(np.array([position]))
        self.origin, self.slope = regression.least_squares[position], slope[0, 0]

    def natural(self, x: Array) -> Array:
        return self.origin + self.slope * x[-1:]

    def limits(self, objective: Objective, x: Array, box: Box, standard: Array, quantile: float) -> tuple[float, float]:
        start = np.append(x, self.rows @ standard)
        return profile_limits(Surface(objective, start, Box.join(box, 1), self.natural, [IDENTITY]), 0, quantile)


def group_index(factors: Sequence[Factor], rows: Indices, names: Sequence[str]) -> pd.Index:
    """The caller's own labels for the groups that these rows belong to."""
    labels = [factor.values[factor.codes[rows]] for factor in factors]
    return pd.Index(labels[0], name=names[0]) if len(labels) == 1 else pd.MultiIndex.from_arrays(labels, names=names)


def known_groups(known: Sequence[Factor], rows: Indices, new: Frame, expressions: Sequence[Any]) -> Indices:
    """For each new row, which of the groups at `rows` it belongs to, or -1 for a new group or none."""
    found = np.full(len(new), -1)
    if not all(name in new for expression in expressions for name in expression.variables):
        return found
    labelled = np.flatnonzero(new.complete(new.used(*expressions)))
    if len(labelled):
        frame = new.take(labelled)
        codes = [frame.factor(expression).codes_in(factor.levels) for factor, expression in zip(known, expressions)]
        fitted = pd.MultiIndex.from_arrays([factor.codes[rows] for factor in known])
        found[labelled] = fitted.get_indexer(pd.MultiIndex.from_arrays(codes))
    return found
