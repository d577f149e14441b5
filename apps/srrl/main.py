"""SRRL as an app of the stock MONAI Label server. See docs/monai-label.md."""

import re
import tempfile
from pathlib import Path
from typing import Any

from fastapi import HTTPException
from monailabel.datastore.dicom import DICOMWebDatastore
from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.infer_v2 import InferTask

from srrl_app import __version__
from srrl_app.errors import SrrlError, mark_prior_scan_errors
from srrl_app.protocol import requests, responses
from srrl_app.repository.base import build_unknown_image_error
from srrl_app.repository.dicomweb.transport import translate_archive_errors
from srrl_app.repository.directory import DirectoryRepository
from srrl_app.repository.scan_cache import ScanCache
from srrl_app.scan.base import Scan
from srrl_app.scan.opening import open_scan
from srrl_app.scan.sources import compute_fingerprint
from srrl_app.scoring.exam.options import parse_exam_options
from srrl_app.scoring.scorer import Scorer
from srrl_app.server.errors import get_http_status
from srrl_app.server.settings import Limits


class SrrlApp(MONAILabelApp):  # type: ignore[misc]
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        bundle = Path(conf["model"]) if "model" in conf else None
        self.scorer = Scorer.load(bundle, conf.get("device", "cpu"))
        self.scorer.load_networks()
        self._cache = ScanCache()
        self._repository = DirectoryRepository(Path(studies))
        description, labels = responses.TASK["description"], responses.TASK["labels"]
        super().__init__(app_dir, studies, conf, "srrl", description, __version__, labels)

    def init_infers(self) -> dict[str, InferTask]:
        tasks = responses.list_tasks(self.scorer)
        return {name: SrrlTask(self, name, task) for name, task in tasks.items()}

    def _download_dcmqi_tools(self) -> None:
        """Skip the base class's download of dcmqi, which scoring does not use."""

    def infer(self, request: dict[str, Any], datastore: Any = None) -> Any:
        # For an upload, the stock server passes its path. Any other value is an id.
        image = str(request["image"])
        is_upload = Path(image).is_absolute() and Path(image).exists()
        try:
            if not is_upload:
                self._resolve_datastore_path(image)  # validates the id before the base class
            return super().infer({**request, "source": (image, is_upload)}, datastore)
        except SrrlError as error:
            raise HTTPException(get_http_status(error), str(error)) from None

    def open_path(self, path: Path, series: str | None = None) -> Scan:
        version = compute_fingerprint(path)
        return self._cache.get_or_open((path, series), version, lambda: open_scan(path, series))

    def open_image(self, image_id: str) -> Scan:
        if path := self._resolve_datastore_path(image_id):
            return self.open_path(path)
        # The stock datastore does not list DICOM series or MHA files in a directory.
        version = self._repository.compute_fingerprint(image_id)
        return self._cache.get_or_open(
            image_id, version, lambda: self._repository.open_scan(image_id)
        )

    def _resolve_datastore_path(self, image_id: str) -> Path | None:
        datastore = self.datastore()
        if not isinstance(datastore, DICOMWebDatastore):
            path = datastore.get_image_uri(image_id)
            return Path(path) if path else None
        if not re.fullmatch(r"[0-9]+(\.[0-9]+)+", image_id):
            raise build_unknown_image_error(image_id)
        with translate_archive_errors():
            try:
                downloaded_path = datastore.get_image_uri(image_id)
            except IndexError:  # the archive has no such series
                raise build_unknown_image_error(image_id) from None
        # After a download, the datastore returns a temporary copy that it never deletes.
        if downloaded_path != (cached_path := datastore.get_image_uri(image_id)):
            Path(downloaded_path).unlink()
        # Return the DICOM directory: the converted NIfTI has no tags and hides uneven spacing.
        return Path(cached_path.removesuffix(".nii.gz"))


class SrrlTask(InferTask):  # type: ignore[misc]
    def __init__(self, app: SrrlApp, name: str, task: dict[str, Any]) -> None:
        super().__init__(**task)
        self._app, self._is_search = app, name == responses.DETECTOR_NAME

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        app, (image, is_upload) = self._app, request["source"]
        parsed = (
            requests.parse_search_request(request, app.scorer)
            if self._is_search
            else requests.parse_inference_request(request, Limits.points)
        )
        options = parse_exam_options(request)
        scan = app.open_path(Path(image), parsed.series) if is_upload else app.open_image(image)
        with mark_prior_scan_errors():
            prior = app.open_image(parsed.prior_scan) if parsed.prior_scan else None
        report = requests.run_request(app.scorer, parsed, options, scan, prior, is_upload=is_upload)
        file = responses.build_result_file(parsed, report, scan)
        # The stock server sends this file, and then deletes it.
        with tempfile.NamedTemporaryFile(suffix=f"-{file.name}", delete=False) as output:
            output.writelines(file.chunks)
        return output.name, responses.build_json_response(report, parsed.include_outlines)
