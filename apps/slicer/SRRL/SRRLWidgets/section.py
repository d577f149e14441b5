"""The base class of the panel's sections."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import qt
from SRRLLib.controller import Controller
from SRRLLib.study import Study

from . import controls

ActionRunner = Callable[[Callable[[], None]], None]


class Section:
    """`run_action` commits typed text, runs an action, and refreshes the panel."""

    def __init__(self, controller: Controller, run_action: ActionRunner) -> None:
        self.controller, self.run_action = controller, run_action
        self.widget = qt.QWidget()
        self.layout = qt.QVBoxLayout(self.widget)
        self.layout.setContentsMargins(0, 0, 0, 0)
        self.layout.setSpacing(3)

    def add_widgets(self, *widgets: Any) -> None:
        for widget in widgets:
            self.layout.addWidget(widget)

    def run_study_action(self, action: Callable[[Study], None]) -> None:
        self.run_action(lambda: self.controller.study and action(self.controller.study))

    def create_study_button(
        self, text: str, action: Callable[[Study], None], tooltip: str = ""
    ) -> Any:
        return controls.create_button(text, lambda: self.run_study_action(action), tooltip)
