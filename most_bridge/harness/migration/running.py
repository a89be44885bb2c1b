"""`migrate` and `from_r`."""

import dataclasses
import os
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from most_bridge.bridge import RProcessError, call
from most_bridge.bridge.live import is_r_object, save_live_fit
from most_bridge.errors import DataError, RError, RUnavailableError, SpecError, require
from most_bridge.files import as_path
from most_bridge.formula import Frame
from most_bridge.harness.goldens import FilePath
from most_bridge.harness.migration.capture import TIME_LIMIT, ScriptRun
from most_bridge.harness.migration.fits import MigratedFit, migrate_fit, migrate_fits
from most_bridge.harness.migration.outputs import Outputs
from most_bridge.harness.migration.source import Names


@dataclass(frozen=True, repr=False)
class Migration:
    """The fits of a script, in the order that it made them. `error` is why it stopped, and `console` what it printed.

    It is true when the script ran to its end and made at least one fit, and every verdict is ok.
    """

    source: str
    fits: tuple[MigratedFit, ...]
    outputs: Outputs
    error: str | None = None
    notes: tuple[str, ...] = ()
    console: str = ""

    @property
    def ok(self) -> bool:
        return self.error is None and bool(self.fits) and all(self.fits)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        width = max((len(each.name) for each in self.fits), default=0)
        lines = []
        for each in self.fits:
            lines.append(f"line {each.line or '':<5} {each.name:<{width}}  {each.verdict}")
            lines += [f"    {each.call:.200}", f"    {each.reason}"] * (not each.ok)
        counts = ", ".join(f"{n} {verdict}" for verdict, n in Counter(each.verdict for each in self.fits).items())
        total = f"{len(self.fits)} fit{'s' * (len(self.fits) != 1)} in {self.source}{': ' * bool(counts)}{counts}."
        stopped = [f"The script stopped, so any later fits are missing. {self.error}"] * (self.error is not None)
        return "\n".join([*lines, *[""] * bool(lines), total, *self.notes, *stopped])


def migrate(
    script: FilePath,
    out: FilePath,
    overwrite: bool = False,
    *,
    directory: FilePath | None = None,
    timeout: float = TIME_LIMIT,
    progress: Callable[[MigratedFit], object] | None = None,
) -> Migration:
    """Run an R script, refit each of its models natively, and compare the two.

    The script is run unchanged, as by Rscript in `directory` (by default the current one), for at most `timeout`
    seconds. The folder `out` gets a Python script, a copy of the data that the fits used, goldens, a pytest file and
    reports. Files that are already there are replaced only with `overwrite`. `progress` is called with each fit.
    """
    require(progress is None or callable(progress), "progress", progress, "a function")
    run = ScriptRun(as_path(script, "script"), None if directory is None else as_path(directory, "directory"), timeout)
    outputs = Outputs.named(run.script.name, out)
    outputs.prepare(overwrite)
    names, fits, notes = Names(), [], []
    with closing(run.arrivals()) as records, closing(migrate_fits(records)) as results:
        for record, each in results:
            if each is None:
                where, what = f"Line {record['line']}", f"{record['call']:.200} ({record['error']})"
                notes.append(f"{where} made no fit, in R or here: {what}.")
                continue
            fits.append(dataclasses.replace(each, name=names.new(each.name, "fit")))
            if progress is not None:
                progress(fits[-1])
    notes += [f"Left out: {n:,} fits that {inside}() made as its own steps." for inside, n in run.internal.items()]
    notes += [f"The script also calls {name}(), whose fits are not migrated." for name in run.others]
    migration = Migration(run.script.name, tuple(fits), outputs, run.error, tuple(notes), run.console)
    outputs.prepare(overwrite)  # the script may have written there
    outputs.write(migration, names)
    return migration


def from_r(fit: Any, data: Any = None, *, out: FilePath | None = None, overwrite: bool = False) -> MigratedFit:
    """Refit one R model natively and compare the two. `fit` is the path of a file from saveRDS, or an rpy2 object.

    `data` is the table that it was fitted to, for a fit that does not hold its own: a table, an rpy2 data frame or the
    path of an RDS file. With `out`, that folder gets the same files as from `migrate`.
    """
    live = is_r_object(fit)
    if not live and not isinstance(fit, str | os.PathLike):
        raise SpecError(f"Give the path of a fit saved with saveRDS, or an rpy2 object, not {type(fit).__name__}.")
    source = "fit" if live else Path(fit).name
    outputs = None if out is None else Outputs.named(source, out)
    if outputs is not None:
        outputs.prepare(overwrite)
    result = migrate_fit(_saved_record(fit, data, source))
    assert result is not None
    if outputs is not None:
        names = Names()
        result = dataclasses.replace(result, name=names.new(Path(source).stem, "fit"))
        outputs.write(Migration(source, (result,), outputs), names)
    return result


def _saved_record(fit: Any, data: Any, source: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="most-bridge-") as folder:
        if is_r_object(data):
            save_live_fit(data, data, data := Path(folder, "data.rds"))
        if is_r_object(fit):
            save_live_fit(fit, None, fit := Path(folder, "fit.rds"))
        table = _existing(data) if isinstance(data, str | os.PathLike) else None if data is None else Frame(data)
        try:
            record = call("capture_saved", path=_existing(fit), data=table)
        except (RUnavailableError, RProcessError):
            raise
        except RError as error:
            raise DataError(f"Cannot read the fit in {source}. {error}.") from error
    if "unknown" in record:
        raise DataError(f"{source} holds a {record['unknown']}, not a fit by {', '.join(record['known'])}.")
    if "needs_data" in record:
        raise DataError(
            f"R does not keep the data in this fit. Pass its table, {record['table'] or 'as fitted'}, as data."
        )
    return record


def _existing(path: FilePath) -> str:
    if not Path(path).is_file():
        raise DataError(f"There is no file {path}.")
    return str(Path(path).absolute())
