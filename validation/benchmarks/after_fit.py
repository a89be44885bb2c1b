"""Calls on a fitted model, against R's, on the tables of `untuned`. Every call is the first on its own fresh fit."""

import pickle
import time
from functools import partial

import numpy as np

import most_bridge as mb
from validation.benchmarks.untuned import TERMS, ar1, car1, slope, untidy
from validation.benchmarks.workload import MOST_REPEATS, SECONDS_TO_SPEND, Scaling, Workload, in_python, in_r

SHAPES = {
    "20 x 4": partial(untidy, 20, 4),
    "3,000 x 3": partial(untidy, 3000, 3),
    "5 x 200": partial(untidy, 5, 200),
    "200 covariates": partial(untidy, 200, 6, covariates=200),
    "500 levels": partial(untidy, 1000, 2, sites=500),
    "heavy dropout": partial(untidy, 1000, 15, dropout=0.25),
}


def terms_of(table):
    further = [name for name in table if name.startswith("x")] + ["site"] * (table["site"].nunique() > 1)
    return " + ".join([TERMS, *further])


def on_fresh_fits(model, call, answer=lambda result: result):
    """Like `in_python`, but untimed before each call comes a copy of a fit that has not been asked anything."""

    def contender(table):
        stored, times = pickle.dumps(model(table)), []
        while len(times) < 2 or (sum(times) < SECONDS_TO_SPEND and len(times) < MOST_REPEATS):
            fit, start = pickle.loads(stored), time.perf_counter()
            result = call(fit)
            times.append(time.perf_counter() - start)
        return float(np.median(times[1:])), np.ravel(answer(result))

    return contender


# R's fit is not timed, and to be quick it is held at our correlation.
MODELS = {
    ar1: "gls(y ~ {terms}, d, corAR1({Phi}, ~ visit | id, fixed = TRUE))",
    car1: "lme(y ~ {terms}, d, ~ 1 | id, corCAR1(form = ~ time | id))",
    slope: "lme(y ~ {terms}, d, ~ time | id)",
}
SORTED = "d$id <- factor(d$id); original <- d; d <- d[order(d$id, d$time), ]"


def against_nlme(name, shape, model, call, answer, code, r_answer, must=1, **options):
    def fitted(table):
        return model(table, terms_of(table))

    def nlme(table):
        fit = MODELS[model].format(terms=terms_of(table), **fitted(table).cor_params)
        packages = "library(nlme)" + "; library(emmeans)" * ("emmeans" in code)
        return in_r(code, f"as.numeric({r_answer})", f"{packages}; {SORTED}; fit <- {fit}")(table)

    peer = "emmeans" if "emmeans" in code else "nlme"
    return Workload(
        f"{name}, {shape}", SHAPES[shape], on_fresh_fits(fitted, call, answer), {peer: nlme}, must, **options
    )


def printed(shape):
    ours = lambda fit: (repr(fit.summary()), fit.bse)[1]  # noqa: E731
    code = "capture.output(print(summary(fit)))"
    return against_nlme("a printed summary", shape, slope, ours, np.log, code, "log(summary(fit)$tTable[, 2])")


def predicted(shape, model):
    ours = lambda fit: fit.predict(fit.frame)  # noqa: E731
    return against_nlme("predict", shape, model, ours, np.asarray, "predict(fit, original)", "result", tolerance=0.01)


def tested(shape, model, kind):
    ours, answer = lambda fit: fit.anova(kind), lambda table: table["p_value"]
    return against_nlme(f"{kind} anova", shape, model, ours, answer, f"anova(fit, type = '{kind}')", "result$p")


def means(shape, model, name, ours, code):
    answer = lambda table: table[["estimate", "se"]].T  # noqa: E731
    return against_nlme(name, shape, model, ours, answer, f"summary({code})", "unlist(result[2:3])")


def stored(fit):
    return fit.fitted(), fit.residuals(), fit.ranef(), fit.VarCorr(), fit.anova()


STORED = "list(fitted(fit), resid(fit), ranef(fit), VarCorr(fit), anova(fit))"
STORED_NOTE = (
    "nlme computes these while it fits, and here only reads them. We compute them when asked. "
    "The row with the fit is the like-for-like one."
)
ACCESSORS = [
    printed("20 x 4"),
    printed("heavy dropout"),
    predicted("20 x 4", car1),
    predicted("3,000 x 3", car1),
    predicted("200 covariates", slope),
    tested("200 covariates", slope, "marginal"),
    tested("500 levels", ar1, "sequential"),
    against_nlme(
        "ACF",
        "5 x 200",
        slope,
        lambda fit: fit.ACF(100, form="~ visit | id"),
        lambda table: table["ACF"],
        "ACF(fit, 100)",
        "result$ACF",
    ),
    against_nlme(
        "Variogram",
        "5 x 200",
        slope,
        lambda fit: fit.Variogram("~ time | id"),
        lambda table: table["variog"],
        "Variogram(fit, form = ~ time | id)",
        "result$variog",
    ),
    against_nlme(
        "getVarCov",
        "200 covariates",
        slope,
        lambda fit: fit.getVarCov("marginal", "P-1"),
        np.trace,
        "getVarCov(fit, 'P-1', 'marginal')",
        "sum(diag(result[[1]]))",
        tolerance=0.01,
    ),
    means("20 x 4", car1, "emmeans", lambda fit: fit.emmeans("tx").tidy(), "emmeans(fit, 'tx', data = d)"),
    means(
        "500 levels",
        ar1,
        "Dunnett's contrasts",
        lambda fit: fit.emmeans("site").contrast("trt.vs.ctrl"),
        "contrast(emmeans(fit, 'site', data = d, mode = 'df.error'), 'trt.vs.ctrl')",
    ),
    against_nlme(
        "fitted, residuals, ranef, VarCorr and anova without the fit",
        "20 x 4",
        slope,
        stored,
        lambda results: results[4]["p_value"],
        STORED,
        "result[[5]]$p",
        note=STORED_NOTE,
    ),
    Workload(
        "fitted, residuals, ranef, VarCorr and anova with the fit, 20 x 4",
        SHAPES["20 x 4"],
        in_python(lambda table: stored(slope(table))[4]["p_value"].to_numpy()),
        {"nlme": in_r(f"fit <- {MODELS[slope].format(terms=TERMS)}; {STORED}", "result[[5]]$p")},
        must=1,
    ),
]


def transition(table, outcome="y", clock="visit", **options):
    formula = f"{outcome} ~ yprev + {terms_of(table).replace('time', clock)}"
    return mb.most(formula, table, subject="id", time=clock, **options)


def one_series(rows):
    return untidy(1, rows)


def series_fit(rows):
    return mb.gls("y ~ time", one_series(rows), correlation=mb.corCAR1(form="~ time"))


SCALINGS = [
    Scaling(
        "growth of a serial forecast, one series",
        series_fit,
        lambda fit: fit.predict(fit.frame.assign({"time": fit.frame.numeric("time") + 0.1}), serial=True),
        10_000,
    ),
    Scaling(
        "growth of a window fit, one series",
        one_series,
        partial(mb.most, "y ~ yprev", subject="id", time="visit", family="gaussian", loading="none", memory="window"),
        10_000,
    ),
    Scaling(
        "growth of a fit with volatility",
        lambda rows: untidy(rows // 10, 10),
        partial(transition, family="gaussian", loading="flat", volatility="subject"),
        3000,
    ),
]
WORKLOADS = ACCESSORS
