"""The annotation for arrays. Shapes and element types stand in docstrings."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
