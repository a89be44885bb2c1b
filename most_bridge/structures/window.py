"""The window: a mean of all earlier states, whose weights fade by a factor `kappa` in each unit of time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from most_bridge.arrays import Array


@dataclass(frozen=True)
class Fading:
    """`kappa`, from 0 (one lag) to 1 (all earlier states alike), and its working value.

    The working value is `-log(1 - kappa^tick span / (span + tick))`, where the tick is the shortest time between two
    states of a window and the span the longest. It is 0 and smooth at `kappa = 0`, finite at `kappa = 1`, and near the
    log half-life in between.
    """

    tick: float
    span: float

    @property
    def upper(self) -> float:
        return float(np.log1p(self.span / self.tick))

    def _per_tick(self, working: float) -> float:
        return float(np.expm1(-working) / np.expm1(-self.upper))

    def kappa(self, working: float) -> float:
        return float(self._per_tick(working) ** (1 / self.tick))

    def working(self, kappa: float) -> float:
        return self._from_per_tick(kappa**self.tick)

    def _from_per_tick(self, per_tick: float) -> float:
        return self.upper if per_tick >= 1 else float(-np.log1p(per_tick * np.expm1(-self.upper)))

    def logit_slope(self, working: float) -> float:
        """The derivative of `logit(kappa)`, exact even where the unit of time puts `kappa` next to 1."""
        log_kappa = np.log(self._per_tick(working)) / self.tick
        return float(1 / (self.tick * np.expm1(working) * -np.expm1(log_kappa)))

    def over(self, working: float, gaps: Array) -> tuple[Array, Array]:
        """`kappa^gaps`, and its derivative in the working value."""
        per_tick, ticks = self._per_tick(working), gaps / self.tick
        slope = ticks * per_tick ** np.maximum(ticks - 1, 0) * (np.exp(-working) / -np.expm1(-self.upper))
        return per_tick**ticks, slope

    def scan(self, usual_gap: float) -> list[float]:
        """The working values that the search visits after 0: half-lives from half the usual gap, and then 1."""
        count = int(np.clip(np.log2(self.span / usual_gap), 2, 6))
        half_lives = np.geomspace(usual_gap / 2, max(self.span / 2, usual_gap), count)
        return [*(self._from_per_tick(0.5 ** (self.tick / each)) for each in half_lives), self.upper]


class Running(NamedTuple):
    """Windows so far: their total weights and their means, each with its derivative in the working `kappa`."""

    mass: Any = 0.0
    mass_slope: Any = 0.0
    mean: Any = 0.0
    mean_slope: Any = 0.0

    def then(self, scores: Array, fade: Any = 0.0, fade_slope: Any = 0.0) -> "Running":
        """After fading, with one more state: `scores` is (scores, windows), and NaN where the state is unknown."""
        seen = ~np.isnan(scores[0])
        mass, mass_slope = seen + fade * self.mass, fade * self.mass_slope + fade_slope * self.mass
        share, news = seen / np.maximum(mass, 1), np.where(seen, scores - self.mean, 0)
        mean_slope = self.mean_slope * (1 - share) - news * (share * share * mass_slope)
        return Running(mass, mass_slope, self.mean + share * news, mean_slope)
