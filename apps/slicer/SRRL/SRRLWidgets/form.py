"""The tabs for corrections, risk factors and exam options, built from `/info/`."""

from __future__ import annotations

from typing import Any

import qt
from SRRLLib import display
from SRRLLib.controller import Controller
from SRRLLib.study import Study

from . import controls, fields
from .fields import Field, FieldSpec
from .section import ActionRunner, Section

_MIN_HEIGHT_PIXELS = 165
_MIN_FIELD_WIDTH_PIXELS = 50
_GUIDELINES = {"lung-rads": "Lung-RADS", "fleischner": "Fleischner 2017"}
_FLEISCHNER_RISKS = {None: "not stated", "low": "low", "high": "high"}


class _Page:
    """A scrolling tab with two labelled fields in each row."""

    def __init__(self, tabs: Any, title: str) -> None:
        self.widget, area = qt.QWidget(), qt.QScrollArea()
        area.widgetResizable = True
        area.setFrameShape(qt.QFrame.NoFrame)
        layout, self._grid = qt.QVBoxLayout(self.widget), qt.QGridLayout()
        layout.setContentsMargins(4, 4, 4, 4)
        layout.addLayout(self._grid)
        layout.addStretch(1)
        self._grid.setSpacing(3)
        for column in (1, 3):
            self._grid.setColumnStretch(column, 1)
        area.setWidget(self.widget)
        tabs.addTab(area, title)
        self._cell_count = 0

    def add_widget(self, widget: Any, label: str = "", is_wide: bool = False) -> None:
        if is_wide:
            self._cell_count += self._cell_count % 2
        row, column = self._cell_count // 2, self._cell_count % 2 * 2
        span = 4 if is_wide else 2
        if label:
            label_widget = qt.QLabel(label)
            label_widget.setBuddy(widget)
            self._grid.addWidget(label_widget, row, column)
            column, span = column + 1, span - 1
            widget.minimumWidth = _MIN_FIELD_WIDTH_PIXELS
        self._grid.addWidget(widget, row, column, 1, span)
        self._cell_count += 2 if is_wide else 1


class FormSection(Section):
    def __init__(
        self, controller: Controller, run_action: ActionRunner, history_widget: Any
    ) -> None:
        super().__init__(controller, run_action)
        self._fields: dict[Field, bool] = {}  # True if it belongs to the selected nodule
        self.tabs = qt.QTabWidget()
        self.tabs.minimumHeight = _MIN_HEIGHT_PIXELS
        titles = ("Nodule", "Findings", "Result", "Prior", "Person", "Exam", "History")
        self._pages = {title: _Page(self.tabs, title) for title in titles}
        self.details, self.exclusions = controls.create_label(), controls.create_label()
        self._pages["Result"].add_widget(self.details, is_wide=True)
        self._pages["History"].add_widget(history_widget, is_wide=True)
        self._link_box = qt.QCheckBox("Scroll both scans together")
        self._link_box.connect("clicked()", lambda: self.run_study_action(self._set_link))
        self.add_widgets(self.tabs)

    def commit_text(self) -> None:
        for field in self._fields:
            field.commit_text()

    def refresh_widgets(self, study: Study | None) -> None:
        if self.controller.server_info and not self._fields:
            self._add_case_fields(self.controller.server_info["terms"])
            self._add_exam_fields(self.controller.server_info["exam_choices"])
        row, read = study and study.selected_row, study and study.queue.read
        mark_id, result = (row.mark_id, row.result) if row else (None, {})
        for field, is_per_nodule in self._fields.items():
            if is_per_nodule:
                field.show_study(study if mark_id else None, mark_id, result.get(field.name))
            else:
                field.show_study(study, None, result.get(field.name))
        self.details.text = display.build_details(row)
        exclusions = read["exam_display"]["exclusions"] if read else ()
        controls.show_text(self.exclusions, "\n".join(exclusions))
        self._link_box.checked = bool(study and study.is_scrolling_linked)

    def _add_case_fields(self, specs: dict[str, FieldSpec]) -> None:
        not_covered = fields.CheckField("prior_not_covered", "Not covered by the prior")
        self._add_field("Prior", not_covered, is_per_nodule=True)
        self._pages["Prior"].add_widget(self._link_box)
        for name, spec in specs.items():
            if name == "lobe":  # it has buttons
                continue
            field = fields.create_field(name, spec)
            field.widget.toolTip = spec["help"]
            is_shared = spec["scope"] in ("patient", "scan") and spec["is_shareable"]
            label = f"{spec['label']} ({spec['unit']})" if spec["unit"] else spec["label"]
            if isinstance(field, fields.MultipleChoiceField):
                self._add_field("Findings", field, is_per_nodule=not is_shared, is_wide=True)
            else:
                title = "Prior" if spec["is_follow_up"] else "Person" if is_shared else "Nodule"
                self._add_field(title, field, label, is_per_nodule=not is_shared)

    def _add_exam_fields(self, choices: dict[str, dict[str, str]]) -> None:
        for field in (
            fields.ChoiceField("guideline", "Guideline", _GUIDELINES),
            fields.ChoiceField("fleischner_risk", "Fleischner risk", _FLEISCHNER_RISKS),
        ):
            self._add_field("Exam", field, field.label)
        self._pages["Exam"].add_widget(self.exclusions, is_wide=True)
        findings = choices["exam_findings"]
        for field in (
            fields.MultipleChoiceField("exam_findings", "Findings", findings),
            fields.TextField("comment", "Comment"),
            fields.OverrideField(choices["lung_rads"]),
        ):
            self._add_field("Exam", field, field.label, is_wide=True)

    def _add_field(
        self,
        title: str,
        field: Field,
        label: str = "",
        is_per_nodule: bool = False,
        is_wide: bool = False,
    ) -> None:
        self._fields[field], field.widget.objectName = is_per_nodule, field.name
        self._pages[title].add_widget(field.widget, label, is_wide)

    def _set_link(self, study: Study) -> None:
        study.is_scrolling_linked = self._link_box.checked
