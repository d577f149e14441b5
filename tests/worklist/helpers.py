"""Build series, put them in the receiver's store, and query the worklist."""

import io
import itertools

from srrl_app.receiver.instances import parse_instance
from srrl_app.receiver.storage import InstanceStore
from tests.scan.builders import Volume, create_clean_volume, create_dicom_slices
from tests.server.processes import wait_until
from tests.server.rescans import add_noise

NODULE_SLICE_COUNT = 26  # the nodule is on slices 14 to 22
_series_numbers = itertools.count(1)


def create_series(description="empty", year=2025, slice_count=5, **tags):
    """Return the slices of a new series of the small phantom, with its own noise."""
    number, volume = next(_series_numbers), create_clean_volume()
    tags = {
        "SeriesDescription": description,
        "StudyDate": f"{year}0102",
        "StudyInstanceUID": f"1.2.3.1.{number}",
        "SeriesInstanceUID": f"1.2.3.2.{number}",
    } | tags
    hu = add_noise(volume.hu[:slice_count], seed=number)
    return create_dicom_slices(Volume(hu, volume.affine), **tags)


def get_id(slices):
    return str(slices[0].SeriesInstanceUID)


def receive_slices(data_directory, slices, transfer="released"):
    """Store `slices` as an association would, and return their series UID."""
    store = InstanceStore(data_directory)
    if not store.directory.exists():
        store.recover_transfers()
    for dataset in slices:
        file = io.BytesIO()
        dataset.save_as(file, enforce_file_format=True)
        store.store_instance(parse_instance(file.getvalue()), file.getvalue())
    if transfer != "open":
        store.end_transfers([get_id(slices)], is_interrupted=transfer == "interrupted")
    return get_id(slices)


def fetch_worklist(client, **query):
    return client.get("/worklist/", params=query).raise_for_status().json()


def fetch_rows(client):
    """Return the rows of all three lists by id, each with the name of its list as `section`."""
    page = fetch_worklist(client)
    names = "series", "skipped", "unqueued"
    return {row["id"]: row | {"section": name} for name in names for row in page[name]}


def wait_for_empty_queue(client):
    def is_queue_empty():
        return all(row["status"] != "queued" for row in fetch_rows(client).values())

    wait_until(is_queue_empty, 300, interval_seconds=0.4)
    return fetch_rows(client)


def fetch_prior_id(client, series_id):
    prior = client.get(f"/reads/{series_id}").raise_for_status().json()["search"]["prior"]
    return prior and prior["id"]


def save_read(client, series_id, **keys):
    """Reject every candidate."""
    read = client.get(f"/reads/{series_id}").raise_for_status().json()
    decisions = {candidate["id"]: "reject" for candidate in read["candidates"]}
    body = {"revision": read["revision"], "params": read["params"], "decisions": decisions}
    response = client.put(f"/reads/{series_id}", json=body | keys)
    assert response.status_code == 200, response.text
    return response.json()
