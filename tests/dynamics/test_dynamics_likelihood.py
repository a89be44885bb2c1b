"""The filter, the modes and the joint likelihood against dense multivariate normal versions."""

import itertools

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp

import most_bridge as mb
from most_bridge.datasets.dynamics import simulated_dynamics
from most_bridge.likelihood.dynamics import kalman, modes, shared_error
from most_bridge.likelihood.dynamics.empirical_bayes import Pooling, run_passes
from most_bridge.likelihood.dynamics.joint import JointLikelihood
from most_bridge.likelihood.dynamics.series import SIGNS, Series, softplus

ROBUST = Pooling(True, (0.025, 0.975), 6.0, False)


def process(times, rate, diffusion):
    rate, diffusion = np.asarray(rate)[..., None, None], np.asarray(diffusion)[..., None, None]
    near, far = np.abs(times[:, None] - times), times[:, None] + times
    return diffusion**2 / (2 * rate) * (np.exp(-rate * near) - np.exp(-rate * far))


def dense(y, times, rate, diffusion, error, centre, spread):
    """Minus the log density, and the levels' posterior mean and covariance. Leading axes broadcast."""
    decay = np.exp(-np.multiply.outer(rate, times))
    design = np.stack([decay, np.ones_like(decay)], axis=-1)
    covariance = process(times, rate, diffusion) + error**2 * np.eye(len(y)) + design @ spread @ design.mT
    residual = y[:, None] - design @ centre[..., None]
    value = (
        np.linalg.slogdet(2 * np.pi * covariance)[1] + (residual.mT @ np.linalg.solve(covariance, residual))[..., 0, 0]
    )
    gain = np.linalg.solve(covariance, design @ spread).mT
    return value / 2, centre + (gain @ residual)[..., 0], spread - gain @ design @ spread


def pieces(series):
    return list(zip(np.split(series.y, series.starts[1:]), map(np.cumsum, np.split(series.gaps, series.starts[1:]))))


@pytest.fixture(scope="module")
def ragged():
    """Holds a single visit and a repeated time."""
    generator, lengths = np.random.default_rng(0), np.array([6, 1, 9, 2, 7])
    gaps = generator.uniform(0.2, 3, lengths.sum())
    gaps[np.cumsum(lengths) - lengths] = gaps[3] = 0
    return Series(generator.normal(size=lengths.sum()), gaps, lengths)


ROOTS = [np.array([[1.2, 0], [-0.5, 0.8]]), np.array([[1.0, 0], [0.5, 0]]), np.zeros((2, 2))]


@pytest.mark.parametrize("root", ROOTS)
@pytest.mark.parametrize("error", [0.6, 0.01])
def test_filter_equals_the_dense_density(ragged, root, error, monkeypatch):
    monkeypatch.setattr(kalman, "BATCH", 60)
    generator = np.random.default_rng(1)
    (rate, diffusion), centre = np.exp(generator.normal(size=(2, 3, 5)) * 1.5), generator.normal(size=(2, 3, 5))
    found = kalman.run_filter(ragged, rate, diffusion, error, centre, root)
    for i, (y, times) in enumerate(pieces(ragged)):
        value, levels, spread = dense(y, times, rate[:, i], diffusion[:, i], error, centre[..., i].T, root @ root.T)
        np.testing.assert_allclose(found.value[:, i], value, rtol=1e-8)
        np.testing.assert_allclose(found.levels[..., i].T, levels, atol=1e-7)
        np.testing.assert_allclose(found.level_covariance[..., i].T, spread[:, [0, 0, 1], [0, 1, 1]], atol=1e-8)


@pytest.mark.parametrize("root", ROOTS)
def test_filter_derivatives_equal_differences(ragged, root):
    def run(x):
        rate, diffusion = np.exp(x[:2, None, None]) * np.ones((1, 5))
        return kalman.run_filter(ragged, rate, diffusion, np.exp(x[2]), x[3:5, None, None], root + x[5:].reshape(2, 2))

    x = np.array([-1, -0.3, -0.8, 0.4, -0.2, 0, 0, 0, 0])
    found = run(x)
    by_root = 2 * np.einsum("ijs,jk->iks", found.by_covariance[[[0, 1], [1, 2]], 0], root).reshape(4, 5)
    differences = [(run(x + step).value[0] - run(x - step).value[0]) / 2e-6 for step in 1e-6 * np.eye(9)]
    np.testing.assert_allclose(np.vstack([found.by_logs[:, 0], found.by_centre[:, 0], by_root]), differences, atol=1e-6)


def test_draws_have_the_model_moments():
    times, count = np.array([0, 0.5, 2, 2.1]), 40_000
    series = Series(np.zeros(4 * count), np.tile(np.diff(times, prepend=0), count), np.full(count, 4))
    y = kalman.draw(series, np.tile([-0.5, 0.8, 2, 1], (count, 1)), 0.3, np.random.default_rng(1)).reshape(-1, 4)
    np.testing.assert_allclose(y.mean(axis=0), 1 + 2 * np.exp(-0.5 * times), atol=0.015)
    np.testing.assert_allclose(np.cov(y.T), process(times, 0.5, 0.8) + 0.09 * np.eye(4), atol=0.015)


def test_modes_equal_a_plain_search(bayes):
    series = bayes.panel.series
    done = run_passes(series, 2, ROBUST).passes[-1]
    centre, sd = done.prior.centre, done.prior.sd
    for i, (y, times) in enumerate(pieces(series)[:4]):

        def posterior(raw, y=y, times=times):
            rate, diffusion = np.logaddexp(0, [-raw[0], raw[1]])
            value, levels, _ = dense(y, times, rate, diffusion, done.error, centre[2:], np.diag(sd[2:] ** 2))
            return value + (((raw - centre[:2]) / sd[:2]) ** 2).sum() / 2, levels

        mode = minimize(lambda raw: posterior(raw)[0], centre[:2], jac="3-point", tol=1e-8).x
        np.testing.assert_allclose(done.raw[i], [*mode, *posterior(mode)[1]], atol=1e-5)


@pytest.mark.parametrize("singular", [False, True])
def test_joint_gradient_is_exact_even_on_a_coarse_rule(ragged, singular):
    x = np.append(np.random.default_rng(2).normal(size=14) / 2, 2.0)
    if singular:
        x[[4, 6, 13]] = 0
    rule = JointLikelihood.around(ragged, run_passes(ragged, 2, ROBUST)).adapted(x, 3)
    differences = [(rule(x + step)[0] - rule(x - step)[0]) / 2e-6 for step in 1e-6 * np.eye(15)]
    np.testing.assert_allclose(rule(x)[1], differences, atol=1e-6)


def test_joint_likelihood_and_posterior_equal_a_plain_grid(fit_to):
    data = simulated_dynamics(12, 10, seed=3)
    fit = fit_to(data, method="joint")
    values = fit.estimates.to_numpy()
    correlation = np.eye(4)
    correlation[np.triu_indices(4, 1)] = correlation[np.triu_indices(4, 1)[::-1]] = values[8:14]
    covariance = correlation * np.outer(values[4:8], values[4:8])
    mu = fit.to_raw(fit.params.to_frame().T).to_numpy()[0]
    axis = np.linspace(-6, 6, 121)
    z = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    raw = z @ np.linalg.cholesky(covariance[:2, :2]).T
    slopes = np.linalg.solve(covariance[:2, :2], covariance[:2, 2:])
    rate = np.logaddexp(0, -mu[0] - raw[:, 0]) / fit.units.time
    diffusion = np.logaddexp(0, mu[1] + raw[:, 1]) * fit.units.outcome / np.sqrt(fit.units.time)
    centre, spread = mu[2:] + raw @ slopes, covariance[2:, 2:] - covariance[2:, :2] @ slopes
    total, means = 0.0, []
    for _, rows in data.groupby("id"):
        value, levels, _ = dense(rows.y.to_numpy(), rows.time.to_numpy(), rate, diffusion, fit.sigma, centre, spread)
        logs = np.log(0.1**2 / (2 * np.pi)) - (z**2).sum(axis=1) / 2 - value
        total += logsumexp(logs)
        means.append(np.exp(logs - logsumexp(logs)) @ np.hstack([mu[:2] + raw, levels]))
    assert fit.llf == pytest.approx(total, abs=5e-5)
    np.testing.assert_allclose(fit.subjects("raw"), means, atol=2e-4)


def test_predictions_equal_the_dense_conditional_mean(bayes, data):
    rows = data[data.id == 4]
    times = np.concatenate([rows.time, [0.1, 7.77, rows.time.max() + 2, 1e6]])
    drift, diffusion, t0_mean, mean = bayes.subjects().loc[4]
    prior, covariance, n = mean + t0_mean * np.exp(drift * times), process(times, -drift, diffusion), len(rows)
    weights = np.linalg.solve(covariance[:n, :n] + bayes.sigma**2 * np.eye(n), rows.y - prior[:n])
    predicted = bayes.predict({"id": np.full(len(times), 4), "time": times})
    np.testing.assert_allclose(predicted, prior + covariance[:, :n] @ weights, rtol=1e-10)
    np.testing.assert_allclose(bayes.fitted()[rows.index], predicted[:n], rtol=1e-10)


def test_each_subject_is_at_its_highest_peak():
    """Rounding gives one of these subjects a second, slower peak that a fixed slow start steps over."""
    data = simulated_dynamics(50, 40, seed=9)
    fit = mb.dynamics("y", data.assign(y=data["y"].round().clip(3, 7)), subject="id", time="time")
    series, done = fit.panel.series, fit.passes[0]

    def peaks(starts):
        return modes.climb(series, done.prior, np.log(starts), np.log(done.error), 1e-9).value

    found = peaks(softplus(SIGNS * done.raw[:, :2]))
    for start in itertools.product([0.005, 0.05, 0.5, 5], [0.15, 0.7, 3]):
        assert (found < peaks(np.tile(start, (50, 1))) + 1e-5).all()


@pytest.mark.parametrize(
    ("shape", "settings", "error"),
    [((12, 6), {"seed": 109, "error": 0.8}, 0.6557), ((15, 8), {"seed": 159, "error": 0.2, "spread": 1.5}, 0.3886)],
)
def test_a_peak_that_is_the_higher_only_once_the_error_has_followed(shape, settings, error, monkeypatch):
    """Without the free steps, the search first settles at the lower of two peaks. R's plain version finds these too."""
    monkeypatch.setattr(shared_error, "MOST_FREE_STEPS", 0)
    fit = mb.dynamics("y", simulated_dynamics(*shape, **settings), subject="id", time="time")
    assert fit.passes[0].error == pytest.approx(error, abs=1e-4)
