"""Durability, concurrency and privacy of the database."""

import resource
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2
import pytest

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.reads.database import FILE_NAME
from srrl_app.reads.store import ReadStore
from tests.reads.helpers import Reader
from tests.scan.builders import NODULE, SERIES_UID
from tests.server.client_helpers import get_error
from tests.server.processes import run_srrl_server, wait_until


def test_confirmed_save_survives_a_full_disk_and_sigkill(studies, tmp_path, serve):
    options = "--studies", studies, "--data-dir", tmp_path / "data"
    with (
        run_srrl_server(tmp_path, *options) as server,
        httpx2.Client(base_url=server.url, timeout=60) as client,
    ):
        reader, pid = Reader(client, SERIES_UID), server.process.pid
        saved = reader.mark_points(NODULE)
        unlimited = resource.prlimit(pid, resource.RLIMIT_FSIZE)
        # The first limit fails the journal. The second fails the database, after a partial write.
        for max_bytes in (100, (tmp_path / "data" / FILE_NAME).stat().st_size + 8192):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (max_bytes, unlimited[1]))
            padding = {"padding": [hash(str(n)) for n in range(5000)]}
            assert get_error(reader.try_save_read(reader.params | padding)) == (
                507,
                "read_not_saved",
            )
            assert reader.fetch_read().json() == saved
        resource.prlimit(pid, resource.RLIMIT_FSIZE, unlimited)

        def save_until_killed():
            with pytest.raises(httpx2.TransportError):
                while True:
                    reader.save_read(comment=f"after revision {reader.read['revision']}")

        with ThreadPoolExecutor() as pool:
            saving = pool.submit(save_until_killed)
            wait_until(lambda: reader.read["revision"] > 5 or saving.done())
            server.process.kill()
            saving.result()
    reopened = Reader(serve(studies=studies), SERIES_UID).fetch_read().json()
    assert reopened["revision"] - reader.read["revision"] in (0, 1)
    assert reopened["comment"] == f"after revision {reopened['revision'] - 1}"
    assert reopened["nodules"] == saved["nodules"]


@pytest.mark.parametrize("revision", [0, 1])
def test_only_one_of_simultaneous_saves_succeeds(serve, studies, revision):
    clients = [serve(studies=studies), serve(studies=studies)]  # two servers on one database
    if revision:
        Reader(clients[0], SERIES_UID).save_read()

    def save_comment(index):
        body = {"revision": revision, "params": {"points_lps": [NODULE]}, "comment": str(index)}
        return clients[index % 2].put(f"/reads/{SERIES_UID}", json=body).status_code

    with ThreadPoolExecutor(6) as pool:
        statuses = list(pool.map(save_comment, range(6)))
    assert sorted(statuses) == [200, *[409] * 5]
    assert Reader(clients[1], SERIES_UID).fetch_read().json()["comment"] == str(statuses.index(200))


def test_retry_is_saved_once_and_a_recreated_read_is_not_overwritten(serve, studies):
    reader = Reader(serve(studies=studies), SERIES_UID)
    body = {"revision": 0, "params": {"points_lps": [NODULE]}, "request_id": "first"}
    with ThreadPoolExecutor() as pool:  # the retries overlap the first attempt
        saved, *retries = pool.map(
            lambda _: reader.client.put(reader.url, json=body).json(), range(3)
        )
    assert retries == [saved, saved]
    assert reader.save_read(**body) == saved
    assert get_error(reader.try_save_read(revision=0, request_id="second")) == (
        409,
        "stale_revision",
    )
    reader.client.delete(reader.url)
    Reader(reader.client, SERIES_UID).mark_points(NODULE)
    assert get_error(reader.try_save_read(uid=saved["uid"])) == (409, "stale_revision")


def test_default_directory_is_private_and_deletion_leaves_no_trace(
    serve, studies, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    directory = tmp_path / "home" / "srrl"
    (directory / "labels").mkdir(parents=True)
    reader = Reader(serve(studies=studies, data_directory=None), SERIES_UID)
    assert not (directory / FILE_NAME).exists()
    reader.mark_points(NODULE)
    path = directory / FILE_NAME
    assert [stat.S_IMODE(each.stat().st_mode) for each in (directory, path)] == [0o700, 0o600]
    zstd_magic, traces = b"\x28\xb5\x2f\xfd", [b"PHANTOM", SERIES_UID.encode()]
    assert all(trace in path.read_bytes() for trace in (zstd_magic, *traces))
    reader.client.delete(reader.url)
    assert not any(trace in path.read_bytes() for trace in (zstd_magic, *traces))
    assert {each.name for each in directory.iterdir()} == {"labels", FILE_NAME}


def test_unusable_database_is_refused_at_start_and_left_unchanged(tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as connection:
        connection.execute("PRAGMA user_version = 99")
    (tmp_path / "text").mkdir()
    (tmp_path / "text" / FILE_NAME).write_text("not a database " * 100)
    for directory, code in (
        (tmp_path, ErrorCode.NEWER_DATABASE),
        (tmp_path / "text", ErrorCode.BAD_DATA_DIRECTORY),
    ):
        content = (directory / FILE_NAME).read_bytes()
        with pytest.raises(SrrlError) as raised:
            ReadStore(directory)
        assert (raised.value.code, (directory / FILE_NAME).read_bytes()) == (code, content)
