"""The SRRL app in the stock MONAI Label server."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import httpx2
import numpy as np
import pytest
import SimpleITK

from srrl_app.cli.main import main
from tests.scan.builders import NODULE, SERIES_UID, create_dicom_slices, write_dicom
from tests.server.client_helpers import (
    CLICK,
    compute_mask_centre_lps,
    get_single_nodule,
    post_inference,
    read_nrrd,
)
from tests.server.processes import find_free_port, run_server_process
from tests.server.rescans import create_rescanned_volume
from tests.system.orthanc import run_orthanc
from tests.system.stock_support import NODULES, check_clicks, check_detector, check_scores

APP_DIRECTORY = Path(__file__).parents[2] / "apps" / "srrl"


@pytest.fixture(scope="module")
def stock_server(system_cache, tmp_path_factory):
    """`stock_server(studies)` runs the documented command on a copy of the app."""
    bin_directory = system_cache / "monailabel-server" / "bin"
    assert bin_directory.is_dir(), "run tests/system/setup/monailabel-server.sh"

    def start_stock_server(studies):
        directory, port = tmp_path_factory.mktemp("stock"), find_free_port()
        app = shutil.copytree(APP_DIRECTORY, directory / "app")
        command = [bin_directory / "monailabel", "start_server", "--app", app, "--studies", studies]
        command += ["--host", "127.0.0.1", "--port", port]
        env = {"MONAILABEL_PYEXE": bin_directory / "python", "HOME": directory, "TMPDIR": directory}
        return run_server_process(command, port, directory / "log", env)

    return start_stock_server


def test_stock_server_with_directory_scores_sessions_ids_and_uploads(
    stock, stock_server, lidc_header, series_directory, image, volume, clicks, expected, tmp_path
):
    studies = shutil.copytree(series_directory, tmp_path / "studies" / "series").parent
    shutil.copy(volume, studies)
    left_handed = image[:, :, ::-1]
    assert np.linalg.det(np.reshape(left_handed.GetDirection(), (3, 3))) < 0
    SimpleITK.WriteImage(left_handed, studies / "reversed.nii")
    with stock_server(studies) as server:
        client = stock.MONAILabelClient(server.url, str(tmp_path), "user-xyz")
        session_id = client.create_session(str(volume))["session_id"]
        check_clicks(client, clicks, expected, "Doe", session_id=session_id)
        check_clicks(client, clicks, expected, "chest")
        check_clicks(client, clicks, expected, lidc_header.SeriesInstanceUID)
        check_detector(lambda: client, image, tmp_path)
        # The stock server returns only the message, with no error code.
        for image_id, pattern in (("reversed", "left-handed"), ("undefined", "Unknown image")):
            with pytest.raises(stock.MONAILabelClientException, match=f"Status: 4.*{pattern}"):
                client.infer("srrl", image_id, dict(clicks))
        rest_client = httpx2.Client(base_url=server.url, timeout=120)
        uploaded = post_inference(
            rest_client, {"points_lps": NODULES, "age": None}, files={"file": volume}
        )
        check_scores(uploaded.json(), expected)


def test_stock_server_with_archive_matches_cli_and_reports_outage(
    stock, stock_server, series_directory, lidc_header, clicks, tmp_path, capsys
):
    points = [f"--at={x},{y},{z}" for x, y, z in NODULES]
    assert main(["score", str(series_directory), *points, "--json"]) == 0
    cli_nodules = json.loads(capsys.readouterr().out)["nodules"]
    earlier = {"StudyDate": "20240102", "StudyInstanceUID": "1.2.1", "SeriesInstanceUID": "1.2.2"}

    with ExitStack() as archive_stack:
        archive = archive_stack.enter_context(run_orthanc(tmp_path))
        archive.load(series_directory)
        with stock_server(archive.dicomweb_url) as server:
            uid, client = (
                lidc_header.SeriesInstanceUID,
                httpx2.Client(base_url=server.url, timeout=300),
            )
            response = post_inference(client, {"points_lps": NODULES}, image=uid)
            assert response.json()["nodules"] == cli_nodules
            plugin = stock.MONAILabelClient(server.url, str(tmp_path), "user-xyz")
            _, plugin_response = plugin.infer("srrl", uid, dict(clicks))
            assert [n["score"] for n in plugin_response["nodules"]] == [
                n["score"] for n in cli_nodules
            ]

            ohif_params = {"foreground": clicks["foreground"][1:], "result_compress": False}
            mask = post_inference(client, ohif_params, image=uid, output="image").content
            assert read_nrrd(mask)[0].shape == (140, 512, 512)
            assert compute_mask_centre_lps(mask) == pytest.approx(
                cli_nodules[1]["centre_lps"], abs=1.0
            )
            for image_id in ("undefined", "1.9"):
                assert post_inference(client, image=image_id).status_code == 404

            archive.load(write_dicom(tmp_path / "now"))
            archive.load(
                write_dicom(
                    tmp_path / "earlier", create_dicom_slices(create_rescanned_volume(), **earlier)
                )
            )
            params = CLICK | {"prior_scan": "1.2.2", "prior_point_lps": NODULE}
            nodule = get_single_nodule(post_inference(client, params, image=SERIES_UID))
            assert (nodule["change"], nodule["days_since_prior"]) == ("stable", 366)
            temporary_directory = server.log_path.parent
            assert not list(temporary_directory.glob("*.nii.gz"))

            archive_stack.close()
            response = post_inference(client, image="1.2.3")
            assert response.status_code == 424
            assert "Cannot connect" in response.json()["detail"]
