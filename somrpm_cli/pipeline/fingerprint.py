"""A short text that changes when any byte of some files does."""

import mmap
from collections.abc import Iterable
from pathlib import Path

import xxhash

from somrpm_cli.errors import InputError
from somrpm_cli.threads import map_in_order

PIECE = 1 << 25


def fingerprint(files: Iterable[Path], threads: int) -> str:
    try:
        pieces = [(file, start) for file in files for start in range(0, file.stat().st_size, PIECE)]
        return xxhash.xxh3_128_hexdigest(b"".join(map_in_order(_digest, pieces, threads)))
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}.") from error


def _digest(piece: tuple[Path, int]) -> bytes:
    path, start = piece
    length = min(PIECE, path.stat().st_size - start)
    with (
        path.open("rb") as file,
        mmap.mmap(file.fileno(), length, offset=start, access=mmap.ACCESS_READ) as data,
    ):
        digest = xxhash.xxh3_128()
        digest.update(data)
        return digest.digest()
