"""Each plot draws the numbers of its table, and those tables are right."""

import io

import numpy as np
import pytest

import most_bridge as mb


def test_stacked_occupancy(decay):
    figure = decay.plot_occupancy("tx")
    assert [panel.get_title() for panel in figure.axes] == ["tx = control", "tx = treated"]
    expected = decay.occupancy(by={"tx": "treated"}).sort_values(["state", "time"])["estimate"]
    np.testing.assert_allclose([bar.get_height() for bar in figure.axes[1].patches], expected, atol=1e-12)


def test_differences(decay, linear):
    (panel,) = decay.plot_differences("tx", states=[1, 2]).axes
    table = decay.occupancy(by="tx", states=[1, 2], versus="control")
    np.testing.assert_allclose(panel.lines[-1].get_ydata(), table["estimate"])
    assert panel.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(table["upper"].max())
    assert (linear.plot_differences("tx", versus="treated").axes[0].lines[-1].get_ydata() > 0).all()


def test_labels_stay_text(trial, fit_trial):
    fit = fit_trial(data=trial.assign(tx=np.where(trial["tx"] == "control", r"$\bad$", "_b")))
    for figure in (fit.plot_occupancy("tx"), fit.plot_differences("tx", states=1)):
        figure.savefig(io.BytesIO(), format="png", dpi=30)
    assert "bad" in figure.legends[0].get_texts()[0].get_text()


def test_observed_transitions_show_lack_of_fit_only_where_there_is_some(trial, decay, linear, cav_fit):
    def outside(table):
        return ((table["observed"] < table["lower"]) | (table["observed"] > table["upper"])).mean()

    table = decay.observed_transitions()
    rows = mb.transitions(trial, y="y", subject="id", time="time")
    assert table.query("previous == '3' and state == '2'")["count"].item() == len(rows.query("yprev == 3 and y == 2"))
    assert max(outside(table), outside(linear.observed_transitions())) <= 0.15
    assert outside(cav_fit.observed_transitions(100)) > 0.5
    panel = decay.plot_transitions().axes[0]
    np.testing.assert_allclose([bar.get_height() for bar in panel.patches], table["fitted"].head(5))


@pytest.mark.parametrize("name", ["decay", "linear"])
def test_loading_and_profile(request, name):
    fit = request.getfixturevalue(name)
    sigma_u, w_inf, rho = fit.loading_params.iloc[:3]
    drawn = fit.plot_loading().axes[0].lines[-1].get_ydata()
    np.testing.assert_allclose(drawn, sigma_u * (w_inf + (1 - w_inf) * rho ** np.arange(8)))
    assert fit.loading_curve()["se"][0] == pytest.approx(fit.tidy().set_index("name").loc["sigma_u", "se"], rel=1e-3)
    rhos, drops = fit.plot_rho_profile().axes[0].lines[0].get_data()
    assert rhos[0] == 0
    assert drops[0] == pytest.approx(fit.update(loading="step").llf - fit.llf, abs=1e-3)
    assert rhos[np.argmax(drops)] == pytest.approx(rho, abs=0.01)
    assert drops.max() < 1e-4


def test_plots_that_do_not_apply(fit_trial):
    fit = fit_trial()
    for plot in (fit.plot_loading, fit.plot_rho_profile, lambda: fit.plot_differences(None)):
        with pytest.raises(mb.SpecError):
            plot()
