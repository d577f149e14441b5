"""The DICOM options of `srrl serve`."""

import argparse
import shlex
import socket

import pytest

from srrl_app.cli import serve
from srrl_app.errors import SrrlError
from srrl_app.receiver.settings import DicomSettings
from srrl_app.server import runner
from srrl_app.server.listener_process import ListenerProcess
from tests.server.client_helpers import TOKEN


@pytest.fixture
def parse_settings(monkeypatch):
    def parse_options(options):
        serve.add_arguments(parser := argparse.ArgumentParser())
        captured = []
        monkeypatch.setattr(runner, "run_server", captured.append)
        serve.run(parser.parse_args(shlex.split(options)))
        return captured[0].dicom

    return parse_options


def test_receiver_is_off_by_default_and_ignores_http_host(parse_settings):
    assert parse_settings("").port is None
    settings = parse_settings(f"--host 0.0.0.0 --token {TOKEN} --dicom-port 11112")
    assert (settings.host, settings.ae_title) == ("127.0.0.1", "SRRL")
    assert settings.allows_sender("127.0.0.1") and not settings.allows_sender("192.0.2.7")
    settings = parse_settings("--dicom-port 1 --dicom-host 0.0.0.0 --dicom-allow CT@1@192.0.2.7")
    assert settings.allows_sender("192.0.2.7", "CT@1")
    assert not settings.allows_sender("192.0.2.8", "CT@1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--dicom-port 104 --dicom-host 0.0.0.0", "needs a list of allowed senders"),
        ("--dicom-port 104 --dicom-host ''", "needs a list of allowed senders"),
        ("--dicom-port 104 --dicom-allow CT1", "Give a sender's IP address"),
        ("--dicom-port 104 --dicom-allow CT1@0.0.0.0/0", "Give a sender's IP address"),
        ("--dicom-port 104 --ae-title A_TITLE_OF_17_CHR", "1 to 16 ASCII"),
        ("--dicom-port 104 --dicom-tls-ca ca.pem", "require --dicom-tls-cert"),
        ("--dicom-port 104 --dicom-quota-gb nan", "positive number"),
        ("--dicom-port 104 --dicom-retention-days 0", "positive number"),
        ("--dicom-port 8000", "must differ from --port"),
        ("--dicom-port 70000", "from 0 to 65535"),
        ("--dicom-allow 192.0.2.7", "require --dicom-port"),
        ("--pacs 192.0.2.9:104", "Give TITLE@HOST:PORT"),
    ],
)
def test_invalid_options_are_refused(parse_settings, options, message):
    with pytest.raises(SrrlError, match=message):
        parse_settings(options)


def test_listener_needs_its_own_port_and_data_directory(store, tmp_path):
    with pytest.raises(SrrlError, match="Cannot use --dicom-tls-cert"):
        ListenerProcess(DicomSettings(port=0, tls_cert=tmp_path / "absent.pem"), store)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        settings = DicomSettings(port=taken.getsockname()[1])
        with pytest.raises(SrrlError, match="Choose another --dicom-port"):
            ListenerProcess(settings, store)
    listener = ListenerProcess(DicomSettings(port=0), store)
    with pytest.raises(SrrlError, match="another server receives into it"):
        ListenerProcess(DicomSettings(port=0), store)
    listener.stop()
