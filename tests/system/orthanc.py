"""A real Orthanc that serves only clients on loopback."""

import json
import shutil
from contextlib import contextmanager
from dataclasses import dataclass

import httpx2
import pydicom.misc

from tests.server.processes import find_free_port, run_server_process

DICOMWEB_PLUGIN = "/usr/share/orthanc/plugins/libOrthancDicomWeb.so"


@dataclass
class Orthanc:
    url: str
    auth: tuple[str, str] | None

    @property
    def dicomweb_url(self):
        return f"{self.url}/dicom-web"

    def load(self, directory):
        """Store every DICOM file under `directory`."""
        with httpx2.Client(auth=self.auth, timeout=60) as client:
            for path in sorted(directory.rglob("*")):
                if path.is_file() and pydicom.misc.is_dicom(path):
                    response = client.post(f"{self.url}/instances", content=path.read_bytes())
                    response.raise_for_status()


@contextmanager
def run_orthanc(directory, auth=None, dicom_port=None, srrl_dicom_port=None):
    """Run the archive stored in `directory`. `auth` is the required (user, password).

    With `dicom_port`, it is the PACS ORTHANC, whose only peer is SRRL on `srrl_dicom_port`.
    """
    port = find_free_port()
    config = directory / "orthanc.json"
    settings = {
        "HttpPort": port,
        "RemoteAccessAllowed": False,
        "DicomServerEnabled": False,
        "StorageDirectory": str(directory / "storage"),
        "IndexDirectory": str(directory / "storage"),
        "SyncStorageArea": False,
        "AuthenticationEnabled": auth is not None,
        "RegisteredUsers": dict([auth] if auth else []),
        "Plugins": [DICOMWEB_PLUGIN],
        "DicomWeb": {"Enable": True, "Root": "/dicom-web/"},
    }
    if dicom_port:
        settings |= {
            "DicomServerEnabled": True,
            "DicomPort": dicom_port,
            "DicomAet": "ORTHANC",
            "DicomCheckCalledAet": True,
            "DicomCheckModalityHost": True,
            "DicomAlwaysAllowEcho": False,
            "DicomAlwaysAllowStore": False,
            "DicomModalities": {"srrl": ["SRRL", "127.0.0.1", srrl_dicom_port]},
        }
    config.write_text(json.dumps(settings))
    executable = shutil.which("Orthanc") or "/usr/sbin/Orthanc"
    with run_server_process([executable, config], port, directory / "orthanc.log") as server:
        yield Orthanc(server.url, auth)
