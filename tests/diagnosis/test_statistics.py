"""The fit-free statistics against plain versions, and the overall test against its promise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from most_bridge.transition.diagnosis.placing import place
from most_bridge.transition.diagnosis.statistics import Features, Measurer


def measure(wide, times=None, baselines=None):
    count, visits = wide.shape
    times = np.tile(np.arange(1.0, visits + 1), count) if times is None else times.ravel()
    rows = np.flatnonzero(~np.isnan(wide))
    baselines = np.zeros(count) if baselines is None else baselines
    measurer = Measurer(rows // visits, times[rows], np.arange(len(rows)), baselines)
    statistics, variogram, correlation = measurer(wide.ravel()[rows][None])
    return measurer, Features({name: each[0] for name, each in statistics.items()}, variogram[0], correlation[0])


def series(count, visits, first=0.5, second=0.0, seed=1):
    wide = np.random.default_rng(seed).normal(size=(count, visits))
    for visit in range(2, visits):
        wide[:, visit] += first * wide[:, visit - 1] + second * wide[:, visit - 2]
    return wide


def test_correlations_and_variogram_against_pandas():
    wide = series(80, 7) + np.arange(7)
    wide[np.random.default_rng(2).random(wide.shape) < 0.2] = np.nan
    measurer, found = measure(wide)
    assert_allclose(found.correlation, pd.DataFrame(wide).corr())
    assert_allclose(measurer.lags, np.arange(1, 7))
    assert_allclose(found.variogram, [np.nanmean((wide[:, lag:] - wide[:, :-lag]) ** 2) / 2 for lag in range(1, 7)])


def test_pooled_correlations_and_regressions_against_plain_ones():
    wide, baselines = series(60, 7), np.random.default_rng(3).normal(size=60)
    found, centred = measure(wide, baselines=baselines)[1].statistics, wide - wide.mean(axis=0)
    classes = {
        "short_lag_early": [(0, 1), (1, 2), (2, 3)],
        "short_lag_late": [(3, 4), (4, 5), (5, 6)],
        "middle_lag_early": [(0, 2), (1, 3), (2, 4), (0, 3), (1, 4)],
        "middle_lag_late": [(3, 5), (4, 6), (2, 5), (3, 6)],
        "long_lag_early": [(0, 4), (1, 5), (0, 5), (0, 6)],
        "long_lag_late": [(2, 6), (1, 6)],
    }
    for name, pairs in classes.items():
        earlier, later = (centred[:, list(side)].ravel() for side in zip(*pairs))
        assert found[name] == pytest.approx(np.corrcoef(earlier, later)[0, 1])
    rows = []
    for own, baseline in zip(centred, (baselines - baselines.mean()) / baselines.std() * centred.std()):
        for visit in range(2, 7):
            last, history, time = own[visit - 1], own[: visit - 1].mean(), (visit - 3) / 2
            rows.append([own[visit], last, last * time, history, history * time, own[visit - 2], baseline])
    rows = np.array(rows)
    slopes = np.linalg.lstsq(rows[:, 1:6], rows[:, 0])[0]
    assert_allclose([found["lag_by_time"], found["second_lag"]], slopes[[1, 4]])
    assert found["baseline"] == pytest.approx(np.linalg.lstsq(rows[:, [1, 5, 6]], rows[:, 0])[0][2])


def test_a_study_cut_short_among_others_is_measured_as_if_alone():
    wide, baselines = series(90, 8), np.random.default_rng(3).normal(size=90)
    cut = np.where(np.arange(8) < np.random.default_rng(4).integers(1, 12, (90, 1)), wide, np.nan)
    rows = np.flatnonzero(~np.isnan(cut))
    measurer = Measurer(np.arange(90).repeat(8), np.tile(np.arange(1.0, 9), 90), rows, baselines)
    found, alone = measurer(np.array([wide.ravel(), cut.ravel()])), measure(cut, baselines=baselines)[1]
    assert_allclose([each[1] for each in found.statistics.values()], list(alone.statistics.values()))
    assert_allclose(found.variogram[1], alone.variogram)
    assert_allclose(found.correlation[1], alone.correlation)


def test_second_lag_estimates_the_direct_dependence():
    assert measure(series(4000, 12, 0.4, 0.3))[1].statistics["second_lag"] == pytest.approx(0.3, abs=0.02)


def test_volatility_spread_sees_subjects_differ_and_not_heavy_tails():
    random = np.random.default_rng(1)
    uneven = series(4000, 10) * np.exp(random.normal(0, 0.3, (4000, 1)))
    assert measure(uneven)[1].statistics["volatility_spread"] == pytest.approx(np.expm1(0.3**2), abs=0.012)
    assert measure(random.standard_t(3, (4000, 10)))[1].statistics["volatility_spread"] == pytest.approx(0, abs=0.012)


def test_own_visit_times_are_binned_by_visit():
    wide = series(300, 6)
    times = np.arange(1.0, 7) + np.random.default_rng(1).uniform(-0.3, 0.3, wide.shape)
    measurer, found = measure(wide, times)
    assert_allclose(found.correlation, np.corrcoef(wide.T))
    assert_allclose(measurer.lags, np.arange(1, 6), atol=0.1)


def placed(pooled, first=0):
    names = ["k", "a", "b", *map(str, range(pooled.shape[1] - 3))]
    return place(pd.Series(pooled[first], names), pd.DataFrame(np.delete(pooled, first, axis=0), columns=names))


def awkward_studies(count):
    """Correlated, heavy-tailed, tied and constant statistics."""
    random = np.random.default_rng(1)
    pooled = random.normal(size=(count, 13)) + random.normal(size=(count, 1))
    pooled[:, 0], pooled[:, 1:3], pooled[:, 3] = np.maximum(pooled[:, 0], 0), random.standard_cauchy((count, 2)), 1.0
    return pooled


def test_the_overall_test_holds_its_level_whichever_study_is_the_real_one():
    pooled = awkward_studies(100)
    tables = [placed(pooled, first) for first in range(100)]
    overall = np.array([table["p_adjusted"].min() for table in tables])
    assert (np.sort(overall) >= np.arange(1, 101) / 100 - 1e-12).all()
    assert 2 <= (overall <= 0.05).sum() <= 5
    assert sum(table["p_value"].min() <= 0.05 for table in tables) > 25
    assert all((table["p_adjusted"] >= table["p_value"]).all() for table in tables)


def test_wild_fits_do_not_hide_a_clear_departure():
    pooled = awkward_studies(201)
    pooled[0, 5] = -7
    table = placed(pooled)
    assert table["p_adjusted"].idxmin() == "2" and table.loc["2", "p_adjusted"] == 1 / 201
    assert table.loc[["2", "0"], "percentile"].tolist() == [0, 50]
