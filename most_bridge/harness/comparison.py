"""The one comparison between a native record and R's, live or stored."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from most_bridge.errors import MostBridgeError
from most_bridge.harness.check import Check, Comparison, Verdict
from most_bridge.harness.record import Estimate, Key, Record, Reference, label
from most_bridge.structures.parameters import IDENTITY, Link

Likelihood = Callable[[list[float]], float]  # of the parameters, in the order of the native record

# A standard error this large on a log or logit scale gives an interval that is the whole range.
UNINFORMATIVE = 20.0
# In standard errors. Unless parameters are highly correlated, a step this short changes the log-likelihood by 5e-9.
SAME_POINT = 1e-4
# In R's records only: a summary of the fitted covariance, which R's own fit and its optimum must share.
COVARIANCE = "fitted covariance"
# In R's records only: extras that start so are the maxima that other R functions reach.
SECOND_FIT = "log-likelihood of "


@dataclass(frozen=True)
class Tolerances:
    """docs/validation.md gives the reason for each."""

    design: float = 1e-9  # of a column's root mean square
    loglik: float = 1e-8  # relative
    loglik_floor: float = 1e-7  # absolute, for a log-likelihood that happens to be near 0
    estimate: float = 1e-3  # standard errors
    interval: float = 1e-3  # relative, for standard errors, half-widths and extras
    stopped: float = 1e-4  # R's own fit is compared with ours only if it ends this close in log-likelihood

    def at(self, loglik: float) -> float:
        return max(self.loglik * abs(loglik), self.loglik_floor)


def compare(ours: Record, reference: Reference, loglik_at: Likelihood, tolerances: Tolerances | None = None) -> Check:
    """Compare layer by layer. `loglik_at` is the native log-likelihood at parameters that R found."""
    tolerances = tolerances or Tolerances()
    found = [*_rows(ours, reference.optimum), *_design(ours, reference.optimum, tolerances)]
    if ours.estimates.keys() == reference.optimum.estimates.keys():
        optimum = list(_optimum(ours, reference, tolerances))
        found += _likelihood(ours, reference, loglik_at, tolerances, _is_our_point(ours, optimum))
        found += optimum
        found += _intervals(ours, reference.optimum, tolerances) if ours.converged else []

    own, undetermined = reference.fit, [key for key, reason in ours.reasons.items() if reason == "unidentified"]
    short = own is not None and _gap(reference) > max(tolerances.stopped, tolerances.at(ours.loglik or 0))
    agrees = _all_ok(found)
    if own is not None and not short and agrees:
        # As high as ours, R's own fit is either ours or a twin of it, such as -phi when every lag is even.
        rows = dict(_own_fit(ours, own, reference.optimum, tolerances))
        far = {key: row for key, row in rows.items() if not row.difference <= tolerances.estimate}
        twins = [key for key, row in far.items() if not row.ok and key[0] not in ("fixed", COVARIANCE)]
        undetermined += twins
        # Further from ours than the tolerance, but no further than its small loss in likelihood explains.
        short = any(row.ok for row in far.values())
        kept = [row for key, row in rows.items() if key not in twins]
        if not (short or undetermined):
            kept = [Comparison(*row[:5], tolerances.estimate, row.unit) for row in kept]
        found += kept
        agrees = _all_ok(kept)

    if not agrees:
        verdict = Verdict.MISMATCH
    elif reference.error is not None:
        verdict = Verdict.R_FAILED
    elif short:
        verdict = Verdict.R_STOPPED_SHORT
    else:
        verdict = Verdict.UNIDENTIFIED if undetermined else Verdict.MATCH
    boundary = [key for key, reason in ours.reasons.items() if reason == "boundary"]
    named = {"Not determined by the data": undetermined, "On a boundary, so compared by likelihood": boundary}
    notes = [f"{what}: {', '.join(name for _, name in keys)}." for what, keys in named.items() if keys]
    return Check(verdict, tuple(found), ours, reference, (*notes, *reference.notes))


def _all_ok(comparisons: list[Comparison]) -> bool:
    return all([each.difference <= each.tolerance for each in comparisons])


def _gap(reference: Reference) -> float:
    if reference.fit is None or reference.fit.loglik is None or reference.optimum.loglik is None:
        return 0.0
    return reference.optimum.loglik - reference.fit.loglik


def _same(layer: str, quantity: str, python: float, r: float) -> Comparison:
    return Comparison(layer, quantity, float(python), float(r), abs(python - r), 0.0)


def _apart(python: float, r: float, scale: float) -> float:
    if python == r or (math.isnan(python) and math.isnan(r)):
        return 0.0
    return abs(python - r) / scale if scale > 0 else math.inf


def _rows(ours: Record, theirs: Record) -> Iterator[Comparison]:
    yield _same("rows", "number of rows used", ours.rows, theirs.rows)
    if ours.rows == theirs.rows and ours.rows_hash != theirs.rows_hash:
        yield Comparison("rows", "the rows used are different ones", ours.rows, theirs.rows, math.inf, 0.0)


def _design(ours: Record, theirs: Record, tolerances: Tolerances) -> Iterator[Comparison]:
    for name in ours.design | theirs.design:
        if name not in ours.design or name not in theirs.design:
            yield _same("design matrix", f"columns named {name}", name in ours.design, name in theirs.design)
            continue
        (python, mean), (size, their_mean) = ours.design[name], theirs.design[name]
        r, apart, other = size, _apart(python, size, size), _apart(mean, their_mean, size)
        if other > apart or math.isnan(other):
            python, r, apart = mean, their_mean, other
        yield Comparison("design matrix", f"checksum of {name}", python, r, apart, tolerances.design, "relative")
    for key in sorted(ours.estimates.keys() ^ theirs.estimates.keys()):
        layer = "design matrix" if key[0] == "fixed" else "likelihood"
        yield _same(layer, f"parameters named {label(key)}", key in ours.estimates, key in theirs.estimates)


def _likelihood(
    ours: Record, reference: Reference, loglik_at: Likelihood, tolerances: Tolerances, is_our_point: bool
) -> Iterator[Comparison]:
    def row(where: str, python: float, r: float) -> Comparison:
        return Comparison(
            "likelihood", f"log-likelihood {where}", python, r, abs(python - r), tolerances.at(r), "in all"
        )

    if ours.loglik is None:
        return
    if reference.at_ours is not None:
        yield row("at our estimates", ours.loglik, reference.at_ours)
    points = {
        where: (record, record.loglik)
        for where, record in (("at R's optimum", reference.optimum), ("at R's own fit", reference.fit))
        if record is not None and record.loglik is not None and record.estimates.keys() >= ours.estimates.keys()
    }
    for where, (record, loglik) in points.items():
        # The fit has evaluated its own point already. `loglik_at` is still put to the test, at R's own fit.
        known = row(where, ours.loglik, loglik)
        if is_our_point and where == "at R's optimum" and len(points) == 2 and known.ok:
            yield known
            continue
        try:
            value = loglik_at([record.estimates[key].value for key in ours.estimates])
        except MostBridgeError:
            value = math.nan
        yield row(where, value, loglik)


def _is_our_point(ours: Record, optimum: list[Comparison]) -> bool:
    """Whether every parameter of R's optimum was compared with ours, and is the same."""
    return sum(row.unit == "SE" and row.difference <= SAME_POINT for row in optimum) == len(ours.estimates)


def _optimum(ours: Record, reference: Reference, tolerances: Tolerances) -> Iterator[Comparison]:
    if not ours.converged:
        yield _same("optimum", "converged", False, True)
    logliks = [record.loglik for record in (reference.optimum, reference.fit) if record and record.loglik is not None]
    if ours.loglik is not None and logliks:
        # An estimate that is just within tolerance costs half its square in log-likelihood.
        allowed = tolerances.at(ours.loglik) + tolerances.estimate**2
        highest = max(logliks)
        quantity = "highest log-likelihood"
        yield Comparison("optimum", quantity, ours.loglik, highest, abs(highest - ours.loglik), allowed, "in all")
        for name, value in reference.optimum.extras.items():
            # Like R's own fit, it may stop short, but must not end higher.
            if name.startswith(SECOND_FIT):
                yield Comparison("optimum", name, ours.loglik, value, max(value - ours.loglik, 0), allowed, "in all")
    for key, mine in ours.estimates.items():
        theirs, reason = reference.optimum.estimates[key], ours.reasons.get(key)
        if reason == "held":
            apart = _apart(mine.value, theirs.value, max(abs(theirs.value), 1e-3))
            yield Comparison("optimum", f"{label(key)} (held)", mine.value, theirs.value, apart, 1e-8, "relative")
        elif reason is None and (se := _known(theirs.se, mine.se)) is not None:
            apart = _apart(mine.value, theirs.value, se)
            yield Comparison("optimum", label(key), mine.value, theirs.value, apart, tolerances.estimate, "SE")
        elif reason is None and ours.converged:
            apart = _apart(mine.value, theirs.value, abs(theirs.value))
            yield Comparison("optimum", label(key), mine.value, theirs.value, apart, tolerances.interval, "relative")


def _own_fit(ours: Record, own: Record, optimum: Record, tolerances: Tolerances) -> Iterator[tuple[Key, Comparison]]:
    # Twice the distance that a quadratic likelihood allows a fit which stopped this little short.
    allowed = 2 * math.sqrt(2 * max(tolerances.stopped, tolerances.at(ours.loglik or 0)))
    for key, mine in ours.estimates.items():
        if key in own.estimates and _informative(mine, ours.links.get(key, IDENTITY)):
            value = own.estimates[key].value
            apart = _apart(mine.value, value, mine.se)
            yield key, Comparison("optimum", f"{label(key)}, in R's own fit", mine.value, value, apart, allowed, "SE")
    if COVARIANCE in own.extras and COVARIANCE in optimum.extras:
        at_ours, at_own = optimum.extras[COVARIANCE], own.extras[COVARIANCE]
        apart = _apart(at_ours, at_own, at_own)
        yield (COVARIANCE, ""), Comparison("optimum", COVARIANCE, at_ours, at_own, apart, allowed, "relative")


def _intervals(ours: Record, theirs: Record, tolerances: Tolerances) -> Iterator[Comparison]:
    def row(quantity: str, python: float, r: float, apart: float) -> Comparison:
        return Comparison("intervals", quantity, python, r, apart, tolerances.interval, "relative")

    # Which parameters a ridge involves is a matter of thresholds, so it is enough that R finds it too.
    confounded = {key for key, reason in ours.reasons.items() if reason == "unidentified"}
    if any(_known(theirs.estimates[key].se) is None for key in confounded):
        ours = replace(ours, estimates={key: each for key, each in ours.estimates.items() if key not in confounded})
    for key, mine in ours.estimates.items():
        other, link = theirs.estimates[key], ours.links.get(key, IDENTITY)
        if not (_informative(mine, link) or _informative(other, link)):
            continue
        if key in ours.reasons and other.se > UNINFORMATIVE * abs(other.value) > 0:
            continue
        name = label(key)
        yield row(f"standard error of {name}", mine.se, other.se, _apart(mine.se, other.se, other.se))
        for side, python, r in (("lower", mine.lower, other.lower), ("upper", mine.upper, other.upper)):
            # A limit within rounding of the end of its range has no accurate half-width.
            apart = 0.0
            if not math.isclose(python, r, rel_tol=1e-13):
                width = _half_width(link, other.value, r)
                apart = _apart(_half_width(link, mine.value, python), width, abs(width))
            yield row(f"{side} limit of {name}", python, r, apart)
    for name in ours.extras | theirs.extras:
        if name != COVARIANCE and not name.startswith(SECOND_FIT):
            python, r = ours.extras.get(name, math.nan), theirs.extras.get(name, math.nan)
            yield row(name, python, r, _apart(python, r, abs(r)))


def _half_width(link: Link, value: float, limit: float) -> float:
    if link is IDENTITY:
        return limit - value
    with np.errstate(all="ignore"):
        return float(link(limit) - link(value))


def _known(*errors: float) -> float | None:
    for se in errors:
        if 0 < se < math.inf:
            return se
    return None


def _informative(estimate: Estimate, link: Link) -> bool:
    if not 0 < estimate.se < math.inf:
        return False
    return link is IDENTITY or link == IDENTITY or estimate.se < UNINFORMATIVE * link.slope(estimate.value)
