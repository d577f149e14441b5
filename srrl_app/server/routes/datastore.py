"""The stock plugins' other calls: Upload, Submit, Next Sample and the training status."""

import hashlib
import random
from collections.abc import Iterator
from typing import Annotated, NoReturn, TypedDict

import numpy as np
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.protocol.nrrd import encode_nrrd
from srrl_app.protocol.requests import decode_params, require_unambiguous_indices
from srrl_app.scan.base import Scan
from srrl_app.server.errors import ARCHIVE_ERROR_CODES, ErrorBody
from srrl_app.server.forms import Form
from srrl_app.server.labels import save_label
from srrl_app.server.responses import format_attachment
from srrl_app.server.schemas import EmptyObject, File, ResponseModel, ScanFile, describe_form
from srrl_app.server.service import Service, ServiceDependency
from srrl_app.server.uploads import Upload, build_name_taken_error, strip_parameter_hint

router = APIRouter(tags=["MONAI Label datastore"])

ImageId = Annotated[str, Query(min_length=1, max_length=500)]
_SLICES_PER_CHUNK = 8


class Datastore(ResponseModel):
    total: int
    completed: int = 0
    objects: dict[str, dict[str, EmptyObject]]


class SavedImage(ResponseModel):
    image: str


class SavedLabel(SavedImage):
    label: str


class Sample(TypedDict, total=False):
    id: str
    name: str
    PatientID: str


@router.get("/datastore/", summary="The ids of the scans that can be scored")
async def list_images(request: Request, service: ServiceDependency) -> Datastore:
    entries = await service.run_slow_job(request, service.studies.list_scorable_entries)
    objects = {entry.id: {"image": EmptyObject(), "labels": EmptyObject()} for entry in entries}
    return Datastore(total=len(objects), objects=objects)


@router.put("/datastore/", openapi_extra=describe_form(file=ScanFile))
async def upload_image(request: Request, service: ServiceDependency, image: ImageId) -> SavedImage:
    """Store a scan under a name, which must not denote another scan. It expires like a session."""

    def store_image(form: Form) -> SavedImage:
        study_scan = _find_study_scan(service, image)
        upload = Upload.from_form(form, "file", service.limits.keep_seconds)
        with strip_parameter_hint():
            service.uploads.store_named_upload(request, image, upload, study_scan)
        return SavedImage(image=image)

    return await service.process_form(request, "file", store_image)


@router.put("/datastore/label", openapi_extra=describe_form(label=File, params=str))
async def upload_label(
    request: Request, service: ServiceDependency, image: ImageId, tag: str = ""
) -> SavedLabel:
    """Store a reader's NIfTI, NRRD or MHA mask."""

    def store_label(form: Form) -> SavedLabel:
        if not service.uploads.has_name(request, image):
            service.studies.open_scan(image)
        params, mask = decode_params(form.get_text("params")), form.get_path("label")
        metadata = {"image": image, "tag": tag or "final", "params": params}
        return SavedLabel(image=image, label=save_label(service.settings.labels, mask, **metadata))

    return await service.process_form(request, "label", store_label)


@router.get("/datastore/image", summary="Download a scan as NRRD", response_class=Response)
async def download_image(request: Request, service: ServiceDependency, image: ImageId) -> Response:
    def open_validated_scan() -> Scan:
        scan = service.open_image(request, image)
        require_unambiguous_indices(scan, is_upload=False)
        scan.read_hu(0, 1)
        return scan

    scan = await service.run_slow_job(request, open_validated_scan)
    chunks = encode_nrrd(scan.geometry, "int16", _iter_voxel_chunks(scan), gzip=True)
    headers = format_attachment("scan.nrrd")
    return StreamingResponse(chunks, headers=headers, media_type="application/octet-stream")


@router.post("/activelearning/{strategy}", summary="Select a scan at random; {} if there is none")
async def select_sample(request: Request, service: ServiceDependency, strategy: str) -> Sample:
    def draw_sample() -> Sample:
        if not (entries := service.studies.list_scorable_entries()):
            return {}
        image_id = random.choice(entries).id
        # Slicer reuses any download of the same name, so the name must change with the content.
        version = f"{image_id} {service.studies.repository.compute_fingerprint(image_id)}"
        name = f"{hashlib.sha256(ascii(version).encode()).hexdigest()[:16]}.nrrd"
        return Sample(id=image_id, name=name, PatientID=image_id)

    return await service.run_slow_job(request, draw_sample)


@router.get("/train/", summary="Always 404", status_code=404, response_model=ErrorBody)
async def get_training_status() -> NoReturn:
    """The stock plugins interpret any other status as training in progress."""
    raise SrrlError(ErrorCode.NOT_TRAINING, "This server does not train. Use `srrl train`.")


def _find_study_scan(service: Service, image_id: str) -> Scan | None:
    try:
        return service.studies.open_scan(image_id)
    except SrrlError as error:
        if error.code == ErrorCode.UNKNOWN_IMAGE:
            return None
        raise error if error.code in ARCHIVE_ERROR_CODES else build_name_taken_error() from None


def _iter_voxel_chunks(scan: Scan) -> Iterator[bytes]:
    for k in range(0, scan.geometry.shape_ijk[2], _SLICES_PER_CHUNK):
        hu = np.rint(scan.read_hu(k, k + _SLICES_PER_CHUNK))
        yield np.clip(hu, -(2**15), 2**15 - 1).astype("<i2").tobytes()
