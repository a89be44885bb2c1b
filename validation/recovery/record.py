"""Write from R the goldens of the quick recovery studies: `python -m validation.recovery.record`.

R fits the same simulated studies that the tests do, and its estimates and intervals are summarised in the same way.
"""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from most_bridge.bridge import call
from most_bridge.files import write_atomically
from most_bridge.harness import ask_r
from validation.recovery import linear

GOLDEN = Path(__file__).with_name("quick.json")
REPLICATES = 25


def intervals_from_r(name: str, generator: np.random.Generator) -> pd.DataFrame:
    estimates = ask_r(linear.FITS[name](generator)).optimum.estimates
    return pd.DataFrame(estimates.values(), index=[key[1] for key in estimates]).rename(columns={"value": "estimate"})


def main() -> None:
    studies = [replace(study, replicate=partial(intervals_from_r, study.name)) for study in linear.STUDIES]
    tables = {study.name: study.run(REPLICATES, workers=1).to_dict("index") for study in studies}
    versions = call("package_versions", packages=["nlme"])
    write_atomically(GOLDEN, json.dumps({"format": 1, "versions": versions, "studies": tables}, indent=1) + "\n")


if __name__ == "__main__":
    main()
