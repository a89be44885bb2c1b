"""Where R and the reference package are."""

import functools
import importlib.util
import os
import shutil
import sys
from pathlib import Path

HOW_TO_GET_R = (
    "Install R, nlme and rpy2 (with conda: `conda install -c conda-forge r-base r-nlme rpy2`; beside an existing R: "
    '`pip install "most-bridge[r]"`), then run `most-bridge doctor` to see what is still missing.'
)


def find_r() -> Path | None:
    """R's executable: from R_HOME, else Python's own environment (which rpy2 was built for), else PATH."""
    home = os.environ.get("R_HOME")
    places = [Path(home, "bin")] if home else []
    places += [Path(sys.prefix, "bin"), Path(sys.prefix, "Scripts"), Path(sys.prefix, "lib", "R", "bin")]
    found = shutil.which("R", path=os.pathsep.join([*map(str, places), os.environ.get("PATH", "")]))
    return Path(found) if found else None


def r_available() -> bool:
    """Whether R and rpy2 are installed. It starts nothing."""
    return find_r() is not None and importlib.util.find_spec("rpy2") is not None


@functools.cache
def reference_package() -> Path:
    """The R package's folder: inside most_bridge when installed, beside it in a checkout."""
    library = Path(__file__).resolve().parents[1]
    installed = library / "r_reference"
    return installed if installed.is_dir() else library.parent / "r_reference"
