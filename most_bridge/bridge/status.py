"""What R this machine has."""

import importlib.metadata
import importlib.util
from dataclasses import dataclass, field

from most_bridge.bridge.locate import HOW_TO_GET_R, find_r
from most_bridge.bridge.worker import call
from most_bridge.errors import RError

PACKAGES = {
    "nlme": "gls, lme and linear MOST models",
    "rms": "orm, and rcs() in formulas",
    "Hmisc": "state occupancy",
    "ordinal": "ordinal models with a random effect",
    "glmmTMB": "glmm",
    "MASS": 'glmm with method="PQL"',
    "mmrm": "Satterthwaite and Kenward-Roger degrees of freedom",
    "emmeans": "least-squares means",
}


@dataclass(frozen=True)
class RStatus:
    """Versions found, None for what is missing, and `problem` when R cannot be used at all."""

    executable: str | None
    rpy2: str | None
    r: str | None = None
    packages: dict[str, str | None] = field(default_factory=dict)
    problem: str | None = None

    @property
    def ok(self) -> bool:
        return self.problem is None

    @property
    def missing(self) -> list[str]:
        return [name for name, version in self.packages.items() if version is None]

    def __str__(self) -> str:
        found = f"{self.r or 'not started'} ({self.executable})" if self.executable else "not found"
        lines = [f"{'R':<9}{found}", f"{'rpy2':<9}{self.rpy2 or 'not found'}"]
        for name, version in self.packages.items():
            advice = f'not found; to check {PACKAGES[name]}, run install.packages("{name}") in R'
            lines.append(f"{name:<9}{version or advice}")
        return "\n".join(lines + ([self.problem] if self.problem else []))


def r_status() -> RStatus:
    """Start R, if there is one, and report its version and those of the packages that references use."""
    executable = find_r()
    path = str(executable) if executable else None
    rpy2 = importlib.metadata.version("rpy2") if importlib.util.find_spec("rpy2") else None
    if path is None or rpy2 is None:
        return RStatus(path, rpy2, problem=HOW_TO_GET_R)
    try:
        versions = call("package_versions", packages=list(PACKAGES), timeout=60)
    except KeyboardInterrupt:  # which, in R, is an RError too
        raise
    except RError as error:
        return RStatus(path, rpy2, problem=str(error))
    return RStatus(path, rpy2, versions.pop("R"), versions)
