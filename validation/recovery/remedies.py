"""The window and location-scale models, on studies that are drawn apart from the library's simulator."""

from functools import partial

import most_bridge as mb
from validation.diagnosis_scenarios import LINEAR, ORDINAL, Scenario
from validation.recovery.study import Study, intervals_by_name

SUBJECTS, VISITS = 150, 8
REMEDIES = {
    "window": ({"memory": "window"}, {"kappa": 0.4}),
    "location-scale": ({"volatility": "subject"}, {"sigma_v": 0.4}),
}
COEFFICIENTS = {"linear": {"yprev": 0.5, "time": -0.05, "tx": -0.3}, "ordinal": {"yprev": 1.4, "time": 0.0, "tx": -0.3}}


def replicate(kind, remedy, generator):
    option, truth = REMEDIES[remedy]
    table = Scenario(kind, **(LINEAR if kind == "linear" else ORDINAL), **truth).draw(generator, SUBJECTS, VISITS)
    # The true loading's shape is given, which leaves out the search over rho and most of the time.
    loading, family = "~ 0 + I(0.4 + 0.6 * 0.5^(time - 1))", "gaussian" if kind == "linear" else "logit"
    fit = mb.most("y ~ yprev + time + tx", table, subject="id", time="time", family=family, loading=loading, **option)
    return intervals_by_name(fit)


STUDIES = [
    Study(
        f"{kind} {remedy} model",
        f"{SUBJECTS} subjects with {VISITS} follow-ups, and a decaying loading of known shape.",
        coefficients | {"sigma_u": (LINEAR if kind == "linear" else ORDINAL)["sigma_u"]} | truth,
        partial(replicate, kind, remedy),
        (),
        500,
    )
    for kind, coefficients in COEFFICIENTS.items()
    for remedy, (_, truth) in REMEDIES.items()
]
