"""One self-contained HTML file that records some fits and how they compare with R."""

import ast
import hashlib
import json
import os
import platform
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy

import most_bridge
from most_bridge.bridge.rendering import r_model_call
from most_bridge.errors import MostBridgeError, SpecError, require
from most_bridge.files import write_atomically
from most_bridge.harness.check import Verdict
from most_bridge.harness.goldens import column_hashes
from most_bridge.harness.validation import model_text
from most_bridge.report import tables
from most_bridge.report.details import Details, details_of, has_details
from most_bridge.report.entries import Entry, entries_of
from most_bridge.report.privacy import MASK, Mask

FORMAT = 1
CALL_WIDTH = 45
# Figures take about 0.3 s a model, and a diagnosis 200 simulations of the study.
MOST_DETAILED_MODELS, MOST_DETAILED_ROWS = 3, 20_000
UNCHECKED, NOT_CONVERGED = "not checked", "not converged"
MEANINGS = {
    Verdict.MISMATCH: "Python and R differ by more than a tolerance, or R finds a higher point.",
    Verdict.UNSUPPORTED: "The R model could not be expressed or checked in Python.",
    NOT_CONVERGED: "The fit has no estimates.",
    UNCHECKED: "The model was fitted in Python and not compared with R.",
    Verdict.UNIDENTIFIED: "The same likelihood and fitted covariance, but the data do not determine every parameter.",
    Verdict.R_FAILED: "R's own fit raised an error. R's likelihood confirms Python's estimates.",
    Verdict.R_STOPPED_SHORT: "R's own fit stopped before the maximum. R's likelihood confirms Python's estimates.",
    Verdict.MATCH: "The same likelihood function, optimum and intervals.",
}


@dataclass
class Section:
    """What the template shows of an entry."""

    entry: Entry
    mask: Mask
    verdict: str
    reason: str
    python_call: str = ""
    r_call: str = ""
    facts: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    estimates: dict[str, list[tables.Row]] = field(default_factory=dict)
    layers: list[tables.Layer] = field(default_factory=list)
    hashes: dict[str, str] = field(default_factory=dict)
    details: Details = field(default_factory=Details)
    left_out: list[str] = field(default_factory=list)

    @property
    def seconds(self) -> float | None:
        check = self.entry.check
        return self.entry.seconds if check is None or check.seconds is None else check.seconds

    def masked(self, texts: Iterable[str]) -> list[str]:
        return list(map(self.mask, texts))

    @property
    def data_hash(self) -> str:
        return hashlib.sha256(json.dumps(self.hashes, sort_keys=True).encode()).hexdigest()


def write_report(
    path: str | os.PathLike[str],
    models: Any,
    *,
    title: str = "Fitted models",
    notes: Iterable[str] = (),
    error: str | None = None,
    details: bool | None = None,
) -> Path:
    """Write the verdicts, calls, estimates, tolerances, plots, times, versions and data hashes of some models.

    `models` is a fit, a check, a `(fit, check)` pair, a result of `from_r` or an `Entry`; or a list of them, or a dict
    by name. The file needs no network and no scripts, and holds no row of the data and no subject's identifier.

    `details` turns the figures, diagnosis and occupancy on or off. By default they are made for up to 3 models of up to
    20,000 rows each. `error` says why the work stopped before all its models were fitted.
    """
    path, entries = report_path(path), entries_of(models)
    require(details is None or isinstance(details, bool), "details", details, "True, False or None")
    require(isinstance(title, str), "title", title, "text")
    require(error is None or isinstance(error, str), "error", error, "text or None")
    require(notes is None or np.iterable(notes), "notes", notes, "text or a list of texts")
    fits = [entry.fit for entry in entries if entry.fit is not None]
    whole_mask, few = cache(lambda: Mask(*fits)), sum(map(has_details, fits)) <= MOST_DETAILED_MODELS
    sections = [_section(each, whole_mask() if each.fit is None else Mask(each.fit), details, few) for each in entries]
    counts = Counter(section.verdict for section in sections)
    notes = [notes] if isinstance(notes, str) else [] if notes is None else list(notes)
    notes = [whole_mask().message(note) for note in notes]
    if details is None and not few:
        notes.append(
            f"Figures, diagnosis and occupancy are left out of a report of more than {MOST_DETAILED_MODELS} models. "
            "mb.write_report(..., details=True) makes them."
        )
    page = _template().render(
        title=title,
        sections=sections,
        counts={verdict: counts[verdict] for verdict in MEANINGS if counts[verdict]},
        headline=_headline(counts, error),
        notes=notes,
        error=None if error is None else whole_mask().message(error),
        written=datetime.now(UTC),
        software=_software(),
    )
    write_atomically(path, page.encode(errors="backslashreplace"))
    return path


def report_path(path: Any) -> Path:
    """Insisting on the suffix keeps a slip from replacing a data file."""
    if not isinstance(path, str | os.PathLike):
        raise SpecError(f'Give the file\'s name first, as in write_report("report.html", fit), not {path!r:.60}.')
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise SpecError(f"A report is an HTML file, so its name must end in .html, which {path} does not.")
    return Path(path)


def _section(entry: Entry, mask: Mask, details: bool | None, few: bool) -> Section:
    fit, check = entry.fit, entry.check
    if check is not None:
        section = Section(
            entry, mask, check.verdict, mask.message(check.reason), mask(_laid_out(check.model), is_call=True)
        )
        section.layers = tables.layer_rows(check)
    else:
        verdict = entry.verdict or (UNCHECKED if fit.converged else NOT_CONVERGED)
        section = Section(entry, mask, verdict, mask.message(entry.reason) or MEANINGS[verdict])
    notes = [*(() if fit is None else fit.notes), *(() if check is None else check.notes)]
    section.notes, section.r_call = list(map(mask, dict.fromkeys(notes))), mask(entry.r_call or "", is_call=True)
    if fit.converged if fit is not None else check is not None:
        section.estimates, section.left_out = tables.estimate_rows(fit, check, mask)
    if fit is None:
        section.left_out += ["The R call, figures and the data's hash, which need the fit."] * (check is not None)
        return section
    section.python_call, section.hashes = mask(_laid_out(model_text(fit)), is_call=True), column_hashes(fit)
    section.facts = {"Model": fit.title, "Rows used": f"{fit.nobs:,}", **fit._facts}
    try:
        section.r_call = section.r_call or mask(r_model_call(fit), is_call=True)
    except MostBridgeError as error:
        section.left_out.append(f"The R call. {mask.message(error)}")
    if fit.converged and has_details(fit):
        small = fit.nobs <= MOST_DETAILED_ROWS
        if details is None and few and not small:
            section.left_out.append(
                f"Figures and simulations, for a fit of over {MOST_DETAILED_ROWS:,} rows. "
                "mb.write_report(..., details=True) makes them."
            )
        compute = few and small if details is None else details
        section.details = details_of(fit, entry.by, entry.diagnosis, entry.occupancy, compute)
        section.left_out += [f"{part}. {mask.message(reason)}" for part, reason in section.details.left_out]
    return section


@lru_cache(64)  # a loop's fits share their call
def _laid_out(source: str) -> str:
    """One argument to a line, as the R call beside it has."""
    try:
        call = ast.parse(source, mode="eval").body
    except SyntaxError:  # It holds one of the caller's functions.
        return source
    if len(source) <= CALL_WIDTH or not isinstance(call, ast.Call):
        return source
    arguments = "".join(f"  {ast.unparse(argument)},\n" for argument in (*call.args, *call.keywords))
    return f"{ast.unparse(call.func)}(\n{arguments})"


def _tone(verdict: str) -> str:
    return {UNCHECKED: "plain", NOT_CONVERGED: "bad"}.get(verdict) or Verdict(verdict).tone


def _headline(counts: Counter[str], error: str | None) -> tuple[str, str]:
    """The tone and text of the first thing that a reader sees."""
    total, unchecked = counts.total(), counts[UNCHECKED]
    failed = sum(count for verdict, count in counts.items() if _tone(verdict) == "bad")

    def some(count: int) -> str:
        subject = "The model" if total == 1 else f"{count:,} of {total:,} models"
        if count == total > 1 and not (failed or unchecked):
            subject = "Both models" if total == 2 else f"All {total:,} models"
        return f"{subject} {'is' if count == 1 else 'are'}"

    if not total:
        tone, text = "bad", "No model was fitted."
    elif failed:
        tone, text = "bad", f"{some(failed + unchecked)} not confirmed by R."
    elif unchecked:
        tone, text = "plain", f"{some(unchecked)} not checked against R."
    else:
        tone, text = "good", f"{some(total)} confirmed by R."
    if error is not None:
        return "bad", f"The script stopped before its end. Up to there, {text[0].lower()}{text[1:]}"
    return tone, text


def _software() -> dict[str, str]:
    versions = {module.__name__: module.__version__ for module in (most_bridge, np, scipy, pd)}
    return versions | {"Python": platform.python_version(), "on": f"{platform.system()} {platform.machine()}"}


@cache
def _template() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("most_bridge.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=tables.number, tone=_tone, place=tables.place)
    environment.globals.update(FORMAT=FORMAT, MEANINGS=MEANINGS, MASK=MASK, MOST_FAILURES=tables.MOST_FAILURES)
    return environment.get_template("report.html")
