"""Easy slips that would give a plausible fit of another model are set right, refused or noted."""

import numpy as np
import pytest

import most_bridge as mb
from tests.faults.models import SERIES, study

DATA = study(40).assign(site=lambda data: data["id"] % 4)


def linear(data, formula="y ~ yprev + x", **options):
    return mb.most(formula, data, **SERIES, family="gaussian", **{"loading": "none"} | options)


@pytest.mark.parametrize("groups", ["id + site", "id %in% site", "site/(id - 1)", "arm:(id + site)"])
def test_numeric_groups_are_not_added_up(groups):
    with pytest.raises(mb.FormulaError, match="cannot be joined"):
        mb.lme("y ~ x", DATA, random=f"~ 1 | {groups}")


def test_the_lag_of_a_log_is_not_logged_again():
    positive = DATA.assign(y=np.exp(DATA["y"] + 20))
    with pytest.raises(mb.SpecError, match="log twice"):
        linear(positive, "log(y) ~ log(yprev)")
    lagged = mb.transitions(positive, y="y", **SERIES)
    own = linear(lagged, "log(y) ~ log(yprev)", previous="yprev")
    np.testing.assert_allclose(own.params, linear(positive, "log(y) ~ yprev").params)


def test_skipped_visits_are_noted():
    def note(data, formula="y ~ yprev + x"):
        return "".join(note for note in linear(data, formula).notes if "skip a visit" in note)

    missed = (DATA["time"] == 2) & (DATA["id"] <= 7)
    assert "7 of them, such as from time 1 to 3" in note(DATA[~missed])
    assert not note(DATA[~missed], "y ~ yprev + gap")
    assert not note(DATA.assign(y=DATA["y"].mask(missed)))
    assert not note(DATA[DATA["time"] != 2])
    assert not note(DATA.assign(time=DATA["time"] + DATA["id"] / 50))


def test_series_with_different_indexes_are_not_paired_by_position():
    with pytest.raises(mb.DataError, match="different indexes"):
        mb.gls("y ~ x", {"y": DATA["y"], "x": DATA["x"].sort_values()})


@pytest.mark.parametrize("check", [False, pytest.param(True, marks=pytest.mark.needs_r)])
def test_a_lag_made_by_shifting_leaves_the_first_rows_as_baselines(check):
    data = study(40, seed=2)
    shifted = data.assign(lag=data.groupby("id")["y"].shift())
    fit, plain = linear(shifted, "y ~ lag + x", previous="lag", loading="step"), linear(data, loading="step")
    np.testing.assert_allclose(fit.estimates, plain.estimates, rtol=1e-6)
    assert fit.notes == plain.notes
    assert not check or mb.validate(fit).ok


@pytest.mark.parametrize("loading", ["flat", "step"])
def test_a_lower_peak_with_a_large_random_effect_is_passed_over(loading):
    assert linear(DATA, loading=loading).llf >= linear(DATA).llf - 1e-8


@pytest.mark.parametrize(
    "fitting",
    [
        lambda data: mb.lme("y ~ x", data, random="~ 1 | id"),
        lambda data: mb.orm("state ~ x", data, random="~ 1 | id"),
        lambda data: linear(data, loading="flat"),
    ],
)
def test_ids_that_lost_their_zeros_are_not_new_subjects(fitting):
    fit = fitting(DATA.assign(id=DATA["id"].map("{:03}".format)))
    with pytest.raises(mb.DataError, match="leading zeros"):
        fit.predict(DATA, **({"effect": "subject"} if fit.spec.model == "orm" else {}))
    assert len(fit.predict(DATA.assign(id=DATA["id"] + 500))) > 0


def test_dates_are_not_taken_for_the_fits_numbers():
    dated = DATA.assign(time=np.datetime64("2026-01-01") + DATA["time"].to_numpy().astype("timedelta64[D]"))
    with pytest.raises(mb.DataError, match="time holds dates"):
        mb.gls("y ~ time", DATA).predict(dated)
    np.testing.assert_allclose(mb.gls("y ~ time", dated).predict(dated), mb.gls("y ~ time", DATA).predict(DATA))
