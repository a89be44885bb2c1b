"""The engine at fixed parameters: values against plain versions, derivatives against differences."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from most_bridge.likelihood.ordinal.fixed_rule import FixedRule
from most_bridge.likelihood.ordinal.independent import IndependentLikelihood
from most_bridge.likelihood.ordinal.links import EDGE, LINKS
from most_bridge.likelihood.ordinal.marginal import MarginalLikelihood
from most_bridge.likelihood.ordinal.quadrature import log_rule, nodes_for, normal_rule
from most_bridge.likelihood.ordinal.rows import Rows
from most_bridge.likelihood.ordinal.settling import Settler
from most_bridge.structures.loading import named_loading

DISTRIBUTIONS = {
    "logit": stats.logistic,
    "probit": stats.norm,
    "cloglog": stats.gumbel_l,
    "loglog": stats.gumbel_r,
    "cauchit": stats.cauchy,
}
every_link = pytest.mark.parametrize("link", LINKS)
few_and_many = pytest.mark.parametrize("intercepts", [3, 40])


def problem(intercepts, lengths=(1, 2, 3, 5, 8, 8, 30), extras=True):
    """Rows with weights, an offset and a partial term, in no order; their subjects; the loading; parameters."""
    random = np.random.default_rng(intercepts)
    subject = random.permutation(np.repeat(np.arange(len(lengths)), lengths))
    count = len(subject)
    gaps = random.uniform(0, 0.5, (int(extras), count))
    offset, weights = (random.normal(0, 0.3, count), random.uniform(0.5, 2, count)) if extras else (None, None)
    level = random.integers(intercepts + 1, size=count)
    rows = Rows(intercepts, level, random.normal(size=(5, count)), gaps, offset, weights)
    x = np.concatenate([np.linspace(1.5, -1.5, intercepts), [0.3, -0.2, 0.1, 0.2, 0.1], [1.2, -0.4, 0.8]])
    return rows, subject, named_loading("decay", random.integers(4, size=count).astype(float)), x


def plain_log_p(rows, link, x, shift=0.0):
    cuts, beta = np.concatenate([[np.inf], x[: rows.intercepts], [-np.inf]]), x[rows.intercepts : rows.size]
    linear = beta @ rows.columns + (0 if rows.offset is None else rows.offset) + shift
    upper = cuts[rows.level] + linear + beta[-1] * rows.gap_columns.sum(axis=0)
    lower, distribution = cuts[rows.level + 1] + linear, DISTRIBUTIONS[link]
    with np.errstate(all="ignore"):
        p = np.maximum(distribution.cdf(upper) - distribution.cdf(lower), 0)
        p = np.where(upper + lower > 0, distribution.sf(lower) - distribution.sf(upper), p)
        return np.log(p) * (1 if rows.weights is None else rows.weights)


def differences(function, x, step=1e-5):
    return np.array([(function(x + move) - function(x - move)) / (2 * step) for move in step * np.eye(len(x))])


def as_matrix(information):
    block = information.block
    if block is None:
        return information.corner
    top = np.linalg.inv(block.solve(np.eye(len(information.border))))
    return np.block([[top, information.border], [information.border.T, information.corner]])


@every_link
def test_links_are_the_named_distributions(link):
    z, ours, theirs = np.array([-np.inf, -30, -3, -0.2, 0, 1, 3, np.inf]), LINKS[link], DISTRIBUTIONS[link]
    with np.errstate(all="ignore"):
        expected = theirs.cdf(z), theirs.sf(z), np.nan_to_num(theirs.pdf(z))
    assert_allclose([ours.cdf(z), ours.survival(z), ours.density(z)], expected, rtol=1e-12, atol=1e-150)
    p = np.array([1e-12, 0.3, 0.9])
    assert_allclose(ours.cdf(ours.quantile(p)), p, rtol=1e-10)


@pytest.mark.parametrize(
    ("link", "upper", "lower", "expected"),
    [
        ("logit", -2000.0, -EDGE, -2000.0),
        ("logit", 2001.0, 2000.0, -2000 + np.log1p(-np.exp(-1))),
        ("probit", 101.0, 100.0, stats.norm.logsf(100)),
        ("probit", -100.0, -EDGE, stats.norm.logcdf(-100)),
        ("cloglog", -2000.0, -2001.0, -2000 + np.log1p(-np.exp(-1))),
        ("cloglog", EDGE, 20.0, -np.exp(20)),
        ("loglog", 2001.0, 2000.0, -2000 + np.log1p(-np.exp(-1))),
        ("loglog", -20.0, -EDGE, -np.exp(20)),
        ("cauchit", 1e9 + 1, 1e9, -np.log(np.pi * 1e9 * (1e9 + 1))),
    ],
)
def test_links_are_exact_far_into_the_tails(link, upper, lower, expected):
    def terms(shift):
        return LINKS[link].terms(np.array([upper + shift]), np.array([lower + shift]), np.array([upper - lower]))

    here, step = terms(0), 1e-3 if link != "cauchit" else 1e4
    assert_allclose(here.log_p, expected, rtol=1e-12)
    assert_allclose(here.upper_slope + here.lower_slope, (terms(step).log_p - terms(-step).log_p) / (2 * step), 1e-6)
    assert np.isfinite(here).all()


@every_link
@few_and_many
def test_independent_rows(link, intercepts):
    rows, _, _, x = problem(intercepts)
    likelihood, x = IndependentLikelihood(rows, LINKS[link]), x[:-3]
    found = likelihood.evaluate(x)
    assert_allclose([-found.value, likelihood.loglik(x)], plain_log_p(rows, link, x).sum(), rtol=1e-11)
    assert_allclose(found.gradient, -differences(likelihood.loglik, x), rtol=1e-6, atol=1e-6)
    hessian = differences(lambda x: likelihood.evaluate(x).gradient, x, 1e-6)
    if link != "cauchit" or rows.few:
        assert_allclose(as_matrix(found.information), hessian, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("extras", [False, True])
def test_many_rows_add_up_to_the_same(extras):
    rows, _, _, x = problem(3, extras=extras)
    repeated = rows.take(np.tile(np.arange(len(rows)), 200))
    repeated.columns[0] += 1e-13 * np.arange(len(repeated))
    once, often = (IndependentLikelihood(each, LINKS["logit"]).evaluate(x[:-3]) for each in (rows, repeated))
    assert_allclose(often.value, 200 * once.value)
    assert_allclose(often.gradient, 200 * once.gradient)
    assert_allclose(often.information.corner, 200 * once.information.corner)


@every_link
@pytest.mark.parametrize("size", [1, 12])
def test_marginal_likelihood_settles_on_the_integral(link, size):
    rows, subject, loading, x = problem(3, (1, 2, 3, 6))
    rows = replace(rows, level=np.where(subject == 3, 0, rows.level))
    x[-3:-1] = np.array([1.0, 0.9]) * size
    weights, u = loading.weights(x[-3:]), np.linspace(-9, 9, 20_001)
    log_p = plain_log_p(rows, link, x, u[:, None] * weights)
    densities = [np.exp(log_p[:, subject == each].sum(axis=1)) * stats.norm.pdf(u) for each in range(4)]
    expected = np.log(integrate.simpson(densities, x=u)).sum()
    assert abs(Settler(MarginalLikelihood(rows, LINKS[link], subject, loading)).loglik(x) - expected) < 1e-5


@pytest.mark.parametrize("link", ["logit", "probit", "loglog"])
@few_and_many
def test_marginal_derivatives(link, intercepts):
    rows, subject, loading, x = problem(intercepts)
    x[-3:-1] /= 3
    likelihood = MarginalLikelihood(rows, LINKS[link], subject, loading)
    centres = likelihood.centre(likelihood.point(x))

    def evaluate(x):
        return likelihood.evaluate(likelihood.point(x), centres, log_rule(7))

    found = evaluate(x)
    assert_allclose(found.gradient, differences(lambda x: evaluate(x).value, x), rtol=1e-6, atol=1e-6)
    hessian = differences(lambda x: evaluate(x).gradient, x, 1e-6)
    assert_allclose(as_matrix(found.information), hessian, rtol=1e-5, atol=1e-4)


def test_padding_and_batches_change_nothing():
    rows, subject, loading, x = problem(3, np.random.default_rng(1).integers(1, 40, 300))

    def loglik(kept):
        codes = np.unique(subject[kept], return_inverse=True)[1]
        return Settler(MarginalLikelihood(rows.take(kept), LINKS["logit"], codes, loading.take(kept)), 45).loglik(x)

    parts = sum(loglik(np.flatnonzero(subject % 7 == part)) for part in range(7))
    assert_allclose(loglik(np.arange(len(rows))), parts, rtol=1e-11)


@pytest.mark.parametrize("nodes", [1, 2, 5])
@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_a_stated_rule_has_an_exact_gradient(link, nodes):
    rows, subject, loading, x = problem(3)
    rule = FixedRule(MarginalLikelihood(rows, LINKS[link], subject, loading), nodes)
    assert_allclose(rule.objective(x)[1], -differences(rule.loglik, x), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("scale", [0.1, 0.7, 1.6, 3, 20])
def test_the_rule_for_averages(scale):
    nodes, weights = normal_rule(nodes_for(scale))
    z = np.linspace(-3, 3, 13) * np.hypot(1, scale)
    assert_allclose(
        stats.norm.cdf(z[:, None] + scale * nodes) @ weights, stats.norm.cdf(z / np.hypot(1, scale)), 0, 1e-6
    )
