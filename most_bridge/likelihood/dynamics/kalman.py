"""The Kalman filter for all subjects at once, with exact first derivatives.

With phi_j = exp(drift gap_j), the differences d_j = y_j - phi_j y_(j-1) have a tridiagonal covariance T, and the
filter is its factorisation T = L D L': D holds the innovation variances and L^-1 d the innovations. Setting phi to 0
in each subject's first row separates the subjects, so one LAPACK call filters them all, whatever their lengths.

The mean of d is linear in b = (t0_mean + mean, mean), so a normal prior on t0_mean and mean integrates in closed form.
A *lane* is one trial value of every subject's parameters; arrays have the shape (..., lanes, subjects).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpttrf, dpttrs, dtbtrs

from most_bridge.arrays import Array
from most_bridge.likelihood.dynamics.series import Series

# Lanes are filtered in batches of about this many rows, which stay in the processor's cache.
BATCH = 12_000


class Filtered(NamedTuple):
    """Minus the log-likelihood, its derivatives, and the posterior of the levels (t0_mean, mean)."""

    value: Array
    by_logs: Array  # by the logs of -drift, diffusion and error
    by_centre: Array  # by the prior mean of the levels
    by_covariance: Array  # by the entries 00, 01 and 11 of their prior covariance, with 10 held
    levels: Array
    level_covariance: Array  # the entries 00, 01 and 11


def run_filter(
    series: Series,
    rate: Array,
    diffusion: Array,
    error: Array | float,
    centre: Array,
    root: Array,
    by_prior: bool = True,
) -> Filtered:
    """Filter at `rate` = -drift, with the levels distributed as N(centre, root root'); `root` may be singular.

    Without `by_prior`, the derivatives by that distribution are left empty.
    """
    size = max(1, BATCH // len(series.y))
    if size >= len(rate):
        return _filter(series, rate, diffusion, np.square(error), centre, root, by_prior)
    error, centre = np.broadcast_to(error, (len(rate), 1)), np.broadcast_to(centre, (2, *rate.shape))
    batches = [slice(start, start + size) for start in range(0, len(rate), size)]
    parts = [_filter(series, rate[at], diffusion[at], error[at] ** 2, centre[:, at], root, by_prior) for at in batches]
    return Filtered(*(np.concatenate(field, axis=-2) for field in zip(*parts)))


def smooth(series: Series, natural: Array, error: float) -> Array:
    """E(eta + mean | y) in each row, given each subject's (drift, diffusion, t0_mean, mean)."""
    drift, diffusion, t0_mean, mean = natural.T
    factor = _Factor(series, -drift[None], diffusion[None], np.array([[error**2]]))
    weights = factor.solved[:, 0]
    start, level = series.spread(np.array([t0_mean + mean, mean]) - series.first)
    u = weights[0] - start * weights[1] - level * weights[2]
    return series.y - error**2 * (u - np.roll(factor.phi[0] * u, -1))


def draw(series: Series, natural: Array, error: float, generator: np.random.Generator) -> Array:
    """New outcomes at the same times, given each subject's (drift, diffusion, t0_mean, mean)."""
    drift, diffusion, t0_mean, mean = natural.T
    phi, _, noise, _ = _transition(series, -drift, diffusion)
    shocks = np.sqrt(noise) * generator.standard_normal(len(phi))
    shocks[series.starts] = t0_mean
    eta = _run_back(phi[:0:-1], shocks[::-1])[::-1]
    return eta + series.spread(mean) + error * generator.standard_normal(len(phi))


def _transition(series: Series, rate: Array, diffusion: Array) -> tuple[Array, Array, Array, Array]:
    """For each row: phi, 1 - phi, the variance that the process gains over the gap, and log phi."""
    exponent = series.spread(-rate) * series.gaps
    pull = -np.expm1(exponent)
    phi = 1 - pull
    noise = series.spread(diffusion**2 / (2 * rate)) * pull * (1 + phi)
    phi[..., series.starts] = 0
    return phi, pull, noise, exponent


def _run_back(multipliers: Array, terms: Array) -> Array:
    """x_j = terms_j + multipliers_j x_(j+1)."""
    band = np.empty((2, len(terms)), order="F")
    np.negative(multipliers, out=band[0, 1:])
    return dtbtrs(band, terms, uplo="U", diag="U")[0]


class _Factor:
    """T = L D L', and T^-1 times three columns: the differences, and the two that multiply b in their mean."""

    def __init__(self, series: Series, rate: Array, diffusion: Array, variance: Array) -> None:
        self.phi, self.pull, self.noise, self.exponent = _transition(series, rate, diffusion)
        carried = variance * self.phi
        diagonal = self.noise + variance + carried * self.phi
        # A spare last row spares LAPACK a matrix of one row, which its wrapper refuses.
        bands = np.ones((2, diagonal.size + 1))
        bands[0, :-1], bands[1, :-1], bands[1, -1] = diagonal.ravel(), -carried.ravel(), 0
        pivots, lower, failed = dpttrf(bands[0], bands[1, 1:], 1, 1)
        self.difference = series.change - self.phi * series.previous
        columns = np.zeros((3, len(pivots)))
        columns[0, :-1], columns[2, :-1] = self.difference.ravel(), self.pull.ravel()
        columns[1, :-1].reshape(self.phi.shape)[:, series.starts] = 1
        self.solved = dpttrs(pivots, lower, columns.T, 1)[0].T[:, :-1].reshape(3, *self.phi.shape)
        self.pivots, self.lower = pivots[:-1] * np.nan if failed else pivots[:-1], lower[:-1]


def _filter(
    series: Series, rate: Array, diffusion: Array, variance: Array, centre: Array, root: Array, by_prior: bool
) -> Filtered:
    factor = _Factor(series, rate, diffusion, variance)
    phi, (of_data, of_start, of_mean) = factor.phi, factor.solved
    g0, a00, a01 = factor.solved.take(series.starts, axis=2)
    g1, a11 = series.total(factor.pull * of_data), series.total(factor.pull * of_mean)

    # The prior N(m, S) of b meets the information A and score g. Adjugates let either matrix be singular, and
    # nothing cancels as the error goes to 0.
    m0, m1 = centre[0] + centre[1] - series.first, centre[1] - series.first
    (r00, r01), (r10, r11) = root.tolist()
    t0, t1 = r00 + r10, r01 + r11
    s00, s01, s11 = t0 * t0 + t1 * t1, t0 * r10 + t1 * r11, r10 * r10 + r11 * r11
    det_s, det_a = np.square(r00 * r11 - r01 * r10), a00 * a11 - a01 * a01
    det = 1 + a00 * s00 + 2 * a01 * s01 + a11 * s11 + det_a * det_s
    v00, v01, v11 = (s00 + det_s * a11) / det, (s01 - det_s * a01) / det, (s11 + det_s * a00) / det
    n0, n1 = s11 * m0 - s01 * m1, s00 * m1 - s01 * m0
    b0 = (m0 + a11 * n0 - a01 * n1) / det + v00 * g0 + v01 * g1
    b1 = (m1 + a00 * n1 - a01 * n0) / det + v01 * g0 + v11 * g1
    h0, h1 = a11 * g0 - a01 * g1, a00 * g1 - a01 * g0
    w0 = (g0 - a00 * m0 - a01 * m1 + s11 * h0 - s01 * h1 - det_a * n0) / det
    w1 = (g1 - a01 * m0 - a11 * m1 + s00 * h1 - s01 * h0 - det_a * n1) / det

    # u = T^-1 (d - E d) at the posterior mean of b, and its two independent departures from there.
    level = series.spread(b1)
    u = of_data - series.spread(b0) * of_start - level * of_mean
    mean_sd = np.sqrt(v11)
    shared = v01 / np.maximum(mean_sd, 1e-150)
    mean_sd = series.spread(mean_sd)
    u_mean = series.spread(shared) * of_start + mean_sd * of_mean
    u_start = series.spread(np.sqrt(np.maximum(v00 - shared**2, 0))) * of_start
    residual = factor.difference - level * factor.pull
    value = series.total(np.log(factor.pivots).reshape(phi.shape) + residual * u) - b0 * u.take(series.starts, axis=1)
    value += np.log(det) + (b0 - m0) * w0 + (b1 - m1) * w1 + series.lengths * np.log(2 * np.pi)

    # The two middle bands of T^-1 - E(u u') are twice the derivative by T.
    inverse = _run_back(factor.lower**2, 1 / factor.pivots)
    band: Array = np.zeros(phi.size)
    band[1:] = -factor.lower * inverse[1:]
    for part in (u.ravel(), u_mean.ravel(), u_start.ravel()):
        inverse -= part * part
        band[1:] -= part[1:] * part[:-1]
    diagonal, band = inverse.reshape(phi.shape), band.reshape(phi.shape)
    through_phi = diagonal * phi - band
    by_phi = variance * through_phi - u * (series.previous - level) - u_mean * mean_sd
    by_diffusion = series.total(diagonal * factor.noise)
    by_rate = series.total(factor.exponent * phi * (by_phi - series.spread(diffusion**2 / (2 * rate)) * diagonal * phi))
    by_error = variance * series.total(diagonal + phi * (through_phi - band))

    by_centre = by_covariance = np.empty((0, *rate.shape))
    if by_prior:
        k00 = (a00 + det_a * s11) / det - w0 * w0
        k01 = (a01 - det_a * s01) / det - w0 * w1
        k11 = (a11 + det_a * s00) / det - w1 * w1
        by_centre, by_covariance = np.array([-w0, -w0 - w1]), np.array([k00, k00 + k01, k00 + 2 * k01 + k11]) / 2
    return Filtered(
        value / 2,
        np.array([by_rate - by_diffusion / 2, by_diffusion, by_error]),
        by_centre,
        by_covariance,
        np.array([b0 - b1, b1 + series.first]),
        np.array([v00 - 2 * v01 + v11, v01 - v11, v11]),
    )
