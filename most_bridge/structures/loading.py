"""The loading: how strongly a subject's random effect enters each occasion of a transition model."""

import copy
from collections.abc import Mapping, Sequence

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.errors import SpecError
from most_bridge.inference.optimise import Box
from most_bridge.structures.parameters import IDENTITY, LOG, LOGIT, Link

NAMED_LOADINGS = ("none", "flat", "step", "decay", "tied")
# rho is bounded by a half-life of this many times the longest follow-up; beyond it the loading is a straight line.
LONGEST_HALF_LIFE = 10.0


class Loading:
    """`sigma_u w` for each row, as `basis @ scales`.

    The working parameters are the scales, then, for `decay`, one for `rho`. Their joint sign means nothing.
    """

    names: tuple[str, ...] = ("sigma_u",)
    links: tuple[Link, ...] = (LOG,)
    has_rho = False

    def __init__(self, columns: Array) -> None:
        self.columns = columns

    @property
    def scales(self) -> int:
        return self.columns.shape[1]

    @property
    def size(self) -> int:
        return self.scales + self.has_rho

    @property
    def box(self) -> Box:
        return Box.unbounded(self.size)

    def take(self, rows: Indices) -> "Loading":
        """The same loading, with the same parameters, on some of its rows."""
        taken = copy.copy(self)
        taken.columns = self.columns[rows]
        return taken

    def at(self, elapsed: Array, known: Array | None = None) -> "Loading":
        """The same loading on new rows: `elapsed` is the time since each subject's first follow-up."""
        return Loading(np.ones((len(elapsed), 1)))

    def jacobian(self, x: Array) -> Array:
        """The derivative of each row's weight with respect to `x`. Its first `scales` columns are the basis."""
        return self.columns

    def weights(self, x: Array) -> Array:
        return self.jacobian(x)[:, : self.scales] @ x[: self.scales]

    def first_scale(self, x: Array) -> float:
        """`sigma_u`, with the sign that it has in `weights`."""
        return float(x[0])

    def equal_scales(self, scale: float) -> Array:
        """The working parameters at which every scale is `scale`, and `rho` is 0."""
        return scale * (np.arange(self.size) < self.scales)

    def directions(self) -> list[Array]:
        """Starting scales, one for each sign pattern that may hold a peak of its own."""
        flips = [np.where(np.arange(self.scales) == index, -1.0, 1.0) for index in range(1, self.scales)]
        return [np.ones(self.scales), *flips]

    def natural(self, x: Array, unit: float = 1.0) -> Array:
        """The parameters in `names`, when the scales are in multiples of `unit`."""
        return np.abs(x) * unit

    def working(self, values: Mapping[str, float], unit: float = 1.0) -> Array:
        return np.array([values["sigma_u"]]) / unit


class KnownLoading(Loading):
    """Known weights, with one free scale per column. The first column's scale is `sigma_u`."""

    def __init__(self, columns: Array, labels: Sequence[str]) -> None:
        if columns.shape[1] == 0 or np.linalg.matrix_rank(columns / (np.abs(columns).max(axis=0) + 1e-300)) < len(
            labels
        ):
            raise SpecError("The loading formula's columns are empty, zero or collinear. Simplify the formula.")
        # Orthonormal columns keep the scales of order 1 in any units.
        transform = np.linalg.inv(np.linalg.qr(columns, mode="r")) * np.sqrt(len(columns) / len(labels))
        # They are turned so that sigma_u rests on the first working scale alone, which a profile bounds at 0.
        self.turn = np.linalg.qr(transform[:1].T, mode="complete").Q
        self.transform = transform @ self.turn
        self.transform[0, 1:] = 0
        super().__init__(columns @ self.transform)
        self.names = ("sigma_u", *(f"scale[{label}]" for label in labels[1:]))
        self.links = (LOG, *[IDENTITY] * (len(labels) - 1))

    def at(self, elapsed: Array, known: Array | None = None) -> Loading:
        assert known is not None
        moved = copy.copy(self)
        moved.columns = known @ self.transform
        return moved

    def first_scale(self, x: Array) -> float:
        return float(self.transform[0] @ x)

    def equal_scales(self, scale: float) -> Array:
        return super().equal_scales(scale) @ self.turn

    def directions(self) -> list[Array]:
        return [direction @ self.turn for direction in super().directions()]

    def natural(self, x: Array, unit: float = 1.0) -> Array:
        scales = self.transform @ x * unit
        return -scales if scales[0] < 0 else scales

    def working(self, values: Mapping[str, float], unit: float = 1.0) -> Array:
        return np.linalg.solve(self.transform, np.array([values[name] for name in self.names])) / unit


class StepLoading(Loading):
    """1 at a subject's first follow-up, then `w_inf`."""

    names: tuple[str, ...] = ("sigma_u", "w_inf", "s1", "s_inf")
    links: tuple[Link, ...] = (LOG, IDENTITY, LOG, IDENTITY)

    def __init__(self, elapsed: Array) -> None:
        super().__init__(np.column_stack([elapsed == 0, elapsed > 0]).astype(float))

    def at(self, elapsed: Array, known: Array | None = None) -> Loading:
        return StepLoading(elapsed)

    def natural(self, x: Array, unit: float = 1.0) -> Array:
        first, limit = (-x if x[0] < 0 or (x[0] == 0 and x[1] < 0) else x) * unit
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.array([abs(first), limit / abs(first), abs(first), limit])

    def working(self, values: Mapping[str, float], unit: float = 1.0) -> Array:
        first, ratio = values["sigma_u"], values["w_inf"]
        return np.array([first, first * ratio if np.isfinite(ratio) else values["s_inf"]]) / unit


class DecayLoading(StepLoading):
    """`w_inf + (1 - w_inf) rho^tau`, for the time `tau` since a subject's first follow-up.

    The two working scales are the loading at `tau = 0` and at the longest `tau`, which move little with `rho`.
    The third parameter is `-log(1 - rho^tick)`, where the tick is the shortest positive `tau`: 0 at `rho = 0`, smooth
    there, and near the log half-life elsewhere.
    """

    names = ("sigma_u", "w_inf", "rho", "s1", "s_inf")
    links = (LOG, IDENTITY, LOGIT, LOG, IDENTITY)
    has_rho = True

    def __init__(self, elapsed: Array) -> None:
        later = elapsed[elapsed > 0]
        self.tick, self.span, self.typical = float(later.min()), float(later.max()), float(np.quantile(later, 0.1))
        self._index(elapsed)
        # With uneven visits, the few shortest gaps can make a peak of their own near 0.
        shortest = max(self.tick / 2, self.typical / 8)
        count = int(np.clip(np.ceil(np.log2(self.span / shortest)) + 1, 3, 10))
        half_lives = np.append(np.geomspace(shortest, self.span, count), LONGEST_HALF_LIFE * self.span)
        self._scan = np.append(0.0, -np.log(-np.expm1(-np.log(2) * self.tick / half_lives)))

    def _index(self, elapsed: Array) -> None:
        ticks, self.tick_of_row = np.unique(elapsed / self.tick, return_inverse=True)
        self.ticks = np.append(ticks, self.span / self.tick)

    @property
    def scales(self) -> int:
        return 2

    @property
    def box(self) -> Box:
        return Box(np.array([-np.inf, -np.inf, 0.0]), np.array([np.inf, np.inf, self._scan[-1]]))

    def scan(self) -> Array:
        """The working values of `rho` that the search visits: 0, then half-lives a factor of about 2 apart."""
        return self._scan

    def take(self, rows: Indices) -> Loading:
        taken = copy.copy(self)
        taken.tick_of_row = self.tick_of_row[rows]
        return taken

    def at(self, elapsed: Array, known: Array | None = None) -> Loading:
        moved = copy.copy(self)
        moved._index(elapsed)
        return moved

    def rho(self, working: float) -> float:
        return float((-np.expm1(-working)) ** (1 / self.tick))

    def jacobian(self, x: Array) -> Array:
        per_tick = -np.expm1(-x[2])
        gone = 1 - per_tick**self.ticks
        gone_slope = self.ticks * per_tick ** np.maximum(self.ticks - 1, 0) * (per_tick - 1)
        table = np.empty((3, len(gone)))
        table[1] = gone / gone[-1]
        table[0] = 1 - table[1]
        table[2] = (gone_slope - table[1] * gone_slope[-1]) * ((x[1] - x[0]) / gone[-1])
        return table.take(self.tick_of_row, axis=1).T

    def natural(self, x: Array, unit: float = 1.0) -> Array:
        limit = x[0] + (x[1] - x[0]) / (1 - (-np.expm1(-x[2])) ** self.ticks[-1])
        sigma_u, w_inf, first, limit = super().natural(np.array([x[0], limit]), unit)
        return np.array([sigma_u, w_inf, self.rho(x[2]), first, limit])

    def working(self, values: Mapping[str, float], unit: float = 1.0) -> Array:
        first, limit = super().working(values, unit)
        rho = values["rho"]
        return np.array([first, first + (limit - first) * (1 - rho**self.span), -np.log1p(-(rho**self.tick))])


class TiedLoading(Loading):
    """1 at a subject's first follow-up, then `1 - lambda phi`, where `phi` is the row's slope in the lag."""

    names = ("sigma_u", "lambda")
    links = (LOG, IDENTITY)

    def __init__(self, elapsed: Array, slope: Array) -> None:
        super().__init__(np.column_stack([np.ones(len(elapsed)), -slope * (elapsed > 0)]))

    def at(self, elapsed: Array, known: Array | None = None) -> Loading:
        assert known is not None
        return TiedLoading(elapsed, known)

    def directions(self) -> list[Array]:
        return [np.array([1.0, 1.0]), np.array([1.0, -1.0]), np.array([0.5, 3.0])]

    def natural(self, x: Array, unit: float = 1.0) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.array([abs(x[0]) * unit, x[1] / x[0]])

    def working(self, values: Mapping[str, float], unit: float = 1.0) -> Array:
        return np.array([1.0, np.nan_to_num(values["lambda"])]) * values["sigma_u"] / unit


def named_loading(name: str, elapsed: Array) -> Loading:
    """`flat`, `step` or `decay`, for rows at these times since their subject's first follow-up."""
    if name == "flat":
        return Loading(np.ones((len(elapsed), 1)))
    if not (elapsed > 0).any():
        raise SpecError(
            f'loading="{name}" needs a subject with two follow-up visits, and none has. Use loading="none".'
        )
    return StepLoading(elapsed) if name == "step" else DecayLoading(elapsed)
