"""The sections that choose the server, the CT and its prior."""

from __future__ import annotations

from typing import Any

import ctk
import qt
import slicer
from SRRLLib.client import Client
from SRRLLib.controller import Controller
from SRRLLib.priors import PriorChoice
from SRRLLib.study import Study

from . import controls
from .section import ActionRunner, Section

_DISCARD_QUESTION = "The last changes to this read are not saved. Discard them?"


class ServerSection(Section):
    def __init__(self, controller: Controller, run_action: ActionRunner) -> None:
        super().__init__(controller, run_action)
        settings = qt.QSettings()
        self.frame = ctk.ctkCollapsibleButton()
        self.frame.text = "Server"
        self.address = qt.QLineEdit(settings.value("SRRL/address", "http://127.0.0.1:8000"))
        self.token = qt.QLineEdit()  # never stored: Slicer's settings are a plain file
        self.token.setEchoMode(qt.QLineEdit.Password)
        self.ca_file = ctk.ctkPathLineEdit()
        self.ca_file.filters = ctk.ctkPathLineEdit.Files
        self.ca_file.currentPath = settings.value("SRRL/authority", "")
        rows = qt.QFormLayout(self.frame)
        rows.addRow("Address", self.address)
        rows.addRow("Token", self.token)
        rows.addRow("Certificate authority", self.ca_file)
        rows.addRow(controls.create_button("Connect", lambda: run_action(self.connect_server)))
        self.add_widgets(self.frame)
        self._displayed_info = controller.server_info

    def connect_server(self) -> None:
        controller = self.controller
        client = Client(self.address.text, self.token.text, self.ca_file.currentPath)
        is_discarding = controller.is_other_server(client) and controller.has_unsaved_edits
        if not is_discarding or slicer.util.confirmOkCancelDisplay(_DISCARD_QUESTION):
            qt.QSettings().setValue("SRRL/address", client.url)
            qt.QSettings().setValue("SRRL/authority", client.ca_file)
            controller.connect_server(client)

    def refresh_widgets(self, _study: Study | None) -> None:
        if self.controller.server_info is not self._displayed_info:  # it has just connected
            self._displayed_info, self.frame.collapsed = self.controller.server_info, True


class ScanSection(Section):
    def __init__(self, controller: Controller, run_action: ActionRunner) -> None:
        super().__init__(controller, run_action)
        self._prior_choices: list[PriorChoice] = []
        selector = self.volume_selector = slicer.qMRMLNodeComboBox()
        selector.nodeTypes = ["vtkMRMLScalarVolumeNode"]
        selector.showChildNodeTypes = False  # no label maps
        selector.noneEnabled = True
        selector.addEnabled = selector.removeEnabled = selector.selectNodeUponCreation = False
        selector.setMRMLScene(slicer.mrmlScene)
        selector.setCurrentNode(None)
        # currentNodeChanged also fires when Slicer selects another volume after a deletion.
        selector.connect("nodeActivated(vtkMRMLNode*)", self._on_volume_activated)
        self.prior_selector = controls.create_combo_box(self._on_prior_activated)
        self.place_widget, self.prior_place_widget = (
            controls.create_place_widget() for _ in range(2)
        )
        self._signed_button = self.create_study_button("", self._select_signed_prior)
        grid = qt.QGridLayout()
        self.layout.addLayout(grid)  # first, as PythonQt deletes a label that gets no parent
        grid.setColumnStretch(1, 1)
        for row, widgets in enumerate(
            (
                (qt.QLabel("CT"), selector, qt.QLabel("Mark a nodule"), self.place_widget),
                (
                    qt.QLabel("Prior"),
                    self.prior_selector,
                    qt.QLabel("Mark its match"),
                    self.prior_place_widget,
                ),
            )
        ):
            for column, widget in enumerate(widgets):
                grid.addWidget(widget, row, column)
        self.add_widgets(self._signed_button)

    def refresh_widgets(self, study: Study | None) -> None:
        self.volume_selector.blockSignals(True)
        self.volume_selector.setCurrentNode(study and study.scan.volume)
        self.volume_selector.blockSignals(False)
        self.place_widget.setCurrentNode(study and study.scan.points.node)
        self.prior_place_widget.setCurrentNode(study and study.prior and study.prior.points.node)
        choices = study.priors.list_choices(study.queue.response) if study else []
        self._prior_choices = choices
        controls.set_items(self.prior_selector, [choice.label for choice in choices])
        prior_id = study and study.queue.draft.prior_id
        if not (study and study.priors.is_selecting):
            indices = (index for index, choice in enumerate(choices) if choice.id == prior_id)
            self.prior_selector.currentIndex = next(indices, -1)
        signed = study and not prior_id and study.priors.find_signed_choice()
        self._signed_button.visible = bool(signed)
        if signed:
            study_date = signed.label.partition(",")[0]
            self._signed_button.text = f"Compare with the signed read of {study_date}"

    def _on_volume_activated(self, volume: Any) -> None:
        def set_volume() -> None:
            study = self.controller.study
            is_other = study and volume is not study.scan.volume
            is_discarding = is_other and self.controller.has_unsaved_edits
            if not is_discarding or slicer.util.confirmOkCancelDisplay(_DISCARD_QUESTION):
                self.controller.set_volume(volume)

        self.run_action(set_volume)

    def _on_prior_activated(self, index: int) -> None:
        choice = self._prior_choices[index]
        self.run_study_action(lambda study: study.select_prior(choice))

    def _select_signed_prior(self, study: Study) -> None:
        if choice := study.priors.find_signed_choice():
            study.select_prior(choice)
