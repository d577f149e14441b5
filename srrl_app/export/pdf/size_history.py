"""A nodule's size over time, as a table and a chart."""

from contextlib import suppress
from dataclasses import astuple
from datetime import timedelta
from typing import NamedTuple

from reportlab.graphics.charts.lineplots import LinePlot
from reportlab.graphics.shapes import Drawing, String
from reportlab.graphics.widgets.markers import makeMarker
from reportlab.lib.units import mm
from reportlab.platypus import Table

from srrl_app.export import formatting
from srrl_app.export.items import ExamItem
from srrl_app.export.pdf import styles
from srrl_app.export.pdf.fonts import REGULAR_FONT
from srrl_app.export.report import Report, SizeRecord

_CHART_HEIGHT = 30 * mm
_AXIS_MARGIN = 12 * mm
_LABEL_WIDTH = 16 * mm


class SizeRow(NamedTuple):
    label: str
    size: SizeRecord
    remark: str = ""


def list_size_rows(report: Report, item: ExamItem) -> list[SizeRow]:
    """Return the sizes, oldest first. The prior's are those from which the change was computed."""
    result, study_date = item.result, report.metadata.study_date
    case, earlier = result.case, item.track.earlier_sizes if item.track else ()
    rows = [SizeRow(str(size.study_date or "Earlier"), size) for size in earlier]

    prior_date = report.prior_metadata.study_date if report.prior_metadata else None
    if not prior_date and study_date and case.days_since_prior:
        with suppress(OverflowError):  # an anonymiser may have set the year to 1
            prior_date = study_date - timedelta(round(case.days_since_prior))
    is_new = result.change == "new"
    sizes = case.prior_long_axis_mm, case.prior_short_axis_mm, case.prior_volume_mm3
    if is_new or any(sizes):
        prior = SizeRecord(prior_date, *((None, None, None) if is_new else sizes))
        remark = "not seen" if is_new else ""
        if rows and rows[-1].size.study_date in (None, prior_date):
            signed_size = formatting.format_size(*astuple(rows.pop().size)[1:])
            if signed_size != formatting.format_size(*astuple(prior)[1:]):
                remark = formatting.join_text(remark, signed_size and f"signed as {signed_size}")
        rows.append(SizeRow(str(prior_date or "Prior"), prior, remark))
    current = SizeRecord(study_date, case.long_axis_mm, case.short_axis_mm, case.volume_mm3)
    return [*rows, SizeRow(str(study_date or "Current"), current)]


def build_size_table(rows: list[SizeRow], width: float) -> Table:
    cells = [[styles.create_paragraph(name, styles.LABEL) for name in ("Exam", "Size")]]
    for label, size, remark in rows:
        text = formatting.format_size(size.long_axis_mm, size.short_axis_mm, size.volume_mm3)
        text = formatting.join_text(text, remark, separator="\n") or "not measured"
        cells.append([styles.create_paragraph(value, styles.SMALL) for value in (label, text)])
    return Table(cells, [19 * mm, width - 19 * mm], style=styles.RULED_TABLE, hAlign="LEFT")


def build_size_chart(rows: list[SizeRow], width: float) -> Drawing | None:
    """Plot the long axis against time, or at even steps if a date is unknown."""
    rows = [row for row in rows if row.size.long_axis_mm]
    if len(rows) < 2:
        return None
    days = [row.size.study_date.toordinal() for row in rows if row.size.study_date]
    times = days if len(set(days)) == len(rows) else list(range(len(rows)))
    lengths_mm = [row.size.long_axis_mm or 0 for row in rows]
    span = max(times) - min(times)
    min_label_step = 1.25 * span * _LABEL_WIDTH / (width - _AXIS_MARGIN)
    labels = {times[-1]: rows[-1].label}
    for time, row in zip(times, rows, strict=True):
        if all(abs(time - other) >= min_label_step for other in labels):
            labels[time] = row.label

    plot = LinePlot()
    plot.x, plot.y, plot.width, plot.height = 10 * mm, 5 * mm, width - _AXIS_MARGIN, 20 * mm
    plot.data = [list(zip(times, lengths_mm, strict=True))]
    plot.lines[0].strokeColor, plot.lines[0].strokeWidth = styles.ACCENT, 1.2
    plot.lines[0].symbol = makeMarker("FilledCircle", size=4, strokeColor=None)
    time_axis, size_axis = plot.xValueAxis, plot.yValueAxis
    time_axis.valueMin, time_axis.valueMax = min(times) - span / 8, max(times) + span / 8
    time_axis.valueSteps, time_axis.labelTextFormat = sorted(labels), labels.get
    # An axis that starts at zero does not make measurement error look like growth.
    size_axis.valueMin, size_axis.valueMax = 0, 1.2 * max(lengths_mm)
    size_axis.maximumTicks, size_axis.visibleGrid, size_axis.gridStrokeColor = 5, True, styles.RULE
    for axis in (time_axis, size_axis):
        axis.labels.fontName, axis.labels.fontSize = REGULAR_FONT, 6.5
        axis.strokeColor, axis.strokeWidth = styles.MUTED, 0.4
    title = String(10 * mm, 27 * mm, "Long axis, mm", fontName=REGULAR_FONT, fontSize=7)
    return Drawing(width, _CHART_HEIGHT, plot, title)
