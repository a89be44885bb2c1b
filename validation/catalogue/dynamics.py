"""Subject-wise dynamics, against the plain version in the reference package."""

from functools import partial

import most_bridge as mb
from most_bridge.datasets.dynamics import simulated_dynamics
from validation.catalogue import Case


def simulated(subjects, visits, settings, wild=False, **options):
    data = simulated_dynamics(subjects, visits, **settings).round(3)
    if wild:
        data.loc[data["id"] == 3, "y"] *= 20
        data.loc[[5, 70], "y"] = None
    return mb.dynamics("y", data, subject="id", time="time", **options)


CASES = [
    Case("Ovary-dynamics", lambda: mb.dynamics("follicles", mb.datasets.load("Ovary"), subject="Mare", time="Time")),
    Case("dynamics-plain-passes", partial(simulated, 12, 30, {"regular": True}, passes=3, robust=False)),
    Case(
        "dynamics-wild-removed", partial(simulated, 15, 25, {}, True, outliers="remove", quantiles=(0.1, 0.9), mads=5)
    ),
    Case("dynamics-joint", partial(simulated, 8, 40, {"seed": 2, "spread": 0.7}, method="joint")),
]
