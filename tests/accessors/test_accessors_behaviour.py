"""Exact cases, invariances, large inputs and bad input."""

import functools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats

import most_bridge as mb
from most_bridge.inference.multiplicity import adjusted
from most_bridge.models.linear.inference import METHODS
from validation.catalogue.designs import orthodont, shuffled
from validation.catalogue.trials import FORMULA, MODELS, trial
from validation.random_designs import random_model


@functools.cache
def growth():
    return mb.lme("distance ~ age * Sex", orthodont(), random="~ age | Subject")


@functools.cache
def unstructured():
    return mb.gls(FORMULA, trial(), **MODELS["us"])


@functools.cache
def awkward(seed):
    return random_model(seed).fit()


def first_visit():
    return trial().dropna().query("v == 1")


@pytest.mark.parametrize("method", ["satterthwaite", "kenward-roger", "kenward-roger-linear"])
def test_classical_tests_are_recovered(method):
    rows = first_visit().query("arm != 'low'")
    arms = [rows.query("arm == @arm")["change"] for arm in ("high", "placebo")]
    for weights in (None, mb.varIdent(form="~ 1 | arm")):
        fit = mb.gls("change ~ arm", rows, weights=weights).inference(method)
        test = stats.ttest_ind(*arms, equal_var=weights is None)
        np.testing.assert_allclose([fit.df.iloc[1], fit.pvalues.iloc[1]], [test.df, test.pvalue], rtol=1e-4)
    plain = mb.gls("change ~ base + arm", first_visit())
    pd.testing.assert_frame_equal(plain.inference(method).anova(), plain.anova(), rtol=1e-4)


def test_kenward_roger_gives_hotellings_test():
    wide = orthodont().pivot(index=["Sex", "Subject"], columns="age", values="distance")
    boys, girls = wide.loc["Male"], wide.loc["Female"]
    difference, pooled = boys.mean() - girls.mean(), (15 * boys.cov() + 10 * girls.cov()) / 25
    statistic = 16 * 11 / 27 * difference @ np.linalg.solve(pooled, difference) * 22 / (25 * 4)
    structures = {"correlation": mb.corSymm(form="~ age | Subject"), "weights": mb.varIdent(form="~ 1 | age")}
    fit = mb.gls("distance ~ factor(age) * Sex", orthodont(), **structures).inference("kenward-roger-linear")
    test = fit.anova(terms=["Sex", "factor(age):Sex"]).iloc[0]
    np.testing.assert_allclose(test, [4, 22, statistic, stats.f.sf(statistic, 4, 22)], rtol=1e-4)


def test_independent_rows_give_the_least_squares_intervals():
    import statsmodels.api as sm

    rows = first_visit()
    fit, new = mb.gls("change ~ base", rows), {"base": [10.0, 35]}
    ols = sm.OLS(rows["change"], sm.add_constant(rows["base"])).fit()
    theirs = ols.get_prediction([[1, 10], [1, 35]])
    for interval in ("confidence", "prediction"):
        ours = fit.predict(new, interval=interval, coverage=0.9)[["lower", "upper"]]
        np.testing.assert_allclose(ours, theirs.conf_int(obs=interval == "prediction", alpha=0.1))
    np.testing.assert_allclose(fit.inference("jackknife", cluster="id").bse, ols.HC3_se)
    np.testing.assert_allclose(fit.inference("bias-reduced", cluster="id").bse, ols.HC2_se)


def test_a_missed_visit_is_predicted_from_the_others():
    fit, rows = unstructured(), trial()
    complete = rows.dropna().groupby("id").filter(lambda own: len(own) == 4)["id"].iloc[0]
    covariance = fit.getVarCov(individual=complete).to_numpy()
    own = rows.groupby("id").filter(lambda own: own["change"].isna().tolist() == [False, True, False, False])[:4]
    seen, residuals = [0, 2, 3], (own["change"] - fit.predict(own)).to_numpy()
    weights = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen, 1])
    found = fit.predict(own, interval="prediction", serial=True)
    np.testing.assert_allclose(found["estimate"].iloc[1], fit.predict(own).iloc[1] + weights @ residuals[seen])
    np.testing.assert_allclose(found["estimate"].iloc[seen], own["change"].iloc[seen])
    np.testing.assert_allclose(found["se"].iloc[seen], 0, atol=1e-6)


def test_rows_with_an_empty_cell_get_no_prediction():
    new = orthodont().head(3).assign(age=[9, np.nan, 11], Subject=["M01", "M01", None])
    found = growth().predict(new, interval="prediction")
    assert found["se"].isna().tolist() == found["estimate"].isna().tolist() == [False, True, False]
    assert found["se"].iloc[2] == pytest.approx(growth().predict(new, level=0, interval="prediction")["se"].iloc[2])
    assert growth().predict(new.head(0), interval="confidence").empty


def test_dunnett_and_tukey():
    random = np.random.default_rng(1)
    samples = [random.normal(shift, 1, size) for shift, size in [(0, 9), (0.5, 6), (1, 7), (1.6, 5)]]
    rows = {"arm": np.repeat(list("abcd"), [len(each) for each in samples]), "y": np.concatenate(samples)}
    means = mb.gls("y ~ arm", rows).emmeans("arm")
    dunnett = stats.dunnett(*samples[1:], control=samples[0], random_state=1)
    ours = means.contrast("trt.vs.ctrl")
    np.testing.assert_allclose(ours["p_value"], dunnett.pvalue, atol=1e-3)
    np.testing.assert_allclose(ours["lower"], dunnett.confidence_interval().low, atol=5e-3)
    tukey = stats.tukey_hsd(*samples).pvalue[np.triu_indices(4, 1)]
    np.testing.assert_allclose(means.contrast()["p_value"], tukey, atol=1e-5)


@pytest.mark.parametrize(("means", "df"), [(3, 2.5), (4, 12.3), (10, 200.0)])
def test_both_integrals_give_the_studentised_range(means, df):
    first, second = np.triu_indices(means, 1)
    root, sizes = np.eye(means)[first] - np.eye(means)[second], np.linspace(1.5, 4, len(first))
    expected = stats.studentized_range.sf(np.sqrt(2) * sizes[[0, -1]], means, df)
    for adjust, tolerance in (("tukey", 1e-4), ("mvt", 1e-2)):
        found = adjusted(adjust, sizes, np.full(len(sizes), df), root, means, 0.95)[0]
        np.testing.assert_allclose(found[[0, -1]], expected, rtol=tolerance)


@pytest.mark.parametrize("method", METHODS)
def test_results_do_not_depend_on_row_order_or_units(method):
    rows = shuffled(trial()).assign(change=lambda t: t["change"] * 1e9, base=lambda t: (t["base"] + 1e4) * 1e-9)
    fits = [fit.inference(method) for fit in (unstructured(), mb.gls(FORMULA, rows, **MODELS["us"]))]
    plain, moved = (fit.emmeans("arm", by="visit").contrast() for fit in fits)
    np.testing.assert_allclose(moved[["se", "df", "p_value"]] / [1e9, 1, 1], plain[["se", "df", "p_value"]], 1e-4)
    np.testing.assert_allclose(*(fit.anova().iloc[1:] for fit in fits), rtol=1e-3)


def test_a_chosen_inference_is_kept_and_leaves_the_fit_alone():
    fit = growth()
    before = fit.tidy()
    robust = fit.inference("bias-reduced")
    pd.testing.assert_frame_equal(fit.tidy(), before)
    pd.testing.assert_frame_equal(robust.inference("nlme").tidy(), before)
    assert not np.allclose(robust.bse, fit.bse) and ".inference('bias-reduced')" in repr(robust.summary())
    copies = [
        pickle.loads(pickle.dumps(robust)),
        robust.update(),
        eval(robust.spec.to_python(), {"mb": mb, "data": orthodont()}),
    ]
    for other in copies:
        pd.testing.assert_frame_equal(other.tidy(), robust.tidy())
    table = robust.contrast(pd.DataFrame(np.eye(4), columns=robust.params.index))
    np.testing.assert_allclose(table, robust.tidy().iloc[:4, 2:])
    pd.testing.assert_frame_equal(mb.anova(robust, type="marginal"), robust.anova("marginal"))


def test_a_subject_level_polynomial_is_tested_between_subjects():
    """Rounding in poly() makes nlme count these columns as varying within subjects, with 78."""
    fit = mb.lme("distance ~ age + poly(g, 2)", orthodont().assign(g=np.arange(108) // 4), random="~ 1 | Subject")
    assert fit.df.tolist() == [80, 80, 24, 24]


def test_a_coefficient_that_rests_on_one_cluster_keeps_its_variance():
    rows = orthodont().assign(odd=lambda t: t["Subject"] == "M09")
    fit = mb.lme("distance ~ age + odd", rows, random="~ 1 | Subject")
    robust = fit.inference("bias-reduced")
    assert robust.bse["oddTRUE"] == pytest.approx(fit.bse["oddTRUE"], rel=0.05)
    assert "Subject M09" in robust.notes[0]


def test_a_variance_on_its_boundary_is_taken_as_known():
    rows = pd.DataFrame(
        {"id": np.arange(24) // 4, "x": np.arange(24) % 4.0, "y": np.random.default_rng(0).normal(size=24)}
    )
    rows["y"] -= 0.9 * rows.groupby("id")["y"].transform("mean")
    fit = mb.lme("y ~ x", rows, random="~ 1 | id")
    assert fit.boundary
    np.testing.assert_allclose(fit.inference("kenward-roger").df, 22, rtol=1e-4)
    assert np.isinf(mb.gls("y ~ x", rows, sigma=1).inference("kenward-roger").anova()["den_df"]).all()


def test_lags_follow_time_when_asked():
    rows = orthodont().drop(index=range(1, 108, 8))
    fit = mb.gls("distance ~ age", shuffled(rows), correlation=mb.corAR1(form="~ v | Subject"))
    wide = rows.assign(r=fit.residuals("pearson")).pivot(index="Subject", columns="v", values="r").to_numpy()
    products = [np.nanmean(wide[:, lag:] * wide[:, : 4 - lag]) for lag in range(4)]
    np.testing.assert_allclose(fit.ACF(form="~ v")["ACF"], np.divide(products, products[0]))
    variogram = fit.Variogram()
    np.testing.assert_allclose(variogram["model"], 1 - fit.cor_params["Phi"] ** np.arange(1, 4))
    np.testing.assert_allclose(variogram["variog"][0], np.nanmean(np.diff(wide) ** 2) / 2)
    assert fit.Variogram(nint=2, nearest=True)["n_pairs"].sum() == len(fit.Variogram(collapse="none"))


@pytest.mark.parametrize("long_series", [False, True])
def test_nothing_is_dense_in_the_rows(long_series):
    random, count = np.random.default_rng(1), 20_000
    rows = pd.DataFrame({"site": np.arange(count) // 5000, "id": np.arange(count) // 4, "time": np.arange(count)})
    rows["x"] = random.normal(size=count)
    rows["y"] = signal.lfilter([1], [1, -0.6], random.normal(size=count)) + rows["site"]
    if long_series:
        fit = mb.lme("y ~ x", rows, random="~ 1 | site", correlation=mb.corAR1(form="~ time"))
    else:
        fit = mb.lme("y ~ x", rows, random="~ 1 | site/id")
    tracemalloc.start()
    try:
        assert fit.inference("kenward-roger").df.iloc[0] == pytest.approx(3, abs=0.05)
        assert fit.inference("bias-reduced").df.iloc[0] == pytest.approx(3, abs=0.05)
        assert (fit.predict(rows.tail(3).assign(time=count), interval="prediction", serial=long_series)["se"] > 0).all()
        assert len(fit.ACF(3)) == 4 and len(fit.Variogram(maxDist=3)) == 3
        assert tracemalloc.get_traced_memory()[1] < 3e7
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.inference("kr"), "kenward-roger"),
        (lambda fit: fit.update(method="ML").inference("kenward-roger"), "REML"),
        (lambda fit: fit.inference("satterthwaite", cluster="Sex"), "applies only"),
        (lambda fit: fit.inference("empirical", cluster="age"), "divides"),
        (lambda fit: fit.inference("empirical", cluster="sex"), "Did you mean"),
        (lambda fit: mb.gls("distance ~ age", orthodont()).inference("empirical"), "independent units"),
        (lambda fit: fit.inference("empirical", cluster="Sex").anova(L=[[1, 0, 0, np.nan]]), "finite weight"),
        (lambda fit: fit.anova(terms=["age", "Sex"]), "25 and 79"),
        (lambda fit: fit.contrast([1, 0, 1, 0]), "25 and 79"),
        (lambda fit: fit.update(". ~ 0").anova(), "no coefficients"),
        (lambda fit: fit.anova(terms="Age"), "age:Sex"),
        (lambda fit: fit.anova(L=[1, 0]), "each of"),
        (lambda fit: fit.contrast({"Age": 1}), "'Age'"),
        (lambda fit: fit.contrast([0, 0, 0, 0]), "not all 0"),
        (lambda fit: fit.contrast({"age": 1}, null="a"), "null"),
        (lambda fit: fit.emmeans("sex"), "'Sex'"),
        (lambda fit: fit.emmeans("Sex", at={"Sex": "Boy"}), "no level 'Boy'"),
        (lambda fit: fit.emmeans("Sex", at={"age": np.inf}), "infinite"),
        (lambda fit: fit.emmeans("age").contrast(), "only one mean"),
        (lambda fit: fit.emmeans("Sex").contrast("trt.vs.ctrl", ref="Boy"), "no level"),
        (lambda fit: fit.emmeans("age", at={"age": range(30_000)}), "limit"),
        (lambda fit: fit.getVarCov("marginal", "X01"), "no individual 'X01'"),
        (lambda fit: fit.coef(level=2), "from 1 to 1"),
        (lambda fit: fit.predict(orthodont(), serial=True), "correlation structure"),
        (lambda fit: fit.predict(orthodont(), interval="prediction", coverage=95), "coverage"),
        (lambda fit: fit.update(correlation=mb.corAR1()).predict(orthodont(), serial=True), "no time"),
        (
            lambda fit: fit.update(correlation=mb.corAR1(form="~ v")).predict(orthodont().assign(v=1.5), serial=True),
            "1.5",
        ),
        (lambda fit: unstructured().predict(trial().drop(columns="id"), serial=True), "no column 'id'"),
        (lambda fit: unstructured().VarCorr(), "getVarCov"),
        (lambda fit: fit.ACF(form="~ distance"), "whole-number"),
        (lambda fit: fit.ACF(maxLag=-1), "maxLag"),
        (lambda fit: fit.Variogram("~ age", maxDist=1), "within 1"),
        (lambda fit: fit.plot("histogram"), "variogram"),
        (lambda fit: fit.plot("acf", lags=3), "maxLag"),
        (lambda fit: fit.plot("subjects", subjects=["X01"]), "X01"),
    ],
)
def test_bad_requests_are_explained(ask, message):
    with pytest.raises(mb.MostBridgeError, match=message):
        ask(growth())


def test_plots_show_the_fit():
    fit, rows = growth(), orthodont()
    points = fit.plot().axes[0].lines[-1].get_xydata()
    np.testing.assert_allclose(np.sort(points, axis=0).T, [np.sort(fit.fitted()), np.sort(fit.residuals("pearson"))])
    np.testing.assert_allclose(fit.plot("qq").axes[0].lines[-1].get_ydata(), np.sort(fit.residuals("normalized")))
    assert len(fit.plot("qq", effects=True).axes) == len(fit.plot(against="age", by="Sex").axes) == 2
    panel = fit.plot("acf").axes[0]
    np.testing.assert_allclose(panel.lines[-1].get_ydata(), fit.ACF()["ACF"])
    assert panel.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(1.96 / np.sqrt(27), 1e-3)
    curve = unstructured().plot("variogram").axes[0].lines[0]
    np.testing.assert_allclose(curve.get_ydata(), unstructured().Variogram()["model"])
    figure = fit.plot("subjects", subjects="F03")
    observed, _, own = figure.axes[0].lines
    np.testing.assert_allclose(observed.get_ydata(), rows.query("Subject == 'F03'")["distance"])
    np.testing.assert_allclose(
        own.get_ydata(), fit.predict({"age": own.get_xdata(), "Sex": ["Female"] * 60, "Subject": ["F03"] * 60})
    )
    assert figure._repr_png_().startswith(b"\x89PNG") and len(unstructured().plot("subjects").axes) == 12


def test_awkward_models_give_numbers_or_a_reason():
    answered = 0
    for seed in [*range(10), 106, 324]:
        for method in ("satterthwaite", "kenward-roger-linear", "bias-reduced"):
            try:
                fit = awkward(seed).inference(method)
                table = fit.contrast(np.eye(len(fit.params)))
            except mb.MostBridgeError:
                continue
            assert np.isfinite(table).all(axis=None) and table["df"].min() > 0.5, (seed, method)
            answered += 1
    assert answered > 20


def test_the_second_order_term_ignores_the_unit_of_a_variance_covariate():
    arguments = {"random": "~ 1 | Subject", "weights": mb.varPower(form="~ x")}
    fits = [mb.lme("distance ~ age", orthodont().eval(f"x = age * {unit}"), **arguments) for unit in (1, 1e6)]
    np.testing.assert_allclose(*(fit.inference("kenward-roger").bse for fit in fits), rtol=1e-5)


@pytest.mark.parametrize("remedy", [{}, {"memory": "window"}])
def test_the_terms_of_a_linear_transition_model_are_tested(remedy):
    trial = mb.datasets.load("trial")
    fit = mb.most("y ~ yprev + tx + factor(time)", trial, subject="id", time="time", family="gaussian", **remedy)
    table, names = mb.anova(fit), fit.params.index[3:]
    np.testing.assert_allclose(table["p_value"][:2], fit.pvalues[1:3])
    expected = fit.params[names] @ np.linalg.solve(fit.cov_params().loc[names, names], fit.params[names])
    assert table.loc["factor(time)", ["df", "statistic"]].tolist() == pytest.approx([len(names), expected])


FITS_TO_EDIT = {
    "lme": lambda table: mb.lme("distance ~ age", table, random="~ age | Subject"),
    "most": lambda table: mb.most("distance ~ yprev", table, subject="Subject", time="age", family="gaussian"),
    "glmm": lambda table: mb.glmm("I(distance > 24) ~ age", table, random="~ 1 | Subject", family="binomial"),
    "orm": lambda table: mb.orm("I(distance > 24) ~ age", table),
}


@pytest.mark.parametrize("model", FITS_TO_EDIT)
def test_editing_a_result_leaves_the_fit_alone(model):
    def result(name):
        return found() if callable(found := getattr(fit, name)) else found

    fit = FITS_TO_EDIT[model](orthodont())
    names = ["params", "bse", "df", "estimates", "cov_params", "intervals"]
    names += ["fitted", "residuals", "ranef"] * (model != "orm") + ["VarCorr"] * (model == "lme")
    before = {name: result(name).copy() for name in names}
    for name in names:
        edited = result(name)
        edited.iloc[:] = 7.0
    assert [name for name in names if not result(name).equals(before[name])] == []
