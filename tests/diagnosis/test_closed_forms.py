import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares

import most_bridge as mb
from most_bridge.transition.translation import _Problem

TIMES = np.array([1.0, 2, 3, 5, 7, 10])
VISITS = np.arange(1.0, 13)
SLOWING = {"k": 0.5, "a": -1.0, "b": -0.1}


@pytest.mark.parametrize("baseline", ["fresh", "stationary"])
@pytest.mark.parametrize("d", [0.0, 0.04])
@pytest.mark.parametrize("sigma_u", [0.0, 1.5])
def test_against_simulation(sigma_u, d, baseline):
    random, count, sigma = np.random.default_rng(1), 100_000, 0.7
    phi, w = 0.4 + d * TIMES, -0.2 + 1.2 * 0.6 ** (TIMES - 1)
    u, y, series = random.normal(0, sigma_u, count), np.full(count, 3.0), []
    for _ in range(20 if baseline == "stationary" else 0):
        y = phi[0] * y + w[0] * u + random.normal(0, sigma, count)
    for slope, weight, time in zip(phi, w, TIMES):
        y = 2 + slope * y - 0.1 * time + weight * u + random.normal(0, sigma, count)
        series.append(y)
    found = mb.implied(TIMES, phi=phi, w=w, sigma_u=sigma_u, sigma=sigma, baseline=baseline)
    assert_allclose(found.table["variance"], np.var(series, axis=1), rtol=0.02)
    assert_allclose(found.correlation, np.corrcoef(series), atol=0.012)
    assert_allclose(np.diag(found.covariance), sigma_u**2 * found.table["A"] ** 2 + found.table["N"])
    if sigma_u:
        assert_allclose(found.table["A"], [np.polyfit(u, y, 1)[0] for y in series], atol=0.01)
        assert_allclose(found.table["k"], np.corrcoef(u, series)[0, 1:] ** 2, atol=0.01)


def by_inversion(phi, w, sigma):
    """The recursion as one linear system."""
    spread = np.linalg.inv(np.eye(len(phi)) - np.diag(phi[1:], -1))
    return spread @ (sigma**2 * np.eye(len(phi)) + np.outer(w, w)) @ spread.T


def test_any_phi_and_w_against_the_linear_system():
    phi, w = np.array([0.5, -0.9, 0.0, 1.3, 1.0, 0.2]), np.array([1, 0, -2, 0.5, 3, 1.0])
    assert_allclose(mb.implied(TIMES, phi=phi, w=w, sigma_u=2, sigma=3).covariance, by_inversion(phi, 2 * w, 3), 1e-12)


def test_a_flat_intercept_accumulates():
    tenth = mb.implied(range(1, 11), phi=0.8, sigma_u=np.sqrt(2)).table.loc[10]
    assert (round(tenth["A"], 3), round(tenth["k"], 3)) == (4.463, 0.936)


@pytest.mark.parametrize("phi", [-0.5, 0.0, 0.8])
def test_decay_to_a_floor_is_the_limit_and_is_exact_when_stationary(phi):
    r, lags = 0.3, np.arange(8)
    k = mb.floor_from_ratio(r, phi)
    assert mb.ratio_from_floor(k, phi) == pytest.approx(r)
    pattern = k + (1 - k) * phi ** np.abs(lags - lags[:, None])
    fresh = mb.implied(range(200), phi=phi, sigma_u=2 * np.sqrt(r), sigma=2)
    assert_allclose(fresh.correlation.iloc[-8:, -8:], pattern)
    assert fresh.table["k"].iloc[-1] == pytest.approx(k)
    stationary = mb.implied(lags, phi=phi, sigma_u=2 * np.sqrt(r), sigma=2, baseline="stationary")
    assert_allclose(stationary.correlation, pattern)
    assert_allclose(stationary.table[["A", "N", "k"]], np.tile([1 / (1 - phi), 4 / (1 - phi**2), k], (8, 1)))


def test_a_tied_loading_with_lambda_1_reaches_every_visit_equally():
    phi = 0.3 + 0.05 * TIMES
    assert_allclose(mb.implied(TIMES, phi=phi, w=np.append(1, 1 - phi[1:]), sigma_u=1).table["A"], 1)


def test_a_flat_loading_with_d_has_no_constant_floor():
    k = mb.implied(VISITS, phi=0.3 + 0.04 * VISITS, sigma_u=0.5, baseline="stationary").table["k"]
    assert (np.diff(k) > 0).all() and k.iloc[-1] - k.iloc[0] > 0.2


def test_without_a_lag_the_loading_gives_a_single_factor():
    found = mb.implied(TIMES, phi=0, w=0.7**TIMES, sigma_u=2)
    assert_allclose(np.triu(found.correlation, 1), np.triu(np.sqrt(np.outer(found.table["k"], found.table["k"])), 1))


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_change_no_correlation(unit):
    plain, scaled = (mb.implied(TIMES, phi=0.6, sigma_u=2 * each, sigma=each) for each in (1, unit))
    assert_allclose(scaled.correlation, plain.correlation)
    assert_allclose(scaled.covariance, plain.covariance * unit**2)


def test_a_stationary_flat_model_is_corfloorexp_exactly():
    target = {"k": 0.4, "a": np.log(-np.log(0.7)), "b": 0}
    found = mb.closest_transition(target, VISITS, loading="flat", baseline="stationary")
    assert found.accuracy == pytest.approx(1, abs=1e-9)
    assert_allclose(found.params[["b", "d", "r"]], [0.7, 0, mb.ratio_from_floor(0.4, 0.7)], atol=1e-5)


def test_flat_falls_short_where_decay_does_well_and_decay_absorbs_an_omitted_d():
    def closest(loading, lag_by_time):
        return mb.closest_transition(SLOWING, VISITS, loading=loading, lag_by_time=lag_by_time)

    decay = closest("decay", True)
    assert decay.params["d"] > 0.01
    assert closest("flat", True).accuracy < 0.9 < 0.995 < decay.accuracy
    assert closest("flat", False).accuracy < 0.9 < 0.98 < closest("decay", False).accuracy < decay.accuracy


def test_the_translation_is_the_best_that_a_plain_search_finds():
    wanted = mb.corFloorExp().matrix(TIMES, *SLOWING.values())
    pairs = np.triu_indices(len(TIMES), 1)

    def errors(values):
        b, d, sigma_u, w_inf, rho = values
        covariance = by_inversion(b + d * TIMES, sigma_u * (w_inf + (1 - w_inf) * rho ** (TIMES - 1)), 1)
        return (covariance / np.sqrt(np.outer(np.diag(covariance), np.diag(covariance))) - wanted)[pairs]

    def accuracy(values):
        return 1 - (errors(values) ** 2).mean() / wanted[pairs].var()

    found = mb.closest_transition(pd.Series(SLOWING), TIMES)
    assert found.accuracy == pytest.approx(accuracy(found.params[["b", "d", "sigma_u", "w_inf", "rho"]]))
    assert found.largest_error == pytest.approx(
        np.abs(errors(found.params[["b", "d", "sigma_u", "w_inf", "rho"]])).max()
    )
    starts = np.random.default_rng(1).uniform([0, -0.03, 0.3, -1, 0], [0.9, 0.03, 2, 1, 0.9], (6, 5))
    bounds = ([-2, -1, 0, -9, 0], [2, 1, 9, 9, 0.95])
    assert found.accuracy > max(accuracy(least_squares(errors, x, bounds=bounds).x) for x in starts) - 1e-7


def test_the_unit_and_origin_of_time_change_no_translation():
    days = {"k": 0.5, "a": -1 - np.log(7) + 0.1 * 100 / 7, "b": -0.1 / 7}
    plain, moved = mb.closest_transition(SLOWING, TIMES), mb.closest_transition(days, 100 + 7 * TIMES)
    assert_allclose(moved.implied.correlation, plain.implied.correlation, atol=1e-5)


def test_adding_d_never_does_worse():
    target, times = {"k": 0, "a": -2, "b": 0}, [1, 2, 4, 8, 16]
    with_d, without = (mb.closest_transition(target, times, loading="tied", lag_by_time=d) for d in (True, False))
    assert with_d.accuracy >= without.accuracy


@pytest.mark.parametrize("loading", ["none", "flat", "step", "tied", "decay"])
def test_gradient_against_differences(loading):
    problem = _Problem(TIMES, mb.corFloorExp().matrix(TIMES, *SLOWING.values()), loading, True, True)
    x = np.array([0.4, 0.7, 1.1, 0.3, 0.8])[: 2 + {"none": 0, "flat": 1, "decay": 3}.get(loading, 2)]
    differences = [(problem.loss(x + step)[0] - problem.loss(x - step)[0]) / 2e-6 for step in 1e-6 * np.eye(len(x))]
    assert_allclose(problem.loss(x)[1], differences, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: mb.implied([], phi=0.5), "rising"),
        (lambda: mb.implied([2, 1], phi=0.5), "rising"),
        (lambda: mb.implied(range(10**9), phi=0.5), "limit"),
        (lambda: mb.implied([1, 2, 3], phi=[0.5, 0.6]), "each of the 3"),
        (lambda: mb.implied([1, 2], phi=np.nan), "finite"),
        (lambda: mb.implied([1, 2], phi=0.5, sigma=0), "sigma"),
        (lambda: mb.implied([1, 2], phi=1, baseline="stationary"), "no stationary"),
        (lambda: mb.implied(range(400), phi=50), "overflow"),
        (lambda: mb.floor_from_ratio(-1, 0.5), "at least 0"),
        (lambda: mb.floor_from_ratio(1, 1), "between"),
        (lambda: mb.ratio_from_floor(1, 0.5), "below 1"),
        (lambda: mb.closest_transition((0.3, 0, 0), TIMES), "must give k, a and b"),
        (lambda: mb.closest_transition(SLOWING | {"k": -0.4}, TIMES), "floor itself"),
        (lambda: mb.closest_transition(SLOWING, [1, 2]), "at least 3"),
        (lambda: mb.closest_transition(SLOWING | {"a": 9}, TIMES), "no decay"),
        (lambda: mb.closest_transition(SLOWING, TIMES, loading="linear"), "loading"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(mb.MostBridgeError, match=words):
        call()
