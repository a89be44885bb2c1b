import re

import numpy as np
import pytest

import most_bridge as mb
from most_bridge.report.details import PIXELS, _quantiles
from most_bridge.report.html import Entry
from most_bridge.report.privacy import MASK, Mask


@pytest.fixture(scope="module")
def children():
    table = mb.datasets.load("Orthodont").query("Sex == 'Female'")
    return table.assign(child=table["Subject"].astype(str).str.replace("F", "Ann Smith-"), number=table.index // 4)


def test_identifiers_in_parameters_are_hidden(report, children):
    structures = {"weights": mb.varIdent(form="~ 1 | child"), "correlation": mb.corAR1(form="~ 1 | child")}
    fit = mb.gls("distance ~ age + child", children, **structures)
    assert "Ann Smith" in str(fit.summary())
    page = report(fit)
    assert "Ann Smith" not in page.source
    assert [row[0] for row in page.rows].count(f"child{MASK}") == 10


def test_numbered_subjects_are_hidden_and_other_numbers_are_not(children):
    fit = mb.lme("distance ~ age", children, random="~ 1 | number", weights=mb.varIdent(form="~ 1 | number"))
    mask = Mask(fit)
    for text in ("fixed: factor(number)17", "number 17 has", "variance: 17", "variance: power[17]", "outliers: '17'."):
        assert mask(text) == text.replace("17", MASK)
    for text in ("17 rows dropped.", "Left out: 17 fits", "peaks, at -17.5", "number 170", "fixed: age17"):
        assert mask(text) == text


def test_a_level_in_a_call_is_not_taken_for_a_subject(children):
    mask = Mask(mb.lme("distance ~ age", children, random="~ 1 | number"))
    assert (
        mask('f(levels = "17", subset = number != 17)', is_call=True) == f'f(levels = "17", subset = number != {MASK})'
    )


def test_outlying_subjects_are_not_named(report):
    table = mb.datasets.load("BodyWeight").astype({"Rat": int})
    fit = mb.dynamics("weight ~ 1", table[(table["Rat"] != 13) | (table["Time"] < 9)], subject="Rat", time="Time")
    assert any("'13'" in note for note in fit.notes)
    assert not re.search("'13'", report(fit).text)


def test_treatments_within_blocks_keep_their_names(report):
    fit = mb.lme("yield ~ Variety", mb.datasets.load("Oats"), random="~ 1 | Block/Variety")
    assert report(fit).row("VarietyVictory")


def test_a_model_that_could_not_be_fitted_does_not_name_its_subject(report, children):
    with pytest.raises(mb.DataError, match="Ann Smith") as refused:
        mb.gls("distance ~ 1", children.assign(age=1), correlation=mb.corCAR1(form="~ age | child"))
    call = 'gls(y ~ x, subset = Subject != "M01" & pat_id %in% c(1042, 1043) & dose == 20)'
    text = report(Entry(r_call=call, verdict=mb.Verdict.UNSUPPORTED, reason=str(refused.value))).text
    assert not re.search("Smith|M01|1042", text)
    assert "dose == 20" in text
    assert "has two rows at time 1" in text


def test_the_intercepts_of_a_continuous_outcome_do_not_list_its_values(report, children):
    page = report(mb.orm("distance ~ age", children.assign(distance=children["distance"] + children.index / 1000)))
    assert "y>=" not in page.text
    assert "their names list the outcome's values" in page.text
    assert page.row("age")


def test_the_plot_of_quantiles_holds_no_exact_residual(children):
    fit = mb.lme("distance ~ age", children, random="~ 1 | Subject")
    exact, shown = (figure.axes[0].lines[-1].get_ydata() for figure in (fit.plot("qq"), _quantiles(fit)))
    steps = (shown - exact.min()) / np.ptp(exact) * PIXELS
    np.testing.assert_allclose(steps, np.rint(steps), atol=1e-9)
    np.testing.assert_allclose(shown, exact, atol=np.ptp(exact) / PIXELS)
