"""PNG of any size, compressed in strips on several threads. Pillow needs the picture whole."""

import struct
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

from somrpm._runtime.files import writing
from somrpm._runtime.threads import map_in_order
from somrpm._typing import Array

STRIP_BYTES = 1 << 20
COLOR_TYPES = {1: 0, 3: 2, 4: 6}  # by channels: gray, RGB, RGBA
ZLIB_HEADER = b"\x78\x01"
LAST_BLOCK = b"\x03\x00"  # an empty one, which ends a deflate stream


def _chunk(kind: bytes, data: bytes = b"") -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def write_png(path: Path, read: Callable[[int, int], Array], shape: tuple[int, int, int]) -> None:
    """Write 8-bit sRGB of shape (rows, cols, channels); `read(start, stop)` gives those rows."""
    rows, cols, channels = shape
    strip_rows = max(1, STRIP_BYTES // (cols * channels))

    def compress(start: int) -> tuple[Array, bytes]:
        pixels = read(start, min(start + strip_rows, rows))
        # Each line starts with its filter. None suits a picture of a few repeated colors best.
        lines = np.zeros((len(pixels), 1 + cols * channels), np.uint8)
        lines[:, 1:] = pixels.reshape(len(pixels), -1)
        deflater = zlib.compressobj(1, wbits=-zlib.MAX_WBITS)
        data = deflater.compress(lines.data) + deflater.flush(zlib.Z_SYNC_FLUSH)
        return lines, _chunk(b"IDAT", data)

    header = struct.pack(">IIBBBBB", cols, rows, 8, COLOR_TYPES[channels], 0, 0, 0)
    with writing(path), path.open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n" + _chunk(b"IHDR", header) + _chunk(b"sRGB", b"\x01"))
        file.write(_chunk(b"IDAT", ZLIB_HEADER))
        checksum = zlib.adler32(b"")
        for lines, chunk in map_in_order(compress, range(0, rows, strip_rows)):
            checksum = zlib.adler32(lines.data, checksum)
            file.write(chunk)
        file.write(_chunk(b"IDAT", LAST_BLOCK + struct.pack(">I", checksum)) + _chunk(b"IEND"))
