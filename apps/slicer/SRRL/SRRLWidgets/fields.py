"""Input widgets for one value of the read. They report only the reader's edits."""

from __future__ import annotations

from typing import Any

import qt
from SRRLLib import edits
from SRRLLib.study import Study

from . import controls

FieldSpec = dict[str, Any]  # an entry of `terms` in /info/
_INVALID_STYLE = "border: 2px solid #d32f2f"


class Field:
    """It edits the value that it last displayed, also if the selection has changed since."""

    widget: Any

    def __init__(self, name: str, label: str) -> None:
        self.name, self.label = name, label
        self._study: Study | None = None
        self._key: edits.FieldKey = (None, name)

    def show_study(self, study: Study | None, mark_id: int | None, used_value: Any) -> None:
        """`used_value` is the result's, and is shown while the reader has given none."""
        if (study, (mark_id, self.name)) != (self._study, self._key):
            self.commit_text()
        self._study, self._key = study, (mark_id, self.name)
        invalid = study and study.queue.invalid_values.get(self._key)
        given = study.queue.draft.get_values(mark_id).get(self.name) if study else None
        self.widget.enabled = study is not None
        style = _INVALID_STYLE if invalid else ""
        if self.widget.styleSheet != style:
            self.widget.styleSheet = style
        self._show_value(invalid.value if invalid else given, used_value)

    def commit_text(self) -> None:
        """Submit text that has been typed but not entered."""

    def _submit_value(self, value: Any) -> None:
        if self._study:
            self._study.add_edit(edits.set_field(self.label, self._key, value))

    def _show_value(self, value: Any, used_value: Any) -> None:
        raise NotImplementedError


class TextField(Field):
    def __init__(self, name: str, label: str) -> None:
        super().__init__(name, label)
        self.widget = self._line = qt.QLineEdit()
        self._line.connect("editingFinished()", self.commit_text)
        self._line.connect("returnPressed()", self._submit_text)

    def commit_text(self) -> None:
        if self._line.modified:
            self._submit_text()

    def _submit_text(self) -> None:
        key, study = self._key, self._study
        if self._line.modified or (study and key in study.queue.invalid_values):
            self._line.modified = False
            self._submit_value(self._read_value())

    def _read_value(self) -> Any:
        return self._line.text.strip()

    def _show_value(self, value: Any, used_value: Any) -> None:
        self._line.placeholderText = _convert_to_text(used_value)
        if not self._line.modified and self._line.text != _convert_to_text(value):
            self._line.text = _convert_to_text(value)


class OverrideField(TextField):
    """The server requires the category and its reason together."""

    def __init__(self, categories: dict[str, str]) -> None:
        super().__init__("override", "Override")
        self._categories = ["", *categories]
        self._box = controls.create_combo_box(self._on_category_activated)
        self._box.addItems(["none", *categories.values()])
        self._box.objectName, self._line.objectName = "override_category", "override_reason"
        self.widget = controls.create_row(self._box, self._line)

    def _on_category_activated(self, index: int) -> None:
        self._line.modified = False
        self._submit_value(self._read_value() if index else None)

    def _read_value(self) -> Any:
        category, reason = self._categories[self._box.currentIndex], self._line.text.strip()
        return {"lung_rads": category, "reason": reason} if category or reason else None

    def _show_value(self, value: Any, used_value: Any) -> None:
        category = (value or {}).get("lung_rads", "")
        if category not in self._categories:  # another client gave it with the S modifier
            self._categories.append(category)
            self._box.addItem(category)
        self._box.currentIndex = self._categories.index(category)
        super()._show_value((value or {}).get("reason"), "Reason")


class ChoiceField(Field):
    """`choices` maps values to labels. Its first entry may stand in for a blank value."""

    def __init__(self, name: str, label: str, choices: dict[Any, str]) -> None:
        super().__init__(name, label)
        self._choices, self._values = choices, list(choices)
        self.widget = controls.create_combo_box(lambda i: self._submit_value(self._values[i]))

    def _show_value(self, value: Any, used_value: Any) -> None:
        choices = dict(self._choices)
        if None in choices and value is None and used_value is not None:
            choices[None] = f"({_convert_to_text(used_value)})"
        if value is not None and value not in choices:  # another client gave a synonym
            choices[value] = _convert_to_text(value)
        self._values = list(choices)
        controls.set_items(self.widget, list(choices.values()))
        self.widget.currentIndex = self._values.index(value) if value in choices else 0


class CheckField(Field):
    def __init__(self, name: str, label: str) -> None:
        super().__init__(name, label)
        self.widget = qt.QCheckBox(label)
        self.widget.connect("clicked()", lambda: self._submit_value(self.widget.checked or None))

    def _show_value(self, value: Any, used_value: Any) -> None:
        self.widget.checked = bool(value)


class MultipleChoiceField(Field):
    def __init__(self, name: str, label: str, choices: dict[str, str]) -> None:
        super().__init__(name, label)
        self.widget = qt.QWidget()
        grid = qt.QGridLayout(self.widget)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setVerticalSpacing(0)
        self._boxes = {value: qt.QCheckBox(text) for value, text in choices.items()}
        self._other_values: list[str] = []  # synonyms that another client gave
        column_count = 2 if len(choices) > 4 else 1
        for index, box in enumerate(self._boxes.values()):
            grid.addWidget(box, *divmod(index, column_count))
            box.connect("clicked()", self._on_box_clicked)

    def _on_box_clicked(self) -> None:
        checked = [value for value, box in self._boxes.items() if box.checked]
        self._submit_value([*checked, *self._other_values])

    def _show_value(self, value: Any, used_value: Any) -> None:
        # If another client gave text, the result has the parsed values.
        values = (used_value or ()) if isinstance(value, str) else (value or ())
        self._other_values = [each for each in values if each not in self._boxes]
        for choice, box in self._boxes.items():
            box.checked = choice in values


def create_field(name: str, spec: FieldSpec) -> Field:
    label, choices = spec["label"], {value: value.replace("-", " ") for value in spec["choices"]}
    if spec["json_type"] == "array" and choices:
        return MultipleChoiceField(name, label, choices)
    if choices or spec["json_type"] == "boolean":
        choices = {value: value for value in choices} or {True: "yes", False: "no"}
        return ChoiceField(name, label, {None: "not given", **choices})
    return TextField(name, label)


def _convert_to_text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return "" if value is None else str(value)
