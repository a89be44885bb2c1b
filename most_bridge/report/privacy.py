"""Keeping subjects' identifiers out of a report. They can reach it in parameters' names, notes, calls and errors."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from most_bridge.formula import Factor, Formula, Frame, parse_expression
from most_bridge.harness.ranked_names import INTERCEPT, has_many_intercepts
from most_bridge.structures.base import Structure

MASK = "•••"

_ID_NAMES = r"(?:\w+[._])?(?:id|subj|subject|u?subjid|patient|patid|participant)"
_VALUES = r"""(?:c\([^)]*\)|"[^"]*"|'[^']*'|\d[\d.:L]*)"""
_is_named_like_an_id = re.compile(_ID_NAMES, re.IGNORECASE).fullmatch
_is_number = re.compile(r"[-+\d.e]+").fullmatch
_continues = re.compile(r"\w|\.\d").match
# The errors that name a subject, for a model that has no fit to read the identifiers from.
_IN_ERRORS = re.compile(
    r"(?:(?:^|(?<=[.:] ))\S+ |\bbut \S+ |\bfor subject )"
    r"(.{1,80}?)(?= has two rows| leaves an absorbing| has no baseline| has [-\d]|\. Fill it in)"
)


class Mask:
    """Called with text, it hides the identifiers of some fits' subjects.

    A distinctive one is hidden wherever it stands. One such as 3 or A is hidden in quotes and after its column's name.
    """

    def __init__(self, *fits: Any) -> None:
        self.labels: set[str] = set()
        columns, by_subject = {"subject", "Subject"}, False
        for fit in fits:
            found = identifier_columns(fit)
            columns.update(found)
            self.labels.update(label for column in found.values() for label in column.levels if label)
            by_subject |= any(name in found for name in _groups(getattr(fit.spec, "weights", None)))
        self.lengths = sorted(set(map(len, self.labels)), reverse=True)
        names = "|".join(map(re.escape, sorted(columns, key=len, reverse=True)))
        # The parameters of a variance function are named by their strata alone.
        strata = r"|\[|(?:variance: |(?:[:,]|values of) (?=\S+(?:,|\.$| fit )))(?:[A-Z]\.)?" * by_subject
        cue, quote = rf"(?<!\w)(?:{names})[`)]* ?{strata}", r"""|(?<!\w)['"](?=[^'"~]+['"])"""
        # In a call, a quoted 5 is a state or a level, unless the strata are subjects.
        self.cue, self.cue_in_calls = re.compile(cue + quote), re.compile(cue + quote * by_subject)
        self.chosen = re.compile(rf"(?<!\w)((?:{names}|(?i:{_ID_NAMES}))`? (?:[=!]=|%in%) ){_VALUES}")
        self.hides_outcomes = any(map(has_many_intercepts, fits))

    def __call__(self, text: object, is_call: bool = False) -> str:
        text = self.chosen.sub(rf"\1{MASK}", str(text))
        if self.hides_outcomes:
            text = re.sub(rf"\b{INTERCEPT}[^\s,;:]*[^\s,;:.]", INTERCEPT + MASK, text)
        if not self.labels:
            return text
        cued = {cue.end() for cue in (self.cue_in_calls if is_call else self.cue).finditer(text)}
        words = {word.start() for word in re.finditer(r"(?<!\w)(?<!\d\.)\S", text)}
        parts, done = [], 0
        for start in sorted(cued | words):
            for length in self.lengths if start >= done else ():
                label = text[start : start + length]
                is_whole = label in self.labels and not _continues(text, start + length)
                if is_whole and (start in cued or len(label) >= (5 if _is_number(label) else 3)):
                    parts += [text[done:start], MASK]
                    done = start + len(label)
                    break
        return "".join([*parts, text[done:]])

    def message(self, text: object) -> str:
        """For an error, which may name a subject that no fit knows."""
        return self(_IN_ERRORS.sub(lambda found: found[0].removesuffix(found[1]) + MASK, str(text)))


def identifier_columns(fit: Any) -> dict[str, Factor]:
    """The columns that name subjects or clusters. A treatment within blocks, as in Block/Variety, is not one."""
    spec, frame = fit.spec, fit.frame
    names = [getattr(spec, role, None) for role in ("subject", "cluster")]
    names += [name for name in frame.names if _is_named_like_an_id(name) and name in spec.to_python()]
    for role in ("random", "correlation"):
        nested = [name for name in _groups(getattr(spec, role, None), frame) if name in frame]
        names += [name for name in nested if name == nested[0] or _lies_within(frame, name, nested[0])]
    return {name: frame.factor(name) for name in dict.fromkeys(names) if isinstance(name, str) and name in frame}


def _groups(value: Any, frame: Frame | None = None) -> Iterator[str]:
    """The grouping columns of an argument, outermost first."""
    if isinstance(value, Mapping):
        for group in value:
            yield from [group] if frame is not None and group in frame else parse_expression(group).variables
    elif isinstance(value, Structure):
        for argument in value.arguments().values():
            for part in argument if isinstance(argument, list | tuple) else [argument]:
                yield from () if isinstance(part, Mapping) else _groups(part)
    elif isinstance(value, str) and "~" in value and "|" in value:
        for group in Formula.parse(value).groups:
            yield from group.variables


def _lies_within(frame: Frame, inner: str, outer: str) -> bool:
    """Whether the inner labels are mostly peculiar to one outer group, as opposed to shared by them all."""
    own, around = frame.factor(inner), frame.factor(outer)
    pairs = np.unique(own.codes.astype(np.int64) * (len(around.levels) + 1) + around.codes)
    return len(pairs) < 2 * len(own.levels)
