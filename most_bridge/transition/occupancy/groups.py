"""`by`: the groups of a report, made by setting a column for everybody or by splitting the subjects."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from most_bridge.errors import DataError, SpecError, refuse_past
from most_bridge.formula import Factor
from most_bridge.formula.columns import Column, to_column
from most_bridge.formula.factor import label, list_levels
from most_bridge.transition.occupancy.population import BASELINE, SCHEDULED, Population
from most_bridge.transition.simulation.law import Law, as_levels, pick

MOST_LEVELS = 30
MOST_GROUPS = 1000
RESERVED = ("time", "state", "previous", "q", "versus", "estimate", "se", "lower", "upper", "p_value")


@dataclass(frozen=True)
class Group:
    values: dict[str, Any]  # by column
    population: Population
    settings: dict[str, Column]

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(label(value) for value in self.values.values())


def as_list(value: Any) -> list[Any]:
    """Several values, or one."""
    several = isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
    return list(value) if several else [value]


def make_groups(by: Any, split: Any, law: Law, population: Population, study: Population) -> list[Group]:
    """Every combination of the values of `by` that has subjects. A column is set to each value that `study` has."""
    wanted = dict(by) if isinstance(by, Mapping) else dict.fromkeys(_names("by", by))
    is_flag = isinstance(split, bool | np.bool_)
    splits = (list(wanted) if split else []) if is_flag else _names("split", split)
    for name in (name for name in splits if name not in wanted):
        raise SpecError(f"split names {name!r}, which is not in by.")
    choices = {}
    for name in _names("by", list(wanted)):
        if name in RESERVED or name == study.history.time_name:
            raise SpecError(f"by cannot be {name!r}, which is a column of the result. Rename that column.")
        choices[name] = _choices(name, wanted[name], law, population if name in splits else study)
        if name not in splits and name not in (law.lag, BASELINE):
            if name not in law.covariates:
                raise SpecError(f"{name} is not in the model, so setting it changes nothing. Pass split={name!r}.")
            if study.motion(name).kind in SCHEDULED:
                raise SpecError(f"{name} follows from the time, so it cannot be set. Change grid instead.")
    refuse_past(
        MOST_GROUPS, np.prod([float(len(each)) for each in choices.values()]), "The number of groups", "Shorten by."
    )
    members = {name: as_levels(population.at_entry(name, law.lag)).codes_in(choices[name].levels) for name in splits}
    groups = []
    for codes in itertools.product(*(range(len(each)) for each in choices.values())):
        chosen, settings, values = population.chosen, {}, {}
        for (name, choice), code in zip(choices.items(), codes):
            values[name] = choice.values.tolist()[code]
            if name in splits:
                chosen = chosen[members[name][chosen] == code]
            else:
                is_factor = isinstance(study.at_entry(name, law.lag), Factor)
                settings[name] = pick(choice, np.array([code])) if is_factor else to_column(name, [values[name]])
        if len(chosen):
            groups.append(Group(values, replace(population, chosen=chosen), settings))
    if not groups:
        raise DataError(f"No subject has the values of {', '.join(splits)} that by gives.")
    return groups


def _names(argument: str, given: Any) -> list[str]:
    names = [] if given is None else as_list(given)
    if not all(isinstance(name, str) for name in names):
        raise SpecError(f"{argument} must be the name of a column, or a list of names, not {given!r:.60}.")
    return names


def _choices(name: str, given: Any, law: Law, population: Population) -> Factor:
    """Each value once."""
    found = as_levels(pick(population.at_entry(name, law.lag), population.chosen))
    if name not in (law.lag, BASELINE) and population.history.motion(name).kind != "constant":
        found = population.history.frame.factor(name)
    if given is None:
        remedy = f"Give the values wanted, as in by={{{name!r}: [...]}}."
        refuse_past(MOST_LEVELS, len(found.values), f"The number of values of {name}", remedy)
        return found.with_codes(np.arange(len(found.values)))
    column = to_column(name, as_list(given))
    factor = as_levels(column)
    if not len(factor) or factor.codes.min() < 0:
        raise SpecError(f"by must give one or more values of {name}, such as {list_levels(found.levels, 2)}.")
    factor = factor.keep_levels(np.array(list(dict.fromkeys(factor.codes.tolist()))))
    return factor.with_codes(np.arange(len(factor.values)))


def comparisons(groups: list[Group], versus: Any) -> list[tuple[int, int]]:
    """Each group with the one that has `versus` in the first column of `by`, and is the same in the others."""
    if not groups[0].values:
        raise SpecError('versus names the value of by to compare with. Give by too, as in by="tx", versus="control".')
    name, levels = next(iter(groups[0].values)), list(dict.fromkeys(group.labels[0] for group in groups))
    if label(versus) not in levels or len(levels) < 2:
        raise SpecError(f"versus must be one of two or more values of {name}, which has {list_levels(levels)}.")
    bases = {group.labels[1:]: at for at, group in enumerate(groups) if group.labels[0] == label(versus)}
    others = [(at, group.labels) for at, group in enumerate(groups) if group.labels[0] != label(versus)]
    for _, labels in (other for other in others if other[1][1:] not in bases):
        raise DataError(f"No subject has {name} = {label(versus)} with {list_levels(labels[1:])}, to compare with.")
    return [(at, bases[labels[1:]]) for at, labels in others]
