"""What counts as a seed."""

from typing import Any

import numpy as np

from most_bridge.errors import SpecError


def generator_from(seed: Any) -> "np.random.Generator":
    is_count = isinstance(seed, int | np.integer) and not isinstance(seed, bool) and seed >= 0
    if not (seed is None or is_count or isinstance(seed, np.random.Generator)):
        raise SpecError(f"seed must be a whole number of at least 0, a NumPy Generator or None, not {seed!r:.60}.")
    return np.random.default_rng(seed)
