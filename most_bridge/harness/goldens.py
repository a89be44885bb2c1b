"""Goldens: what R said about a model, on disk, so that a fit can be checked where there is no R.

Only a `Reference` can be written, and only R makes one. docs/validation.md describes the format.
"""

import dataclasses
import hashlib
import json
import math
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from most_bridge.bridge.columns import used_frame
from most_bridge.bridge.families import adapter
from most_bridge.errors import MostBridgeError
from most_bridge.files import as_path, write_atomically
from most_bridge.formula import Factor
from most_bridge.harness.check import Check
from most_bridge.harness.ranked_names import ranked_names, renamed
from most_bridge.harness.record import Estimate, Record, Reference, key_of, label
from most_bridge.harness.validation import ask_r, judge, model_text

FORMAT = "most-bridge golden"
VERSION = 1
LONG_COLUMN = 30_000  # rows from which hashing in two threads pays
RECORD_AGAIN = "Restore it from version control, or record it again from R."

_as_json = json.JSONEncoder(ensure_ascii=False).encode

FilePath = str | os.PathLike[str]


class GoldenError(MostBridgeError):
    """A golden is missing or damaged."""


class GoldenChangedError(GoldenError):
    """A golden was recorded for other data or another model; `what` is "data" or "model"."""

    def __init__(self, message: str, what: str = "data") -> None:
        super().__init__(message)
        self.what = what


@dataclass(frozen=True)
class Golden:
    """R's reference, with the call and a hash of each column that it was recorded for."""

    model: str
    data: dict[str, str]
    reference: Reference

    @classmethod
    def of(cls, fit: Any, reference: Reference) -> "Golden":
        stored = dataclasses.replace(renamed(reference, ranked_names(fit)), at_ours=None, slope=None)
        return cls(*identity_of(fit), stored)

    def write(self, path: FilePath) -> None:
        reference = self.reference
        content = {
            "format": FORMAT,
            "version": VERSION,
            "model": self.model,
            "data": self.data,
            "software": reference.versions,
            "seconds": None if reference.seconds is None else float(f"{reference.seconds:.2g}"),
            "error": reference.error,
            "notes": reference.notes,
            "columns": Estimate._fields,
            "optimum": _from_record(reference.optimum),
            "fit": reference.fit and _from_record(reference.fit),
        }
        write_atomically(path, _layout(content | {"checksum": _checksum(content)}) + "\n")

    @classmethod
    def read(cls, path: FilePath) -> "Golden":
        path = as_path(path)
        try:
            content = json.loads(path.read_bytes())
            if content["format"] != FORMAT:
                raise ValueError("it is another kind of file")
            if content["version"] != VERSION:
                raise GoldenError(
                    f"The golden {path} has format version {content['version']}, and this most_bridge reads version "
                    f"{VERSION}. Upgrade most_bridge, or record it again from R."
                )
            if content.pop("checksum") != _checksum(content):
                raise ValueError("it was edited after R's results were written")
            optimum, fit = _to_record(content["optimum"]), content["fit"] and _to_record(content["fit"])
            notes = tuple(content["notes"])
            reference = Reference(optimum, fit, content["error"], notes, content["software"], content["seconds"])
            return cls(content["model"], content["data"], reference)
        except OSError as error:
            raise GoldenError(f"Cannot read the golden {path}: {error.strerror}. {RECORD_AGAIN}") from error
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            detail = f"it has no {error}" if isinstance(error, KeyError) else error
            raise GoldenError(f"The golden {path} is damaged: {detail}. {RECORD_AGAIN}") from error

    def check(self, fit: Any, name: FilePath = "the golden") -> Check:
        """Compare a fit with R's stored results, if they are for its model and data."""
        model, data = identity_of(fit)
        advice = "If that is intended, record it again from R."
        if model != self.model:
            raise GoldenChangedError(
                f"The model has changed since {name} was recorded.\n"
                f"  recorded: {self.model}\n  now:      {model}\n{advice}",
                "model",
            )
        if changed := [column for column in data | self.data if data.get(column) != self.data.get(column)]:
            columns = ", ".join(map(repr, changed))
            raise GoldenChangedError(f"The data have changed since {name} was recorded, in {columns}. {advice}")
        reference = renamed(self.reference, {rank: name for name, rank in ranked_names(fit).items()})
        return dataclasses.replace(judge(fit, reference), stored=True)


def record_golden(fit: Any, path: FilePath, *, timeout: float | None = None) -> Check:
    """Run R and write what it says, whether or not the fit agrees. A golden that is up to date is left alone."""
    reference = ask_r(fit, timeout=timeout)
    check = judge(fit, reference)
    try:
        current = not staleness(fit, path, check) and Golden.read(path).reference.versions == reference.versions
    except GoldenError:
        current = False
    if not current:
        Golden.of(fit, reference).write(path)
    return check


def check_golden(fit: Any, path: FilePath) -> Check:
    """Compare a fit with the results stored by `record_golden`. It needs no R."""
    return Golden.read(path).check(fit, path)


def staleness(fit: Any, path: FilePath, live: Check, *, verdict: bool = True) -> list[str]:
    """How a golden differs from what R says now, in `live`; empty when it is up to date.

    With `verdict` false, it may differ in whether R's own fit converged.
    """
    stored = check_golden(fit, path)
    reasons = []
    if stored.ok != live.ok or (verdict and stored.verdict != live.verdict):
        reasons.append(f"The golden gives {stored.verdict}, but R now gives {live.verdict}.")
    now = {row.quantity: row for row in live.comparisons}
    for row in stored.comparisons:
        other = now.get(row.quantity)
        # Where R's own fit stops is not reproducible to these tolerances; the verdict covers it.
        if (
            other is not None
            and "own fit" not in row.quantity
            and abs(row.difference - other.difference) > row.tolerance
        ):
            reasons.append(f"{row.quantity}: the golden has {row.r:.10g}, but R now gives {other.r:.10g}.")
    return reasons


def identity_of(fit: Any) -> tuple[str, dict[str, str]]:
    """The call and the data that a golden is recorded for."""
    adapter(fit)  # refuses what is not a fit
    return model_text(fit), column_hashes(fit)


def column_hashes(fit: Any) -> dict[str, str]:
    """A hash of each column that a fit uses: its values in row order and, for a factor, its levels."""
    frame = used_frame(fit)
    names = sorted(frame.names)
    if len(frame) < LONG_COLUMN:
        return {name: _hash_column(frame.column(name)) for name in names}
    with ThreadPoolExecutor(2) as threads:
        return dict(zip(names, threads.map(_hash_column, map(frame.column, names))))


def _hash_column(column: np.ndarray | Factor) -> str:
    if isinstance(column, Factor):
        digest = hashlib.sha256(json.dumps([column.levels, column.ordered]).encode())
        digest.update(np.ascontiguousarray(column.codes, "<i8").data)
    else:
        values = np.asarray(column + 0.0, "<f8")  # NaN and zero each have more than one bit pattern
        values[np.isnan(values)] = np.nan
        digest = hashlib.sha256(values.data)
    return digest.hexdigest()[:16]


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, check_circular=False).encode()).hexdigest()[:16]


def _number(value: float, digits: int = 17) -> float | str | None:
    """JSON has neither NaN nor infinity."""
    if math.isfinite(value):
        return float(f"{value:.{digits}g}")
    return None if math.isnan(value) else str(value)


def _floats(numbers: dict[str, Any]) -> list[Any]:
    """The inverse of `_number`, for each value of a dict."""
    return np.array(list(numbers.values()), dtype=float).tolist()


def _from_record(record: Record) -> dict[str, Any]:
    content: dict[str, Any] = {"loglik": None if record.loglik is None else _number(record.loglik)}
    content["estimates"] = {
        label(key): [_number(value), _number(se, 8), _number(lower), _number(upper)]
        for key, (value, se, lower, upper) in record.estimates.items()
    }
    if record.extras:
        content["extras"] = {name: _number(value, 10) for name, value in record.extras.items()}
    if record.rows:
        design = {name: [_number(value, 13) for value in pair] for name, pair in record.design.items()}
        content |= {"rows": record.rows, "rows_hash": record.rows_hash, "design": design}
    return content


def _to_record(content: dict[str, Any]) -> Record:
    design, extras = content.get("design", {}), content.get("extras", {})
    return Record(
        None if content["loglik"] is None else float(content["loglik"]),
        dict(zip(map(key_of, content["estimates"]), map(Estimate._make, _floats(content["estimates"])))),
        content.get("rows", 0),
        content.get("rows_hash", ""),
        {name: (size, mean) for name, (size, mean) in zip(design, _floats(design))},
        dict(zip(extras, _floats(extras))),
    )


def _layout(value: Any, indent: str = "") -> str:
    """JSON with one line for each quantity, so that a diff shows just the quantities that changed."""
    if not (isinstance(value, dict) and value):
        return _as_json(value)
    lines = [f"{indent}  {_layout(name)}: {_layout(item, indent + '  ')}" for name, item in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
