"""The members of a zip as sources. They are never extracted, so their names create no files."""

import io
import threading
import weakref
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.scan.sources import CHUNK_BYTES, Source, build_damage_error, is_hidden_name
from srrl_app.scan.validation import MAX_FILES

MAX_UNCOMPRESSED_BYTES = 8 * 2**30
MAX_CENTRAL_DIRECTORY_BYTES = 400 * MAX_FILES
_SUPPORTED_METHODS = (ZIP_STORED, ZIP_DEFLATED)  # the others decompress with unbounded memory
_REFERENCE_COUNT_LOCK = threading.Lock()  # ZipFile locks its reads, but not its open member count


@dataclass(frozen=True, slots=True)
class ZipSource(Source):
    archive: ZipFile
    member: ZipInfo

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with _REFERENCE_COUNT_LOCK:
                file = self.archive.open(self.member)
            try:
                yield cast(IO[bytes], _SequentialReader(file, self.size))
            finally:
                with _REFERENCE_COUNT_LOCK:
                    file.close()
        except (BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
            raise build_damage_error(self.name, "it cannot be extracted from the zip") from error


class _SequentialReader(io.BufferedIOBase):
    """Seeks forward by reading, because `zipfile` skips a stored member's CRC after a seek."""

    def __init__(self, member_file: IO[bytes], size: int) -> None:
        self._file, self._size = member_file, size

    def read(self, size: int | None = -1) -> bytes:
        return self._file.read(-1 if size is None else size)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._file.tell(), io.SEEK_END: self._size}
        target = origins[whence] + offset
        while (distance := target - self._file.tell()) > 0:
            if not self._file.read(min(distance, CHUNK_BYTES)):
                break
        return self._file.seek(target)


class _BoundedFile(io.FileIO):
    """Limits the size of the central directory, which `ZipFile` reads in one call."""

    def read(self, size: int | None = -1) -> bytes:
        if size is not None and size > MAX_CENTRAL_DIRECTORY_BYTES:
            raise _build_too_large_error(f"its central directory has {size:,} bytes")
        return super().read(size)


def list_zip_members(path: Path) -> list[ZipSource]:
    with ExitStack() as cleanup:
        try:
            archive = ZipFile(cleanup.enter_context(_BoundedFile(path)))
        except (BadZipFile, ValueError, NotImplementedError, OSError) as error:
            raise build_damage_error(path.name, "its central directory is unreadable") from error
        weakref.finalize(archive, cleanup.pop_all().close)
    members = [
        member
        for member in archive.infolist()
        if member.file_size and not any(map(is_hidden_name, member.filename.split("/")))
    ]
    total_bytes = sum(member.file_size for member in members)
    if len(members) > MAX_FILES or total_bytes > MAX_UNCOMPRESSED_BYTES:
        raise _build_too_large_error(f"{len(members):,} files of {total_bytes / 2**30:.1f} GiB")
    if any(item.flag_bits & 1 or item.compress_type not in _SUPPORTED_METHODS for item in members):
        cause = "The zip is encrypted, or uses a compression method other than deflate"
        message = f"{cause}. Extract it, and provide the directory."
        raise SrrlError(ErrorCode.UNSUPPORTED_FORMAT, message, file=path.name)
    return [ZipSource(member.filename, member.file_size, archive, member) for member in members]


def _build_too_large_error(detail: str) -> SrrlError:
    limits = f"{MAX_FILES:,} files and {MAX_UNCOMPRESSED_BYTES // 2**30} GiB uncompressed"
    message = f"The zip is too large: {detail}. The limits are {limits}. Zip one series only."
    fields = {"max_files": MAX_FILES, "max_bytes": MAX_UNCOMPRESSED_BYTES}
    return SrrlError(ErrorCode.TOO_LARGE, message, **fields)
