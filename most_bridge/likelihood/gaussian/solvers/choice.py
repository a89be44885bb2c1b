"""Which solver factors a correlation structure."""

from most_bridge.errors import refuse_past
from most_bridge.likelihood.gaussian.solvers.basic import DenseSolver, MarkovSolver, Solver
from most_bridge.likelihood.gaussian.solvers.state_space import StateSpaceSolver
from most_bridge.structures.correlation import BoundCorrelation

# Short series share few patterns, and a pattern's matrix costs less than one pass of the filter.
SHORTEST_FILTERED = 16
MOST_STATE_CELLS = 4e7


def solver_class(correlation: BoundCorrelation) -> type[Solver]:
    if correlation.markov:
        return MarkovSolver
    if not correlation.states or not _filter_is_faster(correlation):
        return DenseSolver
    cells = len(correlation.schedule.times) * correlation.states**2
    refuse_past(MOST_STATE_CELLS, cells, "The number of rows times the square of the order", "Use a lower order.")
    return StateSpaceSolver


def _filter_is_faster(correlation: BoundCorrelation) -> bool:
    """Compares measured costs of one evaluation, in microseconds."""
    schedule, states = correlation.schedule, correlation.states
    sizes, rows = schedule.sizes.astype(float), len(schedule.times)
    if sizes.max() < SHORTEST_FILTERED:
        return False
    factoring = 0.02 * sizes**2 + 3e-5 * sizes**3
    regular = schedule.gaps.min() == schedule.gaps.max()
    dense = (factoring.max() if regular else factoring.sum()) + 6e-4 * (sizes**2).sum()
    one_filter = regular and sizes.min() == sizes.max()
    filtering = (0.04 + 0.02 * states**2.8) * (sizes.max() if one_filter else rows) + 0.04 * states**1.5 * rows
    return bool(200 + 200 * states + filtering < dense)
