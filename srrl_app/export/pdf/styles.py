"""The PDF's colours, and its styles of paragraphs and tables."""

from reportlab.lib.colors import HexColor
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.units import mm
from reportlab.platypus import Paragraph

from srrl_app.export.pdf.fonts import BOLD_FONT, REGULAR_FONT, convert_to_markup

ACCENT = HexColor("#17456B")
ALERT = HexColor("#B3261E")
MUTED = HexColor("#5A6570")
RULE = HexColor("#CDD4DB")
SHADE = HexColor("#EEF3F7")

BODY = ParagraphStyle("body", fontName=REGULAR_FONT, fontSize=8.5, leading=12, spaceAfter=3)
STRONG = ParagraphStyle("strong", BODY, fontName=BOLD_FONT)
SMALL = ParagraphStyle("small", BODY, fontSize=7.5, leading=10, spaceAfter=2)
LABEL = ParagraphStyle("label", SMALL, fontSize=7, textColor=MUTED, spaceAfter=0)
TITLE = ParagraphStyle("title", STRONG, fontSize=16, leading=20, textColor=ACCENT, spaceAfter=6)
CATEGORY = ParagraphStyle("category", TITLE, fontSize=12, leading=15, spaceAfter=2)
WARNING = ParagraphStyle("warning", STRONG, fontSize=10, textColor=ALERT, spaceAfter=6)
CAPTION = ParagraphStyle("caption", STRONG, spaceBefore=8, spaceAfter=0)
HEADING = ParagraphStyle("heading", STRONG, fontSize=9.5, textColor=ACCENT, spaceBefore=8)

FIELD = ParagraphStyle(
    "field",
    BODY,
    leftIndent=32 * mm,
    spaceAfter=1,
    bulletFontName=REGULAR_FONT,
    bulletFontSize=8,
    bulletColor=MUTED,
)

PLAIN_TABLE = [
    ("FONTNAME", (0, 0), (-1, -1), REGULAR_FONT),
    ("VALIGN", (0, 0), (-1, -1), "TOP"),
    ("LEFTPADDING", (0, 0), (-1, -1), 0),
    ("RIGHTPADDING", (0, 0), (-1, -1), 0),
    ("TOPPADDING", (0, 0), (-1, -1), 2),
    ("BOTTOMPADDING", (0, 0), (-1, -1), 2),
]
RULED_TABLE = [*PLAIN_TABLE, ("LINEBELOW", (0, 0), (-1, -1), 0.4, RULE)]
BOX = [
    ("FONTNAME", (0, 0), (-1, -1), REGULAR_FONT),
    ("BACKGROUND", (0, 0), (-1, -1), SHADE),
    ("LINEBEFORE", (0, 0), (0, -1), 2.5, ACCENT, "butt"),
    ("TOPPADDING", (0, 0), (-1, -1), 6),
    ("BOTTOMPADDING", (0, 0), (-1, -1), 6),
]


def create_paragraph(text: str, style: ParagraphStyle = BODY) -> Paragraph:
    """`text` is plain text: nothing in it is read as markup."""
    return Paragraph(convert_to_markup(text), style)


def create_field(line: str) -> Paragraph:
    """Set a line such as "Location: Left lung" in two columns."""
    name, separator, value = line.partition(": ")
    if not separator:
        return create_paragraph(line)
    return Paragraph(convert_to_markup(value), FIELD, f"{name}:")
