"""gls and lme as users meet them: hard inputs, identities, invariance, intervals and results by row."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings, strategies as st
from scipy.stats import chi2

import most_bridge as mb
from most_bridge.inference import optimise
from tests.linear.plain import correlation_matrix
from validation.catalogue.designs import no_slope_variance, orthodont, shuffled, study
from validation.designs import floor_exp

FORM = "~ time | id"
ORTHODONT, MILK, STUDY = orthodont(), mb.datasets.load("Milk"), study(200, own_times=True, b=0.0)


def floor(table=STUDY, method="REML", **arguments):
    return mb.gls("y ~ time + tx", table, correlation=mb.corFloorExp(form=FORM, **arguments), method=method)


def test_even_lags_give_the_positive_root():
    fit = mb.gls("distance ~ age", ORTHODONT, correlation=mb.corAR1(form="~ age | Subject"))
    assert (round(fit.llf, 4), round(fit.cor_params["Phi"], 4)) == (-228.5634, 0.8357)


@pytest.mark.parametrize("unit", [1e-9, 1, 14, 1e9])
def test_car1_in_any_unit_of_time(unit):
    table = ORTHODONT.assign(t=unit * ORTHODONT.v)
    assert round(mb.gls("distance ~ age", table, correlation=mb.corCAR1(form="~ t | Subject")).llf, 4) == -228.5634


def test_floor_where_r_stalls():
    hours = mb.gls("protein ~ Time + Diet", MILK, correlation=mb.corFloorExp(form="~ I(168 * Time) | Cow"))
    assert (round(hours.llf, 4), round(hours.cor_params["k"], 4)) == (-37.7301, 0.1051)
    rats = mb.gls(
        "weight ~ Time * Diet", mb.datasets.load("BodyWeight"), correlation=mb.corFloorExp(form="~ Time | Rat")
    )
    assert (round(rats.llf, 3), round(rats.cor_params["k"], 3)) == (-575.214, 0.914)


def test_a_floor_is_a_random_intercept():
    mixed = mb.lme("y ~ time + tx", STUDY, random="~ 1 | id", correlation=mb.corExpNonIso(form=FORM))
    between = mixed.random_params.iloc[0] ** 2
    assert floor().llf == pytest.approx(mixed.llf, abs=1e-7)
    assert floor().cor_params["k"] == pytest.approx(between / (between + mixed.sigma**2), abs=1e-4)


@pytest.mark.parametrize("seed", [1, 2, 3, 4, 5, 6])
def test_a_floor_beside_a_random_intercept_is_not_identified(seed):
    both = mb.lme(
        "y ~ time + tx", study(60, own_times=True, seed=seed), random="~ 1 | id", correlation=mb.corFloorExp(form=FORM)
    )
    assert {name for _, name in both.unidentified} == {"id: sd((Intercept))", "k", "sigma"}
    assert both.intervals().loc["correlation"].loc[["a", "b"]].notna().all(axis=None)


def test_holding_parameters_gives_car1():
    held, car1 = floor(fixed={"k": 0, "b": 0}), mb.gls("y ~ time + tx", STUDY, correlation=mb.corCAR1(form=FORM))
    assert (held.llf, held.aic) == pytest.approx((car1.llf, car1.aic), abs=1e-7)
    assert np.exp(-np.exp(held.cor_params["a"])) == pytest.approx(car1.cor_params["Phi"], abs=1e-5)
    assert held.held == [("correlation", "k"), ("correlation", "b")] and not held.boundary


def test_a_users_own_structure_is_one_class():
    class corEarlier(mb.PairwiseCorrelation):
        parameters = (mb.Real("k"), mb.Real("a"), mb.Real("b"))

        def correlation(self, lag, midpoint, k, a, b):
            return np.tanh(k + a * lag + b * (midpoint - lag / 2))

    own, built_in = (mb.gls("y ~ time", study(60), correlation=kind(form=FORM)) for kind in (corEarlier, mb.corLinTime))
    k, a, b = built_in.cor_params
    np.testing.assert_allclose(own.cor_params, [k, a + b / 2, b], atol=1e-5)
    np.testing.assert_allclose(
        own.intervals().loc["correlation", "b"], built_in.intervals().loc["correlation", "b"], atol=1e-5
    )


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.integers(0, 99),
    st.integers(-9, 9),
    st.sampled_from([0, -50, 1e5]),
    st.integers(-12, 12),
    st.sampled_from([0, 1e6]),
)
def test_order_labels_and_units_change_nothing(seed, time_power, time_origin, y_power, y_origin):
    unit, scale = 10.0**time_power, 10.0**y_power
    table = shuffled(STUDY, seed).assign(
        id=lambda t: "s" + (t.id * 7919 % 211).astype(str),
        time=lambda t: (t.time + time_origin) * unit,
        y=lambda t: (t.y + y_origin) * scale,
    )
    for model in (
        lambda data: floor(data, "ML"),
        lambda data: mb.lme("y ~ time + tx", data, random=FORM, correlation=mb.corCAR1(form=FORM), method="ML"),
    ):
        first, second = model(STUDY), model(table)
        assert second.llf + len(table) * np.log(scale) == pytest.approx(first.llf, abs=1e-6)
        assert second.sigma / scale == pytest.approx(first.sigma, rel=1e-4)
        np.testing.assert_allclose(second.tvalues.iloc[1:], first.tvalues.iloc[1:], rtol=1e-4)
        assert second.residuals().index.equals(table.index)
        np.testing.assert_allclose(
            second.residuals("normalized").sort_index(), first.residuals("normalized"), atol=1e-3
        )


@pytest.mark.parametrize("seed", range(8))
def test_a_boundary_fit_keeps_its_other_intervals(seed):
    fit = mb.lme("y ~ time", no_slope_variance(seed), random={"id": mb.pdDiag("~ time")})
    limits = fit.intervals()
    assert limits.drop(fit.boundary).notna().all(axis=None) and not fit.unidentified
    for key in fit.boundary:
        assert limits.loc[key, "estimate"] == 0 and any(key[1] in note for note in fit.notes)
        lower, _, upper = fit.intervals(method="profile").loc[key]
        assert lower == 0 < upper < np.inf


def test_profile_limits_are_where_a_held_fit_falls_by_the_quantile():
    fit = floor(method="ML")
    limits = fit.intervals(0.9, "profile")
    for end in ("lower", "upper"):
        for name in "kab":
            held = floor(method="ML", fixed={name: limits.loc[("correlation", name), end]})
            assert 2 * (fit.llf - held.llf) == pytest.approx(chi2.ppf(0.9, 1), abs=2e-4)
        offset = fit.update("y ~ tx + offset(slope * time)", STUDY.assign(slope=limits.loc[("fixed", "time"), end]))
        assert 2 * (fit.llf - offset.llf) == pytest.approx(chi2.ppf(0.9, 1), abs=2e-4)


def test_normalised_residuals_in_any_row_order():
    fit = mb.gls("distance ~ age", ORTHODONT.sort_values("v"), correlation=mb.corAR1(form="~ v | Subject"))
    assert (fit.residuals("normalised") ** 2).sum() == pytest.approx(106)


def test_a_dropped_row_keeps_its_place():
    table = ORTHODONT.assign(distance=ORTHODONT.distance.mask(ORTHODONT.index % 9 == 1))
    by_order, by_visit = (mb.gls("distance ~ age", table, correlation=mb.corAR1(form=f"~ {v} | Subject")) for v in "1v")
    assert by_order.llf == pytest.approx(by_visit.llf, abs=1e-9)
    assert by_order.notes == ["12 rows with an empty cell dropped.", "Row order stands in for time in corAR1."]


@pytest.mark.parametrize("structure", [mb.corFloorExp, mb.corCAR1])
def test_simulation_has_the_fitted_covariance(structure):
    table = pd.concat(
        [STUDY[STUDY.id == STUDY.id.value_counts().idxmax()].assign(id=copy) for copy in range(4000)], ignore_index=True
    )
    table["y"] += (
        np.random.default_rng(1).normal(size=len(table)) + np.random.default_rng(2).normal(size=4000)[table.id]
    )
    held = {"k": 0.2, "a": -1.0, "b": 0.05} if structure is mb.corFloorExp else {"Phi": 0.4}
    fit = mb.lme("y ~ 1", table, random="~ 1 | id", correlation=structure(form=FORM, fixed=held))
    rule = floor_exp(**held) if structure is mb.corFloorExp else lambda lag, midpoint: 0.4**lag
    expected = fit.random_params.iloc[0] ** 2 + fit.sigma**2 * correlation_matrix(table[table.id == 0], rule)
    drawn = fit.simulate(seed=3)
    np.testing.assert_allclose(np.cov(drawn.y.to_numpy().reshape(4000, -1).T), expected, atol=0.08 * expected.max())
    pd.testing.assert_frame_equal(drawn, fit.simulate(seed=3))


def test_prediction_for_known_and_new_subjects():
    fit = mb.lme("distance ~ poly(age, 2)", ORTHODONT, random="~ age | Subject")
    new = pd.DataFrame({"age": [10, 10, np.nan], "Subject": ["M01", "nobody", "M01"]}, index=list("abc"))
    expected = [fit.fitted()[1], fit.fitted(level=0)[1], np.nan]
    pd.testing.assert_series_equal(fit.predict(new), pd.Series(expected, index=new.index, name="prediction"))
    assert expected[0] - expected[1] == pytest.approx(fit.ranef().loc["M01"] @ [1, 10])


def test_anova_refuses_what_reml_cannot_compare():
    small, large = (
        mb.lme(formula, ORTHODONT, random="~ 1 | Subject") for formula in ("distance ~ age", "distance ~ age + Sex")
    )
    for pair in [
        (small, large),
        (large, large.update(contrasts={"Sex": "contr.sum"})),
        (small, large.update(method="ML")),
    ]:
        with pytest.raises(mb.SpecError, match='method="ML"'):
            mb.anova(*pair)
    table = mb.anova(small.update(method="ML"), large.update(method="ML"))
    assert table.loc[2, "p_value"] == pytest.approx(chi2.sf(2 * table.llf.diff()[2], 1))
    rival = large.update("distance ~ log(age) + Sex", method="ML")
    assert mb.anova(small.update(method="ML"), rival).loc[2, "reference"].startswith("not nested")


@pytest.mark.parametrize(
    ("table", "formula", "correlation", "message"),
    [
        (STUDY, "y ~ time", mb.corAR1(form=FORM), "corCAR1"),
        (pd.concat([STUDY, STUDY[STUDY.id == 7][:1]]), "y ~ time", mb.corCAR1(form=FORM), "id 7 has two rows at time"),
        (STUDY.assign(days=7 * STUDY.time + 1), "y ~ time + days", None, "days is a combination of .*time"),
        (STUDY.assign(y=3.0), "y ~ time", None, "y is constant"),
        (STUDY.assign(y=np.nan), "y ~ time", None, "y is empty"),
        (STUDY[:0], "y ~ time", None, "no rows"),
        (STUDY[:2], "y ~ time", None, "too few"),
        (STUDY.assign(y=np.inf), "y ~ time", None, "y is infinite"),
        (STUDY, "y ~ time", "corAR1", "must be a structure"),
        (STUDY, "y ~ time", mb.corFloorExp(form=FORM, fixed={"c": 0}), "no parameter 'c'"),
    ],
)
def test_bad_input_names_its_cause(table, formula, correlation, message):
    with pytest.raises(mb.MostBridgeError, match=message):
        mb.gls(formula, table, correlation=correlation)


def test_a_fit_that_has_not_converged_is_an_error(monkeypatch):
    monkeypatch.setitem(optimise.minimise.__kwdefaults__, "max_iterations", 1)
    with pytest.raises(mb.ConvergenceError) as error:
        floor()
    assert not error.value.fit.converged and "NOT CONVERGED" in str(error.value.fit.summary())
    with pytest.raises(mb.ConvergenceError):
        error.value.fit.intervals()


def test_fits_pickle_run_in_threads_and_leave_the_table_alone():
    table = STUDY.copy()
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(floor, [table] * 8))
    pd.testing.assert_frame_equal(table, STUDY)
    table["y"] = 0.0
    for fit in fits:
        pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).tidy(), floor().tidy())


@pytest.mark.parametrize("subjects", [30, 600])
@pytest.mark.parametrize("ratio", [1e2, 1e4, 3e5])
def test_subjects_who_differ_far_more_than_their_rows(ratio, subjects):
    random = np.random.default_rng(1)
    y = ratio * random.normal(size=(subjects, 1)) + random.normal(size=(subjects, 4))
    fit = mb.lme("y ~ 1", pd.DataFrame({"y": y.ravel(), "id": np.arange(y.size) // 4}), random="~ 1 | id")
    # In a balanced design REML is the analysis of variance.
    within = y.var(axis=1, ddof=1).mean()
    expected = np.sqrt([y.mean(axis=1).var(ddof=1) - within / 4, within])
    np.testing.assert_allclose(fit.estimates.drop("fixed"), expected, rtol=1e-4)
    assert fit.tidy().se.iloc[-1] == pytest.approx(np.sqrt(within / (6 * subjects)), rel=1e-3)


def test_a_random_slope_that_dwarfs_the_noise():
    random = np.random.default_rng(5)
    table = pd.DataFrame({"id": np.repeat(np.arange(12), 5), "time": np.tile(np.arange(5.0), 12)})
    table["y"] = table.time * random.normal(size=12)[table.id] + 1e-4 * random.normal(size=12)[table.id]
    table["y"] += 1e-4 * random.normal(size=60)
    fit = mb.lme("y ~ time", table, random="~ time | id")
    # With balanced data, REML's sigma is that of each subject's own line.
    own = sum(np.polyfit(rows.time, rows.y, 1, full=True)[1][0] for _, rows in table.groupby("id"))
    assert fit.sigma == pytest.approx(np.sqrt(own / 36), rel=1e-3) and not fit.unidentified


def test_too_few_subjects_for_free_correlations_is_named():
    table = pd.DataFrame({"id": np.repeat(np.arange(3), 5), "y": np.random.default_rng(5).normal(size=15)})
    with pytest.raises(mb.ConvergenceError, match="3 subjects are too few for free correlations among 5 visits"):
        mb.gls("y ~ 1", table, correlation=mb.corSymm(form="~ 1 | id"))


@pytest.mark.parametrize(
    "structure", [{"weights": mb.varIdent(form="~ Sex")}, {"correlation": mb.corCompSymm(0.2, "~ Sex", fixed=True)}]
)
def test_a_forgotten_bar_is_noted(structure):
    fit = mb.gls("distance ~ age", mb.datasets.load("Orthodont"), **structure)
    assert any("Write ~ 1 | Sex" in note for note in fit.notes)


def test_standard_errors_that_follow_an_unidentified_variance_are_named():
    table = mb.datasets.load("Orthodont")
    both = mb.lme("distance ~ age + Sex", table, random="~ 1 | Sex/Subject")
    assert any("standard errors of '(Intercept)', 'SexFemale' change" in note for note in both.notes)
    twice = mb.lme("distance ~ age + Sex", table, random="~ 1 | Subject", correlation=mb.corCompSymm())
    assert any(note.endswith("fit equally well. The other results stand.") for note in twice.notes)
