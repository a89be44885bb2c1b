"""The window and location-scale transition models, linear and ordinal."""

import numpy as np

import most_bridge as mb
from most_bridge.datasets import load
from validation.catalogue import Case
from validation.catalogue.designs import shuffled, with_gaps
from validation.diagnosis_scenarios import LINEAR, ORDINAL, Scenario

WINDOW, VOLATILITY = {"memory": "window"}, {"volatility": "subject"}
BOTH = WINDOW | VOLATILITY
# R's own search ends where its optimiser's tolerance lets it.
NEAR = "match|r_stopped_short"


def study(base, subjects=50, visits=6, seed=1, **changes):
    scenario = Scenario("", **(base | {"kappa": 0.4, "sigma_v": 0.4} | changes))
    return scenario.draw(np.random.default_rng(seed), subjects, visits).round(3)


def own_times(table):
    return shuffled(table.assign(time=table.time + np.random.default_rng(2).uniform(-0.3, 0.3, len(table)).round(2)))


def lagged(table):
    return mb.transitions(table, y="y", subject="id", time="time").rename(columns={"yprev": "last"})


def named(table):
    return table.assign(y=np.array(list("-edcba"))[table.y.astype(int)], w=1 + table.id % 3)


def linear(table, formula="y ~ yprev + time + tx", **arguments):
    return mb.most(formula, table, subject="id", time="time", family="gaussian", **arguments)


def ordinal(table, formula="y ~ yprev + tx", **arguments):
    return mb.most(formula, table, subject="id", time="time", **arguments)


def milk():
    return mb.most(
        "protein ~ yprev + Diet", load("Milk"), subject="Cow", time="Time", family="gaussian", loading="flat", **BOTH
    )


FITS = {
    "milk-both": milk,
    "linear-window-decay": lambda: linear(study(LINEAR), **WINDOW),
    "linear-volatility-decay": lambda: linear(study(LINEAR), **VOLATILITY),
    "linear-both-tied": lambda: linear(study(LINEAR), "y ~ yprev * time", loading="tied", **BOTH),
    "linear-window-untidy": lambda: linear(
        with_gaps(own_times(study(LINEAR)), "y"), "y ~ poly(yprev, 2) + offset(tx / 4)", loading="step", **WINDOW
    ),
    "linear-both-previous": lambda: linear(
        lagged(study(LINEAR)), "y ~ last + tx", previous="last", loading="~ I(1 / time)", **BOTH
    ),
    "linear-boundaries": lambda: linear(
        study(LINEAR, kappa=0, sigma_v=0, seed=9), "y ~ yprev + tx", loading="flat", **BOTH
    ),
    "ordinal-window-decay": lambda: ordinal(study(ORDINAL, dies=True), absorbing=5, **WINDOW),
    "ordinal-both-flat": lambda: ordinal(study(ORDINAL, 30), loading="flat", **BOTH),
    "ordinal-volatility-clustered": lambda: ordinal(study(ORDINAL), family="probit", loading="none", **VOLATILITY),
    "ordinal-window-states": lambda: ordinal(
        named(study(ORDINAL)), levels=list("edcba"), weights="w", family="cloglog", loading="none", **WINDOW
    ),
    "ordinal-window-partial": lambda: ordinal(
        own_times(study(ORDINAL)), "y ~ factor(yprev)", partial="~ yprev", constraint=[4], loading="flat", **WINDOW
    ),
}
CASES = [Case(f"remedy-{name}", fit, verdict=NEAR) for name, fit in FITS.items()]
