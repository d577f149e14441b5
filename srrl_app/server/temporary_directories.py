"""Temporary directories for uploads. Those of a killed server are removed at the next start."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

_PREFIX = "srrl-upload-"
_LOCK_NAME = "lock"


class UploadDirectory:
    """A private directory. Its lock distinguishes it from an orphaned one."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self._lock = FileLock(self.path / _LOCK_NAME, thread_local=False)
        self._lock.acquire()

    def cleanup(self) -> None:
        self._lock.release()
        shutil.rmtree(self.path, ignore_errors=True)


def remove_orphaned_directories() -> None:
    for path in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # locked by a running server, or owned by another user
            if not path.is_symlink():
                with FileLock(path / _LOCK_NAME, blocking=False):
                    pass
                shutil.rmtree(path, ignore_errors=True)
