"""glmm against glmmTMB, glmmPQL and the plain Laplace reference, on simulated studies."""

import numpy as np

import most_bridge as mb
from validation.catalogue import Case
from validation.latent_tables import latent_study

COUNTS, TRIALS, PLAIN = "y ~ tx + x + offset(log(days))", "cbind(y, n - y) ~ tx + x", "y ~ tx + x"
FORMULAS = {"poisson": COUNTS, "negative_binomial": COUNTS, "binomial": TRIALS, "binary": PLAIN, "gaussian": PLAIN}


def case(name, family, structure=None, random="~ 1 | id", *, study=None, change=None, verdict="match", **options):
    """`structure` makes the correlation, `study` has the simulation's settings, and `change` edits its table."""

    def fit():
        table = latent_study(family, **(study or {}))
        return mb.glmm(
            FORMULAS[family],
            change(table) if change else table,
            family=family.replace("binary", "binomial"),
            random=random() if callable(random) else random,
            correlation=structure and structure(),
            **options,
        )

    return Case(f"glmm-{name}", fit, verdict)


def ar1():
    return mb.corAR1(form="~ time | id")


def car1():
    return mb.corCAR1(form="~ time | id")


def untidy(table):
    """Shuffled, with empty cells, a subject seen once, and a factor."""
    table = table[(table["id"] > 1) | (table["time"] == 3)].sample(frac=1, random_state=1)
    return table.assign(y=table["y"].where(table.index % 11 > 0), tx=np.where(table["tx"], "Drug", "control"))


def with_slopes(table):
    extra = np.random.default_rng(2).binomial(table["y"], np.exp(-0.4 * (table["id"] % 3) * (table["x"] + 4) / 4))
    return table.assign(y=extra + table["site"] % 3)


def as_words(table):
    return table.assign(y=np.where(table["y"], "yes", "no"))


IRREGULAR, LARGER, SHORT = (
    {"irregular": True},
    {"subjects": 40, "between": 0.8},
    {"visits": 8, "intercept": 2, "between": 0.8},
)

CASES = [
    case("poisson-ar1", "poisson", ar1, study=LARGER),
    case("poisson-ar1-untidy", "poisson", ar1, study=LARGER, change=untidy),
    case(
        "poisson-ar1-negative", "poisson", lambda: mb.corAR1(form="~ 1 | id"), None, study={"phi": -0.6, "between": 0}
    ),
    case("poisson-ou", "poisson", car1, study=IRREGULAR | {"between": 1.0}),
    case(
        "poisson-one-series",
        "poisson",
        lambda: mb.corAR1(form="~ time"),
        None,
        study={"subjects": 1, "visits": 150},
        change=lambda table: table.assign(tx=table["time"] > 75),
    ),
    case("poisson-slopes", "poisson", None, "~ x | id", study={"intercept": 3}, change=with_slopes),
    case(
        "poisson-nested",
        "poisson",
        None,
        lambda: {"site": "~ 1", "id": mb.pdDiag("~ x")},
        study={"intercept": 2},
        change=with_slopes,
    ),
    case("poisson-boundary", "poisson", ar1, study={"between": 0, "visits": 8, "seed": 2}),
    case("poisson-floor", "poisson", lambda: mb.corFloorExp(form="~ time | id"), None, study=SHORT),
    case(
        "poisson-floor-held",
        "poisson",
        lambda: mb.corFloorExp(form="~ time | id", fixed={"b": 0}),
        None,
        study=SHORT | IRREGULAR,
    ),
    case("negative-binomial-ar1", "negative_binomial", ar1, None, study={"subjects": 30}),
    case("negative-binomial-held", "negative_binomial", None, study=SHORT, theta=2),
    case("binomial-ar1", "binomial", ar1, study=LARGER),
    case("binary-ou", "binary", car1, None, study=LARGER | {"intercept": 0}, change=as_words),
    case("gaussian-ar1", "gaussian", ar1, study=LARGER | {"seed": 2}),
    case("pql-poisson-ar1", "poisson", ar1, method="PQL"),
    case("pql-poisson-untidy", "poisson", car1, study=IRREGULAR, change=untidy, method="PQL"),
    case("pql-binomial-ar1", "binomial", ar1, method="PQL"),
    case("pql-binary", "binary", None, study=LARGER, change=as_words, method="PQL"),
    case("pql-negative-binomial", "negative_binomial", ar1, method="PQL", theta=3),
]
