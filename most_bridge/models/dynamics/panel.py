"""From the caller's table to sorted series in standard units, and between the raw and natural scales."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices
from most_bridge.errors import DataError
from most_bridge.formula import Factor, Formula, Frame
from most_bridge.likelihood.dynamics.empirical_bayes import FEWEST_TIMES, informative
from most_bridge.likelihood.dynamics.series import SIGNS, Series, inverse_softplus, softplus

FEWEST_SUBJECTS = 3
# Past this many typical SDs from the rest, a value leaves no digits for the subject's other values.
WILDEST = 1e14


@dataclass(frozen=True)
class Units:
    """The data's own units, which make the priors and the raw scale independent of the caller's.

    `time` is the median gap between visits, `outcome` the median of the subjects' SDs, and `level` the median of
    their averages. The last axis of every array runs over drift, diffusion, t0_mean and mean.
    """

    time: float
    outcome: float
    level: float

    @property
    def stretch(self) -> Array:
        return np.array([1.0, 1.0, self.outcome, self.outcome])

    @property
    def rates(self) -> Array:
        return np.array([-1 / self.time, self.outcome / np.sqrt(self.time)])

    def raw(self, standard: Array) -> Array:
        """Raw values as reported: those of t0_mean and mean, which have no transform, in the outcome's units."""
        return standard * self.stretch + np.array([0, 0, 0, self.level])

    def standard(self, raw: Array) -> Array:
        return (raw - np.array([0, 0, 0, self.level])) / self.stretch

    def natural(self, raw: Array) -> Array:
        return np.concatenate([self.rates * softplus(SIGNS * raw[..., :2]), raw[..., 2:]], axis=-1)

    def from_natural(self, natural: Array) -> Array:
        return np.concatenate([SIGNS * inverse_softplus(natural[..., :2] / self.rates), natural[..., 2:]], axis=-1)


STANDARD = Units(1.0, 1.0, 0.0)


@dataclass(frozen=True)
class Panel:
    """`rows`, `y` and `times` run in the order of `series`, and `subjects` holds the code of each of those rows."""

    rows: Indices
    y: Array
    times: Array
    subjects: Factor
    labels: pd.Index
    series: Series
    units: Units

    @classmethod
    def build(cls, frame: Frame, formula: Formula, subject: str, time: str) -> "Panel":
        assert formula.response is not None
        outcome = formula.response.text
        rows = np.flatnonzero(frame.complete(frame.used(formula, subject, time)))
        if not len(rows):
            raise DataError(f"No row has all of {outcome}, {subject} and {time}. Fill in the table.")
        used = frame.take(rows)
        y, times, subjects = used.numeric(formula.response), used.numeric(time), used.factor(subject).drop_unused()
        order = np.lexsort((y, times, subjects.codes))
        y, times, subjects = y[order], times[order], subjects.with_codes(subjects.codes[order])
        with np.errstate(all="ignore"):
            gaps = np.where(np.diff(subjects.codes, prepend=-1) == 0, np.diff(times, prepend=times[0]), 0.0)
            # Times that differ only by rounding are one time, in any unit.
            gaps[gaps <= 4 * np.spacing(np.abs(times))] = 0
            given = Series(y, gaps, np.bincount(subjects.codes))
            units = _units(given, outcome, subject, time)
            series = Series((y - units.level) / units.outcome, gaps / units.time, given.lengths)
        ties = np.flatnonzero((gaps[1:] == 0) & (np.diff(subjects.codes) == 0))
        if len(ties) and (y[ties] == y[ties + 1]).all():
            raise DataError(
                f"Every repeated {time} repeats {outcome} exactly, first for {subject} "
                f"{subjects.levels[subjects.codes[ties[0]]]} at {times[ties[0]]:g}, which would make the measurement "
                "error 0. Drop the duplicate rows."
            )
        for name, values, shown in ((outcome, series.y, y), (time, series.gaps, times)):
            if not np.abs(values).max() < WILDEST:
                at = np.abs(values).argmax()
                raise DataError(
                    f"{name} is {shown[at]:g} for {subject} {subjects.levels[subjects.codes[at]]}, too far from "
                    "the other values to compute with. Correct or drop that row."
                )
        return cls(rows[order], y, times, subjects, pd.Index(subjects.values, name=subject), series, units)


def _units(given: Series, outcome: str, subject: str, time: str) -> Units:
    among = informative(given)
    if among.sum() < FEWEST_SUBJECTS:
        raise DataError(
            f"dynamics needs at least {FEWEST_SUBJECTS} values of {subject} with {FEWEST_TIMES} or more distinct "
            f"values of {time} each, and found {among.sum()}. For fewer, use gls with corCAR1 or corExp."
        )
    shift = given.total(given.change) / given.lengths
    sds = np.sqrt(given.total((given.change - given.spread(shift)) ** 2) / np.maximum(given.lengths - 1, 1))
    varying = among & (sds > 4 * np.spacing(np.abs(given.first)))
    if 2 * varying.sum() <= among.sum():
        raise DataError(
            f"{outcome} never changes in {np.sum(among & ~varying)} of {among.sum()} subjects, so there are no typical "
            "dynamics to fit. Drop those subjects, or use most for an outcome with few states."
        )
    sd, level = np.median(sds[varying]), np.median((given.first + shift)[among])
    if not np.isfinite(sd):
        raise DataError(f"{outcome} is too large to square. Rescale it.")
    return Units(float(np.median(given.gaps[given.gaps > 0])), float(sd), float(level))
