"""Write every golden in the repository from R: `./run goldens`."""

import subprocess
import sys

COMMANDS = (
    (sys.executable, "-m", "validation.record"),
    (sys.executable, "-m", "validation.accessors"),
    (sys.executable, "-m", "validation.recovery.record"),
    ("env", "LANG=C.UTF-8", "Rscript", "validation/formula_goldens.R"),
    ("Rscript", "validation/occupancy_reference.R", "most_bridge/datasets", "tests/transition/goldens/hmisc.csv"),
)

if __name__ == "__main__":
    sys.exit(max([subprocess.run(command).returncode for command in COMMANDS]))
