"""`most-bridge fit`."""

import hashlib
import json
import math
import sys
import time
from pathlib import Path
from typing import Any

import most_bridge
from most_bridge.cli.model_file import ModelFile
from most_bridge.errors import SpecError
from most_bridge.tables import read_table

JSON_FORMAT = 1


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run_fit(
    model: Path,
    data: Path,
    *,
    validate: bool,
    report: Path | None,
    by: str | None,
    as_json: bool,
    sheet: str | None,
    encoding: str | None,
    timeout: float,
) -> bool:
    """Whether R agrees, or was not asked."""
    if report is not None:
        from most_bridge.report import entries, html

        html.report_path(report)
    elif by is not None:
        raise SpecError("--by applies to the report. Give --report FILE.html too.")
    model_file = ModelFile.read(model)
    table = read_table(data, sheet=sheet, encoding=encoding)
    progress(f"Fitting {model_file.model} to the {len(table):,} rows of {data}")
    started = time.perf_counter()
    fit = model_file.fit(table)
    seconds = time.perf_counter() - started
    if report is not None:
        entries.require_arms(fit, by)
    if not as_json:
        print(fit.summary(), flush=True)
    check = None
    if validate:
        progress("Fitting the same model in R")
        check = most_bridge.validate(fit, timeout=timeout)
    if as_json:
        print(json.dumps(_plain(_results(fit, check)), indent=2, allow_nan=False))
    elif check is not None:
        print(f"\n{check}")
    if report is not None:
        progress(f"Writing {report}")
        entry, hashes = entries.Entry(model.stem, fit, check, seconds=seconds, by=by), map(_file_hash, (model, data))
        html.write_report(report, entry, title=f"{model.name} fitted to {data.name}", notes=hashes)
    return check is None or check.ok


def _file_hash(path: Path) -> str:
    if not path.is_file():
        return f"{path.name} is not a regular file, so it has no hash."
    with path.open("rb") as stream:
        return f"SHA-256 of {path.name}: {hashlib.file_digest(stream, 'sha256').hexdigest()}"


def _results(fit: Any, check: Any) -> dict[str, Any]:
    results = {
        "format": JSON_FORMAT,
        "most_bridge": most_bridge.__version__,
        "call": fit.spec.to_python(),
        **{name: getattr(fit, name) for name in ("converged", "nobs", "llf", "aic", "bic", "sigma", "notes")},
        "estimates": fit.tidy().to_dict("records"),
    }
    if check is not None:
        results["verdict"] = check.verdict
        results["validation"] = {
            **{name: getattr(check, name) for name in ("ok", "reason", "layer", "notes", "seconds", "r_seconds")},
            "versions": check.reference.versions,
            "comparisons": check.table.to_dict("records"),
        }
    return results


def _plain(value: Any) -> Any:
    """JSON has neither NaN nor infinity, nor NumPy's scalars."""
    if isinstance(value, dict):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value.item() if hasattr(value, "item") else value
