"""Accessors, means and contrasts against nlme, mmrm, emmeans and pbkrtest: stored answers, and R's own."""

import functools
import json

import numpy as np
import pytest

import most_bridge as mb
from most_bridge.bridge import call
from validation.accessors import FORMAT, GOLDENS, TOPICS, ask_r
from validation.catalogue.designs import orthodont
from validation.catalogue.trials import fitted

every_topic = pytest.mark.parametrize("name", TOPICS)


@functools.cache
def our_answers(name):
    topic = TOPICS[name]
    fit = topic.python(topic.table())
    return {code: np.asarray(ask(fit), dtype=float).ravel("F") for code, ask in topic.questions.items()}


def require_agreement(name, answers):
    ours, tolerance = our_answers(name), TOPICS[name].tolerance
    assert answers.keys() == ours.keys(), "Run `python -m validation.accessors`."
    for code, theirs in answers.items():
        floor = 0.02 * tolerance * np.median(np.abs(theirs)) + 1e-9
        np.testing.assert_allclose(ours[code], theirs, rtol=tolerance, atol=floor, err_msg=code, strict=True)


@every_topic
def test_golden(name):
    stored = json.loads(GOLDENS.read_text())
    assert stored["format"] == FORMAT
    require_agreement(name, stored["answers"][name])


@pytest.mark.needs_r
@every_topic
def test_live(name):
    require_agreement(name, ask_r(TOPICS[name]))


@pytest.mark.needs_r
def test_validate_tells_one_variant_from_another():
    fit = fitted("ar1", "kenward-roger")
    fit._chosen = fit.inference("kenward-roger-linear")._chosen
    check = mb.validate(fit)
    assert (check.verdict, check.layer) == ("mismatch", "intervals")


@pytest.mark.needs_r
def test_to_r_runs_mmrm(tmp_path):
    fit = fitted("cs", "kenward-roger")
    (tmp_path / "fit.R").write_text(f"local({{\n{fit.to_r()}\nunname(sqrt(diag(vcov(fit))))}})")
    found = call("base::source", file=str(tmp_path / "fit.R"))
    np.testing.assert_allclose(fit.bse, found["value"], rtol=1e-4)


def test_validate_refuses_what_mmrm_cannot_fit():
    fit = mb.lme("distance ~ age", orthodont(), random="~ age | Subject").inference("satterthwaite")
    with pytest.raises(mb.SpecError, match="mmrm cannot fit"):
        fit.to_r()
