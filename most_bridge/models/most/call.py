"""`most`: the Markov transition model, for a continuous or an ordinal outcome."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from most_bridge.arrays import Array
from most_bridge.errors import SpecError, require, require_choice
from most_bridge.formula import Design, Factor, Formula, Frame
from most_bridge.models.most.slips import noting_skipped_visits, refuse_transforming_twice
from most_bridge.models.ordinal.arguments import in_order, ordinal_arguments
from most_bridge.models.spec import Spec, model_formula
from most_bridge.structures.base import one_sided
from most_bridge.structures.loading import NAMED_LOADINGS, KnownLoading, Loading, named_loading
from most_bridge.transition.gaps import noting_gaps
from most_bridge.transition.table import LAG, KnownStates, Transitions, absorbing_states, build_transitions

FAMILIES = ("gaussian", "logit", "probit", "cloglog", "loglog", "cauchit")


@dataclass(frozen=True)
class MostSpec(Spec):
    formula: str
    subject: str
    time: str
    previous: str | None = None
    family: str = "logit"
    loading: str = "decay"
    absorbing: tuple[Any, ...] = ()
    levels: tuple[Any, ...] | None = None
    partial: str | None = None
    constraint: Any = None
    weights: str | None = None
    cluster: bool | str = True
    contrasts: Any = None
    functions: Mapping[str, Any] | None = None
    memory: str = "lag"
    volatility: str = "constant"

    @property
    def remedies(self) -> tuple[str, ...]:
        """Which of `memory` and `volatility` add a parameter to the model."""
        return tuple(name for name in ("memory", "volatility") if getattr(self, name) != getattr(MostSpec, name))

    @property
    def model(self) -> str:
        return "most"

    @property
    def reference(self) -> str:
        if self.remedies:
            return "remedies"
        return "linear_most" if self.family == "gaussian" else "ordinal"

    @property
    def loading_formula(self) -> Formula | None:
        return None if self.loading in NAMED_LOADINGS else Formula.parse(self.loading)

    def transitions(self, data: Any) -> Transitions:
        """Every follow-up row of a table, those with empty cells included: `.complete(columns)` drops them."""
        response = Formula.parse(self.formula).response
        assert response is not None
        source = Frame(data, self.functions)
        if self.levels is not None:
            # Ordered before lagging, so that the lag's reference level is the lowest state.
            names = [name for name in (getattr(response, "name", None), self.previous) if name and name in source]
            texts = [name for name in names if isinstance(source.column(name), Factor)]
            source = source.assign({name: in_order(source.factor(name), name, self.levels) for name in texts})
        return build_transitions(source, response, self.subject, self.time, self.previous, self.absorbing)

    def is_long(self, frame: Frame) -> bool:
        """Whether a new table lacks columns that `transitions` would add and the formula reads."""
        added = {LAG, "y0", "gap", "occasion"}.intersection(Formula.parse(self.formula).variables)
        return self.previous is None and LAG not in frame and not all(name in frame for name in added)

    def on_long(self, frame: Frame, predict: Callable[[Frame], Any]) -> Any:
        """Predictions for the transitions of long data, empty in its other rows."""
        built = replace(self, absorbing=KnownStates(self.absorbing)).transitions(frame)
        return predict(built.frame).set_axis(built.rows).reindex(range(len(frame))).set_axis(frame.index)

    def columns(self, frame: Frame) -> list[str]:
        """The columns of the transitions that the model reads."""
        partial = None if self.partial is None else Formula.parse(self.partial)
        cluster = self.cluster if isinstance(self.cluster, str) else None
        return frame.used(Formula.parse(self.formula), self.loading_formula, partial, self.weights, cluster)


def most(
    formula: str,
    data: Any,
    *,
    subject: str,
    time: str,
    previous: str | None = None,
    family: str = "logit",
    loading: str = "decay",
    absorbing: Any = (),
    memory: str = "lag",
    volatility: str = "constant",
    levels: Sequence[Any] | None = None,
    partial: str | None = None,
    constraint: Any = None,
    weights: str | None = None,
    cluster: bool | str = True,
    contrasts: Any = None,
    functions: Mapping[str, Any] | None = None,
) -> Any:
    """Fit a Markov transition model by maximum likelihood.

    `data` is long. Without `previous`, each subject's first row is the baseline, and the formula may use `yprev`,
    `y0`, `gap` and `occasion`. With it, the rows are transitions already and that column is the lag.

    `family` is "gaussian", or the link of an ordinal outcome. `loading` weights the subject's random effect over time:
    "none", "flat", "step", "decay", "tied" (Gaussian only), or a one-sided formula of known weights.
    A subject's rows end at a state in `absorbing`.

    `memory="window"` replaces the lag by a weighted mean of all earlier states, and reports `kappa`.
    `volatility="subject"` gives each subject its own residual scale, and reports `sigma_v`.

    For an ordinal outcome, `levels`, `partial`, `constraint` and `weights` are as in `orm`. With `loading="none"` its
    standard errors are clustered by subject, unless `cluster` is False or names another column.
    """
    require_choice("family", family, FAMILIES)
    require_choice("memory", memory, ("lag", "window"))
    require_choice("volatility", volatility, ("constant", "subject"))
    if isinstance(loading, str) and "~" in loading:
        loading = one_sided(loading, "loading", "~ 0 + w").text
    else:
        require_choice("loading", loading, (*NAMED_LOADINGS, "~ a formula"))
    states = absorbing_states(absorbing)
    if family == "gaussian" and states:
        raise SpecError('A Gaussian outcome has no absorbing states. Use an ordinal family, such as family="logit".')
    if family != "gaussian" and loading == "tied":
        raise SpecError('loading="tied" needs family="gaussian". Use "step" or "decay" for an ordinal outcome.')
    require(isinstance(cluster, bool | str), "cluster", cluster, "True, False or the name of a column")
    ordinal: dict[str, Any] = ordinal_arguments(levels, partial, constraint, weights) | {"cluster": cluster}
    given = [name for name, value in ordinal.items() if value != getattr(MostSpec, name)]
    if family == "gaussian" and given:
        raise SpecError(f'{given[0]} applies to an ordinal outcome, not to family="gaussian".')
    parsed = model_formula(formula)
    if previous is None:
        refuse_transforming_twice(parsed)
    others = {"contrasts": contrasts, "functions": functions, "memory": memory, "volatility": volatility}
    spec = MostSpec(parsed.text, subject, time, previous, family, loading, states, **others, **ordinal)
    every = spec.transitions(data)
    transitions = every.complete(spec.columns(every.frame))
    if loading != "none":
        transitions = noting_gaps(transitions, every)
    if previous is None and "gap" not in parsed.variables:
        transitions = noting_skipped_visits(transitions, time)
    if spec.remedies:
        return _fit_with_remedies(spec, transitions)
    if family == "gaussian":
        from most_bridge.models.most.linear import fit_linear_most

        return fit_linear_most(spec, transitions)
    from most_bridge.models.most.ordinal import fit_ordinal_most

    return fit_ordinal_most(spec, transitions)


def _fit_with_remedies(spec: MostSpec, transitions: Transitions) -> Any:
    from most_bridge.models.most.linear_remedy import LinearRemedyFit
    from most_bridge.models.most.ordinal_remedy import OrdinalRemedyFit

    if spec.volatility == "subject" and len(transitions.starts) in (1, len(transitions.rows)):
        raise SpecError(f'volatility="subject" needs more than one {spec.subject}, and one with two follow-up visits.')
    fit = (LinearRemedyFit if spec.family == "gaussian" else OrdinalRemedyFit)(spec, transitions)
    return fit.require_convergence(f"Use a simpler loading, or leave out {spec.remedies[-1]}.")


def bind_loading(spec: MostSpec, transitions: Transitions) -> tuple[Loading | None, Design | None]:
    """The loading on these rows, and the design of its known weights if it has one. `tied` is the linear model's."""
    if spec.loading == "none":
        return None, None
    if len(transitions.starts) < 2:
        raise SpecError(f'A random effect needs more than one {spec.subject}. Use loading="none".')
    if spec.loading_formula is None:
        return named_loading("step" if spec.loading == "tied" else spec.loading, transitions.elapsed), None
    known: Array
    design, known = Design.fit(spec.loading_formula, transitions.frame, spec.contrasts)
    return KnownLoading(known, design.names), design
