"""Seeded random gls and lme models, each written out twice: for this library, and as R code for nlme.

A model is drawn apart from the process that made its data, so many are too rich or too poor for them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import most_bridge as mb

# Each choice is (ours, R's, the innermost groups).
EFFECTS = [
    *[("~ 1 | id", "~ 1 | id", "id")] * 3,
    *[("~ t | id", "~ t | id", "id")] * 2,
    ("~ t + I(t^2) | id", "~ t + I(t^2) | id", "id"),
    ({"id": mb.pdSymm("~ x")}, "list(id = pdSymm(~ x))", "id"),
    ({"id": mb.pdDiag("~ t + x")}, "list(id = pdDiag(~ t + x))", "id"),
    ({"id": mb.pdIdent("~ phase - 1")}, "list(id = pdIdent(~ phase - 1))", "id"),
    ({"id": mb.pdCompSymm("~ phase - 1")}, "list(id = pdCompSymm(~ phase - 1))", "id"),
    (
        {"id": mb.pdBlocked([mb.pdSymm("~ t"), mb.pdIdent("~ x - 1")])},
        "list(id = pdBlocked(list(pdSymm(~ t), pdIdent(~ x - 1))))",
        "id",
    ),
    ("~ 1 | site/id", "~ 1 | site/id", "site/id"),
    ({"site": "~ t", "id": "~ 1"}, "list(site = ~ t, id = ~ 1)", "site/id"),
]
WEIGHTS = [
    (mb.varFixed("~ t"), "varFixed(~ t)"),
    (mb.varIdent(form="~ 1 | arm"), "varIdent(form = ~ 1 | arm)"),
    (mb.varIdent(form="~ 1 | v"), "varIdent(form = ~ 1 | v)"),
    (mb.varPower(form="~ t"), "varPower(form = ~ t)"),
    (mb.varPower(), "varPower()"),
    (mb.varExp(form="~ t | arm"), "varExp(form = ~ t | arm)"),
    (mb.varConstPower(form="~ t"), "varConstPower(form = ~ t)"),
    (mb.varConstProp(form="~ t"), "varConstProp(form = ~ t)"),
    (
        mb.varComb(mb.varIdent(form="~ 1 | arm"), mb.varExp(form="~ x")),
        "varComb(varIdent(form = ~ 1 | arm), varExp(form = ~ x))",
    ),
]
SPATIAL = ("corExp", "corGaus", "corLin", "corRatio", "corSpher")
ORDERS = ((0, 1), (1, 1), (2, 0), (0, 2), (2, 1))


@dataclass(frozen=True)
class RandomModel:
    table: pd.DataFrame
    formula: str
    arguments: dict[str, Any]
    r_code: str  # fits the same model to the data frame `d`

    def fit(self) -> Any:
        return (mb.lme if "random" in self.arguments else mb.gls)(self.formula, self.table, **self.arguments)


def _pick(random: np.random.Generator, *choices: Any) -> Any:
    return choices[random.integers(len(choices))]


def random_table(random: np.random.Generator) -> pd.DataFrame:
    """6 to 40 subjects at 3 to 10 visits, in any units, with or without missed visits and own visit times."""
    subjects, visits = _pick(random, 6, 8, 12, 20, 40), _pick(random, 3, 4, 5, 7, 10)
    subject, visit = np.repeat(np.arange(subjects), visits), np.tile(np.arange(1, visits + 1), subjects)
    time = visit + _pick(random, 0, 0, 0.3) * random.uniform(-1, 1, len(visit))
    errors, persistence = random.normal(size=(subjects, visits)), _pick(random, 0, 0.5, -0.3, 0.8)
    for later in range(1, visits):
        errors[:, later] += persistence * errors[:, later - 1]
    errors = errors.ravel() + _pick(random, 0, 0, 0.7) * random.standard_t(5, len(visit))
    level, slope, site = random.normal(size=(3, subjects))
    x = random.normal(size=len(visit))
    y = 20 + 0.5 * time + 0.3 * x + errors * _pick(random, 1, 1 + 0.2 * time, 1 + subject % 2)
    y += _pick(random, 0, 1, 3) * level[subject] + _pick(random, 0, 0, 0.4) * slope[subject] * time
    y += _pick(random, 0, 1) * site[subject // 2]
    columns = {
        "id": subject + 1,
        "site": subject // 2 + 1,
        "arm": np.array(["a", "b"])[subject % 2],
        "phase": np.where(visit % 2, "odd", "even"),
        "v": visit,
        "t": time.round(2) * _pick(random, 1, 1, 7),
        "x": x.round(2),
        "y": y.round(3) * _pick(random, 1, 1, 100, 0.01),
    }
    table = pd.DataFrame(columns)[random.random(len(visit)) >= _pick(random, 0, 0, 0.2)]
    return table.iloc[random.permutation(len(table))] if random.random() < 0.2 else table


def _correlation(random: np.random.Generator, groups: str, visits: int) -> tuple[Any, str]:
    kinds = ["corAR1", "corCAR1", "corCompSymm", "corARMA", "corARMA", *SPATIAL, *["corSymm"] * 2 * (visits <= 5)]
    kind, options = _pick(random, *kinds), {}
    covariate = {"corAR1": "v", "corARMA": "v", "corSymm": "v", "corCompSymm": "1"}.get(kind, "t")
    if kind == "corARMA":
        options = dict(zip("pq", _pick(random, *ORDERS)))
    elif kind in SPATIAL:
        options = {"nugget": _pick(random, True, False)}
        if random.random() < 0.25:
            covariate, options["metric"] = "t + x", _pick(random, "euclidean", "manhattan", "maximum")
    form = f"~ {covariate} | {groups}"
    in_r = "".join(
        f", {key} = {str(value).upper() if key == 'nugget' else repr(value)}" for key, value in options.items()
    )
    return getattr(mb, kind)(form=form, **options), f"{kind}(form = {form}{in_r})"


def random_model(seed: int) -> RandomModel:
    random = np.random.default_rng([2027, seed])
    table, groups = random_table(random), "id"
    formula, method = _pick(random, "y ~ t", "y ~ t + arm", "y ~ t * arm + x"), _pick(random, "REML", "ML")
    chosen: dict[str, tuple[Any, str]] = {"method": (method, f'"{method}"')}
    if random.random() < 0.55:
        ours, theirs, groups = _pick(random, *EFFECTS)
        chosen["random"] = ours, theirs
    if random.random() < (0.65 if "random" in chosen else 0.95):
        chosen["correlation"] = _correlation(random, groups, int(table["v"].max()))
    if random.random() < 0.45:
        chosen["weights"] = _pick(random, *WEIGHTS)
    in_r = ", ".join(f"{name} = {theirs}" for name, (_, theirs) in chosen.items())
    code = f"{'lme' if 'random' in chosen else 'gls'}({formula}, d, {in_r})"
    return RandomModel(table, formula, {name: ours for name, (ours, _) in chosen.items()}, code)
