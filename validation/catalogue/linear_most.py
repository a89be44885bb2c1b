"""The linear transition model, with every loading."""

import most_bridge as mb
from most_bridge.datasets import load, simulated_trial
from validation.catalogue import Case
from validation.catalogue.designs import shuffled, with_gaps


def milk(loading):
    formula = "protein ~ yprev * Time + Diet"
    return mb.most(formula, load("Milk"), subject="Cow", time="Time", family="gaussian", loading=loading)


def trial(table, formula="y ~ yprev + time + tx", **arguments):
    return mb.most(formula, table, subject="id", time="time", family="gaussian", **arguments)


def lagged():
    table = mb.transitions(simulated_trial(60), y="y", subject="id", time="time")
    return table.rename(columns={"yprev": "last"})[["id", "tx", "time", "y", "last"]]


CASES = [
    Case("milk-most-decay", lambda: milk("decay"), loglik="93.5457"),
    Case("milk-most-none", lambda: milk("none")),
    Case("milk-most-flat", lambda: milk("flat")),
    Case("milk-most-step", lambda: milk("step")),
    Case("trial-most-decay", lambda: trial(simulated_trial(80))),
    Case("trial-most-decay-own-times", lambda: trial(shuffled(simulated_trial(80, own_times=True).round(3)))),
    Case("trial-most-tied", lambda: trial(simulated_trial(60), "y ~ yprev * time + tx", loading="tied")),
    Case("trial-most-known", lambda: trial(simulated_trial(60), loading="~ I(1 / time)")),
    Case(
        "trial-most-step-empty-cells",
        lambda: trial(with_gaps(simulated_trial(60), "y"), "y ~ yprev + y0 + occasion + tx", loading="step"),
    ),
    Case("trial-most-previous", lambda: trial(lagged(), "y ~ last + time + tx", previous="last")),
]
