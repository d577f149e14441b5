"""Read a form within the limits, streaming its files to an `UploadDirectory`."""

import asyncio
import errno
import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import IO
from urllib.parse import parse_qsl

from python_multipart.multipart import parse_options_header
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.server.settings import Limits
from srrl_app.server.temporary_directories import UploadDirectory


class Form:
    def __init__(self, file_fields: tuple[str, ...]) -> None:
        self.texts: dict[str, bytearray] = {}
        self.files: dict[str, list[Path]] = {name: [] for name in file_fields}
        self.directory: UploadDirectory | None = None
        self.size_bytes = 0

    def get_text(self, name: str) -> str:
        try:
            return self.texts.get(name, b"").decode("utf-8-sig")
        except UnicodeDecodeError as error:
            message = f"The form field '{name}' is not UTF-8 at byte {error.start}. Send UTF-8."
            raise SrrlError(ErrorCode.BAD_FORM, message, field=name) from None

    def get_path(self, name: str) -> Path | None:
        """Return the field's file or, if it has several, their directory."""
        paths = self.files[name]
        return paths[0].parent if len(paths) > 1 else next(iter(paths), None)

    def create_file(self, name: str, file_name: bytes) -> IO[bytes]:
        self.directory = self.directory or UploadDirectory()
        (field_directory := self.directory.path / name).mkdir(exist_ok=True)
        # Enough of `file_name` to identify the file in an error, and no path separator.
        safe_name = re.sub(rb"[^\w.-]", b"_", re.split(rb"[/\\]", file_name)[-1])[-80:].decode()
        self.files[name].append(field_directory / f"{len(self.files[name]) + 1}-{safe_name}")
        return self.files[name][-1].open("xb")


@asynccontextmanager
async def read_form(request: Request, limits: Limits, *file_fields: str) -> AsyncIterator[Form]:
    """Yield the form, and then delete its files unless the block has cleared `form.directory`."""
    form = Form(file_fields)
    try:
        await _parse_body(request, limits, form)
        for name in file_fields:
            if form.texts.get(name):  # ignoring it would score another scan, or omit the prior
                message = f"{name} was sent as text. Send a file, as in: curl --form {name}=@SCAN"
                raise SrrlError(ErrorCode.BAD_FORM, message, field=name)
        yield form
    finally:
        if form.directory:
            await asyncio.to_thread(form.directory.cleanup)


async def _parse_body(request: Request, limits: Limits, form: Form) -> None:
    media_type = parse_options_header(request.headers.get("content-type"))[0].lower()
    try:
        if media_type == b"multipart/form-data" and request.headers.get("content-length") != "0":
            with closing(_DiskParser(request, limits, form)) as parser:
                await parser.parse()
            if not parser.is_complete:
                raise MultiPartException("The closing boundary is missing.")
            return
        body = await read_body(request, limits.text_bytes, limits)
        if body and (media_type != b"application/x-www-form-urlencoded" or b"=" not in body):
            raise SrrlError(ErrorCode.NOT_A_FORM, "Send a form, as in: curl --form 'params={...}'.")
        form.texts = {name.decode(): bytearray(value) for name, value in parse_qsl(body)}
    except MultiPartException, UnicodeDecodeError:
        message = "The form is malformed or truncated, or a field name is not UTF-8. Send it again."
        raise SrrlError(ErrorCode.BAD_FORM, message) from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise SrrlError(ErrorCode.BUSY, "The server has no disk space for the upload.") from None


async def read_body(request: Request, max_bytes: int, limits: Limits) -> bytes:
    return b"".join([chunk async for chunk in _iter_body(request, max_bytes, limits)])


async def _iter_body(request: Request, max_bytes: int, limits: Limits) -> AsyncGenerator[bytes]:
    _require_within_limit(int(request.headers.get("content-length", 0)), max_bytes, "bytes")
    stream, received_bytes, timeout = request.stream(), 0, limits.stall_seconds
    try:
        while chunk := await asyncio.wait_for(anext(stream, b""), timeout):
            received_bytes += len(chunk)
            _require_within_limit(received_bytes, max_bytes, "bytes")
            yield chunk
    except TimeoutError:
        message = f"No data was received for {timeout:g} s. Send the request again."
        raise SrrlError(ErrorCode.STALLED, message, timeout_seconds=timeout) from None


def _require_within_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        message = f"The request exceeds {limit:,} {unit}. Send one series as a file, or crop it."
        raise SrrlError(ErrorCode.TOO_LARGE, message, limit=limit, unit=unit)


class _DiskParser(MultiPartParser):
    """Writes each file part directly to its final path.

    The base class keeps each file of up to 1 MiB in memory, which is the whole scan if it is sent
    slice by slice, and spools a larger one to an unnamed file that would have to be copied.
    """

    def __init__(self, request: Request, limits: Limits, form: Form) -> None:
        max_bytes = limits.upload_bytes if form.files else limits.text_bytes
        super().__init__(request.headers, _iter_body(request, max_bytes, limits))
        self._form, self._limits = form, limits
        self._text: bytearray | None = None
        self._file: IO[bytes] | None = None
        self._part_count = self._text_bytes = 0
        self.is_complete = False

    def on_headers_finished(self) -> None:
        self._part_count += 1
        _require_within_limit(self._part_count, self._limits.upload_files, "parts")
        _, options = parse_options_header(self._current_part.content_disposition)
        name, file_name = options.get(b"name", b"").decode(), options.get(b"filename")
        if file_name and name in self._form.files:
            self._file = self._form.create_file(name, file_name)
        elif name == "params" or not file_name:
            self._text = self._form.texts[name] = bytearray()

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        if self._file is not None:
            self._form.size_bytes += self._file.write(data[start:end])
        elif self._text is not None:
            self._text_bytes += end - start
            _require_within_limit(self._text_bytes, self._limits.text_bytes, "bytes of text")
            self._text += data[start:end]

    def on_part_end(self) -> None:
        file, self._file, self._text = self._file, None, None
        if file is not None:
            file.close()

    def on_end(self) -> None:
        self.is_complete = True

    close = on_part_end  # an aborted part leaves its file open
