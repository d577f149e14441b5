"""The findings as plain text, to paste into a radiology report."""

from srrl_app.export.report import Report
from srrl_app.export.sections import build_sections


def format_findings_text(report: Report) -> str:
    if report.signed_findings is not None:
        return report.signed_findings
    paragraphs = [
        "\n".join([section.heading, *section.lines]) for section in build_sections(report)
    ]
    return "\n\n".join(paragraphs) + "\n"
