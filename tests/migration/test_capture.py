"""Scripts migrate unchanged, with the rows, levels and contrasts that they really used."""

import copy
import json
import runpy
import subprocess
import threading
from pathlib import Path

import pytest

import most_bridge as mb
from most_bridge.bridge import call
from most_bridge.bridge.locate import find_r
from most_bridge.harness.migration import read_data
from most_bridge.harness.migration.capture import ScriptRun
from most_bridge.harness.migration.fits import migrate_fit, migrate_fits
from validation.migration import prove, run_without_r

pytestmark = pytest.mark.needs_r

AWKWARD = ['say "hi"', "back`tick\\", "two\nlines\r\n", "<b>&amp;</b>", "доза 治疗", "=1+1", "NA", " pad, ded "]


def by_name(migration):
    return {each.name: each for each in migration.fits}


def test_every_linear_fit_is_captured_once(migrated):
    migration = migrated("linear")
    assert migration.error is None
    assert {each.name: each.verdict for each in migration.fits} == {
        **dict.fromkeys(["dropped", "updated", "fit", "fit_2", "grouped", "from_list", "called"], "match"),
        **dict.fromkeys(["fit_3", "coded", "fit_4"], "match"),
        "failed": "r_failed",
        "residual": "unsupported",
    }
    assert not migration.ok
    assert "resid(.)" in by_name(migration)["residual"].reason
    assert all(
        each.verdict.replace("_", " ") in each._repr_html_().replace("_", " ").lower() for each in migration.fits
    )
    assert any("nonesuch" in note for note in migration.notes)
    assert any("simulate.lme()" in note for note in migration.notes)


def test_rows_and_contrasts_are_those_used(migrated):
    fits = by_name(migrated("linear"))
    assert [fits[name].nobs for name in ("dropped", "fit", "fit_2")] == [101, 64, 44]
    assert fits["updated"].spec.formula == "distance ~ age + outside + `hinge(age, 11)`"
    assert fits["coded"].spec.contrasts["I(nitro > 0.3)"] == "contr.helmert"
    assert fits["from_list"].call == "lme(fixed = lmList(distance ~ age, Orthodont))"


def test_the_script_runs_as_under_rscript(migrated, tmp_path):
    script = Path(__file__).with_name("scripts") / "linear.R"
    plain = subprocess.run([find_r(), "--no-echo", f"--file={script}"], cwd=tmp_path, capture_output=True, text=True)
    assert plain.returncode == 0
    assert migrated("linear").console.splitlines()[-1] == plain.stdout.splitlines()[-1]


def test_rms_and_ordinal_fits(migrated):
    migration = migrated("ordinal")
    unsupported = {each.name: each.reason for each in migration.fits if each.verdict != "match"}
    assert migration.error is None
    assert len(migration.fits) == 16
    assert list(unsupported) == ["penalised", "scaled", "slopes"]
    assert all(word in reason for word, reason in zip(["penalty", "scale", "0 + x | id"], unsupported.values()))
    fits = by_name(migration)
    assert fits["spline"].spec.formula.startswith("score ~ rcs(x, c(1.637")
    assert (fits["cumulative"].spec.link, fits["laplace"].spec.nodes) == ("loglog", 1)


def test_awkward_text_passes_unchanged(migrated):
    migration = migrated("names")
    assert migration.ok, migration
    linear, _, ordinal = (model() for model in runpy.run_path(str(migration.outputs.script))["FITS"])
    assert list(linear.params.index[1:9]) == [*(f"arm{level}" for level in AWKWARD[1:]), "возраст"]
    assert linear.var_params[AWKWARD[2]] == 2
    assert ordinal.params.index[0] == f"y>={AWKWARD[0]}"
    table = read_data(migration.outputs.data / "d.csv")
    assert 'dose "mg"\n`<i>`' in read_data(migration.outputs.data / "d_2.csv")
    assert table["time"][:4].tolist() == [1e-12, 0.1, 1e12 + 0.5, 1 / 3]
    assert "<b>&amp;</b>" not in migration.outputs.html.read_text()


def test_the_python_runs_and_its_tests_pass_without_r(migrated, tmp_path):
    scripts, tests = run_without_r([migrated(name).outputs for name in ("linear", "ordinal", "names")], tmp_path)
    assert scripts.returncode == 0, scripts.stderr
    assert "27 passed, 4 xfailed" in tests.stdout, tests.stdout
    report = json.loads(migrated("ordinal").outputs.report.read_bytes())
    assert (report["fits"][0]["call"], report["fits"][0]["verdict"]) == ("orm(formula = y ~ x * tx, data = d)", "match")


def test_the_comparison_is_with_what_the_script_got(tmp_path):
    script = tmp_path / "one.R"
    script.write_text("nlme::lme(distance ~ age, nlme::Orthodont, ~ 1 | Subject)")
    [record] = ScriptRun(script).records()
    assert migrate_fit(record).verdict == "match"
    for name in ("loglik", "fixed: age", "sigma: sigma"):
        wrong = copy.deepcopy(record)
        (wrong["result"] if name == "loglik" else wrong["result"]["estimates"])[name] *= 1.01
        assert migrate_fit(wrong).verdict == "mismatch", name
    record["result"]["free"] -= 1
    assert migrate_fit(record).verdict == "unsupported"


def test_a_slice_of_nlmes_own_scripts(tmp_path):
    migrations, problems = prove(["ch01", "corAR1"], tmp_path)
    assert problems == []
    assert len(migrations[0].fits) == 21
    assert migrations[1].fits


@pytest.mark.parametrize(
    ("script", "name", "data"),
    [
        ("linear", "coded", None),
        ("linear", "named", None),
        ("linear", "dropped", "table.rds"),
        *(("ordinal", name, "d.rds") for name in ("spline", "binary", "generalised")),
        *(("ordinal", name, None) for name in ("cumulative", "nominal", "quadrature")),
    ],
)
def test_a_saved_fit(migrated, script, name, data):
    folder = migrated(script).outputs.folder.parent
    saved = mb.from_r(folder / f"{name}.rds", data and folder / data)
    assert saved.verdict == "match", saved
    assert saved.llf == pytest.approx(by_name(migrated(script))["fit_4" if name == "named" else name].llf)


def test_a_saved_fit_needs_its_own_table(migrated, tmp_path):
    folder = migrated("linear").outputs.folder.parent
    with pytest.raises(mb.DataError, match="Pass its table, d, as data"):
        mb.from_r(folder / "dropped.rds")
    with pytest.raises(mb.DataError, match=r"holds a data\.frame"):
        mb.from_r(folder / "table.rds")
    table = mb.datasets.load("Orthodont")
    assert mb.from_r(folder / "named.rds", table, out=tmp_path).ok
    assert (tmp_path / "test_named" / "named.json").exists()
    assert mb.from_r(folder / "named.rds", table.assign(distance=table["distance"] + 1)).verdict == "mismatch"


def test_an_interrupt_stops_the_r_that_is_examining_a_fit(tmp_path, monkeypatch):
    (script := tmp_path / "one.R").write_text("fit <- nlme::gls(distance ~ age, nlme::Orthodont)")
    [record] = ScriptRun(script).records()
    asked, errors = threading.Event(), []

    def endless(*arguments):
        asked.set()
        try:
            call("Sys.sleep", time=60)
        except mb.RError as error:
            errors.append(error)

    def interrupted():
        yield from [record] * 3
        asked.wait()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("most_bridge.harness.migration.fits._reference", endless)
        list(migrate_fits(interrupted()))
    assert 1 <= len(errors) <= 2  # two threads ask, and the third fit is never sent
    assert migrate_fit(record).verdict == "match"


def test_a_decay_that_its_time_unit_hides_is_not_called_a_mismatch(tmp_path):
    fits = [f"gls(follicles ~ 1, Ovary, corCAR1(form = ~ I(Time * {unit}) | Mare))" for unit in (1e-6, 1, 1e12)]
    (script := tmp_path / "units.R").write_text("\n".join(["library(nlme)", *fits]))
    small, ordinary, large = mb.migrate(script, tmp_path / "out").fits
    assert (small.verdict, ordinary.verdict, large.verdict) == ("unsupported", "match", "unsupported")
    assert "rounds to 0. Rescale the times" in small.reason and "rounds to 1" in large.reason
