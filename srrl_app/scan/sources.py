"""Byte sources of a scan, directory traversal, and fingerprints of files."""

import hashlib
import io
import os
import stat
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from srrl_app.errors import ErrorCode, SrrlError

CHUNK_BYTES = 2**18  # fits in the CPU cache


@dataclass(frozen=True, slots=True)
class Source(ABC):
    """A sequence of bytes. Errors are sent to REST clients, so they show `name`, never `path`."""

    path: str
    size: int

    @property
    def name(self) -> str:
        return os.path.basename(self.path)  # noqa: PTH119 (pathlib is several times slower)

    @property
    def directory(self) -> str:
        return os.path.dirname(self.path)  # noqa: PTH120

    @abstractmethod
    def open(self) -> AbstractContextManager[IO[bytes]]: ...

    def read_prefix(self, size: int) -> bytes:
        with self.open() as file:
            return file.read(size)

    def iter_chunks(self) -> Iterator[bytes]:
        with self.open() as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk


@dataclass(frozen=True, slots=True)
class FileSource(Source):
    """A file and its state when it was listed. `open` raises if the file has changed since."""

    modified_ns: int
    changed_ns: int  # also changes when a copy preserves the modification time

    @classmethod
    def from_path(cls, path: Path) -> FileSource:
        status = path.stat()
        return cls(str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def is_unchanged(self) -> bool:
        status = os.stat(self.path)  # noqa: PTH116
        state = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return state == (self.size, self.modified_ns, self.changed_ns)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with io.FileIO(self.path) as file:
                status = os.fstat(file.fileno())
                if (status.st_size, status.st_mtime_ns) != (self.size, self.modified_ns):
                    raise FileNotFoundError  # the listed version no longer exists
                yield file
        except FileNotFoundError:
            message = f"{self.name} was modified or deleted while the scan was open. Try again."
            raise SrrlError(ErrorCode.SCAN_CHANGED, message, file=self.name) from None
        except OSError as error:
            message = f"Cannot read {self.name}: {error.strerror}. Check its permissions and disk."
            raise SrrlError(ErrorCode.UNREADABLE, message, file=self.name) from None


class BytesSource(Source):
    def __init__(self, name: str, content: bytes) -> None:
        super().__init__(name, len(content))
        self._content = content

    def open(self) -> IO[bytes]:
        return io.BytesIO(self._content)


class BufferedSource(Source):
    """Makes a stream seekable, by copying `read_chunks()` to `create_buffer()` on first use."""

    def __init__(
        self,
        source: Source,
        read_chunks: Callable[[], Iterable[bytes | memoryview]],
        create_buffer: Callable[[], IO[bytes]],
    ) -> None:
        super().__init__(source.path, source.size)
        self._read_chunks, self._create_buffer = read_chunks, create_buffer
        self._buffer: IO[bytes] | None = None
        self._lock = threading.Lock()

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self._lock:
            self._buffer = self._buffer or self._fill_buffer()
            self._buffer.seek(0)
            yield self._buffer

    def _fill_buffer(self) -> IO[bytes]:
        try:
            with ExitStack() as cleanup:
                buffer = cleanup.enter_context(self._create_buffer())
                buffer.writelines(self._read_chunks())
                buffer.flush()
                weakref.finalize(self, cleanup.pop_all().close)
        except OSError as error:
            cause = f"Cannot decompress {self.name} to the temporary directory: {error.strerror}"
            message = f"{cause}. Free some space there, or set TMPDIR."
            raise SrrlError(ErrorCode.NO_ROOM, message, file=self.name) from None
        return buffer


def build_damage_error(file_name: str, cause: str) -> SrrlError:
    message = f"{file_name} is incomplete or damaged: {cause}. Copy or export the scan again."
    return SrrlError(ErrorCode.DAMAGED_FILE, message, file=file_name)


def is_hidden_name(name: str) -> bool:
    """Hidden entries are snapshots, partial copies or macOS metadata, never scans."""
    return (name.startswith(".") and name not in (".", "..")) or name == "__MACOSX"


def walk_files(root: Path, modified_ns: dict[str, int] | None = None) -> Iterator[FileSource]:
    """Yield the files under `root`, grouped by directory, in name order. Symlinks are followed.

    `modified_ns` receives each directory's modification time from before it was listed.
    """
    visited = set()
    pending = [(str(root), root.stat())] if root.is_dir() else []
    while pending:
        directory, status = pending.pop()
        if (identity := (status.st_dev, status.st_ino or directory)) in visited:
            continue
        visited.add(identity)
        if modified_ns is not None:
            modified_ns[directory] = status.st_mtime_ns
        subdirectories = []
        for path, status in sorted(_iter_entries(directory)):
            if stat.S_ISREG(status.st_mode):
                yield FileSource(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            elif stat.S_ISDIR(status.st_mode):
                subdirectories.append((path, status))
        pending += reversed(subdirectories)


def _iter_entries(directory: str) -> Iterator[tuple[str, os.stat_result]]:
    """Skip hidden, deleted and inaccessible entries, and broken symlinks."""
    with suppress(OSError), os.scandir(directory) as entries:
        for entry in entries:
            try:
                if not is_hidden_name(entry.name):
                    yield entry.path, entry.stat()
            except OSError:
                continue


def find_data_files(header: Source) -> list[FileSource]:
    """Return the only files that a detached header may reference: siblings with the same stem."""
    if not (isinstance(header, FileSource) and header.path.lower().endswith((".mhd", ".nhdr"))):
        return []
    paths = (Path(header.path).with_suffix(suffix) for suffix in (".raw", ".zraw", ".raw.gz"))
    return [FileSource.from_path(path) for path in paths if path.is_file()]


def compute_fingerprint(path: Path) -> str:
    """Hash the state of a file and its data files, or of every file under a directory."""
    if path.is_dir():
        return hash_file_states(walk_files(path))
    file = FileSource.from_path(path)
    return hash_file_states([file, *find_data_files(file)])


def hash_file_states(files: Iterable[FileSource]) -> str:
    states = [(file.path, file.size, file.modified_ns, file.changed_ns) for file in files]
    return hashlib.sha256(repr(states).encode()).hexdigest()
