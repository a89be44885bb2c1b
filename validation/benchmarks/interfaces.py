"""Plots, the report, data files, `to_r`, `validate` and the command line, each against the same job in R."""

import sys
import tempfile
from functools import cache, partial
from pathlib import Path

from PIL import Image

import most_bridge as mb
from most_bridge.bridge import call
from most_bridge.bridge.locate import find_r
from most_bridge.formula import Frame
from most_bridge.tables import read_table
from validation.benchmarks.migration import timed
from validation.benchmarks.untuned import TERMS, car1, untidy
from validation.benchmarks.workload import Workload, in_python, in_r

SHAPES = {
    "12 subjects x 5": partial(untidy, 12, 5),
    "3,000 subjects x 3": partial(untidy, 3000, 3),
    "a factor with 500 levels": partial(untidy, 1000, 2, sites=500),
    "100,000 rows": partial(untidy, 20_000, 5),
    "200 covariates": partial(untidy, 200, 6, covariates=200),
}
TINY, MANY, LEVELS, LARGE, WIDE = SHAPES
FIT = f"lme(y ~ {TERMS}, d, ~ 1 | id, corCAR1(form = ~ time | id))"
FITTED = f"library(nlme); fit <- {FIT}"
DPI = 100


@cache
def _folder():
    return tempfile.TemporaryDirectory()


def scratch(name):
    return Path(_folder().name, name)


def of_fit(job):
    return lambda table: in_python(job)(car1(table))


def plotting(name, shape, code, size=(560, 380), note="", **options):
    """From the fit to a finished PNG file. The answer is its width and height."""

    def ours(fit):
        fit.plot(**options).savefig(scratch("plot.png"), dpi=DPI)

    def measured(contender):
        def with_size(table):
            seconds, _ = contender(table)
            with Image.open(scratch("plot.png")) as image:
                return seconds, image.size

        return with_size

    def lattice(table):
        device = f'png("{scratch("plot.png").as_posix()}", {size[0]}, {size[1]}, res = {DPI})'
        return in_r(f"{device}; print({code}); dev.off()", "0", FITTED)(table)

    return Workload(
        f"plot of {name}, {shape}", SHAPES[shape], measured(of_fit(ours)), {"lattice": measured(lattice)}, 1, note=note
    )


def reporting():
    plots = 'print(plot(Variogram(fit, form = ~ time | id))); print(qqnorm(fit, ~ resid(., type = "n")))'
    text = "capture.output(summary(fit), intervals(fit), file = tempfile())"
    code = f'{text}; svg(tempfile(fileext = "%d.svg"), 5, 3.4); {plots}; dev.off()'
    ours = of_fit(lambda fit: mb.write_report(scratch("report.html"), fit) and fit.nobs)
    note = "R writes the summary, the intervals and the same two plots as SVG files, and makes no page of them."
    return Workload(f"report, {TINY}", SHAPES[TINY], ours, {"lattice": in_r(code, "nrow(d)", FITTED)}, 1, note=note)


def _save_rds(table, path, text):
    call("base::saveRDS", object=table if text else Frame(table), file=str(path))


FORMATS = {
    "CSV": ("csv", lambda table, path: table.to_csv(path, index=False), "read.csv"),
    "RDS with factors": ("rds", partial(_save_rds, text=False), "readRDS"),
    "RDS with text": ("rds", partial(_save_rds, text=True), "readRDS"),
    "Stata": ("dta", lambda table, path: table.to_stata(path, write_index=False), "foreign::read.dta"),
}


def reading(name, shape, note=""):
    suffix, write, reader = FORMATS[name]

    def saved():
        write(SHAPES[shape](), path := scratch(f"table.{suffix}"))
        return path

    def theirs(path):
        return in_r(f'{reader}("{path.as_posix()}")', "sum(result$y)", "")(SHAPES[TINY]())

    ours = in_python(lambda path: read_table(path)["y"].sum())
    return Workload(f"reading {name}, {shape}", saved, ours, {reader: theirs}, 1, note=note)


def writing_r(shape):
    code = 'deparse(d[c("id", "time", "tx", "age", "y")], control = c("all", "digits17"))'
    ours = of_fit(lambda fit: fit.to_r() and fit.nobs)
    return Workload(f"to_r, {shape}", SHAPES[shape], ours, {"deparse": in_r(code, "nrow(d)")}, 1)


def validating(shape):
    ours = of_fit(lambda fit: mb.validate(fit).reference.fit.loglik)

    def allowance(table):
        seconds, loglik = in_r(f"fit <- {FIT}; intervals(fit); fit")(table)
        return 2 * seconds + 5, loglik

    note = "It runs R's own fit and then examines R's likelihood, so it is held to the allowance of migrate."
    return Workload(f"validate, {shape}", SHAPES[shape], ours, {"2 x nlme + 5 s": allowance}, 1, note=note)


def command(shape, note=""):
    """Whole processes, from the CSV file to the printed summary. The answer is the exit status."""

    def files():
        SHAPES[shape]().to_csv(scratch("table.csv"), index=False)
        lines = ['model = "lme"', f'formula = "y ~ {TERMS}"', 'random = "~ 1 | id"']
        scratch("model.toml").write_text("\n".join([*lines, 'correlation = "corCAR1(form = ~ time | id)"']))
        read = f'd <- read.csv("{scratch("table.csv").as_posix()}")'
        scratch("fit.R").write_text(f"{read}; {FITTED}; summary(fit); intervals(fit)")

    def ours(_):
        return timed(sys.executable, "-m", "most_bridge.cli", "fit", scratch("model.toml"), scratch("table.csv"))[1]

    def rscript(_):
        return timed(find_r(), "--no-echo", "--no-restore", f"--file={scratch('fit.R')}")[1]

    return Workload(
        f"`most-bridge fit`, {shape}", files, in_python(ours), {"Rscript": in_python(rscript)}, 1, note=note
    )


RESIDUALS = "plot(fit)"
VARIOGRAM = "plot(Variogram(fit, form = ~ time | id))"
CURVES = "plot(augPred(fit, ~time, level = 0:1), layout = c(4, 3))"

LETTERING = (
    "Ours has a title and a legend. matplotlib takes 10 ms to set the letters, 6 ms to write the PNG file and 2 ms to "
    "make the axes, before anything else is drawn."
)

WORKLOADS = [
    plotting("residuals", TINY, RESIDUALS, note="Level with lattice, as is the plot of normal quantiles."),
    plotting("the ACF", TINY, "plot(ACF(fit), alpha = 0.05)", note=LETTERING, kind="acf"),
    plotting("the variogram", TINY, VARIOGRAM, note=LETTERING, kind="variogram"),
    plotting("subjects' curves", TINY, CURVES, (1000, 600), kind="subjects"),
    plotting("residuals", MANY, RESIDUALS),
    plotting("residuals", LEVELS, "plot(fit, factor(site) ~ resid(.), abline = 0)", against="site"),
    reporting(),
    reading(
        "CSV",
        TINY,
        "A bare pandas.read_csv takes as long as read.csv. We also find the delimiter, the header and the types.",
    ),
    reading("CSV", LARGE),
    reading("CSV", WIDE),
    reading(
        "RDS with text", LARGE, "The rdata library's parser alone takes 1.3 s, as it reads each cell of text in Python."
    ),
    reading(
        "RDS with factors",
        LARGE,
        "The rdata library's parser alone takes 90 ms, as it reads each of the 20,000 levels in Python.",
    ),
    reading(
        "Stata",
        LARGE,
        "Nearly all of it is pyreadstat, which reads SAS files too. pandas takes 54 ms, and garbles some text.",
    ),
    writing_r(LARGE),
    validating(MANY),
    command(TINY, "Importing pandas alone takes 0.22 s, longer than the whole of Rscript, and SciPy 0.08 s more."),
    command(MANY),
]
