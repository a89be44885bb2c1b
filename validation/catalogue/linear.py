"""gls and lme on nlme's data and on simulated studies."""

import most_bridge as mb
from most_bridge.datasets import load
from validation.catalogue import Case
from validation.catalogue.designs import no_slope_variance, orthodont, shuffled, study, with_gaps

FOLLICLES = "follicles ~ sin(2*pi*Time) + cos(2*pi*Time)"


def ovary(model="gls", **arguments):
    return getattr(mb, model)(FOLLICLES, load("Ovary"), **arguments)


def growth(model="gls", formula="distance ~ age", **arguments):
    return getattr(mb, model)(formula, orthodont(), **arguments)


def milk(model="gls", **arguments):
    return getattr(mb, model)("protein ~ Time + Diet", load("Milk"), **arguments)


def rats(model="gls", **arguments):
    return getattr(mb, model)("weight ~ Time * Diet", load("BodyWeight"), **arguments)


def oats(**arguments):
    return mb.lme("yield ~ nitro", load("Oats"), **arguments)


def trial(table, model="gls", **arguments):
    return getattr(mb, model)("y ~ tx * time", table, **arguments)


REAL = [
    Case("ovary-gls-independent", ovary),
    Case("ovary-gls-ar1", lambda: ovary(correlation=mb.corAR1(form="~ 1 | Mare"))),
    Case("ovary-gls-car1-ml", lambda: ovary(correlation=mb.corCAR1(form="~ Time | Mare"), method="ML")),
    Case("ovary-gls-floorexp", lambda: ovary(correlation=mb.corFloorExp(form="~ Time | Mare"))),
    Case("ovary-lme-ar1", lambda: ovary("lme", random="~ 1 | Mare", correlation=mb.corAR1())),
    Case("ovary-lme-diag", lambda: ovary("lme", random={"Mare": mb.pdDiag("~ sin(2*pi*Time)")})),
    Case("ovary-lme-three-effects", lambda: ovary("lme", random="~ sin(2*pi*Time) + cos(2*pi*Time) | Mare")),
    Case("ovary-lme-noniso", lambda: ovary("lme", random="~ 1 | Mare", correlation=mb.corExpNonIso(form="~ Time"))),
    Case("orthodont-gls-compsymm", lambda: growth(correlation=mb.corCompSymm(form="~ 1 | Subject"))),
    Case("orthodont-gls-lintime", lambda: growth(correlation=mb.corLinTime(form="~ age | Subject"))),
    Case("orthodont-gls-ar1-held", lambda: growth(correlation=mb.corAR1(0.5, "~ 1 | Subject", fixed=True))),
    Case("orthodont-lme-intercept", lambda: growth("lme", random="~ 1 | Subject")),
    Case("orthodont-lme-slope", lambda: growth("lme", "distance ~ Sex * I(age - 11)", random="~ age | Subject")),
    Case("orthodont-lme-slope-ml", lambda: growth("lme", random="~ age | Subject", method="ML")),
    Case("orthodont-lme-offset", lambda: growth("lme", "distance ~ Sex + offset(0.6 * age)", random="~ 1 | Subject")),
    Case("milk-gls-floorexp", lambda: milk(correlation=mb.corFloorExp(form="~ Time | Cow")), loglik="-37.7301"),
    Case("milk-gls-floorexp-b-held", lambda: milk(correlation=mb.corFloorExp(form="~ Time | Cow", fixed={"b": 0}))),
    Case("milk-gls-ar1-gaps", lambda: milk(correlation=mb.corAR1(form="~ Time | Cow"))),
    Case("milk-lme-car1", lambda: milk("lme", random="~ 1 | Cow", correlation=mb.corCAR1(form="~ Time | Cow"))),
    Case(
        "milk-lme-splines",
        lambda: mb.lme("protein ~ ns(Time, 3) * Diet", load("Milk"), random="~ poly(Time, 2) | Cow", method="ML"),
    ),
    Case("bodyweight-lme-slope", lambda: rats("lme", random="~ Time | Rat")),
    Case("bodyweight-lme-car1", lambda: rats("lme", random="~ Time | Rat", correlation=mb.corCAR1(form="~ Time"))),
]

VARIANCES = [
    Case("orthodont-gls-varfixed", lambda: growth(weights=mb.varFixed("~ age"))),
    Case(
        "orthodont-lme-varident", lambda: growth("lme", random="~ 1 | Subject", weights=mb.varIdent(form="~ 1 | Sex"))
    ),
    Case(
        "orthodont-gls-varident-crossed-held",
        lambda: growth(weights=mb.varIdent(form="~ 1 | Sex * age", fixed={"Female*8": 0.9})),
    ),
    Case("orthodont-gls-varpower-strata", lambda: growth(weights=mb.varPower(form="~ age | Sex"))),
    Case(
        "orthodont-gls-varcomb",
        lambda: growth(
            correlation=mb.corAR1(form="~ 1 | Subject"),
            weights=mb.varComb(mb.varIdent(form="~ 1 | Sex"), mb.varExp(form="~ age")),
        ),
    ),
    Case(
        "orthodont-gls-fixed-sigma",
        lambda: growth(correlation=mb.corCompSymm(form="~ 1 | Subject"), sigma=2, method="ML"),
    ),
    Case("bodyweight-lme-varpower-fitted", lambda: rats("lme", random="~ Time | Rat", weights=mb.varPower())),
    Case("bodyweight-gls-varexp-fitted", lambda: rats(weights=mb.varExp(), method="ML")),
    Case(
        "dialyzer-gls-varconstpower",
        lambda: mb.gls("rate ~ poly(pressure, 4) * QB", load("Dialyzer"), weights=mb.varConstPower(form="~ pressure")),
    ),
    Case(
        "dialyzer-gls-varconstprop",
        lambda: mb.gls(
            "rate ~ poly(pressure, 4) * QB", load("Dialyzer"), weights=mb.varConstProp(form="~ pressure"), sigma=1
        ),
    ),
]

EFFECTS = [
    Case("oats-lme-nested", lambda: oats(random="~ 1 | Block/Variety")),
    Case("oats-lme-compsymm", lambda: oats(random={"Block": mb.pdCompSymm("~ Variety - 1")})),
    Case(
        "oats-lme-blocked",
        lambda: oats(random={"Block": mb.pdBlocked([mb.pdIdent("~ 1"), mb.pdIdent("~ Variety - 1")])}),
    ),
    Case(
        "oats-lme-contrasts",
        lambda: mb.lme(
            "yield ~ Variety + factor(nitro)",
            load("Oats"),
            random="~ 1 | Block/Variety",
            contrasts={"Variety": "contr.sum", "factor(nitro)": "contr.helmert"},
        ),
    ),
    Case(
        "pixel-lme-nested-slope",
        lambda: mb.lme("pixel ~ day + I(day^2)", load("Pixel"), random={"Dog": "~ day", "Side": "~ 1"}),
    ),
    Case(
        "machines-lme-natural",
        lambda: mb.lme("score ~ Machine", load("Machines"), random={"Worker": mb.pdNatural("~ Machine - 1")}),
    ),
]

SIMULATED = [
    Case("dropout-gls-floorexp", lambda: trial(study(), correlation=mb.corFloorExp(form="~ time | id"))),
    Case(
        "dropout-gls-floorexp-k-held",
        lambda: trial(study(), correlation=mb.corFloorExp(form="~ time | id", fixed={"k": 0.3})),
    ),
    Case("dropout-gls-ar1-empty-cells", lambda: trial(with_gaps(study(), "y"), correlation=mb.corAR1(form="~ 1 | id"))),
    Case(
        "dropout-lme-site-car1",
        lambda: trial(study(), "lme", random="~ 1 | site", correlation=mb.corCAR1(form="~ time | site/id")),
    ),
    Case(
        "own-times-gls-floorexp-ml",
        lambda: trial(study(own_times=True), correlation=mb.corFloorExp(form="~ time | id"), method="ML"),
    ),
    Case(
        "own-times-gls-noniso-shuffled",
        lambda: trial(shuffled(study(own_times=True)), correlation=mb.corExpNonIso(form="~ time | id")),
    ),
    Case(
        "own-times-lme-car1",
        lambda: trial(study(own_times=True), "lme", random="~ 1 | id", correlation=mb.corCAR1(form="~ time | id")),
    ),
    Case("own-times-lme-slope", lambda: trial(study(own_times=True), "lme", random="~ time | id")),
]

# Where nlme stops short, fails or has no intervals.
HARD = [
    Case(
        "orthodont-gls-ar1-even-lags",
        lambda: growth(correlation=mb.corAR1(form="~ age | Subject")),
        "r_stopped_short",
        "-228.5634",
    ),
    Case(
        "orthodont-gls-car1-days",
        lambda: growth(correlation=mb.corCAR1(form="~ 14 * v | Subject")),
        "r_stopped_short",
        "-228.5634",
    ),
    Case(
        "orthodont-gls-ar1-rounding",
        lambda: growth(correlation=mb.corAR1(form="~ (v * 0.1) * 10 | Subject")),
        loglik="-228.5634",
    ),
    Case(
        "milk-gls-floorexp-hours",
        lambda: milk(correlation=mb.corFloorExp(form="~ 168 * Time | Cow")),
        "r_stopped_short",
        "-37.7301",
    ),
    Case(
        "bodyweight-gls-floorexp",
        lambda: rats(correlation=mb.corFloorExp(form="~ Time | Rat")),
        "match|r_failed",
        "-575.214",
    ),
    Case(
        "orthodont-lme-compsymm-confounded",
        lambda: growth("lme", random="~ 1 | Subject", correlation=mb.corCompSymm()),
        "unidentified",
    ),
    Case(
        "dropout-lme-floorexp-confounded",
        lambda: trial(study(), "lme", random="~ 1 | id", correlation=mb.corFloorExp(form="~ time")),
        "unidentified",
    ),
    Case("orthodont-lme-fixed-sigma", lambda: growth("lme", random="~ 1 | Subject", sigma=1), "r_stopped_short"),
    Case("small-lme-boundary", lambda: mb.lme("y ~ time", no_slope_variance(1), random="~ time | id"), "r_failed"),
    Case(
        "small-lme-zero-variance",
        lambda: mb.lme("y ~ time", no_slope_variance(1), random={"id": mb.pdDiag("~ time")}),
    ),
    Case("dropout-gls-floorexp-b-near-0", lambda: trial(study(b=0), correlation=mb.corFloorExp(form="~ time | id"))),
]

CASES = [*REAL, *VARIANCES, *EFFECTS, *SIMULATED, *HARD]
