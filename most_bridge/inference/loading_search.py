"""The global search over a loading, shared by the linear and the ordinal transition models.

The profile in `rho` often has several peaks, or peaks at an end, and each `rho` may have one peak for each sign of the
late scale. So every sign is followed along a scan of `rho`, and the promising peaks are then polished.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from most_bridge.arrays import Array, Mask
from most_bridge.inference.optimise import Box, Objective, Optimum, best_of, settle
from most_bridge.structures.loading import DecayLoading, Loading

# solve(start, box, previous, rough): minimise over the model's working parameters, of which the loading's come last.
# `previous` is a neighbouring optimum or None, for a warm start. A rough solve needs the value to about 0.01 only.
Solve = Callable[[Array, Box, Optimum | None, bool], Optimum]

# A rough peak this far below the best one cannot overtake it when polished.
HOPELESS = 1.5
NEGLIGIBLE_SCALE = 0.05


@dataclass(frozen=True)
class LoadingSearch:
    """The best optimum, and for `decay` the scan: `rho` and the rough minimum of the objective at each."""

    optimum: Optimum
    rho: Array
    values: Array


def search_loading(loading: Loading, solve: Solve, others: Array, box: Box, scale: float = 0.7) -> LoadingSearch:
    """Search from the starting values `others` of the model's other parameters. `box` covers all parameters."""
    if not isinstance(loading, DecayLoading):
        starts = [np.concatenate([others, scale * direction]) for direction in loading.directions()]
        optima = [solve(start, box, None, False) for start in starts]
        return LoadingSearch(best_of(optima), np.empty(0), np.empty(0))

    rows: list[list[Optimum]] = []
    for working in loading.scan():
        held = box.holding(-1, working)
        if rows:
            leader, rival = rows[-1]
            first = solve(_restart(leader.x, working, scale), held, leader, True)
        else:
            first = rival = leader = solve(np.concatenate([others, [scale, scale, working]]), held, None, True)
        # Where both signs led to one peak last time, look for a second one afresh.
        start = first.x * np.append(np.ones(len(others) + 1), [-1, 1]) if same_peak(leader, rival) else rival.x
        second = solve(_restart(start, working, scale), held, rival, True)
        rows.append(sorted([first, second], key=lambda optimum: optimum.value))
    found, scan = polish_scan(loading, solve, rows, box), loading.scan()
    if found.values[1] < found.values.min() + HOPELESS and found.optimum.x[-1] < scan[1] / 100:
        # With uneven visits the profile can be level at 0 and still peak before the scan's next point.
        beside = solve(np.append(rows[1][0].x[:-1], scan[1] / 2), box, None, False)
        found = replace(found, optimum=best_of([found.optimum, beside]))
    return found


def polish_scan(
    loading: DecayLoading, solve: Solve, rows: list[list[Optimum]], box: Box, error: float = HOPELESS
) -> LoadingSearch:
    """`rows` has, for each of a rising series of `rho`, two or more rough optima, the lowest first.

    Polishing may lower one by `error`, or by what its slope promises before the next `rho`.
    """
    scan, values = np.array([row[0].x[-1] for row in rows]), np.array([row[0].value for row in rows])
    padded = np.concatenate([[np.inf], values, [np.inf]])
    peaks = (values <= padded[:-2] + 0.02) & (values <= padded[2:] + 0.02)
    # On a profile this flat, the roughness of the scan can hide a peak at either end.
    peaks[[0, -1]] |= values[[0, -1]] < values.min() + 0.2
    for at, (low, high) in enumerate(pairwise(row[0] for row in rows)):
        # Where the values and both slopes agree on the way down, the peak is further on.
        rise = high.value - low.value
        if same_peak(low, high) and rise * low.gradient[-1] > 0 and rise * high.gradient[-1] > 0:
            peaks[at + int(rise > 0)] = False
    candidates = [row[0] for row, peak in zip(rows, peaks) if peak]
    for row in rows:
        candidates += [each for at, each in enumerate(row) if at and not any(same_peak(one, each) for one in row[:at])]
    candidates += _sweep_back(rows, solve, box)
    values, gaps = np.array([row[0].value for row in rows]), np.diff(scan, prepend=scan[0], append=scan[-1])

    def can_win(each: Optimum) -> bool:
        slope = each.gradient[-1]
        promise = abs(slope) * gaps[np.searchsorted(scan, each.x[-1]) + (slope < 0)]
        return each.value <= values.min() + min(error + promise, HOPELESS)

    hopeful = list(filter(can_win, candidates)) or [rows[values.argmin()][0]]
    optimum = best_of([solve(candidate.x, box, None, False) for candidate in hopeful])
    return LoadingSearch(optimum, np.array([loading.rho(working) for working in scan]), values)


def settle_loading(loading: Loading, objective: Objective, optimum: Optimum) -> tuple[Optimum, Mask]:
    """Put scales that have all but vanished at exactly 0. Also returns the coordinates that are pinned by that."""
    pinned = np.zeros(len(optimum.x), dtype=bool)
    first = len(optimum.x) - loading.size
    scales = slice(first, first + loading.scales)
    if np.abs(optimum.x[scales]).max() < NEGLIGIBLE_SCALE:
        x = optimum.x.copy()
        x[scales] = 0.0
        settled = settle(objective, replace(optimum, x=x), first, 0.0)
        if settled.x is not x:
            pinned[first:] = True
            return settled, pinned
    if loading.has_rho and 0 < optimum.x[-1] < 0.5:
        optimum = settle(objective, optimum, len(optimum.x) - 1, 0.0)
    return optimum, pinned


def loading_notes(loading: Loading, x: Array) -> list[str]:
    """What a reader must know about the loading's working parameters `x`."""
    profile = 'Use intervals(method="profile") for the loading.'
    if not x[: loading.scales].any():
        return [f'sigma_u is 0: the fit equals that of loading="none". {profile}']
    if not loading.has_rho:
        return []
    if abs(x[0] - x[1]) < 1e-3 * abs(x[0]):
        return [f'w_inf is 1, so rho means nothing: the fit equals that of loading="flat". {profile}']
    if x[2] == 0:
        return [f'rho is 0: the fit equals that of loading="step". {profile}']
    if x[2] >= loading.box.upper[2]:
        return [
            f"rho is at its upper bound, a half-life of 10 times the follow-up: the loading is near linear. {profile}"
        ]
    return []


def _sweep_back(rows: list[list[Optimum]], solve: Solve, box: Box) -> list[Optimum]:
    """The scan goes up in rho, so a ridge that it joins part of the way along may peak further down.

    Returns the better points that this finds, which also take the lead in their rows.
    """
    least, better = min(row[0].value for row in rows), []
    for higher, lower in pairwise(reversed(rows)):
        leader, working = higher[0], lower[0].x[-1]
        if leader.value < min(least + HOPELESS, lower[0].value - 0.1) and not same_peak(leader, lower[0]):
            found = solve(np.append(leader.x[:-1], working), box.holding(-1, working), leader, True)
            if found.value < lower[0].value - 0.05:
                lower[0] = found
                better.append(found)
    return better


def _restart(x: Array, working: float, scale: float) -> Array:
    start = np.append(x[:-1], working)
    # Scales of 0 are stationary at every rho, so a warm start there would never leave.
    if np.abs(start[-3:-1]).max() < NEGLIGIBLE_SCALE:
        start[-3:-1] = np.where(start[-3:-1] < 0, -scale, scale) / 2
    return start


def same_peak(first: Optimum, second: Optimum) -> bool:
    a, b = first.x[-3:-1], second.x[-3:-1]
    return bool(min(np.abs(a - b).max(), np.abs(a + b).max()) < 0.15 * np.abs(a).max() + NEGLIGIBLE_SCALE)
