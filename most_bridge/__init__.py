"""nlme's correlated-error models and Markov ordinal transition models, proved against R.

Names are imported on first use, so that the command line starts at once.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_EXPORTS = {
    "errors": "MostBridgeError FormulaError DataError SpecError LimitError ConvergenceError RError RUnavailableError",
    "models.linear": "gls lme",
    "models.most": "most",
    "models.orm": "orm",
    "models.glmm": "glmm",
    "inference.anova": "anova",
    "structures.parameters": "Real Positive Probability Between",
    "structures.correlation": "PairwiseCorrelation",
    "structures.floor": "corFloorExp corExpNonIso corLinTime",
    "structures.serial": "corAR1 corCAR1 corCompSymm",
    "structures.random": "pdSymm pdLogChol pdNatural pdDiag pdIdent pdCompSymm pdBlocked",
    "transition.table": "transitions",
    "models.dynamics": "dynamics",
    "harness": "validate Verdict check_golden record_golden",
    "tables": "read_table",
    "transition.closed_forms": "implied floor_from_ratio ratio_from_floor",
    "transition.translation": "closest_transition",
    "transition.target": "correlation_target",
    "transition.planning": "plan",
    "structures.arma": "corARMA",
    "structures.unstructured": "corSymm",
    "structures.spatial": "corExp corGaus corLin corRatio corSpher",
    "inference.replicates": "run_replicates",
    "structures.variance_functions": "varFixed varIdent varPower varExp varConstPower varConstProp varComb",
    "harness.migration": "migrate from_r",
    "report.html": "write_report",
    "structures.random_classes": "pdSymm pdLogChol pdNatural pdDiag pdIdent pdCompSymm pdBlocked",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
_SUBPACKAGES = ("datasets",)
__all__ = [*_MODULES, *_SUBPACKAGES]


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
