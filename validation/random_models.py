"""Fit seeded random gls and lme models here and in nlme. We must not fail where it succeeds, nor end below it.

python -m validation.random_models [--models 500] [--first 0]
"""

import argparse
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import most_bridge as mb
from most_bridge.bridge import call
from most_bridge.formula import Frame
from validation.random_designs import RandomModel, random_model

# nlme's own tolerance leaves it this far short of a maximum. Ours is 1e-9.
STOPPED_SHORT = 1e-4
BELOW = 1e-5
NO_SOLUTION = "we refuse, and what nlme returns is not the maximum at its own weights"
FAULTS = ("we fail, nlme does not", "we end below nlme")


def in_nlme(model: RandomModel) -> dict:
    call("base::source", file=str(Path(__file__).with_suffix(".R")))
    return call("base::do.call", what="fit_code", args={"d": Frame(model.table), "code": model.r_code})


def recomputed(fit) -> float:
    """R's likelihood at nlme's estimates. The one printed is at stale weights from fitted(.), or may be rounding."""
    return mb.validate(fit).reference.fit.loglik


def is_not_a_fixed_point(model: RandomModel, reply: dict) -> bool:
    """With weights from fitted(.), a fit must be the maximum at its own fitted values. R confirms a higher one."""
    if model.arguments.get("weights") != mb.varPower():
        return False
    # Independence is a special case of every correlation structure, and the easiest to be sure of.
    arguments = model.arguments | {"weights": mb.varPower(form="~ frozen"), "correlation": None}
    frozen = replace(model, table=model.table.assign(frozen=reply["fitted"]), arguments=arguments)
    try:
        check = mb.validate(frozen.fit())
    except mb.MostBridgeError:
        return False
    return check.reference.at_ours > reply["loglik"] + 1


def outcome(model: RandomModel) -> str:
    reply = in_nlme(model)
    theirs = reply.get("loglik")
    try:
        fit = model.fit()
    except mb.MostBridgeError:
        if theirs is None:
            return "both fail"
        return NO_SOLUTION if is_not_a_fixed_point(model, reply) else FAULTS[0]
    if theirs is None:
        return "nlme fails, we do not"
    if fit.llf < theirs - BELOW:
        return FAULTS[1] if fit.llf < recomputed(fit) - BELOW else "nlme prints more than its estimates attain"
    return "nlme stops short" if fit.llf > theirs + STOPPED_SHORT else "the same maximum"


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m validation.random_models", description=__doc__)
    parser.add_argument("--models", type=int, default=500)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    options, counts = parser.parse_args(arguments), Counter[str]()
    for seed in range(options.first, options.first + options.models):
        model = random_model(seed)
        counts[found := outcome(model)] += 1
        if found in FAULTS:
            print(f"Seed {seed}, {found}: {model.r_code}", file=sys.stderr)
    print("| outcome | models |\n| --- | --- |")
    for name in dict.fromkeys([*dict(counts.most_common()), *FAULTS]):
        print(f"| {name} | {counts[name]} |")
    return int(any(counts[fault] for fault in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
