"""The requests that a viewer makes when it opens a series."""

from collections import Counter
from contextlib import suppress
from datetime import date, datetime
from typing import TypedDict

from fastapi import APIRouter, Request

from srrl_app.errors import SrrlError
from srrl_app.export.formatting import join_text
from srrl_app.reads.late_images import find_signed_read
from srrl_app.repository.base import SeriesEntry
from srrl_app.scan.dicom.metadata import parse_thickness_mm
from srrl_app.server.read_warmup import iter_warmup_steps
from srrl_app.server.service import Service, ServiceDependency

router = APIRouter(tags=["Studies"])


class SignedRead(TypedDict):
    signed_by: str
    signed_at: datetime
    lung_rads: str | None
    nodule_count: int


class Prior(TypedDict):
    image: str
    study_uid: str | None
    study_date: date | None
    description: str | None
    instances: int | None
    series_number: int | None
    slice_mm: float | None
    label: str
    signed_read: SignedRead | None


class SeriesIdentity(TypedDict):
    id: str
    digest: str
    is_held: bool


class PreparedScan(TypedDict):
    shape_ijk: tuple[int, int, int]


@router.get("/studies/{image}/priors", summary="The patient's earlier series, latest first")
async def list_priors(request: Request, service: ServiceDependency, image: str) -> list[Prior]:
    def describe_priors() -> list[Prior]:
        current = service.series.open_upload(
            request, image
        ) or service.studies.repository.get_entry(image)
        priors = [
            _describe_prior(service, e) for e in service.studies.list_priors(current.metadata)
        ]
        label_counts = Counter(prior["label"] for prior in priors)
        for prior in priors:
            if label_counts[prior["label"]] > 1:
                prior["label"] += f", {prior['image']}"
        return priors

    return await service.run_slow_job(request, describe_priors)


@router.post("/studies/{image}/prepare")
async def prepare_scan(request: Request, service: ServiceDependency, image: str) -> PreparedScan:
    """Validate the scan's headers, and then read and fingerprint its voxels in the background."""
    scan = await service.run_slow_job(
        request,
        lambda: service.series.open_upload(request, image) or service.studies.open_scan(image),
    )
    service.prefetcher.prefetch_scan(scan)
    service.prefetcher.run_when_idle(iter_warmup_steps(service, request, image))
    return PreparedScan(shape_ijk=scan.geometry.shape_ijk)


@router.get("/studies/{image}/identity", summary="The id and digest that a read has for a scan")
async def get_identity(request: Request, service: ServiceDependency, image: str) -> SeriesIdentity:
    """`is_held` is true if the scan is in `--studies`, or is an upload of one that is."""

    def identify_series() -> SeriesIdentity:
        series = service.series.open_series(request, image)
        is_held = series.scan is not service.series.open_upload(request, image)
        record = series.record
        return SeriesIdentity(id=record.id, digest=record.fingerprint.digest, is_held=is_held)

    return await service.run_slow_job(request, identify_series)


def _describe_prior(service: Service, entry: SeriesEntry) -> Prior:
    metadata, slice_mm = entry.metadata, parse_thickness_mm(entry.tags) or None
    label = join_text(
        str(metadata.study_date),
        metadata.series_number is not None and f"series {metadata.series_number}",
        description := entry.tags.get("SeriesDescription"),
        slice_mm and f"{slice_mm:g} mm",
        entry.instance_count and f"{entry.instance_count} images",
    )
    return Prior(
        image=entry.id,
        study_uid=metadata.study_uid,
        study_date=metadata.study_date,
        description=description,
        instances=entry.instance_count,
        series_number=metadata.series_number,
        slice_mm=slice_mm,
        label=label,
        signed_read=_describe_signed_read(service, entry.id),
    )


def _describe_signed_read(service: Service, image_id: str) -> SignedRead | None:
    read = None
    if service.reads.has_reads(image_id):
        with suppress(SrrlError):  # choosing a prior that cannot be opened reports the cause
            read = find_signed_read(service.reads, service.series.open_study(image_id))
    if read is None:
        return None
    return SignedRead(
        signed_by=read.signatures[-1].signed_by,
        signed_at=read.signatures[-1].signed_at,
        lung_rads=read.exam.lung_rads,
        nodule_count=read.exam.nodule_count,
    )
