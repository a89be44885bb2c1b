"""Users' names and levels stay as they are, in R, in generated code and in the report, for every family."""

import base64
import html
import re
from xml.etree import ElementTree

import pandas as pd
import pytest

import most_bridge as mb
from most_bridge.formula import quote_name
from tests.bridge.test_rendering import logliks_in_r
from tests.faults.models import no_warnings, study

NAMES = {
    "id": 'sub "ject"\n<i>',
    "time": "t`i'me\\ 時",
    "arm": "gr\noup {{1}}",
    "x": 'x]; stop("run") #',
    "y": "<b>y</b> & é",
    "state": "`%s` ω",
    "count": "c$1\t",
    "event": "yes, no",
}
ARMS = {"a": "a\"'`\n", "b": 'Ж\\ "); stop(1) <script>'}
STATES = ['lo"w', "m`id\n", "<hi>", "最\\"]
ID, TIME, ARM, X, Y, STATE, COUNT, EVENT = map(quote_name, NAMES.values())
SERIES = {"subject": NAMES["id"], "time": NAMES["time"]}
TERMS, FORM = f"{X} + {ARM}", f"~ {TIME} | {ID}"


def awkward_study():
    data = study(20, 4, seed=2)
    states = pd.Categorical.from_codes(data["state"] - 1, STATES, ordered=True)
    return data.assign(arm=data["arm"].map(ARMS), id='"患者\n`' + data["id"].astype(str), state=states).rename(
        columns=NAMES
    )


DATA = awkward_study()
FITS = {
    "gls": lambda: mb.gls(
        f"{Y} ~ {TERMS}", DATA, correlation=mb.corExpNonIso(form=FORM), weights=mb.varIdent(form=f"~ 1 | {ARM}")
    ),
    "lme": lambda: mb.lme(f"{Y} ~ {TERMS}", DATA, random={NAMES["id"]: mb.pdDiag(f"~ {TIME}")}),
    "matrix-term": lambda: mb.gls(f"{Y} ~ {ARM} + {X} + cbind({COUNT}, {TIME})", DATA),
    "orm": lambda: mb.orm(f"{STATE} ~ {TERMS}", DATA, partial=f"~ {ARM}", cluster=NAMES["id"]),
    "orm-random": lambda: mb.orm(f"{STATE} ~ {TERMS}", DATA, random=f"~ 1 | {ID}"),
    "most-linear": lambda: mb.most(
        f"{Y} ~ yprev + {TERMS}", DATA, **SERIES, family="gaussian", loading=f"~ 0 + {TIME}"
    ),
    "most-ordinal": lambda: mb.most(f"{STATE} ~ yprev + {TERMS}", DATA, **SERIES, loading="none"),
    "most-window": lambda: mb.most(
        f"{Y} ~ yprev + {TERMS}", DATA, **SERIES, family="gaussian", loading="none", memory="window"
    ),
    "most-volatility": lambda: mb.most(
        f"{STATE} ~ yprev + {TERMS}", DATA, **SERIES, loading="none", volatility="subject"
    ),
    "glmm": lambda: mb.glmm(f"{COUNT} ~ {TERMS}", DATA, family="poisson", correlation=mb.corAR1(form=FORM)),
    "glmm-pql": lambda: mb.glmm(
        f"{EVENT} ~ {TERMS}", DATA, family="binomial", random={NAMES["id"]: "~ 1"}, method="PQL"
    ),
}  # Those of dynamics are in its own tests.


@pytest.fixture(scope="module")
def fits():
    return {name: fit() for name, fit in FITS.items()}


@pytest.mark.needs_r
@pytest.mark.parametrize("name", FITS)
def test_r_agrees(fits, name):
    check = mb.validate(fits[name])
    assert check.ok, check.reason


@pytest.mark.needs_r
def test_r_scripts_reproduce_the_fits(fits, tmp_path):
    chosen = {name: fit for name, fit in fits.items() if name != "glmm-pql"}
    found = logliks_in_r([f"sink(nullfile())\n{fit.to_r()}\nsink()" for fit in chosen.values()], tmp_path)
    assert dict(zip(chosen, found)) == pytest.approx({name: fit.llf for name, fit in chosen.items()}, abs=0.01)


@pytest.mark.parametrize("name", FITS)
def test_python_calls_and_notebooks(fits, name):
    fit = fits[name]
    assert any(label.endswith(ARMS["b"]) for label in fit.params.index)
    pd.testing.assert_series_equal(eval(fit.spec.to_python(), {"mb": mb, "data": DATA}).estimates, fit.estimates)
    assert "<script>" not in fit._repr_html_()


def test_the_report_shows_text_as_text(fits, tmp_path):
    with no_warnings():
        mb.write_report(tmp_path / "report.html", [fits[name] for name in ("lme", "most-ordinal", "glmm")])
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert [markup for markup in ("<script>", "<hi>", "<b>y</b>") if markup in page] == []
    assert ARMS["b"] in html.unescape(page)
    assert "A fault in most_bridge" not in page
    pictures = [ElementTree.fromstring(base64.b64decode(each)) for each in re.findall('base64,([^"]+)', page)]
    assert any("最" in "".join(picture.itertext()) for picture in pictures)
