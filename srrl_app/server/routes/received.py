"""Delete a series that was received by C-STORE."""

from fastapi import APIRouter, Request

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.repository.base import build_unknown_image_error
from srrl_app.server.service import ServiceDependency

router = APIRouter(tags=["Studies"])


@router.delete("/received/{series_uid}", summary="Delete the images of a received series")
async def delete_received_series(
    request: Request, service: ServiceDependency, series_uid: str, even_if_read: bool = False
) -> dict[str, int]:
    """A read is not deleted, but it opens only after the series has been sent again."""

    def delete_series() -> int:
        if (series := service.studies.received.find_series(series_uid)) is None:
            raise build_unknown_image_error(series_uid)
        if service.reads.has_reads(series_uid) and not even_if_read:
            message = "This series has a read, which cannot be opened without its images."
            raise SrrlError(ErrorCode.SERIES_IN_USE, message, parameter="even_if_read")
        if not (series.is_complete and service.dicom_node.retention.delete_series(series)):
            raise SrrlError(ErrorCode.SERIES_IN_USE, "This series is still being received.")
        return series.instance_count

    return {"deleted_instances": await service.run_slow_job(request, delete_series)}
