"""Questions put to a fit after fitting, each in R and in Python.

`python -m validation.accessors` writes R's answers to tests/accessors/goldens.json.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import most_bridge as mb
from most_bridge.bridge import call
from most_bridge.files import write_atomically
from most_bridge.formula import Frame
from validation.catalogue.designs import orthodont
from validation.catalogue.trials import MODELS as TRIAL_MODELS, trial

GOLDENS = Path(__file__).resolve().parents[1] / "tests" / "accessors" / "goldens.json"
FORMAT = 1
Questions = dict[str, Callable[[Any], Any]]  # R code about `fit`, and the same in Python
MEANS = ["estimate", "se", "df", "lower", "upper"]
CONTRASTS = ["estimate", "se", "df", "p_value", "lower", "upper"]
CYCLE = "follicles ~ sin(2*pi*Time) + cos(2*pi*Time)"


@dataclass(frozen=True)
class Topic:
    """`tolerance` is relative. nlme's own estimates are good to about 1e-4."""

    table: Callable[[], Any]
    r: str
    python: Callable[[Any], Any]
    questions: Questions = field(default_factory=dict)
    tolerance: float = 5e-4


def data(name: str) -> Callable[[], Any]:
    return lambda: mb.datasets.load(name)


def variogram(r_arguments: str, **arguments: Any) -> Questions:
    return {f"Variogram(fit, {r_arguments})": lambda fit: fit.Variogram(**arguments)[["variog", "dist", "n_pairs"]]}


def means(r: str, *specs: Any, **options: Any) -> Questions:
    return {f"means(emmeans(fit, {r}))": lambda fit: fit.emmeans(*specs, **options).tidy()[MEANS]}


def contrasts(r: str, method: Any, **options: Any) -> Questions:
    """Between arms, at each visit."""
    code = f"contrasts(emmeans(fit, ~ arm | visit), {r})"
    return {code: lambda fit: fit.emmeans("arm", by="visit").contrast(method, **options)[CONTRASTS]}


ERRORS: Questions = {
    "coef(summary(fit))[, 'Std.Error']": lambda fit: fit.bse,
    "vcov(fit)": lambda fit: fit.cov_params(),
}
LME_TESTS: Questions = {
    "fit$fixDF$X": lambda fit: fit.df,
    "anova(fit)[1:3]": lambda fit: fit.anova().iloc[:, :3],
    "anova(fit, type = 'marginal')[1:3]": lambda fit: fit.anova("marginal").iloc[:, :3],
}
LME: Questions = {
    **ERRORS,
    **LME_TESTS,
    "intervals(fit, which = 'fixed')$fixed": lambda fit: fit.intervals(components="fixed"),
    "na.omit(suppressWarnings(as.numeric(VarCorr(fit)[, 'StdDev'])))": lambda fit: fit.VarCorr()["sd"],
    "ACF(fit)": lambda fit: fit.ACF()[["lag", "ACF"]],
    "resid(fit, type = 'normalized')[1:12]": lambda fit: fit.residuals("normalized")[:12],
    "resid(fit, level = 0, type = 'pearson')[1:12]": lambda fit: fit.residuals("pearson", level=0)[:12],
    "fitted(fit, level = 1)[1:12]": lambda fit: fit.fitted(level=1)[:12],
}
ONE_LEVEL: Questions = {
    "ranef(fit)": lambda fit: fit.ranef(),
    "coef(fit)": lambda fit: fit.coef(),
    "unclass(getVarCov(fit))": lambda fit: fit.getVarCov(),
    "getVarCov(fit, 1, 'marginal')[[1]][1:4, ]": lambda fit: fit.getVarCov("marginal")[:4],
    "getVarCov(fit, 1, 'conditional')[[1]][1:4, ]": lambda fit: fit.getVarCov("conditional")[:4],
}
GLS: Questions = {
    **ERRORS,
    "intervals(fit, which = 'coef')$coef": lambda fit: fit.intervals(components="fixed"),
    "anova(fit)": lambda fit: fit.anova().drop(columns="den_df"),
    "anova(fit, type = 'marginal')": lambda fit: fit.anova("marginal").drop(columns="den_df"),
    "ACF(fit)": lambda fit: fit.ACF()[["lag", "ACF"]],
}
TRIAL = "change ~ base + site + arm * visit"
ACTIVE = {"active": {"placebo": -1, "low": 0.5, "high": 0.5}, "dose": [0, -1, 1]}


def degrees(formula: str, table: Callable[[], Any], random: str) -> Topic:
    return Topic(table, f"lme({formula}, d, {random})", lambda d: mb.lme(formula, d, random=random), LME_TESTS)


def mmrm(method: str, vcov: str, questions: Questions) -> Topic:
    rule = "Kenward-Roger" if method.startswith("kenward") else "Satterthwaite"
    return Topic(
        lambda: trial().dropna(),
        f"d$id <- factor(d$id); mmrm::mmrm({TRIAL} + us(visit | id), d, method = '{rule}', vcov = '{vcov}', "
        "optimizer = 'nlminb')",
        lambda d: mb.gls(TRIAL, d, **TRIAL_MODELS["us"]).inference(method),
        {"vcov(fit)": lambda fit: fit.cov_params(), **means("~ arm | visit", "arm", by="visit"), **questions},
        1e-4,
    )


def pbkrtest(table: Callable[[], Any], formula: str, bar: str, random: str, method: str) -> Topic:
    """An F test of the last two coefficients. Its Kenward-Roger uses the expected information, which equals the
    observed information only in a balanced design."""

    def ours(fit: Any) -> Any:
        return fit.anova(L=np.eye(len(fit.params))[-2:])[["statistic", "den_df"]]

    test, statistic = ("KRmodcomp", "stat") if method == "kenward-roger" else ("SATmodcomp", "statistic")
    hypothesis = "tail(diag(length(lme4::fixef(fit))), 2)" if method == "kenward-roger" else "update(fit, ~ . - v:arm)"
    code = f"pbkrtest::{test}(fit, {hypothesis})$test[1, c('{statistic}', 'ddf')]"
    return Topic(
        table,
        f"lme4::lmer({formula} + ({bar}), d, control = lme4::lmerControl(optimizer = 'bobyqa'))",
        lambda d: mb.lme(formula, d, random=random).inference(method),
        {code: ours},
    )


TOPICS = {
    "orthodont-lme-ml": Topic(
        orthodont,
        "lme(distance ~ age * Sex, d, ~ age | Subject, method = 'ML', control = tight)",
        lambda d: mb.lme("distance ~ age * Sex", d, random="~ age | Subject", method="ML"),
        {
            **LME,
            **ONE_LEVEL,
            "anova(fit, Terms = c('age', 'age:Sex'))": lambda fit: fit.anova(terms=["age", "age:Sex"]),
            "anova(fit, L = c(age = 1, 'age:SexFemale' = 1))": lambda fit: fit.anova(L={"age": 1, "age:SexFemale": 1}),
            "logLik(update(fit, . ~ . - age:Sex))": lambda fit: fit.update(". ~ . - age:Sex").llf,
            "predict(fit, transform(d[3:6, ], age = 17))": lambda fit: fit.predict(orthodont()[2:6].assign(age=17)),
            **means("~ Sex | age, at = list(age = c(9, 13))", "Sex", by="age", at={"age": [9, 13]}),
        },
    ),
    "bodyweight-lme-serial": Topic(
        data("BodyWeight"),
        "lme(weight ~ Time * Diet, d, ~ Time | Rat, corCAR1(form = ~Time), varPower(form = ~Time), control = tight)",
        lambda d: mb.lme(
            "weight ~ Time * Diet",
            d,
            random="~ Time | Rat",
            correlation=mb.corCAR1(form="~ Time"),
            weights=mb.varPower(form="~ Time"),
        ),
        {
            **LME,
            **ONE_LEVEL,
            **variogram("form = ~Time", form="~ Time"),
            **variogram("form = ~Time, maxDist = 42, robust = TRUE", form="~ Time", maxDist=42, robust=True),
            **variogram("form = ~Time, nint = 6, resType = 'normalized'", nint=6, resType="normalized"),
            **variogram("form = ~Time, nint = 6, collapse = 'fixed'", nint=6, collapse="fixed"),
            **variogram("form = ~Time, breaks = c(0, 10, 30, 70)", breaks=[0, 10, 30, 70]),
        },
    ),
    "pixel-lme-nested": Topic(
        data("Pixel"),
        "lme(pixel ~ day + I(day^2) + Side, d, list(Dog = ~day, Side = ~1), control = tight)",
        lambda d: mb.lme("pixel ~ day + I(day^2) + Side", d, random={"Dog": "~ day", "Side": "~ 1"}),
        {
            **LME,
            "ranef(fit, level = 1)": lambda fit: fit.ranef(level=1),
            "coef(fit, level = 1)": lambda fit: fit.coef(level=1),
            "coef(fit)": lambda fit: fit.coef(),
        },
    ),
    "ovary-gls-ml": Topic(
        # gls misplaces normalised residuals unless the rows are in the order of the groups' levels.
        lambda: mb.datasets.load("Ovary").sort_values("Mare", kind="stable"),
        f"gls({CYCLE}, d, corAR1(form = ~ 1 | Mare), method = 'ML')",
        lambda d: mb.gls(CYCLE, d, correlation=mb.corAR1(form="~ 1 | Mare"), method="ML"),
        {
            **GLS,
            "ACF(fit, 8, 'normalized')": lambda fit: fit.ACF(8, "normalized")[["lag", "ACF"]],
            "unclass(getVarCov(fit, individual = '2'))[1:3, ]": lambda fit: fit.getVarCov(individual=2)[:3],
        },
    ),
    "wheat-gls": Topic(
        data("Wheat2"),
        "gls(yield ~ variety - 1, d)",
        lambda d: mb.gls("yield ~ variety - 1", d),
        {
            "ACF(fit, form = ~ 1 | Block)": lambda fit: fit.ACF(form="~ 1 | Block")[["lag", "ACF"]],
            **variogram("form = ~ latitude + longitude, nint = 7", form="~ latitude + longitude", nint=7),
            **variogram(
                "form = ~ latitude + longitude | Block, metric = 'manhattan', maxDist = 20, nint = 5",
                form="~ latitude + longitude | Block",
                metric="manhattan",
                maxDist=20,
                nint=5,
            ),
        },
    ),
    "trial-gls-means": Topic(
        lambda: trial().dropna(),
        "gls(change ~ log(base) + site + arm * factor(week), d)",
        lambda d: mb.gls("change ~ log(base) + site + arm * factor(week)", d),
        {
            **means("~ arm * site | week, mode = 'df.error'", ["arm", "site"], by="week"),
        },
    ),
    "oats-nested": degrees("yield ~ Variety * ordered(nitro)", data("Oats"), "~ 1 | Block/Variety"),
    "oats-no-intercept": degrees("yield ~ Variety * nitro - 1", data("Oats"), "~ 1 | Block/Variety"),
    "orthodont-no-intercept": degrees("distance ~ Sex + age - 1", orthodont, "~ 1 | Subject"),
    "orthodont-mean-of-few-rows": degrees(
        "distance ~ 1", lambda: orthodont().query("age == 8 or distance > 28"), "~ 1 | Subject"
    ),
    "orthodont-term-on-two-levels": degrees(
        "distance ~ cut(age * (Sex == 'Male'), c(-1, 0, 10, 14))", orthodont, "~ 1 | Subject"
    ),
    "mmrm-kenward-roger": mmrm(
        "kenward-roger",
        "Kenward-Roger",
        {
            **means("~ visit, weights = 'proportional'", "visit", weights="proportional"),
            **means("~ 1, at = list(base = c(15, 30), site = 'west')", at={"base": [15, 30], "site": "west"}),
            **contrasts("'pairwise'", "pairwise"),
            **contrasts("'revpairwise', adjust = 'sidak'", "revpairwise", adjust="sidak"),
            **contrasts("'trt.vs.ctrl', adjust = 'none'", "trt.vs.ctrl", adjust="none"),
            **contrasts("'trt.vs.ctrl', ref = 3, adjust = 'holm'", "trt.vs.ctrl", ref="high", adjust="holm"),
            **contrasts("'consec', adjust = 'bonferroni'", "consec", adjust="bonferroni"),
            **contrasts("list(active = c(-1, 0.5, 0.5), dose = c(0, -1, 1))", ACTIVE),
        },
    ),
    "mmrm-bias-reduced": mmrm("bias-reduced", "Empirical-Bias-Reduced", contrasts("'pairwise'", "pairwise")),
    "pbkrtest-split-plot": pbkrtest(
        data("Oats"), "yield ~ nitro + Variety", "1 | Block/Variety", "~ 1 | Block/Variety", "kenward-roger"
    ),
    "pbkrtest-slopes": pbkrtest(orthodont, "distance ~ age * Sex", "age | Subject", "~ age | Subject", "kenward-roger"),
    "pbkrtest-unbalanced": pbkrtest(
        lambda: trial().dropna(), "change ~ v * arm", "v | id", "~ v | id", "satterthwaite"
    ),
}


def ask_r(topic: Topic) -> dict[str, list[float]]:
    call("base::source", file=str(Path(__file__).with_name("accessor_answers.R")))
    given = {"d": Frame(topic.table()), "model": topic.r, "questions": {code: code for code in topic.questions}}
    answers = call("base::do.call", what="accessor_answers", args=given)
    return {code: [float(f"{value:.10g}") for value in values] for code, values in answers.items()}


def main() -> None:
    lines = [
        f"{json.dumps(name)}: {json.dumps(ask_r(topic))}".replace('], "', '],\n  "') for name, topic in TOPICS.items()
    ]
    versions = json.dumps(call("package_versions", packages=["nlme", "mmrm", "emmeans", "pbkrtest"]))
    answers = ",\n".join(lines)
    write_atomically(GOLDENS, f'{{"format": {FORMAT}, "versions": {versions}, "answers": {{\n{answers}\n}}}}\n')


if __name__ == "__main__":
    main()
