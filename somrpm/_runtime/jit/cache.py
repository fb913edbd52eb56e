"""Machine code on disk, which many jobs can share: each file is written whole, and checked."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np

from somrpm._runtime.jit import machine
from somrpm._runtime.jit.signature import Options, TupleKind

PACKAGE = Path(__file__).parents[2]
CHECKSUM_BYTES = 32
LONGEST_WAIT = 20  # seconds, for a job that may have been suspended while it compiled


def _folders() -> list[Path]:
    """Return the places for the cache, best first."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "somrpm")]
    if sys.platform == "win32":
        own = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        own = "~/Library/Caches"
    else:
        own = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return [PACKAGE / "__pycache__", Path(os.path.expanduser(own), "somrpm")]  # noqa: PTH111


@cache
def _source_digest() -> bytes:
    """Return a digest of the library's source, and of the compiler's versions.

    Kernels use code and constants from the whole package, so any change outdates them all.
    """
    sources = [machine.NUMBA_FOLDER / "_version.py", *sorted(PACKAGE.rglob("*.py"))]
    digest = sha256(f"{llvmlite.__version__} {np.__version__}".encode())
    for source in sources:
        digest.update(source.read_bytes())
    return digest.digest()


class Slot:
    """The file for one kernel and signature, on this processor and in this installation."""

    def __init__(
        self, function: Callable[..., Any], options: Options, signature: TupleKind
    ) -> None:
        settings = sorted(
            (name, value)
            for name, value in os.environ.items()
            if name.startswith("NUMBA_") and name != "NUMBA_CACHE_DIR"
        )
        variant = (
            options, signature, machine.TRIPLE, machine.CPU, machine.FEATURES, settings, PACKAGE,
            sys.version_info[:2], object.__basicsize__,
        )  # fmt: skip
        digest = sha256(ascii(variant).encode()).hexdigest()[:16]
        self.name = f"{function.__module__}.{function.__name__}.{digest}"
        # The function's own code counts too, as it may lie outside the package.
        code = function.__code__
        self._identity = ascii((self.name, code.co_code, code.co_consts, code.co_names)).encode()
        self._paths = [folder / f"{self.name}.kernel" for folder in _folders()]

    def _checksum(self, code: bytes) -> bytes:
        return sha256(_source_digest() + self._identity + code).digest()

    def read(self) -> bytes | None:
        """Return the code, unless it is missing, outdated or damaged."""
        for path in self._paths:
            with suppress(OSError):
                stored = path.read_bytes()
                if stored[:CHECKSUM_BYTES] == self._checksum(code := stored[CHECKSUM_BYTES:]):
                    return code
        return None

    @contextmanager
    def claim(self) -> Iterator[bool]:
        """Make other processes wait for this kernel. Yield whether they will be able to."""
        from filelock import FileLock, Timeout

        with ExitStack() as stack:
            claimed = False
            for path in self._paths:
                try:
                    lock = FileLock(path.with_suffix(".lock"), LONGEST_WAIT)
                    claimed = stack.enter_context(lock).is_locked
                    break
                except Timeout:
                    break
                except OSError, NotImplementedError:  # read-only, or a file system without locks
                    continue
            yield claimed

    def write(self, code: bytes) -> None:
        """Store the code if any place will take it. A failure only costs another compilation."""
        for path in self._paths:
            partial = path.with_suffix(f".{os.urandom(8).hex()}.tmp")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                partial.write_bytes(self._checksum(code) + code)
                partial.replace(path)
            except OSError:
                continue
            finally:
                with suppress(OSError):
                    partial.unlink()
            return
