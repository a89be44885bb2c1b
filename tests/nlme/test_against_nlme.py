"""Live comparisons with nlme: degrees of freedom on nested designs, random models and the book."""

from pathlib import Path

import pytest

import most_bridge as mb
from most_bridge.bridge import call
from most_bridge.formula import Frame
from validation import random_models
from validation.catalogue.nlme import four_levels
from validation.migration import nlme_scripts
from validation.random_designs import random_model

pytestmark = pytest.mark.needs_r
FORMULAS = [
    "y ~ 1",
    "y ~ x + dose",
    "y ~ region * kind + size",
    "y ~ kind - 1",
    "y ~ region + x - 1",
    "y ~ mixed + dose",
]


@pytest.mark.parametrize("groups", ["site", "country/site", "country/site/ward/id"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_degrees_of_freedom(formula, groups):
    table = four_levels().assign(
        region=lambda t: t.country.mod(2).map({0: "north", 1: "south"}),
        kind=lambda t: t.ward.mod(3).map(dict(enumerate("abc"))),
        size=lambda t: t.id % 5,
        # One term whose columns vary at different levels.
        mixed=lambda t: t.x.map({0: "p", 1: "q"}).where(t.site % 3 > 0, "r"),
    )
    fit = mb.lme(formula, table, random=f"~ 1 | {groups}")
    call("base::source", file=str(Path(__file__).with_name("degrees.R")))
    theirs = call("base::do.call", what="degrees", args={"d": Frame(table), "formula": formula, "groups": groups})
    assert fit.df.to_dict() == theirs["columns"]
    assert fit.anova()["den_df"].to_dict() == theirs["terms"]


# The first seeds, and those on which a simpler search failed or ended below nlme.
@pytest.mark.parametrize("seed", [*range(40), 106, 206, 324, 369, 430, 743])
def test_a_random_model(seed):
    assert random_models.outcome(random_model(seed)) not in random_models.FAULTS


def test_the_study_sees_a_fit_that_ends_low(monkeypatch):
    model = next(each for each in map(random_model, range(40)) if random_models.outcome(each) == "the same maximum")
    honest = model.fit()
    honest.llf -= 0.01
    monkeypatch.setattr(type(model), "fit", lambda self: honest)
    assert random_models.outcome(model) == "we end below nlme"


@pytest.mark.parametrize(("chapter", "count"), [("ch04", 18), ("ch05", 29)])
def test_the_fits_of_the_book(chapter, count, tmp_path):
    (script,) = nlme_scripts([chapter], tmp_path)
    fits = mb.migrate(script, tmp_path / "out", directory=tmp_path).fits
    assert len(fits) == count and [fit for fit in fits if not fit.ok] == []
