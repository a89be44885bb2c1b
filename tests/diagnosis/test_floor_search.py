"""The likelihood of many studies at once against a plain one, and its search against the full one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import most_bridge as mb
from most_bridge.structures.schedule import Axis, Schedule, series_starts
from most_bridge.transition.diagnosis.floor_likelihood import Plan
from most_bridge.transition.diagnosis.floor_search import search
from most_bridge.transition.diagnosis.running import Replicator
from validation.benchmarks.untuned import untidy
from validation.diagnosis_scenarios import SCENARIOS

POINTS = np.array([[0.4, -0.5, 0.1], [0.0, 0.3, -0.2], [1.5, -1.0, 0.0]])
# Subjects, the most visits, how many subjects have their own times, and whether a study may cut series short.
SHAPES = [
    (12, 4, 12, False),
    (40, 7, 40, True),
    (30, 6, 0, True),
    (3, 30, 3, True),
    (60, 18, 25, True),
    (5, 9, 0, False),
]


def planned(count, visits, own, cut):
    random = np.random.default_rng(count)
    subjects, places = np.nonzero(np.arange(visits) < random.integers(1, 2 * visits, (count, 1)))
    times = places + (subjects < own) * random.uniform(-0.3, 0.3, len(places))
    studies = random.normal(size=(3, len(times))) + random.normal(size=(3, count))[:, subjects]
    if cut:
        studies[places >= random.integers(0, 3 * visits, (3, count))[:, subjects]] = np.nan
    schedule = Schedule(times[:, None], series_starts(subjects))
    return Plan(schedule, Axis.of(schedule)), studies, subjects, times


def plain(values, study, subjects, times):
    rows = ~np.isnan(study)
    y, same = study[rows], subjects[rows] == subjects[rows, None]
    matrix = mb.corFloorExp().matrix(times[rows], *values) * same
    weights = np.linalg.inv(matrix)
    residuals = y - weights.sum(axis=0) @ y / weights.sum()
    variance = residuals @ weights @ residuals / (len(y) - 1)
    return (np.linalg.slogdet(matrix)[1] + (len(y) - 1) * np.log(variance) + np.log(weights.sum())) / 2


@pytest.mark.parametrize("shape", SHAPES)
def test_values_derivatives_and_the_grid(shape):
    plan, studies, *rows = planned(*shape)
    value, gradient, hessian = plan.evaluate(POINTS, studies, exact=True)
    assert_allclose(value, [plain(*each, *rows) for each in zip(plan.natural(POINTS), studies)])
    for at, step in enumerate(1e-5 * np.eye(3)):
        above, below = (plan.evaluate(POINTS + each, studies, exact=False) for each in (step, -step))
        assert_allclose(gradient[:, at], (above[0] - below[0]) / 2e-5, atol=1e-5)
        assert_allclose(hessian[:, at], (above[1] - below[1]) / 2e-5, atol=1e-5)
    assert_allclose(np.einsum("sss->s", plan.scan(POINTS[:, 0], POINTS[:, 1:], studies)), value)


@pytest.mark.parametrize("shape", SHAPES[1:4])
def test_a_matrix_that_is_not_positive_definite_spoils_only_its_own_study(shape):
    plan, studies, *_ = planned(*shape)
    value = plan.evaluate(np.vstack([POINTS[:2], [0.0, -4.0, 3.0]]), studies, exact=True)[0]
    assert value[2] == np.inf
    assert_allclose(value[:2], plan.evaluate(POINTS, studies, exact=True)[0][:2])


def linear(subjects, visits, time):
    return mb.most("y ~ yprev", untidy(subjects, visits), subject="id", time=time, family="gaussian", loading="flat")


@pytest.mark.parametrize(
    "fit",
    [
        lambda: linear(20, 6, "visit"),
        lambda: linear(20, 5, "time"),
        lambda: linear(80, 8, "time"),
        lambda: linear(4, 40, "time"),
        lambda: SCENARIOS[2].fit(SCENARIOS[2].draw(np.random.default_rng(1), 40, 8)),
    ],
    ids=["shared visits", "small", "own times", "long", "deaths"],
)
def test_a_replicate_has_the_floor_of_a_full_fit(fit):
    task = Replicator(fit(), "numeric")
    studies = np.array([task.draw(np.random.default_rng(seed)) for seed in range(10, 22)])
    full = np.array([task.full_fit(study).values for study in studies])
    x = np.column_stack(mb.corFloorExp().to_internal([-np.log1p(-full[:, 0]), *full.T[1:]], task.plan.axis))
    best, _, hessian = task.plan.evaluate(x, studies, exact=True)
    for start in (task.start, None):
        peaks = search(task.plan, studies, start)
        assert peaks.converged.all() and (peaks.value < best + 2e-3)[np.abs(x).max(axis=1) < 10].all()
        assert (np.einsum("si,sij,sj->s", peaks.x - x, hessian, peaks.x - x)[peaks.sure] < 0.02**2).all()
