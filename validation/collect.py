"""Gathering what the modules of a package list, so that a new model family adds a file and edits none."""

import importlib
import pkgutil
from collections.abc import Iterator
from typing import Any


def listed(package: str, attribute: str, pattern: str = "") -> Iterator[Any]:
    """The items of each module's list `attribute`: all those of the module named `pattern`, or whose name has it."""
    modules = [module.name for module in pkgutil.iter_modules(importlib.import_module(package).__path__)]
    for name in [pattern] if pattern in modules else [name for name in modules if not name.startswith("_")]:
        for item in getattr(importlib.import_module(f"{package}.{name}"), attribute, ()):
            if pattern == name or pattern in item.name:
                yield item
