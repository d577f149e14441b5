"""The caveats that qualify a report. Notes that ask the reader for an input stay out of it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from srrl_app.export import formatting
from srrl_app.notes import Note, NoteCode
from srrl_app.scoring.caveat import format_risk_caveat, split_risk_basis
from srrl_app.scoring.exam.assessment import format_nodule_labels, join_words
from srrl_app.scoring.exam.model import Guideline
from srrl_app.scoring.result import Result

_SENTENCE_BREAK = re.compile(r'(?<=\.) (?=[A-Z"])')
# The first sentence of these notes is fit for a report.
_QUOTED_CODES = {
    NoteCode.LOSSY_COMPRESSION,
    NoteCode.SOLID_PART_BELOW_RESOLUTION,
    NoteCode.SLICE_THICKNESS_MISMATCH,
    NoteCode.CHANGE_INDETERMINATE,
    NoteCode.GROWTH_UNCONFIRMED,
    NoteCode.SIZES_CONFLICT_WITH_SCANS,
    NoteCode.SIZE_OUT_OF_RANGE,
    NoteCode.STABLE_SUBSOLID,
    NoteCode.BROCK_EXTRAPOLATED,
    NoteCode.CALCIFICATION_CONFLICT,
    NoteCode.DENSITY_PARTIAL_VOLUME,
}
_GROWTH_THRESHOLD_TEXT = "Lung-RADS counts only growth of over 1.5 mm in diameter."
_REPORT_TEXTS = {
    NoteCode.NEAR_SCAN_EDGE: "The site is near the edge of the scan, and may be partly outside it.",
    NoteCode.NOT_SEGMENTED: "The size is the reader's: the model outlined no nodule at the site.",
    NoteCode.SIDE_OVERRIDDEN: "The side is the reader's; the scan suggests the other lung.",
    NoteCode.PATIENT_ID_MISSING: "One of the two scans has no patient ID.",
    NoteCode.PATIENT_NAME_MISMATCH: "The two scans have one patient ID but different names.",
    NoteCode.INTERVAL_UNKNOWN: "The interval since the prior scan is unknown.",
    NoteCode.MIXED_MEASUREMENT_SOURCES: "The change compares a reader's size with the model's.",
    NoteCode.CHANGE_CONFLICT: "The change is the reader's, and differs from the measured one.",
    NoteCode.VOLUME_GROWTH_ONLY: _GROWTH_THRESHOLD_TEXT,
    NoteCode.GROWTH_BELOW_THRESHOLD: _GROWTH_THRESHOLD_TEXT,
    NoteCode.PRIOR_CATEGORY_CONFLICT: "The nodule is new, yet it has a prior Lung-RADS category.",
    NoteCode.TIER_CATEGORY_MISMATCH: "The score does not change the Lung-RADS category.",
}
_LUNG_RADS_CODES = {
    NoteCode.CALCIFICATION_UNCONFIRMED,
    NoteCode.LUNG_RADS_INPUT_MISSING,
    NoteCode.FINDING_NOT_BENIGN,
    NoteCode.FINDING_CONFLICT,
    NoteCode.PRIOR_CATEGORY_CONFLICT,
    NoteCode.CONSIDER_4X,
    NoteCode.S_MODIFIER_WITHOUT_CATEGORY,
}


def list_applicable_notes(result: Result, guideline: Guideline) -> list[Note]:
    """Under Fleischner, leave out the notes on the Lung-RADS category."""
    return [
        note
        for note in result.notes
        if guideline == "lung-rads"
        or (note.code not in _LUNG_RADS_CODES and "Lung-RADS" not in note.message)
    ]


def list_caveats(
    nodules: Mapping[int, Result],
    guideline: Guideline,
    *,
    include_notes: bool = True,
    noun: str = "Nodule",
) -> list[str]:
    """Return each caveat once. It names its nodules, by number, unless it applies to all."""
    brock_caveat = _format_brock_caveat(nodules.values())
    risk_caveats = _merge_risk_caveats(nodules, noun)
    numbers_by_text: dict[str, list[int]] = defaultdict(list)
    for number, result in nodules.items():
        texts = [risk_caveats.get(text, text) for text in _iter_score_caveats(result)]
        texts += [brock_caveat] if result.brock_missing_inputs else []
        if include_notes:
            texts += filter(None, map(_format_note, list_applicable_notes(result, guideline)))
        for text in dict.fromkeys(texts):
            numbers_by_text[text].append(number)
    texts_by_numbers: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for text, numbers in numbers_by_text.items():
        texts_by_numbers[tuple(numbers)].append(text)
    return [
        ("" if len(numbers) == len(nodules) else f"{format_nodule_labels(numbers, noun)}: ")
        + " ".join(texts)
        for numbers, texts in sorted(texts_by_numbers.items(), key=lambda item: -len(item[0]))
    ]


def _iter_score_caveats(result: Result) -> Iterator[str]:
    for sentence in _SENTENCE_BREAK.split(result.caveat) if result.caveat else ():
        if result.tier == "low" or not sentence.startswith('"Low"'):
            yield sentence


def _merge_risk_caveats(nodules: Mapping[int, Result], noun: str) -> dict[str, str]:
    """Map each nodule's sentence to one that has the population and the horizon once."""
    numbers_by_basis: dict[str, list[int]] = defaultdict(list)
    for number, result in nodules.items():
        if result.cancer_risk_basis:
            numbers_by_basis[result.cancer_risk_basis].append(number)
    parts = {basis: split_risk_basis(basis) for basis in numbers_by_basis}
    cohorts = {cohort for _, cohort in parts.values()}
    if len(parts) < 2 or len(cohorts) > 1:
        return {}
    groups = join_words(
        f"{parts[basis][0]} ({format_nodule_labels(numbers, noun)})"
        for basis, numbers in numbers_by_basis.items()
    )
    merged = format_risk_caveat(f"{groups} in {cohorts.pop()}")
    return dict.fromkeys(map(format_risk_caveat, parts), merged)


def _format_brock_caveat(results: Iterable[Result]) -> str:
    """One sentence serves every nodule, though each may lack other inputs."""
    input_lists = dict.fromkeys(filter(None, (result.brock_missing_inputs for result in results)))
    if not input_lists:
        return ""
    names = list(dict.fromkeys(name for names in input_lists for name in names))
    scope = " for some or all nodules" if len(input_lists) > 1 else ""
    return f"Brock is a range because {formatting.format_unknown_inputs(names)}{scope}."


def _format_note(note: Note) -> str | None:
    code, message, fields = note
    if code in _QUOTED_CODES:
        return _SENTENCE_BREAK.split(message)[0]
    if code == NoteCode.LUNG_RADS_INPUT_MISSING:
        label = formatting.format_field_name(fields["parameter"])
        return f"The category was assigned without the {label}, which is unknown."
    if code in (NoteCode.FINDING_CONFLICT, NoteCode.FINDING_NOT_BENIGN) and "finding" in fields:
        finding = formatting.format_finding(fields["finding"])
        return f"The reader's finding ({finding}) conflicts with other evidence."
    return _REPORT_TEXTS.get(code)
