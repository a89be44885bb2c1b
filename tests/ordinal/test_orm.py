import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import most_bridge as mb
from most_bridge.formula.factor import label
from most_bridge.likelihood.ordinal import rows as engine_rows

FORMULA = "y ~ yprev + tx + x"
CAV = "state ~ factor(yprev) + gap + years + dage + sex"
RANDOM = "~ 1 | id"
LINKS = ["logit", "probit", "cloglog", "loglog", "cauchit"]


def continuous(count, per_subject=5, seed=1):
    random = np.random.default_rng(seed)
    subject, x = np.arange(count) // per_subject, random.normal(size=count)
    y = x + random.normal(0, 1.5, count)[subject] + random.logistic(size=count)
    return pd.DataFrame({"id": subject, "site": subject // 3, "x": x, "y": y})


def assert_same(first, second, rtol=1e-5):
    assert_allclose(first.llf, second.llf, atol=2e-5, rtol=0)
    assert_allclose(first.estimates, second.estimates, rtol=rtol, atol=1e-4)
    assert_allclose(first.tidy()["se"], second.tidy()["se"], rtol=10 * rtol)


def test_cav_needs_more_than_21_nodes(cav):
    settled, stated = (mb.orm(CAV, cav, random="~ 1 | PTNUM", nodes=nodes) for nodes in (None, 21))
    assert (round(settled.llf, 4), round(stated.llf, 3)) == (-1923.9085, -1923.911)
    assert settled.nodes > 21
    assert round(settled.random_params["PTNUM: sd((Intercept))"], 2) == 3.16


def test_a_small_sd_has_no_rival_at_zero():
    random = np.random.default_rng(3)
    subject = np.arange(1200) // 6
    y = np.searchsorted([-1, 1], random.logistic(random.normal(0, 0.3, 200)[subject]))
    fit = mb.orm("y ~ 1", pd.DataFrame({"id": subject, "y": y}), random=RANDOM)
    assert 0.1 < fit.random_params.iloc[0] < 0.38
    assert fit.llf - fit.update(random=None).llf < 1.9
    assert not fit.notes


@pytest.mark.parametrize("random", [None, RANDOM])
@pytest.mark.parametrize("size", [1e8, 1e12])
def test_a_wild_value_is_not_separation(rows, size, random):
    formula, table = "y ~ yprev + tx", rows.astype({"yprev": float})
    highest = table["y"].idxmax()
    table.loc[highest, "yprev"] = size
    fit = mb.orm(formula, table, random=random)
    assert not fit.separated
    assert_same(fit, mb.orm(formula, table.drop(highest), random=random))


def test_a_wild_value_against_the_trend_is_named(rows):
    table = rows.astype({"yprev": float})
    table.loc[lowest := table["y"].idxmin(), "yprev"] = 1e12
    with pytest.raises(mb.DataError, match=rf"yprev is 1e\+12 in the row with index {lowest}"):
        mb.orm(FORMULA, table)


@pytest.mark.parametrize("formula", ["y ~ tx", "y ~ tx + x"])
@pytest.mark.parametrize("size", [1e9, -1e9, 1e12, -1e20])
def test_a_wild_value_in_a_partial_term_is_named(rows, formula, size):
    table = rows.copy()
    table.loc[lowest := table["y"].idxmin(), "x"] = size
    with pytest.raises(mb.DataError, match=rf"x is -?1e\+\d+ in the row with index {lowest}"):
        mb.orm(formula, table, partial="~ x", constraint=[5])


@pytest.mark.parametrize("effect", ["average", "zero", "subject"])
@pytest.mark.parametrize("options", [{"link": "cloglog", "partial": "~ tx", "constraint": [5]}, {"random": RANDOM}])
def test_residuals_follow_from_the_predictions(rows, options, effect):
    table = rows.assign(x=rows["x"].mask(rows.index % 9 == 0)).sample(frac=1, random_state=1)
    fit = mb.orm("y ~ tx + x + offset(x / 3)", table, **options)
    chances = fit.predict(effect=effect)
    excess = table.loc[chances.index, "y"].to_numpy()[:, None] - chances.columns.to_numpy()
    for type, scores in {"probability": np.sign(excess), "response": excess}.items():
        expected = (chances * scores).sum(axis=1).rename("residual")
        pd.testing.assert_series_equal(fit.residuals(type, effect), expected, atol=1e-12)


def test_both_peaks_in_the_sd_are_seen(cav):
    fit = mb.orm(CAV, cav, link="cloglog", random="~ 1 | PTNUM")
    assert any("another peak" in note for note in fit.notes)
    lower, _, upper = fit.intervals(method="profile", components="random").iloc[0]
    assert lower == 0
    assert upper > 2


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_statsmodels_agrees(rows, link):
    model = pytest.importorskip("statsmodels.miscmodels.ordinal_model").OrderedModel
    theirs = model(rows["y"], rows[["yprev", "x"]], distr=link).fit(method="newton", disp=False)
    fit = mb.orm("y ~ yprev + x", rows, link=link)
    assert_allclose(fit.llf, theirs.llf, rtol=1e-9)
    assert_allclose(fit.bse[-2:], theirs.bse[:2], rtol=1e-4)
    assert_allclose(fit.predict(), theirs.predict(), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"cluster": "id"}, {"random": RANDOM}, {"partial": "~ tx"}])
def test_a_weight_counts_a_row_that_many_times(rows, options):
    weighted = rows.assign(count=rows["count"].where(rows["x"] < 1.5, 0))
    fit = mb.orm(FORMULA, weighted, weights="count", **options)
    assert_same(fit, mb.orm(FORMULA, weighted.loc[weighted.index.repeat(weighted["count"])], **options))
    assert "with a weight of 0 dropped" in fit.notes[0]


@pytest.mark.parametrize("size", [1e-12, 1e12])
def test_the_size_of_the_weights_only_scales_the_information(rows, size):
    fit, scaled = mb.orm(FORMULA, rows), mb.orm(FORMULA, rows.assign(w=size), weights="w")
    assert_allclose(scaled.params, fit.params, rtol=1e-5)
    assert_allclose([scaled.llf, *scaled.bse], [fit.llf * size, *fit.bse / np.sqrt(size)], rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"random": RANDOM}, {"partial": "~ x"}])
@pytest.mark.parametrize(("unit", "origin"), [(1e-12, 0), (1e12, 0), (1, 1e9)])
def test_units_and_origins_change_nothing_else(rows, options, unit, origin):
    fit, moved = (mb.orm(FORMULA, table, **options) for table in (rows, rows.assign(x=rows["x"] * unit + origin)))
    assert_allclose(moved.llf, fit.llf, atol=2e-5, rtol=0)
    assert_allclose([moved.params["x"] * unit, moved.bse["x"] * unit], [fit.params["x"], fit.bse["x"]], rtol=1e-4)


@pytest.mark.parametrize("options", [{"cluster": "id"}, {"random": RANDOM}])
def test_row_order_and_labels_change_nothing(rows, options):
    shuffled = rows.sample(frac=1, random_state=1).assign(id=lambda table: "s" + (table["id"] * 7 % 127).astype(str))
    before = shuffled.copy()
    fit, other = mb.orm(FORMULA, rows, **options), mb.orm(FORMULA, shuffled, **options)
    assert_same(fit, other)
    assert other.predict().index.equals(shuffled.index)
    assert_allclose(other.predict().loc[rows.index], fit.predict(), atol=1e-5)
    pd.testing.assert_frame_equal(shuffled, before)


def test_an_offset_at_the_estimate_keeps_the_fit(rows):
    fit = mb.orm(FORMULA, rows)
    held = mb.orm("y ~ tx + x + offset(known)", rows.assign(known=fit.params["yprev"] * rows["yprev"] + 500))
    assert_allclose(held.llf, fit.llf)
    assert_allclose(held.params, fit.params.drop("yprev") - np.repeat([500, 0], [4, 2]), atol=1e-4)


def test_reversing_the_levels_mirrors_the_link(rows):
    fit = mb.orm(FORMULA, rows, link="cloglog")
    mirrored = mb.orm(FORMULA, rows, link="loglog", levels=[5, 4, 3, 2, 1])
    assert list(mirrored.params.index[:2]) == ["y>=4", "y>=3"]
    assert_allclose([mirrored.llf, *mirrored.params[4:]], [fit.llf, *-fit.params[4:]], rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"cluster": "id"}, {"random": RANDOM}, {"random": RANDOM, "cluster": "site"}])
def test_the_structured_solver_equals_the_dense_one(monkeypatch, options):
    table = continuous(90)
    sparse = mb.orm("y ~ x", table, **options)
    covariance, _ = sparse.cov_params(), sparse.bse
    assert sparse._evaluation.information.block is not None
    monkeypatch.setattr(engine_rows, "FEW_INTERCEPTS", 100)
    dense = mb.orm("y ~ x", table, **options)
    assert dense._evaluation.information.block is None
    assert_same(sparse, dense)
    assert_allclose(covariance, dense.cov_params(), atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"cluster": "id"}, {"random": RANDOM}])
def test_thousands_of_intercepts_need_no_dense_matrix(options):
    table = continuous(6000)
    mb.orm("y ~ x", table[:100], **options).tidy()
    tracemalloc.start()
    fit = mb.orm("y ~ x", table, **options)
    errors = fit.bse.to_numpy()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000**2 * 8 / 4
    chosen = np.array([0, 1, 17, 333, 2999, 5500, 5997, 5998, 5999])
    units = (np.arange(len(fit.theta))[:, None] == chosen).astype(float)
    assert_allclose(errors[chosen] ** 2, (units * fit.covariance_times(units)).sum(axis=0), rtol=1e-4)
    assert fit.cov_params(intercepts=False).shape == (1, 1)
    with pytest.raises(mb.LimitError, match="intercepts=False"):
        fit.cov_params()


@pytest.mark.parametrize("link", LINKS)
def test_a_continuous_outcome_is_fitted_by_its_ranks(link):
    table = continuous(400)
    fit, other = (mb.orm(formula, table, link=link) for formula in ("y ~ x", "exp(3 * y) ~ x"))
    assert_allclose(fit.params, other.params)
    assert not fit.separated
    assert list(other.params.index[:-1]) == [f"y>={label(value)}" for value in np.sort(np.exp(3 * table["y"]))[1:]]


@pytest.mark.parametrize("options", [{}, {"weights": "count"}])
def test_repeated_rows_are_computed_once(rows, options):
    table, formula = pd.concat([rows] * 9), FORMULA + " + offset(time / 9)"
    fit, repeated = (mb.orm(formula, each, cluster="id", **options) for each in (rows, table))
    assert len(repeated._solver().rows) < 2 * len(rows)
    assert_allclose([repeated.llf, *repeated.params, *repeated.bse], [9 * fit.llf, *fit.params, *fit.bse], rtol=1e-5)


def test_a_large_table_starts_from_a_sample_and_ends_at_the_optimum(rows):
    rare = rows.assign(rare=np.isin(np.arange(len(rows)), [3, 50, 200]).astype(int))
    distinct = pd.concat([rare] * 64).assign(x=lambda table: table["x"] + 1e-12 * np.arange(len(table)))
    fit, large = mb.orm(FORMULA + " + rare", rare), mb.orm(FORMULA + " + rare", distinct)
    assert_allclose(large.params, fit.params, atol=1e-4)
    assert_allclose(large.bse * 8, fit.bse, rtol=1e-4)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("random", [None, RANDOM])
def test_separation_is_named_and_leaves_the_rest_right(rows, link, random):
    spared = rows["id"] <= 10
    table = rows.assign(y=rows["y"].mask(spared, 1), spared=spared.astype(int))
    fit = mb.orm(FORMULA + " + spared", table, link=link, random=random)
    rest = mb.orm(FORMULA, table[~spared], link=link, random=random)
    assert fit.separated == ["spared"]
    assert "Separation" in fit.notes[0]
    assert fit.bse["spared"] == np.inf
    assert_allclose(fit.llf, rest.llf, atol=1e-3)
    assert_allclose([fit.params[:-1], fit.bse[:-1]], [rest.params, rest.bse], rtol=1e-3, atol=1e-3)
    assert np.isnan(fit.anova().loc["spared", "p_value"])


def test_a_separated_reference_level_takes_the_intercepts_with_it(rows):
    table = rows.assign(y=rows["y"].mask(rows["yprev"] == 1, 1))
    fit, rest = (mb.orm("y ~ factor(yprev) + x", each) for each in (table, table[table["yprev"] > 1]))
    assert fit.separated == list(fit.params.index[:-1])
    assert_allclose([fit.params["x"], fit.bse["x"]], [rest.params["x"], rest.bse["x"]], rtol=1e-4)


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize("levels", [2, 4, 60])
def test_complete_separation(link, levels):
    x = np.arange(120.0)
    fit = mb.orm("y ~ x", {"x": x, "y": x * levels // 120}, link=link)
    assert "x" in fit.separated


def test_a_separated_coefficient_has_one_profile_limit(rows):
    spared = rows["id"] <= 3
    fit = mb.orm("y ~ spared", rows.assign(y=rows["y"].mask(spared, 1), spared=spared.astype(int)))
    lower, _, upper = fit.intervals(method="profile").loc["fixed", "spared"]
    assert lower == -np.inf
    held = mb.orm("y ~ offset(z)", rows.assign(y=rows["y"].mask(spared, 1), z=upper * spared))
    assert_allclose(2 * (fit.llf - held.llf), stats.chi2.ppf(0.95, 1), atol=1e-3)


def test_free_partial_odds_on_a_factor_are_saturated(rows):
    fit = mb.orm("y ~ tx", rows, partial="~ tx")
    assert list(fit.params.index[4:]) == ["txtreated", *(f"txtreated:y>={level}" for level in (3, 4, 5))]
    shares = pd.crosstab(rows["tx"], rows["y"], normalize="index")
    assert_allclose(fit.predict({"tx": shares.index}), shares, atol=1e-6)
    assert_allclose(mb.orm("y ~ 1", rows, partial="~ tx").llf, fit.llf)


def test_partial_odds_with_the_top_levels_never_reached(rows):
    table = rows.assign(y=rows["y"].mask((rows["tx"] == "treated") & (rows["y"] > 2), 2))
    fit = mb.orm("y ~ tx", table, partial="~ tx")
    assert fit.separated == [f"txtreated:y>={level}" for level in (3, 4, 5)]
    shares = pd.crosstab(table["tx"], table["y"], normalize="index")
    assert_allclose(fit.predict({"tx": shares.index}), shares, atol=1e-6)


def test_constraints(rows):
    listed, mapped = (mb.orm(FORMULA, rows, partial="~ tx", constraint=each) for each in ([5], {5: 4}))
    assert_allclose(listed.params["txtreated:y>=5"], 4 * mapped.params["txtreated:f(y)"], rtol=1e-5)
    assert mb.anova(mb.orm(FORMULA, rows), listed)["reference"][2] == "chi2(1)"
    assert_allclose(listed.anova().loc["(partial odds)", "p_value"], listed.pvalues["txtreated:y>=5"])


def test_a_negative_probability_is_an_error(rows):
    with pytest.raises(mb.DataError, match="y = 3 a negative probability where txtreated = 1"):
        mb.orm("y ~ tx", rows[(rows["y"] != 3) | (rows["tx"] == "control")], partial="~ tx")
    fit = mb.orm("y ~ x", rows, partial="~ x")
    with pytest.raises(mb.DataError, match="negative probability"):
        fit.predict({"x": [-1e3, 1e3]})


@pytest.mark.parametrize("options", [{}, {"random": RANDOM}, {"random": RANDOM, "nodes": 1}])
def test_profile_limits_of_a_coefficient_cost_the_quantile(rows, options):
    table = rows[rows["id"] <= 40].assign(y=lambda table: table["y"] > 2, x=lambda table: table["x"] * 1e6)
    fit = mb.orm("y ~ x", table, **options)
    for limit in fit.intervals(0.9, "profile", "fixed").loc["fixed", "x"].iloc[[0, 2]]:
        held = mb.orm("y ~ offset(z)", table.assign(z=limit * table["x"]), **options)
        assert_allclose(2 * (fit.llf - held.llf), stats.chi2.ppf(0.9, 1), atol=1e-3)


def test_clustered_profile_limits_follow_the_clustered_errors(rows):
    fit = mb.orm("y ~ tx", rows, cluster="id")
    assert fit.bse["txtreated"] > 1.3 * mb.orm("y ~ tx", rows).bse["txtreated"]
    assert_allclose(fit.intervals(method="profile").iloc[-1], fit.intervals().iloc[-1], atol=0.01)


def test_predictions_agree_with_each_other_and_with_draws(rows):
    fit = mb.orm("y ~ time + tx", rows, random=RANDOM)
    probability = fit.predict()
    assert_allclose(fit.predict(kind="exceedance"), probability.iloc[:, ::-1].cumsum(axis=1).iloc[:, ::-1])
    assert_allclose(fit.predict(kind="mean"), probability @ np.arange(1, 6))
    assert_allclose(fit.predict(kind="quantile", q=0.8), 1 + (probability.cumsum(axis=1) < 0.8).sum(axis=1))
    own = fit.predict(rows, "linear", "subject") - fit.predict(rows, "linear")
    assert_allclose(own, fit.ranef().loc[rows["id"], "(Intercept)"])
    assert np.corrcoef(own, rows["y"])[0, 1] > 0.6
    drawn = pd.concat([fit.simulate(seed)["y"] for seed in range(200)]).value_counts(normalize=True).sort_index()
    assert_allclose(drawn, probability.mean(), atol=0.01)
    assert fit.predict({"time": [np.nan, 1], "tx": ["control"] * 2}).isna().all(axis=1).tolist() == [True, False]


def test_fits_pickle_and_run_in_threads(rows):
    with ThreadPoolExecutor(3) as pool:
        fits = list(pool.map(lambda _: mb.orm(FORMULA, rows, random=RANDOM), range(3)))
    assert len({fit.llf for fit in fits}) == 1
    text = repr(fits[0].summary())
    copy = pickle.loads(pickle.dumps(fits[0]))
    assert repr(copy.summary()) == text
    assert_allclose(copy.loglik_at(copy.estimates), copy.llf, atol=1e-5, rtol=0)


def test_an_sd_without_limit_is_no_fit(rows):
    with pytest.raises(mb.ConvergenceError, match="without limit"):
        mb.orm("y ~ 1", rows[rows["id"] <= 20].assign(y=lambda table: table["id"] % 3), random=RANDOM)


@pytest.mark.parametrize(
    ("formula", "change", "options", "message"),
    [
        (FORMULA, lambda t: t[:0], {}, "nothing to fit"),
        (FORMULA, lambda t: t.assign(y=3), {}, "y is 3 in every row"),
        (FORMULA, lambda t: t.assign(y=t["y"].map("s{}".format)), {}, "no order"),
        (FORMULA, lambda t: t.assign(y=t["y"].replace(5, np.inf)), {}, "y is infinite"),
        (FORMULA, lambda t: t.assign(x=np.inf), {}, "x is infinite"),
        (FORMULA, lambda t: t.assign(x=0.1), {}, "x is constant"),
        (FORMULA, lambda t: t.assign(x=t["x"] * 1e200), {}, "too large"),
        (FORMULA, lambda t: t.assign(x=1 - 2 * t["yprev"]), {}, "x is collinear with yprev"),
        ("y ~ yprevious", None, {}, "no column"),
        ("y ~ x | id", None, {}, "bar"),
        (FORMULA, None, {"link": "logistic"}, "link must be"),
        (FORMULA, None, {"levels": [1, 2, 3]}, "leaves out '4'"),
        (FORMULA, None, {"weights": "x"}, "0 or more"),
        (FORMULA, None, {"weights": np.ones(3)}, "name of a column"),
        (FORMULA, None, {"random": "~ time | id"}, "one random intercept"),
        (FORMULA, None, {"nodes": 3}, "Give random"),
        (FORMULA, None, {"random": RANDOM, "nodes": 0}, "whole number"),
        (FORMULA, None, {"random": RANDOM, "cluster": "time"}, "whole subjects"),
        (FORMULA, lambda t: t.assign(id=1), {"random": RANDOM}, "one subject"),
        (FORMULA, lambda t: t.assign(id=1), {"cluster": "id"}, "one value"),
        (FORMULA, lambda t: t[t["time"] == 1], {"random": RANDOM}, "two rows"),
        (FORMULA, None, {"constraint": [5]}, "Give partial"),
        (FORMULA, None, {"partial": "~ 1"}, "must name terms"),
        (FORMULA, None, {"partial": "~ tx", "constraint": [1]}, "lowest level"),
        (FORMULA, None, {"partial": "~ tx", "constraint": [9]}, "has the levels"),
        (FORMULA, None, {"partial": "~ tx", "constraint": dict.fromkeys([2, 3, 4, 5], 1)}, "same effect"),
        ("x ~ tx", None, {"partial": "~ tx"}, "past the limit"),
    ],
)
def test_bad_input_is_named(rows, formula, change, options, message):
    with pytest.raises(mb.MostBridgeError, match=message):
        mb.orm(formula, rows if change is None else change(rows), **options)
