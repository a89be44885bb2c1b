"""Run the benchmarks whose module or name contains a pattern. Without one, run all and write docs/benchmarks.md.

Exits with 1 if a required ratio or a limit is missed, or if a peer's answer differs from ours.
"""

import argparse
import sys
from collections.abc import Iterable
from typing import Any

from validation.benchmarks.measure import chosen, measure_growth, measure_memory, measure_speed, measure_starts
from validation.benchmarks.page import write_page


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m validation.benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--no-memory", action="store_true", help="leave out the memory limits")
    options = parser.parse_args()
    pattern = options.pattern
    speeds = shown(map(measure_speed, chosen("WORKLOADS", pattern)))
    memories = [] if options.no_memory else shown(map(measure_memory, chosen("MEMORY_LIMITS", pattern)))
    growths = shown(map(measure_growth, chosen("SCALINGS", pattern)))
    starts = shown(measure_starts(list(chosen("START_UPS", pattern))))
    results = [*speeds, *memories, *growths, *starts]
    if not results:
        parser.error(f"no benchmark matches {pattern!r}")
    if not pattern and not options.no_memory:
        write_page(speeds, memories, growths, starts)
    return 0 if all(result.ok for result in results) else 1


def shown(results: Iterable[Any]) -> list[Any]:
    kept = []
    for result in results:
        print(result, flush=True)
        kept.append(result)
    return kept


if __name__ == "__main__":
    sys.exit(main())
