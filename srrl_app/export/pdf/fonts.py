"""Turn any text into paragraph markup in which each character has a correct, embedded glyph."""

import unicodedata
from functools import cache
from itertools import groupby
from xml.sax.saxutils import escape

from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFError, TTFont
lazy from matplotlib.font_manager import findSystemFonts
lazy from matplotlib.ft2font import FT2Font

from srrl_app.export.panel import FONT_DIRECTORY

REGULAR_FONT = "DejaVuSans"
BOLD_FONT = "DejaVuSans-Bold"
CODE_POINT_NOTICE = (
    "A character that this document cannot display is given by its Unicode code point, in brackets."
)
# ReportLab neither reorders nor shapes text, so it would misspell these scripts.
_RIGHT_TO_LEFT_CLASSES = ("R", "AL")
_SHAPED_CODE_POINTS = (range(0x0900, 0x10A0), range(0x1780, 0x18B0))  # Indic to Myanmar; Khmer
_MAX_CODE_POINT = 0xFFFF  # above it, ReportLab's map for copying text is invalid


@cache
def register_fonts() -> None:
    """Register matplotlib's DejaVu Sans, which covers Latin, Greek and Cyrillic."""
    for name in (REGULAR_FONT, BOLD_FONT):
        pdfmetrics.registerFont(TTFont(name, FONT_DIRECTORY / f"{name}.ttf"))
    pdfmetrics.registerFontFamily(REGULAR_FONT, REGULAR_FONT, BOLD_FONT)


def convert_to_markup(text: str) -> str:
    """Escape `text`, keep its line breaks, and select a fallback font where one is required."""
    return "<br/>".join(_convert_line(line) for line in _split_lines(text))


def has_undisplayable_character(text: str) -> bool:
    return any(_find_font(character) is None for character in set("".join(_split_lines(text))))


def _split_lines(text: str) -> list[str]:
    return unicodedata.normalize("NFC", text).expandtabs(1).splitlines()


def _convert_line(line: str) -> str:
    runs = []
    for font, characters in groupby(line, _find_font):
        if font is None:
            runs += [f"[U+{ord(character):04X}]" for character in characters]
        else:
            run = escape("".join(characters))
            runs.append(run if font == REGULAR_FONT else f'<font name="{font}">{run}</font>')
    return "".join(runs)


@cache
def _find_font(character: str) -> str | None:
    """Return the name of a registered font that displays `character`."""
    code_point = ord(character)
    if (
        code_point > _MAX_CODE_POINT
        or unicodedata.category(character).startswith("C")
        or unicodedata.bidirectional(character) in _RIGHT_TO_LEFT_CLASSES
        or any(code_point in block for block in _SHAPED_CODE_POINTS)
    ):
        return None
    register_fonts()
    if all(_has_glyph(name, code_point) for name in (REGULAR_FONT, BOLD_FONT)):
        return REGULAR_FONT
    for path, font in _open_system_fonts().items():
        name = _register_system_font(path) if font.get_char_index(code_point) else None
        if name and _has_glyph(name, code_point):
            return name
    return None


def _has_glyph(font_name: str, code_point: int) -> bool:
    return bool(pdfmetrics.getFont(font_name).face.charToGlyph.get(code_point))


@cache
def _open_system_fonts() -> dict[str, FT2Font]:
    fonts = {}
    for path in sorted(findSystemFonts()):
        try:
            fonts[path] = FT2Font(path)
        except OSError, RuntimeError:  # an unreadable file or an unsupported format
            continue
    return fonts


@cache
def _register_system_font(path: str) -> str | None:
    name = f"fallback{list(_open_system_fonts()).index(path)}"
    try:
        pdfmetrics.registerFont(TTFont(name, path))
    except TTFError:  # it has PostScript outlines, or its licence forbids embedding
        return None
    return name
