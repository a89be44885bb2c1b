"""`glmm`: counts, binary and Gaussian outcomes with random effects and a correlated latent process."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from most_bridge.errors import SpecError, require_choice
from most_bridge.likelihood.latent.search import FALSE_PEAK
from most_bridge.models.glmm.fit import LaplaceFit
from most_bridge.models.spec import Spec, model_formula
from most_bridge.structures.base import numbers
from most_bridge.structures.correlation import Correlation
from most_bridge.structures.random import RandomStructure, random_levels

FAMILIES = ("poisson", "negative_binomial", "binomial", "gaussian")
RARE_EVENTS = (
    "Sum the outcome over longer periods, or leave out the correlation. For a binary outcome, orm and most integrate "
    "a random effect accurately, and most models serial dependence through the previous state."
)


@dataclass(frozen=True)
class GlmmSpec(Spec):
    formula: str
    family: str
    random: dict[str, RandomStructure] | None = None
    correlation: Correlation | None = None
    method: str = "Laplace"
    theta: float | None = None
    contrasts: Any = None
    functions: Mapping[str, Any] | None = None

    @property
    def model(self) -> str:
        return "glmm"

    @property
    def reference(self) -> str:
        return "glmm"


def glmm(
    formula: str,
    data: Any,
    *,
    family: str,
    random: Any = None,
    correlation: Correlation | None = None,
    method: str = "Laplace",
    theta: float | None = None,
    contrasts: Any = None,
    functions: Mapping[str, Any] | None = None,
) -> Any:
    """Fit g(E y) = X beta + Z b + e, where e is a latent Gaussian process with the given `correlation`.

    `family` is "poisson" or "negative_binomial" (log link), "binomial" (logit link; the outcome is binary or
    `cbind(successes, failures)`) or "gaussian". Offsets go in the formula, as `offset(log(days))`. `theta` holds the
    negative binomial's size. The other arguments are those of `lme`.

    `method="PQL"` reproduces MASS::glmmPQL instead. It has no likelihood and no latent process: its correlation is
    that of the working residuals.
    """
    require_choice("family", family, FAMILIES)
    require_choice("method", method, ("Laplace", "PQL"))
    if theta is not None:
        if family != "negative_binomial":
            raise SpecError(f'theta belongs to family="negative_binomial", not to "{family}".')
        if len(given := numbers(theta, "theta")) != 1 or not 1e-6 < given[0] < 1e15:
            raise SpecError(f"theta must be one number between 1e-6 and 1e15, not {theta!r}.")
        theta = given[0]
    parsed, levels = model_formula(formula), None if random is None else random_levels(random)
    spec = GlmmSpec(parsed.text, family, levels, correlation, method, theta, contrasts, functions)
    if method == "PQL":
        from most_bridge.models.glmm.pql import PqlFit

        return PqlFit(spec, parsed, data).require_convergence('Simplify the model, or use method="Laplace".')
    fit = LaplaceFit(spec, parsed, data)
    if fit.optimum.message == FALSE_PEAK:
        return fit.require_convergence(RARE_EVENTS)
    return fit.require_convergence("Simplify the random effects or the correlation.")
