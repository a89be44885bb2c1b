"""In every model, units, labels and row order change nothing, and bad input is refused by name."""

import contextlib
import functools

import numpy as np
import pandas as pd
import pytest

import most_bridge as mb
from tests.faults.models import (
    FORM,
    MODELS,
    OUTCOMES,
    SERIES,
    WITHOUT_LIKELIHOOD,
    fit_or_refusal,
    no_warnings,
    study,
)

DATA = study()
WITH_TERMS = [name for name in MODELS if name != "dynamics"]


@functools.cache
def fitted(name):
    return MODELS[name](DATA)


def cell(columns, value):
    return DATA.assign(**{name: DATA[name].astype(object).mask(DATA.index == 7, value) for name in columns})


EQUIVALENT = {
    "shuffled, with a MultiIndex": DATA.sample(frac=1, random_state=1).set_index(["id", "time"], drop=False),
    "text ids in another order": DATA.assign(id="s" + (DATA["id"] * 37 % 101).astype(str)),
    "ids past a float's digits": DATA.assign(id=DATA["id"] + 2**62).convert_dtypes(),
    "a subject without outcomes": pd.concat([DATA[:5].drop(columns=list(OUTCOMES)).assign(id=0, arm="A"), DATA]),
    "large units": DATA.assign(x=DATA["x"] * 1e12, y=DATA["y"] * 1e12),
    "small units": DATA.assign(x=DATA["x"] * 1e-12, y=DATA["y"] * 1e-12),
    "a distant origin": DATA.assign(x=DATA["x"] + 1e9, y=DATA["y"] + 1e9, time=DATA["time"] + 1e6),
    "time in large numbers": DATA.assign(time=DATA["time"] * 1e12),
    "time in small numbers": DATA.assign(time=DATA["time"] * 1e-12),
}


def free_of_units(fit):
    if fit.spec.model != "dynamics":
        return fit.tvalues[["x", "armb"]].to_numpy()
    drift = np.sort(fit.subjects()["drift"])
    return drift / drift[0]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("change", EQUIVALENT)
def test_the_same_study_gives_the_same_answer(name, change):
    with no_warnings():
        found = free_of_units(MODELS[name](EQUIVALENT[change]))
    np.testing.assert_allclose(found, free_of_units(fitted(name)), rtol=1e-3, atol=1e-4)


REFUSED = {
    "no rows": (DATA[:0], "no rows|No row"),
    "a constant outcome": (DATA.assign(**dict.fromkeys(OUTCOMES, 1)), "constant|in every row|never changes"),
    "an empty outcome": (DATA.assign(**dict.fromkeys(OUTCOMES, np.nan)), "empty in every row|No row has"),
    "an infinite outcome": (cell(OUTCOMES, np.inf), "infinite"),
    "a stray word": (cell(OUTCOMES, "n.d."), r"n\.d\.|text|3 levels"),
    "a mistyped column": (DATA.rename(columns={"time": "Time"}), "Did you mean 'Time'"),
    "a column in the index": (DATA.set_index(["id", "time"]), "reset_index"),
    "a column twice": (pd.concat([DATA, DATA["time"]], axis=1), "more than one column named 'time'"),
    "no table": (DATA.to_numpy(), "must be a pandas"),
}
BAD_TERMS = {
    "collinear columns": (DATA.assign(x=2 * DATA["time"] + 1), "time is (a combination of|collinear with) .*x"),
    "one level": (DATA.assign(arm="a"), "arm has only the level 'a'"),
    "an infinite covariate": (cell(["x"], -np.inf), "x is infinite in the row with index 7"),
    "values too large": (DATA.assign(x=DATA["x"] * 1e200), "x is too large"),
    "values too small": (DATA.assign(x=DATA["x"] * 1e-200), "x is too small"),
}


@pytest.mark.parametrize(
    ("name", "fault"),
    [(name, fault) for name in MODELS for fault in [*REFUSED, *(BAD_TERMS if name in WITH_TERMS else ())]],
)
def test_the_cause_is_named(name, fault):
    data, cause = (REFUSED | BAD_TERMS)[fault]
    with no_warnings(), pytest.raises(mb.DataError, match=cause):
        MODELS[name](data)


THIN = {
    "one subject": DATA[:5].assign(arm=list("ababa")),
    "one row per subject": DATA[DATA["time"] == DATA["id"] % 5],
    "a repeated time": pd.concat([DATA, DATA[7:8]]),
    "one value near 1e12": cell(["x"], 1e12),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("fault", THIN)
def test_thin_data_give_a_sound_fit_or_a_refusal(name, fault):
    fit_or_refusal(name, THIN[fault])


@pytest.mark.parametrize("name", MODELS)
def test_bad_arguments_of_a_fits_methods(name):
    fit = fitted(name)
    calls = [
        ("level must", lambda: fit.intervals(95)),
        ("components must", lambda: fit.intervals(components=1)),
        ("not 'methd'", lambda: fit.update(methd="ML")),
        ("must be a pandas", lambda: fit.predict([1, 2])),
        ("path must", lambda: mb.check_golden(fit, None)),
    ]
    if name in WITH_TERMS:
        calls += [("'c', which the fit never saw", lambda: fit.predict(DATA.assign(arm="c")))]
    if name != "glmm-pql":
        calls += [("seed must", functools.partial(fit.simulate, seed=seed)) for seed in (-1, 0.5, "1")]
        assert fit.refit(fit.simulate(seed=2)).nobs == fit.nobs
    if name not in WITHOUT_LIKELIHOOD:
        calls += [("a Series", lambda: fit.loglik_at([1.0]))]
        calls += [("no parameter 'x'", lambda: fit.loglik_at(fit.params[["x"]]))]
    for cause, call in calls:
        with pytest.raises(mb.MostBridgeError, match=cause):
            call()


def test_text_does_not_pass_for_true():
    with pytest.raises(mb.SpecError, match="serial must be True or False"):
        fitted("gls-car1").predict(DATA, serial="False")


def test_a_variance_covariate_far_from_0_is_refused():
    """Sigma is the SD where the covariate is 0, which would round to 0 or overflow."""
    with no_warnings(), pytest.raises(mb.DataError, match="Centre or rescale"):
        mb.gls("y ~ x", DATA.assign(day=DATA["time"] + 20_000), weights=mb.varExp(form="~ day"))


@pytest.mark.parametrize("structure", [mb.corFloorExp(form=FORM), mb.corExp(form=FORM, nugget=True)])
def test_an_outcome_that_no_subject_changes_is_refused(structure):
    with pytest.raises(mb.DataError, match="y never changes within any id"):
        mb.gls("y ~ x", DATA.assign(y=DATA.groupby("id")["y"].transform("first")), correlation=structure)


@pytest.mark.parametrize(("outcome", "family"), [("y", "gaussian"), ("state", "logit")])
def test_gaps_beside_a_random_effect_are_noted(outcome, family):
    def is_noted(column, empty, loading="flat"):
        data = DATA.assign(**{column: DATA[column].mask(empty)})
        fit = mb.most(f"{outcome} ~ yprev + x", data, **SERIES, family=family, loading=loading)
        return any("larger lag effect" in note for note in fit.notes)

    gaps = (DATA["time"] == 2) & (DATA["id"] <= 12)
    assert is_noted(outcome, gaps)
    assert is_noted("x", gaps)
    assert not is_noted(outcome, gaps, loading="none")
    assert not is_noted(outcome, gaps & (DATA["id"] == 1))
    assert not is_noted(outcome, (DATA["time"] >= 3) & (DATA["id"] <= 12))


@pytest.mark.needs_r
def test_rounding_in_rs_poly_is_no_mismatch():
    fit = mb.lme("y ~ poly(age, 2) + time", DATA.assign(age=20 + DATA["id"] % 7 * 1.37), random="~ 1 | id")
    assert fit.df["poly(age, 2)1"] == 21
    assert mb.validate(fit).verdict == "match"


def test_weights_that_nlme_ignores_are_not_blamed_on_the_fit():
    fit = mb.gls("y ~ x", DATA, weights=mb.varConstPower(form="~ time", fixed={"const": 1, "power": 2}))
    assert mb.gls("y ~ x", DATA, weights="~ I((1 + abs(time)^2)^2)").llf == pytest.approx(fit.llf)
    with pytest.raises(mb.SpecError, match="nlme ignores"):
        mb.validate(fit)


def test_means_on_the_edge_of_a_singular_covariance():
    fit = MODELS["gls-floor"](study(2, 3, seed=0))
    with contextlib.suppress(mb.DataError):
        assert np.isfinite(fit.emmeans("arm").tidy()["se"]).all()


@pytest.mark.parametrize("name", ["most-ordinal", "most-volatility"])
def test_occupancy_errors_keep_their_digits_far_from_the_origin(name):
    far, near = MODELS[name](DATA.assign(x=DATA["x"] + 1e9)), fitted(name)
    np.testing.assert_allclose(far.occupancy(by="arm")["se"], near.occupancy(by="arm")["se"], rtol=1e-3)
