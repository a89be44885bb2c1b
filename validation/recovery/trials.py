"""The coverage of a small trial's treatment effect by each method of inference, and of prediction intervals."""

import pandas as pd

import most_bridge as mb
from most_bridge.models.linear.inference import METHODS
from validation.designs import COEFFICIENTS, correlated_study, floor_exp
from validation.recovery.study import Study

LIMITS = ["lower", "estimate", "upper"]
FORECASTS = ("known subject", "known subject, serial", "new subject")


def last_visit_effect(generator):
    table = correlated_study(generator, 30, floor_exp(0.3, -1.0, 0.0), visits=(4, 4)).query("time < 3 or id <= 15")
    structures = {"correlation": mb.corSymm(form="~ time | id"), "weights": mb.varIdent(form="~ 1 | time")}
    fit = mb.gls("y ~ factor(time) * tx", table, **structures)
    effect = {"txtreated": 1, "factor(time)3:txtreated": 1}
    return pd.concat([fit.inference(method).contrast({method: effect}) for method in METHODS])


def forecast_errors(generator):
    """Each interval less the outcome that it was to predict."""
    table = correlated_study(generator, 41, floor_exp(0.0, -0.7, 0.0), visits=(6, 8), effects=(3.0, 0.0))
    known, new = table[table["id"] == 1].tail(1), table[table["id"] == 41].tail(1)
    seen = table[table["id"] < 41].drop(known.index)
    fit = mb.lme("y ~ time * tx", seen, random="~ 1 | id", correlation=mb.corCAR1(form="~ time"))
    errors = [
        fit.predict(row, interval="prediction", serial=serial)[LIMITS] - row["y"].item()
        for row, serial in ((known, False), (known, True), (new, False))
    ]
    return pd.concat(errors).set_axis(FORECASTS)


STUDIES = [
    Study(
        "treatment effect at the last visit, by method of inference",
        "30 subjects at 4 visits, half of whom miss the last, with an unstructured covariance. Only the linear "
        "Kenward-Roger variant is held to its level here.",
        dict.fromkeys(METHODS, COEFFICIENTS["txtreated"] + 3 * COEFFICIENTS["time:txtreated"]),
        last_visit_effect,
        ("kenward-roger-linear",),
    ),
    Study(
        "errors of prediction intervals",
        "The next visit, from 40 subjects with a random intercept and corCAR1. Coverage is that of the new outcome.",
        dict.fromkeys(FORECASTS, 0.0),
        forecast_errors,
        FORECASTS[1:],
    ),
]
