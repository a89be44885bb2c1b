"""Wald standard errors from the likelihood surface, for the parameters that it determines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from most_bridge.arrays import Array, Mask
from most_bridge.inference.optimise import Box, Objective
from most_bridge.structures.parameters import FAR, Link

# A direction is flat when its curvature is this small beside that of its coordinates, ...
CONFOUNDED = 1e-7
# ... and a coordinate is flat when its own curvature gives it a standard error above 300 on the working scale.
FLAT = 1e-5
# Below this relative curvature, a direction is measured again more carefully.
DOUBTFUL = 1e-4


@dataclass(frozen=True)
class Uncertainty:
    """For each reported parameter: its standard error on the link scale, or NaN and the reason why it has none."""

    se: Array
    boundary: Mask
    unidentified: Mask

    @classmethod
    def regular(cls, se: Array) -> "Uncertainty":
        return cls(se, np.zeros(len(se), dtype=bool), np.zeros(len(se), dtype=bool))

    @classmethod
    def join(cls, *parts: "Uncertainty") -> "Uncertainty":
        return cls(
            np.concatenate([part.se for part in parts]),
            np.concatenate([part.boundary for part in parts]),
            np.concatenate([part.unidentified for part in parts]),
        )


@dataclass
class Surface:
    """A negative log-likelihood about its minimum `x`, and the map from `x` to the parameters reported.

    `pinned` marks coordinates on a boundary that the box does not show, such as a standard deviation of 0.
    `exact_hessian`, if given, saves the differences. Give it bound methods, not closures, so that fits pickle.
    """

    objective: Objective
    x: Array
    box: Box
    natural: Callable[[Array], Array]
    links: Sequence[Link]
    pinned: Mask | None = None
    exact_hessian: Array | None = None

    @cached_property
    def free(self) -> Mask:
        free = ~self.box.touches(self.x)
        return free if self.pinned is None else free & ~self.pinned

    @cached_property
    def hessian(self) -> Array:
        """Central differences of the gradient, with zeros in the rows and columns that are not free."""
        if self.exact_hessian is not None:
            return self.exact_hessian * np.outer(self.free, self.free)
        hessian = self._hessian_at(self.x)
        root, flat = _principal_axes(hessian, self.free, DOUBTFUL)
        if not flat.size:
            return hessian
        # Beside a curved ridge, what is left of the gradient would pass for curvature along it. So step onto it first.
        with np.errstate(all="ignore"):
            step = root @ (root.T @ self.objective(self.x)[1])
        return self._hessian_at(self.x - step) if np.abs(step).max() < 1e-3 else hessian

    def _hessian_at(self, x: Array) -> Array:
        hessian = self.differences(lambda at: self.objective(at)[1], len(x), x) * self.free[:, None]
        return np.nan_to_num((hessian + hessian.T) / 2)

    def differences(self, function: Callable[[Array], Array], outputs: int, at: Array | None = None) -> Array:
        """The Jacobian of `function`, at `x` by default, by central differences in the free coordinates."""
        x, jacobian = self.x if at is None else at, np.zeros((outputs, len(self.x)))
        room = np.minimum(self.x - self.box.lower, self.box.upper - self.x)
        with np.errstate(all="ignore"):
            for index in np.flatnonzero(self.free):
                step = np.zeros(len(self.x))
                step[index] = min(2e-5, room[index] / 20)
                jacobian[:, index] = (function(x + step) - function(x - step)) / (2 * step[index])
        return jacobian

    @cached_property
    def _axes(self) -> tuple[Array, Array]:
        return _principal_axes(self.hessian, self.free, CONFOUNDED)

    @property
    def covariance(self) -> Array:
        """The covariance of `x`: a generalised inverse that leaves out flat directions and boundaries."""
        root, _ = self._axes
        return root @ root.T

    @property
    def flat(self) -> Array:
        """The directions along which the likelihood does not change, as unit columns."""
        return self._axes[1]

    def linked(self, x: Array) -> Array:
        """The reported parameters on their link scales: what each `Link` does, for all at once."""
        lower, upper = self._ends
        with np.errstate(all="ignore"):
            values = self.natural(x)
            above = np.where(lower > -np.inf, np.log(values - lower), values)
            return np.where(upper < np.inf, above - np.log(upper - values), above)

    @cached_property
    def _ends(self) -> Array:
        return np.array([(link.lower, link.upper) for link in self.links]).reshape(-1, 2).T

    @cached_property
    def jacobian(self) -> Array:
        """The derivatives of the reported parameters, on their link scales, with respect to `x`."""
        return self.differences(self.linked, len(self.links))

    def _run_out(self) -> Mask:
        """The parameters that follow a coordinate which has run to the open end of its range."""
        run_out = np.zeros(len(self.links), dtype=bool)
        for index in np.flatnonzero(self.box.touches(self.x) & (np.abs(self.x) >= FAR)):
            inward = self.x.copy()
            inward[index] -= np.sign(inward[index])
            with np.errstate(invalid="ignore"):
                run_out |= np.abs(self.linked(inward) - self.linked(self.x)) > 0.5
        return run_out

    @cached_property
    def uncertainty(self) -> Uncertainty:
        root, flat = self._axes
        finite = np.isfinite(self.linked(self.x)) & np.isfinite(self.jacobian).all(axis=1)
        jacobian = np.where(finite[:, None], self.jacobian, 0)
        size = np.linalg.norm(jacobian, axis=1)
        boundary = (size == 0) | self._run_out()
        unidentified = ~boundary & (np.linalg.norm(jacobian @ flat, axis=1) > 1e-3 * size)
        se = np.linalg.norm(jacobian @ root, axis=1)
        return Uncertainty(np.where(boundary | unidentified, np.nan, se), boundary, unidentified)


def _principal_axes(hessian: Array, free: Mask, threshold: float) -> tuple[Array, Array]:
    """A root of the covariance, and the flat directions as unit columns."""
    curvature = np.diag(hessian)
    curved = free & (curvature > FLAT)
    scale = 1 / np.sqrt(curvature[curved])
    values, vectors = np.linalg.eigh(hessian[np.ix_(curved, curved)] * np.outer(scale, scale))
    directions = np.zeros((len(free), len(values)))
    directions[curved] = vectors * scale[:, None]
    lengths = np.linalg.norm(directions, axis=0)
    kept = (values > threshold) & (values > FLAT * lengths**2)
    flat = np.hstack([(directions / lengths)[:, ~kept], np.eye(len(free))[:, free & ~curved]])
    return directions[:, kept] / np.sqrt(values[kept]), flat
