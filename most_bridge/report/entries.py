"""The models of a report, from the many forms in which a caller can give them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.errors import SpecError, refuse_past
from most_bridge.harness.check import Check, Verdict
from most_bridge.harness.goldens import column_hashes
from most_bridge.harness.validation import model_text
from most_bridge.models.fit import Fit
from most_bridge.report.privacy import identifier_columns

MOST_ENTRIES = 20_000


@dataclass(frozen=True, eq=False)
class Entry:
    """One model of a report.

    `r_call` replaces the R call that is written from the fit. `verdict` and `reason` are for a model without a check,
    and `seconds` is the time that its fit took. `by` names the column of arms for occupancy. `diagnosis` and
    `occupancy` are results of the fit's own methods, to show in place of the default ones.
    """

    name: str = ""
    fit: Any = None
    check: Check | None = None
    r_call: str | None = None
    verdict: Verdict | None = None
    reason: str = ""
    seconds: float | None = None
    by: str | None = None
    diagnosis: Any = None
    occupancy: pd.DataFrame | None = None


def require_arms(fit: Any, by: Any) -> None:
    if by is None:
        return
    if fit is None or fit.spec.model != "most" or fit.spec.family == "gaussian":
        raise SpecError("by names the arms for occupancy, which only an ordinal most model has. Leave it out.")
    columns = [name for name in column_hashes(fit) if name not in identifier_columns(fit)]
    if by not in columns:
        raise SpecError(f"by must name a column of the model ({', '.join(columns)}), not {by!r:.60}.")


def entries_of(models: Any) -> list[Entry]:
    is_pair = isinstance(models, tuple) and len(models) == 2 and isinstance(models[0], Fit)
    if isinstance(models, Mapping):
        entries = [replace(_entry(each), name=str(name)) for name, each in models.items()]
    elif isinstance(models, list | tuple) and not (is_pair and isinstance(models[1], Check | None)):
        entries = list(map(_entry, models))
    else:
        entries = [_entry(models)]
    refuse_past(MOST_ENTRIES, len(entries), "The number of models in one report", "Write several reports.")
    entries = [replace(entry, name=entry.name or f"Model {at}") for at, entry in enumerate(entries, 1)]
    for entry in entries:
        _require_consistent(entry)
    return entries


def _entry(model: Any) -> Entry:
    if isinstance(model, Entry):
        return model
    if isinstance(model, Fit):
        return Entry(fit=model)
    if isinstance(model, Check):
        return Entry(check=model)
    if isinstance(model, tuple) and len(model) == 2:
        return Entry(fit=model[0], check=model[1])
    from most_bridge.harness.migration import MigratedFit

    if isinstance(model, MigratedFit):
        return Entry(model.name, model.fit, model.check, model.call, model.verdict, model.reason)
    raise SpecError(f"A report takes fits, checks or (fit, check) pairs, not {type(model).__name__}.")


def _require_consistent(entry: Entry) -> None:
    """A record must not show one fit's call and data under another's verdict."""
    fit, check = entry.fit, entry.check
    if not (isinstance(fit, Fit | None) and isinstance(check, Check | None)):
        raise SpecError(f"{entry.name} must be a fit and its check, not {type(fit).__name__}, {type(check).__name__}.")
    if check is None and entry.verdict is not None and Verdict(entry.verdict).ok:
        raise SpecError(f"{entry.name} has the verdict {entry.verdict} and no check to support it.")
    if fit is None and check is None and entry.verdict is None:
        raise SpecError(f"{entry.name} has neither a fit nor a check.")
    require_arms(fit, entry.by)
    if fit is not None and check is not None:
        checked = check.ours.estimates
        same = all(
            key not in checked or checked[key].value == value or np.isclose(checked[key].value, value, 1e-6, 0, True)
            for key, value in fit.estimates.items()
        )
        if not same or check.model not in ("", model_text(fit)):
            raise SpecError(f"The check of {entry.name} is of another fit. Pass mb.validate(fit) with that fit.")
    if entry.diagnosis is not None and (fit is None or getattr(entry.diagnosis, "call", "") != fit.spec.to_python()):
        raise SpecError(f"The diagnosis of {entry.name} is not that fit's. Pass fit.diagnose() with the fit.")
