"""The commands' arguments and help."""

import argparse
from pathlib import Path
from typing import Any

from most_bridge import __version__

ABOUT = """Fit nlme's models and MOST models in Python, and prove them against R.

The exit status is 0 when all is well, 1 on a mismatch with R and 2 on bad input."""

DEMO = """Fit bundled trials and compare the estimates with R's.

Without R, the comparison is with R's stored results."""

FIT = """Fit the model in MODEL.toml to the table in DATA.

A model file looks like this:
    model = "gls"
    formula = "y ~ tx * time"
    correlation = "corFloorExp(form = ~ time | id)"
"""

MIGRATE = """Run an R script, and move its fits to Python.

The script is run, with everything that it does, as by Rscript. Each gls, lme,
Gls, orm, lrm, clm and clmm fit is refitted in Python and compared with R's.
DIR gets a Python script, a pytest file, goldens and reports.

The data that the fits use are copied into DIR. Nothing already in DIR is
replaced without --overwrite.

The exit status is 1 if a fit differs or is unsupported, and 2 if the script
stops or fits nothing."""

DOCTOR = "Say which R and packages are found, and how to get the rest."


def parse(arguments: list[str]) -> dict[str, Any]:
    """The `command` and its options. After help or a mistake, it exits."""
    style: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
    parser = argparse.ArgumentParser("most-bridge", description=ABOUT, **style)
    parser.add_argument("--version", action="version", version=f"most-bridge {__version__}", help="Print the version.")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)

    def command(name: str, text: str) -> Any:
        return commands.add_parser(name, help=text.partition("\n")[0], description=text, **style).add_argument

    add = command("demo", DEMO)
    add("--out", type=Path, metavar="DIR", help="Write a report, and the data and model files, to this folder.")
    add("--overwrite", action="store_true", help="Replace files in DIR that were changed.")

    add = command("fit", FIT)
    add("model", type=Path, metavar="MODEL.toml", help="The model and its arguments.")
    add("data", type=Path, metavar="DATA", help="A CSV, TSV, Excel, Parquet, RDS, SAS or Stata file.")
    add("--validate", action="store_true", help="Fit the model in R too, and compare.")
    add("--report", type=Path, metavar="FILE.html", help="Write a report to this file.")
    add("--by", metavar="COLUMN", help="The arms, for the report's occupancy.")
    add("--json", action="store_true", dest="as_json", help="Print the results as JSON.")
    add("--sheet", metavar="NAME", help="The sheet of a workbook.")
    add("--encoding", metavar="NAME", help="The encoding of DATA, if not UTF-8.")
    add("--timeout", type=seconds, default=600, metavar="SECONDS", help="R's time limit, 600 by default.")

    add = command("migrate", MIGRATE)
    add("script", type=Path, metavar="SCRIPT.R", help="The R script, unchanged.")
    add("--out", type=Path, metavar="DIR", required=True, help="The folder to write to.")
    add("--overwrite", action="store_true", help="Replace an earlier migration in DIR.")
    add("--directory", type=Path, metavar="FOLDER", help="Where the script runs, if not the current folder.")
    add("--timeout", type=seconds, default=21600, metavar="SECONDS", help="The script's time limit, 21600 by default.")

    command("doctor", DOCTOR)
    if not arguments:
        parser.exit(2, parser.format_help())
    return vars(parser.parse_args(arguments))


def seconds(text: str) -> float:
    if not float(text) >= 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return float(text)
