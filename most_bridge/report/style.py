"""One look for every plot. Figures are made without pyplot, so they are safe in threads and need no display."""

import io
from typing import Any

import numpy as np
from matplotlib.figure import Figure

# The Okabe-Ito colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MUTED = "#8A8F98"


class Plot(Figure):
    """A figure that shows in a notebook whether or not pyplot was imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=110)
        return image.getvalue()


def panels(count: int = 1, columns: int = 3, size: tuple[float, float] = (4.2, 3.2), **shared: Any) -> tuple[Plot, Any]:
    """A figure and a flat array of `count` axes. `shared` takes `sharex` and `sharey`."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Plot(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = np.ravel(figure.subplots(rows, columns, squeeze=False, **shared))
    for unused in axes[count:]:
        unused.remove()
    for panel in axes[:count]:
        panel.set_prop_cycle(color=COLOURS)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(color="#E6E8EB", linewidth=0.6)
        panel.set_axisbelow(True)
    return figure, axes[:count]


def literal(text: object) -> str:
    """Users' text as a label: matplotlib would read dollar signs as mathematics."""
    return str(text).replace("$", r"\$")
