"""Simulated studies with a random intercept and a latent AR(1) process, for the glmm cases, benchmarks and recovery."""

import numpy as np
import pandas as pd


def latent_study(
    family="poisson",
    subjects=20,
    visits=12,
    *,
    seed=1,
    intercept=1.0,
    effect=0.5,
    between=0.5,
    sd=0.7,
    phi=0.7,
    irregular=False,
):
    """The predictor is `intercept + effect tx + 0.3 x`, plus the subject's effect and the process.

    Counts also have the offset `log(days)`. The binomial has `n` trials, and "binary" has one. The negative binomial's
    theta is 3, and the Gaussian's sigma 0.5.
    """
    generator = np.random.default_rng(seed)
    shape = subjects, visits
    gaps = generator.integers(1, 9, shape) / 4 if irregular else np.ones(shape)
    process = generator.standard_normal(shape)
    for visit in range(1, visits):
        step = phi ** gaps[:, visit]
        process[:, visit] = step * process[:, visit - 1] + np.sqrt(1 - step**2) * process[:, visit]
    subject = np.repeat(np.arange(subjects), visits)
    table = pd.DataFrame({"site": subject // 4 + 1, "id": subject + 1, "time": gaps.cumsum(axis=1).ravel()})
    table["tx"], table["x"] = subject % 2, generator.standard_normal(len(table)).round(2)
    eta = intercept + effect * table["tx"] + 0.3 * table["x"] + sd * process.ravel()
    eta += between * generator.standard_normal(subjects)[subject]
    if family == "gaussian":
        return table.assign(y=generator.normal(eta, 0.5).round(3))
    if family in ("binary", "binomial"):
        trials = generator.integers(4, 13, len(table)) if family == "binomial" else 1
        return table.assign(n=trials, y=generator.binomial(trials, 1 / (1 + np.exp(-eta))))
    days = generator.integers(2, 7, len(table)) / 4
    frailty = generator.gamma(3, 1 / 3, len(table)) if family == "negative_binomial" else 1
    return table.assign(days=days, y=generator.poisson(days * np.exp(eta) * frailty))
