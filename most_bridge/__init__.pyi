# The public names. `__init__.py` reads this file to import each on first use.

from . import datasets as datasets
from .errors import (
    ConvergenceError as ConvergenceError,
    DataError as DataError,
    FormulaError as FormulaError,
    LimitError as LimitError,
    MostBridgeError as MostBridgeError,
    RError as RError,
    RUnavailableError as RUnavailableError,
    SpecError as SpecError,
)
from .harness import (
    Verdict as Verdict,
    check_golden as check_golden,
    record_golden as record_golden,
    validate as validate,
)
from .harness.migration import from_r as from_r, migrate as migrate
from .inference.anova import anova as anova
from .inference.replicates import run_replicates as run_replicates
from .models.dynamics.call import dynamics as dynamics
from .models.glmm.call import glmm as glmm
from .models.linear.call import gls as gls, lme as lme
from .models.most.call import most as most
from .models.ordinal.call import orm as orm
from .report.html import write_report as write_report
from .structures.arma import corARMA as corARMA
from .structures.correlation import PairwiseCorrelation as PairwiseCorrelation
from .structures.floor import corExpNonIso as corExpNonIso, corFloorExp as corFloorExp, corLinTime as corLinTime
from .structures.parameters import Between as Between, Positive as Positive, Probability as Probability, Real as Real
from .structures.random_classes import (
    pdBlocked as pdBlocked,
    pdCompSymm as pdCompSymm,
    pdDiag as pdDiag,
    pdIdent as pdIdent,
    pdLogChol as pdLogChol,
    pdNatural as pdNatural,
    pdSymm as pdSymm,
)
from .structures.serial import corAR1 as corAR1, corCAR1 as corCAR1, corCompSymm as corCompSymm
from .structures.spatial import (
    corExp as corExp,
    corGaus as corGaus,
    corLin as corLin,
    corRatio as corRatio,
    corSpher as corSpher,
)
from .structures.unstructured import corSymm as corSymm
from .structures.variance_functions import (
    varComb as varComb,
    varConstPower as varConstPower,
    varConstProp as varConstProp,
    varExp as varExp,
    varFixed as varFixed,
    varIdent as varIdent,
    varPower as varPower,
)
from .tables import read_table as read_table
from .transition.closed_forms import (
    floor_from_ratio as floor_from_ratio,
    implied as implied,
    ratio_from_floor as ratio_from_floor,
)
from .transition.diagnosis.target import correlation_target as correlation_target
from .transition.simulation.planning import plan as plan
from .transition.table import transitions as transitions
from .transition.translation import closest_transition as closest_transition

__version__: str
