"""Write the catalogue's goldens from R: `python -m validation.record [pattern ...]`.

A pattern is part of a case's name, or a glob. Goldens that are up to date are left as they are.
"""

import argparse
import sys
import time
from fnmatch import fnmatchcase

from most_bridge.errors import MostBridgeError
from most_bridge.harness import record_golden
from validation.catalogue import GOLDENS, cases


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m validation.record", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    patterns = parser.parse_args(arguments).patterns
    chosen = [case for name, case in cases().items() if any(fnmatchcase(name, f"*{each}*") for each in patterns)]
    if not chosen:
        parser.error(f"no case matches {' or '.join(patterns)}")
    surprises = 0
    for case in chosen:
        started = time.perf_counter()
        try:
            check = record_golden(case.fit(), case.golden)
        except MostBridgeError as error:
            print(f"{case.name}: {error}")
            surprises += 1
            continue
        print(f"{case.name:<52}{check.verdict:<17}{time.perf_counter() - started:5.1f} s", flush=True)
        if not case.expects(check.verdict):
            print(f"Expected {case.verdict}, not {check}\n")
            surprises += 1
    for path in sorted(GOLDENS.glob("*.json")):
        if path.stem not in cases():
            print(f"{path.name} belongs to no case. Delete it.")
    return int(surprises > 0)


if __name__ == "__main__":
    sys.exit(main())
