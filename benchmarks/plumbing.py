"""Compare the hand-written plumbing with the libraries that could replace them.

    SRRL_DATA=... python -m benchmarks.plumbing

Times are medians of interleaved runs, in CPU time. The import time is what the library would add
to each `srrl score` process.
"""

import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import imagecodecs
import nibabel
import nrrd
import numpy as np
import pydicom
from pydantic import TypeAdapter
from pydicom.pixels import get_decoder, pixel_array
from pydicom.uid import JPEGLSLossless
from scipy.ndimage import affine_transform, label

from srrl_app.model.bundle import SHIPPED_DIRECTORY, Bundle, _parse_manifest
from srrl_app.model.measurement import find_nearest_component
from srrl_app.protocol.nrrd import encode_nrrd
from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.cube import cut_cube
from srrl_app.scan.dicom.header_parser import TAGS, parse_dicom_file
from srrl_app.scan.dicom.pixels import decode_frame
from srrl_app.scan.geometry import Geometry
from srrl_app.scan.sources import walk_files
from srrl_app.scan.volumes.nifti import read_nifti_layout

REPEAT_COUNT = 7
IMPORT_SCRIPT = """
import time, srrl_app.scan.opening, srrl_app.scoring.scorer
start = time.process_time()
import {}
print(time.process_time() - start)
"""


def is_available(transfer_syntax):
    """With `decode_jpeg_ls`, this makes the module a pydicom decoder plugin."""
    return True


def decode_jpeg_ls(stream, runner):
    return imagecodecs.jpegls_decode(stream).tobytes()


def measure_seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def measure_import_seconds(module):
    command = [sys.executable, "-c", IMPORT_SCRIPT.format(module)]
    return median(float(subprocess.check_output(command)) for _ in range(3))


def print_comparison(task, module, run_srrl, run_library):
    """The first call of each function is a warm-up, and verifies that the results agree."""
    np.testing.assert_allclose(run_srrl(), run_library(), atol=0.01)
    runs = [(measure_seconds(run_srrl), measure_seconds(run_library)) for _ in range(REPEAT_COUNT)]
    srrl_ms, library_ms = 1000 * np.median(runs, axis=0)
    import_ms = 1000 * measure_import_seconds(module)
    print(f"| {task} | `{module}` | {srrl_ms:.3g} ms | {library_ms:.3g} ms | {import_ms:.0f} ms |")


def read_tags_with_pydicom(source):
    dataset = pydicom.dcmread(source.path, stop_before_pixels=True, specific_tags=list(TAGS))
    return {element.keyword: element.value for element in dataset}


def compare_dicom_readers(directory):
    sources = [source for source in walk_files(directory) if source.name.endswith(".dcm")]
    print_comparison(
        f"Parse {len(sources)} DICOM headers",
        "pydicom",
        lambda: [int(parse_dicom_file(source).tags["Rows"]) for source in sources],
        lambda: [read_tags_with_pydicom(source)["Rows"] for source in sources],
    )
    get_decoder(JPEGLSLossless).add_plugin("imagecodecs", (__spec__.name, "decode_jpeg_ls"))
    files = [parse_dicom_file(source) for source in sources[:32]]
    print_comparison(
        f"Decode {len(files)} JPEG-LS slices",
        "pydicom.pixels",
        lambda: [decode_frame(file, 0) for file in files],
        lambda: [pixel_array(file.source.path, decoding_plugin="imagecodecs") for file in files],
    )


def compare_nifti_readers(directory):
    sources = list(walk_files(directory))[:100]
    print_comparison(
        f"Parse {len(sources)} NIfTI headers",
        "nibabel",
        lambda: [read_nifti_layout(source).index_to_lps[2] for source in sources],
        lambda: [nibabel.load(source.path).affine[2] for source in sources],
    )


def compare_interpolation():
    hu = np.random.default_rng(0).uniform(-1000, 1000, (64, 96, 96)).astype(np.float32)
    spacing_zyx = np.array([1.25, 0.7, 0.7])
    scan = ArrayScan(hu, np.diag([*spacing_zyx[::-1], 1]))
    print_comparison(
        "Resample a cube of 32 voxels",
        "scipy.ndimage",
        lambda: cut_cube(scan, (30, 30, 30), 32, 1.0).values,
        lambda: affine_transform(hu, 1 / spacing_zyx, 14 / spacing_zyx, (32, 32, 32), order=1),
    )


def compare_component_labelling():
    field = (np.linalg.norm(np.indices((32, 32, 32)) - 16, axis=0) < 6).astype(np.float32)
    print_comparison(
        "Find a nodule's connected component",
        "scipy.ndimage",
        lambda: find_nearest_component(field, np.full(3, 16.0))[0],
        lambda: label(field)[0] == 1,
    )


def compare_manifest_parsers():
    manifest = json.loads((SHIPPED_DIRECTORY / "bundle.json").read_bytes())
    print_comparison(
        "Parse the bundle's manifest",
        "pydantic.type_adapter",
        lambda: _parse_manifest(manifest).anchor.slope,
        lambda: TypeAdapter(Bundle).validate_python(manifest).anchor.slope,
    )


def compare_nrrd_writers():
    mask = np.zeros((140, 512, 512), np.uint8)
    geometry = Geometry.from_affine(np.eye(4), mask.shape[::-1])

    def encode_with_srrl():
        return b"".join(encode_nrrd(geometry, "uint8", map(memoryview, mask), gzip=True))

    def encode_with_pynrrd():
        nrrd.write(file := io.BytesIO(), mask, compression_level=1, index_order="C")
        return file.getvalue()

    print_comparison(
        "Encode a mask of 140 slices as NRRD",
        "nrrd",
        lambda: nrrd.read_header(io.BytesIO(encode_with_srrl()))["sizes"],
        lambda: nrrd.read_header(io.BytesIO(encode_with_pynrrd()))["sizes"],
    )


def main():
    data_directory = Path(os.environ["SRRL_DATA"])
    print("| Task | Library | SRRL | With the library | Its import |\n|---|---|---|---|---|")
    compare_dicom_readers(data_directory / "scans" / "NLST-101287-T0")
    compare_nifti_readers(data_directory / "lidc" / "cubes")
    compare_interpolation()
    compare_component_labelling()
    compare_manifest_parsers()
    compare_nrrd_writers()


if __name__ == "__main__":
    main()
