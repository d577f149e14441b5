"""Signing, the exports, and the read's history."""

from __future__ import annotations

from pathlib import Path

import qt
import slicer
from SRRLLib import display
from SRRLLib.client import Response
from SRRLLib.controller import Controller
from SRRLLib.study import Study

from . import controls
from .section import ActionRunner, Section

RESEARCH_ONLY = "For research only: not a medical device."


class ReportSection(Section):
    def __init__(self, controller: Controller, run_action: ActionRunner) -> None:
        super().__init__(controller, run_action)
        create_button = self.create_study_button
        self.reader_name = qt.QLineEdit(qt.QSettings().value("SRRL/reader", ""))
        self.reader_name.placeholderText = "Your name"
        self._sign_button = create_button("Sign", lambda _: self._sign_read())
        self.export_button = create_button("", lambda _: controller.export_dicom(self._save_file))
        self._actions = controls.create_row(
            create_button("Copy findings", lambda _: controller.request_findings(self._copy_text)),
            create_button("Save PDF", lambda _: controller.request_pdf(self._save_file)),
            self.export_button,
        )
        self.caveat = controls.create_label()
        signature = controls.create_row(self.reader_name, self._sign_button)
        self.add_widgets(signature, self._actions, self.caveat)

        self.history = controls.create_label()
        self.version_selector = controls.create_combo_box(lambda _index: None)
        self._version_row = controls.create_row(
            self.version_selector, create_button("Save this version's PDF", self._save_version)
        )
        self._delete_button = create_button("Delete the read", self._delete_read)
        self.history_widget = qt.QWidget()  # the form shows it as a tab
        layout = qt.QVBoxLayout(self.history_widget)
        for widget in (self.history, self._version_row, self._delete_button):
            layout.addWidget(widget)

    def refresh_widgets(self, study: Study | None) -> None:
        info, read = self.controller.server_info, study and study.queue.read
        is_signed = bool(read and read["status"] == "signed")
        self._sign_button.enabled = bool(study and study.queue.is_saved and not is_signed)
        self._actions.enabled, self._delete_button.enabled = bool(study), bool(read)
        self.export_button.text = "Save to archive" if info.get("archive") else "Save DICOM files"
        caveat = display.build_caveat(study.rows) if study else ""
        sentences = [caveat, display.build_model_text(read, info), RESEARCH_ONLY]
        self.caveat.text = " ".join(filter(None, sentences))
        history = enumerate(read["history"] if read else (), start=1)
        entries = [f"{number}. {display.build_history_entry(entry)}" for number, entry in history]
        self.history.text = "\n".join(entries) or "This read has not been signed."
        controls.set_items(self.version_selector, entries)
        self._version_row.visible = bool(entries)

    def _sign_read(self) -> None:
        qt.QSettings().setValue("SRRL/reader", self.reader_name.text.strip())
        self.controller.sign_read(self.reader_name.text)

    def _save_version(self, study: Study) -> None:
        entry = study.queue.read["history"][self.version_selector.currentIndex]
        self.controller.request_pdf(self._save_file, entry["revision"])

    def _delete_read(self, study: Study) -> None:
        read = study.queue.read
        subject = "this signed read and its history" if read["history"] else "this read"
        if slicer.util.confirmOkCancelDisplay(f"Delete {subject}? This cannot be undone."):
            self.controller.delete_read(read)

    def _copy_text(self, text: str) -> None:
        qt.QApplication.clipboard().setText(text)
        self.controller.show_message("The findings are on the clipboard.")

    def _save_file(self, response: Response) -> None:
        self.controller.show_message("The file was not saved.")
        name = Path(response.file_name).name
        if path := qt.QFileDialog.getSaveFileName(slicer.util.mainWindow(), "Save", name):
            temporary_path = Path(f"{path}.tmp")
            try:
                temporary_path.write_bytes(response.content)
                temporary_path.replace(path)
                self.controller.show_message(f"Saved {path}.")
            except OSError as error:
                self.controller.show_message(f"{path} was not saved: {error.strerror}.")
