"""The directory server, and fixtures that open a read with or without the panel."""

import os
import subprocess
import sys
import threading
import time
import types
from contextlib import suppress

import pytest
import pythonqt
import slicer
from driver import PanelDriver
from PySide6 import QtCore, QtWidgets
from SRRLLib.client import Client, ClientError
from SRRLLib.controller import Controller
from support import (
    CLIENT,
    DIRECTORY_CLIENT,
    FIXTURE,
    SERIES_UIDS,
    TIMEOUT_SECONDS,
    add_transform,
    create_scene,
    create_tag_lookup,
    load_volume,
    wait_for_results,
)

APPLICATION = QtWidgets.QApplication(["test", "-platform", "offscreen"])
APPLICATION.setOrganizationName("test")


class DirectoryServer:
    def __init__(self, directory):
        self.directory, self.process = directory, None

    def start_process(self):
        settings = FIXTURE["directory_server"]
        options = ["--port", str(settings["port"]), "--data-dir", self.directory / "data"]
        with (self.directory / "server.log").open("a") as log:
            self.process = subprocess.Popen(
                [*settings["command"], *options],
                env=os.environ | {"PYTHONPATH": settings["python_path"]},
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline and self.process.poll() is None:
            with suppress(ClientError):
                return DIRECTORY_CLIENT.request_json("GET", "/health")
            time.sleep(0.1)
        pytest.fail((self.directory / "server.log").read_text())

    def stop_process(self):
        self.process.terminate()
        self.process.wait(TIMEOUT_SECONDS)


@pytest.fixture(scope="session")
def directory_server(tmp_path_factory):
    server = DirectoryServer(tmp_path_factory.mktemp("server"))
    try:
        server.start_process()
        yield server
    finally:
        server.stop_process()


@pytest.fixture
def controllers(directory_server):
    """After the test, close these controllers and delete the reads and searches of both series."""
    controllers = []
    yield controllers
    for controller in controllers:
        controller.set_volume(None)
        wait_for_results(controller)
    for client in (DIRECTORY_CLIENT, CLIENT):
        for series_uid in SERIES_UIDS.values():
            with suppress(ClientError):
                client.send_request("DELETE", f"/reads/{series_uid}/search")
            with suppress(ClientError):
                while has_reads(client, series_uid):
                    client.send_request("DELETE", f"/reads/{series_uid}", {"include_signed": True})


def has_reads(client, series_uid):
    """Unlike DELETE, this does not decode a series that has none."""
    try:
        return bool(client.request_json("GET", f"/reads/{series_uid}"))
    except ClientError as error:
        return error.fields.get("has_other_scan", False)


@pytest.fixture
def start_read(controllers):
    """Return a function that opens the scan, under a parent transform, without the panel."""

    def create_controller(client=DIRECTORY_CLIENT, slice_range=None, **tag_overrides):
        scene = create_scene()
        volume = load_volume(scene, "scan", slice_range)
        transform = add_transform(volume)
        controllers.append(controller := Controller(scene, create_tag_lookup(**tag_overrides)))
        controller.connect_server(client)
        controller.set_volume(volume)
        return scene, controller, transform

    return create_controller


@pytest.fixture
def requests(monkeypatch):
    records, send_request = [], Client.send_request

    def record_request(client, method, route, query=None, document=None, nrrd=None):
        header = nrrd and nrrd[0].decode()
        thread = threading.current_thread()
        records.append(
            types.SimpleNamespace(
                method=method, route=route, document=document, header=header, thread=thread
            )
        )
        return send_request(client, method, route, query, document, nrrd)

    monkeypatch.setattr(Client, "send_request", record_request)
    return records


@pytest.fixture
def open_panel(monkeypatch, tmp_path, controllers):
    """Return a function that opens a panel in a new scene, with `client`'s address stored."""
    for name, module in pythonqt.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    database = types.SimpleNamespace(isOpen=True, instanceValue=create_tag_lookup())
    for name, value in {"dicomDatabase": database, **pythonqt.SLICER_WIDGETS}.items():
        monkeypatch.setattr(slicer, name, value, raising=False)
    monkeypatch.setattr(
        QtWidgets.QFileDialog, "getSaveFileName", lambda _, __, name: (str(tmp_path / name), "")
    )
    settings = QtCore.QSettings
    settings.setPath(settings.NativeFormat, settings.UserScope, str(tmp_path))
    from SRRL import SRRLWidget

    drivers = []

    def create_driver(client=DIRECTORY_CLIENT):
        settings().setValue("SRRL/address", client.url)
        panel = SRRLWidget()
        monkeypatch.setattr(slicer, "mrmlScene", create_scene(), raising=False)
        monkeypatch.setattr(slicer.util, "mainWindow", lambda: panel.parent)
        panel.setup()
        panel.enter()
        controllers.append(panel.controller)
        drivers.append(driver := PanelDriver(panel))
        driver.wait_until_idle()
        return driver

    yield create_driver
    for driver in drivers:
        driver.panel.cleanup()
        driver.root.close()
        assert not driver.panel.timer.active
