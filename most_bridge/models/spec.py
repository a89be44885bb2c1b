"""What every model's spec has in common."""

import inspect
from dataclasses import MISSING, dataclass, fields
from typing import Any

from most_bridge.errors import SpecError, require_choice
from most_bridge.formula import Formula


@dataclass(frozen=True)
class Spec:
    """A model, without data: the arguments of the call that fits it, in a normal form.

    A subclass's fields are those arguments, `formula` first, with the call's defaults.
    """

    @property
    def model(self) -> str:
        """The name of the function in `most_bridge` that fits this spec."""
        raise NotImplementedError

    @property
    def reference(self) -> str:
        """The module of `most_bridge.bridge` that fits it in R."""
        raise NotImplementedError

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments of the call, without those left at their defaults."""
        values = {field.name: (getattr(self, field.name), field.default) for field in fields(self)}
        return {name: value for name, (value, default) in values.items() if default is MISSING or value != default}

    def fit(self, data: Any, **changes: Any) -> Any:
        """Fit this model to a table, with any arguments changed."""
        import most_bridge

        function = getattr(most_bridge, self.model)
        for name in changes:
            require_choice(f"An argument of {self.model}", name, tuple(inspect.signature(function).parameters))
        return function(data=data, **(self.arguments() | changes))

    def to_python(self, data: str = "data") -> str:
        """The call as Python source, for a table named `data` and the library imported as `mb`."""
        arguments = self.arguments()
        leading = [repr(arguments.pop("formula"))] if "formula" in arguments else []
        named = [f"{name}={value!r}" for name, value in arguments.items()]
        return f"mb.{self.model}({', '.join([*leading, data, *named])})"


def model_formula(text: Any) -> Formula:
    """Parse the formula of a model: it has a response, and its random effects stand elsewhere."""
    formula = Formula.parse(text) if isinstance(text, str | Formula) else None
    if formula is None or formula.response is None:
        raise SpecError(f'formula must be text with a response, such as "y ~ time * tx", not {text!r:.80}.')
    if formula.groups:
        raise SpecError('A bar has no place in the formula. Give random effects apart, as in random="~ 1 | id".')
    return formula
