"""One process at a time in a state folder. The system lets go of the lock however the process ends."""

import errno
import os
from pathlib import Path

import filelock

from station.errors import StationError


class FolderLock:
    def __init__(self, journal: Path) -> None:
        self._journal = journal
        self._lock = filelock.FileLock(journal.with_name("lock"), timeout=0, thread_local=False)

    def acquire(self) -> None:
        """A full or read-only card is an OSError, to report in health. Wrong ownership is a fault to mend now."""
        folder, advice = self._journal.parent, "or choose another folder with --state-dir."
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not self._lock.is_locked:
                self._lock.acquire()
            for path in folder.glob(f"{self._journal.name}*"):
                if not os.access(path, os.W_OK) and os.access(self._lock.lock_file, os.W_OK):
                    raise PermissionError(0, f"this user may not write {path.name}")
        except filelock.Timeout:
            raise StationError(f"Another station or replay is using {folder}. Stop it, {advice}") from None
        except OSError as error:
            self.release()
            if error.errno == errno.ENOSPC or (folder.is_dir() and not isinstance(error, PermissionError)):
                raise
            cause = error.strerror
            raise StationError(f"Cannot use {folder} as the state folder: {cause}. Mend that, {advice}") from None

    def release(self) -> None:
        self._lock.release()
