"""A read, or the search of a series that has no read, as the JSON of `GET /reads/ID`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter

from srrl_app.export.search_text import describe_candidate, describe_search
from srrl_app.protocol.outlines import serialize_outline
from srrl_app.protocol.responses import build_json_response
from srrl_app.reads.model import Params, Read, SearchRecord
from srrl_app.reads.requests import APPLIED_DECISIONS_KEY
from srrl_app.reads.review import ReadView
from srrl_app.reads.series import SeriesRecord
from srrl_app.scoring.exam.model import PriorDecision
from srrl_app.scoring.result import Result

_STATE_ADAPTER = TypeAdapter(dict[str, Any])


def serialize_read(view: ReadView, server_model_info: Mapping[str, str]) -> dict[str, Any]:
    read = view.read
    assessment, prior = read.assessment, read.assessment.prior
    signature = read.signatures[-1] if read.status == "signed" else None
    state = {
        "id": read.series.id,
        "uid": read.uid,
        "revision": read.revision,
        "status": read.status,
        "params": _serialize_params(read),
        **asdict(read.options),
        "decisions": read.decisions,
        "signed_by": signature and signature.signed_by,
        "signed_at": signature and signature.signed_at,
        "amendment_reason": read.amendment_reason,
        "history": read.signatures,
        "is_current_model": assessment.model == server_model_info,
        "prior": prior and _describe_prior(prior.series, prior.signed_revision_uid is not None),
        "search": read.search and _describe_search(read.search),
        "late_image_count": view.late_image_count,
        "notices": view.notices,
    }
    response = build_json_response(read.to_report(), include_outlines=True)
    response["candidates"] = _serialize_read_candidates(read)
    return dict(_STATE_ADAPTER.dump_python(state, mode="json")) | response


def serialize_search(
    search: SearchRecord,
    server_model_info: Mapping[str, str],
    notices: Sequence[str],
    is_prior_signed: bool,
) -> dict[str, Any]:
    prior = search.prior
    state = {
        "id": search.series.id,
        "revision": 0,
        "status": "searched",
        "params": {"points_lps": [], "nodules": []} | ({"prior_scan": prior.id} if prior else {}),
        "decisions": {},
        "model": search.model,
        "is_current_model": search.model == server_model_info,
        "prior": prior and _describe_prior(prior, is_prior_signed),
        "search": _describe_search(search),
        "notices": notices,
    }
    candidates = [
        _serialize_candidate(name, result, prior is not None, None, None)
        for name, result in search.candidates.items()
    ]
    return dict(_STATE_ADAPTER.dump_python(state, mode="json")) | {"candidates": candidates}


def _serialize_params(read: Read) -> Params:
    candidates = read.search.candidates if read.search else {}
    applied = {name: decision for name, decision in read.decisions.items() if name in candidates}
    return read.assessment.params | ({APPLIED_DECISIONS_KEY: applied} if applied else {})


def _describe_prior(prior: SeriesRecord, is_signed: bool) -> dict[str, Any]:
    return {
        "id": prior.id,
        "digest": prior.fingerprint.digest,
        "study_date": prior.metadata.study_date,
        "description": prior.metadata.series_description,
        "is_signed": is_signed,
    }


def _describe_search(search: SearchRecord) -> dict[str, Any]:
    prior, warning = search.prior, search.coverage_warning
    return {
        "min_confidence": search.min_confidence,
        "covers_both_lungs": warning is None,
        "coverage_warning": warning,
        "display": describe_search(len(search.candidates), warning),
        "prior": prior and {"id": prior.id, "study_date": prior.metadata.study_date},
    }


def _serialize_read_candidates(read: Read) -> list[dict[str, Any]]:
    """An accepted candidate has the values of its nodule, so that the two never disagree."""
    marks, has_prior = read.assessment.results, read.assessment.prior is not None
    representatives = {i: each.index for each in read.exam.nodules for i in each.mark_indices}
    candidates = []
    for name, result in (read.search.candidates if read.search else {}).items():
        shown = result
        if (index := read.candidate_mark_indices.get(name)) is not None:
            shown = replace(
                marks[representatives.get(index, index)],
                point_lps=result.point_lps,
                detection_confidence=result.detection_confidence,
            )
        decision = read.decisions.get(name)
        candidates.append(_serialize_candidate(name, shown, has_prior, decision, index))
    return candidates


def _serialize_candidate(
    candidate_id: str,
    result: Result,
    has_prior: bool,
    decision: PriorDecision | None,
    mark_index: int | None,
) -> dict[str, Any]:
    return result.to_dict() | {
        "outline": serialize_outline(result.outline),
        "prior_outline": serialize_outline(result.prior_outline),
        "id": candidate_id,
        "decision": decision,
        "mark_index": mark_index,
        "is_new": _is_new(result),
        "display": describe_candidate(result, has_prior),
    }


def _is_new(result: Result) -> bool | None:
    if result.change:
        return result.change == "new"
    return False if result.prior_match in ("matched", "given") else None
