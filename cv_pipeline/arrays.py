"""Names for the NumPy arrays that most layers pass around."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]


def library_of(array: Any) -> Any:
    """NumPy or torch, for code that takes arrays and tensors alike."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def picked(array: Any, places: Iterable[int]) -> Any:
    """`array[..., places]`. Indexing a GPU's tensor with a list would wait for the list to be sent there."""
    return library_of(array).stack([array[..., place] for place in places], -1)
