"""Subject-wise continuous-time dynamics."""

from dataclasses import dataclass
from typing import Any

from most_bridge.errors import (
    SpecError,
    is_number,
    refuse_past,
    require,
    require_choice,
    require_count,
    require_flags,
    require_names,
)
from most_bridge.formula import Formula, Frame
from most_bridge.formula.expression import Name, Number
from most_bridge.likelihood.dynamics.empirical_bayes import Pooling
from most_bridge.models.dynamics.fit import DynamicsFit
from most_bridge.models.dynamics.methods import EmpiricalBayesFit, JointFit
from most_bridge.models.dynamics.panel import Panel
from most_bridge.models.spec import Spec

MOST_PASSES = 1000
MOST_ROWS = 10_000_000
MOST_JOINT_ROWS = 1_000_000


@dataclass(frozen=True)
class DynamicsSpec(Spec):
    formula: str
    subject: str
    time: str
    method: str = "empirical_bayes"
    passes: int = 2
    robust: bool = True
    outliers: str = "winsorise"
    quantiles: tuple[float, float] = (0.025, 0.975)
    mads: float = 6.0

    @property
    def model(self) -> str:
        return "dynamics"

    @property
    def reference(self) -> str:
        return "dynamics"

    @property
    def pooling(self) -> Pooling:
        return Pooling(self.robust, self.quantiles, self.mads, self.outliers == "remove")


def dynamics(
    formula: str,
    data: Any,
    *,
    subject: str,
    time: str,
    method: str = "empirical_bayes",
    passes: int = 2,
    robust: bool = True,
    outliers: str = "winsorise",
    quantiles: tuple[float, float] = (0.025, 0.975),
    mads: float = 6.0,
) -> DynamicsFit:
    """Fit each subject's own continuous-time process, seen with measurement error at any times.

        d eta = drift eta dt + diffusion dW,    eta(first visit) = t0_mean,    y = eta + mean + N(0, error^2)

    `formula` is the outcome: "y", "log(y)" or "y ~ 1". All but `error` vary by subject.

    `method="empirical_bayes"` fits each subject under a weak prior, and then, for each further one of `passes`, under
    a prior made from the last estimates. With `robust`, that prior takes their median and MAD, after values outside
    the `quantiles` or more than `mads` MADs from the median are winsorised or, with `outliers="remove"`, removed.
    `method="joint"` estimates the mean and full covariance of the raw values by maximum likelihood.
    """
    require_choice("method", method, ("empirical_bayes", "joint"))
    require_choice("outliers", outliers, ("winsorise", "remove"))
    require_names(subject=subject, time=time)
    require_count("passes", passes)
    refuse_past(MOST_PASSES, passes, "passes", 'The prior settles long before that; or use method="joint".')
    require_flags(robust=robust)
    require(is_number(mads) and mads >= 2, "mads", mads, "a number of at least 2, or inf for no such bound")
    frame = Frame(data)
    if method == "joint":
        refuse_past(MOST_JOINT_ROWS, len(frame), "The number of rows", 'Use method="empirical_bayes".')
    refuse_past(MOST_ROWS, len(frame), "The number of rows", "Fit a sample of the subjects.")
    parsed = _outcome(formula, frame)
    frame = frame.select(frame.used(parsed, subject, time))
    if len({subject, time, *parsed.variables}) < 2 + len(parsed.variables):
        raise SpecError(
            f"The outcome, subject and time must be different columns, not {formula}, {subject} and {time}."
        )
    spec = DynamicsSpec(
        parsed.text, subject, time, method, int(passes), bool(robust), outliers, _quantiles(quantiles), float(mads)
    )
    if method == "empirical_bayes":
        fit = EmpiricalBayesFit(spec, frame, Panel.build(frame, parsed, subject, time))
        return fit.require_convergence("Check the outcome and the times for impossible values.")
    unused = [name for name in spec.arguments() if name not in ("formula", "subject", "time", "method")]
    if unused:
        raise SpecError(f'method="joint" has no passes and no robust prior. Leave out {", ".join(unused)}.')
    joint = JointFit(spec, frame, Panel.build(frame, parsed, subject, time))
    return joint.require_convergence(joint.remedy)


def _outcome(formula: Any, frame: Frame) -> Formula:
    require(isinstance(formula, str), "formula", formula, 'text, such as "y" or "log(y)"')
    if formula in frame:
        return Formula(Name(formula), Number(1))
    parsed = Formula.parse(formula if "~" in formula else f"{formula} ~ 1")
    if parsed.response is None or parsed.groups or parsed.rhs.text != "1":
        raise SpecError(
            f'dynamics takes an outcome and no covariates, as in "y", not {formula!r}. '
            "To allow for a trend or covariates, fit the residuals of a model that has them."
        )
    return parsed


def _quantiles(quantiles: Any) -> tuple[float, float]:
    try:
        lower, upper = (float(value) for value in quantiles)
    except (TypeError, ValueError):
        lower = upper = 0.5
    if not (0 <= lower <= 0.25 and 0.75 <= upper <= 1):
        raise SpecError(
            f"quantiles must be two shares, at most 0.25 and at least 0.75, such as (0.025, 0.975), not {quantiles!r}."
        )
    return lower, upper
