"""What a user sees of `dynamics`."""

import pickle

import numpy as np
import pandas as pd
import pytest

import most_bridge as mb
from most_bridge.datasets.dynamics import simulated_dynamics
from most_bridge.inference.optimise import minimise
from most_bridge.likelihood.dynamics.joint import BOX


@pytest.fixture(scope="module")
def study():
    return simulated_dynamics(50, 80)


def mad(values):
    return 1.4826 * (values - values.median()).abs().median()


@pytest.mark.parametrize("method", ["empirical_bayes", "joint"])
@pytest.mark.parametrize(("per_time", "per_outcome"), [(1e6, 1e-12), (1e-6, -1e12)])
def test_row_order_labels_and_units_do_not_matter(data, fit_to, bayes, joint, method, per_time, per_outcome):
    before = joint if method == "joint" else bayes
    changed = data.assign(
        id=data.id.map(lambda number: f"s{100 - number}"),
        time=(data.time + data.id) * per_time,
        y=(data.y + 70) * per_outcome,
    ).sample(frac=1, random_state=1)
    after = fit_to(changed, method=method)
    factors = [1 / per_time, abs(per_outcome) / np.sqrt(per_time), per_outcome, per_outcome]
    np.testing.assert_allclose(after.subjects()[::-1] / factors - [0, 0, 0, 70], before.subjects(), atol=1e-4)
    assert after.sigma / abs(per_outcome) == pytest.approx(before.sigma, rel=1e-4)
    assert after.fitted().index.equals(changed.index)
    np.testing.assert_allclose(after.fitted() + after.residuals(), changed["y"])
    np.testing.assert_allclose(after.fitted().sort_index() / per_outcome - 70, before.fitted(), atol=1e-4)
    np.testing.assert_allclose(after.llf + len(data) * np.log(abs(per_outcome)), before.llf, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [{}, {"robust": False}, {"outliers": "remove", "quantiles": (0.1, 0.9)}, {"outliers": "remove", "mads": 2}],
)
def test_second_prior_comes_from_the_first_estimates(data, fit_to, options):
    fit = fit_to(data, **options)
    first = fit.history("raw").loc[1]
    if fit.spec.outliers == "remove":
        low, high = (first.quantile(share) for share in fit.spec.quantiles)
        first = first.where(
            (first >= low) & (first <= high) & ((first - first.median()).abs() <= fit.spec.mads * mad(first))
        )
        assert first.isna().any().all()
    centre, sd = (first.median(), mad(first)) if fit.spec.robust else (first.mean(), first.std())
    np.testing.assert_allclose(fit.priors.loc[2, ["centre", "sd"]].T, [centre, sd], rtol=1e-10)


def test_every_pass_is_kept(data, fit_to, bayes):
    history = fit_to(data, passes=4).history()
    assert list(history.index.unique("pass")) == [1, 2, 3, 4]
    pd.testing.assert_frame_equal(history.loc[1], fit_to(data, passes=1).subjects())
    pd.testing.assert_frame_equal(history.loc[2], bayes.subjects())


@pytest.mark.parametrize("options", [{}, {"robust": False}, {"outliers": "remove"}])
def test_the_prior_does_not_collapse(study, fit_to, options):
    fit = fit_to(study, passes=40, **options)
    sd = fit.priors["sd"]
    np.testing.assert_allclose(sd[40], sd[30], rtol=0.02)
    assert (sd[40] > 0.5 * fit.to_raw(study.groupby("id").first()).std()).all()


def test_the_prior_keeps_a_width_when_subjects_are_alike(fit_to):
    sd = fit_to(simulated_dynamics(15, 20, spread=0), passes=120).priors["sd"]
    assert (sd[120] > 0.05 * sd[2]).all()
    assert (sd[120] > 0.9 * sd[90]).all()


@pytest.mark.parametrize(
    "spoil",
    [lambda y: y * 1e3, lambda y: y + 1e9, lambda y: y * 0, lambda y: y.mask(np.arange(len(y)) == 40, 9999)],
    ids=["scaled", "shifted", "flat", "spike"],
)
def test_one_wild_subject_does_not_move_the_robust_prior(study, fit_to, spoil):
    wild = study.copy()
    wild.loc[wild.id == 7, "y"] = spoil(wild.y[wild.id == 7])
    clean, robust = fit_to(study[study.id != 7]), fit_to(wild)
    assert list(robust.outliers) == [7]
    assert any("'7'" in note for note in robust.notes)
    before, after, plain = (fit.priors.loc[2] for fit in (clean, robust, fit_to(wild, robust=False)))
    assert ((after.centre - before.centre).abs() < 0.1 * before.sd).all()
    np.testing.assert_allclose(after.sd, before.sd, rtol=0.12)
    assert robust.sigma == pytest.approx(clean.sigma, rel=0.01)
    assert (plain.sd / before.sd).max() > 1.3


@pytest.mark.parametrize("method", ["empirical_bayes", "joint"])
def test_differences_name_who_and_by_how_much(fit_to, method):
    data = simulated_dynamics(30, 150, spread=0, error=0.2)
    data["y"] = data.y.where(data.id != 5, 5 + 2 * (data.y - 5))
    data["time"] = data.time.where(data.id != 9, data.time / 4)
    table = fit_to(data, method=method).differences()
    assert set(table.index[:2]) == {5, 9}
    assert (table.loc[5, "volatility"], table.loc[9, "persistence"]) == ("higher", "lower")
    assert 1.6 < table.loc[5, "volatility_ratio"] < 2.4
    assert table.loc[9, "persistence_lower"] < 0.25 < table.loc[9, "persistence_upper"]
    assert (table.iloc[2:][["persistence", "volatility"]] == "typical").to_numpy().mean() > 0.9


def test_the_two_scales_are_kept_apart(data, fit_to, joint):
    plain = fit_to(data, robust=False)
    for scale in ("raw", "natural"):
        pd.testing.assert_frame_equal(plain.correlations(scale), plain.subjects(scale).corr())
    pd.testing.assert_frame_equal(plain.to_raw(plain.subjects()), plain.subjects("raw"))
    raw, natural = joint.correlations("raw"), joint.correlations("natural")
    assert raw.loc["drift", "mean"] == joint.random_params["id: cor(drift,mean)"]
    assert natural.loc["t0_mean", "mean"] == pytest.approx(raw.loc["t0_mean", "mean"])
    assert 0.8 < natural.loc["drift", "mean"] / raw.loc["drift", "mean"] < 0.99
    assert all(
        heading in repr(joint.summary()) for heading in ("Correlations, raw scale", "Correlations, natural scale")
    )


def test_joint_fit_is_a_maximum_with_profile_limits(joint):
    assert joint.loglik_at(joint.estimates) == pytest.approx(joint.llf, abs=1e-4)
    for position in (0, 1, 3, 4, 7, 14):
        for factor in (0.97, 1.03):
            moved = joint.estimates
            moved.iloc[position] *= factor
            assert joint.loglik_at(moved) < joint.llf - 1e-3
    limit = joint.intervals(method="profile", components="sigma")["lower"].iloc[0]
    rule = joint._surface.objective
    held = BOX.holding(14, rule.pack(np.zeros(4), np.eye(4), limit / joint.units.outcome)[14])
    fall = minimise(rule, joint.optimum.x, held).value - rule(joint.optimum.x)[0]
    assert fall == pytest.approx(1.959964**2 / 2, abs=1e-3)


def test_boundaries_are_noted(fit_to):
    fit = fit_to(simulated_dynamics(20, 30, seed=2, spread=0, error=0.1), method="joint")
    assert ("sigma", "sigma") in fit.boundary
    assert any("singular" in note for note in fit.notes)
    assert np.isfinite(fit.bse).all()


def test_short_subjects_empty_cells_and_repeated_times(data, fit_to):
    table = data[(data.id > 1) | (data.time == 0)].copy()
    table.loc[[40, 41], "y"] = np.nan
    table.loc[70, "time"] = table.time[69]
    untouched = table.copy()
    fit = fit_to(table)
    pd.testing.assert_frame_equal(table, untouched)
    assert fit.nobs == len(table) - 2
    assert "2 rows with an empty cell dropped." in fit.notes
    assert fit.subjects("raw").loc[1, "drift"] == pytest.approx(fit.priors.centre[2, "drift"], abs=1e-5)
    pd.testing.assert_frame_equal(fit_to(table[::-1]).subjects(), fit.subjects())


def test_fits_pickle_update_simulate_and_plot(data, bayes, joint):
    for fit in (bayes, joint):
        copy = pickle.loads(pickle.dumps(fit))
        pd.testing.assert_frame_equal(copy.subject_intervals(), fit.subject_intervals())
        pd.testing.assert_frame_equal(copy.simulate(seed=1), fit.simulate(seed=1))
        assert fit.simulate(seed=2).y.std() == pytest.approx(data.y.std(), rel=0.3)
        assert len(fit.plot().axes) == 2
    assert bayes.update(method="joint").llf == joint.llf
    assert bayes.update("I(2 * y) ~ .").sigma == pytest.approx(2 * bayes.sigma)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda d: d[:0], "No row|no rows"),
        (lambda d: d[d.id == 1], "at least 3 values of id"),
        (lambda d: d[d.time == 0], "3 or more distinct"),
        (lambda d: d.assign(y=3.0), "y never changes"),
        (lambda d: d.assign(y=d.y.mask(d.index == 3, np.inf)), "infinite"),
        (lambda d: d.assign(y=d.y.mask(d.index == 33, 1e200)), "id 2"),
        (lambda d: d.assign(y=d.y * 1e200), "Rescale"),
        (lambda d: d.assign(time="soon"), "time"),
        (lambda d: d.rename(columns={"time": "Time"}), "Time"),
        (lambda d: pd.concat([d, d]), "duplicate rows"),
    ],
)
def test_bad_tables_are_refused(data, fit_to, spoil, words):
    with pytest.raises(mb.MostBridgeError, match=words):
        fit_to(spoil(data))


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "y ~ time"},
        {"formula": "time"},
        {"method": "bayes"},
        {"passes": 0},
        {"passes": 2.5},
        {"passes": 10**9},
        {"quantiles": (0.9, 0.1)},
        {"quantiles": 0.05},
        {"mads": float("nan")},
        {"outliers": "drop"},
        {"method": "joint", "robust": False},
    ],
)
def test_bad_arguments_are_refused(data, fit_to, options):
    with pytest.raises((mb.SpecError, mb.LimitError)):
        fit_to(data, **options)


def test_prediction_refuses_what_it_cannot_know(bayes):
    for new, words in (
        ({"id": [99], "time": [1.0]}, "id 99 is not"),
        ({"id": [2], "time": [-1.0]}, "before its first"),
    ):
        with pytest.raises(mb.DataError, match=words):
            bayes.predict(new)
    assert bayes.predict({"id": [2, 2], "time": [np.nan, 1.0]}).isna().tolist() == [True, False]


def test_series_without_a_level_have_no_joint_fit(data, fit_to):
    trending = data.assign(y=data.time + data.y / 10)[data.id <= 8]
    assert any("longer than follow-up" in note for note in fit_to(trending).notes)
    with pytest.raises(mb.ConvergenceError, match="do not return to a level") as caught:
        fit_to(trending, method="joint")
    assert not caught.value.fit.converged
