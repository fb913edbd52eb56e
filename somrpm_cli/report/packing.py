"""Arrays as text that the page's script turns back into typed arrays."""

import base64
import zlib
from typing import Any

import numpy as np

from somrpm_cli.arrays import Array
from somrpm_cli.threads import map_in_order

PIECE_BYTES = 1 << 20

Packed = dict[str, Any]


def _encode(piece: Array) -> str:
    return base64.b64encode(zlib.compress(piece.data, 1)).decode()


def pack(array: Array, threads: int = 1) -> Packed:
    """All first bytes come before all second bytes, and so on: like bytes compress better."""
    flat = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
    planes = np.ascontiguousarray(flat.view(np.uint8).reshape(-1, flat.itemsize).T).reshape(-1)
    pieces = (planes[start : start + PIECE_BYTES] for start in range(0, len(planes), PIECE_BYTES))
    return {"packed": flat.dtype.name, "pieces": list(map_in_order(_encode, pieces, threads))}
