"""Encode results for clients: as JSON, a mask or labelled points."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from srrl_app.export.findings import format_findings_text
from srrl_app.export.markups import build_markups
from srrl_app.export.report import Report
from srrl_app.export.serialization import serialize_report
from srrl_app.protocol.multipart import encode_multipart
from srrl_app.protocol.nrrd import Chunk, encode_nrrd
from srrl_app.protocol.outlines import serialize_outline
from srrl_app.protocol.requests import OPTION_SPECS, InferenceRequest
from srrl_app.scan.base import Scan
from srrl_app.scan.cube import rasterize_outline
from srrl_app.scan.geometry import Geometry
from srrl_app.scoring.result import Result
from srrl_app.scoring.scorer import Scorer
from srrl_app.spatial.affine import as_point
from srrl_app.spatial.grid import Cube

APP_NAME = "srrl"
# This type, dimension and label make both stock plugins send their clicks as `foreground`.
TASK: dict[str, Any] = {
    "type": "deepgrow",
    "dimension": 3,
    "labels": ["nodule"],
    "description": "Click a lung nodule on a CT for its malignancy score, tier and outline. "
    "For research; not a medical device.",
    "config": {"result": list(OPTION_SPECS["result"].choices)},
}
DETECTOR_NAME = "srrl-detector"
# Its own label keeps the candidates out of the reader's segment. Both plugins add the segment.
DETECTOR_TASK: dict[str, Any] = {
    "type": "segmentation",
    "dimension": 3,
    "labels": ["nodule candidate"],
    "description": "Suggest lung nodule candidates on a CT, for a reader to review. The detector "
    "can miss nodules, so read the whole scan. For research; not a medical device.",
    "config": {"result": ["outline", "score"]},  # the first is the default
}
_MARKER_MM = 6


class ResultFile(NamedTuple):
    name: str  # stock Slicer selects its action by the suffix
    chunks: list[Chunk]


def list_tasks(scorer: Scorer) -> dict[str, dict[str, Any]]:
    return {APP_NAME: TASK} | ({DETECTOR_NAME: DETECTOR_TASK} if scorer.has_detector else {})


def build_json_response(report: Report, include_outlines: bool) -> dict[str, Any]:
    response = serialize_report(report)
    if include_outlines:
        for nodule, result in zip(response["nodules"], report.results, strict=True):
            nodule["outline"] = serialize_outline(result.outline)
            nodule["prior_outline"] = serialize_outline(result.prior_outline)
    return response | {"findings": format_findings_text(report)}


def build_result_file(request: InferenceRequest, report: Report, scan: Scan) -> ResultFile:
    if request.use_markups:
        return ResultFile("scores.mrk.json", [json.dumps(build_markups(report)).encode()])
    return build_mask_file(request, report.results, scan)


def build_mask_file(request: InferenceRequest, results: Sequence[Result], scan: Scan) -> ResultFile:
    """Draw every outline as 1 on the scan's full grid: stock OHIF ignores a crop's origin."""
    # NRRD cannot represent uneven slices, so the mask uses an even grid.
    grid = Geometry.from_affine(scan.geometry.affine, scan.geometry.shape_ijk)
    outlines = [outline for result in results if (outline := _get_mask_outline(result))]
    chunks = encode_nrrd(grid, "uint8", _iter_mask_slices(outlines, grid), gzip=request.use_gzip)
    return ResultFile("mask.nrrd", [chunk for chunk in chunks if chunk])


def encode_multipart_response(
    response: dict[str, Any], file: ResultFile
) -> tuple[str, list[Chunk]]:
    """Return the Content-Type and the body of the stock server's two-part response."""
    json_headers = {
        "Content-Disposition": 'form-data; name="params"',
        "Content-Type": "application/json",
    }
    file_headers = {
        "Content-Disposition": f'form-data; name="image"; filename="{file.name}"',
        "Content-Type": "application/octet-stream",
    }
    json_part = json_headers, [json.dumps(response).encode()]
    return encode_multipart("multipart/form-data", [json_part, (file_headers, file.chunks)])


def _get_mask_outline(result: Result) -> Cube | None:
    """A candidate without an outline is drawn as a cube, or the mask would hide it."""
    if result.outline or result.detection_confidence is None or result.point_lps is None:
        return result.outline
    values = np.pad(np.ones((_MARKER_MM,) * 3, np.float32), 1)
    return Cube(values, as_point(np.subtract(result.point_lps, (_MARKER_MM + 1) / 2)), 1.0)


def _iter_mask_slices(outlines: Sequence[Cube], grid: Geometry) -> Iterator[bytes]:
    """Empty slices share one object, so only slices with a nodule use memory."""
    column_count, row_count, slice_count = grid.shape_ijk
    empty = bytes(column_count * row_count)
    crops = [rasterize_outline(outline, grid) for outline in outlines]
    for k in range(slice_count):
        sections = [
            (mask[k - k0], i0, j0) for mask, (i0, j0, k0) in crops if 0 <= k - k0 < len(mask)
        ]
        if not sections:
            yield empty
            continue
        plane = np.zeros((row_count, column_count), np.uint8)
        for section, i0, j0 in sections:
            plane[j0 : j0 + section.shape[0], i0 : i0 + section.shape[1]] |= section
        yield plane.tobytes()
