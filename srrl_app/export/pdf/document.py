"""Lay out a `Report` as a PDF: the study, the findings, the signatures and the key images."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC
from io import BytesIO

from reportlab import rl_config
from reportlab.lib.units import mm
from reportlab.platypus import (
    BaseDocTemplate,
    CondPageBreak,
    Flowable,
    KeepTogether,
    Spacer,
    Table,
)

from srrl_app.export import signing
from srrl_app.export.exam_text import format_due_date, format_exam_category
from srrl_app.export.findings import format_findings_text
from srrl_app.export.formatting import join_text
from srrl_app.export.identity import format_person_name
from srrl_app.export.key_images import KeyImages, render_key_images
from srrl_app.export.pdf import fonts, styles
from srrl_app.export.pdf.nodule_block import build_nodule_block
from srrl_app.export.pdf.page import CONTENT_WIDTH, NumberedCanvas, PageDecoration
from srrl_app.export.pdf.styles import create_paragraph
from srrl_app.export.report import Report
from srrl_app.export.sections import Section, build_sections
from srrl_app.scan.base import Scan

DOCUMENT_TITLE = "Lung nodule report"
_LEGEND = (
    "Axial, lung window. Yellow: outline, or the site if there is none. Pink: measured axes. "
    "The prior has the scale of the magnified current image."
)
_NOT_RECORDED = "not recorded"
_LAYOUT_LOCK = threading.Lock()  # ReportLab's fonts are global, and not thread-safe
rl_config.useA85 = False  # it would enlarge each image, in slow Python code


def render_pdf(report: Report, scan: Scan, prior: Scan | None) -> bytes:
    return lay_out_pdf(report, render_key_images(report, scan, prior))


def lay_out_pdf(report: Report, key_images: Sequence[KeyImages]) -> bytes:
    metadata, model = report.metadata, report.model_info
    header = join_text(
        format_person_name(metadata.patient_name) or f"Patient name {_NOT_RECORDED}",
        metadata.patient_id and f"ID {metadata.patient_id}",
        metadata.study_date and f"CT of {metadata.study_date}",
        separator=" | ",
    )
    header = " ".join(header.split())[:240]
    footer = f"Model {model['name']} {model['version']}, SHA-256 {model['sha256'][:12]}"
    with _LAYOUT_LOCK:
        fonts.register_fonts()
        document = BaseDocTemplate(
            buffer := BytesIO(),
            pageTemplates=[PageDecoration(header, footer, not report.is_signed).create_template()],
            title=f"{DOCUMENT_TITLE}: {header}",
            author=report.signatures[-1].signed_by if report.is_signed else "",
            subject=signing.format_status(report),
            creator="SRRL",
            lang="en",
            initialFontName=fonts.REGULAR_FONT,
            invariant=True,  # so that a revision always gives the same bytes
        )
        if report.saved_at:
            time = f"D:{report.saved_at.astimezone(UTC):%Y%m%d%H%M%S}Z"
            document.beforeDocument = lambda: document.canv.setDateFormatter(lambda *_: time)
        document.build(list(_iter_story(report, key_images)), canvasmaker=NumberedCanvas)
    return buffer.getvalue()


def _iter_heading(report: Report, status_lines: list[str]) -> Iterator[Flowable]:
    metadata, exam = report.metadata, report.exam
    yield create_paragraph(DOCUMENT_TITLE, styles.TITLE)
    if signing.get_replaced_signature(report):
        yield create_paragraph(signing.format_status(report), styles.WARNING)
    yield from (create_paragraph(line, styles.WARNING) for line in status_lines)
    person = report.results[0].case if report.results else metadata  # with the reader's values
    age, sex = person.age or metadata.age, person.sex or metadata.sex
    values = {
        "Patient": format_person_name(metadata.patient_name),
        "Patient ID": metadata.patient_id,
        "Age and sex": join_text(age and f"{age // 1:.0f} years", sex),
        "Study date": metadata.study_date and str(metadata.study_date),
        "Accession number": metadata.accession_number,
        "Series": join_text(
            metadata.series_number is not None and str(metadata.series_number),
            metadata.series_description,
        ),
    }
    cells = [
        [create_paragraph(name, styles.LABEL), create_paragraph((value or _NOT_RECORDED)[:240])]
        for name, value in values.items()
    ]
    yield Table([cells[:3], cells[3:]], CONTENT_WIDTH / 3, style=styles.PLAIN_TABLE)
    yield Spacer(0, 2 * mm)
    texts = filter(None, [exam.recommendation, format_due_date(exam)])
    category = create_paragraph(format_exam_category(exam), styles.CATEGORY)
    yield Table([[[category, *map(create_paragraph, texts)]]], CONTENT_WIDTH, style=styles.BOX)
    if fonts.has_undisplayable_character(join_text(*values.values(), format_findings_text(report))):
        yield create_paragraph(fonts.CODE_POINT_NOTICE, styles.LABEL)


def _iter_story(report: Report, key_images: Sequence[KeyImages]) -> Iterator[Flowable]:
    sections = _list_sections(report)
    status_lines = sections.pop(0).lines if sections[0].heading == "Status" else []
    yield from _iter_heading(report, status_lines)
    for heading, lines, nodule in sections:
        title = create_paragraph(heading, styles.HEADING)
        if nodule:
            yield KeepTogether([title, *map(styles.create_field, lines)])
        else:
            yield from (CondPageBreak(16 * mm), title, *map(create_paragraph, lines))
    yield from _iter_images(report, key_images)


def _list_sections(report: Report) -> list[Section]:
    """The signed text takes precedence if this version of SRRL would word it differently."""
    text = format_findings_text(report)
    if text == format_findings_text(replace(report, signed_findings=None)):
        return build_sections(report)
    paragraphs = (paragraph.splitlines() for paragraph in text.split("\n\n"))
    return [Section(lines[0], lines[1:]) for lines in paragraphs if lines]


def _iter_images(report: Report, key_images: Sequence[KeyImages]) -> Iterator[Flowable]:
    heading = [
        create_paragraph("Key images", styles.HEADING),
        create_paragraph(_LEGEND, styles.LABEL),
    ]
    for images in key_images:
        yield KeepTogether([*heading, *build_nodule_block(report, images)])
        heading = []
