import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import most_bridge as mb

NAMES = {"subject": "id", "time": "time"}
TRIAL = mb.datasets.load("ordinal_trial")
STATES = ["home", "ward", "oxygen", "ventilator", "dead"]


def target(table=TRIAL, formula="y ~ time * tx", **options):
    return mb.correlation_target(formula, table, **(NAMES | {"absorbing": 5} | options))


@pytest.mark.parametrize("scores", ["numeric", "rank", "normal"])
def test_against_the_steps_done_plainly(scores):
    rows = TRIAL[(TRIAL["time"] > 0) & (TRIAL["y"] < 5)].copy()
    shares = (rows["y"].rank() - 0.5) / len(rows)
    rows["score"] = {"numeric": rows["y"], "rank": shares, "normal": norm.ppf(shares)}[scores]
    rows["residual"] = mb.gls("score ~ time * tx", rows).residuals()
    plain = mb.gls("residual ~ 1", rows, correlation=mb.corFloorExp(form="~ time | id"))
    found = target(formula="y ~ factor(yprev) * time + time * tx + tx:yprev", scores=scores)
    pd.testing.assert_series_equal(found.residuals["residual"], rows["residual"], atol=1e-10)
    assert_allclose(found.cor_params[["k", "a", "b"]], plain.cor_params, atol=1e-5)
    assert found.gls().llf == pytest.approx(plain.llf)
    assert f"{(TRIAL['y'] == 5).sum()} rows entering an absorbing state dropped." in found.notes


@pytest.mark.needs_r
def test_the_target_is_the_one_that_nlme_finds():
    assert mb.validate(target(TRIAL[TRIAL["id"] <= 80]).gls()).verdict == "match"


def test_deaths_carried_forward_change_nothing_but_would_fake_a_floor():
    grid = pd.MultiIndex.from_product([TRIAL.loc[TRIAL["y"] == 5, "id"], np.arange(9.0)], names=["id", "time"])
    dead = TRIAL.set_index(["id", "time"]).reindex(grid).ffill().reset_index()
    carried = pd.concat([TRIAL, dead]).drop_duplicates(["id", "time"])
    assert_allclose(target(carried).cor_params, target().cor_params)
    naive, adjusted = (
        mb.corFloorExp().matrix([4, 8], *each.cor_params) for each in (target(carried, absorbing=()), target())
    )
    assert naive[0, 1] > adjusted[0, 1] + 0.2


def test_row_order_labels_and_layout_change_nothing():
    expected = target().cor_params
    shuffled = TRIAL.sample(frac=1, random_state=1).assign(id=lambda d: "p" + d["id"].astype(str))
    assert_allclose(target(shuffled).cor_params, expected, atol=1e-6)
    assert target(shuffled).residuals.index.equals(shuffled.query("time > 0 and y < 5").index)
    words = TRIAL.assign(y=np.array(STATES)[TRIAL["y"] - 1])
    assert_allclose(target(words, absorbing="dead", levels=STATES).cor_params, expected, atol=1e-6)
    lagged = mb.transitions(TRIAL, y="y", absorbing=5, **NAMES)
    assert_allclose(target(lagged, "y ~ yprev + time * tx", previous="yprev").cor_params, expected, atol=1e-6)
    for unit in (1e-12, 1e12):
        assert_allclose(target(TRIAL.assign(y=TRIAL["y"] * unit), absorbing=5 * unit).cor_params, expected, atol=1e-6)


def test_ranks_ignore_a_monotone_change_and_time_moves_only_a_and_b():
    k, a, b = target(scores="rank").cor_params
    changed = TRIAL.assign(y=TRIAL["y"] ** 3, time=7 * TRIAL["time"])
    assert_allclose(target(changed, absorbing=125, scores="rank").cor_params, [k, a - np.log(7), b / 7], atol=1e-6)


def test_a_visit_after_a_missed_one_counts():
    gaps = TRIAL.assign(y=TRIAL["y"].where((TRIAL["time"] != 3) | (TRIAL["y"] == 5)))
    assert_allclose(target(gaps).cor_params, target(gaps.dropna()).cor_params)


def test_a_known_pattern_is_recovered_and_translates():
    truth, times = {"k": 0.4, "a": -0.5, "b": -0.1}, np.arange(9.0)
    y = np.random.default_rng(1).multivariate_normal(times, mb.corFloorExp().matrix(times, *truth.values()), 5000)
    table = pd.DataFrame({"id": np.arange(5000).repeat(9), "time": np.tile(times, 5000), "y": y.ravel()})
    found = target(table, "y ~ time", absorbing=())
    se = found.gls().tidy().set_index("name").loc[list(truth), "se"]
    assert (se < 0.05).all() and (abs(found.cor_params - pd.Series(truth)) < 3 * se).all()
    assert mb.closest_transition(found, times[1:]).accuracy == pytest.approx(
        mb.closest_transition(found.gls(), times[1:]).accuracy, abs=1e-6
    )


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (TRIAL, {"scores": "ridit"}, "scores must be"),
        (TRIAL, {"absorbing": 9}, "not a value"),
        (TRIAL, {"formula": "y ~ week"}, "week"),
        (TRIAL[TRIAL["time"] < 3], {}, "3 follow-up visits"),
        (TRIAL[TRIAL["id"] == 1], {"absorbing": ()}, "at least 2 subjects"),
        (TRIAL.assign(y=np.where(TRIAL["y"] == 5, 5, 1)), {}, "does not vary"),
        (TRIAL.assign(y=np.array(STATES)[TRIAL["y"] - 1]), {"absorbing": "dead"}, "no order"),
        (TRIAL.assign(tx=np.nan), {}, "at least 2 subjects"),
        (TRIAL.assign(y=TRIAL["y"].replace(4, np.inf)), {}, "y"),
        (TRIAL[:0], {}, "row"),
    ],
)
def test_bad_input(table, options, words):
    with pytest.raises(mb.MostBridgeError, match=words):
        target(table, **options)
