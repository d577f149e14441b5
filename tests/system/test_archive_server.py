"""`srrl serve --studies URL` with a real Orthanc that requires a password."""

import httpx2
import pytest

from tests.repository.mock_archive import reserve_unreachable_url
from tests.scan.builders import NODULE, SERIES_UID, create_dicom_slices, write_dicom
from tests.server.client_helpers import CLICK, get_error, get_single_nodule, post_inference
from tests.server.rescans import create_rescanned_volume

CREDENTIALS = ("reader", "archive-password")


@pytest.fixture(scope="module")
def archive(start_orthanc):
    return start_orthanc(CREDENTIALS)


def start_archive_server(start_server, url, password):
    env = {"SRRL_ARCHIVE_USER": CREDENTIALS[0], "SRRL_ARCHIVE_PASSWORD": password}
    server = start_server("--studies", url, env=env)
    return server, httpx2.Client(base_url=server.url, timeout=120)


def test_server_scores_compares_and_exports_arriving_series(start_server, archive, tmp_path):
    server, client = start_archive_server(start_server, archive.dicomweb_url, CREDENTIALS[1])
    assert get_error(post_inference(client, image=SERIES_UID)) == (404, "unknown_image")
    archive.load(write_dicom(tmp_path / "now", create_dicom_slices()[:10]))
    assert get_error(post_inference(client, image=SERIES_UID)) == (422, "outside_scan")
    archive.load(write_dicom(tmp_path / "now"))
    assert client.post(f"/studies/{SERIES_UID}/prepare").json() == {"shape_ijk": [64, 80, 40]}
    assert get_single_nodule(post_inference(client, image=SERIES_UID))["status"] == "scored"

    earlier = {"StudyDate": "20240102", "StudyInstanceUID": "1.2.1", "SeriesInstanceUID": "1.2.2"}
    archive.load(
        write_dicom(tmp_path / "earlier", create_dicom_slices(create_rescanned_volume(), **earlier))
    )
    [prior] = client.get(f"/studies/{SERIES_UID}/priors").json()
    params = CLICK | {"prior_scan": prior["image"], "prior_point_lps": NODULE}
    exported = post_inference(client, params, route="export", image=SERIES_UID)
    assert (get_single_nodule(exported)["days_since_prior"], prior["image"]) == (366, "1.2.2")
    listing = httpx2.get(f"{archive.dicomweb_url}/series", auth=CREDENTIALS).text
    assert [item["series_uid"] in listing for item in exported.json()["stored"]] == [True] * 3
    assert not [secret for secret in ("PHANTOM", "1.2.826", CREDENTIALS[1]) if secret in server.log]


def test_server_reports_archive_errors_and_still_scores_measurements(start_server, archive):
    with reserve_unreachable_url() as unreachable_url:
        for url, password, code in (
            (archive.dicomweb_url, "wrong", "archive_login"),
            (unreachable_url, CREDENTIALS[1], "archive_unreachable"),
        ):
            _, client = start_archive_server(start_server, url, password)
            assert get_error(post_inference(client, image=SERIES_UID)) == (424, code)
            nodule = get_single_nodule(post_inference(client, {"long_axis_mm": 9}))
            assert nodule["status"] == "scored"
