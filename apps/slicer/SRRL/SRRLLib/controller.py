"""The connection, the current study, and the actions that need its read to be saved first."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from . import api, edits, volumes
from .api import Read
from .client import Client, ClientError, Response
from .study import Study
from .tasks import TaskRunner


class Controller:
    """Call it only on the main thread. No method blocks on the network."""

    def __init__(self, scene: Any, lookup: volumes.DicomLookup) -> None:
        self._scene, self._lookup = scene, lookup
        self._tasks = TaskRunner()
        self._client: Client | None = None  # the last one that connected
        self._connection_id = 0
        self._deferred_actions: list[Callable[[], bool]] = []  # each returns True when finished
        self._polled_state: Any = None
        self.server_info: dict[str, Any] = {}  # empty until connected
        self.study: Study | None = None
        self.message = "Not connected."

    @property
    def is_busy(self) -> bool:
        return self._tasks.pending_count > 0

    @property
    def has_unsaved_edits(self) -> bool:
        self._sync_scene()
        queue = self.study and self.study.queue
        return bool(queue and (queue.unsaved_edits or queue.invalid_values))

    def is_other_server(self, client: Client) -> bool:
        return self._client is not None and client.url.strip() != self._client.url.strip()

    def connect_server(self, client: Client) -> None:
        """On the same server, unsaved edits are kept and sent with the new credentials."""
        self._connection_id += 1
        connection_id, self.message = self._connection_id, "Connecting..."

        def on_success(info: dict[str, Any]) -> None:
            if connection_id != self._connection_id:
                return
            if self.study and self.is_other_server(client):
                self._open_study(self.study.scan.volume)
            self._client, self.server_info, self.message = client, info, ""
            if self.study:
                self.study.retry_requests()

        def on_error(error: ClientError) -> None:
            if connection_id == self._connection_id:
                self.show_message(error)

        self._tasks.start_task(partial(api.fetch_server_info, client), on_success, on_error)

    def set_volume(self, volume: Any) -> None:
        if volume is not (self.study and self.study.scan.volume):
            self._open_study(volume)

    def poll_changes(self) -> bool:
        """Call this several times a second. Return True if the panel needs a refresh."""
        if self._scene.IsBatchProcessing():  # such as closing, which can process timer events
            return False
        self._sync_scene()
        has_callbacks = self._tasks.run_callbacks()
        study, state = self.study, None
        if study:
            if self._client:
                study.send_requests(self._client)
            study.draw_scene()
            row = study.selected_row
            state = (
                (study.queue, study.queue.change_count, row and row.key, study.scene_error),
                (study.scan.points, study.prior and study.prior.points),
                (study.priors.list_choices(study.queue.response), study.is_soft_tissue_window),
                study.queue.is_searching,
            )
        actions, self._deferred_actions = self._deferred_actions, []
        self._deferred_actions += [action for action in actions if not action()]
        previous_state, self._polled_state = self._polled_state, (self.message, state)
        return has_callbacks or previous_state != self._polled_state

    def show_message(self, message: ClientError | str) -> None:
        self.message = str(message)

    def find_nodules(self) -> None:
        """Search the scan. The reader can mark and save meanwhile."""
        self._sync_scene()
        study = self.study
        if not (study and study.queue.is_open) or study.queue.is_searching:
            return
        queue = study.queue

        def finish_search(message: str) -> None:
            queue.is_searching = False
            if self.study and self.study.queue is queue and message:
                self.show_message(message)

        def on_success(_response: Response) -> None:
            finish_search("")
            queue.reopen_read()

        queue.is_searching, self.message = True, ""
        self._tasks.start_task(
            partial(study.api.search_scan, queue.saved.prior_id),
            on_success,
            lambda error: finish_search(f"Not searched. {error}"),
        )

    def sign_read(self, name: str) -> None:
        """Never deferred: the reader signs only a result that has been displayed."""
        self._sync_scene()
        study = self.study
        if problem := self._find_problem() or ("" if name.strip() else "Enter your name."):
            self.show_message(f"Not signed. {problem}")
        elif not study.queue.is_saved or study.priors.is_selecting:
            self.show_message("Not signed: a change is being saved. Check its result, and sign.")
        elif study.queue.is_searching:
            self.show_message("Not signed: the search has not finished.")
        elif study.select_undecided_row():
            self.show_message("Not signed. Accept or reject each candidate first.")
        elif study.queue.has_unadopted_prior:
            study.queue.adopt_prior()
            self.show_message("Not signed. Check the nodules of the prior's read, and sign again.")
        else:
            study.add_edit(edits.sign_read(name.strip()))

    def delete_read(self, confirmed_read: Read) -> None:
        study = self.study
        if study and study.queue.read is confirmed_read and not study.queue.is_in_flight:
            study.queue.delete_read(study.api)
        else:
            self.show_message("The read was not deleted, as a change was being saved. Try again.")

    def request_findings(self, on_text: Callable[[str], None]) -> None:
        self._run_when_saved("Not copied.", lambda read: on_text(read["findings"]))

    def request_pdf(self, on_file: Callable[[Response], None], revision: int | None = None) -> None:
        self._request_export("GET", "report.pdf", revision, on_file)

    def export_dicom(self, on_zip: Callable[[Response], None]) -> None:
        """Save to the server's archive or, if it has none, pass the same objects to `on_zip`."""

        def on_response(response: Response) -> None:
            if response.content_type != "application/json":
                return on_zip(response)
            object_count = len(json.loads(response.content)["stored"])
            self.show_message(f"Saved {object_count} objects to the archive.")

        self._request_export("POST", "export", None, on_response)

    def _request_export(
        self, method: str, name: str, revision: int | None, on_response: Callable[[Response], None]
    ) -> None:
        def send_request(read: Read) -> None:
            study, prior_id = self.study, self.study.queue.saved.prior_id

            def on_success(response: Response) -> None:
                is_current = study.queue.read is read and study.queue.is_saved
                if study is self.study and (revision or is_current):
                    on_response(response)
                else:
                    self.show_message("The read changed during the export. Export it again.")

            self.show_message("Exporting...")
            self._tasks.start_task(
                partial(
                    study.api.request_export, method, name, revision or read["revision"], prior_id
                ),
                on_success,
                lambda error: self.show_message(f"Not exported. {error}"),
            )

        self._run_when_saved("Not exported.", send_request)

    def _run_when_saved(self, failure_text: str, action: Callable[[Read], None]) -> None:
        """Wait for the queued edits, so that the output is that of the read on screen."""
        self._sync_scene()
        queue = self.study and self.study.queue
        rejection_count = queue and queue.rejection_count

        def try_action() -> bool:
            problem = self._find_problem()
            if not problem and (queue is not self.study.queue):
                problem = "The volume has changed."
            if not problem and queue.rejection_count != rejection_count:
                problem = self.message
            if not problem and (not queue.is_saved or self.study.priors.is_selecting):
                return False
            if problem or queue.read is None:
                self.show_message(f"{failure_text} {problem or 'Mark a nodule or sign first.'}")
            else:
                action(queue.read)
            return True

        if not try_action():
            self._deferred_actions.append(try_action)

    def _find_problem(self) -> str:
        """Return why the displayed read is not the saved one, or an empty string."""
        study = self.study
        if study is None or self._client is None:
            return "Connect to the server, and choose a CT."
        if study.scene_error:
            return study.scene_error
        if study.queue.is_paused:
            return "The last change has not been saved."
        for (mark_id, _), invalid in study.queue.invalid_values.items():
            if mark_id:
                study.select_row(mark_id)
            return f"Correct or clear the marked field. {invalid.message}"
        return ""

    def _sync_scene(self) -> None:
        if self.study is None:
            return
        volume = self.study.scan.volume
        if not self._scene.IsNodePresent(volume):
            self._open_study(None)
        elif volumes.get_instance_uid(volume) not in (None, self.study.instance_uid):
            self._open_study(volume)  # the node now holds another series
        if self.study:
            self.study.sync_scene()

    def _open_study(self, volume: Any) -> None:
        if self.study:
            is_unsaved = bool(self.study.queue.unsaved_edits)
            self.message = "The previous read had unsaved changes." if is_unsaved else ""
            self.study.close()
        self.study = None
        if volume:
            self.study = Study(volume, self._lookup, self._tasks, self.show_message)
            self.study.sync_scene()
