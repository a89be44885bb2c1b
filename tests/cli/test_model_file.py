import contextlib
import inspect

import pytest
from hypothesis import given, settings, strategies as st

import most_bridge as mb
from most_bridge.cli.model_file import ModelFile
from most_bridge.cli.structure_text import read_structure

GLS = 'model = "gls"\nformula = "y ~ time"\n'


def read(folder, content):
    path = folder / "model.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return ModelFile.read(path)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("corFloorExp(form = ~ time | id)", lambda: mb.corFloorExp(form="~ time | id")),
        ("mb.corFloorExp(form='~ time | id')", lambda: mb.corFloorExp(form="~ time | id")),
        ("corFloorExp(form = ~ t | id, fixed = c(b = 0))", lambda: mb.corFloorExp(form="~ t | id", fixed={"b": 0})),
        ("corFloorExp(form='~ t | id', fixed={'b': 0})", lambda: mb.corFloorExp(form="~ t | id", fixed={"b": 0})),
        ("corFloorExp(c(0, -1.5, 0), ~ t | id)", lambda: mb.corFloorExp([0, -1.5, 0], form="~ t | id")),
        ("nlme::corAR1(-0.3, form = ~ 1 | id, fixed = T)", lambda: mb.corAR1(-0.3, form="~ 1 | id", fixed=True)),
        ("corAR1(0.3, form='~ 1 | id', fixed=True)", lambda: mb.corAR1(0.3, form="~ 1 | id", fixed=True)),
        ("varComb(varIdent(form = ~ 1 | v), varPower())", lambda: mb.varComb(mb.varIdent(form="~1|v"), mb.varPower())),
        ("list(id = pdDiag(~ time))", lambda: {"id": mb.pdDiag("~ time")}),
        ("{'id': mb.pdDiag('~ time')}", lambda: {"id": mb.pdDiag("~ time")}),
        ({"site": "~ 1", "id": "pdDiag(~ time)"}, lambda: {"site": "~1", "id": mb.pdDiag("~ time")}),
        ("pdBlocked(list(pdIdent(~ 1), pdDiag(~ x - 1)))", lambda: mb.pdBlocked([mb.pdIdent("~1"), mb.pdDiag("~x-1")])),
        ("~ time | `subject id`", lambda: "~time | `subject id`"),
    ],
)
def test_structures_read_as_in_r_or_python(text, expected):
    assert repr(read_structure(text)) == repr(expected())


@pytest.mark.parametrize(
    "text", ["open('made', 'w')", "corAR1(open('made', 'w'))", "__import__('os').mkdir('made')", "mb.gls('y ~ 1', {})"]
)
def test_nothing_but_structures_is_called(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(mb.SpecError, match="is not a structure"):
        read_structure(text)
    assert not list(tmp_path.iterdir())


def test_a_file_as_windows_saves_it(tmp_path):
    found = read(tmp_path, ("\ufeffformat = 1\n" + GLS + 'method = "ML"\n').replace("\n", "\r\n"))
    assert (found.model, found.arguments) == ("gls", {"formula": "y ~ time", "method": "ML"})


def test_weights_of_an_ordinal_model_name_a_column(tmp_path):
    assert read(tmp_path, 'model = "orm"\nformula = "y ~ x"\nweights = "n (all)"').arguments["weights"] == "n (all)"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "the model is not named"),
        ("model = gls", "not valid TOML.*line 1"),
        ("a = " + "[" * 5000, "not valid TOML"),
        (b"\xff\xfe\x00", "not UTF-8"),
        ("format = 2\n" + GLS, "format is 2, but this most_bridge reads format 1"),
        ('model = "glsx"', "model must be one of 'gls'"),
        ('model = "lme"\nformula = "y ~ 1"', "lme also needs random"),
        (GLS + 'corelation = "corAR1()"', "no argument 'corelation'. Did you mean 'correlation'"),
        (GLS + 'data = "visits.csv"', "no argument 'data'"),
        (GLS + 'correlation = "corAr1()"', "Did you mean corAR1"),
        (GLS + 'correlation = "corAR1"', r"such as corAR1\(form"),
        (GLS + 'correlation = "corAR1(form = ~ 1 | id"', "it ends"),
        (GLS + 'correlation = "corAR1(from = ~ 1 | id)"', "corAR1 has no argument from"),
        (GLS + 'correlation = "corAR1(value = 0.1, value = 0.2)"', "twice"),
        (GLS + "correlation = 3", "3 is not a structure"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_mistakes_name_the_file_and_the_cause(tmp_path, content, message):
    with pytest.raises(mb.SpecError, match=message) as caught:
        read(tmp_path, content)
    assert "model.toml" in str(caught.value)


VALUES = [
    "1",
    "-2.5",
    "nan",
    "true",
    '""',
    '"id"',
    '"~ 1 | id"',
    '"y ~ time"',
    "[]",
    "[1, 2]",
    '[["a"]]',
    "{}",
    "{a = 1}",
]
VALUES += ["2024-01-02", '"corAR1(form = 1)"', '"corAR1(c(a = TRUE))"', '"pdDiag(NULL)"', '"varIdent(form = ~ 1 | tx)"']
VALID = {
    "gls": {"formula": '"y ~ time"'},
    "lme": {"formula": '"y ~ time"', "random": '"~ 1 | id"'},
    "orm": {"formula": '"y ~ time"'},
    "most": {"formula": '"y ~ yprev"', "subject": '"id"', "time": '"time"', "loading": '"none"'},
}


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.data())
def test_a_mistyped_value_fits_or_is_refused(tmp_path_factory, data):
    model = data.draw(st.sampled_from(list(VALID)))
    name = data.draw(st.sampled_from(list(inspect.signature(getattr(mb, model)).parameters)))
    arguments = {"model": f'"{model}"'} | VALID[model] | {name: data.draw(st.sampled_from(VALUES))}
    with contextlib.suppress(mb.MostBridgeError):
        model_file = read(tmp_path_factory.getbasetemp(), "\n".join(map(" = ".join, arguments.items())))
        assert model_file.fit(mb.datasets.load("ordinal_trial")[:150]).converged


@pytest.mark.parametrize(("method", "cluster"), [("kenward-roger", None), ("bias-reduced", "id")])
def test_inference_is_that_of_the_fit(tmp_path, method, cluster):
    text = f'model = "lme"\nformula = "y ~ time"\nrandom = "~ 1 | id"\ninference = "{method}"\n'
    table = mb.datasets.load("trial")[:200]
    found = read(tmp_path, text + f'cluster = "{cluster}"' * bool(cluster)).fit(table)
    plain = mb.lme("y ~ time", table, random="~ 1 | id")
    assert found.tidy().equals(plain.inference(method, cluster).tidy()) and not found.tidy().equals(plain.tidy())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GLS + 'inference = "KR"', "inference must be one of"),
        (GLS + 'cluster = "id"', "cluster applies to robust"),
        (GLS + 'inferense = "empirical"', "Did you mean 'inference'"),
        ('model = "orm"\nformula = "y ~ time"\ninference = "empirical"', "orm has no argument 'inference'"),
    ],
)
def test_a_mistake_in_inference_is_found_before_the_fit(tmp_path, text, message):
    with pytest.raises(mb.SpecError, match=message):
        read(tmp_path, text)
