"""The text that viewers print for a result. They format no value themselves."""

from typing import TypedDict

from srrl_app.export import formatting
from srrl_app.export.formatting import replace_names_with_labels
from srrl_app.export.nodule_text import format_findings
from srrl_app.scoring.exam.model import Guideline
from srrl_app.scoring.result import Result
from srrl_app.vocabulary import FIELD_SPECS

_HEADLINE_BY_STATUS = {
    "no_nodule": "No nodule found",
    "calcified": "Calcified, no score",
    "benign": "Benign finding, no score",
}
_LABELS = {name: spec.label[0].lower() + spec.label[1:] for name, spec in FIELD_SPECS.items()}


class DisplayText(TypedDict):
    """Text that does not apply is empty."""

    headline: str  # "0.79 high", or why there is no score
    score: str
    caveat: list[str]  # must accompany `headline`; for several nodules, print each sentence once
    cancer_risk: str  # with its interval, population and horizon
    reason: str
    summary: str  # size, attenuation, spiculation and change
    location: str
    detection_confidence: str  # of a candidate, or of a nodule that was accepted from one
    density: str
    size: str
    volume: str
    lung_rads: str
    lung_rads_brief: str
    lung_rads_rule: str
    brock: str
    brock_brief: str
    change: list[str]  # the first entry can stand alone
    prior_label: str  # for the nodule's point on the prior scan
    suspicion: str
    drivers: str
    given: str
    unused: str
    findings: dict[str, str]  # the lines of `--findings`, by heading


def build_display_text(result: Result, guideline: Guideline = "lung-rads") -> DisplayText:
    has_category = guideline == "lung-rads"
    case = result.case
    score = "" if result.score is None else formatting.format_score_value(result.score)
    size = formatting.format_size(case.long_axis_mm, case.short_axis_mm)
    suspicion = formatting.format_suspicion(result)
    drivers = [driver.split() for driver in result.drivers]
    findings = format_findings(result, guideline)
    reader_names = [name for name in result.given if result.sources[name] == "reader"]
    return DisplayText(
        headline=f"{score} {result.tier}"
        if score
        else _HEADLINE_BY_STATUS.get(result.status, "Not scored"),
        score=score,
        caveat=_list_caveat_sentences(result),
        cancer_risk=formatting.format_cancer_risk(result),
        reason=replace_names_with_labels(result.reason or ""),
        summary=formatting.join_text(
            size, case.attenuation, case.spiculated and "spiculated", result.change
        ),
        location=formatting.format_location(result),
        detection_confidence=formatting.format_detection_confidence(result),
        density=formatting.format_density(result),
        size=size,
        volume=formatting.format_size(volume_mm3=case.volume_mm3),
        lung_rads=formatting.format_lung_rads(result, prefix="") if has_category else "",
        lung_rads_brief=formatting.format_lung_rads(result, brief=True) if has_category else "",
        lung_rads_rule=replace_names_with_labels(result.lung_rads_rule or "")
        if has_category
        else "",
        brock=formatting.format_brock(result),
        brock_brief=formatting.format_brock(result, brief=True),
        change=formatting.list_change_clauses(result),
        prior_label=_format_prior_label(result),
        suspicion=suspicion and f"{suspicion}, as radiologists would rate it",
        drivers=", ".join(f"{_LABELS.get(name, name)} {effect}" for name, effect in drivers),
        given=", ".join(_LABELS[name] for name in reader_names),
        unused=", ".join(_LABELS[name] for name in result.unused),
        findings={heading: replace_names_with_labels(text) for heading, text in findings.items()},
    )


def _list_caveat_sentences(result: Result) -> list[str]:
    if result.score is None:
        return ['"No nodule found" does not mean benign.'] if result.status == "no_nodule" else []
    return formatting.list_score_caveats(result)


def _format_prior_label(result: Result) -> str:
    case = result.case
    if result.prior_match is None:
        return ""
    if result.prior_match == "doubtful":
        return "doubtful match"
    if result.prior_match == "not_covered":
        return "not covered"
    if case.prior_long_axis_mm:
        return f"was {formatting.format_size(case.prior_long_axis_mm, case.prior_short_axis_mm)}"
    if case.prior_volume_mm3:
        return f"was {formatting.format_size(volume_mm3=case.prior_volume_mm3)}"
    is_absent = case.prior_long_axis_mm == 0 or result.change == "new"
    return "not there" if is_absent else "not measured"
