"""Turn a hyperspectral cube into one picture in which similar spectra have similar colors.

>>> import numpy as np, somrpm
>>> cube = np.random.default_rng(0).random((20, 30, 8))
>>> somrpm.SOMRPM(size=4, epochs=5).fit(cube).transform(cube).shape
(20, 30, 4)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from somrpm.errors import ConfigError, InputError, ResourceError, SomrpmError

if TYPE_CHECKING:
    from somrpm.cube import Cube
    from somrpm.estimator import SOMRPM, load
    from somrpm.io.readers import open_cube
    from somrpm.reduction.estimator import SVMDICA

__version__ = "0.3.0"
__all__ = [
    "SOMRPM", "SVMDICA", "ConfigError", "Cube", "InputError", "ResourceError", "SomrpmError",
    "load", "open_cube",
]  # fmt: skip

# These are imported on first use, so that the command's --help needs neither NumPy nor numba.
_MODULES = {
    "SOMRPM": "estimator", "load": "estimator", "SVMDICA": "reduction.estimator", "Cube": "cube",
    "open_cube": "io.readers",
}  # fmt: skip


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'somrpm' has no attribute {name!r}")
    from somrpm._runtime.isolation import own_warning_filters

    with own_warning_filters():
        return getattr(import_module(f"somrpm.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
