"""Axes that draw as matplotlib's own do, in a fraction of the time.

Most of a small plot's time goes on making five artists for every tick, and on measuring them many times over. Here an
axis draws all its ticks with the artists of the first, for as long as that gives the same picture.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis, YAxis
from matplotlib.legend import Legend
from matplotlib.text import Text
from matplotlib.ticker import NullLocator, ScalarFormatter
from matplotlib.transforms import Bbox

MOST_INTERVALS = 7  # between the ticks of an axis


class _QuickAxis(Axis):
    along: int  # 0 for x and 1 for y
    label_was_placed = False

    @property
    def is_plain(self) -> bool:
        """False once a caller has had the ticks one by one, has moved the labels, or wants minor ticks."""
        first = self.majorTicks[0]
        return (
            self.get_visible()
            and len(self.majorTicks) == 1
            and not (self.label_was_placed or first.label2.get_visible() or first.tick2line.get_visible())
            and self.get_label_position() in ("bottom", "left")
            and self.axes.spines[self.get_label_position()].get_position() == ("outward", 0)
            and isinstance(self.get_minor_locator(), NullLocator)
        )

    def get_tick_space(self) -> int:
        return min(super().get_tick_space(), MOST_INTERVALS)

    def set_tick_params(self, *which: Any, **params: Any) -> None:
        """Ticks that are yet to be made will read the parameters then."""
        unmade = {"majorTicks", "minorTicks"} - vars(self).keys()
        vars(self).update({name: [] for name in unmade})
        try:
            super().set_tick_params(*which, **params)
        finally:
            for name in unmade:
                vars(self).pop(name, None)

    def set_clip_path(self, path: Any, transform: Any = None) -> None:
        """Grid lines end at the frame, so no tick need be made only to be clipped."""

    def get_children(self) -> list[Any]:
        return [self.label, self.offsetText, *self.majorTicks] if self.is_plain else super().get_children()

    def set_label_coords(self, *position: Any, **options: Any) -> None:
        self.label_was_placed = True
        super().set_label_coords(*position, **options)

    def draw(self, renderer: Any) -> None:
        if not self.is_plain:
            return super().draw(renderer)
        renderer.open_group("matplotlib.axis", gid=self.get_gid())
        first, (places, texts) = self.majorTicks[0], self._ticks()
        for line, across in ((first.gridline, [0, 1, np.nan]), (first.tick1line, [0])):
            own, every = line.get_data(), (np.repeat(places, len(across)), np.tile(across, len(places)))
            line.set_data(every[self.along], every[1 - self.along])
            line.draw(renderer)
            line.set_data(*own)
        for label in self._tick_labels(places, texts):
            label.draw(renderer)
        self._place_lettering(places, texts, renderer)
        self.label.draw(renderer)
        self.offsetText.draw(renderer)
        renderer.close_group("matplotlib.axis")
        self.stale = False

    def extents(self, renderer: Any) -> list[Bbox]:
        if not self.is_plain:
            box = self.get_tightbbox(renderer, for_layout_only=True)
            return [] if box is None else [box]
        if not (self.majorTicks[0].label1.get_visible() or self.label.get_text()):
            return []
        boxes = self._place_lettering(*self._ticks(), renderer, ends=True)
        return boxes + _extents([self.offsetText], renderer) + _extents([self.label], renderer, narrowed=self.along)

    def _ticks(self) -> tuple[Any, list[str]]:
        """The places in view and, if they are shown, their labels."""
        places, (low, high) = np.asarray(self.get_majorticklocs()), sorted(self.get_view_interval())
        seen = np.flatnonzero(np.abs(places - np.clip(places, low, high)) <= 1e-10 * (high - low))
        if not self.majorTicks[0].label1.get_visible():
            return places[seen], []
        texts = self.get_major_formatter().format_ticks(list(places))
        return places[seen], [texts[at] for at in seen]

    def _tick_labels(self, places: Any, texts: list[str]) -> Iterator[Text]:
        label = self.majorTicks[0].label1
        for place, text in zip(places, texts):
            (label.set_x, label.set_y)[self.along](place)
            label.set_text(text)
            yield label

    def _place_lettering(self, places: Any, texts: list[str], renderer: Any, ends: bool = False) -> list[Bbox]:
        """Move the label and the offset, such as 1e6, clear of the longest tick label. Returns what was measured."""
        chosen = [max(range(len(texts)), key=lambda at: len(texts[at])), *(0, len(texts) - 1) * ends] if texts else []
        are_numbers = type(self.get_major_formatter()) is ScalarFormatter  # whose digits are of one width
        chosen = list(set(chosen) if are_numbers else range(len(texts)))
        boxes = _extents(self._tick_labels(places[chosen], [texts[at] for at in chosen]), renderer)
        frame, point, first = self.axes.bbox, self.axes.figure.dpi / 72, self.majorTicks[0]
        marks = first.get_tick_padding() * point * (first.tick1line.get_visible() and len(places) > 0)
        if self.along:
            self.label.set_x(min([frame.x0 - marks, *(box.x0 for box in boxes)]) - self.labelpad * point)
            self.offsetText.set_y(frame.y1 + self.OFFSETTEXTPAD * point)
        else:
            lowest = min((box.y0 for box in boxes), default=frame.y0)
            self.label.set_y(min(lowest, frame.y0 - marks) - self.labelpad * point)
            self.offsetText.set_y(lowest - self.OFFSETTEXTPAD * point)
        self.offsetText.set_text(self.get_major_formatter().get_offset())
        return boxes


class _XAxis(_QuickAxis, XAxis):
    along = 0


class _YAxis(_QuickAxis, YAxis):
    along = 1


class Panel(Axes):
    xaxis: _XAxis
    yaxis: _YAxis

    def _init_axis(self) -> None:
        self.xaxis, self.yaxis = _XAxis(self, clear=False), _YAxis(self, clear=False)
        for side, axis in (("bottom", self.xaxis), ("top", self.xaxis), ("left", self.yaxis), ("right", self.yaxis)):
            self.spines[side].register_axis(axis)

    def _update_title_position(self, renderer: Any) -> None:
        """The search for something above the frame, which the title must clear, would make every tick."""
        twinned = any(not isinstance(other, Panel) for other in self.figure.axes)
        if twinned or not self.xaxis.is_plain or self.yaxis.offsetText.get_text():
            super()._update_title_position(renderer)  # type: ignore[misc]

    def extent(self, renderer: Any) -> Bbox:
        """The frame with all its lettering."""
        boxes = [self.bbox, *self.xaxis.extents(renderer), *self.yaxis.extents(renderer)]
        self._update_title_position(renderer)
        for child in self.get_children():
            if isinstance(child, Text):
                boxes += _extents([child], renderer, narrowed=0 if child is self.title else None)
            elif isinstance(child, Axes) or (isinstance(child, Legend) and child.get_bbox_to_anchor() is not self.bbox):
                box = child.get_tightbbox(renderer) if child.get_visible() and child.get_in_layout() else None
                boxes += [] if box is None else [box]
        return Bbox.union(boxes)


def _extents(texts: Iterable[Text], renderer: Any, narrowed: int | None = None) -> list[Bbox]:
    """A centred label is `narrowed` to its middle in one direction, as no margin can make it fit better."""
    boxes = [text.get_window_extent(renderer) for text in texts if text.get_visible() and text.get_text()]
    if narrowed is None:
        return boxes
    return [Bbox(np.where(np.arange(2) == narrowed, box.get_points().mean(axis=0), box.get_points())) for box in boxes]
