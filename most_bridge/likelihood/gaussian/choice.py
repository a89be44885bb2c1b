"""Which solver factors a correlation structure."""

from most_bridge.likelihood.gaussian.solvers import DenseSolver, MarkovSolver, Solver
from most_bridge.structures.correlation import BoundCorrelation


def solver_class(correlation: BoundCorrelation) -> type[Solver]:
    return MarkovSolver if correlation.markov else DenseSolver
