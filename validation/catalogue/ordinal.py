"""Cumulative-link models and ordinal transition models."""

from functools import cache, partial

import numpy as np

import most_bridge as mb
from validation.catalogue import Case

CAV = "state ~ factor(yprev) + gap + years + dage + sex"
TRIAL = "y ~ yprev + time + tx"
# nlminb stops about 0.001 standard errors from the optimum, so rounding decides the verdict.
NEARLY = "match|r_stopped_short"
STATES = ["home", "ward", "oxygen", "ventilator", "dead"]


@cache
def cav():
    return mb.transitions(mb.datasets.load("cav"), y="state", subject="PTNUM", time="years", absorbing=4)


@cache
def trial(subjects=60, visits=6, seed=1):
    table = mb.datasets.simulated_ordinal_trial(subjects, range(1, visits + 1), seed=seed)
    return table.assign(count=1 + table["id"] % 3, site=table["id"] % 12, early=1 / np.maximum(table["time"], 1))


def transitions():
    return mb.transitions(trial(), y="y", subject="id", time="time", absorbing=5)


def continuous():
    random = np.random.default_rng(2)
    subject, x = np.repeat(np.arange(12), 4), random.normal(size=48).round(2)
    return {"id": subject, "x": x, "y": (x + random.normal(0, 2, 12)[subject] + random.logistic(size=48)).round(3)}


def untidy():
    """Text states, shuffled rows, missing outcomes and deaths carried forward."""
    table = trial(100)
    dead = table[table["y"] == 5]
    table = table.reindex([*table.index, *dead.index]).reset_index(drop=True)
    table.loc[len(table) - len(dead) :, "time"] += 1
    table["y"] = np.array(STATES, dtype=object)[table["y"] - 1]
    table.loc[(table.index % 29 == 3) & (table["y"] != "dead"), "y"] = None
    return table.sample(frac=1, random_state=1)


def separated():
    """Nobody at site 0 ever leaves the lowest level."""
    table = transitions()
    return table.assign(y=table["y"].where(table["site"] > 0, 1), spared=(table["site"] == 0).astype(int))


def cav_orm(formula=CAV, **arguments):
    return mb.orm(formula, cav(), **arguments)


def cav_most(**arguments):
    return mb.most(CAV, mb.datasets.load("cav"), subject="PTNUM", time="years", absorbing=4, **arguments)


def trial_orm(formula=TRIAL, **arguments):
    return mb.orm(formula, transitions(), **arguments)


def trial_most(formula=TRIAL, table=None, absorbing=5, **arguments):
    table = trial() if table is None else table
    return mb.most(formula, table, subject="id", time="time", absorbing=absorbing, **arguments)


CASES = [
    Case("cav-orm-logit", cav_orm, loglik="-1959.1808"),
    *(Case(f"cav-orm-{link}", partial(cav_orm, link=link)) for link in ("probit", "cloglog", "loglog")),
    Case("cav-orm-cauchit", partial(cav_orm, link="cauchit"), verdict="r_failed"),
    Case("cav-orm-splines", partial(cav_orm, "state ~ ordered(yprev) + rcs(years, 3) + sex:dage + offset(gap / 5)")),
    Case("cav-orm-binary", partial(cav_orm, "I(state > 1) ~ years * sex + pdiag", link="probit")),
    Case("cav-orm-partial-free", partial(cav_orm, "state ~ yprev + years + dage", partial="~ dage + sex")),
    Case("cav-most-clustered", partial(cav_most, loading="none"), loglik="-1959.1808"),
    Case("cav-most-partial-death", partial(cav_most, loading="none", partial="~ dage + sex", constraint=[4])),
    Case("cav-clmm-21-nodes", partial(cav_orm, random="~ 1 | PTNUM", nodes=21), loglik="-1923.911"),
    Case("cav-most-decay", cav_most, NEARLY),
    Case("ordinal-weights-clustered", partial(trial_orm, "y ~ yprev + time * tx", weights="count", cluster="site")),
    Case("ordinal-contrasts", partial(trial_orm, contrasts={"tx": "contr.sum"})),
    Case("ordinal-intercepts-only", partial(trial_orm, "y ~ 1")),
    Case("ordinal-partial-linear", partial(trial_orm, partial="~ time", constraint={2: 0, 3: 1, 4: 2, 5: 3})),
    Case("ordinal-separated", lambda: mb.orm("y ~ yprev + spared", separated())),
    Case("ordinal-continuous", lambda: mb.orm("protein ~ Time + Diet", mb.datasets.load("Milk"), cluster="Cow")),
    Case("ordinal-continuous-random", lambda: mb.orm("y ~ x", continuous(), random="~ 1 | id"), NEARLY),
    Case("ordinal-laplace", partial(trial_orm, "y ~ time + tx", random="~ 1 | id", nodes=1)),
    Case("ordinal-7-nodes", partial(trial_orm, "y ~ time + tx", random="~ 1 | id", nodes=7, link="cloglog")),
    Case("ordinal-random-weights", partial(trial_orm, "y ~ time + tx", random="~ 1 | id", weights="count")),
    Case("ordinal-most-flat", partial(trial_most, loading="flat")),
    Case("ordinal-most-flat-probit", partial(trial_most, loading="flat", family="probit", cluster="site")),
    Case("ordinal-most-step", partial(trial_most, loading="step", family="loglog")),
    Case("ordinal-most-known", partial(trial_most, loading="~ early")),
    Case("ordinal-most-decay", lambda: trial_most(table=trial(150, 8)), NEARLY),
    Case("ordinal-most-decay-cauchit", partial(trial_most, family="cauchit"), NEARLY),
    Case("ordinal-most-decay-partial", lambda: trial_most(table=trial(100), partial="~ tx", constraint={5: 1})),
    Case("ordinal-most-untidy", lambda: trial_most(table=untidy(), absorbing="dead", levels=STATES, loading="step")),
]
