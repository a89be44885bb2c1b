"""R's functions that make and change factors."""

import itertools
import math
from typing import Any

import numpy as np

from most_bridge.errors import refuse_past
from most_bridge.formula.arithmetic import Dots, observed
from most_bridge.formula.contrasts import make_contrast
from most_bridge.formula.factor import Factor, list_levels
from most_bridge.formula.values import MAX_COLUMNS, Argument, Site, Value, flag, function


@function("factor as.factor ordered as.ordered", "x levels? labels? ordered?", takes_any_text=True)
def _factor(site: Site, x: Argument, levels: Argument | None, labels: Argument | None, order: Argument | None) -> Value:
    factor = x.factor()
    ordered = flag(order, factor.ordered or site.name.endswith("ordered"))
    if levels is None:
        factor = site.freeze_levels(factor.declared(ordered))
    else:
        wanted = levels.labels()
        if len(set(wanted)) < len(wanted):
            site.fail("a level is repeated")
        codes = factor.codes_in(wanted)
        left_out = factor.codes[(codes < 0) & (factor.codes >= 0)]
        if len(left_out):
            site.fail(f"the value {factor.levels[left_out[0]]!r} is not among the levels. List it, or drop its rows")
        factor = Factor(codes, wanted, ordered)
    if labels is None:
        return factor
    names = labels.labels()
    if len(names) == 1 < len(factor.levels):
        names = [f"{names[0]}{at + 1}" for at in range(len(factor.levels))]
    return _relabelled(site, factor, names)


def _relabelled(site: Site, factor: Factor, names: list[str]) -> Factor:
    """Levels that are given one label merge."""
    if len(names) != len(factor.values):
        site.fail(f"there are {len(names)} labels for {len(factor.values)} levels")
    merged = tuple(dict.fromkeys(names))
    return Factor(Factor(factor.codes, names).codes_in(merged), merged, factor.ordered)


@function("as.character", "x", takes_any_text=True)
def _as_character(site: Site, x: Argument) -> Value:
    factor = x.factor()
    return Factor.from_text(factor.codes, factor.levels)


@function("droplevels", "x")
def _droplevels(site: Site, x: Argument) -> Value:
    return site.freeze_levels(x.factor().drop_unused())


@function("relevel", "x ref")
def _relevel(site: Site, x: Argument, reference: Argument) -> Value:
    if not isinstance(x.value, Factor) or x.value.ordered:
        site.fail(f"an unordered factor is needed. Write factor({x.source.text}, ordered = FALSE)")
    factor = site.freeze_levels(x.value)
    levels = factor.levels
    if isinstance(reference.value, Factor):
        first = levels.index(reference.word()) if reference.word() in levels else len(levels)
    else:
        first = reference.whole(1) - 1
    if first >= len(levels):
        site.fail(f"the reference must be one of the levels {list_levels(levels)}, in quotes, or its position")
    return factor.keep_levels(np.array([first, *range(first), *range(first + 1, len(levels))]))


@function("C", "object contr? how.many? base?")
def _with_contrast(
    site: Site, x: Argument, given: Argument | None, count: Argument | None, base: Argument | None
) -> Value:
    if not isinstance(x.value, Factor):
        site.fail(f"a factor is needed. Write factor({x.source.text})")
    factor = site.freeze_levels(x.value.declared(x.value.ordered))
    site.refuse_large(len(factor.values), len(factor.values) - 1)
    choice: Any = None if given is None else given.word() if isinstance(given.value, Factor) else given.value
    if base is not None:
        is_treatment = choice is None or (isinstance(choice, str) and choice.endswith("treatment"))
        if not is_treatment or base.whole(1) > len(factor.values):
            site.fail("base is the position of the reference level of treatment contrasts")
        others = [at for at in range(len(factor.values)) if at != base.whole(1) - 1]
        choice = (np.eye(len(factor.values))[:, others], tuple(factor.levels[at] for at in others))
    contrast = make_contrast(choice, factor, site.call.text)
    if count is not None:
        contrast = contrast.first(count.whole(1))
    factor = factor.with_codes(factor.codes)
    factor.contrast = contrast
    return factor


@function("interaction", "... drop? sep? lex.order?")
def _interaction(
    site: Site, parts: Dots, drop: Argument | None, sep: Argument | None, lexical: Argument | None
) -> Value:
    """Only the combinations that occur become levels, as in a model frame."""
    factors = [part.factor() for _, part in parts]
    cells = math.prod(max(len(factor.values), 1) for factor in factors)
    refuse_past(2**62, min(cells, 10**300), f"The number of cells of {site.call.text[:200]}", "Cross fewer factors.")
    codes = site.align(*(factor.codes for factor in factors))
    known = np.min(codes, axis=0) >= 0
    key = np.zeros(known.sum(), dtype=np.int64)
    for factor, column in list(zip(factors, codes))[:: 1 if flag(lexical) else -1]:
        key = key * len(factor.values) + column[known]
    _, firsts, inverse = np.unique(key, return_index=True, return_inverse=True)
    labels = [np.array(factor.levels, dtype=object)[column[known][firsts]] for factor, column in zip(factors, codes)]
    names = list(map(("." if sep is None else sep.word()).join, zip(*labels)))
    if len(set(names)) < len(names):
        site.fail("two combinations get the same label. Choose another sep")
    combined = np.full(len(known), -1)
    combined[known] = inverse
    return site.freeze_levels(Factor(combined, names))


@function("cut", "x breaks labels? include.lowest? right? dig.lab? ordered_result?")
def _cut(site: Site, x: Argument, breaks: Argument, labels: Argument | None, *options: Argument | None) -> Value:
    lowest, right, digits, ordered = flag(options[0]), flag(options[1], True), options[2], flag(options[3])
    numbers = x.numbers()
    edges = site.freeze(lambda: _edges(site, numbers, breaks))
    codes = np.searchsorted(edges, numbers, side="left" if right else "right") - 1
    if lowest:
        codes[numbers == edges[0 if right else -1]] = 0 if right else len(edges) - 2
    codes[codes == len(edges) - 1] = -1
    names = _interval_names(edges, right, lowest, 3 if digits is None else min(digits.whole(1), 17))
    factor = Factor(codes, names, ordered)
    if labels is None:
        return factor
    if isinstance(labels.value, Factor) and labels.value.kind == "logical" and not flag(labels):
        return factor.spread(np.arange(1, len(edges)))
    return _relabelled(site, factor, labels.labels())


def _edges(site: Site, numbers: np.ndarray, breaks: Argument) -> np.ndarray:
    edges = np.sort(breaks.numbers())
    count = breaks.whole(2) if len(edges) == 1 else len(edges) - 1
    refuse_past(MAX_COLUMNS, count, f"The number of intervals of {site.call.text}", "Use fewer breaks.")
    if len(edges) == 1:
        known = observed(site, numbers)
        edges = np.linspace(known.min(), known.max(), count + 1)
        edges[[0, -1]] += np.array([-1, 1]) * np.ptp(known) / 1000
    if len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        site.fail("the breaks must be distinct numbers, and the column must vary")
    return edges


def _interval_names(edges: np.ndarray, right: bool, lowest: bool, digits: int) -> list[str]:
    for precision in range(digits, 18):
        ends = [f"{edge + 0.0:.{precision}g}".replace("-inf", "-Inf").replace("inf", " Inf") for edge in edges]
        if len(set(ends)) == len(ends):
            break
    names = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in itertools.pairwise(ends)]
    if lowest:
        at = 0 if right else -1
        names[at] = f"[{names[at][1:-1]}]"
    return names
