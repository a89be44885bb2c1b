"""Results that a fit computes once and hands out many times."""

from functools import cached_property
from typing import Any

import pandas as pd


class cached_series(cached_property[pd.Series]):
    """Each caller gets a copy, so that editing one changes no later result of the fit."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else super().__get__(instance, owner).copy()

    def __set__(self, instance: Any, value: pd.Series) -> None:
        # Without this method, Python would take the cached value straight from the instance.
        vars(instance)[self.attrname] = value
