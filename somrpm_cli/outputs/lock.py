"""One job at a time for each output, also on file systems that have no locks."""

import errno
import logging
from contextlib import suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from somrpm_cli.signals import uninterrupted

log = logging.getLogger(__name__)

# 524 is the kernel's own ENOTSUPP, which some network file systems let out.
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL, 524)
LEASE_SECONDS = 20.0  # filelock needs all jobs to agree on this
RENEW_SECONDS = 1.0


class OutputLock:
    """The system's lock, which ends with its process, or else a file that we keep touching.

    Such a lease is taken over at once if its process is gone from this host, and otherwise once
    it has been left untouched for LEASE_SECONDS. No two hosts' clocks are compared.
    """

    def __init__(self, stem: Path) -> None:
        self._lock_file, self._lease_file = Path(f"{stem}.lock"), Path(f"{stem}.lease")
        self._lock = FileLock(self._lock_file, thread_local=False, fallback_to_soft=False)
        self._lease: BaseFileLock | None = None

    def acquire(self) -> bool:
        """Return False if a live job has the lock."""
        with suppress(Timeout):
            # Another host may lack the locks that this one has.
            if not self._take_lock() or self._lease_file.exists():
                self._take_lease()
            return True
        return False

    def _take_lock(self) -> bool:
        try:
            with uninterrupted():
                self._lock.acquire(timeout=0)
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
            self._lock_file.unlink(missing_ok=True)
        return self._lock.is_locked

    def _take_lease(self) -> None:
        self._lease = lease = SoftFileLease(
            self._lease_file, lease_duration=LEASE_SECONDS, heartbeat_interval=RENEW_SECONDS,
            thread_local=False,
        )  # fmt: skip
        first = self._renewed_at()

        def holder_lives() -> bool:
            return self._renewed_at() not in (first, None)

        with suppress(Timeout):
            lease.acquire(timeout=2 * RENEW_SECONDS, cancel_check=holder_lives)
            return
        if not holder_lives():
            log.info("Waiting up to %d s for %s to expire", LEASE_SECONDS, self._lease_file)
        lease.acquire(timeout=2 * LEASE_SECONDS, cancel_check=holder_lives)

    def _renewed_at(self) -> int | None:
        # NFS asks the server for a file's times only when it is opened.
        with suppress(OSError), self._lease_file.open("rb"):
            return self._lease_file.stat().st_mtime_ns
        return None

    def release(self) -> None:
        if self._lease is not None:
            self._lease.release()
        if self._lock.is_locked:
            with suppress(OSError):  # Windows refuses, and filelock then removes it
                self._lock_file.unlink()
            self._lock.release()
