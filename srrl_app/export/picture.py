"""One PNG of the exam: its category, and each nodule's text, planes, outline and calipers."""

import textwrap
from collections.abc import Sequence
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw

from srrl_app.export.exam_text import format_exam_category
from srrl_app.export.panel import load_font
from srrl_app.export.planes import PANEL_PIXELS, render_nodule_strips
from srrl_app.export.report import Report
from srrl_app.export.sections import build_sections
from srrl_app.scan.base import Scan

_WIDTH = 3 * PANEL_PIXELS
_MARGIN = 10
_CHARACTER_WIDTH = 0.58  # as a fraction of the font size; above the mean, so that lines fit


def render_picture_png(report: Report, scan: Scan | None, prior: Scan | None = None) -> bytes:
    rows = [render_text(format_exam_category(report.exam), 26)]
    for section in build_sections(report):
        rows.append(render_text(section.heading, 20))
        rows += [render_text(line, 14) for line in section.lines]
        if section.nodule:
            result = report.results[section.nodule.index]
            rows += render_nodule_strips(scan, result, prior).values()
    return encode_png(stack_images(rows))


def stack_images(images: Sequence[Image.Image]) -> Image.Image:
    return Image.fromarray(np.vstack([np.asarray(image) for image in images]))


def encode_png(image: Image.Image) -> bytes:
    buffer = BytesIO()
    image.save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()


def render_text(text: str, font_size: int, width: int = _WIDTH) -> Image.Image:
    lines = textwrap.wrap(text, int((width - 2 * _MARGIN) / (_CHARACTER_WIDTH * font_size)))
    line_height, padding = round(1.3 * font_size), font_size // 3
    image = Image.new("RGB", (width, len(lines) * line_height + 2 * padding))
    draw, font = ImageDraw.Draw(image), load_font(font_size)
    for index, line in enumerate(lines):
        draw.text((_MARGIN, padding + index * line_height), line, "white", font)
    return image
