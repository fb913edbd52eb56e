"""matplotlib with no display, no user's style, and no noise where the home is read-only."""

import gc
import io
import logging
import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from somrpm_cli.stopping import on_stop

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STYLE = {
    "text.parse_math": False,  # a band may be called $x$
    "font.size": 10,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}
_until_exit = ExitStack()


@cache
def _settings() -> dict[Any, Any]:
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    os.environ["MPLBACKEND"] = "agg"
    given = os.environ.get("MPLCONFIGDIR")

    def remove_stand_in() -> None:
        """With no writable home matplotlib makes a folder, and removes it only on a normal exit."""
        if os.environ.get("MPLCONFIGDIR") != given:
            shutil.rmtree(os.environ["MPLCONFIGDIR"])

    _until_exit.enter_context(on_stop(remove_stand_in))
    gc.disable()  # the import makes no garbage, but so many objects that sweeps add a third to it
    try:
        import matplotlib.figure
    finally:
        gc.freeze()
        gc.enable()

    defaults = matplotlib.rcParamsDefault
    return {key: defaults[key] for key in defaults if key != "backend"} | STYLE


@contextmanager
def new_figure(width: float, height: float) -> Iterator["Figure"]:
    """Yield a figure of that many inches. Call `png_bytes` inside the block."""
    settings = _settings()
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield Figure((width, height), dpi=110)


def png_bytes(figure: "Figure") -> bytes:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from PIL import Image

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    data = io.BytesIO()
    Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB").save(
        data, "png", compress_level=1
    )
    return data.getvalue()
