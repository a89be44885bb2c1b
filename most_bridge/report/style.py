"""One look for every plot. Figures are made without pyplot, so they are safe in threads and need no display."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterable
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FixedFormatter, FixedLocator

from most_bridge.report.layout import arrange, is_plain_grid
from most_bridge.report.panel import Panel

# The Okabe-Ito colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MUTED = "#8A8F98"


class Plot(Figure):
    """A figure that sets its own margins, and shows in a notebook whether or not pyplot was imported."""

    def draw(self, renderer: Any) -> None:
        # With a layout engine, savefig would draw everything twice.
        if self.get_layout_engine() is None:
            if is_plain_grid(self):
                arrange(self, renderer)
            else:
                self.set_layout_engine("constrained")
        super().draw(renderer)

    def colorbar(self, mappable: Any, cax: Any = None, *others: Any, **options: Any) -> Any:
        if cax is None and self.get_layout_engine() is None:
            self.set_layout_engine("constrained")
        return super().colorbar(mappable, cax, *others, **options)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=110)
        return image.getvalue()


def panels(count: int = 1, columns: int = 3, size: tuple[float, float] = (4.2, 3.2), **shared: Any) -> tuple[Plot, Any]:
    """A figure and a flat array of `count` axes. `shared` takes `sharex` and `sharey`."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Plot(figsize=(size[0] * columns, size[1] * rows))
    axes = np.ravel(figure.subplots(rows, columns, squeeze=False, subplot_kw={"axes_class": Panel}, **shared))
    for unused in axes[count:]:
        unused.remove()
    for above_a_gap in axes[count - columns : len(axes) - columns]:
        above_a_gap.tick_params(labelbottom=True)
    for panel in axes[:count]:
        panel.set_prop_cycle(color=COLOURS)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="#E6E8EB", linewidth=0.6)
        panel.set_axisbelow(True)
    return figure, axes[:count]


def label_ticks(axis: Any, places: Any, labels: Iterable[str], **style: Any) -> None:
    """As `axis.set_ticks`, which would make each tick now. `style` is that of `tick_params`."""
    places = list(places)
    axis.set_data_interval(min(places), max(places))
    axis.set_major_locator(FixedLocator(places))
    axis.set_major_formatter(FixedFormatter(list(labels)))
    axis.set_tick_params(**style)


def save_svg(figure: Figure, stream: io.BytesIO) -> None:
    """Letters are outlines, unless the font lacks some, such as Chinese ones: the viewer's fonts then draw them."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    texts = [text.get_text() for text in figure.findobj(Text)]
    texts += [text for axis in figure.findobj(Axis) for text in getattr(axis.get_major_formatter(), "seq", ())]
    letters = {letter for letter in "".join(texts) if not letter.isascii()}
    with contextlib.ExitStack() as stack:
        if not all(font.get_char_index(ord(letter)) for letter in letters):
            stack.enter_context(matplotlib.rc_context({"svg.fonttype": "none"}))
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(stream, format="svg", dpi=200, metadata=dict.fromkeys(("Date", "Creator", "Type", "Format")))


def literal(text: object) -> str:
    """Users' text as a label: matplotlib would read dollar signs as mathematics, and has no glyph for a tab."""
    return re.sub(r"[\0-\t\v-\x1f]", " ", str(text)).replace("$", r"\$")
