"""One loaded volume and its saved read, synchronized in both directions.

`sync_scene` compares the scene with what was drawn, so it detects a change from any module.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

from . import edits, overlay, views, volumes
from .api import ReadApi, ScanId, Upload
from .client import Client, ClientError
from .edits import Edit
from .layer import Layer
from .priors import PriorChoice, Priors
from .rows import Row, build_rows
from .save_queue import SaveQueue
from .state import Mark, ReadState, create_mark_id
from .tasks import TaskRunner


class Study:
    def __init__(
        self,
        volume: Any,
        lookup: volumes.DicomLookup,
        tasks: TaskRunner,
        show_message: Callable[[str], None],
    ) -> None:
        self._lookup, self._tasks, self._show_message = lookup, tasks, show_message
        self._volume_revision: Any = None
        self._drawn_change_count: int | None = None
        self._selected_key: int | str | None = None
        self._drawn_rejected_key: int | str | None = None
        self._decided_ids: set[str] = set()  # when the scene was last drawn
        self._view_link: views.ViewLink | None = None
        self._centred_prior_point: Any = None
        self.instance_uid = volumes.get_instance_uid(volume)
        self.scan = Layer(volume, "SRRL")
        self.prior: Layer | None = None
        self.candidates: Layer | None = None  # on the scan, once it has any
        self.priors = Priors(volume, lookup, tasks, show_message)
        self.queue = SaveQueue(tasks, show_message)
        self.api: ReadApi | None = None  # None until the server is connected
        self.scene_error = ""
        self.is_scrolling_linked = True
        views.set_window(self.scan, views.LUNG_WINDOW)
        self._show_scans()

    @property
    def layers(self) -> list[Layer]:
        return [layer for layer in (self.scan, self.prior, self.candidates) if layer]

    @property
    def rows(self) -> list[Row]:
        return build_rows(self.queue)

    @property
    def selected_row(self) -> Row | None:
        key = self.queue.merged_ids.get(self._selected_key, self._selected_key)
        matches = (row for row in self.rows if key in (row.key, *row.mark_ids, *row.accepted_ids))
        return next(matches, None)

    @property
    def selected_mark_id(self) -> int | None:
        row = self.selected_row
        return row.mark_id if row else None

    @property
    def is_soft_tissue_window(self) -> bool:
        return views.get_window(self.scan) == views.SOFT_TISSUE_WINDOW

    def add_edit(self, edit: Edit) -> None:
        self._show_message("")
        self.queue.add_edit(edit)

    def add_decision(self, edit: Edit) -> None:
        """If `edit` decides the selected candidate, select the next one without waiting."""
        row = self.selected_row
        self.add_edit(edit)
        if row and row.is_undecided:
            self.select_undecided_row(row.candidate_rank)

    def decide_candidate(self, decision: str) -> None:
        """Only a selected candidate is decided, so that the reader has seen it."""
        row = self.selected_row
        if row and row.is_undecided and not self.scene_error:
            self.add_decision(edits.decide_candidate(row.candidate, decision))
        else:
            self.select_undecided_row()

    def select_undecided_row(self, previous_rank: int = 0) -> bool:
        """Return False if no candidate is undecided."""
        rows = [row for row in self.rows if row.is_undecided]
        if rows:
            later_rows = (row for row in rows if row.candidate_rank > previous_rank)
            self.select_row(next(later_rows, rows[0]).key)
        return bool(rows)

    def undo_edit(self) -> None:
        self._show_message("")
        self.queue.step_history("undo")

    def redo_edit(self) -> None:
        self._show_message("")
        self.queue.step_history("redo")

    def select_row(self, key: int | str) -> None:
        self._selected_key = key
        if (row := self.selected_row) and not self.scene_error:
            mark = self.queue.draft.marks.get(row.mark_id)
            result = row.candidate or row.result
            point_lps = result.get("centre_lps") or (mark and mark.point_lps)
            point_lps = point_lps or row.candidate.get("point_lps") or row.missing["expected_lps"]
            self._centre_views(row, point_lps)

    def select_next_row(self, step: int = 1) -> None:
        keys, row = [row.key for row in self._list_visible_rows()], self.selected_row
        if keys:
            self.select_row(keys[(keys.index(row.key) + step) % len(keys) if row else 0])

    def delete_selected_row(self) -> None:
        """No row is selected afterwards, so a double click deletes only one."""
        if self.selected_mark_id:
            self.add_edit(edits.remove_marks(self.selected_row.mark_ids))

    def select_prior(self, choice: PriorChoice) -> None:
        def set_prior_id(prior_id: ScanId | None) -> None:
            self.add_edit(edits.set_values("Prior", None, {"prior_scan": prior_id}))

        try:
            if self.api is None:
                raise ClientError("Connect to the server first.")
            self.priors.select_prior(self.api, choice, set_prior_id)
        except ClientError as error:
            self._show_message(str(error))

    def toggle_window(self) -> None:
        window = views.LUNG_WINDOW if self.is_soft_tissue_window else views.SOFT_TISSUE_WINDOW
        for layer in self.layers:
            views.set_window(layer, window)

    def retry_requests(self) -> None:
        self._show_message("")
        self.queue.retry_request()
        failed_request, self.priors.failed_request = self.priors.failed_request, None
        if failed_request:
            failed_request()

    def sync_scene(self) -> None:
        """Convert the reader's changes in the scene into edits."""
        for layer in self.layers:
            if layer.volume.GetScene() and layer.restore_nodes():
                self._drawn_change_count = None
            layer.sync_transform()
        try:
            revision, self.scene_error = volumes.compute_revision(self.scan.volume), ""
        except ClientError as error:
            self.scene_error = str(error)
            return
        if self._volume_revision not in (None, revision):
            self._restart_read()
        self._volume_revision = revision
        self._sync_prior_layer()
        if not any(layer.is_dragging for layer in self.layers):
            self._collect_edits()

    def send_requests(self, client: Client) -> None:
        if self.scene_error:
            return
        if self.api is None:
            upload = Upload(volumes.copy_volume(self.scan.volume, self._lookup))
            self.api = ReadApi(client, upload, self.priors.uploads)
        self.api.client = client
        self.queue.send_next_request(self.api)
        if self.queue.is_open:
            self.priors.request_series(self.api)

    def draw_scene(self) -> None:
        if self.scene_error or any(layer.is_dragging for layer in self.layers):
            return
        self._sync_prior_layer()
        queue = self.queue
        if self._drawn_change_count != queue.change_count:
            self._select_restored_candidate()
        row = self.selected_row
        rejected_key = row.key if row and row.decision == "reject" else None
        if (self._drawn_change_count, self._drawn_rejected_key) != (
            queue.change_count,
            rejected_key,
        ):
            self._drawn_change_count, self._drawn_rejected_key = queue.change_count, rejected_key
            rows = self._list_visible_rows()
            if queue.candidates and not self.candidates:
                self.candidates = Layer(self.scan.volume, "SRRL candidates")
            if self.candidates:
                overlay.draw_candidates(self.candidates, rows)
            overlay.draw_scan(self.scan, rows, queue.draft, queue.is_paused)
            if self.prior:
                overlay.draw_prior(self.prior, rows, queue.draft)
            if rows and self._selected_key is None:
                self.select_next_row()
            self._follow_prior_point()
        for layer in self.layers:
            views.hide_on_other_volumes(layer.scene, layer)
        if self._view_link:
            self._view_link.sync_views(self.is_scrolling_linked)

    def close(self) -> None:
        for layer in self.layers:
            layer.remove_nodes()
        if self.prior and self.scan.volume.GetScene():
            self.prior = None
            self._show_scans()
        if self.api:
            for upload in (self.api.scan, *self.priors.uploads.values()):
                self._tasks.start_cleanup(partial(upload.delete_session, self.api.client))

    def _list_visible_rows(self) -> list[Row]:
        """A rejected candidate is in the views only while it is selected."""
        rows = self.rows
        return [row for row in rows if row.decision != "reject" or row.key == self._selected_key]

    def _select_restored_candidate(self) -> None:
        """Show a candidate whose decision was undone or was not saved."""
        previous_ids, self._decided_ids = self._decided_ids, set(self.queue.draft.decisions)
        restored_keys = (
            row.key for row in self.rows if row.is_undecided and row.key in previous_ids
        )
        if key := next(restored_keys, None):
            self.select_row(key)

    def _collect_edits(self) -> None:
        collector = overlay.EditCollector(self.rows, self.queue.draft)
        collector.collect_scan_edits(self.scan, self._show_scans)
        if self.candidates:
            collector.collect_candidate_edits(self.candidates, self._show_scans)
        if self.prior:
            collector.collect_prior_edits(self.prior, self.selected_mark_id, self._show_scans)
        for edit in collector.edits:
            self.add_edit(edit)
        if collector.message:
            self._show_message(collector.message)
        if collector.has_changes:
            self._drawn_change_count = None
        self._selected_key = collector.touched_mark_id or self._selected_key

    def _restart_read(self) -> None:
        """A read belongs to its voxels and geometry, so a modified volume gets its own."""
        state, changes = deepcopy(self.queue.draft), self.scan.points.collect_changes()
        drawn_ids = {row.mark_id for row in self.rows} - set(changes.removed)
        state.marks = {id_: mark for id_, mark in state.marks.items() if id_ in drawn_ids}
        for mark_id, mark in state.marks.items():
            mark.point_lps = changes.moved.get(mark_id, mark.point_lps)
        state.marks |= {create_mark_id(): Mark(point_lps) for point_lps in changes.added}
        candidate_ids = {candidate["id"] for candidate in self.queue.candidates}
        decisions = {id_: each for id_, each in state.decisions.items() if id_ not in candidate_ids}
        changes_by_name = {"decisions": decisions, "applied_decisions": None}
        edits.set_values("Decision", None, changes_by_name).apply(state)
        seed = edits.carry_over_state(state) if state != ReadState() else None
        self.queue = SaveQueue(self._tasks, self._show_message, seed)
        self.scan.clear_measurements()
        self._drawn_change_count = None
        if self.api:
            self._tasks.start_cleanup(partial(self.api.scan.delete_session, self.api.client))
            self.api = None
        if seed:
            self._show_message(
                f"{self.scan.volume.GetName()} has been modified, so it gets a separate read. Your "
                "marks and typed values were copied, and outlines and calipers measured again."
            )

    def _sync_prior_layer(self) -> None:
        prior_id = self.queue.saved.prior_id
        volume = self.priors.find_volume(self.api, prior_id) if self.api else None
        if volume is (self.prior and self.prior.volume):
            return
        if self.prior:
            self.prior.remove_nodes()
        self.prior = Layer(volume, "SRRL prior") if volume else None
        self._show_scans()
        self._view_link = views.ViewLink(self.scan, self.prior) if self.prior else None
        self._drawn_change_count = None
        if self._selected_key:
            self.select_row(self._selected_key)

    def _follow_prior_point(self) -> None:
        """Centre the prior's view on a new match, unless the reader placed it."""
        row = self.selected_row
        is_new_match = row and row.prior_point_lps != self._centred_prior_point
        if self.prior and is_new_match and row.result.get("prior_match") != "given":
            self._centre_views(row, (row.candidate or row.result).get("centre_lps"))

    def _centre_views(self, row: Row, point_lps: volumes.Point | None) -> None:
        self._centred_prior_point = row.prior_point_lps
        views.show_points(self.scan.scene, self.scan, point_lps, self.prior, row.prior_point_lps)
        if self._view_link:
            self._view_link.store_offsets()

    def _show_scans(self) -> None:
        views.show_scans(self.scan.scene, self.scan, self.prior)
