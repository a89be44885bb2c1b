"""`most-bridge fit`."""

import json
import math
import sys
from pathlib import Path
from typing import Any

import most_bridge
from most_bridge.cli.model_file import ModelFile
from most_bridge.tables import read_table

JSON_FORMAT = 1


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run_fit(
    model: Path, data: Path, *, validate: bool, as_json: bool, sheet: str | None, encoding: str | None, timeout: float
) -> bool:
    """Whether R agrees, or was not asked."""
    model_file = ModelFile.read(model)
    table = read_table(data, sheet=sheet, encoding=encoding)
    progress(f"Fitting {model_file.model} to the {len(table):,} rows of {data}")
    fit = model_file.fit(table)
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
    return check is None or check.ok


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
