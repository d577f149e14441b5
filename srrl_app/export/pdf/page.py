"""What every page of the PDF has: the patient, the page number, and a draft's mark."""

from dataclasses import dataclass

from reportlab.lib.pagesizes import A4
from reportlab.lib.units import mm
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import BaseDocTemplate, Frame, PageTemplate

from srrl_app.export.pdf import styles
from srrl_app.export.pdf.fonts import BOLD_FONT, REGULAR_FONT

_PAGE_WIDTH, _PAGE_HEIGHT = A4
_MARGIN = 15 * mm
_DRAFT_LABEL_WIDTH = 42 * mm
CONTENT_WIDTH = _PAGE_WIDTH - 2 * _MARGIN


@dataclass(frozen=True)
class PageDecoration:
    header: str
    footer: str
    is_draft: bool

    def create_template(self) -> PageTemplate:
        header = styles.create_paragraph(self.header, styles.SMALL)
        header_height = header.wrap(CONTENT_WIDTH - _DRAFT_LABEL_WIDTH, _PAGE_HEIGHT)[1]
        rule_y = _PAGE_HEIGHT - 11 * mm - header_height

        def draw_page(canvas: Canvas, _: BaseDocTemplate) -> None:
            canvas.saveState()
            header.drawOn(canvas, _MARGIN, rule_y + 1 * mm)
            self._draw_margins(canvas, rule_y)
            if self.is_draft:
                _draw_draft_mark(canvas, rule_y)
            canvas.restoreState()

        frame = Frame(_MARGIN, 19 * mm, CONTENT_WIDTH, rule_y - 23 * mm, 0, 0, 0, 0)
        return PageTemplate(frames=[frame], onPage=draw_page, pagesize=A4)

    def _draw_margins(self, canvas: Canvas, rule_y: float) -> None:
        canvas.setStrokeColor(styles.RULE)
        canvas.setLineWidth(0.6)
        for y in (rule_y, 16 * mm):
            canvas.line(_MARGIN, y, _PAGE_WIDTH - _MARGIN, y)
        footer = styles.create_paragraph(self.footer, styles.LABEL)
        footer.drawOn(canvas, _MARGIN, 15 * mm - footer.wrap(CONTENT_WIDTH - 25 * mm, 15 * mm)[1])
        canvas.doForm(_get_number_form_name(canvas.getPageNumber()))


class NumberedCanvas(Canvas):  # type: ignore[misc]
    """Defines the form with each page's number last, when the page count is known."""

    def save(self) -> None:
        page_count = self.getPageNumber() - 1
        for number in range(1, page_count + 1):
            self.beginForm(_get_number_form_name(number))
            self.setFont(REGULAR_FONT, 7)
            self.setFillColor(styles.MUTED)
            self.drawRightString(_PAGE_WIDTH - _MARGIN, 12.5 * mm, f"Page {number} of {page_count}")
            self.endForm()
        super().save()


def _get_number_form_name(page_number: int) -> str:
    return f"number{page_number}"


def _draw_draft_mark(canvas: Canvas, rule_y: float) -> None:
    canvas.setFillColor(styles.ALERT)
    canvas.setFont(BOLD_FONT, 9)
    canvas.drawRightString(_PAGE_WIDTH - _MARGIN, rule_y + 2 * mm, "DRAFT, NOT SIGNED")
    canvas.setFillAlpha(0.13)
    canvas.setFont(BOLD_FONT, 140)
    canvas.translate(_PAGE_WIDTH / 2, _PAGE_HEIGHT / 2)
    canvas.rotate(50)
    canvas.drawCentredString(0, -50, "DRAFT")
