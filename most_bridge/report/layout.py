"""Margins for a grid of panels, as matplotlib's constrained layout would set them, from one measurement."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from most_bridge.report.panel import Panel

PAD_POINTS, GAP = 3, 0.02  # around each panel's lettering; between panels, as a share of the figure over their number


def is_plain_grid(figure: Figure) -> bool:
    """Whether each of the axes is a panel in one cell of one even grid."""
    cells: list[Any] = [panel.get_subplotspec() if isinstance(panel, Panel) else None for panel in figure.axes]
    if not cells or any(cell is None or cell.num1 != cell.num2 for cell in cells):
        return False
    grid, *others = {cell.get_gridspec() for cell in cells}
    return not others and len({*grid.get_width_ratios(), *grid.get_height_ratios()}) == 1


def arrange(figure: Figure, renderer: Any) -> None:
    panels: list[Any] = [panel for panel in figure.axes if panel.get_in_layout() and panel.get_visible()]
    if not panels:
        return
    # Not figure.bbox, which savefig changes to crop a picture.
    pad, whole = PAD_POINTS * figure.dpi / 72, figure.transFigure.transform([[0, 0], [1, 1]])
    size = whole[1] - whole[0]
    room, shape = _room(figure, renderer, whole, pad), panels[0].get_subplotspec().get_geometry()[1::-1]
    cells = [panel.get_subplotspec() for panel in panels]
    places = np.array([(cell.colspan.start, shape[1] - cell.rowspan.stop) for cell in cells])
    # A new size can bring other ticks, with longer labels, and it moves an inset.
    for attempt in range(3):
        before = _room_for_ticks(panels)
        beyond = np.array([np.abs(panel.extent(renderer).get_points() - panel.bbox.get_points()) for panel in panels])
        frames = np.empty_like(beyond)
        for way, count in enumerate(shape):
            margins = np.full((count, 2), pad)
            margins[1:, 0] = margins[:-1, 1] = max(pad, GAP * size[way] / count / 2)
            lettering = np.zeros((count, 2))
            np.maximum.at(lettering, places[:, way], beyond[:, :, way])
            margins += lettering
            length = (room[1, way] - room[0, way] - margins.sum()) / count
            if length < 1:
                return
            starts = room[0, way] + margins.ravel().cumsum()[::2] + length * np.arange(count)
            frames[:, :, way] = starts[places[:, way], None] + [0, length]
        for panel, frame in zip(panels, frames):
            panel.set_position(Bbox((frame - whole[0]) / size))
            panel.set_in_layout(True)
        if _room_for_ticks(panels) == before and (attempt or not any(panel.child_axes for panel in panels)):
            return


def _room_for_ticks(panels: list[Any]) -> list[int]:
    return [axis.get_tick_space() for panel in panels for axis in (panel.xaxis, panel.yaxis)]


def _room(figure: Any, renderer: Any, whole: Any, pad: float) -> Any:
    """The corners of what the figure's own title, labels and legends leave, each at the edge that it is nearest."""
    room, size = whole.copy(), whole[1] - whole[0]
    for artist in (*figure.legends, *figure.texts):
        if artist.get_visible() and artist.get_in_layout():
            box = artist.get_window_extent(renderer).get_points()
            taken = np.array([box[1] - whole[0], whole[1] - box[0]])
            side, way = np.unravel_index(np.argmin(taken / size), taken.shape)
            if taken[side, way] < size[way] / 2 and (box[1] > box[0]).all():
                edges = room[side, way], box[1 - side, way] + (-pad if side else pad)
                room[side, way] = min(edges) if side else max(edges)
    return room
