"""What the catalogue's cases leave out: R code, profiles, migration, and that a wrong fit is caught."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest

import most_bridge as mb
from most_bridge.bridge import RCall, Worker
from most_bridge.harness.migration.capture import ScriptRun
from most_bridge.harness.migration.fits import migrate_fit
from validation.catalogue import cases
from validation.latent_tables import latent_study

pytestmark = pytest.mark.needs_r


@pytest.fixture(scope="module")
def worker():
    """An R of its own, since the code attaches packages."""
    with Worker() as own:
        yield own


def run(worker, fit, answer):
    code = f"local({{\n{fit.to_r()}\n{answer}\n}}, new.env(parent = globalenv()))"
    return worker.call("base::eval", expr=RCall("eval", (RCall("str2lang", (code,)),)))


@pytest.mark.parametrize(
    ("case", "answer"),
    [
        ("poisson-ou", "-fit$fit$objective"),
        ("negative-binomial-held", "fit$loglik"),
        ("poisson-floor-held", "fit$loglik"),
    ],
)
def test_r_code_reaches_our_likelihood(worker, case, answer):
    fit = cases()[f"glmm-{case}"].fit()
    assert run(worker, fit, answer) == pytest.approx(fit.llf, abs=1e-5)


def test_r_code_gives_glmmpqls_fitted_values(worker):
    fit = cases()["glmm-pql-poisson-ar1"].fit()
    assert run(worker, fit, "unname(c(fitted(fit)))") == pytest.approx(fit.predict(type="link").to_numpy(), abs=1e-4)


def test_predictions_and_profile_limits_are_glmmtmbs(worker, fit):
    answer = "list(unname(fitted(fit)), ranef(fit)$cond$id[, 1], unname(TMB::tmbroot(fit$obj, 6)))"
    fitted, effects, limits = run(worker, fit, answer)
    assert fit.fitted().to_numpy() == pytest.approx(fitted, rel=1e-4)
    assert fit.ranef().iloc[:, 0].to_numpy() == pytest.approx(effects, abs=1e-4)
    ours = fit.intervals(method="profile", components="correlation").iloc[0][["lower", "upper"]]
    assert ours.to_numpy() == pytest.approx(limits / np.sqrt(1 + limits**2), abs=1e-3)


def test_a_fit_off_its_optimum_is_a_mismatch(fit):
    wrong = fit.update()
    wrong.optimum = dataclasses.replace(wrong.optimum, x=wrong.optimum.x + 0.002)
    wrong.llf = wrong.loglik_at(wrong.estimates)
    assert mb.validate(wrong).verdict == "mismatch"


def test_a_script_is_migrated(tmp_path):
    latent_study("negative_binomial", 24, 10, between=0.9).to_csv(tmp_path / "counts.csv", index=False)
    latent_study("binomial", 20, 8, irregular=True).to_csv(tmp_path / "trials.csv", index=False)
    script = shutil.copy(Path(__file__).with_name("analysis.R"), tmp_path)
    fits = [migrate_fit(record) for record in ScriptRun(Path(script), directory=tmp_path).records()]
    matched = dict.fromkeys(["serial", "inline", "nested", "continuous", "quasi", "shares"], "match")
    refused = {"inflated": "zero inflation", "crossed": "does not lie within", "probit": "probit link"}
    assert {fit.name: fit.verdict for fit in fits} == matched | dict.fromkeys(refused, "unsupported")
    assert all(refused.get(fit.name, "") in fit.reason for fit in fits)
    assert [mb.from_r(tmp_path / f"{name}.rds").verdict for name in ("serial", "quasi")] == ["match", "match"]
