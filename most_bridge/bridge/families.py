"""Finding the adapter that takes a model family to R.

The adapter of a fit is the module `most_bridge.bridge.<fit.spec.reference>`. It has:

- `reference(fit, timeout=None)`: R's reply, as `harness.record.read_reference` reads it. It may also take
  `captured`, a migrated script's estimates: it then skips R's own fit and replies with R's `loglik` at them;
- `design(fit)`: the native columns by name, in the order of `fit.rows`;
- `script(fit)`: the `Script` that fits the model in R;
- optionally `amend(fit, record)`, which adds to the native record, and `tolerances(fit)`.
"""

import importlib
from types import ModuleType
from typing import Any

from most_bridge.errors import SpecError


def adapter(fit: Any) -> ModuleType:
    reference = getattr(getattr(fit, "spec", None), "reference", None)
    if not isinstance(reference, str):
        raise SpecError(f"Expected a fitted model, such as the result of gls() or most(), not {type(fit).__name__}.")
    name = f"most_bridge.bridge.{reference}"
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise SpecError(
            f"This {fit.spec.model} model has no counterpart in R, so it cannot be checked there."
        ) from None
