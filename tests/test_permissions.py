"""A path under a directory without search permission is not reported as missing."""

import os

import pytest

from srrl_app.model.bundle import load_bundle
from srrl_app.repository.scan_cache import ScanCache
from srrl_app.scan.opening import open_scan
from srrl_app.server.settings import Settings
from srrl_app.server.studies import Studies

NOBODY_USER_ID = 65534


def open_studies(path):
    return Studies(Settings(studies=path), ScanCache())


@pytest.mark.parametrize("open_path", [open_scan, load_bundle, open_studies])
def test_inaccessible_path_raises_permission_error(open_path, tmp_path):
    directory = tmp_path / "restricted"
    directory.mkdir(mode=0)
    user_id = os.geteuid()
    os.seteuid(user_id or NOBODY_USER_ID)  # root ignores permissions
    try:
        with pytest.raises(PermissionError):
            open_path(directory / "input")
    finally:
        os.seteuid(user_id)
        directory.chmod(0o700)
