"""Names for the array types used throughout."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
