"""The Python that a migration writes. Users' text enters it only through `repr`, or as a one-line comment."""

import builtins
import keyword
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from most_bridge.bridge.rendering import comment_lines
from most_bridge.harness.migration.fits import MigratedFit

WIDTH = 120
RESERVED = {"mb", "Path", "read_data", "DATA", "FITS", "model", *keyword.kwlist, *dir(builtins)}


class Names:
    """Distinct Python names, which are distinct as file names too."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counts: dict[str, int] = {}

    def new(self, wanted: str, otherwise: str) -> str:
        name = stem = identifier(wanted, otherwise)
        while name in RESERVED or name.casefold() in self._taken:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name.casefold())
        return name


def identifier(text: str, otherwise: str) -> str:
    name = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", text))[:50].strip("_")
    return name if name.isidentifier() else f"{otherwise}_{name}" if name.isascii() and name else otherwise


def script_source(
    origin: str, folder: str, tables: Iterable[str], fits: Sequence[tuple[MigratedFit, str | None]], error: str | None
) -> str:
    """`fits` pairs each fit with the name of its table, if it has one."""
    lines = ['"""Models migrated from R. Each function makes one fit; run this file to print them all."""', ""]
    lines += _comment(f"Source: {origin}")
    lines += _comment(f"INCOMPLETE: the R script stopped, so later fits are missing. {error}") if error else []
    lines += ["", "from pathlib import Path", "", "import most_bridge as mb"]
    lines += ["from most_bridge.harness.migration import read_data", "", f"DATA = Path(__file__).parent / {folder!r}"]
    lines += [f"{table} = read_data(DATA / {table + '.csv'!r})" for table in tables]
    for each, table in fits:
        where = "R" if each.line is None else f"Line {each.line}"
        lines += ["", "", *_comment(f"{where}: {each.call}")]
        if each.verdict != "match":
            lines += _comment(f"{each.verdict.upper()}: {each.reason}")
        if each.translation is not None and table is not None:
            lines += [line for note in each.translation.notes for line in _comment(note)]
            lines += [f"def {each.name}():", *_call(each.translation.model, each.translation.arguments, table)]
    listed = [f"    {each.name}," for each, table in fits if table is not None]
    lines += ["", "", "FITS = [", *listed, "]", "", 'if __name__ == "__main__":', "    for model in FITS:"]
    return "\n".join([*lines, '        print(model.__name__, model().summary(), sep="\\n", end="\\n\\n")', ""])


def tests_source(script: str, fits: Sequence[MigratedFit]) -> str:
    lines = [
        '"""Checks each migrated fit against what R gave. It needs no R, unless you add --r-live or --r-record."""',
        *("", "import runpy", "from pathlib import Path", "", "import pytest", ""),
        f"FITS = runpy.run_path(str(Path(__file__).with_name({script!r})))['FITS']",
        *("", "", '@pytest.mark.parametrize("model", FITS, ids=lambda model: model.__name__)'),
        "def test_agrees_with_r(model, r_golden):",
        "    r_golden.check(model(), name=model.__name__)",
    ]
    for each in fits:
        if each.check is None:
            outcome = "xfail" if each.verdict == "unsupported" else "fail"
            lines += ["", "", f"def test_{each.name}_is_migrated():"]
            lines += [f"    pytest.{outcome}({f'{each.verdict}: {each.reason}'!r})"]
    return "\n".join([*lines, ""])


def _call(model: str, arguments: Mapping[str, object], table: str) -> list[str]:
    parts = [repr(arguments["formula"]), table, *(f"{k}={v!r}" for k, v in arguments.items() if k != "formula")]
    whole = f"    return mb.{model}({', '.join(parts)})"
    if len(whole) <= WIDTH:
        return [whole]
    return [f"    return mb.{model}(", *(f"        {part}," for part in parts), "    )"]


def _comment(text: str) -> list[str]:
    return comment_lines(text, WIDTH, "#   ")
