"""The exam's category, and the table of its candidates, nodules and open items."""

from __future__ import annotations

from typing import Any

import qt
from SRRLLib import display
from SRRLLib.controller import Controller
from SRRLLib.rows import Row
from SRRLLib.study import Study

from . import controls
from .section import ActionRunner, Section

_MIN_VISIBLE_ROWS, _MAX_VISIBLE_ROWS = 2, 5
_ROW_PADDING_PIXELS = 6
_CANDIDATE_BACKGROUND, _REJECTED_BACKGROUND = "#fbd9fb", "#d9d9d9"


class TableSection(Section):
    def __init__(self, controller: Controller, run_action: ActionRunner) -> None:
        super().__init__(controller, run_action)
        self._row_keys: list[int | str] = []
        self.category = controls.create_label("font-weight: bold")
        self.recommendation, self.open_items = controls.create_label(), controls.create_label()
        self.search = controls.create_label()
        table = self.table = qt.QTableWidget()
        table.columnCount, table.tabKeyNavigation, table.wordWrap = (
            len(display.COLUMNS),
            False,
            False,
        )
        table.setHorizontalHeaderLabels(list(display.COLUMNS))
        table.setEditTriggers(qt.QAbstractItemView.NoEditTriggers)
        table.setSelectionBehavior(qt.QAbstractItemView.SelectRows)
        table.setSelectionMode(qt.QAbstractItemView.SingleSelection)
        table.verticalHeader().visible = False
        self._row_height = table.fontMetrics().height() + _ROW_PADDING_PIXELS
        table.verticalHeader().minimumSectionSize = self._row_height
        table.verticalHeader().defaultSectionSize = self._row_height
        table.connect("itemSelectionChanged()", self._select_highlighted_row)
        for signal in ("cellClicked(int,int)", "cellActivated(int,int)"):  # centre the views again
            table.connect(signal, lambda _row, _column: self._select_highlighted_row())
        self._delete_shortcut = controls.create_shortcut(
            "Del", table, lambda: self.run_study_action(Study.delete_selected_row)
        )
        self._delete_shortcut.setContext(qt.Qt.WidgetShortcut)
        self._delete_shortcut.autoRepeat = False
        self.add_widgets(self.category, self.recommendation, self.search, table, self.open_items)

    def refresh_widgets(self, study: Study | None) -> None:
        read, rows = (study.queue.read, study.rows) if study else (None, [])
        controls.show_text(self.category, read["exam_display"]["category"] if read else "")
        controls.show_text(self.recommendation, display.build_recommendation(read))
        controls.show_text(self.open_items, display.build_open_items(read, rows))
        search = study and study.queue.search
        controls.show_text(self.search, display.build_search_text(study.queue) if study else "")
        has_warning = search and search["coverage_warning"]
        self.search.styleSheet = controls.WARNING_STYLE if has_warning else ""
        table, self._row_keys = self.table, [row.key for row in rows]
        table.blockSignals(True)
        table.clearSpans()
        table.rowCount = len(rows)
        spanned_texts = {}
        for index, row in enumerate(rows):
            cells = display.build_table_row(row, study.queue.is_paused)
            if len(cells) < table.columnCount:
                spanned_texts[index] = cells.pop()
            for column in range(table.columnCount):
                text = cells[column] if column < len(cells) else ""
                table.setItem(index, column, _create_item(row, text))
            table.setRowHeight(index, self._get_row_height(row))
        table.horizontalHeader().stretchLastSection = False
        table.resizeColumnsToContents()  # first, or a spanned text would widen its first column
        table.horizontalHeader().stretchLastSection = True
        for index, text in spanned_texts.items():
            table.setItem(index, 1, _create_item(rows[index], text))
            table.setSpan(index, 1, 1, table.columnCount - 1)
        row_count = sum(map(self._get_row_height, rows)) / self._row_height
        row_count = min(max(row_count, _MIN_VISIBLE_ROWS), _MAX_VISIBLE_ROWS)
        table.setFixedHeight(round((row_count + 2) * self._row_height))  # header and scroll bar
        if selected := study and study.selected_row:
            table.setCurrentCell(self._row_keys.index(selected.key), 0)
        else:
            table.setCurrentCell(-1, -1)
            table.clearSelection()
        table.blockSignals(False)

    def _get_row_height(self, row: Row) -> int:
        """A candidate's text has two lines."""
        return int(self._row_height + bool(row.candidate) * self.table.fontMetrics().height())

    def _select_highlighted_row(self) -> None:
        indices = self.table.selectionModel().selectedRows()
        if indices:
            key = self._row_keys[indices[0].row()]
            self.run_study_action(lambda study: study.select_row(key))
        else:  # Ctrl+click removes the highlight, and the refresh restores it
            self.run_action(lambda: None)


def _create_item(row: Row, text: str) -> Any:
    item = qt.QTableWidgetItem(text)
    if row.candidate:
        background = _REJECTED_BACKGROUND if row.decision == "reject" else _CANDIDATE_BACKGROUND
        item.setBackground(qt.QBrush(qt.QColor(background)))
        item.setForeground(qt.QBrush(qt.QColor("black")))  # also in the dark theme
    return item
