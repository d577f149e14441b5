"""Parse and run the `params` of an inference request."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.export.report import Report, build_report, build_search_report
from srrl_app.export.search_text import describe_search
from srrl_app.field_spec import FieldSpec
from srrl_app.parsing import parse_case, parse_field, parse_point
from srrl_app.protocol.outlines import parse_outline
from srrl_app.scan.base import Scan
from srrl_app.scoring.candidates import search_scan
from srrl_app.scoring.exam.model import ExamOptions
from srrl_app.scoring.result import Query, Result, find_unshareable_field
from srrl_app.scoring.scorer import Scorer
from srrl_app.scoring.search_inputs import (
    parse_min_confidence,
    require_search_fields,
)
from srrl_app.spatial.affine import as_point
from srrl_app.vocabulary import LineSegment, Point

OPTION_SPECS = {
    "outlines": FieldSpec("Outlines", "add each nodule's outline to the JSON", "boolean"),
    "result": FieldSpec(
        "Result", "the file in a multipart response", "string", ("score", "outline")
    ),
    "result_compress": FieldSpec("Compress", "gzip the mask, which is the default", "boolean"),
}
_SLICER_KEY, _OHIF_KEY = "client_id", "restore_label_idx"  # each stock plugin always sends its own
_NOT_COVERED_SPEC = FieldSpec("Not covered", "the prior scan omits the nodule's site", "boolean")
CORRECTION_NAMES = (
    "corrected_outline", "long_axis_ends_lps", "short_axis_ends_lps", "prior_not_covered",
)  # fmt: skip


@dataclass(frozen=True)
class InferenceRequest:
    """At most one of `points_lps` and `clicks_ijk` is non-empty."""

    points_lps: list[Point]
    clicks_ijk: list[Point]
    queries: list[Query]  # one for each nodule; `point_lps` is None without `points_lps`
    series: str | None
    prior_scan: str | None
    include_outlines: bool
    use_markups: bool
    use_gzip: bool


@dataclass(frozen=True)
class SearchRequest(InferenceRequest):
    """It has no points, and one query, whose values apply to every candidate."""

    min_confidence: float
    is_stock_slicer: bool
    is_stock_ohif: bool


def decode_params(text: str) -> dict[str, Any]:
    try:
        params = json.loads(text or "{}")
    except ValueError, RecursionError:
        params = None
    if not isinstance(params, dict):
        raise _build_params_error(
            'params must be a JSON object, such as {"points_lps": [[x, y, z]]}.'
        )
    return params


def parse_inference_request(params: Mapping[str, Any], max_point_count: int) -> InferenceRequest:
    """Unknown keys are ignored, since the stock plugins send many."""
    points, clicks, nodules = (
        _get_list(params, name, max_point_count) for name in ("points_lps", "foreground", "nodules")
    )
    if points and clicks:
        raise _build_params_error("Give points_lps or foreground, not both.")
    count = len(points or clicks or nodules) or 1
    if nodules and (len(nodules) != count or not all(isinstance(n, dict) for n in nodules)):
        raise _build_params_error(
            f"nodules must contain one object for each of the {count} points."
        )
    if any(nodule.get("prior_scan") for nodule in nodules):
        raise _build_params_error(
            "A request has one prior_scan. Give it beside nodules, not inside."
        )
    points_lps = [parse_point(point, "each entry of points_lps") for point in points]
    clicks_ijk = [_parse_voxel_index(click) for click in clicks]
    _require_shareable(params, points_lps or clicks_ijk)
    queries = [
        _parse_query(points_lps[index] if points_lps else None, params, nodule, index + 1)
        for index, nodule in enumerate(nodules or [{}] * count)
    ]
    options = {name: parse_field(params, name, spec) for name, spec in OPTION_SPECS.items()}
    is_stock_slicer = _SLICER_KEY in params
    return InferenceRequest(
        points_lps=points_lps,
        clicks_ijk=clicks_ijk,
        queries=queries,
        series=_get_identifier(params, "series"),
        prior_scan=_get_identifier(params, "prior_scan"),
        include_outlines=bool(options["outlines"]),
        use_markups=options["result"] == "score" if options["result"] else is_stock_slicer,
        use_gzip=options["result_compress"] is not False,
    )


def parse_search_request(params: Mapping[str, Any], scorer: Scorer) -> SearchRequest:
    min_confidence = parse_min_confidence(params, scorer)
    for name in ("points_lps", "foreground", "nodules", *CORRECTION_NAMES, "override"):
        if params.get(name):
            message = f"A search takes no {name}. Remove it, or score points with /infer/srrl."
            raise SrrlError(ErrorCode.BAD_PARAMS, message, field=name)
    # The default file of a segmentation model is the mask, also for Slicer.
    request = parse_inference_request({**params, "result": params.get("result") or "outline"}, 0)
    require_search_fields(request.queries[0].given)
    return SearchRequest(
        **vars(request),
        min_confidence=min_confidence,
        is_stock_slicer=_SLICER_KEY in params,
        is_stock_ohif=_OHIF_KEY in params,
    )


def run_request(
    scorer: Scorer,
    request: InferenceRequest,
    options: ExamOptions,
    scan: Scan | None,
    prior: Scan | None,
    *,
    is_upload: bool,
) -> Report:
    """Search the scan for a `SearchRequest`, and otherwise score the request's nodules."""
    if not isinstance(request, SearchRequest):
        results = score_request(scorer, request, scan, is_upload=is_upload, prior=prior)
        return build_report(results, scorer.model_info, scan, prior, options)
    if scan is None:
        raise SrrlError(
            ErrorCode.NEEDS_SCAN, "A search needs a scan. Give image, session_id or file."
        )
    if request.is_stock_ohif:  # it displays the mask by voxel index
        require_unambiguous_indices(scan, is_upload)
    given, prior_name = request.queries[0].given, _get_prior_name(request, prior)
    search = search_scan(scorer, scan, given, prior, prior_name, request.min_confidence)
    # Both plugins would show an empty file as a success and hide the JSON: that reads as clear.
    if not search.results and (request.is_stock_ohif or request.is_stock_slicer):
        raise SrrlError(ErrorCode.NO_CANDIDATES, describe_search(0, search.coverage_warning))
    return build_search_report(search, scorer.model_info, scan, prior, options)


def score_request(
    scorer: Scorer,
    request: InferenceRequest,
    scan: Scan | None,
    *,
    is_upload: bool,
    prior: Scan | None = None,
) -> list[Result]:
    """Score every nodule. Raise the error of the first one that fails."""
    queries = request.queries
    if request.clicks_ijk:
        points = convert_clicks_to_lps(request, scan, is_upload)
        queries = [replace(q, point_lps=point) for q, point in zip(queries, points, strict=True)]
    results = scorer.score(scan, queries, prior, _get_prior_name(request, prior))
    for number, result in enumerate(results, 1):
        if result.error:
            prefix = f"Nodule {number}: " if len(results) > 1 else ""
            raise result.error.copy_with(prefix, nodule=number)
    return results


def require_unambiguous_indices(scan: Scan, is_upload: bool) -> None:
    """Raise if a viewer's slice indices may differ from those of `scan`."""
    geometry = scan.geometry
    if not geometry.is_even:
        cause = "This series is unevenly spaced, and viewers space it evenly"
    elif scan.metadata.excluded_slice_count:
        cause = "This series contains localizers or duplicates, which a viewer may count as slices"
    elif not is_upload and np.linalg.det(geometry.affine) < 0:
        cause = "This file is left-handed, and some versions of Slicer reverse its slices"
    else:
        return
    raise SrrlError(
        ErrorCode.AMBIGUOUS_INDEX,
        f"{cause}, so a click by voxel index could select the wrong slice. Upload the volume as "
        "it is loaded in the viewer, use SRRL's own viewer or Slicer module, or send points_lps.",
    )


def convert_clicks_to_lps(
    request: InferenceRequest, scan: Scan | None, is_upload: bool
) -> list[Point]:
    if scan is None:
        raise SrrlError(
            ErrorCode.NEEDS_SCAN, "foreground needs a scan. Give image, session_id or file."
        )
    require_unambiguous_indices(scan, is_upload)
    shape = scan.geometry.shape_ijk
    for click in request.clicks_ijk:
        if not all(-0.5 <= index <= size - 0.5 for index, size in zip(click, shape, strict=True)):
            raise SrrlError(
                ErrorCode.OUTSIDE_SCAN,
                "The click at voxel ({:g}, {:g}, {:g}) is outside the scan, which has {} x {} x {} "
                "voxels. Delete that point, and click on the nodule.".format(*click, *shape),
                index_ijk=click,
                shape_ijk=shape,
            )
    return [as_point(point) for point in scan.geometry.index_to_lps(request.clicks_ijk)]


def _get_prior_name(request: InferenceRequest, prior: Scan | None) -> str | None:
    return None if prior is None else request.prior_scan or "prior_file"


def _parse_query(
    point_lps: Point | None, shared: Mapping[str, Any], nodule: Mapping[str, Any], number: int
) -> Query:
    """An error has `number` as its field `nodule`."""
    values = {**shared, **nodule}
    outline = values.get("corrected_outline")
    try:
        return Query(
            point_lps,
            parse_case(values),
            None if outline is None else parse_outline(outline),
            _parse_line_segment(values, "long_axis_ends_lps"),
            _parse_line_segment(values, "short_axis_ends_lps"),
            bool(parse_field(values, "prior_not_covered", _NOT_COVERED_SPEC)),
        )
    except SrrlError as error:
        raise error.copy_with(nodule=number) from None


def _parse_line_segment(values: Mapping[str, Any], name: str) -> LineSegment | None:
    ends = values.get(name)
    if ends is None:
        return None
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        message = f"{name} must be two points, as [[x, y, z], [x, y, z]] in LPS millimetres."
        raise SrrlError(ErrorCode.BAD_VALUE, message, field=name)
    try:
        return parse_point(ends[0], name), parse_point(ends[1], name)
    except SrrlError as error:
        raise error.copy_with(field=name) from None


def _require_shareable(params: Mapping[str, Any], points: list[Point]) -> None:
    name = find_unshareable_field(parse_case(params))
    name = name or next(filter(params.get, CORRECTION_NAMES), None)
    if name and len(points) > 1:
        raise SrrlError(
            ErrorCode.AMBIGUOUS_MEASUREMENT,
            f"{name} describes one nodule, but there are several points.",
            field=name,
            point_count=len(points),
            parameter="nodules",
        )


def _get_list(params: Mapping[str, Any], name: str, max_length: int) -> list[Any]:
    entries = params.get(name)
    if not isinstance(entries, list | None):
        raise _build_params_error(f"{name} must be a list, with one entry for each nodule.")
    if entries and len(entries) > max_length:
        message = (
            f"{name} has {len(entries)} entries, and the limit is {max_length}. Split the request."
        )
        raise SrrlError(ErrorCode.TOO_MANY_POINTS, message, count=len(entries), limit=max_length)
    return entries or []


def _parse_voxel_index(click: object) -> Point:
    try:
        return parse_point(click)
    except SrrlError:
        raise _build_params_error(
            "Each entry of foreground must be a voxel's index, [i, j, k]."
        ) from None


def _get_identifier(params: Mapping[str, Any], key: str) -> str | None:
    name = params.get(key)
    if not isinstance(name, str | int | None):
        raise _build_params_error(f"{key} must be text.")
    return None if name in (None, "") else str(name)


def _build_params_error(message: str) -> SrrlError:
    return SrrlError(ErrorCode.BAD_PARAMS, message)
