"""The optimiser and the likelihood surface, on functions whose answers are known."""

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from most_bridge.inference.lanes import minimise_lanes
from most_bridge.inference.optimise import Box, minimise
from most_bridge.inference.profile import profile_limits
from most_bridge.inference.surface import Surface
from most_bridge.structures.parameters import IDENTITY


def valley(x):
    return rosen(x), rosen_der(x)


@pytest.mark.parametrize("size", [2, 20])
def test_a_curved_valley(size):
    optimum = minimise(valley, np.full(size, 0.2))
    assert optimum.converged
    np.testing.assert_allclose(optimum.x, 1, atol=1e-4)


def test_a_bound_that_binds():
    optimum = minimise(valley, np.array([-1.0, 2.0]), Box(np.array([-2, -2.0]), np.array([0.5, 3.0])))
    assert optimum.converged and optimum.x[0] == 0.5 and optimum.x[1] == pytest.approx(0.25, abs=1e-5)


def test_a_saddle_is_not_a_minimum():
    optimum = minimise(lambda x: (((x**2 - 1) ** 2).sum(), 4 * x * (x**2 - 1)), np.zeros(2))
    np.testing.assert_allclose(np.abs(optimum.x), 1, atol=1e-4)


def test_no_minimum_is_not_convergence():
    assert not minimise(lambda x: (x.sum(), np.ones(1)), np.zeros(1), max_iterations=50).converged
    assert not minimise(lambda x: (np.inf, x), np.zeros(1)).converged


def test_a_flat_direction_leaves_the_other_errors():
    def objective(x):
        return 2 * (x[0] + x[1]) ** 2 + 8 * x[2] ** 2, np.array([4 * (x[0] + x[1])] * 2 + [16 * x[2]])

    surface = Surface(objective, np.zeros(3), Box.unbounded(3), lambda x: np.append(x, x[0] + x[1]), [IDENTITY] * 4)
    assert surface.uncertainty.unidentified.tolist() == [True, True, False, False]
    np.testing.assert_allclose(surface.uncertainty.se[2:], [0.25, 0.5])
    assert profile_limits(surface, 3, 2.0) == pytest.approx((-1, 1), abs=1e-4)
    assert profile_limits(surface, 0, 2.0) == (-np.inf, np.inf)


def test_lanes_reach_their_own_minima_and_bounds_and_an_infeasible_one_says_so():
    centres = np.array([[0.5, -1.0], [4.0, 0.2], [-2.0, 1.0], [np.nan, 0.0]])

    def valleys(x, lanes):
        apart = x - centres[lanes]
        # Far from its centre each curvature is negative.
        curvature = (1 - apart**2) / (1 + apart**2) ** 2
        return np.log1p(apart**2).sum(axis=1) / 2, apart / (1 + apart**2), curvature[:, None] * np.eye(2)

    box = Box(np.array([-np.inf, -np.inf]), np.array([3.0, np.inf]))
    found = minimise_lanes(valleys, np.zeros((4, 2)), 1e-12, box)
    assert found.converged.tolist() == [True, True, True, False]
    assert found.x[:3] == pytest.approx(box.clip(centres[:3]), abs=1e-5)
