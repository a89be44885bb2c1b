"""Migrate nlme's own scripts, then run the Python that is written for them and its tests.

    python -m validation.migration [PATTERN ...]

The scripts are those for chapters 1, 2, 4 and 5 of Pinheiro and Bates, and the examples of the help pages. They are
read from the installed package.
"""

import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import most_bridge as mb
from most_bridge.bridge import Worker
from most_bridge.harness.migration import Migration
from most_bridge.harness.migration.outputs import Outputs

CHAPTERS = ("ch01", "ch02", "ch04", "ch05")
PAGES = (
    *("gls", "lme", "lme.groupedData", "lme.lmList"),
    *("corAR1", "corARMA", "corCAR1", "corCompSymm", "corExp", "corGaus", "corLin", "corRatio", "corSpher", "corSymm"),
    *("corSpatial", "varComb", "varConstPower", "varConstProp", "varExp", "varFixed", "varIdent", "varPower"),
)


def nlme_scripts(names: list[str], folder: Path) -> list[Path]:
    """The path of each chapter, or of a page's examples once they are written into `folder`."""
    with Worker() as r:
        r.call("base::source", file=str(Path(__file__).with_name("migration.R")))
        paths = r.call("base::do.call", what="nlme_scripts", args={"names": names, "folder": str(folder)})
    return list(map(Path, paths))


def prove(names: list[str], folder: Path) -> tuple[list[Migration], list[str]]:
    """The migrations, and everything that went wrong."""
    migrations, problems = [], []
    for script in nlme_scripts(names, folder):
        migration = mb.migrate(script, folder / "migrated" / script.stem, directory=folder)
        migrations.append(migration)
        print(f"{script.stem}: {_counts([migration]) or 'no fits'}", *migration.notes, sep="\n  ", flush=True)
        problems += [f"{script.name}: {migration.error}"] * (migration.error is not None)
        problems += [f"{script.name}, line {each.line}: {each}" for each in migration.fits if not each.ok]
    written = [migration.outputs for migration in migrations if migration.fits]
    for done in run_without_r(written, folder) if written else []:
        problems += [f"{done.stdout[-3000:]}{done.stderr[-3000:]}"] * bool(done.returncode)
    return migrations, problems


def run_without_r(written: list[Outputs], folder: Path) -> list[subprocess.CompletedProcess[str]]:
    """Run the scripts, and then the tests, in a Python that cannot reach R."""
    jobs = {
        "for path in sys.argv[1:]: runpy.run_path(path, run_name='__main__')": [each.script for each in written],
        "import pytest; sys.exit(pytest.main(['-q', *sys.argv[1:]]))": [each.tests for each in written],
    }
    start = "import runpy, sys; sys.modules['rpy2'] = None\n"
    return [
        subprocess.run([sys.executable, "-c", start + code, *paths], cwd=folder, capture_output=True, text=True)
        for code, paths in jobs.items()
    ]


def _counts(migrations: list[Migration]) -> str:
    counts = Counter(each.verdict for migration in migrations for each in migration.fits)
    return ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())


def main(patterns: list[str]) -> int:
    names = [name for name in (*CHAPTERS, *PAGES) if not patterns or any(part in name for part in patterns)]
    if not names:
        sys.exit(f"No script matches. They are {', '.join((*CHAPTERS, *PAGES))}.")
    with tempfile.TemporaryDirectory() as folder:
        migrations, problems = prove(names, Path(folder))
    print(*problems, f"In all: {_counts(migrations)}.", sep="\n\n")
    print(f"{len(problems)} problems." if problems else "Every Python script ran, and its tests passed.")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
