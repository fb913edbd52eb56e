"""The annotation for arrays. Shapes and element types stand in docstrings."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Allocate = Callable[..., Array]  # takes a shape and a dtype, like numpy.empty
