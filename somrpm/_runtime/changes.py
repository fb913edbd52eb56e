"""Notice an input that is replaced or written to while a job works on it.

Readers keep no file open, and an open file would not guard against writing in place. So a file's
status is noted when it is first read, and compared after later reads. Where only the status has
changed, as after `touch`, a digest from before tells that the bytes are the same.
"""

import os
import stat
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import xxhash

from somrpm._runtime.threads import map_in_order
from somrpm.errors import InputError, SomrpmError

PIECE = 1 << 25  # bytes that are hashed as one; fingerprints in finished runs depend on it
BUFFER = 1 << 18
FEW_FILES = 32
REST = 50  # with more files, times as long as a check took, before a read brings on the next
MOST_DIGESTS = 1 << 17
# Files in a folder that are no part of a cube, by how their names start.
NOT_DATA = (".somrpm", ".DS_Store", "._", ".nfs", "Thumbs.db", "desktop.ini")


class Status(NamedTuple):
    identity: tuple[int, int]
    size: int
    modified: int
    changed: int  # no program can put this time back; Windows gives the time of creation
    attributes: tuple[int, ...]  # what else moves that time: permissions, links and owner


def status_of(path: Path) -> Status | None:
    """Return None for all but a regular file."""
    with suppress(OSError, ValueError):
        found = path.stat()
        if stat.S_ISREG(found.st_mode):
            return Status(
                (found.st_dev, found.st_ino), found.st_size, found.st_mtime_ns, found.st_ctime_ns,
                (found.st_mode, found.st_nlink, found.st_uid, found.st_gid),
            )  # fmt: skip
    return None


def files_in(path: Path) -> list[Path]:
    """List a folder's files in a fixed order, without our outputs. A file stands for itself."""
    if not path.is_dir():
        return [path]
    found = []
    for folder, folders, names in os.walk(path):
        if folder != str(path) and any(name.startswith(".somrpm") for name in names):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not name.startswith(NOT_DATA))
        found += [Path(folder, name) for name in sorted(names) if not name.startswith(NOT_DATA)]
    return found


_first_read: ContextVar[dict[Path, Status | None]] = ContextVar("first_read")


@contextmanager
def noting_reads(afresh: bool = False) -> Iterator[None]:
    """Inside this block, each file is expected to stay as it was when it was first read."""
    token = _first_read.set({} if afresh else _first_read.get({}))
    try:
        yield
    finally:
        _first_read.reset(token)


def note_read(path: Path) -> Status | None:
    """Return the file's status at its first reading, which may be about to begin."""
    noted = _first_read.get({})
    if path not in noted:
        noted[path] = status_of(path)
    return noted[path]


_digests = OrderedDict[Status, bytes]()
_digests_lock = threading.Lock()


def known_digest(status: Status | None) -> bytes | None:
    return status and _digests.get(status)


def remember_digest(status: Status, digest: bytes) -> None:
    with _digests_lock:
        _digests[status] = digest
        if len(_digests) > MOST_DIGESTS:
            _digests.popitem(last=False)


def digests_of(files: Sequence[Path]) -> list[bytes]:
    """Hash the files, and remember the result for each that stayed the same meanwhile."""
    before = list(map(status_of, files))
    starts = [range(0, file.stat().st_size, PIECE) for file in files]
    pieces = map_in_order(
        _hash_piece, [(file, at) for file, own in zip(files, starts, strict=True) for at in own]
    )
    digests = [b"".join(next(pieces) for _ in own) for own in starts]
    for file, status, digest in zip(files, before, digests, strict=True):
        if status and status == status_of(file):
            remember_digest(status, digest)
    return digests


def _hash_piece(piece: tuple[Path, int]) -> bytes:
    path, start = piece
    digest, left = xxhash.xxh3_128(), PIECE
    with path.open("rb", buffering=0) as file:
        file.seek(start)
        while data := file.read(min(BUFFER, left)):
            digest.update(data)
            left -= len(data)
    return digest.digest()


def holds(path: Path, status: Status, digest: bytes) -> bool:
    """Tell whether the file, whose status is given, has the bytes that gave `digest`."""
    with suppress(OSError):
        return digest == (known_digest(status) or digests_of([path])[0])
    return False


def _same_bytes(path: Path, old: Status | None, new: Status | None) -> bool:
    if old is None or new is None or old.size != new.size:
        return False
    if (digest := known_digest(old)) is not None:
        return holds(path, new, digest)
    return (old.identity, old.modified) == (new.identity, new.modified) and (
        old.attributes != new.attributes
    )


class Watch:
    """Files and folders that must keep their contents. It is safe for threads."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.paths = tuple(paths)
        self.statuses = {file: note_read(file) for file in self._files()}
        self._lock, self._due = threading.Lock(), 0.0

    def _files(self) -> list[Path]:
        return [file for path in dict.fromkeys(self.paths) for file in files_in(path)]

    def check(self) -> None:
        started = time.monotonic()
        found = {file: status_of(file) for file in self._files()}
        if len(found) > FEW_FILES:
            self._due = started + REST * (time.monotonic() - started)
        if found == self.statuses:
            return
        with self._lock:  # so that only one thread hashes a touched file
            for file in self.statuses | found:
                old, new = self.statuses.get(file), found.get(file)
                if old != new and not _same_bytes(file, old, new):
                    raise InputError(
                        f"{file} was {'changed or replaced' if new else 'moved or deleted'} "
                        "while it was in use. Run this again once nothing else writes to it."
                    ) from None
            self.statuses = found

    @contextmanager
    def guard(self, always: bool = True) -> Iterator[None]:
        """Check after a block that reads the files. If it fails, a change is the likely cause.

        Unless `always`, a reader's own refusal stands, and many files are not checked each time.
        """
        try:
            yield
        except Exception as error:
            if not isinstance(error, SomrpmError) or (always and isinstance(error, InputError)):
                self.check()
            raise
        if always or time.monotonic() >= self._due:
            self.check()


def fingerprint(paths: Iterable[Path]) -> str:
    """Return a short text that changes when any byte of these files or folders does.

    It is refused for a file that has changed since this job first read it.
    """
    paths = list(paths)
    with Watch(paths).guard():
        files = [(file, path) for path in paths for file in files_in(path)]
        try:
            digests = digests_of([file for file, _ in files])
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}.") from error
    # In a folder, a name says where its chunk or band belongs.
    names = [file.relative_to(path).as_posix() for file, path in files if file != path]
    return xxhash.xxh3_128_hexdigest(b"".join(digests) + os.fsencode("\0".join(names)))
