"""Least-squares means and their contrasts."""

import math
from itertools import combinations as pairs_of
from typing import Any

import numpy as np
import pandas as pd

from most_bridge.arrays import Array
from most_bridge.errors import SpecError, refuse_past, require_choice
from most_bridge.formula.factor import label
from most_bridge.inference.hypotheses import Tests, combinations, t_table
from most_bridge.inference.multiplicity import ADJUSTMENTS, adjusted
from most_bridge.models.fit import check_level
from most_bridge.models.linear.grid import ReferenceGrid, level_position

MOST_COMPARISONS = 5_000
FAMILIES = ("pairwise", "revpairwise", "trt.vs.ctrl", "consec")


class MarginalMeans:
    """The result of `fit.emmeans`. Means of a transformed outcome are on the scale of the model."""

    def __init__(self, grid: ReferenceGrid, coefficients: Array, tests: Tests) -> None:
        if not grid.rows.any(axis=1).all():
            raise SpecError("The model fixes one of these means at 0, so it has no standard error. Change at.")
        self._grid, self._tests = grid, tests
        self._estimates = grid.rows @ coefficients + grid.offset

    @property
    def linfct(self) -> Array:
        """Each mean as a combination of the coefficients, for `fit.contrast` and `fit.anova`."""
        return self._grid.rows.copy()

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """One row for each mean, with its standard error, degrees of freedom and interval."""
        check_level(level)
        rows = self._grid.rows
        table = pd.DataFrame(t_table(self._estimates, self._tests.se(rows), self._tests.df(rows), level))
        return pd.concat([self._grid.cells, table.drop(columns=["statistic", "p_value"])], axis=1)

    def contrast(
        self,
        method: Any = "pairwise",
        ref: Any = None,
        adjust: str | None = None,
        level: float = 0.95,
        null: float = 0.0,
    ) -> pd.DataFrame:
        """Compare the means within each level of `by`.

        `method` is "pairwise", "revpairwise", "consec", "trt.vs.ctrl" (against the level `ref`, by default the first),
        or weights on the means, such as {"active - placebo": {"low": 0.5, "high": 0.5, "placebo": -1}}. `adjust` makes
        the p-values and intervals simultaneous within each level of `by`: by default "tukey" for all pairs, "mvt"
        (which is Dunnett's against a control) for the other families, and "none" for weights.
        """
        check_level(level)
        grid, tests = self._grid, self._tests
        weights, labels = self._weights(method, ref)
        family = method if isinstance(method, str) else ""
        adjust = ("tukey" if "pairwise" in family else "mvt" if family else "none") if adjust is None else adjust
        require_choice("adjust", adjust, ADJUSTMENTS)
        if adjust == "tukey" and "pairwise" not in family:
            raise SpecError('Tukey\'s adjustment is for all pairs. For other families use adjust="mvt".')
        root, parts = tests.transform @ tests.root, []
        for first in range(0, grid.count, grid.size):
            means = grid.rows[first : first + grid.size]
            rows = weights @ means
            # What cancels must not count as a coefficient that the contrast involves.
            rows[np.abs(rows) < 1e-12 * (np.abs(weights) @ np.abs(means))] = 0
            for empty in np.flatnonzero(~rows.any(axis=1)):
                raise SpecError(f"The model fixes the contrast {labels[empty]}, so it has no test. Change at or by.")
            estimates, se, df = weights @ self._estimates[first : first + grid.size], tests.se(rows), tests.df(rows)
            table = t_table(estimates, se, df, level, null)
            table["p_value"], multiple = adjusted(adjust, table["statistic"], df, rows @ root, grid.size, level)
            parts.append(table | {"lower": estimates - multiple * se, "upper": estimates + multiple * se})
        cells = grid.cells[grid.by].iloc[:: grid.size]
        results = {"contrast": labels * len(parts)} | {
            name: np.concatenate([each[name] for each in parts]) for name in table
        }
        results["adjust"] = [adjust if len(labels) > 1 else "none"] * len(results["contrast"])
        return pd.concat(
            [cells.loc[cells.index.repeat(len(labels))].reset_index(drop=True), pd.DataFrame(results)], axis=1
        )

    def _weights(self, method: Any, ref: Any) -> tuple[Array, list[Any]]:
        grid = self._grid
        cells = zip(*(grid.cells[name].iloc[: grid.size] for name in grid.specs))
        names = [" ".join(map(label, cell)) for cell in cells] or ["overall"]
        if ref is not None and not (isinstance(method, str) and method == "trt.vs.ctrl"):
            raise SpecError('ref applies only to "trt.vs.ctrl".')
        if not isinstance(method, str):
            return combinations(method, names, "method")
        require_choice("method", method, FAMILIES)
        if len(names) < 2:
            raise SpecError("There is only one mean to compare. Name a factor in specs, or give several values in at.")
        count = math.comb(len(names), 2) if "pairwise" in method else len(names) - 1
        refuse_past(MOST_COMPARISONS, count, "The number of comparisons", "Move a column from specs to by.")
        if method == "trt.vs.ctrl":
            control = 0 if ref is None else level_position(ref, names, " ".join(grid.specs))
            pairs = [(other, control) for other in range(len(names)) if other != control]
        elif method == "consec":
            pairs = [(at + 1, at) for at in range(count)]
        else:
            pairs = list(pairs_of(range(len(names)), 2))
            pairs = pairs if method == "pairwise" else sorted((second, first) for first, second in pairs)
        weights = np.zeros((count, len(names)))
        weights[np.arange(count)[:, None], pairs] = [1, -1]
        return weights, [f"{names[first]} - {names[second]}" for first, second in pairs]

    def __repr__(self) -> str:
        return self.tidy().to_string(index=False, max_rows=100)

    def _repr_html_(self) -> str:
        return self.tidy().to_html(index=False, max_rows=100, border=0)
