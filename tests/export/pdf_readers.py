"""Read a PDF with PDFium, independently of the library that wrote it."""

import re

import pypdfium2
from pypdfium2.raw import FPDF_PAGEOBJ_IMAGE

_MARGIN_POINTS = 50  # at the top and the bottom, where each page has its header and footer


def read_pages(pdf):
    """Return each page's text, with single spaces."""
    pages = pypdfium2.PdfDocument(pdf)
    return [" ".join(page.get_textpage().get_text_range().split()) for page in pages]


def list_missing_lines(pdf, text):
    """Return the lines of `text` that the PDF lacks, wherever it breaks its lines and pages."""
    body = "".join(
        page.get_textpage().get_text_bounded(
            bottom=_MARGIN_POINTS, top=page.get_height() - _MARGIN_POINTS
        )
        for page in pypdfium2.PdfDocument(pdf)
    )
    return [
        line for line in text.splitlines() if _normalize_text(line) not in _normalize_text(body)
    ]


def read_images(pdf):
    return [
        image.get_bitmap().to_pil().convert("RGB")
        for page in pypdfium2.PdfDocument(pdf)
        for image in page.get_objects([FPDF_PAGEOBJ_IMAGE])
    ]


def _normalize_text(text):
    """PDFium replaces a hyphen at the end of a line with a control character."""
    return re.sub(r"[\s\x02\ufffe-]", "", text)
