"""The automatic choice of a prior."""

import pytest

from srrl_app.receiver.instances import InstanceRefusedError
from srrl_app.server.worklist import searcher
from tests.scan.builders import write_dicom
from tests.worklist.helpers import (
    NODULE_SLICE_COUNT,
    create_series,
    fetch_prior_id,
    fetch_rows,
    get_id,
    save_read,
    wait_for_empty_queue,
)

pytestmark = pytest.mark.usefixtures("in_process_worker")


def test_prior_is_the_nearest_usable_series_of_the_same_patient(serve, receive, tmp_path):
    identity = {"PatientBirthDate": "19600101", "PatientSex": "F"}
    signed = create_series(year=2019, PatientName="Phantom^Small^Middle")
    series = [
        signed,
        create_series(year=2018),
        create_series(year=2019, slice_count=6),
        create_series("partial", 2020),
        create_series(year=2021, PatientBirthDate="19700101"),
        create_series(year=2021, PatientSex="M"),
        create_series(year=2022, PatientName="OTHER^Person"),
        create_series("raises", 2021),
        create_series("head", 2023),
        create_series(year=2023, ImageType=["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MIP"]),
        create_series(year=2024, PatientID="OTHER"),
        create_series(year=2025),
        create_series(year=2026),
    ]
    for slices in series:
        write_dicom(tmp_path / "studies" / get_id(slices), slices)
    client = serve(studies=tmp_path / "studies")
    body = {"revision": 0, "params": {}, "signed_by": "A. Lee"}
    client.put(f"/reads/{get_id(signed)}", json=body).raise_for_status()
    receive(create_series(year=2024), transfer="open")
    current = receive(create_series(**identity))
    receive(create_series(year=2024, PatientID="Anonymous"))
    anonymous = receive(create_series(PatientID="Anonymous"))

    rows = wait_for_empty_queue(client)
    assert fetch_prior_id(client, anonymous) is None and "placeholder" in rows[anonymous]["warning"]
    row = rows[current]
    assert (row["status"], fetch_prior_id(client, current)) == ("ready", get_id(signed))
    assert "scan of 2022-01-02" in row["warning"] and "name differs" in row["warning"]


def test_late_prior_is_compared_only_with_an_unread_series(serve, receive):
    client = serve()
    current = receive(create_series("nodule", slice_count=NODULE_SLICE_COUNT))
    read = receive(create_series())
    wait_for_empty_queue(client)
    assert fetch_prior_id(client, current) is None
    draft = save_read(client, read)

    prior_slices = create_series(year=2024, slice_count=NODULE_SLICE_COUNT)
    prior = receive(prior_slices)
    assert wait_for_empty_queue(client)[current]["status"] == "ready"
    searched = client.get(f"/reads/{current}").json()
    assert searched["params"]["prior_scan"] == prior
    assert [(c["is_new"], c["change"]) for c in searched["candidates"]] == [(False, "stable")]
    assert client.get(f"/reads/{read}").json()["params"] == draft["params"]
    assert fetch_prior_id(client, read) is None

    older = receive(create_series(year=2020))
    assert fetch_rows(client)[current]["status"] == "ready"
    wait_for_empty_queue(client)

    client.delete(f"/reads/{read}").raise_for_status()
    assert wait_for_empty_queue(client)[read]["status"] == "ready"
    assert fetch_prior_id(client, read) == prior

    client.delete(f"/received/{current}").raise_for_status()
    prior_slices[0].PatientID = "CORRECTED"
    with pytest.raises(InstanceRefusedError):
        receive(prior_slices[:1])
    rows = wait_for_empty_queue(client)
    assert "sent again with another patient" in rows[prior]["warning"]
    assert "Not compared with the scan of 2024-01-02" in rows[read]["warning"]
    assert fetch_prior_id(client, read) == older

    for series_id in (prior, older):
        client.delete(f"/received/{series_id}").raise_for_status()
    wait_for_empty_queue(client)
    assert fetch_prior_id(client, read) is None


def test_failed_comparison_does_not_fail_the_series(serve, receive, monkeypatch):
    search_series = searcher.search_series

    def fail_with_prior(store, scorer, series, prior):
        if prior:
            raise MemoryError
        search_series(store, scorer, series, prior)

    monkeypatch.setattr(searcher, "search_series", fail_with_prior)
    receive(create_series(year=2024))
    current, client = receive(create_series()), serve()
    row = wait_for_empty_queue(client)[current]
    assert (row["status"], fetch_prior_id(client, current)) == ("ready", None)
    assert "comparison failed" in row["warning"]
