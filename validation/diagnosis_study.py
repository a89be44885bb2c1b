"""False alarms and power of `fit.diagnose()` at 400 subjects and 12 visits: `python -m validation.diagnosis_study`.

Prints a Markdown table. Exits with 1 if a true model raises more than 6% false alarms, or a wrong one is given the
right advice first in fewer than 80% of studies.
"""

import argparse
import sys
from functools import partial

from scipy.stats import binomtest

from most_bridge.inference.replicates import run_replicates
from validation.diagnosis_scenarios import SCENARIOS

MOST_FALSE_ALARMS, LEAST_POWER = 0.06, 0.8


def one_study(scenario, replicates, random):
    diagnosis = scenario.fit(scenario.draw(random)).diagnose(replicates, seed=random)
    return not diagnosis.adequate, diagnosis.remedies[:1] == [scenario.remedy], diagnosis.failed


def share(count, total):
    interval = binomtest(count, total).proportion_ci()
    return f"{count / total:.1%} ({interval.low:.1%} to {interval.high:.1%})"


def main():
    parser = argparse.ArgumentParser(prog="python -m validation.diagnosis_study", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the scenarios whose name contains this")
    parser.add_argument("--true", type=int, default=120, help="studies for each true model")
    parser.add_argument("--wrong", type=int, default=30, help="studies for each wrong model")
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    if not any(options.pattern in scenario.name for scenario in SCENARIOS):
        parser.error(f"no scenario matches {options.pattern!r}")
    print("| scenario | studies | alarms | right advice first | failed studies | failed replicates |")
    print("| --- | --- | --- | --- | --- | --- |")
    met = True
    for number, scenario in enumerate(SCENARIOS):
        if options.pattern not in scenario.name:
            continue
        studies, task = (
            options.wrong if scenario.remedy else options.true,
            partial(one_study, scenario, options.replicates),
        )
        seed = options.seed * len(SCENARIOS) + number
        run = run_replicates(task, studies, seed=seed, workers=options.workers, description=scenario.name)
        alarms, right, failed = (sum(value[column] for value in run.values) for column in range(3))
        # A study that fails counts against the diagnosis either way.
        met &= (
            right >= LEAST_POWER * studies
            if scenario.remedy
            else alarms + len(run.failures) <= MOST_FALSE_ALARMS * studies
        )
        advice = share(right, studies) if scenario.remedy else ""
        print(
            f"| {scenario.name} | {studies} | {share(alarms, studies)} | {advice} | {len(run.failures)} | {failed} |",
            flush=True,
        )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
