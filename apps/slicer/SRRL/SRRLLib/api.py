"""The requests to the server. They run on worker threads, and must not access the scene."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from .client import Client, ClientError, Response
from .volumes import VolumeCopy

Read = dict[str, Any]  # the response to GET and PUT /reads/ID
T = TypeVar("T")

_SEARCH_TIMEOUT_SECONDS = 600


class ScanId(NamedTuple):
    """A modified volume keeps its SeriesInstanceUID, so only `digest` tells it from the series."""

    id: str
    digest: str | None = None  # unknown for a series that the server has only listed


def fetch_server_info(client: Client) -> dict[str, Any]:
    info = client.request_json("GET", "/info/")
    if not isinstance(info, dict) or "srrl" not in info:
        raise ClientError(f"{client.url} is not `srrl serve`. Check the address.")
    if "exam_choices" not in info["srrl"]:
        raise ClientError(f"{client.url} cannot save reads. Upgrade SRRL on the server.")
    return dict(info["srrl"])


class Upload:
    """A whole volume in a server session. It is sent on first use, and again after expiry."""

    def __init__(self, volume: VolumeCopy) -> None:
        self._volume = volume
        self._lock = threading.Lock()
        self.session_id: str | None = None
        self.scan_id = ScanId("")

    def ensure_session(self, client: Client) -> str:
        with self._lock:
            if self.session_id is None:
                session = client.request_json("PUT", "/session/", nrrd=self._volume.encode_nrrd())
                session_id = session["session_id"]
                try:
                    client.send_request("POST", f"/studies/{session_id}/prepare")
                    identity = client.request_json("GET", f"/studies/{session_id}/identity")
                except ClientError as error:
                    if error.status:  # else the server is not responding
                        _delete_session(client, session_id)
                    raise
                self.session_id = session_id
                self.scan_id = ScanId(identity["id"], identity["digest"])
            return str(self.session_id)

    def discard_expired_session(self, client: Client, session_id: str) -> bool:
        """Return True if the server no longer has `session_id`."""
        with self._lock:
            is_expired = not client.request_json("GET", f"/session/{session_id}")
            if is_expired and session_id == self.session_id:
                self.session_id = None
            return is_expired

    def delete_session(self, client: Client) -> None:
        with self._lock:
            session_id, self.session_id = self.session_id, None
        if session_id:
            _delete_session(client, session_id)


def _delete_session(client: Client, session_id: str) -> None:
    with suppress(ClientError):  # on failure, the session expires on the server
        client.send_request("DELETE", f"/session/{session_id}")


class ReadApi:
    """The routes of one volume's read."""

    def __init__(self, client: Client, scan: Upload, prior_uploads: dict[ScanId, Upload]) -> None:
        self.client, self.scan, self._prior_uploads = client, scan, prior_uploads

    def fetch_read(self) -> tuple[Read | None, str]:
        """Return the saved read, the stored search or None, and a notice for the reader."""
        try:
            response = self._fetch_json("/reads/{}")
        except ClientError as error:
            if error.code != "unknown_read":
                raise
            return None, str(error) if error.fields.get("has_other_scan") else ""
        return response, "\n".join(response["notices"])

    def search_scan(self, prior_id: ScanId | None) -> Response:
        client = replace(self.client, timeout_seconds=_SEARCH_TIMEOUT_SECONDS)
        return self._call_with_verified_prior(
            lambda scan_id, *_: client.send_request("POST", f"/reads/{scan_id}/search"), prior_id
        )

    def fetch_priors(self) -> list[dict[str, Any]]:
        return list(self._fetch_json("/studies/{}/priors"))

    def save_read(self, document: dict[str, Any], prior_id: ScanId | None, is_new: bool) -> Read:
        """A loaded prior that `is_new` to the read is named by its session ID."""

        def send_document(session_id: str, prior_session_id: str | None = None) -> Read:
            params = dict(document["params"])
            if prior_id:
                params["prior_scan"] = (is_new and prior_session_id) or prior_id.id
            body = document | {"params": params}
            return dict(self.client.request_json("PUT", f"/reads/{session_id}", document=body))

        return self._call_with_sessions(send_document, self._list_uploads(prior_id))

    def delete_read(self, include_signed: bool) -> Response:
        query = {"include_signed": str(include_signed).lower()}
        return self._call_with_sessions(
            lambda scan_id: self.client.send_request("DELETE", f"/reads/{scan_id}", query),
            [self.scan],
        )

    def request_export(
        self, method: str, name: str, revision: int, prior_id: ScanId | None
    ) -> Response:
        return self._call_with_verified_prior(
            lambda scan_id, *_: self.client.send_request(
                method, f"/reads/{scan_id}/{name}", {"revision": revision}
            ),
            prior_id,
        )

    def _call_with_verified_prior(self, send: Callable[..., T], prior_id: ScanId | None) -> T:
        """For the routes that omit a prior whose session has expired, without an error."""
        uploads = self._list_uploads(prior_id)
        for upload in uploads[1:]:
            upload.discard_expired_session(self.client, upload.ensure_session(self.client))
        return self._call_with_sessions(send, uploads)

    def _list_uploads(self, prior_id: ScanId | None) -> list[Upload]:
        prior = self._prior_uploads.get(prior_id)
        return [self.scan, prior] if prior else [self.scan]

    def _fetch_json(self, route_template: str) -> Any:
        return self._call_with_sessions(
            lambda session_id: self.client.request_json("GET", route_template.format(session_id)),
            [self.scan],
        )

    def _call_with_sessions(self, send: Callable[..., T], uploads: list[Upload]) -> T:
        """Pass `send` each upload's session ID. If one has expired, upload again and resend."""
        session_ids = [upload.ensure_session(self.client) for upload in uploads]
        try:
            return send(*session_ids)
        except ClientError as error:
            if not error.is_rejection:
                raise
            expired = [
                upload.discard_expired_session(self.client, session_id)
                for upload, session_id in zip(uploads, session_ids)
            ]
            if not any(expired):
                raise
        return send(*(upload.ensure_session(self.client) for upload in uploads))
