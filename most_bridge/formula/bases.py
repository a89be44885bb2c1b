"""R's functions that expand a number into several columns. What they learn from the data is frozen at the fit."""

import numpy as np

from most_bridge.formula.arithmetic import observed
from most_bridge.formula.contrasts import orthogonal_polynomials
from most_bridge.formula.factor import Factor
from most_bridge.formula.splines import b_splines, natural_splines, restricted_cubic_knots, restricted_cubic_splines
from most_bridge.formula.values import Argument, Basis, Site, Value, flag, function

MAX_DEGREE = 50


def _numbered(matrix: np.ndarray) -> Basis:
    return Basis(matrix, tuple(map(str, range(1, matrix.shape[1] + 1))))


def _degree(site: Site, degree: Argument | None, default: int) -> int:
    value = default if degree is None else degree.whole(1)
    if value > MAX_DEGREE:
        site.fail(f"the degree is past the limit of {MAX_DEGREE}")
    return value


@function("scale", "x center? scale?")
def _scale(site: Site, x: Argument, center: Argument | None, scale: Argument | None) -> Value:
    numbers = x.numbers()

    def is_number(option: Argument | None) -> bool:
        return option is not None and not isinstance(option.value, Factor)

    def learn() -> tuple[float, float]:
        known = observed(site, numbers)
        shift = center.number() if center and is_number(center) else known.mean() if flag(center, True) else 0.0
        if scale and is_number(scale):
            return shift, scale.number()
        if not flag(scale, True):
            return shift, 1.0
        if np.ptp(known) == 0 and center is None:
            site.fail(f"{x.source.text} is constant, so it cannot be scaled")
        return shift, np.sqrt(np.sum((known - shift) ** 2) / max(len(known) - 1, 1))

    shift, spread = site.freeze(learn)
    return Basis(((numbers - shift) / spread)[:, None], ("",))


@function("poly", "x degree? raw? simple?")
def _poly(site: Site, x: Argument, degree: Argument | None, raw: Argument | None, simple: Argument | None) -> Value:
    numbers, top = x.numbers(), _degree(site, degree, 1)
    site.refuse_large(len(numbers), top)
    if flag(raw):
        return _numbered(numbers[:, None] ** np.arange(1, top + 1))

    def learn() -> tuple[float, float, np.ndarray]:
        known = observed(site, numbers)
        distinct = len(np.unique(known))
        if distinct <= top:
            site.fail(f"the degree must be less than the number of distinct values, {distinct}")
        centre, width = known.mean(), np.ptp(known)
        return centre, width, orthogonal_polynomials((known - centre) / width, top)[1]

    centre, width, recurrence = site.freeze(learn)
    scaled = (numbers - centre) / width
    rows = np.full((top + 1, len(numbers)), 1 / recurrence[0, 0])
    for k in range(1, top + 1):
        rows[k] = (scaled * rows[k - 1] - recurrence[k, :k] @ rows[:k]) / recurrence[k, k]
    return _numbered(rows[1:].T)


def _spline_knots(
    site: Site, x: np.ndarray, df: Argument | None, given: Argument | None, boundary: Argument | None, used_df: int
) -> np.ndarray:
    """Both boundary knots and those between. `used_df` is the number of columns with none between."""
    known = observed(site, x)
    ends = np.array([known.min(), known.max()]) if boundary is None else np.sort(boundary.finite())
    if len(ends) != 2 or ends[0] == ends[1]:
        site.fail("two different boundary knots are needed, so the column must vary")
    count = len(given.finite()) if given else max(df.whole(1) - used_df, 0) if df else 0
    site.refuse_large(len(x), count + used_df)
    if given:
        inner = np.sort(given.finite())
        if inner[0] < ends[0] or inner[-1] > ends[1]:
            site.fail(f"the knots must lie between the boundary knots, {ends[0]:g} and {ends[1]:g}")
    else:
        known = known[(known >= ends[0]) & (known <= ends[1])]
        inner = np.quantile(observed(site, known), np.arange(1, count + 1) / (count + 1))
        # Ties can put a quantile on a boundary. R moves it an eighth of the way to the next knot.
        for end in ends:
            others = inner[inner != end]
            if count and not len(others):
                site.fail("so many values are tied that every knot falls on a boundary. Give the knots")
            if len(others) < count:
                inner[inner == end] += (others[np.abs(others - end).argmin()] - end) / 8
    return np.concatenate([ends[:1], inner, ends[1:]])


@function("bs", "x df? knots? degree? intercept? Boundary.knots?")
def _bs(site: Site, x: Argument, df: Argument | None, knots: Argument | None, *options: Argument | None) -> Value:
    numbers, degree, intercept = x.numbers(), _degree(site, options[0], 3), flag(options[1])
    placed = site.freeze(lambda: _spline_knots(site, numbers, df, knots, options[2], degree + intercept))
    return _numbered(b_splines(numbers, placed, degree)[:, 0 if intercept else 1 :])


@function("ns", "x df? knots? intercept? Boundary.knots?")
def _ns(site: Site, x: Argument, df: Argument | None, knots: Argument | None, *options: Argument | None) -> Value:
    numbers, intercept = x.numbers(), flag(options[0])
    placed = site.freeze(lambda: _spline_knots(site, numbers, df, knots, options[1], 1 + intercept))
    return _numbered(natural_splines(numbers, placed, intercept))


@function("rcs", "x parms?")
def _rcs(site: Site, x: Argument, parameters: Argument | None) -> Value:
    numbers = x.numbers()

    def learn() -> np.ndarray:
        if parameters is not None and len(parameters.finite()) > 1:
            knots = np.unique(parameters.finite())
        else:
            count = 5 if parameters is None else parameters.whole(3)
            site.refuse_large(len(numbers), count)
            knots = restricted_cubic_knots(observed(site, numbers), count)
        if len(knots) < 3:
            site.fail("there are fewer than 3 distinct knots. Give the knots, or use a factor or a polynomial")
        return knots

    knots = site.freeze(learn)
    site.refuse_large(len(numbers), len(knots))
    name = next(iter(x.source.variables), "")
    return Basis(restricted_cubic_splines(numbers, knots), tuple(name + "'" * k for k in range(len(knots) - 1)))
