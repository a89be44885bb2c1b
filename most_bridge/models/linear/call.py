"""`gls` and `lme`: linear models with correlated errors, unequal variances and random effects."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from most_bridge.errors import SpecError, require_choice
from most_bridge.models.linear.fit import LinearFit
from most_bridge.models.spec import Spec, model_formula
from most_bridge.structures.base import numbers
from most_bridge.structures.correlation import Correlation
from most_bridge.structures.random import RandomStructure, random_levels
from most_bridge.structures.unstructured import BoundUnstructured
from most_bridge.structures.variance import Variance
from most_bridge.structures.variance_functions import varFixed


@dataclass(frozen=True)
class LinearSpec(Spec):
    formula: str
    random: dict[str, RandomStructure] | None = None
    correlation: Correlation | None = None
    weights: Variance | None = None
    method: str = "REML"
    sigma: float | None = None
    contrasts: Any = None
    functions: Mapping[str, Any] | None = None

    @property
    def model(self) -> str:
        return "gls" if self.random is None else "lme"

    @property
    def reference(self) -> str:
        return "linear"


def gls(
    formula: str,
    data: Any,
    *,
    correlation: Correlation | None = None,
    weights: Variance | str | None = None,
    method: str = "REML",
    sigma: float | None = None,
    contrasts: Any = None,
    functions: Mapping[str, Any] | None = None,
) -> LinearFit:
    """Fit a linear model by generalised least squares, as nlme's `gls` does.

    `weights` is a variance function, or a formula for `varFixed`. `sigma` holds the residual standard deviation.
    `contrasts` maps factors to R's contrasts, such as {"tx": "contr.sum"}, and `functions` lets formulas use your own
    functions and constants.
    """
    return _fit(formula, data, None, correlation, weights, method, sigma, contrasts, functions)


def lme(
    formula: str,
    data: Any,
    *,
    random: Any,
    correlation: Correlation | None = None,
    weights: Variance | str | None = None,
    method: str = "REML",
    sigma: float | None = None,
    contrasts: Any = None,
    functions: Mapping[str, Any] | None = None,
) -> LinearFit:
    """Fit a linear mixed model, as nlme's `lme` does. The other arguments are those of `gls`.

    `random` is a formula such as "~ time | id" or "~ 1 | site/id", or a dict from each group, outermost first, to a
    formula or a structure such as `pdDiag`.
    """
    return _fit(formula, data, random_levels(random), correlation, weights, method, sigma, contrasts, functions)


def _fit(
    formula: str, data: Any, random: Any, correlation: Any, weights: Any, method: str, sigma: Any, *options: Any
) -> LinearFit:
    require_choice("method", method, ("REML", "ML"))
    if isinstance(weights, str):
        weights = varFixed(weights)
    if weights is not None and not isinstance(weights, Variance):
        raise SpecError('weights must be a variance function, such as mb.varIdent(form="~ 1 | visit") or "~ 1 / n".')
    if sigma is not None and (len(given := numbers(sigma, "sigma")) != 1 or (sigma := given[0]) <= 0):
        raise SpecError(f"sigma must be one positive number, not {sigma!r}.")
    parsed = model_formula(formula)
    spec = LinearSpec(parsed.text, random, correlation, weights, method, sigma, *options)
    fit = LinearFit(spec, parsed, data)
    series, bound = len(fit.problem.arrangement.starts), fit.problem.correlation
    if isinstance(bound, BoundUnstructured) and series <= bound.size:
        remedy = f"{series} subjects are too few for free correlations among {bound.size} visits. Try corAR1."
        return fit.require_convergence(remedy)
    return fit.require_convergence()
