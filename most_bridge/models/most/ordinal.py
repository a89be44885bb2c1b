"""The ordinal transition model."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from most_bridge.errors import DataError
from most_bridge.formula import Factor, Formula, Frame
from most_bridge.inference.loading_search import loading_notes
from most_bridge.likelihood.ordinal.links import link_named
from most_bridge.models.fit import dropped_note
from most_bridge.models.most.call import MostSpec, bind_loading
from most_bridge.models.ordinal.arguments import case_weights
from most_bridge.models.ordinal.design import Outcome
from most_bridge.models.ordinal.fit import OrdinalFit, OrdinalModel
from most_bridge.structures.loading import Loading, StepLoading
from most_bridge.transition.methods import TransitionMethods
from most_bridge.transition.table import Transitions

# With more states than this, most transitions are never seen, and a list of them says nothing.
MOST_STATES_LISTED = 10


def fit_ordinal_most(spec: MostSpec, transitions: Transitions) -> "OrdinalMostFit":
    return OrdinalMostFit(spec, transitions).require_convergence("Use a simpler loading or fewer terms.")


class OrdinalMostFit(TransitionMethods, OrdinalFit):
    """The result of `most` for an ordinal outcome."""

    spec: MostSpec
    title = "Markov ordinal state transition model"

    def __init__(self, spec: MostSpec, transitions: Transitions) -> None:
        weights = None
        if spec.weights is not None:
            weights, positive = case_weights(transitions.frame, spec.weights)
            notes = dropped_note(len(positive) - len(weights), "with a weight of 0")
            marked = transitions.frame.assign(
                {spec.weights: np.where(positive, transitions.frame.numeric(spec.weights), np.nan)}
            )
            transitions = replace(
                replace(transitions, frame=marked).complete([spec.weights]), notes=(*transitions.notes, *notes)
            )
        self.spec, self.transitions, self.rows, self._subject_name = spec, transitions, transitions.rows, spec.subject
        self.frame = transitions.source
        formula = Formula.parse(spec.formula)
        assert formula.response is not None
        states = transitions.outcome
        factor = states.declared(states.ordered) if isinstance(states, Factor) else Factor.from_numbers(states)
        loading, self.loading_design = bind_loading(spec, transitions)
        cluster = None
        if isinstance(spec.cluster, str):
            cluster = spec.cluster, transitions.frame.factor(spec.cluster)
        elif spec.cluster and loading is None:
            cluster = spec.subject, transitions.subject
        model = OrdinalModel(
            transitions.frame,
            Outcome.of(formula.response, factor, spec.levels),
            formula,
            link_named(spec.family),
            spec.partial,
            spec.constraint,
            spec.contrasts,
            weights,
            cluster,
            transitions.subject,
            loading,
        )
        self._estimate(model)

    def predict(self, new: Any = None, kind: str = "probability", effect: str = "average", q: float = 0.5) -> Any:
        """As for `orm`. Long data are turned into transitions as in the fit, and give NaN at baseline."""
        if new is not None and self.spec.is_long(frame := Frame(new, self.frame.functions)):
            return self.spec.on_long(frame, lambda rows: OrdinalFit.predict(self, rows, kind, effect, q))
        return super().predict(new, kind, effect, q)

    @property
    def _used(self) -> Frame:
        return self.transitions.frame

    def _loading_on(self, frame: Frame) -> Loading:
        assert self.loading is not None
        known = None if self.loading_design is None else self.loading_design.matrix(frame)
        if not isinstance(self.loading, StepLoading):
            return self.loading.at(np.zeros(len(frame)), known)
        # A subject's first follow-up is the one in the fit, or else its earliest new row.
        subjects, times = frame.factor(self.spec.subject), frame.numeric(self.spec.time)
        if subjects.codes.min(initial=0) < 0:
            raise DataError(f"Each row needs its {self.spec.subject}, to find the time since the first follow-up.")
        first = np.full(len(subjects.values), np.inf)
        np.minimum.at(first, subjects.codes, times)
        fitted = self.transitions
        origins = (fitted.time - fitted.elapsed)[fitted.starts]
        codes = subjects.groups_in(fitted.subject)
        elapsed = times - np.where(codes < 0, first[subjects.codes], origins[codes])
        elapsed[np.abs(elapsed) <= 1e-12 * np.abs(fitted.time).max()] = 0
        if elapsed.min(initial=0) < 0:
            row = int(elapsed.argmin())
            raise DataError(
                f"{self.spec.time} {times[row]:.10g} is before the first follow-up of {self.spec.subject} "
                f"{subjects.levels[subjects.codes[row]]}, where the loading is not defined."
            )
        return self.loading.at(elapsed)

    @cached_property
    def unseen_transitions(self) -> list[tuple[str, str]]:
        """The pairs of a previous state and a next one that no row shows, if the states are few."""
        if self.outcome.size > MOST_STATES_LISTED:
            return []
        previous = self.transitions.frame.factor(self.transitions.lag)
        if len(previous.values) > 2 * MOST_STATES_LISTED:
            return []
        seen = np.zeros((len(previous.values), self.outcome.size), dtype=bool)
        seen[previous.codes, self.outcome.codes] = True
        return [(previous.levels[before], self.outcome.levels[after]) for before, after in np.argwhere(~seen)]

    @property
    def _model_notes(self) -> list[str]:
        notes = [*self.transitions.notes, *super()._model_notes]
        if self.unseen_transitions:
            pairs = ", ".join(f"{before} to {after}" for before, after in self.unseen_transitions)
            notes.append(f"Transitions never seen: {pairs}. Their probabilities rest on the model alone.")
        if self.loading is not None and self.converged:
            notes += loading_notes(self.loading, self.split()[3])
        return notes
