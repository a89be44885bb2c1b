"""Every argument of every public call, given a wrong value, is used or refused: never a bare error or warning."""

import inspect
import re

import numpy as np
import pandas as pd
import pytest

import most_bridge as mb
from tests.faults import calls
from tests.faults.models import no_warnings

# These suit no argument, so they must be refused, by a message that names the argument or shows the value.
SENSELESS = (object(), float("nan"))
DOUBTFUL = (np.eye(2), pd.Series(["a", "b"]), pd.NA, np.inf, -3, 2.5, "Nonsense", "", [], [None], {"nonsense": 1})


def faults_of(function, good, argument, doubtful):
    usual = good.get(argument, getattr(inspect.signature(function).parameters.get(argument), "default", None))
    for value in (*SENSELESS, *doubtful, *([usual.swapcase()] if doubtful and isinstance(usual, str) else [])):
        is_senseless = any(value is each for each in SENSELESS)
        try:
            with no_warnings():
                function(**good | {argument: value})
            if is_senseless:
                yield f"accepts {value!r}"
        except mb.MostBridgeError as error:
            if is_senseless and not re.search(rf"\b({argument}|object|nan|float)\b", str(error)):
                yield f"does not name it: {error}"
        except Exception as error:
            yield f"{value!r:.20} raises {error!r}"


@pytest.mark.parametrize(
    ("group", "doubtful"),
    [
        *((group, DOUBTFUL) for group in (calls.functions, calls.structures, calls.methods)),
        pytest.param(calls.functions_of_r, (), marks=pytest.mark.needs_r),  # each value that is used would start R
    ],
)
def test_wrong_arguments(group, doubtful, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    faults = []
    for name, function, good in group():
        for argument in calls.arguments_of(name, function):
            if fault := next(faults_of(function, good, argument, doubtful), None):
                faults.append(f"{name}({argument}=): {fault}")
    assert not faults, "\n".join(faults)


def test_the_sweep_leaves_out_no_public_function(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    swept = {name.split()[0] for group in (calls.functions, calls.structures) for name, _, _ in group()}
    others = {name for name in set(mb.__all__) - swept if not name.endswith("Error")}
    assert others == {
        "datasets",
        "Verdict",
        "PairwiseCorrelation",
        "validate",
        "record_golden",
        "check_golden",
        "migrate",
        "from_r",
    }
