"""Run the recovery studies whose module or name contains a pattern. Without one, run all and write docs/recovery.md.

Exits with 1 if a coverage that a study requires is outside 93% to 97%, or if a fit fails.
"""

import argparse
import sys
from pathlib import Path

import pandas as pd

from most_bridge.files import write_atomically
from validation.collect import listed
from validation.recovery.study import Study

PAGE = Path(__file__).resolve().parents[2] / "docs" / "recovery.md"
METHOD = """\
# Recovery studies

`./run recovery` writes this page. Each study simulates from known parameters, with seed 1, and fits every replicate.
Coverage is that of the 95% Wald interval, among the fits that gave one: a fit on a boundary gives none. With 1,000
replicates its Monte Carlo error is 0.7 points. The starred parameters must cover 93% to 97%.
"""


def section(study: Study, replicates: int, table: pd.DataFrame) -> str:
    lines = [f"## {study.name}", "", f"{study.design} Replicates: {replicates:,}; failed: {table.failures.max()}.", ""]
    lines += ["| parameter | truth | bias | RMSE | coverage | intervals |", "| --- | --: | --: | --: | --: | --: |"]
    for name, row in table.iterrows():
        star, coverage = r" \*" * (name in study.covered), f"{row.coverage:.1%}" if row.intervals else ""
        numbers = f"{row.truth:.4g} | {row.bias:.2g} | {row.rmse:.2g} | {coverage} | {row.intervals:.0f}"
        lines.append(f"| `{name}`{star} | {numbers} |")
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m validation.recovery", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--replicates", type=int)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    sections, ok = [], True
    for study in listed("validation.recovery", "STUDIES", options.pattern):
        table = study.run(options.replicates, workers=options.workers)
        ok &= bool(table.coverage[list(study.covered)].between(0.93, 0.97).all() and not table.failures.any())
        sections.append(section(study, options.replicates or study.replicates, table))
        print(sections[-1], flush=True)
    if not sections:
        parser.error(f"no study matches {options.pattern!r}")
    if not options.pattern and not options.replicates:
        write_atomically(PAGE, "\n".join([METHOD, *sections]))
    return 0 if ok else 1


if __name__ == "__main__":
    sys.exit(main())
