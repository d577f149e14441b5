"""The stock Slicer plugin's HTTP client, against `srrl serve`."""

from pathlib import Path

import httpx2
import numpy as np
import pytest
import SimpleITK

from tests.server.client_helpers import TOKEN
from tests.system.stock_support import check_clicks, check_detector, check_scores


def test_stock_client_logs_in_scores_and_submits_label(
    stock, start_server, image, volume, clicks, expected, tmp_path
):
    server = start_server("--labels", tmp_path / "labels", env={"SRRL_TOKEN": TOKEN})
    access_token = None

    def create_client():
        """The plugin creates a new client for each call."""
        client = stock.MONAILabelClient(server.url, str(tmp_path), "user-xyz")
        client.update_auth(access_token)
        return client

    assert create_client().auth_enabled()
    assert not create_client().auth_valid_token()
    with pytest.raises(stock.MONAILabelClientException, match="bad_login"):
        create_client().auth_token("user-xyz", "wrong")
    access_token = create_client().auth_token("user-xyz", TOKEN)
    assert create_client().auth_valid_token()
    assert create_client().train_status(check_if_running=True) is False

    session_id = create_client().create_session(str(volume))["session_id"]
    assert create_client().get_session(session_id)
    check_clicks(create_client(), clicks, expected, "Doe^Jane", session_id=session_id)
    with pytest.raises(stock.MONAILabelClientException, match="outside_scan"):
        create_client().infer(
            "srrl", "Doe^Jane", {"foreground": [[9, 9, 999]]}, session_id=session_id
        )
    create_client().remove_session(session_id)
    assert not create_client().get_session(session_id)

    check_detector(create_client, image, tmp_path)

    create_client().upload_image(str(volume), "Doe^Jane")
    mask, response = create_client().infer("srrl", "Doe^Jane", clicks | {"result": "outline"})
    check_scores(response, expected)
    label_id = create_client().save_label("Doe^Jane", mask, params={"label_info": []})["label"]
    assert (tmp_path / "labels" / label_id / "label.nrrd").read_bytes() == Path(mask).read_bytes()
    assert "Doe" not in server.log


def test_stock_client_next_sample_downloads_archive_series(
    stock, start_server, orthanc, image, clicks, expected, tmp_path
):
    server = start_server("--studies", orthanc.dicomweb_url)
    client = stock.MONAILabelClient(server.url, str(tmp_path), "user-xyz")
    sample = client.next_sample("random", {})
    assert list(client.datastore()["objects"]) == [sample["id"]]
    download = httpx2.get(f"{server.url}/datastore/image?image={sample['id']}", timeout=120)
    (tmp_path / sample["name"]).write_bytes(download.content)
    loaded = SimpleITK.ReadImage(tmp_path / sample["name"])
    assert loaded.GetOrigin() == pytest.approx(image.GetOrigin(), abs=1e-3)
    assert np.array_equal(*map(SimpleITK.GetArrayViewFromImage, (loaded, image)))
    check_clicks(client, clicks, expected, sample["id"])
