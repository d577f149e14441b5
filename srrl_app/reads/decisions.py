"""Validate the reader's decisions on the prior's missing nodules."""

from collections.abc import Mapping

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.reads.model import Assessment, Read
from srrl_app.scoring.exam.model import PriorDecision


def select_decisions(
    decisions: Mapping[str, PriorDecision],
    assessment: Assessment,
    previous: Read | None,
    has_late_images: bool,
) -> dict[str, PriorDecision]:
    """Keep the decisions on missing nodules. One that was made for another prior lapses, and so
    do an `accept` whose mark is deleted, and a `not-covered` from before late images.
    """
    saved_decisions = previous.decisions if previous else {}
    saved_prior, prior = previous.assessment.prior if previous else None, assessment.prior
    is_same_prior = saved_prior and prior and saved_prior.series.matches(prior.series)
    missing_ids = {nodule.id for nodule in assessment.missing_nodules}
    for name in decisions.keys() - missing_ids - saved_decisions.keys():
        message = (
            f"decisions has the key {name[:40]!r}, which is not the id of a candidate or of a "
            "missing nodule. If the series was searched again, open the read again."
        )
        raise SrrlError(ErrorCode.BAD_VALUE, message, field="decisions")
    selected = {
        name: decision
        for name, decision in decisions.items()
        if name in missing_ids
        and (is_same_prior or name not in saved_decisions)
        and not (has_late_images and decision == "not-covered")
    }
    accepted_ids = [name for name in selected if selected[name] == "accept"]
    if len(accepted_ids) > _count_unmatched_marks(assessment):
        if any(saved_decisions.get(name) != "accept" for name in accepted_ids):
            message = "No mark of this exam can be that one. Mark it first."
            raise SrrlError(ErrorCode.BAD_VALUE, message, field="decisions")
        return {name: selected[name] for name in selected if name not in accepted_ids}
    return selected


def _count_unmatched_marks(assessment: Assessment) -> int:
    """Count the nodules and findings that are not linked to a nodule of the prior's read."""
    nodule_count = sum(number > assessment.reserved_count for number in assessment.numbers.values())
    return nodule_count + sum(
        result.status == "no_nodule" and bool(result.case.finding) for result in assessment.results
    )
