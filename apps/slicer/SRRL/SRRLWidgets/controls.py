"""Factories for the panel's basic widgets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import qt
import slicer

WARNING_STYLE = "background: #ffe9b0; color: black; padding: 2px"


def create_button(text: str, on_click: Callable[[], None], tooltip: str = "") -> Any:
    button = qt.QPushButton(text)
    button.autoDefault = True  # outside a dialog, this only makes Enter press the focused button
    button.toolTip = tooltip
    button.connect("clicked()", lambda: on_click())
    return button


def create_label(style: str = "") -> Any:
    label = qt.QLabel()
    label.setTextFormat(qt.Qt.PlainText)  # names and comments must not be parsed as HTML
    label.wordWrap, label.styleSheet = True, style
    return label


def show_text(label: Any, text: str) -> None:
    label.text, label.visible = text, bool(text)


def create_combo_box(on_activated: Callable[[int], None]) -> Any:
    """`on_activated` is called only for the reader's choice. Long items do not widen the panel."""
    box = qt.QComboBox()
    box.setSizeAdjustPolicy(qt.QComboBox.AdjustToMinimumContentsLengthWithIcon)
    box.minimumContentsLength = 6
    box.connect("activated(int)", lambda index: on_activated(index))
    return box


def set_items(box: Any, labels: list[str]) -> None:
    if labels != [box.itemText(index) for index in range(box.count)]:
        box.clear()
        box.addItems(labels)


def create_row(*widgets: Any) -> Any:
    row = qt.QWidget()
    layout = qt.QHBoxLayout(row)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(3)
    for widget in widgets:
        layout.addWidget(widget)
    return row


def create_place_widget() -> Any:
    widget = slicer.qSlicerMarkupsPlaceWidget()
    widget.setMRMLScene(slicer.mrmlScene)
    widget.placeMultipleMarkups = slicer.qSlicerMarkupsPlaceWidget.ForcePlaceSingleMarkup
    widget.buttonsVisible = False
    widget.placeButton().show()
    return widget


def create_shortcut(keys: str, parent: Any, on_activated: Callable[[], None]) -> Any:
    shortcut = qt.QShortcut(parent)
    shortcut.setKey(qt.QKeySequence(keys))
    shortcut.connect("activated()", lambda: on_activated())
    return shortcut
