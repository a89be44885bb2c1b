"""The harness can fail: each planted defect is a mismatch in the right layer, live and from a golden."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import most_bridge as mb
from most_bridge.harness import Estimate, Golden, ask_r, check_golden, compare, judge
from most_bridge.harness.comparison import Tolerances
from most_bridge.harness.validation import record_of
from most_bridge.transition import table as transition_table
from validation.catalogue import cases
from validation.catalogue.designs import study

FLOOR = "dropout-gls-floorexp"


class Passed:
    """A defective fit passed off as a fit of the right model to the right data."""

    def __init__(self, wrong, right, **attributes):
        self.__dict__.update(wrong=wrong, spec=right.spec, frame=right.frame, **attributes)

    def __getattr__(self, name):
        return getattr(self.wrong, name)


def with_table(fit, change):
    table = fit.tidy()
    return Passed(fit, fit, tidy=lambda level: change(table))


def sign_of_b(fit, patch):
    to_natural, to_internal = mb.corFloorExp.to_natural, mb.corFloorExp.to_internal
    patch.setattr(mb.corFloorExp, "to_natural", lambda *given: [*to_natural(*given)[:2], -to_natural(*given)[2]])
    patch.setattr(mb.corFloorExp, "to_internal", lambda self, v, axis: to_internal(self, [*v[:2], -v[2]], axis))
    return fit.update()


def ml_for_reml(fit, patch):
    return Passed(fit.update(method="ML"), fit)


def shifted_lag(fit, patch):
    patch.setattr(transition_table, "_plain", lambda values, rows: values[np.maximum(rows - 1, 0)])
    return fit.update()


def wrong_reference_level(fit, patch):
    table = study().astype({"tx": pd.CategoricalDtype(["treated", "control"])})
    return Passed(fit.update(data=table), fit)


def wrong_coding_under_the_right_name(fit, patch):
    table = study().replace({"tx": {"treated": "control", "control": "treated"}})
    return Passed(fit.update(data=table), fit)


def lost_row(fit, patch):
    table = study()
    table.loc[5, "y"] = np.nan
    return Passed(fit.update(data=table), fit)


def lost_constant(fit, patch):
    return Passed(fit, fit, llf=fit.llf + 1e-4, loglik_at=lambda values: fit.loglik_at(values) + 1e-4)


def early_stop(fit, patch):
    """Two hundredths of a standard error short in k."""
    k, se = fit.tidy().set_index("name").loc["k", ["estimate", "se"]]
    short = fit.update(correlation=mb.corFloorExp(form="~ time | id", fixed={"k": k + 0.02 * se}))
    return Passed(short, fit, held=[], loglik_at=fit.loglik_at)


def stuck_on_the_boundary(fit, patch):
    stuck = fit.update(correlation=mb.corFloorExp(form="~ time | id", fixed={"k": 0}))
    return Passed(stuck, fit, held=[], boundary=[("correlation", "k")], loglik_at=fit.loglik_at)


def errors_off_by_half_a_percent(fit, patch):
    return with_table(fit, lambda table: table.assign(se=table["se"] * np.where(table["name"] == "b", 1.005, 1)))


def normal_quantiles_for_t(fit, patch):
    def change(table):
        normal = table["estimate"] + 1.959964 * table["se"]
        return table.assign(upper=table["upper"].where(table["component"] != "fixed", normal))

    return with_table(fit, change)


def withheld_interval(fit, patch):
    table = fit.tidy()
    table.loc[table["name"] == "a", ["se", "lower", "upper"]] = np.nan
    return Passed(fit, fit, tidy=lambda level: table, unidentified=[("correlation", "a")])


def not_converged(fit, patch):
    return Passed(fit, fit, converged=False)


DEFECTS = [
    (FLOOR, lost_row, "rows"),
    ("trial-most-decay", shifted_lag, "design matrix"),
    (FLOOR, wrong_reference_level, "design matrix"),
    (FLOOR, wrong_coding_under_the_right_name, "design matrix"),
    (FLOOR, sign_of_b, "likelihood"),
    (FLOOR, ml_for_reml, "likelihood"),
    (FLOOR, lost_constant, "likelihood"),
    (FLOOR, early_stop, "optimum"),
    (FLOOR, stuck_on_the_boundary, "optimum"),
    (FLOOR, not_converged, "optimum"),
    (FLOOR, errors_off_by_half_a_percent, "intervals"),
    (FLOOR, normal_quantiles_for_t, "intervals"),
    (FLOOR, withheld_interval, "intervals"),
]


@pytest.mark.parametrize("source", ["golden", pytest.param("live", marks=pytest.mark.needs_r)])
@pytest.mark.parametrize(("name", "plant", "layer"), DEFECTS, ids=[plant.__name__ for _, plant, _ in DEFECTS])
def test_a_planted_defect_is_a_mismatch(name, plant, layer, source, monkeypatch):
    case = cases()[name]
    fit = plant(case.fit(), monkeypatch)
    check = check_golden(fit, case.golden) if source == "golden" else judge(fit, ask_r(fit))
    assert (check.verdict, check.layer, check.ok, bool(check)) == ("mismatch", layer, False, False), check
    assert f"The first layer that differs is the {layer}" in str(check)
    assert not check.table["ok"].all()


@pytest.mark.parametrize(
    ("key", "errors", "verdict"),
    [
        (("correlation", "a"), 0.0005, "match"),
        (("correlation", "a"), 0.005, "r_stopped_short"),
        (("correlation", "a"), 3, "unidentified"),
        (("fixed", "time"), 3, "mismatch"),
    ],
)
def test_rs_own_fit_as_high_as_ours_is_judged_by_its_distance(key, errors, verdict):
    case = cases()[FLOOR]
    ours, reference = record_of(case.fit()), Golden.read(case.golden).reference
    moved = ours.estimates | {key: Estimate(ours.estimates[key].value + errors * ours.estimates[key].se)}
    own = dataclasses.replace(reference.fit, estimates=moved)
    assert compare(ours, dataclasses.replace(reference, fit=own), lambda values: ours.loglik).verdict == verdict


def test_a_local_peak_is_a_mismatch_however_exact_it_is():
    case = cases()[FLOOR]
    fit, reference = case.fit(), Golden.read(case.golden).reference
    higher = dataclasses.replace(reference.fit, loglik=fit.llf + 0.01, estimates={})
    check = judge(fit, dataclasses.replace(reference, fit=higher))
    assert [(failure.layer, failure.quantity) for failure in check.failures] == [("optimum", "highest log-likelihood")]


def test_a_step_too_short_to_see_is_no_difference_in_the_likelihood():
    """Across a narrow ridge, it can cost more than two likelihoods may differ at one point."""
    case = cases()[FLOOR]
    ours, reference = record_of(case.fit()), Golden.read(case.golden).reference
    optimum = dataclasses.replace(reference.optimum, estimates=ours.estimates)
    reference = dataclasses.replace(reference, optimum=optimum, fit=optimum)
    lower = dataclasses.replace(ours, loglik=optimum.loglik - Tolerances().at(optimum.loglik) - 5e-7)
    assert compare(lower, reference, lambda values: optimum.loglik).verdict == "match"
    assert compare(ours, reference, lambda values: lower.loglik).layer == "likelihood"
