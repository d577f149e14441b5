"""The lines that describe one nodule in a report."""

import re

from srrl_app.export import formatting
from srrl_app.notes import NoteCode
from srrl_app.scoring.exam.categories import can_calcification_lower
from srrl_app.scoring.exam.model import Guideline
from srrl_app.scoring.result import Result
from srrl_app.vocabulary import NODULE_STATUSES

_INPUT_REQUEST = re.compile(r": give \w+")


def format_findings(
    result: Result, guideline: Guideline = "lung-rads", *, include_caveats: bool = True
) -> dict[str, str]:
    """Return the non-empty lines of one nodule's paragraph, by heading.

    Without `include_caveats`, the caller must print `list_caveats` for the result.
    """
    is_nodule = result.status in NODULE_STATUSES
    score = formatting.format_score(result).rstrip(".")
    lines = {
        "Location": formatting.format_location(result),
        "Detection confidence": formatting.format_detection_confidence(result),
        "Appearance": is_nodule and formatting.format_appearance(result),
        "Density": formatting.format_density(result),
        "Reader's findings": "; ".join(map(formatting.format_finding, result.case.finding or ())),
        "Since the prior": formatting.format_change(result),
        "Category": guideline == "lung-rads" and _format_category(result),
        "Brock probability": formatting.format_brock(result, brief=not include_caveats),
        "Cancer risk": formatting.format_cancer_risk(result, precedes_caveat=True),
        "Model": (is_nodule or include_caveats or result.detection_confidence is not None)
        and formatting.join_text(score, include_caveats and result.caveat, separator=". "),
    }
    return {heading: text for heading, text in lines.items() if text}


def _format_category(result: Result) -> str:
    if not result.lung_rads_rule:
        return ""
    category = formatting.format_lung_rads(result) if result.lung_rads else "no Lung-RADS category"
    rule = _INPUT_REQUEST.sub("", result.lung_rads_rule)
    rule = re.sub(r'"([\w-]+)"', lambda match: formatting.format_finding(match[1]), rule)
    sentences = [f"{category} (v2022).", f"{rule}."]
    if can_calcification_lower(result):
        sentences.append("Category 1 if the calcification is confirmed.")
    for code, _, fields in result.notes:
        if code == NoteCode.ATTENUATION_UNCERTAIN:
            outcome = f"Category {fields['lung_rads']}" if fields["lung_rads"] else "Undetermined"
            sentences.append(f"{outcome} if it is {fields['attenuation']}, which is possible.")
    return " ".join(sentences)
