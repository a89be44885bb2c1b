"""Tables of other shapes than those that the engines were written for, growth with size, and start-up."""

from functools import partial

import numpy as np
import pandas as pd

import most_bridge as mb
from validation.benchmarks.linear import installed, mixedlm_rs
from validation.benchmarks.workload import Scaling, StartUp, Workload, in_python, in_r

TERMS = "time + tx + age"


def untidy(subjects, visits, *, covariates=0, sites=1, dropout=0.0):
    """Shuffled rows with text ids. `y` is continuous, `state` ordinal and `count` Poisson; dropout is per visit."""
    random = np.random.default_rng(11)
    serial = random.normal(size=(subjects, visits))
    for visit in range(1, visits):
        serial[:, visit] = 0.6 * serial[:, visit - 1] + 0.8 * serial[:, visit]
    last = random.geometric(dropout, subjects) if dropout else np.full(subjects, visits)
    subject, visit = np.nonzero(np.arange(visits) <= last[:, None])
    level, slope, age, arm = random.normal(size=(4, subjects))[:, subject]
    y = level + (1 + slope) * visit / visits + 0.5 * (arm > 0) + serial[subject, visit]
    columns = {
        "id": np.char.add("P-", random.permutation(subjects).astype(str))[subject],
        "site": np.char.add("site ", (subject % sites).astype(str)),
        "visit": visit + 1,
        "time": visit + random.uniform(-0.3, 0.3, len(y)),
        "tx": np.where(arm > 0, "drug", "placebo"),
        "age": 60 + 10 * age,
        "y": y,
        "state": 1 + np.searchsorted([-1, 0, 1, 2, 3], random.logistic(y, 0.5)),
        "count": random.poisson(np.exp(y / 2)),
    }
    columns |= {f"x{at}": random.normal(size=len(y)) for at in range(covariates)}
    return pd.DataFrame(columns).sample(frac=1, random_state=11, ignore_index=True)


def ar1(table, terms=TERMS):
    return mb.gls(f"y ~ {terms}", table, correlation=mb.corAR1(form="~ visit | id"))


def floor(table, terms=TERMS):
    return mb.gls(f"y ~ {terms}", table, correlation=mb.corFloorExp(form="~ time | id"))


def slope(table, terms=TERMS):
    return mb.lme(f"y ~ {terms}", table, random="~ time | id")


def car1(table, terms=TERMS):
    return mb.lme(f"y ~ {terms}", table, random="~ 1 | id", correlation=mb.corCAR1(form="~ time | id"))


def floor_on_visits(table, terms=TERMS):
    return mb.gls(f"y ~ {terms}", table, correlation=mb.corFloorExp(form="~ visit | id"))


def unstructured(table, terms=TERMS):
    structures = {"correlation": mb.corSymm(form="~ visit | id"), "weights": mb.varIdent(form="~ 1 | visit")}
    return mb.gls(f"y ~ {terms}", table, **structures)


def linear_most(table, terms=TERMS):
    return mb.most(f"y ~ yprev + {terms}", table, subject="id", time="time", family="gaussian")


def ordinal_most(table, terms=TERMS):
    return mb.most(f"state ~ yprev + {terms}", table, subject="id", time="visit")


def whole(model, table, **options):
    fit = model(table, **options)
    fit.intervals()
    return fit.llf


# nlme's default optimiser reports false convergence on three visits, and this one does not.
SLOPE = 'lme(y ~ {}, d, ~ time | id, control = lmeControl(opt = "optim"))'
MMRM = "mmrm(y ~ {} + us(at | id), transform(d, at = factor(visit)))"
# For each model: its label, the ratio required in its own benchmark, the package that fits it in R, and the call.
IN_R = {
    ar1: ("gls + corAR1", 10, "nlme", "gls(y ~ {}, d, corAR1(form = ~ visit | id))"),
    floor: ("gls + corFloorExp", 40, "nlme", "gls(y ~ {}, d, corFloorExp(form = ~ time | id))"),
    floor_on_visits: ("corFloorExp, shared visits", 200, "nlme", "gls(y ~ {}, d, corFloorExp(form = ~ visit | id))"),
    slope: ("lme, random slope", 4, "nlme", SLOPE),
    car1: ("lme + corCAR1", 10, "nlme", "lme(y ~ {}, d, ~ 1 | id, corCAR1(form = ~ time | id))"),
    unstructured: ("unstructured", 10, "mmrm", MMRM),
    linear_most: (
        "linear MOST, decay",
        30,
        "nlme",
        'most_lme(y ~ yprev + {}, most_transitions(d, ~y, "id", "time"), "id")',
    ),
}


def terms_of(design):
    extra = [f"x{at}" for at in range(design.get("covariates", 0))] + ["site"] * ("sites" in design)
    return " + ".join([TERMS, *extra])


def against_r(model, shape, subjects, visits, note="", **design):
    label, must, package, code = IN_R[model]
    terms = terms_of(design)
    answer = "result$logLik" if model is linear_most else "as.numeric(logLik(result))"
    peers = {package: in_r(code.format(terms), answer, f"library({package})")}
    if model is slope:
        peers |= installed(mixedlm_rs=partial(mixedlm_rs, formula=f"y ~ {terms}"))
    ours, table = in_python(partial(whole, model, terms=terms)), partial(untidy, subjects, visits, **design)
    tolerance = 0.01 if package == "mmrm" else 1e-3
    return Workload(f"{label}, {shape}", table, ours, peers, must, tolerance=tolerance, note=note)


DROPOUT, WIDE, SITES = {"dropout": 0.25}, {"covariates": 200}, {"sites": 500}
PRODUCTS = (
    "Each evaluation takes two products the size of X'X, and so does the set-up. A fit needs at least five "
    "evaluations, counting its Hessian, and the required ratio leaves time for seven such products and nothing else."
)
SMALL = (
    "Reading the table and building the results take over 1.4 ms without the search. The required ratio leaves 1.2 ms."
)
# The least favourable pairs of model and shape that we have found, and a few more of each shape.
WORKLOADS = [
    against_r(car1, "3,000 subjects x 3", 3000, 3),
    against_r(slope, "3,000 subjects x 3", 3000, 3),
    against_r(unstructured, "3,000 subjects x 3", 3000, 3),
    against_r(linear_most, "3,000 subjects x 3", 3000, 3),
    against_r(car1, "5 subjects x 200", 5, 200),
    against_r(floor, "5 subjects x 100", 5, 100, "Each evaluation inverts five matrices of 100 x 100."),
    against_r(floor_on_visits, "5 subjects x 100", 5, 100, "The required ratio leaves time for 5 evaluations of 14."),
    against_r(floor_on_visits, "5 subjects x 200", 5, 200),
    against_r(slope, "5 subjects x 100", 5, 100, SMALL),
    against_r(slope, "5 subjects x 2,000", 5, 2000),
    against_r(linear_most, "5 subjects x 200", 5, 200),
    against_r(slope, "heavy dropout", 2000, 15, **DROPOUT),
    against_r(floor, "heavy dropout", 500, 15, **DROPOUT),
    against_r(floor_on_visits, "heavy dropout", 1000, 15, **DROPOUT),
    against_r(unstructured, "heavy dropout", 1000, 15, **DROPOUT),
    against_r(linear_most, "heavy dropout", 500, 15, **DROPOUT),
    against_r(car1, "200 covariates", 200, 6, **WIDE),
    against_r(slope, "200 covariates", 200, 6, **WIDE),
    against_r(
        floor, "200 covariates, 1,200 rows", 200, 6, "The required ratio leaves time for 6 evaluations of 10.", **WIDE
    ),
    against_r(floor, "200 covariates, 9,000 rows", 1000, 9, **WIDE),
    against_r(floor_on_visits, "200 covariates, 9,000 rows", 1000, 9, PRODUCTS, **WIDE),
    against_r(ar1, "a factor with 500 levels", 1000, 2, **SITES),
    against_r(floor, "a factor with 500 levels", 1000, 4, **SITES),
]


def rows(count):
    return untidy(count // 10, 10)


def fitted(model):
    return lambda count: model(rows(count))


def fitting(name, model, size=20_000):
    return Scaling(f"growth of {name}", rows, partial(whole, model), size)


def using(name, model, job, size=20_000):
    return Scaling(f"growth of {name}", fitted(model), job, size)


SCALINGS = [
    fitting("gls + corFloorExp", floor),
    fitting("lme + corCAR1", car1),
    fitting("lme, random slope", slope),
    Scaling(
        "growth of lme + corCAR1, 5 long series", lambda count: untidy(5, count // 5), partial(whole, car1), 20_000
    ),
    fitting("linear MOST, decay", linear_most),
    using("prediction with intervals", car1, lambda fit: fit.predict(fit.frame, interval="prediction")),
    using("Kenward-Roger", car1, lambda fit: fit.inference("kenward-roger").tidy()),
    using("simulation", linear_most, lambda fit: fit.simulate(seed=1)),
    using("the diagnosis", linear_most, lambda fit: fit.diagnose(40, seed=1, workers=1), 3000),
    using("occupancy, decay", ordinal_most, lambda fit: fit.occupancy(by="tx"), 1000),
]


def first(name, call):
    code = f"import most_bridge as mb; print({call}.summary())"
    return StartUp(f"start-up: import, a first `{name}` and its summary", ("python", "-c", code), 1.5)


START_UPS = [
    StartUp("start-up: `most-bridge --help`", ("most-bridge", "--help"), 0.3),
    first("lme", "mb.lme('distance ~ age', mb.datasets.load('Orthodont'), random='~ age | Subject')"),
    first("most", "mb.most('y ~ yprev + tx', mb.datasets.simulated_ordinal_trial(50), subject='id', time='time')"),
]
