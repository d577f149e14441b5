"""The decisions that the reader must make before signing. The messages go into the report."""

from collections.abc import Iterator, Sequence

from srrl_app.scoring.exam.assessment import join_words
from srrl_app.scoring.exam.categories import is_calcification_unconfirmed, is_unclassified
from srrl_app.scoring.exam.fleischner import is_in_fleischner_table
from srrl_app.scoring.exam.marks import list_conflicting_fields
from srrl_app.scoring.exam.model import (
    ExamNodule,
    ExamOptions,
    MissingNodule,
    OpenItem,
    OpenItemKind,
)
from srrl_app.scoring.result import Result
from srrl_app.vocabulary import FIELD_SPECS

AGE_ITEM = OpenItem("age", "The age is unknown, and Fleischner 2017 applies only from 35.")
UNREVIEWED_ITEM = OpenItem("unreviewed", "No reader has reviewed the scan.")


def iter_nodule_items(
    nodule: ExamNodule, results: Sequence[Result], options: ExamOptions, noun: str
) -> Iterator[OpenItem]:
    marks = [results[index] for index in nodule.mark_indices]
    for kind, text in _iter_questions(marks, options):
        yield OpenItem(kind, f"{noun} {nodule.number}: {text}", nodule.index, nodule.number)


def create_click_item(index: int, result: Result) -> OpenItem:
    location = "" if result.image_number is None else f" on image {result.image_number}"
    if result.status == "refused":
        message = f"A mark{location} could not be scored. Correct it, or dismiss it."
    else:
        message = (
            f"No nodule was outlined at a mark{location}, which does not mean benign. "
            "Measure it, or dismiss it."
        )
    return OpenItem("no_score", message, index)


def create_candidate_item(candidate_id: str) -> OpenItem:
    message = "A candidate of the detector is undecided. Accept it, or reject it."
    return OpenItem("candidate", message, id=candidate_id)


def create_missing_nodule_item(nodule: MissingNodule) -> OpenItem:
    message = (
        f"{nodule.label} was not found again. "
        "Mark it, or decide that it is resolved, not covered or not a nodule."
    )
    if nodule.number is None or nodule.prior_point_lps is None:  # no mark is ever matched to it
        message = (
            f"{nodule.label} needs a decision: marked again, resolved, not covered or not a nodule."
        )
    return OpenItem("prior_nodule", message, number=nodule.number, id=nodule.id)


def _iter_questions(
    marks: list[Result], options: ExamOptions
) -> Iterator[tuple[OpenItemKind, str]]:
    result = marks[0]
    if len(marks) > 1 and (names := list_conflicting_fields(marks)):
        labels = join_words(_format_label(name) for name in names)
        yield "conflict", f"its marks were given different values for {labels}. Keep one mark."
    if is_calcification_unconfirmed(result):
        yield "calcification", "confirm or reject the benign pattern of calcification."
    if result.prior_match == "doubtful" and result.change is None and result.size_change_mm is None:
        yield (
            "prior_match",
            "the prior match is doubtful. Confirm it, or give the change.",
        )
    elif result.lung_rads_condition == "provisional" and _needs_category(options):
        yield "no_category", "the category depends on the change, which is unknown."
    if options.guideline == "fleischner":
        if result.case.attenuation is None and is_in_fleischner_table(result):
            yield "no_category", "the recommendation depends on the attenuation, which is unknown."
    elif result.lung_rads is None and not is_unclassified(result) and _needs_category(options):
        name = "solid part" if "solid_part_mm" in (result.lung_rads_rule or "") else "attenuation"
        yield "no_category", f"the category depends on the {name}, which is unknown."


def _needs_category(options: ExamOptions) -> bool:
    return options.guideline == "lung-rads" and options.override is None


def _format_label(name: str) -> str:
    label = FIELD_SPECS[name].label.replace("Lung-RADS", "category")
    return label[0].lower() + label[1:]
