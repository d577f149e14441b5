"""Random access to the stored values of a volume file."""

import io
import mmap
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import repeat
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from isal.igzip_lib import DECOMP_GZIP, DECOMP_ZLIB, IgzipDecompressor, IsalError

from srrl_app.errors import SrrlError
from srrl_app.scan.sources import CHUNK_BYTES, BufferedSource, FileSource, build_damage_error
from srrl_app.scan.volumes.layout import Layout

MAX_IN_MEMORY_BYTES = 256 * 2**20  # a larger volume is decompressed to an anonymous temporary file
_MAX_DEFLATE_RATIO = 1032
_STREAM_CHUNK_BYTES = 2**20  # large enough to amortize the handover between threads


class VoxelReader:
    """Reads a raw file in place. A compressed one is decompressed fully, to verify its checksum."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._source = layout, layout.source
        self._offset = layout.stream_offset + layout.voxel_offset
        self.memory_bytes = 0
        max_ratio = 1 if layout.encoding == "raw" else _MAX_DEFLATE_RATIO
        if layout.source.size * max_ratio - self._offset < layout.size_bytes:
            raise _build_size_error(layout, "fewer")
        if layout.encoding != "raw" or not isinstance(layout.source, FileSource):
            self.memory_bytes = layout.size_bytes if layout.size_bytes <= MAX_IN_MEMORY_BYTES else 0
            allocate = partial(_MemoryBuffer, -1, self.memory_bytes, access=mmap.ACCESS_COPY)
            create_buffer: Any = allocate if self.memory_bytes else TemporaryFile
            read_chunks = partial(_iter_voxel_chunks, layout)
            self._source, self._offset = BufferedSource(self._source, read_chunks, create_buffer), 0

    def read_voxels(self, ks: Sequence[int], rows: slice, columns: slice) -> NDArray[Any]:
        width, height, _ = self._layout.shape_ijk
        start, stop, step = rows.indices(height)
        values = np.empty((len(ks), stop - start, width), self._layout.dtype)
        with self._source.open() as file:
            for k, plane in zip(ks, values, strict=True):
                file.seek(self._offset + (k * height + start) * width * values.itemsize)
                if len(content := file.read(plane.nbytes)) != plane.nbytes:
                    raise _build_size_error(self._layout, "fewer")
                plane[:] = np.frombuffer(content, values.dtype).reshape(plane.shape)
        return values[:, ::step, columns]


class _MemoryBuffer(mmap.mmap):
    """Anonymous memory, committed only as it is filled, since a header may overstate the size."""

    def writelines(self, chunks: Iterable[memoryview]) -> None:
        """NumPy copies without the GIL, which `write` would hold and so stall decompression."""
        for chunk in chunks:
            np.frombuffer(self, np.uint8, len(chunk), self.tell())[:] = chunk
            self.seek(len(chunk), io.SEEK_CUR)


def _iter_voxel_chunks(layout: Layout) -> Iterator[memoryview]:
    size, position = layout.size_bytes, -layout.voxel_offset
    with layout.source.open() as file, ThreadPoolExecutor(1) as executor:
        file.seek(layout.stream_offset)
        chunks: Iterator[bytes] = iter(partial(file.read, _STREAM_CHUNK_BYTES), b"")
        if layout.encoding != "raw":
            chunks = _decompress_chunks(chunks, layout)
        # The worker decompresses the next chunks while the caller copies this one.
        for chunk in executor.map(next, repeat(chunks), repeat(None), buffersize=2):
            if chunk is None:
                break
            yield memoryview(chunk)[max(-position, 0) : max(size - position, 0)]
            position += len(chunk)
            if position > size + CHUNK_BYTES:
                raise _build_size_error(layout, "more")
    if position < size:
        raise _build_size_error(layout, "fewer")


def _decompress_chunks(chunks: Iterator[bytes], layout: Layout) -> Iterator[bytes]:
    """isal's file object has no zlib mode, and rejects the newline that some writers append."""
    compressed = next(chunks, b"")
    try:
        while compressed.strip(b"\0\r\n"):  # parallel writers concatenate gzip members
            member = IgzipDecompressor(DECOMP_GZIP if layout.encoding == "gzip" else DECOMP_ZLIB)
            yield member.decompress(compressed, _STREAM_CHUNK_BYTES)
            while not member.eof:
                compressed = next(chunks) if member.needs_input else b""
                yield member.decompress(compressed, _STREAM_CHUNK_BYTES)
            compressed = member.unused_data or next(chunks, b"")
    except (StopIteration, IsalError) as error:  # type: ignore[misc]
        cause = "its compressed data is truncated or corrupt"
        raise build_damage_error(layout.source.name, cause) from error


def _build_size_error(layout: Layout, comparison: str) -> SrrlError:
    cause = f"it has {comparison} than the {layout.size_bytes:,} bytes of voxels that it declares"
    return build_damage_error(layout.source.name, cause).copy_with(expected_bytes=layout.size_bytes)
