import hashlib
import io
import tarfile

import pytest

from srrl_app.cli.main import main
from srrl_app.server.viewer import installation
from tests.scan.interfaces import expect_error

BUILD = {
    "package/LICENSE": "the licence",
    "package/dist/index.html": "the stock page",
    "package/dist/app-config.js": "a public demo archive",
    "package/dist/app.bundle.1.js": "the stock code",
    "package/dist/assets/icon.png": "an icon",
    "package/dist/ort/large.wasm": "never used",
}


@pytest.fixture(autouse=True)
def viewer_directory(tmp_path, monkeypatch):
    monkeypatch.setenv(installation.DIRECTORY_VARIABLE, str(tmp_path / "viewer"))
    return tmp_path / "viewer"


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A stub package with a patched checksum. The system tests use the real one."""
    path = tmp_path / "ohif.tgz"
    with tarfile.open(path, "w:gz") as archive:
        for name, text in BUILD.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    monkeypatch.setattr(
        installation, "PACKAGE_SHA256", hashlib.sha256(path.read_bytes()).hexdigest()
    )
    return path


def install_package(package):
    return main(["install-viewer", "--from", str(package)])


def test_server_serves_viewer_installed_after_start(client, package):
    assert "srrl install-viewer" in client.get("/").text
    assert client.get("/info/").status_code == 200
    assert client.get("/favicon.ico").status_code == 404

    assert install_package(package) == 0
    for path in ("/", "/?studies", "/nodules?StudyInstanceUIDs=1.2"):
        page = client.get(path)
        assert "mountWorklist" in page.text if path == "/" else page.text == "the stock page"
        assert page.headers["content-security-policy"].startswith(
            "default-src 'self' blob: data: '"
        )
    assert client.get("/app.bundle.1.js").text == "the stock code"
    assert client.get("/assets/icon.png").text == "an icon"
    assert "/proxy/dicom/qido" in client.get("/app-config.js").text
    assert "javascript" in client.get("/extension/panel/panel.js").headers["content-type"]
    assert not (installation.get_build_directory() / "ort").exists()


def test_install_viewer_repeated_leaves_one_build(package, viewer_directory):
    assert install_package(package) == install_package(package) == main(["install-viewer"]) == 0
    assert list(viewer_directory.iterdir()) == [installation.get_build_directory()]


def test_install_viewer_sets_current_mtime(package):
    """The ETag of a static file is derived from its mtime and size."""
    install_package(package)
    mtime = (installation.get_build_directory() / "index.html").stat().st_mtime
    assert mtime == pytest.approx(package.stat().st_mtime, abs=600)


def test_install_viewer_restores_missing_files(package):
    install_package(package)
    (installation.get_build_directory() / "index.html").unlink()
    assert install_package(package) == 0
    assert installation.is_installed()


def test_install_viewer_rejects_wrong_checksum(package, viewer_directory):
    package.write_bytes(package.read_bytes() + b"\0")
    with expect_error("wrong_viewer_package"):
        installation.install_from_file(package)
    assert not viewer_directory.exists()


def test_install_viewer_without_npm_suggests_from_option(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["install-viewer"]) == 2
    assert "--from FILE" in capsys.readouterr().err


def test_static_routes_reject_path_traversal(client, package):
    install_package(package)
    for path in (
        "/assets/%2e%2e/%2e%2e/%2e%2e/ohif.tgz",
        "/extension/%2e%2e/%2e%2e/pyproject.toml",
    ):
        assert client.get(path).status_code == 404


def test_static_routes_do_not_match_api_paths(client, package):
    install_package(package)
    assert client.get("/infer/srrl").status_code == 405
    assert client.get("/nothing").status_code == 404


def test_viewer_routes_require_token(serve, studies, package):
    install_package(package)
    token = "a-long-token-for-this-test"
    client = serve(studies=studies, token=token)
    for path in ("/", "/extension/mode.js", "/app.bundle.1.js", "/proxy/dicom/qido/studies"):
        assert client.get(path).status_code == 401
        assert client.get(path, headers={"Authorization": f"Bearer {token}"}).status_code == 200


def test_stock_viewer_without_build_raises_bad_stock_ohif(serve, tmp_path):
    with expect_error("bad_stock_ohif"):
        serve(stock_ohif=tmp_path)
