"""Whether the Laplace approximation can be trusted at a point.

Where events are rare it has peaks that the true likelihood lacks, at latent standard deviations many times the true
ones. It takes each row without an event to be certain, when in truth much of the latent variables' range rules it out.
"""

from dataclasses import dataclass

import numpy as np

from most_bridge.arrays import Array
from most_bridge.likelihood.latent.families import Binomial
from most_bridge.likelihood.latent.laplace import leverages
from most_bridge.likelihood.latent.objective import LatentObjective

# Half of a midpoint rule in the asinh of a standardised predictor.
SPACING = 0.1
NODES = np.arange(SPACING / 2, 4, SPACING)
# Errors in log-likelihood for each row with an event. In simulations, sound fits stay below 0.3 and false peaks
# mostly exceed 1.
DOUBTFUL, BROKEN = 0.1, 0.5
LEAST_ERROR = 5.0
# On the logit scale, such a process all but decides every binary outcome.
LARGEST_BINARY_SD = 10.0


@dataclass(frozen=True)
class Accuracy:
    excess: float  # roughly, by how much the log-likelihood is overstated
    doubtful: bool
    broken: bool


def accuracy(objective: LatentObjective, x: Array) -> Accuracy:
    if objective.gaussian or not objective.signed.any():
        return Accuracy(0.0, False, False)
    family, runaway = objective.laplace.family, False
    events = np.count_nonzero(family.y)
    if isinstance(family, Binomial):
        events = min(events, np.count_nonzero(family.failures))
        runaway = family.binary and bool((np.abs(np.sinh(x[objective.sd_span])) > LARGEST_BINARY_SD).any())
    with np.errstate(all="ignore"):
        excess = _excess(objective, x)
    doubtful, broken = (bool(excess > max(share * events, LEAST_ERROR)) for share in (DOUBTFUL, BROKEN))
    return Accuracy(excess, doubtful, broken or runaway)


def _excess(objective: LatentObjective, x: Array) -> float:
    """One row at a time gets its true likelihood in place of the Gaussian one, and is integrated by quadrature."""
    laplace, found, dispersion = objective.laplace, objective.evaluate(x), objective.point(x)[0].dispersion
    eta, noise, _ = laplace.linearised(found.eta, dispersion)
    leverage = np.clip(leverages(found.system, found.system.through_effects(), noise), 0, 1)
    if np.mean(leverage * noise) < 1:
        return 0.0  # Predictors known this well leave no room for a false peak.
    sd, mass = np.sqrt(leverage * noise), np.zeros(len(eta))

    def slope_at(place: float) -> Array:
        return laplace.family.score_and_weight(np.minimum(eta + sd * place, 300.0), dispersion)[0] - found.scores

    for side in (-1, 1):
        last, fall, slope = 0.0, np.zeros(len(eta)), np.zeros(len(eta))
        for place in side * np.sinh(NODES):
            # The row's log-likelihood less its tangent, from its scores by Simpson's rule.
            end = slope_at(place)
            fall += (slope + 4 * slope_at((last + place) / 2) + end) * sd * (place - last) / 6
            mass += np.exp(fall - (1 - leverage) * place**2 / 2) * np.hypot(1, place)
            last, slope = place, end
    return -float(np.log(mass * SPACING / np.sqrt(2 * np.pi))[sd > 0].sum())
