"""A client that edits a read as a viewer does, and variants of the small phantom."""

import copy

from tests.scan.builders import SERIES_UID, create_clean_volume, write_nrrd
from tests.server.client_helpers import put_session

TAGS = {
    "SeriesInstanceUID": SERIES_UID,
    "PatientID": "PHANTOM-SMALL",
    "PatientName": "PHANTOM^Small",
    "StudyDate": "20250102",
}


class Reader:
    def __init__(self, client, image_id):
        self.client, self.url = client, f"/reads/{image_id}"
        self.read = {"revision": 0, "params": {"points_lps": [], "nodules": []}}

    @property
    def params(self):
        return copy.deepcopy(self.read["params"])

    @property
    def numbers(self):
        """Each nodule's number, by the index of its mark."""
        return {nodule["index"]: nodule["number"] for nodule in self.read["exam"]["nodules"]}

    @property
    def open_kinds(self):
        return [item["kind"] for item in self.read["exam"]["open_items"]]

    def try_save_read(self, params=None, **keys):
        params = self.params if params is None else params
        body = {"revision": self.read["revision"], "params": params, **keys}
        response = self.client.put(self.url, json=body)
        if response.status_code == 200:
            self.read = response.json()
        return response

    def save_read(self, params=None, **keys):
        response = self.try_save_read(params, **keys)
        assert response.status_code == 200, response.text
        return self.read

    def mark_points(self, *points, **shared):
        return self.save_read({"points_lps": points, **shared})

    def edit_mark(self, index, **values):
        """Return the params with `values` set on one mark."""
        params = self.params
        params["nodules"][index] |= values
        return params

    def omit_mark(self, index):
        params = self.params
        del params["points_lps"][index], params["nodules"][index]
        return params

    def open_read(self):
        response = self.fetch_read()
        assert response.status_code == 200, response.text
        self.read = response.json()
        return self.read

    def search_series(self):
        response = self.client.post(f"{self.url}/search")
        assert response.status_code == 200, response.text
        self.read = response.json()
        return self.read

    def find_candidate(self, point):
        [candidate] = [c for c in self.read["candidates"] if c["point_lps"] == list(point)]
        return candidate

    def decide_candidate(self, point, decision, **keys):
        decisions = self.read["decisions"] | {self.find_candidate(point)["id"]: decision}
        return self.save_read(decisions=decisions, **keys)

    def fetch_read(self, **query):
        return self.client.get(self.url, params=query)


def list_points(series):
    return [nodule.point_lps_mm for nodule in series.nodules]


def change_one_voxel():
    volume = create_clean_volume()
    hu = volume.hu.copy()
    hu[1, 2, 3] += 1
    return volume.replace_values(hu)


def upload_volume(client, path, volume=None, **tags):
    return put_session(client, write_nrrd(path, volume, **tags)).json()["session_id"]
