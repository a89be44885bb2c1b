"""Bad input gives an error that names the fault, and a false peak is never returned as a fit."""

import numpy as np
import pytest

import most_bridge as mb
from validation.latent_tables import latent_study

AR1 = mb.corAR1(form="~ time | id")
FAULTS = {
    "no rows": (lambda d: d[:0], {}, "no rows"),
    "negative": (lambda d: d.assign(y=d["y"] - 1), {}, "y is not a count in the row"),
    "fraction": (lambda d: d.assign(y=d["y"] / 2), {}, "offset"),
    "tiny": (lambda d: d.assign(y=d["y"] * 1e-12), {}, "not a count"),
    "huge": (lambda d: d.assign(y=d["y"] * 1e12), {}, "past the limit"),
    "infinite": (lambda d: d.assign(x=d["x"].replace(d["x"][3], np.inf)), {}, "x is infinite"),
    "no exposure": (lambda d: d.assign(days=0), {"formula": "y ~ offset(log(days))"}, "infinite"),
    "no events": (lambda d: d.assign(y=0), {}, "constant"),
    "no events, with an offset": (lambda d: d.assign(y=0), {"formula": "y ~ offset(log(days))"}, "separated"),
    "an arm without events": (lambda d: d.assign(y=d["y"] * (1 - d["tx"])), {}, "separated by tx:"),
    "separated": (lambda d: d.assign(y=d["x"] > 0), {"family": "binomial"}, "separated by .*x"),
    "collinear": (lambda d: d.assign(x=2 * d["tx"]), {}, "x is a combination"),
    "repeated time": (lambda d: d.assign(time=d["time"].clip(2)), {}, "two rows at time 2"),
    "not binary": (lambda d: d, {"family": "binomial"}, "cbind"),
    "three levels": (lambda d: d.assign(y=(d["id"] % 3).astype(str)), {"family": "binomial"}, "3 levels"),
    "text counts": (lambda d: d.assign(y=np.where(d["tx"], "a", "b")), {}, "y"),
    "no trials": (lambda d: d, {"formula": "cbind(y, y) ~ x", "family": "binomial"}, "no trials"),
    "two columns": (lambda d: d, {"formula": "cbind(y, y) ~ x"}, "one column"),
    "one binary row each": (lambda d: d.assign(y=d["y"] > 2, id=d.index), {"family": "binomial"}, "one binary outcome"),
    "family": (lambda d: d, {"family": "nbinom2"}, "negative_binomial"),
    "bar": (lambda d: d, {"formula": "y ~ x + (1 | id)"}, "random"),
    "theta": (lambda d: d, {"theta": 2}, "negative_binomial"),
    "negative theta": (lambda d: d, {"theta": -2, "family": "negative_binomial"}, "theta must"),
    "outer process": (
        lambda d: d,
        {"random": "~ 1 | site/id", "correlation": mb.corAR1(form="~ time | site")},
        "within",
    ),
    "PQL without effects": (lambda d: d, {"method": "PQL", "random": None}, "random effects"),
    "PQL without theta": (lambda d: d, {"method": "PQL", "family": "negative_binomial"}, "theta"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_are_named(counts, fault):
    change, arguments, message = FAULTS[fault]
    arguments = {"formula": "y ~ tx + x", "family": "poisson", "random": "~ 1 | id", "correlation": AR1} | arguments
    with pytest.raises(mb.MostBridgeError, match=message):
        mb.glmm(data=change(counts), **arguments)


def test_a_long_dense_series_is_refused():
    with pytest.raises(mb.LimitError, match="corCAR1"):
        mb.glmm("y ~ x", latent_study("poisson", 1, 2500), family="poisson", correlation=mb.corFloorExp(form="~ time"))


@pytest.mark.parametrize("structure", [AR1, mb.corFloorExp(form="~ time | id")], ids=["Markov", "dense"])
def test_single_visits_determine_no_correlation(counts, structure):
    fit = mb.glmm("y ~ x", counts.assign(id=counts.index), family="poisson", correlation=structure)
    assert {key[0] for key in fit.unidentified} == {"correlation"}
    assert fit.llf == pytest.approx(fit.update(random="~ 1 | id", correlation=None).llf, abs=1e-7)


def test_no_coefficients_and_rows_far_out(counts):
    fit = mb.glmm("y ~ 0 + offset(log(days) + 1)", counts, family="poisson", correlation=AR1)
    assert len(fit.intervals()) == 2
    table = latent_study("binomial", 20, 8)
    far = table.assign(
        x=table["x"].where(table.index % 9 > 0, 5000.0), y=table["y"].where(table.index % 9 > 0, table["n"])
    )
    fits = [
        mb.glmm("cbind(y, n - y) ~ x", each, family="binomial", correlation=AR1) for each in (far, far[far["x"] < 9])
    ]
    assert fits[0].llf == pytest.approx(fits[1].llf, abs=1e-6)


@pytest.mark.parametrize(("family", "intercept"), [("binary", -3), ("poisson", -5)])
def test_a_false_peak_is_an_error(family, intercept):
    table = latent_study(family, 100, 8, intercept=intercept, sd=1.5, phi=0.5, seed=2)
    with pytest.raises(mb.ConvergenceError, match="artefact") as caught:
        mb.glmm("y ~ tx + x", table, family=family.replace("binary", "binomial"), random="~ 1 | id", correlation=AR1)
    assert caught.value.fit.latent_sd > 5
    assert not caught.value.fit.converged


def test_a_sound_peak_is_preferred_to_a_false_one():
    table = latent_study("binary", 60, 6, intercept=-2, between=3, sd=1.5, seed=2)
    fit = mb.glmm("y ~ tx + x", table, family="binomial", random="~ 1 | id", correlation=AR1)
    assert fit.latent_sd < 5
    assert any("set aside" in note for note in fit.notes)


@pytest.mark.parametrize("method", ["Laplace", "PQL"])
def test_a_text_outcome_names_its_success(counts, method):
    table = counts.assign(event=np.where(counts["y"] > 3, "case", "control"))
    fit = mb.glmm("event ~ x", table, family="binomial", random="~ 1 | id", method=method)
    assert "event = 'control' counts as a success." in fit.notes
    assert fit.params["x"] < 0


@pytest.mark.parametrize("size", [1e4, 1e8, 1e20])
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_wild_value_is_not_separation(family, size):
    table = latent_study("binary" if family == "binomial" else family, 40, 6, intercept=0)
    row = table.index[table["y"] == 0][3]

    def fitted(table):
        return mb.glmm("y ~ tx + x", table, family=family, random="~ 1 | id")

    def with_x(value):
        return table.assign(x=table["x"].mask(table.index == row, value))

    # With the trend, the row is predicted perfectly and the others decide.
    fit, others = fitted(with_x(-size)), fitted(table.drop(row))
    np.testing.assert_allclose([fit.llf, *fit.params, *fit.bse], [others.llf, *others.params, *others.bse], atol=1e-4)
    if size > 1e4:
        with pytest.raises(mb.DataError, match=f"x is 1e.* index {row}, .*against their trend"):
            fitted(with_x(size))
