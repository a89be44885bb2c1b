"""Where nlme is wrong or gives up, identities between structures, and bad input."""

import pickle

import numpy as np
import pandas as pd
import pytest

import most_bridge as mb
from most_bridge.datasets import load
from validation.catalogue.designs import no_slope_variance, orthodont, shuffled, study
from validation.catalogue.nlme import FIELD, never_together, repeated_times, wheat
from validation.designs import correlated_study, floor_exp
from validation.random_designs import random_model

BY_AGE = "~ age | Subject"


def growth(correlation=None, table=None, **arguments):
    return mb.gls("distance ~ age", orthodont() if table is None else table, correlation=correlation, **arguments)


def noted(fit, text):
    return any(text in note for note in fit.notes)


@pytest.mark.parametrize(
    "structure",
    [mb.corARMA(form=BY_AGE, p=1), mb.corExp(form="~ 14 * v | Subject"), mb.corExp(form="~ v / 1e9 | Subject")],
)
def test_first_order_structures_agree_in_any_unit(structure):
    assert growth(structure).llf == pytest.approx(-228.5634, abs=5e-5)


def test_arma_snaps_whole_times_and_refuses_others():
    snapped = growth(mb.corARMA(form="~ (v * 0.1) * 10 | Subject", q=2))
    assert snapped.llf == pytest.approx(growth(mb.corARMA(form="~ v | Subject", q=2)).llf, abs=1e-9)
    with pytest.raises(mb.DataError, match=r"Subject \w+ has 1\.5.*corCAR1"):
        growth(mb.corARMA(form="~ v * 1.5 | Subject", q=1))


@pytest.mark.parametrize("structure", [mb.corExp, mb.corSpher, mb.corSymm, lambda form: mb.corARMA(form=form, q=1)])
def test_a_repeated_time_is_named(structure):
    with pytest.raises(mb.DataError, match="id 1 has two rows at time 0"):
        mb.gls("y ~ time", repeated_times(), correlation=structure(form="~ time | id"))


@pytest.mark.parametrize("structure", [mb.corExp, mb.corGaus, mb.corLin, mb.corRatio, mb.corSpher])
def test_a_nugget_allows_repeated_times(structure):
    fit = mb.gls("y ~ time", repeated_times(), correlation=structure(form="~ time | id", nugget=True))
    assert 0.01 < fit.cor_params["nugget"] < 0.5


def test_unstructured_visits_are_labels():
    table = shuffled(orthodont()).assign(name=lambda rows: rows.age.map({8: "d", 10: "B", 12: "c", 14: "a"}))
    by_age, by_name = (growth(mb.corSymm(form=f"~ {visit} | Subject"), table) for visit in ("age", "name"))
    assert by_age.llf == pytest.approx(by_name.llf, abs=1e-8)
    assert by_age.llf == pytest.approx(growth(mb.corSymm(form="~ 1 | Subject")).llf, abs=1e-8)
    assert by_age.cor_params["cor(8,14)"] == pytest.approx(by_name.cor_params["cor(a,d)"], abs=1e-4)


def test_a_pair_never_seen_together_is_not_estimable():
    fit = growth(mb.corSymm(form=BY_AGE), never_together())
    assert fit.unidentified == [("correlation", "cor(8,14)")] and not fit.boundary and noted(fit, "Not estimable")
    limits = fit.intervals().loc["correlation"]
    assert limits.loc["cor(8,14)"].isna().all() and limits.drop("cor(8,14)").notna().all(axis=None)
    assert fit.loglik_at(fit.estimates) == pytest.approx(fit.llf, abs=1e-9)


def test_a_given_start_is_honoured_and_other_peaks_are_noted():
    near, default = wheat(mb.corSpher((28, 0.2), FIELD, nugget=True)), wheat(mb.corSpher(form=FIELD, nugget=True))
    assert near.llf == pytest.approx(-533.93, abs=0.005) and near.cor_params["range"] == pytest.approx(27.5, abs=0.05)
    assert noted(near, "other peaks, at -533.41") and noted(near, "value given") and not noted(near, "run away")
    assert default.llf == pytest.approx(-533.42, abs=0.005)
    assert noted(default, "run away") and noted(default, "other peaks, at -533.742, -533.932")
    assert {name for _, name in default.unidentified} == {"range", "nugget", "sigma"}


def test_a_higher_peak_far_from_the_given_start_is_noted():
    table = correlated_study(np.random.default_rng(1), 400, floor_exp(0.3, -1, 0), own_times=True)
    given, default = (
        mb.lme("y ~ time", table, random="~ 1 | id", correlation=mb.corLin(value, "~ time", nugget=True))
        for value in ((8, 0.1), None)
    )
    assert given.llf < default.llf - 1 and noted(given, "value given")


def test_a_start_on_a_plateau_is_not_honoured():
    assert growth(mb.corSpher(0.5, BY_AGE)).llf == pytest.approx(growth(mb.corSpher(form=BY_AGE)).llf, abs=1e-8)


def test_an_infinite_range_is_compound_symmetry():
    table = no_slope_variance(3)
    spatial = mb.gls("y ~ time", table, correlation=mb.corExp(form="~ time | id", nugget=True))
    symmetric = mb.gls("y ~ time", table, correlation=mb.corCompSymm(form="~ 1 | id"))
    assert spatial.llf == pytest.approx(symmetric.llf, abs=1e-7) and noted(spatial, "compound symmetry")
    assert spatial.boundary == [("correlation", "range")]


def test_a_peak_on_a_kink():
    fit = random_model(430).fit()
    assert noted(fit, "kink")
    for factor in (0.999, 1.001):
        moved = fit.estimates
        moved["correlation", "range"] *= factor
        assert fit.loglik_at(moved) < fit.llf


def test_a_moving_average_may_end_on_a_unit_root():
    table = pd.DataFrame({"y": np.diff(np.random.default_rng(1).normal(size=61))})
    fit = mb.gls("y ~ 1", table, correlation=mb.corARMA(q=1), method="ML")
    assert fit.cor_params["Theta1"] == -1 and fit.boundary == [("correlation", "Theta1")] and noted(fit, "unit circle")


@pytest.mark.parametrize("unit", [1, 1.002, 1.006])
def test_a_stratum_whose_variance_vanishes_is_a_boundary(unit):
    fit = random_model(106).fit()
    fit = fit.update(data=fit.frame.to_pandas().assign(y=lambda table: table.y * unit))
    assert fit.boundary == [("variance", "3")] and np.isfinite(fit.residuals()).all()


def test_a_likelihood_without_a_maximum_is_an_error():
    table = orthodont().loc[lambda rows: rows.Subject.isin(["M01", "M02"])]
    with pytest.raises(mb.ConvergenceError):
        growth(mb.corSymm(form=BY_AGE), table, weights=mb.varIdent(form="~ 1 | age"), method="ML")


def test_confounded_parameters_are_named_and_the_rest_kept():
    fit = mb.lme("distance ~ age", orthodont(), random="~ 1 | Subject", correlation=mb.corCompSymm())
    assert {name for _, name in fit.unidentified} == {"Subject: sd((Intercept))", "Rho", "sigma"}
    assert fit.intervals().loc["fixed"].notna().all(axis=None)


def test_the_reference_stratum_is_the_first_met_and_changes_nothing_else():
    weights = mb.varIdent(form="~ 1 | age")
    forwards, backwards = (
        growth(mb.corAR1(form="~ v | Subject"), rows, weights=weights) for rows in (orthodont(), orthodont()[::-1])
    )
    assert list(forwards.var_params.index) == ["10", "12", "14"] and list(backwards.var_params.index) == [
        "12",
        "10",
        "8",
    ]
    assert forwards.sigma * forwards.var_params["14"] == pytest.approx(backwards.sigma, rel=1e-4)


def test_row_order_stands_in_for_time_with_a_note():
    fit = growth(mb.corARMA(form="~ 1 | Subject", q=1))
    assert noted(fit, "Row order") and fit.llf == pytest.approx(growth(mb.corARMA(form="~ v | Subject", q=1)).llf)


def test_reml_depends_on_the_contrasts_and_ml_does_not():
    def fits(method):
        return [
            mb.lme("yield ~ Variety", load("Oats"), random="~ 1 | Block", contrasts={"Variety": kind}, method=method)
            for kind in ("contr.treatment", "contr.helmert")
        ]

    first, second = fits("ML")
    assert first.llf == pytest.approx(second.llf, abs=1e-9)
    first, second = fits("REML")
    assert first.llf - second.llf == pytest.approx(np.log(6), abs=1e-8)
    assert first.bic == pytest.approx(5 * np.log(72 - 3) - 2 * first.llf)
    with pytest.raises(mb.MostBridgeError, match="ML"):
        mb.anova(first, second)


@pytest.mark.parametrize("kind", ["corExp", "corGaus", "corLin", "corRatio", "corSpher", "corSymm"])
def test_order_labels_and_units_change_nothing(kind):
    table, options = study(30).query("time < 8"), {} if kind == "corSymm" else {"nugget": True}
    moved = shuffled(table).assign(id=lambda t: "s" + (t.id * 7 % 31).astype(str), at=lambda t: 1e9 + 3600 * t.time)
    first = mb.gls("y ~ time", table, correlation=getattr(mb, kind)(form="~ time | id", **options), method="ML")
    second = first.update(
        data=moved.assign(y=moved.y * 1e-9), correlation=getattr(mb, kind)(form="~ at | id", **options)
    )
    assert second.llf == pytest.approx(first.llf + len(table) * np.log(1e9), abs=1e-6)
    assert pickle.loads(pickle.dumps(second)).intervals().equals(second.intervals())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: mb.corARMA(), "orders p and q"),
        (lambda: mb.corARMA(p=1.5), "orders p and q"),
        (lambda: mb.corARMA(p=500), "past the limit"),
        (lambda: mb.corAR1(fomr="~ 1"), "no argument fomr"),
        (lambda: mb.corExp(nugget=0.2), "True or False"),
        (lambda: mb.corExp(metric="taxi"), "metric must be"),
        (lambda: growth(mb.corARMA((0.9, 0.9), BY_AGE, p=2)), "not stationary"),
        (lambda: growth(mb.corARMA(0.5, BY_AGE, p=2)), "needs 2 numbers"),
        (lambda: growth(mb.corARMA(form=BY_AGE, p=2, fixed={"Phi2": 1.5})), "held"),
        (lambda: growth(mb.corExp(-1, BY_AGE)), "must lie between"),
        (lambda: growth(mb.corExp(form="~ Sex | Subject")), "Sex"),
        (lambda: growth(mb.corSymm([0.9, 0.9, 0.9, -0.9, 0.9, 0.9], BY_AGE)), "positive definite"),
        (lambda: growth(mb.corSymm(form="~ Sex + age | Subject")), "one visit variable"),
        (lambda: growth(mb.corSymm()), "distinct visits"),
        (lambda: growth(mb.corSymm(form="~ 1 | Subject"), orthodont().assign(Subject=np.arange(108))), "two"),
        (lambda: growth(weights=mb.varExp(form="~ I(age + 1e5)")), "Centre"),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises(mb.MostBridgeError, match=message):
        make()


@pytest.mark.parametrize(
    "structure",
    [
        mb.corExp(form=BY_AGE, nugget=True),
        mb.corLin(form="~ age + v | Subject"),
        mb.corARMA(form=BY_AGE, p=1, q=1),
        mb.corSymm(form=BY_AGE),
    ],
)
def test_subjects_seen_once_leave_the_correlation_unidentified(structure):
    table = orthodont().groupby("Subject", observed=True).sample(1, random_state=1)
    fit = growth(structure, table)
    assert (
        fit.llf == pytest.approx(growth(None, table).llf) and fit.intervals().loc["correlation", "lower"].isna().all()
    )
