"""A few stand-ins for many subjects whose chains differ only by a shift of the linear predictor.

Covariates that never change and meet nothing that does, such as age or site, give each subject one such shift. An
average over subjects is then an integral over the shift, and Gauss's rule for the shifts' own distribution takes it.
"""

from typing import NamedTuple

import numpy as np

from most_bridge.arrays import Array, Indices
from most_bridge.formula.terms import Terms
from most_bridge.transition.occupancy.population import by_subject, subject_kinds
from most_bridge.transition.simulation.law import OrdinalLaw
from most_bridge.transition.simulation.visits import Visits, rows_of


class StandIns(NamedTuple):
    """Each has the visits of one of the `subjects`, with a `shift`. Its `columns` are the fixed ones of the design."""

    subjects: Indices
    weight: Array
    shift: Array
    columns: Array

    def take(self, at: slice) -> "StandIns":
        return StandIns(self.subjects[at], self.weight[at], self.shift[at], self.columns[at])


class Pool:
    """`fixed` marks the coefficients whose columns stay the same throughout a subject's follow-up."""

    def __init__(self, law: OrdinalLaw, visits: Visits, weight: Array) -> None:
        design, (count, occasions) = law.predictors.design, visits.planned.shape
        steady = {name for name in visits.frame.names if by_subject(visits.frame.column(name), count).shape[1] <= 1}
        is_fixed = np.array([True, *(steady.issuperset(names) for names in design.term_variables)])
        self.fixed = is_fixed[design.assign[len(design.assign) - len(law.beta) :]]
        shaping = {name for names, fixed in zip(design.term_variables, is_fixed[1:]) if not fixed for name in names}
        shaping.update(*(other.columns for other in law.designs if other is not design))
        first = rows_of(visits.frame, np.arange(count) * occasions).assign({law.lag: visits.baseline})
        shaping.update(first.used(*Terms(design.formula.rhs, design.formula.response).offsets))
        self.kind = subject_kinds(visits, [name for name in visits.frame.names if name in shaping])[1]
        self.weight, self.sizes = weight, np.bincount(self.kind)
        self.columns = law.predictors.matrices(first)[0][:, self.fixed]
        self.shift = self.columns @ law.beta[self.fixed]

    @property
    def everyone(self) -> StandIns:
        return StandIns(np.arange(len(self.kind)), self.weight, np.zeros(len(self.kind)), self.columns)

    def count(self, most: int) -> int:
        return int(np.minimum(self.sizes, most).sum())

    def stand_ins(self, most: int) -> StandIns:
        """At most this many for each kind of subject."""
        alone = np.flatnonzero(self.sizes[self.kind] <= most)
        parts = [(alone, self.weight[alone], np.zeros(len(alone)), self.columns[alone])]
        for members in np.split(np.argsort(self.kind, kind="stable"), self.sizes.cumsum()[:-1]):
            if len(members) > most and self.weight[members].any():
                shifts = self.shift[members] - self.shift[members[0]]
                nodes, weights, columns = _gauss_rule(shifts, self.weight[members], self.columns[members], most)
                parts.append((np.full(len(nodes), members[0]), weights, nodes, columns))
        return StandIns(*map(np.concatenate, zip(*parts)))


def _gauss_rule(points: Array, weights: Array, columns: Array, most: int) -> tuple[Array, Array, Array]:
    """Nodes and weights by Lanczos's method, and at each node the columns' regression on polynomials in the points."""
    root = np.sqrt(weights / weights.sum())
    basis = root[None]
    while len(basis) < most:
        following = points * basis[-1]
        for _ in range(2):
            following -= basis @ following @ basis
        if (length := np.linalg.norm(following)) <= 1e-9:  # The points have no more distinct values.
            break
        basis = np.vstack([basis, following / length])
    nodes, vectors = np.linalg.eigh(basis * points @ basis.T)
    nodes, vectors = nodes[vectors[0] != 0], vectors[:, vectors[0] != 0]
    return nodes, weights.sum() * vectors[0] ** 2, (vectors / vectors[0]).T @ (basis * root @ columns)
