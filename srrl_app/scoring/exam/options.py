"""Parse what the reader says of the whole exam."""

import re
from collections.abc import Mapping
from typing import Any, get_args

from srrl_app.clinical.fleischner import FleischnerRisk
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.field_spec import FieldSpec
from srrl_app.parsing import parse_value
from srrl_app.scoring.exam.model import ExamFinding, ExamOptions, Guideline, Override
from srrl_app.vocabulary import LungRadsCategory

MAX_TEXT_LENGTH = 2000
EXAM_OPTION_SPECS = {
    "guideline": FieldSpec(
        "Guideline",
        "the exam's guideline, by default lung-rads",
        "string",
        get_args(Guideline),
    ),
    "fleischner_risk": FieldSpec(
        "Risk",
        "the person's risk of lung cancer, for Fleischner",
        "string",
        get_args(FleischnerRisk),
    ),
    "exam_findings": FieldSpec(
        "Exam findings", "findings that belong to no nodule", "array", get_args(ExamFinding)
    ),
}
_LABELS = tuple(category + s for category in get_args(LungRadsCategory) for s in ("", "S"))
_LABEL_SPEC = FieldSpec("Lung-RADS", "the reader's category", "string", _LABELS)
# Control characters other than tab and line breaks, and lone surrogates, which UTF-8 lacks.
_INVALID_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


def parse_exam_options(values: Mapping[str, Any]) -> ExamOptions:
    """Parse the keys that are field names of `ExamOptions`, and ignore all other keys."""
    guideline, risk, findings = (
        _parse_field(values.get(name), spec, name) for name, spec in EXAM_OPTION_SPECS.items()
    )
    if risk and not guideline:
        raise _build_error("fleischner_risk", "It applies only if guideline is fleischner.")
    options = ExamOptions(
        guideline=guideline or "lung-rads",
        fleischner_risk=risk,
        exam_findings=findings or (),
        override=_parse_override(values.get("override")),
        comment=_parse_text(values.get("comment"), "comment"),
    )
    validate_override(options)
    return options


def validate_override(options: ExamOptions) -> None:
    if options.override is None:
        return
    if options.guideline == "fleischner":
        raise _build_error("override", "Fleischner has no category to override. Remove it.")
    if options.override.lung_rads not in _LABELS:
        categories = ", ".join(get_args(LungRadsCategory))
        raise _build_error("override", f"Give one of the categories {categories}.")
    if not options.override.reason.strip():
        raise _build_error("override", "Give the reason for the category.")


def _parse_override(value: object) -> Override | None:
    if value is None:
        return None
    if not isinstance(value, Mapping):
        raise _build_error("override", "Give an object with lung_rads and reason.")
    label = _parse_field(value.get("lung_rads"), _LABEL_SPEC, "override")
    return Override(label or "", _parse_text(value.get("reason"), "override") or "")


def _parse_field(value: object, spec: FieldSpec, name: str) -> Any:
    try:
        return parse_value(value, spec, name)
    except SrrlError as error:
        raise error.copy_with(field=name) from None


def _parse_text(value: object, name: str) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str) or _INVALID_CHARACTER.search(value):
        raise _build_error(name, "Give text without control characters.")
    if len(value) > MAX_TEXT_LENGTH:
        message = f"The text has {len(value)} characters, and the limit is {MAX_TEXT_LENGTH}."
        raise _build_error(name, message)
    return value.strip() or None


def _build_error(name: str, message: str) -> SrrlError:
    return SrrlError(ErrorCode.BAD_VALUE, f"{name}: {message}", location=name, field=name)
