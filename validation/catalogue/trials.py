"""Small-sample and robust inference. nlme proves each fit, and mmrm its standard errors, t tests and F tests."""

from functools import partial

import numpy as np
import pandas as pd

import most_bridge as mb
from validation.catalogue import Case
from validation.catalogue.designs import shuffled, with_gaps

FORMULA = "change ~ base + arm * visit"


def trial(subjects: int = 45, seed: int = 3) -> pd.DataFrame:
    """Three arms at four visits, with a baseline, a site, dropout and missed visits."""
    random, weeks = np.random.default_rng(seed), np.array([2, 4, 8, 12])
    sd, arm = np.array([2, 2.5, 3.2, 4]), np.arange(subjects) % 3
    covariance = (0.35 + 0.65 * 0.8 ** np.abs(weeks[:, None] - weeks)) * np.outer(sd, sd)
    base = random.normal(20, 4, subjects).round(1)
    errors = random.standard_normal((subjects, 4)) @ np.linalg.cholesky(covariance).T
    change = (4 - 0.3 * base)[:, None] - 0.15 * arm[:, None] * weeks + errors
    subject, visit = (np.arange(4) < random.geometric(0.12, (subjects, 1))).nonzero()
    table = {
        "id": subject + 1,
        "site": np.array(["north", "north", "south", "west", "north"])[subject % 5],
        "arm": pd.Categorical.from_codes(arm[subject], ["placebo", "low", "high"]),
        "base": base[subject],
        "visit": pd.Categorical.from_codes(visit, [f"week {week}" for week in weeks]),
        "v": visit + 1,
        "week": weeks[visit],
        "change": change[subject, visit].round(2),
    }
    return with_gaps(pd.DataFrame(table), "change")


BY_VISIT = mb.varIdent(form="~ 1 | visit")
MODELS = {
    "us": {"correlation": mb.corSymm(form="~ visit | id"), "weights": BY_VISIT},
    "us-ml": {"correlation": mb.corSymm(form="~ visit | id"), "weights": BY_VISIT, "method": "ML"},
    "us-weighted": {"correlation": mb.corSymm(form="~ v | id"), "weights": mb.varComb(BY_VISIT, mb.varFixed("~ base"))},
    "ar1": {"correlation": mb.corAR1(form="~ v | id")},
    "ar1h": {"correlation": mb.corAR1(form="~ v | id"), "weights": BY_VISIT},
    "cs": {"correlation": mb.corCompSymm(form="~ 1 | id")},
    "csh": {"correlation": mb.corCompSymm(form="~ 1 | id"), "weights": BY_VISIT},
    "car1": {"correlation": mb.corCAR1(form="~ week | id")},
    "exp": {"correlation": mb.corExp(form="~ week | id")},
    "gaus": {"correlation": mb.corGaus(form="~ v | id")},
}


def fitted(model: str, method: str) -> object:
    return mb.gls(FORMULA, shuffled(trial()), **MODELS[model]).inference(method)


_CHOICES = [
    *(("us", each) for each in ("satterthwaite", "kenward-roger-linear", "empirical", "bias-reduced", "jackknife")),
    *((model, "kenward-roger") for model in MODELS if model != "us-ml"),
    ("us-ml", "satterthwaite"),
    ("ar1", "bias-reduced"),
]
CASES = [Case(f"mmrm-{model}-{method}", partial(fitted, model, method)) for model, method in _CHOICES]
