"""Names for the types of arrays."""

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
