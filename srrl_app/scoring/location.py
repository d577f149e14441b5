"""Locate a nodule as a report does: by side, series number and image number."""

from typing import NamedTuple

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.notes import NoteCode, create_note
from srrl_app.scan.base import Scan
from srrl_app.scoring.inputs import ResolvedInputs
from srrl_app.vocabulary import Point, Side


class ImageReference(NamedTuple):
    series_number: int | None = None
    image_number: int | None = None


def find_image(scan: Scan, point_lps: Point) -> ImageReference:
    geometry = scan.geometry
    k = round(float(geometry.lps_to_index(geometry.find_nearest_voxel_centre(point_lps))[2]))
    return ImageReference(scan.metadata.series_number, scan.get_image_number(k))


def add_side(inputs: ResolvedInputs, side: Side | None) -> ResolvedInputs:
    """`side` is the anatomy's. A given side overrides it, and a lobe alone must agree with it."""
    case = inputs.case
    if side is None:
        return inputs
    if case.side in (None, side):
        return inputs if "side" in inputs.given else inputs.replace_values("model", side=side)
    if "side" in inputs.given:
        message = f"Your side ({case.side}) was used, but the scan shows the {side} lung there."
        return inputs.add_note(create_note(NoteCode.SIDE_OVERRIDDEN, message, scan_side=side))
    raise SrrlError(
        ErrorCode.CONTRADICTION,
        f"lobe ({case.lobe}) is in the {case.side} lung, but the scan shows this nodule in the "
        f"{side} lung. Correct the lobe or, if the nodule is on the {case.side}, give side too.",
        names=["lobe", "side"],
        field="lobe",
        scan_side=side,
    )
