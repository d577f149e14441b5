"""One nodule in the PDF's key images: its pictures, and its size over time."""

from io import BytesIO

from PIL import Image
from reportlab import platypus
from reportlab.lib.units import mm
from reportlab.platypus import Flowable, Table

from srrl_app.export.items import ExamItem
from srrl_app.export.key_images import KeyImages, format_caption
from srrl_app.export.pdf import styles
from srrl_app.export.pdf.page import CONTENT_WIDTH
from srrl_app.export.pdf.size_history import build_size_chart, build_size_table, list_size_rows
from srrl_app.export.report import Report

_GAP = 1.5 * mm
_IMAGE_WIDTH = (CONTENT_WIDTH - 2 * _GAP) / 3


def build_nodule_block(report: Report, images: KeyImages) -> list[Flowable]:
    item = images.item
    rows = list_size_rows(report, item)
    cells: list[object] = [_embed_image(images.overview), _embed_image(images.current)]
    history = []
    if images.prior:
        cells.append(_embed_image(images.prior))
        width = CONTENT_WIDTH / 2
        columns = [build_size_table(rows, width - 5 * mm), build_size_chart(rows, width) or ""]
        history = [Table([columns], width, style=styles.PLAIN_TABLE)]
    else:
        remark = _explain_absent_prior(report, item)
        chart = build_size_chart(rows, _IMAGE_WIDTH)
        text = remark and styles.create_paragraph(remark, styles.SMALL)
        cells.append([part for part in (text, build_size_table(rows, _IMAGE_WIDTH), chart) if part])
    widths = [_IMAGE_WIDTH + _GAP] * 2 + [_IMAGE_WIDTH]
    heading = styles.create_paragraph(format_caption(item), styles.CAPTION)
    block = [heading, Table([cells], widths, style=styles.PLAIN_TABLE), *history]
    centre_number = item.result.image_number
    if centre_number is not None and images.image_number not in (None, centre_number):
        text = f"Measured on image {images.image_number}. Its centre is on image {centre_number}."
        block.insert(1, styles.create_paragraph(text, styles.LABEL))
    return block


def _explain_absent_prior(report: Report, item: ExamItem) -> str:
    if report.prior_metadata is None:
        return ""
    if item.result.case.prior_point_lps is None:
        return "No prior image: the site was not located on the prior scan."
    return "No prior image: the prior scan is no longer available."


def _embed_image(image: Image.Image) -> Flowable:
    image.save(buffer := BytesIO(), "JPEG", quality=88, subsampling=0)
    return platypus.Image(buffer, _IMAGE_WIDTH, _IMAGE_WIDTH)
