"""Encode NRRD in chunks, so that a whole scan is never held in memory."""

from collections.abc import Iterable, Iterator

from isal import isal_zlib

from srrl_app.scan.geometry import Geometry

Chunk = bytes | memoryview
_GZIP_WRAPPER = 31


def encode_nrrd(
    geometry: Geometry, voxel_type: str, slices: Iterable[Chunk], *, gzip: bool
) -> Iterator[Chunk]:
    *steps, origin = ("({!r},{!r},{!r})".format(*row) for row in geometry.affine[:3].T.tolist())
    fields = {
        "type": voxel_type,
        "dimension": 3,
        "space": "left-posterior-superior",
        "sizes": " ".join(map(str, geometry.shape_ijk)),
        "space directions": " ".join(steps),
        "kinds": "domain domain domain",
        "endian": "little",
        "encoding": "gzip" if gzip else "raw",
        "space origin": origin,
    }
    lines = ["NRRD0004", *(f"{name}: {value}" for name, value in fields.items()), "\n"]
    yield "\n".join(lines).encode()
    if not gzip:
        yield from slices
        return
    compressor = isal_zlib.compressobj(1, wbits=_GZIP_WRAPPER)
    yield from map(compressor.compress, slices)
    yield compressor.flush()
