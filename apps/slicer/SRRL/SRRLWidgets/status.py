"""The toolbar, and the state of the last save: its message, notices, failure or question."""

from __future__ import annotations

import qt
from SRRLLib import display, edits
from SRRLLib.controller import Controller
from SRRLLib.study import Study

from . import controls
from .section import ActionRunner, Section


class StatusSection(Section):
    def __init__(self, controller: Controller, run_action: ActionRunner) -> None:
        super().__init__(controller, run_action)
        create_button = self.create_study_button
        self._undo_button = create_button("Undo", Study.undo_edit, "Ctrl+Z")
        self._redo_button = create_button("Redo", Study.redo_edit, "Ctrl+Y")
        self._window_button = create_button("Soft tissue", Study.toggle_window, "Window (W)")
        self._window_button.checkable = True
        self._find_button = create_button("Find nodules", lambda _: controller.find_nodules())
        self.status = controls.create_label()
        next_button = create_button("Next", Study.select_next_row, "Next row (J)")
        short_buttons = self._undo_button, self._redo_button, next_button
        for button in short_buttons:
            button.minimumWidth = 45  # Qt's default would widen the panel
        self._toolbar = controls.create_row(
            *short_buttons, self._window_button, self._find_button, self.status
        )
        self.message = controls.create_label(controls.WARNING_STYLE)
        self._retry_button = create_button("Retry", Study.retry_requests)
        self.reason = qt.QLineEdit()
        self.reason.placeholderText = "Reason for the amendment"
        self.reason.connect("returnPressed()", lambda: self.run_study_action(self._answer_question))
        self._answer_button = create_button("", self._answer_question)
        self._not_covered_button = create_button("Not covered", self._answer_not_covered)
        self._answers = controls.create_row(
            self.reason,
            self._answer_button,
            self._not_covered_button,
            create_button("Cancel", lambda study: study.queue.cancel_question()),
        )
        self.add_widgets(self._toolbar, self.message, self._retry_button, self._answers)

    def refresh_widgets(self, study: Study | None) -> None:
        queue = study and study.queue
        self._toolbar.enabled = bool(study)
        self._undo_button.enabled = bool(queue and queue.can_undo)
        self._redo_button.enabled = bool(queue and queue.can_redo)
        self._window_button.checked = bool(study and study.is_soft_tissue_window)
        is_signed = bool(queue and queue.read and queue.read["status"] == "signed")
        has_detector = bool(self.controller.server_info.get("has_detector"))
        self._find_button.visible = has_detector and not (is_signed or (queue and queue.search))
        self._find_button.enabled = bool(queue and queue.is_open and not queue.is_searching)
        self.status.text = display.build_status(queue) if queue else ""
        controls.show_text(self.message, display.build_message(study, self.controller.message))
        self._retry_button.visible = bool(study and (queue.failure or study.priors.failed_request))
        self._answers.visible = bool(queue and queue.question)
        is_confirmation = bool(queue and queue.question_mark_id)
        self.reason.visible, self._not_covered_button.visible = not is_confirmation, is_confirmation
        self._answer_button.text = "Use this point" if is_confirmation else "Amend"

    def _answer_question(self, study: Study) -> None:
        study.queue.answer_question(self.reason.text)
        self.reason.text = ""

    def _answer_not_covered(self, study: Study) -> None:
        if mark_id := study.queue.question_mark_id:
            study.queue.cancel_question()
            study.add_edit(edits.set_values("Not covered", mark_id, {"prior_not_covered": True}))
