"""`to_r` is tested by running what it writes."""

import os
import subprocess
import sys

import pytest

import most_bridge as mb
from most_bridge.bridge.locate import find_r
from most_bridge.bridge.rendering import r_model_call, to_r
from most_bridge.formula import quote_name
from validation.catalogue import cases
from validation.catalogue.designs import orthodont

REPRODUCED = [
    *("orthodont-gls-ar1-even-lags", "orthodont-gls-car1-days", "bodyweight-gls-floorexp", "small-lme-boundary"),
    *("dropout-gls-ar1-empty-cells", "dropout-gls-floorexp-k-held", "orthodont-gls-varcomb", "orthodont-lme-offset"),
    *("oats-lme-blocked", "oats-lme-contrasts", "milk-lme-splines", "bodyweight-lme-varpower-fitted"),
    *("trial-most-decay", "trial-most-tied", "trial-most-known", "trial-most-previous"),
]


def logliks_in_r(scripts, folder, **environment):
    """Run scripts in one fresh R, each in an environment of its own."""
    paths = [folder / f"{number}.R" for number in range(len(scripts))]
    for path, script in zip(paths, scripts):
        path.write_text(script, encoding="utf-8")
    driver = 'for (f in commandArgs(TRUE)) local({source(f, local = TRUE); cat(sprintf("%.10f", logLik(fit)), "")})'
    command = [find_r(), "--vanilla", "--no-echo", "-e", driver, "--args", *paths]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | environment)
    assert result.returncode == 0, result.stderr
    return [float(word) for word in result.stdout.split()]


@pytest.mark.needs_r
def test_the_code_reproduces_the_fit_even_where_r_alone_would_not(tmp_path):
    fits = [cases()[name].fit() for name in REPRODUCED]
    found = logliks_in_r([fit.to_r() for fit in fits], tmp_path)
    assert dict(zip(REPRODUCED, found)) == pytest.approx({n: fit.llf for n, fit in zip(REPRODUCED, fits)}, abs=1e-3)


@pytest.mark.needs_r
def test_users_text_stays_text(tmp_path):
    name = 'x`)\nquit(status = 3)\n#"体'
    table = orthodont().rename(columns={"Sex": name})
    table[name] = table[name].cat.rename_categories(['"); quit(status = 4); c("', "\\体重\n`"])
    quoted = quote_name(name)
    level = table[name].cat.categories[1]
    fit = mb.gls(f"distance ~ {quoted}", table, weights=mb.varIdent(form=f"~ 1 | {quoted}", fixed={level: 0.5}))
    assert logliks_in_r([fit.to_r()], tmp_path, LC_ALL="C.UTF-8") == pytest.approx([fit.llf], abs=1e-6)


@pytest.mark.needs_r
def test_the_code_can_use_a_data_frame_that_r_has(tmp_path):
    fit = cases()["orthodont-lme-slope"].fit()
    code = to_r(fit, data="Orthodont")
    assert "26, 25" not in code
    assert "M01" not in code
    assert logliks_in_r([code], tmp_path) == pytest.approx([fit.llf], abs=1e-6)


def test_the_call_reads_as_an_r_user_would_write_it():
    call = r_model_call(cases()["orthodont-lme-intercept"].fit())
    assert call == 'lme(fixed = distance ~ age, data = data, random = ~1 | Subject, method = "REML")'


def test_writing_r_does_not_import_rpy2():
    code = "import sys, most_bridge as mb; mb.gls('y ~ 1', {'y': [1, 2, 4]}).to_r(); sys.exit('rpy2' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0
