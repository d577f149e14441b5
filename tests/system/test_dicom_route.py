"""From the scanner to the PACS, with DCMTK's senders and a real Orthanc."""

import socket
import subprocess
import time
from contextlib import ExitStack

import httpx2
import numpy as np
import psutil
import pydicom
import pytest

from srrl_app.scan.phantom import write_phantom
from tests.reads.helpers import Reader
from tests.receiver.helpers import open_association
from tests.scan.builders import create_dicom_slices, write_dicom
from tests.server.processes import find_free_port, run_srrl_server, wait_until
from tests.system.orthanc import run_orthanc

PHANTOM_SIZE = {"slices": 120, "matrix": 192}
SEARCH_TIMEOUT_SECONDS = 300
LOCALIZER_UID, THICK_UID = "1.2.3.1", "1.2.3.2"


class Route:
    """`srrl serve`, which can be killed and started again on the same ports and data."""

    def __init__(self, directory, stack):
        self.directory, self._stack = directory, stack
        self.dicom_port, self.pacs_port = find_free_port(), find_free_port()
        self.client = httpx2.Client(timeout=120)

    def start_server(self):
        options = ["--data-dir", self.directory / "data", "--ae-title", "SRRL"]
        options += [
            "--dicom-port",
            self.dicom_port,
            "--pacs",
            f"ORTHANC@127.0.0.1:{self.pacs_port}",
        ]
        self.server = self._stack.enter_context(run_srrl_server(self.directory, *options))
        self.client.base_url = self.server.url

    def kill_server(self):
        self.server.process.kill()
        wait_until(lambda: not self._is_listening())  # the listener's process must exit too

    def run_pacs(self):
        return run_orthanc(self.directory, None, self.pacs_port, self.dicom_port)

    def start_dcmtk(self, tool, *arguments, called_title="SRRL"):
        # pynetdicom installs scripts with the same names.
        command = [f"/usr/bin/{tool}", "-aec", called_title, "127.0.0.1", str(self.dicom_port)]
        return subprocess.Popen([*command, *arguments])

    def get_row(self, series_uid):
        page = self.client.get("/worklist/").json()
        return next(row for row in page["series"] + page["skipped"] if row["id"] == series_uid)

    def wait_for_row(self, series_uid, **expected):
        deadline = time.monotonic() + SEARCH_TIMEOUT_SECONDS
        while not expected.items() <= (row := self.get_row(series_uid)).items():
            assert time.monotonic() < deadline, row
            time.sleep(0.3)
        return row

    def count_searches(self):
        return self.server.log.count("outcome=searched")

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.dicom_port)) == 0


@pytest.fixture
def route(tmp_path):
    with ExitStack() as stack:
        yield Route(tmp_path, stack)


def test_scan_is_received_searched_signed_and_delivered(route, tmp_path):
    prior = write_phantom(tmp_path / "prior", earlier=True, **PHANTOM_SIZE)
    current = write_phantom(tmp_path / "current", **PHANTOM_SIZE)
    *paths, late_path = sorted(current.directory.iterdir())
    localizer = create_dicom_slices(SeriesInstanceUID=LOCALIZER_UID, ImageType="LOCALIZER")[:1]
    thick = create_dicom_slices(SeriesInstanceUID=THICK_UID, SliceThickness=10)[:5]
    other_paths = sorted(write_dicom(tmp_path / "other", localizer + thick).iterdir())
    route.start_server()
    assert route.start_dcmtk("echoscu").wait() == 0
    assert route.start_dcmtk("echoscu", called_title="OTHER").wait() != 0

    # An aborted association, and then a kill in the middle of another.
    assert route.start_dcmtk("storescu", "--abort", *paths[:10]).wait() == 0
    datasets = [pydicom.dcmread(path) for path in paths[10:20]]
    with open_association(route.dicom_port, datasets) as association:
        assert {association.send_c_store(dataset).Status for dataset in datasets} == {0}
        sender = route.start_dcmtk("storescu", *paths[20:] * 20)
        wait_until(lambda: route.get_row(current.series_uid)["instance_count"] > 20)
        route.kill_server()
        assert sender.wait() != 0
    route.start_server()
    row = route.get_row(current.series_uid)
    assert row["status"] == "receiving" and row["instance_count"] > 20

    # Four senders at once. Orthanc sends the prior, and the others overlap in several syntaxes.
    with route.run_pacs() as pacs:
        pacs.load(prior.directory)
        senders = [
            route.start_dcmtk("storescu", "--propose-implicit", *paths[:70]),
            route.start_dcmtk("storescu", "--propose-deflated", *paths[50:]),
            route.start_dcmtk("storescu", *other_paths, *paths[::3]),
        ]
        studies = httpx2.get(f"{pacs.url}/studies").json()
        httpx2.post(
            f"{pacs.url}/modalities/srrl/store", json=studies, timeout=120
        ).raise_for_status()
        assert [sender.wait() for sender in senders] == [0, 0, 0]

    # The queue survives a kill.
    route.wait_for_row(current.series_uid, status="queued")
    route.kill_server()
    route.start_server()
    row = route.wait_for_row(current.series_uid, status="ready")
    assert (row["instance_count"], row["delivery"]) == (len(paths), None)
    assert len(list((tmp_path / "data" / "received" / current.series_uid).iterdir())) == len(paths)
    assert route.get_row(LOCALIZER_UID)["reason"] == "A localizer"
    assert "too thick" in route.wait_for_row(THICK_UID, status="failed")["reason"]

    reader = Reader(route.client, current.series_uid)
    reader.read = reader.fetch_read().json()
    assert reader.params["prior_scan"] == prior.series_uid
    candidates, point = reader.read["candidates"], current.nodules[0].point_lps_mm
    nearest = min(candidates, key=lambda c: np.linalg.norm(np.subtract(c["point_lps"], point)))
    assert reader.try_save_read(signed_by="A. Lee").json()["code"] == "open_items"
    decisions = {c["id"]: "accept" if c is nearest else "reject" for c in candidates}
    [nodule] = reader.save_read(decisions=decisions)["nodules"]
    assert nodule["change"] == "growing"
    assert route.wait_for_row(current.series_uid, status="in_progress")["delivery"] is None

    # Signed while the PACS is down. Then the listener crashes, and a late slice arrives.
    signed = reader.save_read(decisions=decisions, signed_by="A. Lee")
    failure = {"status": "pending", "detail": "Cannot connect to the PACS."}
    route.wait_for_row(current.series_uid, status="signed", delivery=failure)
    children = psutil.Process(route.server.process.pid).children()
    [listener] = [c for c in children if any(s.status == "LISTEN" for s in c.net_connections())]
    listener.kill()
    search_count = route.count_searches()
    assert route.start_dcmtk("storescu", late_path).wait() == 0
    assert route.get_row(current.series_uid)["instance_count"] == len(paths) + 1

    with route.run_pacs() as pacs:
        route.wait_for_row(
            current.series_uid, delivery={"status": "sent", "detail": "Sent to the PACS."}
        )
        series = httpx2.get(f"{pacs.dicomweb_url}/studies/{current.study_uid}/series").json()
    delivered = sorted(
        (each["00080060"]["Value"][0], each["00201209"]["Value"][0]) for each in series
    )
    assert delivered == [("DOC", 1), ("OT", 1), ("SEG", 1), ("SR", 1), ("SR", 1)]
    wait_until(lambda: route.count_searches() > search_count, SEARCH_TIMEOUT_SECONDS)
    read = reader.fetch_read().json()
    for key in ("status", "revision", "nodules", "exam", "candidates"):
        assert read[key] == signed[key]
    assert route.get_row(current.series_uid)["warning"]
    assert not any("PHANTOM" in path.read_text() for path in tmp_path.glob("srrl-*.log"))
