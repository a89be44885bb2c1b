"""One fit of a script: refitted natively, and compared with what the script got."""

import dataclasses
import inspect
import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from most_bridge import notebook
from most_bridge.bridge.families import adapter
from most_bridge.bridge.worker import shared
from most_bridge.errors import MostBridgeError, RUnavailableError, SpecError
from most_bridge.harness.check import Check, Verdict
from most_bridge.harness.migration.translation import Translation, translate
from most_bridge.harness.record import Estimate, Key, Record, Reference, key_of, label, read_reference
from most_bridge.harness.validation import judge

Captured = Mapping[str, Any]  # R's record of a fit
MOST_WAITING = 16


@dataclass(frozen=True, repr=False)
class MigratedFit:
    """`call` is R's and `fit` is ours, whose attributes, such as `params`, are available here too.

    `check` compares the two. It is None when there is nothing to compare, and `reason` then says why.
    """

    call: str
    verdict: Verdict
    reason: str
    name: str = "fit"
    line: int | None = None
    table_name: str = "data"
    translation: Translation | None = None
    fit: Any = None
    check: Check | None = None

    @property
    def ok(self) -> bool:
        return self.verdict.ok

    def __bool__(self) -> bool:
        return self.ok

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and name.endswith("_"):
            raise AttributeError(name)
        if self.fit is None:
            raise AttributeError(f"There is no native fit, so no {name}. {self.reason}")
        return getattr(self.check if name == "table" else self.fit, name)

    def _repr_html_(self) -> str:
        if self.check is not None:
            return notebook.block(notebook.code(self.call), self.check._repr_html_())
        return notebook.block(notebook.code(self.call), notebook.verdict(self.verdict, self.verdict.tone, self.reason))

    def __repr__(self) -> str:
        return f"{self.call}\n{self.verdict}: {self.reason}" if self.check is None else f"{self.call}\n{self.check}"


def migrate_fit(record: Captured) -> MigratedFit | None:
    ((_, result),) = migrate_fits([record])
    return result


def migrate_fits(records: Iterable[Captured | None]) -> Generator[tuple[Captured, MigratedFit | None], None, None]:
    """Each record with its result, in order. R examines one fit while Python makes the next, until a None says that
    there is no next one yet."""
    waiting: deque[_Refit] = deque()
    with ThreadPoolExecutor(2) as thread:  # one writes the next request while the other waits for R
        try:
            for record in itertools.chain(records, [None]):
                if record is not None:
                    waiting.append(_Refit(record, thread.submit))
                # Several fits and then several comparisons take less time than one of each in turn.
                kept = 0 if record is None else MOST_WAITING // 2 if len(waiting) >= MOST_WAITING else len(waiting)
                while len(waiting) > kept:
                    yield waiting[0].record, waiting[0].result()
                    waiting.popleft()
        finally:
            thread.shutdown(wait=False, cancel_futures=True)
            while any(each.reference is not None and each.reference.running() for each in waiting):
                shared.interrupt()
                time.sleep(0.01)


class _Refit:
    """A native fit, made at once, whose reference is asked of R through `submit`."""

    def __init__(self, record: Captured, submit: Callable[..., Future]) -> None:
        self.record = record
        self.reference: Future[Reference] | None = None
        names = record.get("name") or "fit", record.get("line"), record.get("table") or "data"
        self.so_far = MigratedFit(record["call"], Verdict.UNSUPPORTED, "", *names)
        try:
            if "model" not in record:
                raise SpecError(record.get("unsupported", "R made no fit"))
            translation = translate(record)
            started = time.perf_counter()
            fit = translation.fit()
            fit.intervals()
            self.seconds = time.perf_counter() - started
        except MostBridgeError as error:
            # Failing to converge where R does is a disagreement, not a missing feature.
            verdict = Verdict.MISMATCH if hasattr(error, "fit") else Verdict.UNSUPPORTED
            self.so_far = dataclasses.replace(self.so_far, verdict=verdict, reason=_sentence(error))
        else:
            self.so_far = dataclasses.replace(self.so_far, translation=translation, fit=fit)
            self.reference = submit(_reference, record, translation, fit)

    def result(self) -> MigratedFit | None:
        """None for a call that failed in R and cannot be fitted here either: no numbers came of it."""
        result = self.so_far
        if self.reference is None:
            return None if self.record.get("error") else result
        try:
            check = dataclasses.replace(judge(result.fit, self.reference.result()), seconds=self.seconds)
        except RUnavailableError:
            raise
        except MostBridgeError as error:
            return dataclasses.replace(result, reason=f"It was fitted, but could not be checked. {_sentence(error)}")
        return dataclasses.replace(result, verdict=check.verdict, reason=check.reason, check=check)


def _sentence(error: Exception) -> str:
    return str(error).rstrip(".") + "."


def _reference(record: Captured, translation: Translation, fit: Any) -> Reference:
    """R's examination of our fit, with the script's fit in the place of R's own."""
    got, notes = record.get("result"), list(translation.notes)
    links = dict(zip(fit.estimates.index.tolist(), fit.links))
    estimates = {} if got is None else _estimates(got, translation, list(links))
    # A constraint lost in translation would otherwise pass for R stopping short.
    if got is not None and got.get("free", free := len(estimates) - len(fit.held)) != free:
        raise SpecError(f"R estimated {got['free']} parameters, and the translated model has {free}")
    ask = adapter(fit).reference
    captured = {label(key): estimate.value for key, estimate in estimates.items()}
    reply = ask(fit, captured=captured) if "captured" in inspect.signature(ask).parameters else ask(fit)
    reference = read_reference(reply, links)
    own = None
    if got is not None:
        loglik, there = got.get("loglik"), reply.get("captured") or {}
        if "slack" in got and "loglik" in there and abs(there["loglik"] - loglik) <= got["slack"]:
            if abs(there["loglik"] - loglik) > 1e-4:
                why = got["slack_reason"]
                notes.append(f"R prints a log-likelihood of {loglik:.4f}, {why}; the one shown is recomputed in R.")
            loglik = there["loglik"]
        own = Record(loglik, estimates, extras=there.get("extras") or {})
    error = None if own else record.get("error") or "it returned no estimates"
    notes += reference.notes
    return dataclasses.replace(reference, fit=own, error=error, seconds=record.get("seconds"), notes=tuple(notes))


def _estimates(got: Mapping[str, Any], translation: Translation, ours: list[Key]) -> dict[Key, Estimate]:
    """The script's estimates under our names. Where a component's names differ, its order is the same."""
    parts = [got.get(part) or {} for part in ("estimates", "se", "lower", "upper")]
    theirs = {}
    for text in parts[0]:
        component, name = key_of(text)
        name = translation.names.get(name, name) if component == "fixed" else name
        theirs[component, name] = Estimate(*(part.get(text, math.nan) for part in parts))
    estimates = {key: theirs[key] for key in ours if key in theirs}
    for component in dict.fromkeys(key[0] for key in [*ours, *theirs]):
        wanted = [key for key in ours if key[0] == component and key not in theirs]
        spare = [key for key in theirs if key[0] == component and key not in estimates]
        if len(wanted) != len(spare):
            names = ", ".join(name for _, name in spare or wanted)
            raise SpecError(f"R's fit and ours have different {component} parameters: {names}")
        estimates |= {key: theirs[other] for key, other in zip(wanted, spare)}
    return {key: estimates[key] for key in ours}
