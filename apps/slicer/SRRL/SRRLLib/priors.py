"""The scans that can be a read's prior, and the loaded volume that displays the chosen one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from . import volumes
from .api import Read, ReadApi, ScanId, Upload
from .client import ClientError
from .tasks import TaskRunner


class PriorChoice(NamedTuple):
    label: str
    id: ScanId | None = None  # a loaded volume has one after its upload
    volume: Any = None


class Priors:
    def __init__(
        self,
        scan_volume: Any,
        lookup: volumes.DicomLookup,
        tasks: TaskRunner,
        show_message: Callable[[str], None],
    ) -> None:
        self._scene, self._scan_volume, self._lookup = scan_volume.GetScene(), scan_volume, lookup
        self._tasks, self._show_message = tasks, show_message
        self._series: list[dict[str, Any]] = []  # the response to GET /studies/ID/priors
        self._loaded: dict[ScanId, tuple[Any, Any]] = {}  # a volume and its revision
        self._examined: set[tuple[str, ScanId]] = set()  # by the ID of the volume node
        self._is_listed = False
        self._selection_count = 0
        self.uploads: dict[ScanId, Upload] = {}
        self.is_selecting = False
        self.failed_request: Callable[[], None] | None = None  # calling it retries

    def request_series(self, api: ReadApi) -> None:
        def on_error(error: ClientError) -> None:
            self._show_message(f"Earlier series could not be listed. {error}")
            self.failed_request = partial(setattr, self, "_is_listed", False)

        if not self._is_listed:
            self._is_listed = True
            self._tasks.start_task(api.fetch_priors, partial(setattr, self, "_series"), on_error)

    def list_choices(self, read: Read | None) -> list[PriorChoice]:
        """The read's own prior is always among them, also if it is not loaded."""
        ids = {volume.GetID(): id_ for id_, (volume, _) in self._loaded.items()}
        choices = [PriorChoice("None")]
        choices += [PriorChoice(v.GetName(), ids.get(v.GetID()), v) for v in self._list_volumes()]
        labels = {series["image"]: series["label"] for series in self._series}
        if prior := read and read["prior"]:
            label = " ".join(filter(None, [prior["study_date"], prior["description"]]))
            label = labels.pop(prior["id"], label or "The saved prior")
            prior_id = ScanId(prior["id"], prior["digest"])
            if prior_id not in self._loaded:
                choices.append(PriorChoice(f"Not loaded: {label}", prior_id))
        return choices + [PriorChoice(label, ScanId(id_)) for id_, label in labels.items()]

    def find_signed_choice(self) -> PriorChoice | None:
        """Return the latest earlier series that has a signed read."""
        signed = (series for series in self._series if series["signed_read"])
        return next((PriorChoice(each["label"], ScanId(each["image"])) for each in signed), None)

    def select_prior(
        self, api: ReadApi, choice: PriorChoice, on_id: Callable[[ScanId | None], None]
    ) -> None:
        self._selection_count += 1
        selection_count = self._selection_count
        self.is_selecting, self.failed_request = False, None
        if choice.id or choice.volume is None:
            return on_id(choice.id)

        def finish_selection(prior_id: ScanId | None) -> None:
            if selection_count == self._selection_count:
                self.is_selecting = False
                if prior_id:
                    on_id(prior_id)

        self._upload_volume(
            api, choice.volume, finish_selection, partial(self.select_prior, api, choice, on_id)
        )
        self.is_selecting = True

    def find_volume(self, api: ReadApi, prior_id: ScanId | None) -> Any:
        """Return the loaded volume that the server has verified as `prior_id`, or None."""
        self._unlink_changed_volumes()
        if prior_id in self._loaded:
            return self._loaded[prior_id][0]
        for volume in self._list_volumes() if prior_id else ():
            key = volume.GetID(), prior_id
            if key not in self._examined:
                self._examined.add(key)
                tags = volumes.read_dicom_tags(volume, self._lookup)
                if tags.get("SeriesInstanceUID") == prior_id.id:
                    with suppress(ClientError):  # the prior stays listed as not loaded
                        retry = partial(self._examined.discard, key)
                        self._upload_volume(api, volume, lambda _: None, retry)
        return None

    def _upload_volume(
        self,
        api: ReadApi,
        volume: Any,
        on_finished: Callable[[ScanId | None], None],
        retry: Callable[[], None],
    ) -> None:
        revision = volumes.compute_revision(volume)
        upload = Upload(volumes.copy_volume(volume, self._lookup))

        def on_uploaded(_session_id: str) -> None:
            prior_id = upload.scan_id
            self._loaded[prior_id] = volume, revision
            if replaced := self.uploads.get(prior_id):
                self._tasks.start_cleanup(partial(replaced.delete_session, api.client))
            self.uploads[prior_id] = upload
            on_finished(prior_id)

        def on_error(error: ClientError) -> None:
            self._show_message(f"The prior {volume.GetName()} was not uploaded. {error}")
            self.failed_request = None if error.is_rejection else retry
            on_finished(None)

        self._tasks.start_task(partial(upload.ensure_session, api.client), on_uploaded, on_error)

    def _unlink_changed_volumes(self) -> None:
        """The read keeps such a prior, and `uploads` keeps its voxels."""
        for prior_id, (volume, revision) in list(self._loaded.items()):
            try:
                if not self._scene.IsNodePresent(volume):
                    del self._loaded[prior_id]
                elif volumes.compute_revision(volume) != revision:
                    raise ClientError(f"{volume.GetName()} has been modified.")
            except ClientError as error:
                del self._loaded[prior_id]
                self._examined.add((volume.GetID(), prior_id))
                self._show_message(f"{error} To compare with it, choose it as the prior again.")

    def _list_volumes(self) -> list[Any]:
        class_name = "vtkMRMLScalarVolumeNode"  # label maps are a subclass
        return [
            volume
            for volume in volumes.list_nodes(self._scene, class_name)
            if volume.GetClassName() == class_name
            and volume is not self._scan_volume
            and not volume.GetHideFromEditors()
        ]
