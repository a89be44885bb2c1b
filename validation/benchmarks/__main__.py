"""Run the benchmarks whose module or name contains a pattern. Without one, run all and write docs/benchmarks.md.

Exits with 1 if a required ratio or memory limit is missed, or if a peer's answer differs from ours.
"""

import argparse
import sys

from validation.benchmarks.measure import chosen, measure_memory, measure_speed
from validation.benchmarks.page import write_page


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m validation.benchmarks", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--no-memory", action="store_true", help="leave out the memory limits")
    options = parser.parse_args()
    speeds, memories = [], []
    for workload in chosen("WORKLOADS", options.pattern):
        speeds.append(measure_speed(workload))
        print(speeds[-1], flush=True)
    for limit in [] if options.no_memory else chosen("MEMORY_LIMITS", options.pattern):
        memories.append(measure_memory(limit))
        print(memories[-1], flush=True)
    if not speeds and not memories:
        parser.error(f"no benchmark matches {options.pattern!r}")
    if not options.pattern and not options.no_memory:
        write_page(speeds, memories)
    return 0 if all(result.ok for result in [*speeds, *memories]) else 1


if __name__ == "__main__":
    sys.exit(main())
