"""What the Laplace and PQL fits share: the rows, design and outcome, and the scales of a prediction."""

from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array
from most_bridge.errors import DataError, require_choice
from most_bridge.formula import Design, Factor, Formula, Frame
from most_bridge.likelihood.latent.families import SATURATED, Binomial, Gaussian
from most_bridge.likelihood.latent.glm import Predictor
from most_bridge.models.arrangement import arrange
from most_bridge.models.extremes import require_agreement, tamed
from most_bridge.models.fit import Fit
from most_bridge.models.glmm.outcome import formula_for_simulated, parts_of, read_outcome

if TYPE_CHECKING:
    from most_bridge.models.glmm.call import GlmmSpec

# Wild values of very different sizes hide one another.
MOST_TAMINGS = 10
# This many ranges out, a row is predicted as perfectly as at any greater distance, and rounding does no harm.
FURTHEST = 1e6
DESCRIPTIONS = {
    "poisson": "Poisson, log link",
    "negative_binomial": "negative binomial, log link",
    "binomial": "binomial, logit link",
    "gaussian": "Gaussian, identity link",
}


class GlmmFit(Fit):
    """Arrays are in the order of `rows`. A binomial `endog` counts successes; its fitted values are probabilities."""

    spec: "GlmmSpec"

    def __init__(self, spec: "GlmmSpec", formula: Formula, data: Any) -> None:
        assert formula.response is not None
        self.spec, self.formula, self.frame = spec, formula, Frame(data, spec.functions)
        self.arrangement = arranged = arrange(self.frame, [formula], spec.random, spec.correlation)
        self.rows, self.nobs = arranged.rows, len(arranged.rows)
        self.family = read_outcome(spec.family, formula.response, arranged.frame)
        self.design, self.exog = Design.fit(formula, arranged.frame, spec.contrasts)
        self.endog, offset = self.family.y, self.design.offset(arranged.frame)
        self.offset = 0.0 if offset is None else offset
        self.alpha = None if spec.theta is None else 1 / spec.theta
        self.predictor, self._independent = self._fixed_part(formula.response.text)

    def _fixed_part(self, outcome: str) -> tuple[Predictor, Array]:
        """The predictor, on the scale of the rows without wild values, and its `x` without latent variables."""
        family, names, tame, alpha = self.family, self.design.names, self.exog, self.alpha or 0.0
        for _ in range(MOST_TAMINGS):
            predictor = Predictor(family, tame, self.offset, names, outcome)
            x, is_finite = predictor.independent_fit(family, alpha)
            eta = predictor.origin * is_finite + x @ predictor.columns
            # Rows count unless they are predicted perfectly, or would be in the end.
            counted = np.abs(eta) < (SATURATED if is_finite else 1e-3 * np.abs(eta).max())
            suspects = np.ones(len(names), dtype=bool) if is_finite else predictor.moved_by(x)
            if counted.all() or isinstance(family, Gaussian) or (tamer := tamed(tame, counted, suspects)) is None:
                break
            tame = tamer
        if not is_finite:
            raise DataError(
                f"{outcome} is separated by {', '.join([*compress(names, suspects)][:8])}: some rows are predicted "
                "perfectly, as when a level has no events, so a coefficient is infinite. Merge such levels, or remove "
                "the term."
            )
        if tame is self.exog:
            return predictor, x
        excess = self.exog - tame
        ranges = (np.abs(excess) / np.maximum(np.ptp(tame, axis=0), 1e-300)).max(axis=1, keepdims=True)
        predictor.extend(x, excess / np.maximum(ranges / FURTHEST, 1))
        with np.errstate(all="ignore"):
            loss = family.loglik_and_skew(eta, alpha)[0] - family.loglik_and_skew(predictor.origin, alpha)[0]
        require_agreement(loss, self.exog, tame, names, self.arrangement.frame.index)
        return predictor, np.zeros(len(x))

    def _linear(self, level: int | None) -> Array:
        """The fitted predictor."""
        raise NotImplementedError

    def _residual_scale(self) -> tuple[float, float]:
        """The negative binomial's 1 / theta, and the factor on the family's standard deviation."""
        raise NotImplementedError

    def fitted(self, level: int | None = None) -> pd.Series:
        """Expected outcomes, given the predicted latent variables up to `level`."""
        return self._by_row(self.family.mean(self._linear(level)), "fitted")

    def residuals(self, type: str = "response", level: int | None = None) -> pd.Series:
        """Outcomes (for the binomial, proportions) less fitted values, raw or over their standard deviation."""
        require_choice("type", type, ("response", "pearson"))
        eta, (alpha, factor) = self._linear(level), self._residual_scale()
        if type == "response":
            observed = self.endog / self.family.trials if isinstance(self.family, Binomial) else self.endog
            return self._by_row(observed - self.family.mean(eta), "residual")
        score, information = self.family.score_and_information(eta, alpha)
        spread = np.sqrt(information) * factor
        return self._by_row(np.divide(score, spread, out=np.zeros(self.nobs), where=spread > 0), "residual")

    def refit(self, simulated: Any) -> Any:
        """Fit the same model to a table from `simulate`."""
        return self.spec.fit(simulated, formula=formula_for_simulated(self.formula, simulated))

    @property
    def _outcome_notes(self) -> list[str]:
        """Levels sort as text, so "control" and not "case" is the success."""
        response, frame = self.formula.response, self.arrangement.frame
        assert response is not None
        if isinstance(self.family, Binomial) and len(parts_of(response)) == 1:
            outcome = frame.evaluate(response)
            if isinstance(outcome, Factor) and outcome.kind != "logical":
                return [f"{response.text} = {outcome.levels[-1]!r} counts as a success."]
        return []

    @property
    def _facts(self) -> dict[str, str]:
        groupings = {each.name: each for each in [*self.arrangement.groupings, self.arrangement.blocks] if each}
        groups = ", ".join(f"{each.count} {name}" for name, each in groupings.items())
        return {"Family": DESCRIPTIONS[self.spec.family]} | ({"Groups": groups} if groups else {})
