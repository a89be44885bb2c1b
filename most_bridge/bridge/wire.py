"""The triples of `values.py` as one run of bytes, which R/wire.R reads and writes too.

rpy2 is slow for each object that it handles, so a whole value crosses as a single raw vector. It holds doubles and
then texts. The doubles are three counts (of the layout, the numbers and the texts), the layout and the numbers. The
layout has a kind, a length and the flags of the attributes for each vector, followed by its items and its attributes.
"""

import itertools
from typing import Any

import numpy as np

KINDS = ("NULL", "double", "integer", "logical", "character", "list", "symbol", "call", "formula")
FLAGS = {"names": 1, "dim": 2, "levels": 4, "row.names": 8, "class": 16}
_MISSING = "\udcff"  # the byte 255, which is in no UTF-8 text


def pack(value: tuple) -> bytes:
    layout: list[int] = []
    numbers: list[Any] = []
    texts: list[str | None] = []

    def add(kind: str, contents: Any, attributes: dict[str, tuple]) -> None:
        items = [] if kind == "NULL" else [contents] if kind == "symbol" else contents
        layout.extend((KINDS.index(kind), len(items), sum(map(FLAGS.__getitem__, attributes))))
        if kind in ("character", "symbol"):
            texts.extend(items)
        elif kind in ("double", "integer", "logical"):
            numbers.append(items)
        else:
            for item in items:
                add(*item)
        for name in sorted(attributes, key=FLAGS.__getitem__):
            add(*attributes[name])

    add(*value)
    doubles = np.concatenate([[len(layout), sum(map(len, numbers)), len(texts)], layout, *numbers], dtype=float)
    ended = "\0".join([*(_MISSING if text is None else text for text in texts), ""])
    return doubles.tobytes() + ended.encode(errors="surrogateescape")


def unpack(packed: bytes) -> tuple:
    entries, count, _ = map(int, np.frombuffer(packed, count=3))
    layout = iter(np.frombuffer(packed, count=entries, offset=24).astype(int).reshape(-1, 3).tolist())
    numbers, used = np.frombuffer(packed, count=count, offset=24 + 8 * entries), 0
    texts = iter(packed[24 + 8 * (entries + count) :].decode(errors="surrogateescape").split("\0"))

    def take() -> tuple:
        nonlocal used
        code, size, flags = next(layout)
        kind = KINDS[code]
        contents: Any = None
        if kind == "list":
            contents = [take() for _ in range(size)]
        elif kind == "character":
            contents = [None if text == _MISSING else text for text in itertools.islice(texts, size)]
        elif kind != "NULL":
            contents, used = numbers[used : used + size].copy(), used + size
        return kind, contents, {name: take() for name, flag in FLAGS.items() if flags & flag} if flags else {}

    return take()
