"""What a Structured Report says of the exam as a whole, and of who signed it."""

import re
from collections.abc import Iterator

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from srrl_app.export import signing
from srrl_app.export.dicom import concepts
from srrl_app.export.dicom.tracking import derive_uid
from srrl_app.export.exam_text import format_exam_category
from srrl_app.export.findings import format_findings_text
from srrl_app.export.formatting import join_text
from srrl_app.export.report import Report, Signature

_QUALITATIVE_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
_MAX_NAME_BYTES = 64
_MAX_NAME_COMPONENTS = 5


def create_text_item(name: Code, text: str) -> hd.sr.ContentItem:
    """A DICOM text ends its lines with CR LF, and has no other control characters."""
    lines = (re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", line) for line in text.splitlines())
    return hd.sr.TextContentItem(name, "\r\n".join(lines), "CONTAINS")


def build_exam_container(report: Report) -> hd.sr.ContentItem:
    container = hd.sr.ContainerContentItem(_QUALITATIVE_EVALUATIONS, relationship_type="CONTAINS")
    exam = report.exam
    condition = join_text(exam.lung_rads_condition, exam.is_provisional and "provisional")
    # A program that reads the code would take the draft of a search for the exam's category.
    categories = concepts.iter_category_codes(None if report.search else exam.lung_rads, condition)
    container.ContentSequence = hd.sr.ContentSequence(
        [
            *(hd.sr.CodeContentItem(concepts.LUNG_RADS, code, "CONTAINS") for code in categories),
            *(create_text_item(name, str(value)) for name, value in _iter_texts(report) if value),
        ]
    )
    return container


def build_observation_context(report: Report) -> hd.sr.ObservationContext:
    model = report.model_info
    device = hd.sr.DeviceObserverIdentifyingAttributes(
        derive_uid(model["sha256"]),
        manufacturer_name=concepts.MANUFACTURER,
        model_name=model["name"],
    )
    person = None
    if report.is_signed:
        name = _convert_to_person_name(report.signatures[-1].signed_by, _MAX_NAME_BYTES - 1)
        name = name if "^" in name else f"{name}^"  # highdicom warns of a single component
        attributes = hd.sr.PersonObserverIdentifyingAttributes(name)
        person = hd.sr.ObserverContext(codes.DCM.Person, attributes)
    return hd.sr.ObservationContext(person, hd.sr.ObserverContext(codes.DCM.Device, device))


def mark_as_verified(dataset: Dataset, signature: Signature) -> None:
    """highdicom's own arguments would record the current time, and not the signature's."""
    observer = Dataset()
    observer.VerifyingObserverName = _convert_to_person_name(signature.signed_by)
    observer.VerifyingOrganization = "Not recorded"
    observer.VerificationDateTime = f"{signature.signed_at:%Y%m%d%H%M%S%z}"
    observer.VerifyingObserverIdentificationCodeSequence = []
    dataset.VerifyingObserverSequence = [observer]
    dataset.VerificationFlag, dataset.PreliminaryFlag = "VERIFIED", "FINAL"


def _iter_texts(report: Report) -> Iterator[tuple[Code, object]]:
    exam, override = report.exam, report.options.override
    if report.revision_uid or report.search:
        yield concepts.REPORT_STATUS, signing.format_status(report)
    yield concepts.EXAM_CATEGORY, format_exam_category(exam)
    if override:
        yield concepts.COMPUTED_CATEGORY, exam.computed_lung_rads
        yield concepts.OVERRIDE_REASON, override.reason
    yield concepts.RECOMMENDATION, exam.recommendation
    yield concepts.DUE_DATE, exam.due_date
    yield concepts.LATEST_DUE_DATE, exam.latest_due_date
    yield concepts.FINDINGS_TEXT, format_findings_text(report)


def _convert_to_person_name(text: str, max_bytes: int = _MAX_NAME_BYTES) -> str:
    """Remove what DICOM would read as a delimiter. The findings text has the exact name."""
    components = re.sub(r"[\\=\x00-\x1f\x7f-\x9f]", " ", text).split("^", _MAX_NAME_COMPONENTS - 1)
    name = "^".join(component.replace("^", " ") for component in components)
    return name.encode()[:max_bytes].decode(errors="ignore").strip() or "^"
