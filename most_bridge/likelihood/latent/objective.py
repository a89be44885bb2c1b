"""The Laplace likelihood as a function of working parameters."""

import copy
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.errors import refuse_past
from most_bridge.inference.optimise import Box
from most_bridge.likelihood.latent.dense import DenseProcess
from most_bridge.likelihood.latent.families import Family, Gaussian, NegativeBinomial
from most_bridge.likelihood.latent.glm import Predictor
from most_bridge.likelihood.latent.laplace import Evaluation, Laplace, Point
from most_bridge.likelihood.latent.markov import MarkovProcess
from most_bridge.likelihood.latent.process import NoProcess, Process
from most_bridge.structures.correlation import BoundCorrelation
from most_bridge.structures.random import BoundRandom

# A standard deviation of 200 on the link's scale has run away.
LARGEST_SCALE = 6.0
MOST_CROSS_PRODUCTS = 100_000_000


class LatentObjective:
    """The working parameters are the coefficients, the random effects' (outermost level first), the process's standard
    deviation, its correlation's, and the root of the dispersion.

    Standard deviations and that root are the sinh of theirs, so 0 is an ordinary point. `alpha` holds the negative
    binomial's dispersion.
    """

    def __init__(
        self,
        family: Family,
        predictor: Predictor,
        starts: Indices,
        random: Sequence[BoundRandom],
        first_rows: Sequence[Indices],
        correlation: BoundCorrelation | None,
        alpha: float | None = None,
    ) -> None:
        self.predictor, self.random, self.correlation, self.alpha = predictor, random, correlation, alpha
        # Checks and curvatures are wanted where a descent has just been.
        self.latest: tuple[Array, Evaluation] | None = None
        self.gaussian, rows = isinstance(family, Gaussian), len(family.y)
        self.has_dispersion = self.gaussian or isinstance(family, NegativeBinomial)
        self.origin = np.zeros(rows) if self.gaussian else predictor.origin
        self.constant = rows * np.log(predictor.unit)
        # A Gaussian outcome's scales count in its spread within series, which may be far below its whole spread.
        self.ratio, self.within = _within_series(predictor, starts) if self.gaussian else (1.0, None)
        self.unit = predictor.unit * self.ratio

        def scales(count: int) -> Box:
            limit = np.full(count, LARGEST_SCALE - np.log(self.ratio))
            return Box(-limit, limit)

        sizes = [len(level.column_names) for level in random]
        what = "The number of series times the square of their random effects"
        refuse_past(MOST_CROSS_PRODUCTS, len(starts) * sum(sizes) ** 2, what, "Use a nested level instead.")
        self.effect_spans = [slice(sum(sizes[at + 1 :]), sum(sizes[at:])) for at in range(len(sizes))]
        columns = np.concatenate([np.empty((0, rows)), *(level.columns.T for level in reversed(random))])
        process: Process = NoProcess()
        if correlation is not None:
            process = MarkovProcess(correlation) if correlation.markov else DenseProcess(correlation)
        standard = Gaussian(predictor.residuals) if self.gaussian else family
        self.laplace = Laplace(standard, process, columns, starts, list(zip(sizes, first_rows))[::-1])

        boxes = [Box.unbounded(len(predictor.columns)), *(scales(len(level.names)) for level in random)]
        boxes += [scales(0), scales(0)] if correlation is None else [scales(1), correlation.box]
        boxes.append(scales(int(self.has_dispersion and alpha is None)))
        spans = [slice(*ends) for ends in pairwise(accumulate((len(box.lower) for box in boxes), initial=0))]
        self.fixed, *self.random_spans, self.sd_span, self.correlation_span, self.dispersion_span = spans
        self.box, self.size = Box.join(*boxes), spans[-1].stop
        self.signed = np.ones(self.size, dtype=bool)  # the coordinates that are the asinh of a scale
        self.signed[self.fixed] = self.signed[self.correlation_span] = False
        self.vanishing = self.signed.copy()  # those of them that are 0 on a boundary
        for level, span in zip(random, self.random_spans):
            self.vanishing[span] = level.diagonal

    def point(self, x: Array) -> tuple[Point, Array]:
        """With the Jacobian of the correlation's values."""
        factor = np.zeros((len(self.laplace.columns),) * 2)
        for level, span, own in zip(self.random, self.random_spans, self.effect_spans):
            factor[own, own] = level.factor(x[span]) * self.ratio
        values, jacobian = None, np.empty((0, 0))
        if self.correlation is not None:
            values, jacobian = self.correlation.expand(x[self.correlation_span])
        sd, root = np.sinh(x[self.sd_span]) * self.ratio, np.sinh(x[self.dispersion_span]) * self.ratio
        mean = self.predictor.saturated(self.origin + x[self.fixed] @ self.predictor.columns)
        return Point(mean, factor, float(sd @ sd), values, self.alpha or float(root @ root)), jacobian

    def at_rest(self, rests: bool = True) -> "LatentObjective":
        """A copy that starts every evaluation from the last mode, so that no result depends on the calls before it.

        Threads may share it. With `False`, a copy for one search, which again starts from wherever it has just been.
        """
        other, laplace = copy.copy(self), copy.copy(self.laplace)
        other.laplace, other.latest, laplace.rests = laplace, None, rests
        return other

    def evaluate(self, x: Array, point: Point | None = None) -> Evaluation:
        """`point` is that of `x`, if it is at hand."""
        if self.latest is not None and np.array_equal(self.latest[0], x):
            return self.latest[1]
        with np.errstate(all="ignore"):
            found = self.laplace.evaluate(point or self.point(x)[0])
        self.latest = None if self.laplace.rests else (x.copy(), found)
        return found

    def __call__(self, x: Array) -> tuple[float, Array]:
        gradient = np.zeros(self.size)
        point, jacobian = self.point(x)
        try:
            result = self.evaluate(x, point)
        except np.linalg.LinAlgError:
            return np.inf, gradient
        gradient[self.fixed] = self.predictor.columns @ result.by_mean
        for level, span, own in zip(self.random, self.random_spans, self.effect_spans):
            gradient[span] = level.gradient(x[span], result.by_factor[own, own] * self.ratio)
        gradient[self.sd_span] = result.by_variance * self.ratio**2 * np.sinh(2 * x[self.sd_span])
        gradient[self.correlation_span] = result.by_correlation @ jacobian
        gradient[self.dispersion_span] = result.by_dispersion * self.ratio**2 * np.sinh(2 * x[self.dispersion_span])
        return result.value + self.constant, gradient

    def coefficients(self, x: Array) -> Array:
        return self.predictor.coefficients(x[self.fixed])

    def dispersion(self, x: Array) -> Array:
        """The negative binomial's 1 / theta or the Gaussian's residual variance, as one number or none."""
        return np.array([self.alpha]) if self.alpha else (np.sinh(x[self.dispersion_span]) * self.unit) ** 2

    def natural(self, x: Array) -> Array:
        """The reported parameters: random effects, the process's standard deviation, correlation, theta or sigma."""
        unit = self.unit
        parts = [level.natural(x[span], unit) for level, span in zip(self.random, self.random_spans)]
        if self.correlation is not None:
            parts += [np.abs(np.sinh(x[self.sd_span])) * unit, self.correlation.natural(x[self.correlation_span])]
        with np.errstate(divide="ignore"):
            return np.concatenate([*parts, self.dispersion(x) ** (0.5 if self.gaussian else -1.0)])

    def working(self, coefficients: Array, natural: Array) -> Array:
        """The inverse of `coefficients` and `natural`."""
        x, unit = np.zeros(self.size), self.unit
        x[self.fixed] = self.predictor.working(coefficients)
        for level, span in zip(self.random, self.random_spans):
            x[span], natural = level.working(natural[: len(level.names)], unit), natural[len(level.names) :]
        if self.correlation is not None:
            x[self.sd_span] = np.arcsinh(natural[0] / unit)
            x[self.correlation_span] = self.correlation.working(natural[1 : 1 + len(self.correlation.names)])
        if self.has_dispersion:
            x[self.dispersion_span] = np.arcsinh(natural[-1] / unit if self.gaussian else natural[-1] ** -0.5)
        return x


def _within_series(predictor: Predictor, starts: Indices) -> tuple[float, Array | None]:
    """The residual spread between neighbouring rows and, if that is small, the coefficients that give it."""
    steps = np.delete(np.diff([*predictor.columns, predictor.residuals]), starts[1:] - 1, axis=1)
    if steps.shape[1] <= 2 * len(steps):
        return 1.0, None
    gram = steps @ steps.T
    x = np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1], rcond=1e-10)[0]
    spread = float(np.sqrt(np.mean((steps[-1] - x @ steps[:-1]) ** 2)))
    return (max(spread, 1e-6), x) if spread < 0.3 else (1.0, None)
