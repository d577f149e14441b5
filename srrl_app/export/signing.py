"""The status of a saved read or a search, as the PDF and the DICOM objects state it."""

from datetime import UTC

from srrl_app.export.report import Report, Signature
from srrl_app.export.search_text import UNREVIEWED_NOTICE


def is_draft(report: Report) -> bool:
    """Whether `report` is of a search, or of a saved read whose latest revision is unsigned."""
    return report.search is not None or (report.revision_uid is not None and not report.is_signed)


def get_replaced_signature(report: Report) -> Signature | None:
    """Return the signature of the report that a signed amendment replaces."""
    return report.signatures[-2] if report.is_signed and len(report.signatures) > 1 else None


def format_status(report: Report) -> str:
    if report.search:
        return UNREVIEWED_NOTICE
    if not report.is_signed:
        return "Draft amendment, not signed." if report.signatures else "Draft, not signed."
    if replaced := get_replaced_signature(report):
        time = f"{replaced.signed_at.astimezone(UTC):%Y-%m-%d at %H:%M} UTC"
        return f"Amended report. It replaces the report signed on {time}."
    return "Final report."
