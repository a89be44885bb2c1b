import dataclasses
import re

import numpy as np
import pytest

import most_bridge as mb
from most_bridge.cli.demonstration import EXAMPLES
from most_bridge.harness import Golden, judge
from most_bridge.report import html
from most_bridge.report.html import Entry
from most_bridge.report.tables import number, place

MARKUP = """</pre></title><script>alert("x")</script><img src=x onerror='y'> {{ 7*7 }} &amp;"""
UNSUPPORTED = Entry("fm2", r_call="nlme(y ~ f(x))", verdict=mb.Verdict.UNSUPPORTED, reason="It is not linear.")


@pytest.fixture(scope="module")
def mismatched(checked):
    other = checked[0].update(method="ML")
    return other, judge(other, checked[1].reference)


def test_the_parts_come_in_order_with_the_verdict_first(report, checked):
    text = report(checked).text
    parts = ["The model is confirmed by R.", "mb.gls(", "corFloorExp(form = ~time | id", "Estimates", "Tolerances"]
    parts += ["Time to fit", "Stored results of", "Data hash", f"most_bridge {mb.__version__}, numpy"]
    assert sorted(parts, key=text.index) == parts


def test_each_side_has_its_own_numbers(report, mismatched):
    page, check = report(mismatched), mismatched[1]
    expected = check.estimates.loc[("sigma", "sigma"), ["python", "r", "r_printed", "python_se", "r_se"]]
    assert list(map(float, page.row("sigma")[:5])) == pytest.approx(expected.tolist(), rel=3e-4)
    assert page.row("sigma")[0] != page.row("sigma")[1]
    likelihood = page.row("Likelihood")
    assert likelihood[0] == "0 of 2"
    assert float(likelihood[2]) == pytest.approx(check.failures[0].difference, rel=0.05)
    assert float(likelihood[3]) == pytest.approx(check.failures[0].tolerance, rel=0.05)
    assert "The model is not confirmed by R." in page.text
    assert "What differs" in page.text


def test_a_fit_without_a_check_claims_nothing(report, checked):
    page = report(checked[0])
    assert "The model is not checked against R." in page.text
    assert not re.search("confirmed|match|Tolerances|Validation report", page.text)
    assert float(page.row("y0")[2]) == pytest.approx(checked[0].pvalues["y0"], abs=1e-4)


def test_a_check_alone_says_what_it_lacks(report, checked):
    assert "which need the fit" in report(checked[1]).text


def test_an_unsupported_fit_fails_the_whole(report, checked):
    text = report([checked, UNSUPPORTED]).text
    assert text.index("fm2") < text.index("Model 1")
    assert all(part in text for part in ("1 of 2 models is not confirmed", "It is not linear.", "nlme(y ~ f(x))"))


@pytest.mark.parametrize("count", [0, 3])
def test_a_script_that_stopped_never_looks_like_a_pass(report, checked, count):
    page = report([checked] * count, error="object 'd' not found")
    assert ("div", {"class": "headline bad"}) in page.elements
    assert "object 'd' not found" in page.text
    assert "All " not in page.text


def test_a_fit_that_did_not_converge_shows_no_estimates(report, checked):
    fit = checked[0].update()
    fit.optimum = dataclasses.replace(fit.optimum, converged=False, message="no progress")
    text = report(fit, details=True).text
    assert "NOT CONVERGED: no progress" in text
    assert "Estimates" not in text


def test_the_hash_follows_the_data_and_agrees_with_the_golden(report, checked):
    def digest(fit):
        return re.search("[0-9a-f]{64}", report(fit).text)[0]

    fit, table = checked[0], checked[0].frame.to_pandas()
    assert digest(fit) == digest(fit.update(data=table.assign(unused=1.0), method="ML"))
    table.loc[table.index[5], "y"] += 1e-9
    assert digest(fit) != digest(fit.update(data=table))
    text = report(fit).text
    assert all(f"{name} {value}" in text for name, value in Golden.read(EXAMPLES[0].golden).data.items())


def test_users_text_stays_text(report):
    table = mb.datasets.load("Orthodont").rename(columns={"age": "<i>age"})
    table["Sex"] = table["Sex"].map({"Male": "!", "Female": MARKUP})
    fit = mb.gls("distance ~ `<i>age` + Sex", table)
    other = Entry(MARKUP, r_call=MARKUP, verdict=mb.Verdict.UNSUPPORTED, reason=MARKUP)
    page = report([fit, other], title=MARKUP, notes=[MARKUP, "\udc80"], error=MARKUP)
    assert not {"script", "img"} & set(page.tags)
    assert page.row(f"Sex{MARKUP}")
    assert page.text.count(MARKUP) >= 9


def test_many_models_get_no_figures_and_say_so(report, checked, monkeypatch):
    monkeypatch.setattr(type(checked[0]), "plot", lambda *_: pytest.fail("a figure was drawn"))
    page = report([checked] * 100, details=None)
    assert "All 100 models are confirmed" in page.text
    assert "left out of a report of more than 3 models" in page.text
    assert page.tags.count("svg") > 100
    assert len(page.source) < 2_000_000


def test_a_large_fit_gets_no_figures_and_says_so(report, checked, monkeypatch):
    monkeypatch.setattr(html, "MOST_DETAILED_ROWS", 1000)
    page = report(checked, details=None)
    assert "for a fit of over 1,000 rows" in page.text
    assert "img" not in page.tags


def test_a_long_series_gets_no_variogram(report):
    fit = mb.gls("y ~ 1", {"y": np.random.default_rng(1).normal(size=3000)}, correlation=mb.corAR1())
    page = report(fit, details=None)
    assert "Variogram of the residuals. The number of pairs of rows" in page.text
    assert page.tags.count("img") == 1


def test_a_fault_in_a_plot_loses_only_that_plot(report, checked, monkeypatch):
    monkeypatch.setattr(type(checked[0]), "plot", lambda *_: 1 / 0)
    text = report(checked, details=True).text
    assert "Variogram of the residuals. A fault in most_bridge (ZeroDivisionError" in text


def test_occupancy_that_does_not_apply_is_left_out_with_its_reason(report):
    cav = mb.datasets.load("ordinal_trial").query("id <= 60")
    cav = cav.assign(time=cav["time"] * (1 + cav["id"] / 100))
    fit = mb.most("y ~ yprev", cav, subject="id", time="time", loading="none", absorbing=[5])
    text = report(Entry(fit=fit, diagnosis=fit.diagnose(19, seed=1)), details=True).text
    assert "Occupancy. The subjects have their own visit times" in text
    assert "among those of 19 studies" in text


def test_a_given_occupancy_table_is_the_one_shown(report):
    fit = mb.most(
        "y ~ yprev + tx", mb.datasets.load("ordinal_trial"), subject="id", time="time", loading="none", absorbing=[5]
    )
    table = fit.occupancy([4], by="tx", versus="control", states={"well": [1, 2], "dead": 5})
    page = report(Entry(fit=fit, occupancy=table))
    cells = [f"{row.estimate:.3f} ({row.lower:.3f}, {row.upper:.3f})" for row in table.itertuples()]
    assert page.row("treated") == ["control", "4", *cells]
    assert page.tags.count("img") == 1


def test_other_families_are_reported(report):
    table = mb.datasets.load("ordinal_trial").query("id <= 40")
    fit = mb.glmm("y ~ tx", table, family="poisson", random="~ 1 | id")
    assert float(report({"counts": fit}, details=True).row("txtreated")[0]) == pytest.approx(
        fit.params.iloc[1], rel=1e-5
    )


def test_a_check_cannot_be_filed_under_another_fit(report, checked, mismatched):
    table = checked[0].frame.to_pandas()
    for other in (mismatched[0], checked[0].update(data=table.iloc[8:])):
        with pytest.raises(mb.SpecError, match="is of another fit"):
            report((other, checked[1]))


def test_bad_input_is_refused_before_anything_is_written(tmp_path, checked):
    fit, path = checked[0], tmp_path / "report.html"
    for arguments, message in [
        ((tmp_path / "data.csv", fit), "must end in .html"),
        ((fit, path), "name first"),
        ((path, "fit"), "not str"),
        ((path, Entry()), "neither a fit nor a check"),
        ((path, Entry(fit=fit, verdict=mb.Verdict.MATCH)), "no check to support it"),
        ((path, Entry(fit=fit, by="tx")), "only an ordinal most model"),
        ((path, Entry(fit=fit, diagnosis="adequate")), "not that fit's"),
    ]:
        with pytest.raises(mb.SpecError, match=message):
            mb.write_report(*arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.0, "0"),
        (1.5, "1.50000"),
        (123456.0, "123456"),
        (1e12, "1.00000e+12"),
        (float("inf"), "∞"),
        (float("nan"), ""),
    ],
)
def test_numbers(value, text):
    assert number(value) == text


def test_differences_stay_on_their_axis():
    assert 0 < place(0) < place(1e-3) < place(1) < place(2) < place(float("inf")) < 100
