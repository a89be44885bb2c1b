"""What every fitted model offers."""

import html
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, Self

import numpy as np
import pandas as pd

from most_bridge.arrays import Array, Indices, Mask
from most_bridge.errors import ConvergenceError, SpecError, require_choice, require_share
from most_bridge.formula import Formula, Frame, Name
from most_bridge.inference.optimise import Optimum
from most_bridge.inference.surface import Uncertainty
from most_bridge.models.cached import cached_series
from most_bridge.models.spec import Spec
from most_bridge.structures.parameters import IDENTITY, Link

Key = tuple[str, str]
_KEY_NAMES = ("component", "name")
_LIMITS = pd.Index(["lower", "estimate", "upper"])


@dataclass(frozen=True)
class Parameters:
    """The reported parameters other than the coefficients, on the natural scale."""

    keys: list[Key]
    values: Array
    links: list[Link]
    held: Mask


class Fit:
    """A fitted model.

    A subclass sets the attributes below and supplies the members under "Supplied by each model". Everything else is
    computed on first use, so a fit costs only what is asked of it.
    """

    spec: Spec
    frame: Frame  # the caller's columns, all rows
    rows: Indices  # the positions in `frame` of the rows used
    optimum: Optimum
    llf: float
    nobs: int
    n_parameters: int  # those estimated, as AIC counts them
    title: str
    sigma: float | None = None

    # Supplied by each model

    @property
    def params(self) -> pd.Series:
        """The coefficients."""
        raise NotImplementedError

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the coefficients."""
        raise NotImplementedError

    def loglik_at(self, estimates: pd.Series) -> float:
        """The log-likelihood at parameters given like `estimates`."""
        raise NotImplementedError

    @property
    def _others(self) -> Parameters:
        raise NotImplementedError

    @property
    def _others_uncertainty(self) -> Uncertainty:
        raise NotImplementedError

    def _profile(self, key: Key, quantile: float) -> tuple[float, float] | None:
        """Profile limits at this normal quantile, or None where the Wald limits stand."""
        raise NotImplementedError

    def _exact_limits(self, level: float) -> dict[Key, tuple[float, float]]:
        """Limits from an exact distribution, which replace the Wald limits."""
        return {}

    @property
    def _model_notes(self) -> list[str]:
        return []

    @property
    def _despite_unidentified(self) -> str:
        return "The other results stand."

    @property
    def _facts(self) -> dict[str, str]:
        """Further lines for the head of the summary, such as the number of subjects."""
        return {}

    @property
    def df(self) -> pd.Series:
        """The degrees of freedom of each coefficient's t test; infinite where the test is normal."""
        return pd.Series(np.inf, index=self.params.index)

    @cached_series
    def bse(self) -> pd.Series:
        """The standard errors of the coefficients."""
        return pd.Series(np.sqrt(np.diag(self.cov_params())), index=self.params.index)

    @property
    def _interval_se(self) -> Array:
        """The coefficients' standard errors as the intervals use them."""
        return self.bse.to_numpy()

    # Shared

    @property
    def converged(self) -> bool:
        return bool(self.optimum.converged)

    def require_convergence(self, remedy: str = "Simplify the model, or give other starting values.") -> Self:
        """Every fitting function ends here, so a fit that has not converged is only ever found on the error."""
        if not self.converged:
            raise ConvergenceError(f"{self.spec.model} did not converge: {self.optimum.message}. {remedy}", self)
        return self

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.llf

    @property
    def bic(self) -> float:
        return float(np.log(self.nobs) * self.n_parameters - 2 * self.llf)

    @property
    def tvalues(self) -> pd.Series:
        return pd.Series(self._statistics, index=self.params.index, copy=False)

    @property
    def pvalues(self) -> pd.Series:
        return pd.Series(self._p_values, index=self.params.index, copy=False)

    @property
    def _statistics(self) -> Array:
        with np.errstate(all="ignore"):
            return self.params.to_numpy() / self.bse.to_numpy()

    @property
    def _p_values(self) -> Array:
        from scipy.special import stdtr

        return 2 * stdtr(self.df.to_numpy(), -np.abs(self._statistics))

    @property
    def estimates(self) -> pd.Series:
        """Every reported parameter on its natural scale, indexed by component and name."""
        values = np.concatenate([self.params.to_numpy(), self._others.values])
        return pd.Series(values, index=self._index, name="estimate", copy=False)

    @property
    def _key_parts(self) -> tuple[list[str], list[str]]:
        others, fixed = self._others.keys, self.params.index.tolist()
        return ["fixed"] * len(fixed) + [key[0] for key in others], fixed + [key[1] for key in others]

    @cached_property
    def _index(self) -> pd.MultiIndex:
        return small_index(self._key_parts, _KEY_NAMES)

    @property
    def links(self) -> list[Link]:
        """For each of `estimates`, the scale on which its Wald interval is symmetric."""
        return [IDENTITY] * len(self.params) + self._others.links

    def _component(self, component: str) -> pd.Series:
        others = self._others
        chosen = {name: value for (part, name), value in zip(others.keys, others.values) if part == component}
        return pd.Series(chosen, dtype=float)

    @property
    def cor_params(self) -> pd.Series:
        return self._component("correlation")

    @property
    def var_params(self) -> pd.Series:
        return self._component("variance")

    @property
    def random_params(self) -> pd.Series:
        """The standard deviations and correlations of the random effects."""
        return self._component("random")

    @property
    def loading_params(self) -> pd.Series:
        return self._component("loading")

    def _keys_where(self, chosen: Mask) -> list[Key]:
        return [key for key, wanted in zip(self._others.keys, chosen) if wanted]

    @property
    def held(self) -> list[Key]:
        """The parameters that were held fixed."""
        return self._keys_where(self._others.held)

    @property
    def boundary(self) -> list[Key]:
        """The parameters that ended on the edge of their range."""
        return self._keys_where(self._others_uncertainty.boundary & ~self._others.held)

    @property
    def unidentified(self) -> list[Key]:
        """The parameters that the data do not determine."""
        return self._keys_where(self._others_uncertainty.unidentified & ~self._others.held)

    @property
    def notes(self) -> list[str]:
        """What a reader of the estimates must know: boundaries reached, rows dropped, a guard in use."""
        if not self.converged:
            return [f"NOT CONVERGED: {self.optimum.message}. These are not estimates.", *self._model_notes]
        notes = list(self._model_notes)
        if self.boundary:
            names = ", ".join(name for _, name in self.boundary)
            notes.append(f"On the boundary of the parameter space, with no Wald interval: {names}.")
        if self.unidentified:
            names = ", ".join(name for _, name in self.unidentified)
            notes.append(f"Not identified: other values of {names} fit equally well. {self._despite_unidentified}")
        return notes

    def intervals(self, level: float = 0.95, method: str = "wald", components: Any = None) -> pd.DataFrame:
        """Confidence intervals for every parameter, or for those of some `components`, such as "correlation".

        A parameter that is held or not identified has no limits, and one on a boundary has profile limits only.
        """
        from scipy.special import ndtri

        require_choice("method", method, ("wald", "profile"))
        limits, normal = self._wald_bounds(level), float(ndtri((1 + level) / 2))
        wanted = self._rows_of(components)
        if method == "profile":
            skipped = {*self.held, *self.unidentified}
            for position in np.flatnonzero(wanted):
                key = self._index[position]
                found = None if key in skipped and key[0] != "loading" else self._profile(key, normal)
                if found is not None:
                    limits[position, [0, 2]] = found
        table = pd.DataFrame(limits, index=self._index, columns=_LIMITS.copy(), copy=False)
        return table if components is None else table[wanted]

    def _wald_bounds(self, level: float) -> Array:
        """The lower limit, estimate and upper limit of every parameter."""
        from scipy.special import ndtri, stdtrit

        check_level(level)
        self.require_convergence()
        normal, others, params = float(ndtri((1 + level) / 2)), self._others, self.params.to_numpy()
        df = self.df.to_numpy().tolist()
        quantiles = {each: normal if each == np.inf else stdtrit(each, (1 + level) / 2) for each in set(df)}
        half = np.array([quantiles[each] for each in df]) * self._interval_se
        limits = np.empty((len(params) + len(others.keys), 3))
        limits[: len(params)] = np.column_stack([params - half, params, params + half])
        se = np.where(others.held, np.nan, self._others_uncertainty.se)
        for row, link, value, error in zip(limits[len(params) :], others.links, others.values, se):
            with np.errstate(invalid="ignore"):
                row[:] = link.inverse(link(value) + normal * error * np.array([-1.0, 0.0, 1.0]))
            row[1] = value
        for key, exact in self._exact_limits(level).items():
            limits[len(params) + others.keys.index(key), [0, 2]] = exact
        return limits

    def _rows_of(self, components: Any) -> Mask:
        if components is None:
            return np.ones(len(self._index), dtype=bool)
        components = list(components) if pd.api.types.is_list_like(components) else [components]
        for component in components:
            require_choice("components", component, tuple(self._index.levels[0]))
        return self._index.get_level_values(0).isin(components)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """One row per parameter, with its standard error and Wald interval, and a test for each coefficient."""
        (lower, estimate, upper), others = self._wald_bounds(level).T, self._others
        slopes = np.array([link.slope(value) for link, value in zip(others.links, others.values)])
        blank = np.full(len(slopes), np.nan)
        columns = {
            **{name: part for name, part in zip(_KEY_NAMES, self._key_parts)},
            "estimate": estimate,
            "se": np.concatenate(
                [self.bse.to_numpy(), np.where(others.held, np.nan, self._others_uncertainty.se * slopes)]
            ),
            "df": np.concatenate([self.df.to_numpy(), blank]),
            "statistic": np.concatenate([self._statistics, blank]),
            "p_value": np.concatenate([self._p_values, blank]),
            "lower": lower,
            "upper": upper,
        }
        return pd.DataFrame(columns, copy=False)

    def summary(self) -> "Any":
        """The fit as R would summarise it. It prints as text and shows as tables in a notebook."""
        from most_bridge.models.summary import Summary

        return Summary(self, self._facts)

    def update(self, formula: str | None = None, data: Any = None, **changes: Any) -> Any:
        """Refit with some arguments changed. In `formula`, a dot stands for the old side, as in ". ~ . + age"."""
        from most_bridge.models.updating import updated_formula

        if formula is not None:
            changes["formula"] = updated_formula(self.spec.arguments()["formula"], formula)
        return self.spec.fit(self.frame if data is None else data, **changes)

    def refit(self, simulated: Any) -> Any:
        """Fit the same model to a table from `simulate`, which holds a transformed outcome under its formula's text."""
        formula = Formula.parse(self.spec.arguments()["formula"])
        assert formula.response is not None
        if isinstance(formula.response, Name) or formula.response.text not in simulated:
            return self.spec.fit(simulated)
        return self.spec.fit(simulated, formula=replace(formula, response=Name(formula.response.text)).text)

    def to_r(self, data: str | None = None) -> str:
        """R code that reproduces this fit. It embeds the columns used, unless `data` names an R data frame."""
        from most_bridge.bridge.rendering import to_r

        return to_r(self, data)

    def _given(self, estimates: Any) -> Array:
        """`estimates` as `loglik_at` takes them, in the order of this fit's. Those left out stay at their estimates."""
        if not isinstance(estimates, pd.Series) or estimates.dtype.kind not in "fiu":
            raise SpecError("estimates must be a Series of numbers. Start from a copy of fit.estimates.")
        if estimates.index is self._index:
            return estimates.to_numpy(float, copy=True)
        given = dict(zip(estimates.index, estimates.to_numpy(float)))
        values = [given.pop(key, own) for key, own in self.estimates.items()]
        if given:
            raise SpecError(f"The fit has no parameter {next(iter(given))!r}. Start from a copy of fit.estimates.")
        return np.array(values)

    def _with_outcome(self, outcome: Array) -> pd.DataFrame:
        """The caller's table with this outcome at `rows` and none elsewhere, as `refit` takes it."""
        response = Formula.parse(self.spec.arguments()["formula"]).response
        assert response is not None
        column = np.full(len(self.frame), np.nan)
        column[self.rows] = outcome
        return self.frame.assign({response.name if isinstance(response, Name) else response.text: column}).to_pandas()

    def _by_row(self, values: Array, name: str) -> pd.Series:
        """Values for `rows`, in the caller's order and with the caller's index."""
        order, index = self._callers_order
        return pd.Series(values[order], index=index.copy(), name=name, copy=False)

    @cached_property
    def _callers_order(self) -> tuple[Indices, pd.Index]:
        order, index = np.argsort(self.rows, kind="stable"), self.frame.index
        return order, index if len(order) == len(index) else index[self.rows[order]]

    def __repr__(self) -> str:
        likelihood = f", log-likelihood {self.llf:.4f}" if np.isfinite(self.llf) else ""
        return f"<{self.spec.to_python()}: {self.nobs} rows{likelihood if self.converged else ', NOT CONVERGED'}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_() if self.converged else f"<pre>{html.escape(repr(self))}</pre>"


def small_index(parts: Sequence[Sequence[str]], names: Sequence[str]) -> pd.MultiIndex:
    """As `MultiIndex.from_arrays`, which takes as long over a few names as a small fit does."""
    levels = [dict(zip(dict.fromkeys(part), count())) for part in parts]
    return pd.MultiIndex(
        levels=[pd.Index(list(level), dtype=object) for level in levels],
        codes=[np.array([level[each] for each in part], dtype=np.intp) for level, part in zip(levels, parts)],
        names=names,
        verify_integrity=False,
    )


def check_level(level: float) -> None:
    require_share("level", level)


def dropped_note(dropped: int, reason: str = "with an empty cell") -> list[str]:
    return [f"{dropped} {'row' if dropped == 1 else 'rows'} {reason} dropped."] if dropped else []
