"""The array types used throughout, and a warm-up for their allocator."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

# glibc hands every freed array above 128 kB back to the system, and each iteration of a fit then pays for fresh pages,
# which doubles its time. Freeing one large block, never touched, raises that threshold as any large array would.
np.empty(30_000_000, dtype=np.uint8)
