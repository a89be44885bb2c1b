import numpy as np
import pandas as pd
import pytest

from most_bridge import datasets
from most_bridge.bridge import call
from most_bridge.errors import MostBridgeError


def test_factors_keep_the_order_of_levels_that_r_has():
    orthodont = datasets.load("Orthodont")
    assert orthodont.shape == (108, 4)
    assert list(orthodont.Sex.cat.categories) == ["Male", "Female"]
    assert list(orthodont.Subject.cat.categories[:3]) == ["M16", "M05", "M02"]
    assert not orthodont.Subject.cat.ordered


@pytest.mark.needs_r
@pytest.mark.parametrize("name", [name for name in datasets.NAMES if name[0].isupper()])
def test_the_copies_equal_those_of_nlme(name):
    from most_bridge.formula import parse_expression

    for column, values in datasets.load(name).items():
        source = f"as.numeric(getElement(getExportedValue('nlme', '{name}'), '{column}'))"
        ours = values.cat.codes + 1 if values.dtype == "category" else values
        np.testing.assert_array_equal(ours, call("base::eval", expr=parse_expression(source)))


def test_a_simulated_trial_has_baselines_dropout_and_own_times():
    trial = datasets.simulated_trial(300, own_times=True, dropout=0.1, seed=3)
    pd.testing.assert_frame_equal(trial, datasets.simulated_trial(300, own_times=True, dropout=0.1, seed=3))
    subjects = trial.groupby("id")
    assert (subjects.time.first() == 0).all()
    assert (subjects.time.diff().dropna() > 0).all()
    assert subjects.tx.first().value_counts().tolist() == [150, 150]
    assert (subjects.size() == 9).mean() == pytest.approx(0.9**7, abs=0.08)
    assert trial.time.nunique() > 1000


@pytest.mark.parametrize("trial", [datasets.simulated_ordinal_trial(seed=2), datasets.load("ordinal_trial")])
def test_rows_end_at_death(trial):
    assert (trial.y == 5).sum() == (trial.groupby("id").y.last() == 5).sum() > 10


@pytest.mark.parametrize(
    "arguments", [{"subjects": 1}, {"times": (2, 1)}, {"times": 3}, {"dropout": 1}, {"subjects": 10**9}]
)
def test_bad_arguments(arguments):
    with pytest.raises(MostBridgeError):
        datasets.simulated_trial(**arguments)


def test_an_unknown_name_lists_the_others():
    with pytest.raises(MostBridgeError, match="'Orthodont'"):
        datasets.load("orthodont")
