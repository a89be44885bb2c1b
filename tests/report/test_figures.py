"""The quick axes and margins give the picture that matplotlib's own would, and a figure can still be edited."""

import io
import itertools
import pickle

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from PIL import Image

import most_bridge as mb


@pytest.fixture(scope="module")
def fit():
    table = mb.datasets.load("Orthodont").assign(ticks=lambda rows: rows["age"] * 1e9)
    return mb.lme("distance ~ age + Sex", table, random="~ 1 | Subject")


def pixels(figure, **options):
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=60, **options)
    return np.asarray(Image.open(image), dtype=int)


def restyled(figure):
    figure.suptitle("Residuals")
    figure.axes[0].tick_params(rotation=40, colors="red", length=7)
    figure.axes[0].invert_xaxis()
    figure.axes[0].set_title("left", loc="left")
    figure.axes[-1].legend(figure.axes[-1].lines, ["zero", "rows"], loc="upper left", bbox_to_anchor=(1, 1))


def moved(figure):
    figure.axes[0].set_xscale("log")
    figure.axes[0].yaxis.set_label_position("right")
    figure.axes[1].xaxis.tick_top()


PLOTS = [
    ("acf", {}, None),
    ("subjects", {"subjects": ["M01", "M02", "M03", "F01", "F02"]}, None),
    ("residuals", {"against": "ticks", "by": "Sex"}, None),
    ("residuals", {"against": "Subject"}, None),
    ("residuals", {"by": "Sex"}, restyled),
    ("residuals", {"by": "Sex"}, moved),
    ("residuals", {}, lambda figure: figure.colorbar(figure.axes[0].scatter([20, 25], [0, 1], c=[0, 1]))),
    ("residuals", {}, lambda figure: figure.axes[0].twinx().set_ylabel("other")),
]


@pytest.mark.parametrize(("kind", "options", "edit"), PLOTS)
def test_the_picture_is_matplotlibs_own_and_all_of_it_fits(fit, kind, options, edit):
    figure = fit.plot(kind, **options)
    if edit:
        edit(figure)
    figure.set_dpi(60)
    quick = pixels(figure)
    figure.set_layout_engine("none")
    for panel in figure.axes:
        panel.set_in_layout(False)
        for axis in (panel.xaxis, panel.yaxis):
            axis.get_major_ticks(2)
            assert not getattr(axis, "is_plain", False)
    # Grid lines drawn as one path may differ by a shade where they end.
    assert (np.abs(pixels(figure) - quick).max(axis=2) > 30).mean() < 1e-4

    renderer = FigureCanvasAgg(figure).get_renderer()
    boxes = [each.get_tightbbox(renderer) for each in (*figure.axes, *figure.legends, *figure.texts)]
    assert all((box.min >= 0).all() and (box.max <= figure.bbox.max).all() for box in boxes)
    if len({panel.get_position().bounds for panel in figure.axes}) == len(figure.axes):
        assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


def test_margins_are_near_those_of_the_constrained_layout(fit):
    ours, constrained = fit.plot("subjects"), fit.plot("subjects")
    constrained.set_layout_engine("constrained")
    for figure in (ours, constrained):
        pixels(figure)
    frames = [[panel.get_position().bounds for panel in figure.axes] for figure in (ours, constrained)]
    np.testing.assert_allclose(*frames, atol=0.02)


def test_a_figure_can_be_cropped_pickled_and_placed_by_hand(fit):
    figure = fit.plot(by="Sex")
    whole = pixels(figure)
    cropped = pixels(figure, bbox_inches="tight", pad_inches=0.5)
    assert (cropped[:25] == 255).all() and (cropped[:, -25:] == 255).all() and (cropped[25:40] < 255).any()
    np.testing.assert_array_equal(pixels(pickle.loads(pickle.dumps(fit.plot(by="Sex")))), whole)
    figure.axes[0].set_position([0.2, 0.3, 0.1, 0.4])
    pixels(figure)
    np.testing.assert_allclose(figure.axes[0].get_position().bounds, [0.2, 0.3, 0.1, 0.4])
