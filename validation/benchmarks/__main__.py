"""Run the benchmarks whose module or name contains a pattern, or all of them.

docs/benchmarks.md is rewritten whenever this checkout has measured every benchmark, from the latest result of each.
Exits with 1 if a required ratio or a limit is missed, or if a peer's answer differs from ours.
"""

import argparse
import json
import sys
from collections.abc import Iterable
from dataclasses import fields
from functools import partial
from typing import Any

from most_bridge.files import write_atomically
from validation.benchmarks import measure
from validation.benchmarks.page import write_page

LATEST = measure.ROOT / "build" / "benchmarks.json"
# For each list of benchmarks, the class of its results, whose first field is the benchmark, and how to get them.
KINDS: dict[str, tuple[Any, Any]] = {
    "WORKLOADS": (measure.Speed, partial(map, measure.measure_speed)),
    "MEMORY_LIMITS": (measure.Memory, partial(map, measure.measure_memory)),
    "SCALINGS": (measure.Growth, partial(map, measure.measure_growth)),
    "START_UPS": (measure.Start, measure.measure_starts),
}


def run(pattern: str, latest: dict[str, list[Any]]) -> Iterable[bool]:
    for kind, (_, measure_all) in KINDS.items():
        for result in measure_all(list(measure.chosen(kind, pattern))):
            print(result, flush=True)
            benchmark, *figures = (getattr(result, field.name) for field in fields(result))
            latest[f"{kind}: {benchmark.name}"] = figures
            write_atomically(LATEST, json.dumps(latest))
            yield result.ok


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m validation.benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    pattern = parser.parse_args().pattern
    latest = json.loads(LATEST.read_text()) if pattern and LATEST.exists() else {}
    passed = list(run(pattern, latest))
    if not passed:
        parser.error(f"no benchmark matches {pattern!r}")
    every = {kind: list(measure.chosen(kind, "")) for kind in KINDS}
    if all(f"{kind}: {each.name}" in latest for kind in KINDS for each in every[kind]):
        write_page(*([KINDS[kind][0](each, *latest[f"{kind}: {each.name}"]) for each in every[kind]] for kind in KINDS))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
