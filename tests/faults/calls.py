"""A good call of every public function and method. The sweep of arguments finds the rest from their signatures."""

import contextlib
import functools
import inspect
from pathlib import Path

import most_bridge as mb
from most_bridge.report import plots_linear
from most_bridge.transition.occupancy.request import Options
from tests.faults.models import FORM, MODELS, SERIES, study

DATA = study(16, 4)
ORDINAL = {"params": {"y>=2": 0, "y>=3": -1, "yprev": 0.5}, "levels": [1, 2, 3], "subjects": {"y": [1, 2]}}
PLAN = {"formula": "y ~ yprev", "times": [1, 2], **ORDINAL}
FLAT = {"family": "gaussian", "sigma": 1, "levels": None, "loading": "flat", "loading_params": {"sigma_u": 1}}


@functools.cache
def made(name):
    others = {
        "means": lambda: made("lme").emmeans("arm"),
        "plan": lambda: mb.plan(**PLAN),
        "diagnosis": lambda: made("most-linear").diagnose(20, seed=1, workers=1),
        "most-ordinal": lambda: mb.most("state ~ yprev + arm", DATA, **SERIES, loading="none"),
    }
    return others[name]() if name in others else MODELS[name](DATA)


def uniform(generator):
    return generator.random()


def functions():
    """A name, a function and good arguments for it."""
    model = {"formula": "y ~ x", "data": DATA}
    Path("study.csv").write_text("id,y\n1,2\n")
    good = {
        "gls": model,
        "lme": model | {"random": "~ 1 | id"},
        "orm": model | {"formula": "state ~ x"},
        "orm random": model | {"formula": "state ~ x", "random": "~ 1 | id"},
        "orm partial": model | {"formula": "state ~ arm", "partial": "~ arm"},
        "most": model | SERIES | {"formula": "state ~ yprev", "loading": "none"},
        "most linear": model | SERIES | {"formula": "y ~ yprev", "family": "gaussian", "loading": "flat"},
        "glmm": model | {"formula": "count ~ x", "family": "poisson", "random": "~ 1 | id"},
        "dynamics": model | SERIES | {"formula": "y"},
        "transitions": {"data": DATA, "y": "state", **SERIES},
        "correlation_target": model | SERIES,
        "implied": {"times": [1, 2, 3], "phi": 0.5},
        "floor_from_ratio": {"r": 1, "phi": 0.5},
        "ratio_from_floor": {"k": 0.3, "phi": 0.5},
        "closest_transition": {"target": {"k": 0.3, "a": -1, "b": 0}, "times": [0, 1, 2], "loading": "flat"},
        "plan": PLAN,
        "plan linear": PLAN | FLAT | {"params": {"(Intercept)": 0, "yprev": 0.5}},
        "run_replicates": {"task": uniform, "replicates": 3, "seed": 1, "workers": 1},
        "read_table": {"path": "study.csv"},
        "write_report": {"path": "report.html", "models": made("orm"), "details": False},
        **{name: {"name": "a"} for name in ("Between", "Real", "Positive", "Probability")},
    }
    for name, arguments in good.items():
        yield name, getattr(mb, name.split()[0]), arguments
    small, large = (mb.gls(formula, DATA, method="ML") for formula in ("y ~ 1", "y ~ x"))
    yield "anova", functools.partial(mb.anova, small, large), {}
    for name in mb.datasets.__all__[1:]:
        yield name, getattr(mb.datasets, name), {"name": "Oats"} if name == "load" else {"subjects": 4}


def functions_of_r():
    Path("analysis.R").write_text('saveRDS(nlme::lme(yield ~ nitro, nlme::Oats, ~ 1 | Block), "fit.rds")\n')
    mb.migrate("analysis.R", "out")
    golden = {"fit": made("lme"), "path": "golden.json"}
    mb.record_golden(**golden)
    good = {
        "validate": {"fit": made("lme")},
        "record_golden": golden,
        "check_golden": golden,
        "migrate": {"script": "analysis.R", "out": "out", "overwrite": True},
        "from_r": {"fit": "fit.rds", "out": "out", "overwrite": True},
    }
    for name, arguments in good.items():
        yield name, getattr(mb, name), arguments


def structures():
    """Each is used in a fit, since some arguments can be judged only beside the data."""
    uses = {
        "cor": lambda structure: mb.gls("y ~ x", DATA, correlation=structure),
        "var": lambda structure: mb.gls("y ~ x", DATA, weights=structure),
        "pd": lambda structure: mb.lme("y ~ x", DATA, random={"id": structure}),
    }
    good = {
        "cor": {"form": FORM},
        "var": {"form": "~ I(time + 1)"},
        "pd": {"form": "~ time"},
        "corARMA": {"form": FORM, "p": 1},
        "corSymm": {"form": "~ 1 | id"},
        "varIdent": {"form": "~ 1 | arm"},
        "varFixed": {"value": "~ I(time + 1)"},
        "varComb": {"functions": mb.varIdent(form="~ 1 | arm")},
        "pdBlocked": {"value": ["~ 1", "~ time - 1"]},
    }
    for kind, use in uses.items():
        for name in mb.__all__:
            if name.startswith(kind) and name[len(kind)].isupper():
                build = (lambda functions: mb.varComb(functions)) if name == "varComb" else getattr(mb, name)
                call = functools.wraps(build, updated=())(lambda build=build, use=use, **given: use(build(**given)))
                yield name, call, good.get(name, good[kind])


FEW = {"replicates": 20, "workers": 1}
METHODS = {
    "contrast": {"L": {"x": 1}},
    "emmeans": {"specs": "arm"},
    "inference": {"method": "bias-reduced", "cluster": "id"},
    "refit": {"simulated": DATA},
    "getVarCov": {"type": "marginal"},
    "predict": {"interval": "confidence"},
    "update": {"data": DATA},
    "plot_differences": {"by": "arm"},
    "time_in_states": {"states": 1},
    "diagnose": FEW,
    "observed_transitions": FEW,
    "plot_transitions": FEW,
    "power": {"test": "yprev", "sizes": 20, "replicates": 2, "workers": 1, "seed": 1},
}
# The library's own plumbing, which the manual does not offer.
UNLISTED = ("covariance_times", "split", "lag_slope", "require_convergence")


def methods():
    """Each definition once, on the first object whose model allows it."""
    seen = set()
    for owner in ("lme", "most-linear", "most-ordinal", *MODELS, "means", "plan", "diagnosis"):
        thing = made(owner)
        for name, method in inspect.getmembers(type(thing), inspect.isfunction):
            if name[0] == "_" or name in UNLISTED or method in seen:
                continue
            good = {} if owner == "means" or (name == "predict" and owner != "lme") else METHODS.get(name, {})
            if name in ("loglik_at", "to_raw"):
                good = {"estimates": thing.estimates} if name == "loglik_at" else {"natural": thing.subjects()}
            with contextlib.suppress(mb.SpecError):
                getattr(thing, name)(**good)
                seen.add(method)
                yield f"{owner}.{name}", getattr(thing, name), good
    for kind in ("residuals", "qq", "acf", "subjects"):
        yield f"plot {kind}", functools.partial(getattr(plots_linear, f"plot_{kind}"), made("lme")), {}


def arguments_of(name, function):
    parameters = inspect.signature(function).parameters.values()
    named = [each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    return [*named, *(Options.__annotations__ if name.endswith((".occupancy", ".mean_outcome")) else ())]
