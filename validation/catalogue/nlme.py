"""Every correlation structure, variance function, covariance of random effects and kind of contrast of nlme."""

import numpy as np
import pandas as pd

import most_bridge as mb
from most_bridge.datasets import load
from validation.catalogue import Case
from validation.catalogue.designs import orthodont, shuffled, study
from validation.catalogue.linear import growth, ovary, rats, trial

FIELD = "~ latitude + longitude"
BY_AGE = mb.varIdent(form="~ 1 | age")


def wheat(correlation):
    return mb.gls("yield ~ variety - 1", load("Wheat2"), correlation=correlation)


def plots(correlation, method="REML"):
    """Two of Wheat2's four blocks, as separate fields."""
    table = load("Wheat2").loc[lambda rows: rows["Block"].astype(int) <= 2]
    return mb.gls("yield ~ 1", table, correlation=correlation, method=method)


def series(count, length, missed=0.15):
    """ARMA(1, 1) errors about each series' level, with some times missed."""
    random = np.random.default_rng(1)
    shocks = random.normal(size=(count, length))
    errors = shocks.copy()
    for time in range(1, length):
        errors[:, time] += 0.8 * errors[:, time - 1] - 0.35 * shocks[:, time - 1]
    subject, time = np.divmod(np.arange(errors.size), length)
    y = (errors + 1.5 * random.normal(size=(count, 1))).ravel() + 0.01 * time
    return pd.DataFrame({"id": subject, "time": time, "y": y.round(3)})[random.random(len(y)) >= missed]


def long(correlation):
    return mb.lme("y ~ time", series(6, 80), random="~ 1 | id", correlation=correlation)


def repeated_times():
    """A third of the visits were measured twice."""
    table = study(25)
    again = table.iloc[::3]
    return pd.concat([table, again.assign(y=(again["y"] + np.sin(np.arange(len(again)))).round(3))], ignore_index=True)


def never_together():
    """No child is seen at both 8 and 14."""
    table = orthodont()
    return table[table["age"] != np.where(table["Sex"] == "Male", 8, 14)]


def four_levels():
    random = np.random.default_rng(1)
    codes = {name: np.arange(240) // size for name, size in (("country", 48), ("site", 16), ("ward", 8), ("id", 2))}
    y = sum(random.normal(size=240)[code] for code in codes.values()) + random.normal(size=240)
    table = pd.DataFrame(
        {**codes, "x": np.tile([0.0, 1.0], 120), "dose": np.sin(codes["site"]).round(2), "y": y.round(3)}
    )
    return table[random.random(240) > 0.1]


def contrasts(kind):
    arguments = {"random": "~ 1 | Block/Variety", "contrasts": {"Variety": kind, "factor(nitro)": kind}}
    return mb.lme("yield ~ Variety + factor(nitro)", load("Oats"), **arguments)


def dialyzer(weights, **arguments):
    return mb.gls("rate ~ poly(pressure, 3) * QB", load("Dialyzer"), weights=weights, **arguments)


ARMA = [
    Case("arma-ovary-11", lambda: ovary("lme", random="~ 1 | Mare", correlation=mb.corARMA(p=1, q=1))),
    Case("arma-ovary-ma2", lambda: ovary(correlation=mb.corARMA(form="~ 1 | Mare", q=2))),
    Case("arma-ovary-ar3-ml", lambda: ovary(correlation=mb.corARMA(form="~ 1 | Mare", p=3), method="ML")),
    Case("arma-ovary-ar1", lambda: ovary(correlation=mb.corARMA(form="~ 1 | Mare", p=1))),
    Case("arma-ovary-held", lambda: ovary(correlation=mb.corARMA((0.8, -0.3), "~ 1 | Mare", 1, 1, fixed=True))),
    Case("arma-ovary-one-held", lambda: ovary(correlation=mb.corARMA(form="~ 1 | Mare", p=3, fixed={"Phi2": 0}))),
    Case("arma-long-gaps", lambda: long(mb.corARMA(form="~ time", p=1, q=1))),
    Case("arma-long-ar2-gaps", lambda: long(mb.corARMA(form="~ time", p=2))),
]

UNSTRUCTURED = [
    Case("symm-orthodont", lambda: growth(correlation=mb.corSymm(form="~ 1 | Subject"), weights=BY_AGE)),
    Case("symm-orthodont-ages", lambda: growth(correlation=mb.corSymm(form="~ age | Subject"), method="ML")),
    Case("symm-orthodont-factor", lambda: growth(correlation=mb.corSymm(form="~ factor(age) | Subject"))),
    Case(
        "symm-dropout-shuffled",
        lambda: trial(
            shuffled(study(60).query("time < 10")),
            correlation=mb.corSymm(form="~ time | id"),
            weights=mb.varIdent(form="~ 1 | time"),
        ),
    ),
    Case(
        "symm-never-together",
        lambda: mb.gls("distance ~ age", never_together(), correlation=mb.corSymm(form="~ age | Subject")),
        "unidentified",
    ),
]

SPATIAL = [
    Case("spatial-wheat-spher", lambda: wheat(mb.corSpher((28, 0.2), FIELD, nugget=True)), loglik="-533.93"),
    Case("spatial-wheat-runaway", lambda: wheat(mb.corSpher(form=FIELD, nugget=True)), "unidentified", "-533.42"),
    Case("spatial-wheat-ratio", lambda: wheat(mb.corRatio((12.5, 0.2), FIELD, nugget=True))),
    Case("spatial-plots-gaus", lambda: plots(mb.corGaus(form=f"{FIELD} | Block", nugget=True), "ML")),
    Case("spatial-plots-manhattan", lambda: plots(mb.corExp(form=f"{FIELD} | Block", metric="manhattan"))),
    Case("spatial-plots-maximum", lambda: plots(mb.corExp(form=f"{FIELD} | Block", nugget=True, metric="maximum"))),
    Case(
        "spatial-orthodont-lin",
        lambda: growth(correlation=mb.corLin(form="~ age | Subject", nugget=True)),
        "r_stopped_short",
    ),
    Case("spatial-orthodont-spher", lambda: growth(correlation=mb.corSpher(form="~ age | Subject"))),
    Case("spatial-rats-exp", lambda: rats("lme", random="~ Time | Rat", correlation=mb.corExp(form="~ Time"))),
    Case("spatial-rats-gaus", lambda: rats("lme", random="~ Time | Rat", correlation=mb.corGaus(form="~ Time"))),
    Case("spatial-rats-lin", lambda: rats("lme", random="~ Time | Rat", correlation=mb.corLin(form="~ Time"))),
    Case("spatial-long-nugget", lambda: long(mb.corExp(form="~ time", nugget=True))),
    Case(
        "spatial-nugget-held",
        lambda: trial(study(), correlation=mb.corExp(None, "~ time | id", True, fixed={"nugget": 0.1})),
    ),
    Case(
        "spatial-repeated-times",
        lambda: trial(repeated_times(), correlation=mb.corExp(form="~ time | id", nugget=True)),
        "r_failed",
    ),
]

VARIANCES = [
    Case("variance-power-held", lambda: growth(weights=mb.varPower(form="~ age | Sex", fixed={"Male": 0.5}))),
    Case("variance-exp-strata", lambda: growth(weights=mb.varExp(form="~ age | Sex"), method="ML")),
    Case("variance-power-fitted-strata", lambda: dialyzer(mb.varPower(form="~ fitted(.) | QB"))),
    Case("variance-constpower-held", lambda: dialyzer(mb.varConstPower(form="~ pressure", fixed={"power": 1}))),
    Case("variance-constprop-fitted", lambda: dialyzer(mb.varConstProp(), sigma=1)),
    Case("variance-constprop-strata", lambda: dialyzer(mb.varConstProp(form="~ pressure | QB"), sigma=1)),
    Case(
        "variance-comb-fitted",
        lambda: rats("lme", random="~ Time | Rat", weights=mb.varComb(mb.varIdent(form="~ 1 | Diet"), mb.varExp())),
        "match|r_stopped_short",
    ),
]

EFFECTS = [
    Case("effects-symm", lambda: growth("lme", random={"Subject": mb.pdSymm("~ age")})),
    Case(
        "effects-ident",
        lambda: mb.lme("score ~ Machine", load("Machines"), random={"Worker": mb.pdIdent("~ Machine - 1")}),
    ),
    Case(
        "effects-blocked-assay",
        lambda: mb.lme(
            "logDens ~ sample + dilut",
            load("Assay"),
            random={"Block": mb.pdBlocked(["~ 1", "~ sample - 1", "~ dilut - 1"], pdClass="pdIdent")},
        ),
    ),
    Case("effects-four-levels", lambda: mb.lme("y ~ x + dose", four_levels(), random="~ 1 | country/site/ward/id")),
    Case(
        "effects-no-intercept",
        lambda: mb.lme("yield ~ Variety + nitro - 1", load("Oats"), random="~ 1 | Block/Variety"),
    ),
    Case(
        "effects-large-groups-compsymm",
        lambda: mb.gls("y ~ time", series(3, 220, 0), correlation=mb.corCompSymm(form="~ 1 | id")),
    ),
]

CONTRASTS = [
    Case(f"contrasts-{kind.lower()}", lambda kind=kind: contrasts(f"contr.{kind}"))
    for kind in ("treatment", "sum", "helmert", "poly", "SAS")
]

CASES = [*ARMA, *UNSTRUCTURED, *SPATIAL, *VARIANCES, *EFFECTS, *CONTRASTS]
