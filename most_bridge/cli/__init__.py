"""The `most-bridge` command. Each command imports what it needs when it runs, so that --help is instant."""

import errno
import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from most_bridge import __version__
from most_bridge.errors import MostBridgeError

MISMATCH, BAD_INPUT, CRASH = 1, 2, 3
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"most-bridge {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Fit nlme's models and MOST models in Python, and prove them against R.

    The exit status is 0 when all is well, 1 on a mismatch with R and 2 on bad input.
    """


@app.command()
def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a report, and the data and model files, to this folder.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files in DIR that were changed.")] = False,
) -> None:
    """Fit bundled trials and compare the estimates with R's.

    Without R, the comparison is with R's stored results.
    """
    from most_bridge.cli.demonstration import run_demo

    _exit_unless(run_demo(out, overwrite=overwrite))


@app.command()
def fit(
    model: Annotated[Path, typer.Argument(metavar="MODEL.toml", help="The model and its arguments.")],
    data: Annotated[Path, typer.Argument(metavar="DATA", help="A CSV, TSV, Excel, Parquet, RDS, SAS or Stata file.")],
    validate: Annotated[bool, typer.Option("--validate", help="Fit the model in R too, and compare.")] = False,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a report to this file.")] = None,
    by: Annotated[str | None, typer.Option(metavar="COLUMN", help="The arms, for the report's occupancy.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of a workbook.")] = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="The encoding of DATA, if not UTF-8.")] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=1, help="R's time limit.")] = 600,
) -> None:
    """Fit the model in MODEL.toml to the table in DATA.

    \b
    A model file looks like this:
        model = "gls"
        formula = "y ~ tx * time"
        correlation = "corFloorExp(form = ~ time | id)"
    """
    from most_bridge.cli.fitting import run_fit

    _exit_unless(
        run_fit(
            model,
            data,
            validate=validate,
            report=report,
            by=by,
            as_json=as_json,
            sheet=sheet,
            encoding=encoding,
            timeout=timeout,
        )
    )


@app.command()
def migrate(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT.R", help="The R script, unchanged.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier migration in DIR.")] = False,
    directory: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Where the script runs, if not the current folder.")
    ] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=1, help="The script's time limit.")] = 21600,
) -> None:
    """Run an R script, and move its fits to Python.

    The script is run, with everything that it does, as by Rscript. Each gls, lme, Gls, orm, lrm, clm and clmm fit is
    refitted in Python and compared with R's. DIR gets a Python script, a pytest file, goldens and reports.

    The data that the fits use are copied into DIR. Nothing already in DIR is replaced without --overwrite.

    The exit status is 1 if a fit differs or is unsupported, and 2 if the script stops or fits nothing.
    """
    from most_bridge.cli.migrating import run_migrate

    _exit_unless(run_migrate(script, out, overwrite=overwrite, directory=directory, timeout=timeout))


@app.command()
def doctor() -> None:
    """Say which R and packages are found, and how to get the rest."""
    from most_bridge.bridge.status import r_status

    print(f"most-bridge {__version__} on Python {sys.version.split()[0]} ({sys.executable})\n")
    status = r_status()
    print(status)
    if not status.ok:
        print("\nFitting, and checking against goldens, work without R. Validating live and migrating need it.")
    else:
        print("\nR works." if status.missing else "\nR works, and every model can be validated.")


def _exit_unless(all_is_well: bool) -> None:
    if not all_is_well:
        raise typer.Exit(MISMATCH)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a level's name may be outside the terminal's encoding
    try:
        app(arguments, prog_name="most-bridge")
    except MostBridgeError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except Exception as error:
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno in NO_ROOM):
            what = "memory" if isinstance(error, MemoryError) else "disk space"
            print(f"Error: There is not enough {what} ({error}).", file=sys.stderr)
            sys.exit(BAD_INPUT)
        # Python's own status for a crash is 1, which a CI job would read as a mismatch.
        sys.excepthook(*sys.exc_info())
        sys.exit(CRASH)
