"""Nodules as masks on the CT's own voxels, and as the segments of a DICOM SEG."""

from collections.abc import Mapping, Sequence
from typing import Any

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom.sr.codedict import codes

from srrl_app.export.dicom.source import SourceImages
from srrl_app.export.dicom.tracking import derive_uid
from srrl_app.export.items import ExamItem
from srrl_app.export.report import Report
from srrl_app.scan.cube import rasterize_outline
from srrl_app.scan.geometry import Geometry


class ExportedNodule:
    mask: NDArray[np.bool_] | None = None  # cropped, [k, j, i]; None if only the reader measured
    start_ijk: tuple[int, ...]  # the mask's first voxel or, without a mask, the point's voxel

    def __init__(self, item: ExamItem, tracking_uid: str, geometry: Geometry) -> None:
        result = item.result
        centre_lps = result.centre_lps or result.point_lps
        assert centre_lps is not None
        self.result, self.centre_lps = result, centre_lps
        self.label, self.tracking_uid = item.label, tracking_uid
        if result.outline is None:
            index = geometry.lps_to_index(geometry.find_nearest_voxel_centre(centre_lps))
            self.start_ijk = tuple(round(value) for value in index)
        else:
            self.mask, self.start_ijk = rasterize_outline(result.outline, geometry)
        slice_areas = np.ones(1) if self.mask is None else self.mask.sum(axis=(1, 2))
        self.slice_indices: list[int] = (self.start_ijk[2] + np.flatnonzero(slice_areas)).tolist()
        self.widest_slice_index = self.start_ijk[2] + int(slice_areas.argmax())


def build_segmentation(
    source: SourceImages,
    nodules: Sequence[ExportedNodule],
    report: Report,
    header: Mapping[str, Any],
) -> hd.seg.Segmentation:
    slices = source.list_seg_slices(k for nodule in nodules for k in nodule.slice_indices)
    columns, rows, _ = source.geometry.shape_ijk
    masks = np.zeros((len(slices), rows, columns, len(nodules)), np.bool_)
    for segment, nodule in enumerate(nodules):
        assert nodule.mask is not None
        (i, j, first_k), (_, height, width) = nodule.start_ijk, nodule.mask.shape
        for k in nodule.slice_indices:
            plane = masks[slices.index(k), :, :, segment]
            plane[j : j + height, i : i + width] = nodule.mask[k - first_k]

    model = report.model_info
    algorithm = hd.AlgorithmIdentificationSequence(
        model["name"],
        codes.DCM.ArtificialIntelligence,
        model["version"],
        parameters={"sha256": model["sha256"]},
    )
    descriptions = [
        hd.seg.SegmentDescription(
            number,
            nodule.label,
            codes.SCT.MorphologicallyAbnormalStructure,
            codes.SCT.Nodule,
            "AUTOMATIC" if report.search else "SEMIAUTOMATIC",
            algorithm,
            tracking_uid=nodule.tracking_uid,
            tracking_id=nodule.label,
            anatomic_regions=[codes.SCT.Lung],
            display_color=hd.color.CIELabColor.from_rgb(255, 214, 0),
        )
        for number, nodule in enumerate(nodules, 1)
    ]
    seg = hd.seg.Segmentation(source.get_images(slices), masks, "BINARY", descriptions, **header)
    # highdicom received only the outlined slices, whose spacing can differ from the scan's.
    measures = seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    measures.SpacingBetweenSlices = round(source.geometry.spacing_mm[2], 6)
    # highdicom's is random, and a second export of one instance must have the same content.
    for item in (*seg.DimensionOrganizationSequence, *seg.DimensionIndexSequence):
        item.DimensionOrganizationUID = derive_uid(seg.SOPInstanceUID)
    return seg
