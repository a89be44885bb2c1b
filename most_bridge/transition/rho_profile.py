"""The profile log-likelihood in the `decay` loading's `rho`, at full precision."""

from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array
from most_bridge.errors import SpecError
from most_bridge.inference.loading_search import same_peak
from most_bridge.inference.optimise import Optimum, minimise

EVEN_POINTS = 10


def rho_profile(fit: Any) -> pd.DataFrame:
    if fit.spec.loading != "decay":
        raise SpecError(f'Only loading="decay" has a rho. This fit has loading={fit.spec.loading!r}.')
    loading, best = fit.loading, fit.require_convergence().optimum.x
    scan = loading.scan()
    # Even steps in rho fill the gap between 0 and the search's shortest half-life.
    even = -np.log1p(-(np.linspace(0, loading.rho(scan[-1]), EVEN_POINTS + 1)[1:-1] ** loading.tick))
    linear = fit.spec.family == "gaussian"
    profile = {float(best[-1]): fit.llf}
    for working in np.concatenate([scan, even]).tolist():
        if fit.spec.remedies:
            optima = fit._optima_at_rho(working)
        else:
            optima = (_linear_optima if linear else _ordinal_optima)(fit, working, scan)
        profile.setdefault(working, -min((optimum.value for optimum in optima if optimum.converged), default=np.nan))
    workings = sorted(profile)
    table = pd.DataFrame({"rho": [loading.rho(each) for each in workings], "llf": [profile[each] for each in workings]})
    return table.dropna().reset_index(drop=True)


def _linear_optima(fit: Any, working: float, scan: Array) -> list[Optimum]:
    """From the estimate and from afresh, with each sign of the late scale."""
    objective, best = fit.objective.variant(explicit_sigma=False), fit.optimum.x
    starts = [(*best[:2], working), (0.7, 0.7, working), (0.7, -0.7, working)]
    return [minimise(objective, np.array(start), objective.box.holding(-1, working)) for start in starts]


def _ordinal_optima(fit: Any, working: float, scan: Array) -> list[Optimum]:
    """From the best point that the search found at the scanned value on each side."""
    sides = {scan[scan <= working].max(), scan[scan >= working].min()}
    solver, box = fit._solver(), fit._box.holding(-1, working)
    peaks = [min((peak for peak in fit._peaks if peak.x[-1] == side), key=lambda peak: peak.value) for side in sides]
    if same_peak(peaks[0], peaks[-1]):
        peaks = [min(peaks, key=lambda peak: abs(peak.x[-1] - working))]
    return [solver.solve(np.append(peak.x[:-1], working), box).optimum for peak in peaks]
