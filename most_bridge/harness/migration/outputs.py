"""The files of a migration."""

import contextlib
import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

import most_bridge
from most_bridge.errors import MostBridgeError, require_flags
from most_bridge.files import all_or_none, as_path, write_atomically
from most_bridge.harness.goldens import Golden
from most_bridge.harness.migration.data_files import Columns, data_files
from most_bridge.harness.migration.fits import MigratedFit
from most_bridge.harness.migration.source import Names, identifier, script_source, tests_source

if TYPE_CHECKING:
    from most_bridge.harness.migration.running import Migration

REPORT_FORMAT = 1
TABLES_TO_TRY = 20


@dataclass(frozen=True)
class Outputs:
    """Where the files go. The goldens' folder is where the pytest plugin looks for them."""

    folder: Path
    script: Path
    tests: Path
    data: Path
    goldens: Path
    report: Path
    html: Path

    @classmethod
    def named(cls, source: str, folder: str | os.PathLike[str]) -> "Outputs":
        stem, folder = identifier(Path(source).stem, "script"), as_path(folder, "out")
        names = (f"{stem}_fits.py", f"test_{stem}.py", f"{stem}_data", f"test_{stem}", "report.json", "report.html")
        return cls(folder, *(folder / name for name in names))

    def prepare(self, overwrite: bool) -> None:
        """Refuse now what could not be written later."""
        require_flags(overwrite=overwrite)
        targets = (self.script, self.tests, self.data, self.goldens, self.report, self.html)
        if not overwrite and (taken := [path.name for path in targets if os.path.lexists(path)]):
            raise MostBridgeError(
                f"{self.folder} already has {', '.join(taken)}, and nothing was changed. Choose another folder, or "
                "replace them with --overwrite (overwrite=True in Python)."
            )
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise MostBridgeError(f"Cannot write in the folder {self.folder}: {error.strerror}.") from error

    def write(self, migration: "Migration", names: Names) -> None:
        stale = self._written_before()
        with all_or_none():
            written = self._write(migration, names)
        for path in stale - set(written):
            path.unlink()

    def _write(self, migration: "Migration", names: Names) -> list[Path]:
        tables, chosen = _shared_tables(migration.fits, names)
        texts: dict[Path, str] = {}
        for name, table in tables.items():
            texts |= data_files(table, self.data / f"{name}.csv")
        fits = list(zip(migration.fits, chosen))
        texts[self.script] = script_source(migration.source, self.data.name, tables, fits, migration.error)
        texts[self.tests] = tests_source(self.script.name, migration.fits)
        for path, text in texts.items():
            write_atomically(path, text)
        written = list(texts)
        for each in migration.fits:
            if each.check is not None:
                written.append(self.goldens / f"{each.name}.json")
                Golden.of(each.fit, each.check.reference).write(written[-1])
        report = _report(migration) | {"files": [path.relative_to(self.folder).as_posix() for path in written]}
        write_atomically(self.report, json.dumps(report, indent=2, ensure_ascii=False) + "\n")
        _write_html(migration, self.html)
        return written

    def _written_before(self) -> set[Path]:
        """The tables and goldens of an earlier migration, which this one replaces."""
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            listed = {self.folder / name for name in json.loads(self.report.read_bytes())["files"]}
            return {path for path in listed if path.parent in (self.data, self.goldens) and path.is_file()}
        return set()


def _shared_tables(fits: Sequence[MigratedFit], names: Names) -> tuple[dict[str, Columns], list[str | None]]:
    """Fits on the same rows of one R table share a file. The list names each checked fit's table."""
    tables: dict[str, Columns] = {}
    made_from: dict[str, list[str]] = {}
    chosen: list[str | None] = []
    for each in fits:
        if each.translation is None or each.check is None:
            chosen.append(None)
            continue
        columns, known = each.translation.columns, made_from.setdefault(each.table_name, [])
        name = next((name for name in known[-TABLES_TO_TRY:] if _agree(tables[name], columns)), None)
        if name is None:
            known.append(name := names.new(each.table_name, "data"))
        tables[name] = tables.get(name, {}) | columns
        chosen.append(name)
    return tables, chosen


def _agree(first: Columns, second: Columns) -> bool:
    def same(one: Any, other: Any) -> bool:
        if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
            return one.dtype == other.dtype and one.shape == other.shape and bool((one == other).all())
        # pandas takes unordered categoricals as equal whatever the order of their levels.
        return isinstance(one, pd.Categorical) and one.equals(other) and one.categories.equals(other.categories)

    shared = [name for name in first if name in second]  # the response comes first, and is the likeliest to differ
    return bool(shared) and all(same(first[name], second[name]) for name in shared)


def _report(migration: "Migration") -> dict[str, Any]:
    return {
        "format": REPORT_FORMAT,
        "most_bridge": most_bridge.__version__,
        "script": migration.source,
        "ok": migration.ok,
        "error": migration.error,
        "notes": migration.notes,
        "fits": list(map(_entry, migration.fits)),
    }


def _entry(each: MigratedFit) -> dict[str, Any]:
    entry = {name: getattr(each, name) for name in ("name", "line", "call", "verdict", "ok", "reason")}
    if (check := each.check) is None:
        return entry
    own = check.reference.fit
    return entry | {
        "python": check.model,
        "rows": check.ours.rows,
        "loglik": {"python": check.ours.loglik, "r": own and own.loglik},
        "seconds": {"python": check.seconds, "r": check.r_seconds},
        "differences": list(map(str, check.failures)),
        "notes": check.notes,
        "versions": check.reference.versions,
    }


def _write_html(migration: "Migration", path: Path) -> None:
    from most_bridge.report.html import Entry, write_report

    entries = [
        Entry(
            name=each.name, fit=each.fit, check=each.check, r_call=each.call, verdict=each.verdict, reason=each.reason
        )
        for each in migration.fits
    ]
    write_report(path, entries, title=migration.source, notes=migration.notes, error=migration.error)
