"""Pieces that the results of gls, lme and the linear transition model share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices
from most_bridge.errors import require_choice
from most_bridge.formula import Design, Factor, Frame
from most_bridge.inference.optimise import Optimum
from most_bridge.likelihood.gaussian.absorb import FEWEST_LEVELS, NestingFactor
from most_bridge.likelihood.gaussian.regression import Regression

_RESIDUAL_SPELLINGS = {"raw": "response", "normalised": "normalized"}


def residual_type(name: Any) -> str:
    """R's name for a type of residual."""
    require_choice("type", name, ("response", "pearson", "normalized", *_RESIDUAL_SPELLINGS))
    return _RESIDUAL_SPELLINGS.get(name, name)


def hessian_with_sigma(optimum: Optimum, rows: int) -> Array | None:
    """The Hessian in the parameters and then log sigma, from the optimiser's own with sigma profiled out.

    `rows` are those that the likelihood counts. None where the optimiser's forward differences are not accurate enough.
    """
    profiled = optimum.curvature
    if profiled is None or optimum.slopes is None or not optimum.measured or not (profiled.diagonal() > 1).all():
        return None
    scale = profiled.diagonal() ** -0.5
    if np.linalg.eigvalsh(profiled * scale * scale[:, None])[0] < 0.01:
        return None
    # The curvature in log sigma is 2 `rows` everywhere along its profile.
    across = np.append(-optimum.slopes[:, -1], 1.0)
    hessian = np.outer(across, 2 * rows * across)
    hessian[:-1, :-1] += profiled
    return hessian


def nesting_factor(
    design: Design, frame: Frame, exog: Array, outcome: Array, regression: Regression, starts: Indices, outer: Indices
) -> NestingFactor | None:
    """The factor worth absorbing, if any. `outer` gives each row's outermost group, and `starts` each block's row."""
    if regression.size < FEWEST_LEVELS or len(starts) < FEWEST_LEVELS:
        return None
    widths = np.bincount(design.assign)
    for term in np.flatnonzero(widths >= FEWEST_LEVELS - 1)[np.argsort(-widths[widths >= FEWEST_LEVELS - 1])]:
        codes = design.grouping_of(term, frame)
        if codes is not None and not ((codes[1:] != codes[:-1]) & (outer[1:] == outer[:-1])).any():
            others = exog[:, (design.assign != term) & (design.assign > 0)]
            return NestingFactor(regression, others, outcome, codes, starts)
    return None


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
        codes = [frame.factor(expression).groups_in(factor) for factor, expression in zip(known, expressions)]
        fitted = pd.MultiIndex.from_arrays([factor.codes[rows] for factor in known])
        found[labelled] = fitted.get_indexer(pd.MultiIndex.from_arrays(codes))
    return found
