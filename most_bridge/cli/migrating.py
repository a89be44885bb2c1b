"""`most-bridge migrate`."""

from pathlib import Path

from most_bridge.cli.fitting import progress
from most_bridge.errors import DataError
from most_bridge.harness.migration import MigratedFit, migrate

LAST_LINES = 15


def run_migrate(script: Path, out: Path, *, overwrite: bool, directory: Path | None, timeout: float) -> bool:
    """Whether every fit agrees with R. A script that stops or fits nothing is bad input."""

    def show(each: MigratedFit) -> None:
        progress(f"  checked {each.name}")

    progress(f"Running {script} in R")
    migration = migrate(script, out, overwrite, directory=directory, timeout=timeout, progress=show)
    outputs = migration.outputs
    print(migration)
    print(f"\nWrote {outputs.script}, {outputs.tests} and {outputs.html}.")
    if outputs.data.is_dir():
        print(f"{outputs.data} holds a copy of the data that the fits used.")
    if migration.error is not None:
        if last := migration.console.strip().splitlines()[-LAST_LINES:]:
            progress("\n".join(["R last printed:", *(f"  {line}" for line in last)]))
        where = (directory or Path()).absolute()
        raise DataError(f"{script} did not finish. It ran in {where}; --directory changes that.\n{migration.error}")
    if not migration.fits:
        raise DataError(f"{script} ran, but fitted no model that can be captured, such as gls, lme, orm or clm.")
    return migration.ok
