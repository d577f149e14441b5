"""The selected row: its location and density, lobe, outline, and the decisions that it needs."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import slicer
from SRRLLib import display, edits
from SRRLLib.controller import Controller
from SRRLLib.decisions import Choice, list_decisions
from SRRLLib.study import Study

from . import controls
from .section import ActionRunner, Section

_MAX_LOBE_COUNT, _MAX_DECISION_COUNT = 6, 6
_DOUBLE_CLICK_SECONDS = 0.3


class _ButtonRow:
    """A pool of buttons, so that a refresh keeps the keyboard focus."""

    def __init__(self, count: int, on_edit: Callable[[edits.Edit], None]) -> None:
        self._choices: list[Choice] = []
        self._on_edit, self._click_time = on_edit, -math.inf
        self._buttons = [
            controls.create_button("", partial(self._on_click, index)) for index in range(count)
        ]
        self.widget = controls.create_row(*self._buttons)
        for button in self._buttons:
            button.checkable, button.minimumWidth = True, 40

    def show_choices(self, choices: list[Choice]) -> None:
        self._choices, self.widget.visible = choices, bool(choices)
        for index, button in enumerate(self._buttons):
            button.visible = index < len(choices)
            if index < len(choices):
                button.text, button.checked, _ = choices[index]

    def _on_click(self, index: int) -> None:
        """By the second click of a double click, the button can have another meaning."""
        if time.monotonic() - self._click_time < _DOUBLE_CLICK_SECONDS:
            self.show_choices(self._choices)
        else:
            self._on_edit(self._choices[index][2])
            self._click_time = time.monotonic()


class NoduleSection(Section):
    def __init__(self, controller: Controller, run_action: ActionRunner) -> None:
        super().__init__(controller, run_action)
        self.heading = controls.create_label("font-weight: bold")
        self._lobes = _ButtonRow(_MAX_LOBE_COUNT, self._add_edit)
        self._decisions = _ButtonRow(_MAX_DECISION_COUNT, self._add_edit)
        self._reset_button = self.create_study_button(
            "Reset outline", _reset_outline, "Return to the model's outline and calipers"
        )
        self._actions = controls.create_row(
            self.create_study_button("Edit outline", _open_segment_editor),
            self._reset_button,
            self.create_study_button("Delete", Study.delete_selected_row),
        )
        self.add_widgets(self.heading, self._decisions.widget, self._lobes.widget, self._actions)

    def refresh_widgets(self, study: Study | None) -> None:
        row = study and study.selected_row
        mark_id = row and row.mark_id
        values: dict[str, Any] = study.queue.draft.get_values(mark_id) if mark_id else {}
        self.heading.text = display.build_heading(row)
        self._actions.enabled = bool(mark_id)
        self._actions.visible = not (row and row.candidate)
        self._reset_button.enabled = not values.keys().isdisjoint(edits.DRAWN_NAMES)
        set_lobe = partial(edits.set_values, "Lobe", mark_id)
        lobe = values.get("lobe")
        self._lobes.show_choices(
            [
                (
                    name,
                    name == (lobe or row.result["lobe"]),
                    set_lobe({"lobe": None if name == lobe else name}),
                )
                for name in (row.result["lobes"] if row and row.number and row.result else ())
            ]
        )
        labels = self.controller.server_info.get("exam_choices", {}).get("decisions", {})
        self._decisions.show_choices(list_decisions(row, labels) if row else [])

    def _add_edit(self, edit: edits.Edit) -> None:
        self.run_study_action(lambda study: study.add_decision(edit))


def _reset_outline(study: Study) -> None:
    if mark_id := study.selected_mark_id:
        study.add_edit(edits.reset_outline(mark_id))


def _open_segment_editor(study: Study) -> None:
    if mark_id := study.selected_mark_id:
        study.select_row(mark_id)
        # When it is entered, the editor can choose a segmentation and a segment by itself.
        slicer.util.selectModule("SegmentEditor")
        study.scan.segments.select_in_editor(mark_id)
