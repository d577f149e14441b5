"""The SRRL module of 3D Slicer. Its widgets are in SRRLWidgets, and its logic in SRRLLib."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import qt
import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleWidget
from SRRLLib.controller import Controller
from SRRLLib.decisions import CANDIDATE_KEYS
from SRRLLib.study import Study
from SRRLWidgets.controls import create_shortcut
from SRRLWidgets.form import FormSection
from SRRLWidgets.nodule import NoduleSection
from SRRLWidgets.report import RESEARCH_ONLY, ReportSection
from SRRLWidgets.sources import ScanSection, ServerSection
from SRRLWidgets.status import StatusSection
from SRRLWidgets.table import TableSection

POLL_INTERVAL_MS = 50
SHORTCUT_ACTIONS = {
    **{key: partial(Study.decide_candidate, decision=name) for name, key in CANDIDATE_KEYS.items()},
    "J": Study.select_next_row,
    "K": partial(Study.select_next_row, step=-1),
    "W": Study.toggle_window,
    "Ctrl+Z": Study.undo_edit,
    "Ctrl+Y": Study.redo_edit,
    "Ctrl+Shift+Z": Study.redo_edit,
}


class SRRL(ScriptedLoadableModule):  # type: ignore[misc]
    def __init__(self, parent: Any) -> None:
        ScriptedLoadableModule.__init__(self, parent)
        self.parent.title = "SRRL Lung Nodules"
        self.parent.categories = ["Quantification"]
        self.parent.dependencies = ["Markups", "Segmentations", "SegmentEditor"]
        self.parent.contributors = ["The SRRL project"]
        self.parent.helpText = (
            f"Connect to <code>srrl serve</code>, choose a CT and click a nodule. {RESEARCH_ONLY}"
        )
        self.parent.acknowledgementText = "The method is that of Wang et al. (2024)."


class SRRLWidget(ScriptedLoadableModuleWidget):  # type: ignore[misc]
    def setup(self) -> None:
        ScriptedLoadableModuleWidget.setup(self)
        self.controller = Controller(slicer.mrmlScene, read_dicom_value)
        context = self.controller, self.run_action
        self.server, self.scan = ServerSection(*context), ScanSection(*context)
        self.status, self.exam = StatusSection(*context), TableSection(*context)
        self.nodule, self.report = NoduleSection(*context), ReportSection(*context)
        self.form = FormSection(*context, self.report.history_widget)
        self.sections = [self.server, self.scan, self.status, self.exam, self.nodule]
        self.sections += [self.form, self.report]
        for section in self.sections:
            self.layout.addWidget(section.widget, int(section is self.form))
        self.shortcuts = [
            create_shortcut(
                keys, slicer.util.mainWindow(), partial(self.status.run_study_action, action)
            )
            for keys, action in SHORTCUT_ACTIONS.items()
        ]
        for keys, shortcut in zip(SHORTCUT_ACTIONS, self.shortcuts):
            shortcut.autoRepeat = keys not in CANDIDATE_KEYS.values()  # one press, one decision
        self.exit()
        # The timer also runs while another module is open, such as the Segment Editor.
        self.timer = qt.QTimer()
        self.timer.connect("timeout()", self.on_timer)
        self.timer.start(POLL_INTERVAL_MS)
        self.run_action(self.server.connect_server)

    def enter(self) -> None:
        for shortcut in self.shortcuts:
            shortcut.enabled = True

    def exit(self) -> None:
        self.form.commit_text()
        for shortcut in self.shortcuts:
            shortcut.enabled = False

    def cleanup(self) -> None:
        self.exit()
        self.timer.stop()
        self.controller.set_volume(None)

    def run_action(self, action: Callable[[], None]) -> None:
        self.form.commit_text()
        action()
        self.controller.poll_changes()
        self.refresh_widgets()

    def on_timer(self) -> None:
        if self.controller.is_busy:
            time.sleep(0.005)  # Slicer's idle loop otherwise keeps the GIL from worker threads
        if self.controller.poll_changes():
            self.refresh_widgets()

    def refresh_widgets(self) -> None:
        for section in self.sections:
            section.refresh_widgets(self.controller.study)


def read_dicom_value(instance_uid: str, tag: str) -> str | None:
    database = getattr(slicer, "dicomDatabase", None)
    return database.instanceValue(instance_uid, tag) if database and database.isOpen else None
