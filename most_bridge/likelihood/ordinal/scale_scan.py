"""Where the likelihood peaks in the size of the random effect, with all the loading's scales equal.

A lag and a random effect explain the same persistence, so the likelihood often has one peak at a small SD and another
at a large one. One peak is climbed first. Then the SD is doubled, and halved, until the likelihood is hopelessly low.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from most_bridge.arrays import Array
from most_bridge.inference.loading_search import NEGLIGIBLE_SCALE
from most_bridge.inference.optimise import Optimum
from most_bridge.likelihood.ordinal.marginal import MarginalEvaluation, MarginalLikelihood
from most_bridge.likelihood.ordinal.settling import Settler
from most_bridge.likelihood.ordinal.stand_in import StandIn, can_stand_in

# The range that is scanned. Below it the profile is a parabola, unless subjects are long.
SMALLEST, LARGEST = 0.3, 18.0
# For each subject. Only a strong lag has made deeper valleys between peaks, and the search looks past those itself.
DEEPEST_VALLEY = 0.05
# A subject is long when its rows say as much about its effect as this many readings of the latent outcome would.
LONG = 12.0


class Rung(NamedTuple):
    """The other parameters' optimum at one scale. `climbed` says that the scale was free too."""

    scale: float
    others: Array
    value: float
    rising: bool
    climbed: bool = False


@dataclass(frozen=True)
class ScaleScan:
    """`peaks` has a rung near each peak, best first. `shallow` says that a wide range of scales fits nearly as well."""

    peaks: list[Rung]
    falls_from_zero: bool
    shallow: bool


def scan_scale(settler: Settler, independent: Optimum, alone: bool) -> ScaleScan:
    """The settler's loading has one scale. It is left with the centres and the rule of the peak that it climbed.

    `alone` says that only the peaks matter, and not whether the profile is shallow. Then the scales that the climb rose
    through, and those past a steep fall, are not tried.
    """
    likelihood = settler.likelihood
    zero, hopeless = Rung(0.0, independent.x, independent.value, False), 5 + DEEPEST_VALLEY * len(likelihood.panel)
    rungs, base, follow = [zero], 0.0, np.zeros(len(independent.x))
    start = _moment_start(likelihood, independent.x)
    if start is not None and np.isfinite((peak := settler.rough(start, settler.box)).value):
        base, (curvature, follow) = abs(float(peak.x[-1])), settler.profile_in_scale()
        follow *= np.sign(peak.x[-1])
        rungs.append(Rung(base, peak.x[:-1], peak.value, False, peak.converged))
        # By its curvature, half or twice the scale is already twice as low as hopeless.
        if peak.converged and min(curvature * (base * np.log(2)) ** 2 / 2, zero.value - peak.value) > 2 * hopeless:
            return ScaleScan(rungs[1:], False, False)

    if rungs[-1].climbed and can_stand_in(likelihood) and has_long_subjects(likelihood, settler.last.accepted):
        rungs += _rungs_of_stand_in(likelihood, settler.last.accepted, base)
    else:
        rose = alone and start is not None and rungs[-1].climbed and start[-1] < base
        _add_rungs(rungs, settler, _scales_from(base)[: 1 if rose else 2], follow, hopeless, alone)
    bar = min(rung.value for rung in rungs) + hopeless
    rungs.sort(key=lambda rung: rung.scale)
    first = next(rung for rung in rungs if rung.scale >= SMALLEST)
    shallow = sum(rung.value < bar and rung.scale >= SMALLEST for rung in rungs) >= 3
    rises = first.rising or any(rung.climbed and NEGLIGIBLE_SCALE < rung.scale <= first.scale for rung in rungs)
    return ScaleScan(_peaks(rungs, bar), not rises, shallow)


def _scales_from(base: float) -> tuple[Array, Array]:
    """Doublings and halvings."""
    up, down = max(base, 0.2) * 2.0 ** np.arange(1, 8), base / 2.0 ** np.arange(1, 9)
    return up[up <= LARGEST], down[down >= SMALLEST]


def _add_rungs(
    rungs: list[Rung], settler: Settler, ways: Sequence[Array], follow: Array, hopeless: float, alone: bool
) -> None:
    """Each way from the last of `rungs`, where the other parameters `follow` the scale, until that is hopeless."""

    def bar() -> float:
        return min(rung.value for rung in rungs) + hopeless

    def out_of_reach(x: Array, value: float, decrement: float) -> bool:
        """Even at twice the gain that Newton's method expects."""
        return value - decrement > bar()

    zero, anchor = rungs[0], rungs[-1]
    for scales in ways:
        scanner, last, slope = settler.coarser(10), anchor, follow
        for scale in scales.tolist():
            ahead = last.others + slope * (scale - last.scale)
            start = np.append(ahead if settler.likelihood.rows.is_feasible(ahead) else last.others, scale)
            found = scanner.rough(start, scanner.box.holding(-1, scale), needless=out_of_reach)
            rungs.append(last := Rung(scale, found.x[:-1], found.value, bool(found.gradient[-1] < 0)))
            # A profile that falls steeply does not turn within the next fifth of the scale.
            onward = max(found.gradient[-1], 0.0) * scale / 5 if alone and scale > anchor.scale else 0.0
            if not last.value + onward < bar() and (scale > anchor.scale or zero.value > bar()):
                break
            slope = scanner.profile_in_scale()[1] if np.isfinite(last.value) else slope


def has_long_subjects(likelihood: MarginalLikelihood, found: MarginalEvaluation) -> bool:
    """Whether each subject's own rows place its effect so well that the stand-in holds at any scale."""
    weights = likelihood.loading.weights(likelihood.loading.equal_scales(1.0))
    precisions = likelihood.panel.totals(weights**2 * (found.curvatures[0] + found.curvatures[1]))
    return bool(precisions.min() * likelihood.link.noise**2 > LONG * np.square(weights).max())


def _rungs_of_stand_in(likelihood: MarginalLikelihood, found: MarginalEvaluation, base: float) -> list[Rung]:
    scales, stand_in = (
        np.concatenate(_scales_from(base)),
        StandIn(likelihood, found, likelihood.loading.columns.T[None]),
    )
    values, slopes, _, others = stand_in.evaluate(np.zeros(len(scales), dtype=np.intp), scales[:, None])
    return list(map(Rung, scales.tolist(), others, values.tolist(), (slopes[:, 0] < 0).tolist()))


def _moment_start(likelihood: MarginalLikelihood, independent: Array) -> Array | None:
    """From the covariance of each subject's scores without the effect; None if that is not positive."""
    point = likelihood.point(np.append(independent, 1.0))
    if point is None:
        return None
    terms, weight = likelihood.terms_at(point, np.zeros(1)), point.weight
    slope, curvature = terms.upper_slope + terms.lower_slope, terms.upper_curvature + terms.lower_curvature
    seen, expected = (
        np.square(likelihood.panel.totals(each)).sum() - each @ each for each in (weight * slope, weight**2 * curvature)
    )
    if not (seen > 0 and expected > 0):
        return None
    noise = likelihood.link.noise**2
    # Without the effect, every parameter is shrunk by the root of the share of the variance that is left to noise.
    share = min(seen / expected / noise, 0.85)
    return np.append(independent, np.sqrt(share * noise)) / np.sqrt(1 - share)


def _peaks(rungs: list[Rung], bar: float) -> list[Rung]:
    """A peak lies past each rung that is the last to rise, or before one that falls but is above its predecessor."""
    rungs = [*rungs, Rung(np.inf, np.empty(0), np.inf, False)]
    chosen = {min(range(1, len(rungs)), key=lambda at: rungs[at].value)}
    for at, (low, high) in enumerate(zip(rungs, rungs[1:])):  # noqa: RUF007
        if high.climbed:
            near = at + 1
        elif not high.rising and (at == 0 or low.rising or high.value < low.value):
            near = at if at and low.value < high.value and not low.climbed else at + 1
        else:
            continue
        if rungs[near].value < bar:
            chosen.add(near)
    return sorted((rungs[at] for at in chosen), key=lambda rung: rung.value)
