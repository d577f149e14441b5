"""An archive whose certificate comes from a private certificate authority."""

import shutil
import ssl
import subprocess

import pytest

from srrl_app.errors import SrrlError
from srrl_app.repository.dicomweb.archive import DicomWebRepository
from tests.repository.mock_archive import run_mock_archive
from tests.scan.builders import SERIES_UID, create_dicom_slices

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="requires openssl")


def create_certificate(directory, name, options=""):
    """With openssl's defaults, an authority has no keyUsage extension."""
    command = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    command += f" -subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)


@pytest.fixture
def list_series(tmp_path, monkeypatch):
    def list_series_ids(trusted_authority, certificate_address):
        create_certificate(tmp_path, "issuer")
        create_certificate(tmp_path, "other")
        options = "-CA issuer.pem -CAkey issuer.key -addext basicConstraints=CA:FALSE"
        options += f" -addext subjectAltName=IP:{certificate_address}"
        create_certificate(tmp_path, "archive", options)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tmp_path / "archive.pem", tmp_path / "archive.key")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / f"{trusted_authority}.pem"))
        with run_mock_archive(create_dicom_slices(), context) as archive:
            return [entry.id for entry in DicomWebRepository(archive.url).list_entries()]

    return list_series_ids


def test_archive_accepts_certificate_from_trusted_authority(list_series):
    assert list_series("issuer", "127.0.0.1") == [SERIES_UID]


@pytest.mark.parametrize(
    ("authority", "address"), [("other", "127.0.0.1"), ("issuer", "127.0.0.2")]
)
def test_archive_rejects_other_authority_or_address(list_series, authority, address):
    with pytest.raises(SrrlError) as raised:
        list_series(authority, address)
    assert (raised.value.code, raised.value.fields) == ("archive_unreachable", {"cause": "tls"})
