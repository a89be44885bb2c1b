"""The subjects of a fitted study, with every follow-up row that they have, usable or not."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.errors import DataError
from most_bridge.formula import Factor
from most_bridge.transition.simulation.covariates import History
from most_bridge.transition.simulation.law import law_of, pick
from most_bridge.transition.table import Outcome, _missing, _same


class Study:
    """A `most` fit's `law`, and its subjects' `rows`: those that the fit dropped keep their place in a series."""

    def __init__(self, fit: Any) -> None:
        self.spec, self.law, self.source = fit.spec, law_of(fit), fit.transitions.source
        every = fit.spec.transitions(self.source)
        used = np.zeros(len(self.source), dtype=bool)
        used[fit.transitions.rows] = True
        used = used[every.rows]
        in_fit = np.bincount(every.subject.codes, used) > 0
        self.rows = every if in_fit.all() else every.take(np.flatnonzero(in_fit[every.subject.codes]))
        self.used: Mask = used[in_fit[every.subject.codes]]
        self.history = History(self.rows.frame, self.rows.subject.codes, self.rows.time, self.spec.time)
        self.lag: Outcome = self.rows.frame.column(self.law.lag)
        if self.spec.previous is not None:
            self._require_chain()
        self.history.refuse_copies_of(self.law.lag, self.law.covariates)

    def _require_chain(self) -> None:
        later = np.flatnonzero(self.history.follows)
        lag, before = pick(self.lag, later), pick(self.rows.outcome, later - 1)
        known = ~_missing(lag) & ~_missing(before)
        if isinstance(lag, Factor) or isinstance(before, Factor):
            same = _same(lag, before)
        else:
            same = np.isclose(lag, before, rtol=1e-9, atol=0)
        if same[known].sum() < 0.5 * known.sum():
            raise DataError(
                f"{self.law.lag} is not the outcome of the row before, so outcomes cannot be fed forward. "
                "Give it the outcome's own scale, and put any transformation of it in the formula."
            )

    @cached_property
    def placed(self) -> tuple[Mask, Indices, Array]:
        """Which rows of the source have a subject and a time; those subjects, or -1 if not in the fit; those times."""
        chosen = self.source.complete([self.spec.subject, self.spec.time])
        rows = self.source.select([self.spec.subject, self.spec.time]).take(chosen)
        subjects = rows.factor(self.spec.subject)
        who = pd.Index(self.rows.subject.values).get_indexer(pd.Index(subjects.values))[subjects.codes]
        return chosen, who, rows.numeric(self.spec.time)

    @cached_property
    def baseline_time(self) -> Array:
        """Each subject's; NaN for a table of transitions that has no gaps."""
        starts, frame = self.history.starts, self.rows.frame
        if self.spec.previous is None:
            earliest = np.full(len(starts) + 1, np.inf)
            np.minimum.at(earliest, *self.placed[1:])
            return earliest[:-1]
        names = [name for name in dict.fromkeys(("gap", *self.law.covariates)) if name in frame]
        for name in (name for name in names if self.history.motion(name).kind == "gap"):
            return (self.rows.time - frame.column(name))[starts]
        return np.full(len(starts), np.nan)
