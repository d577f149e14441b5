"""The Structured Reports (TID 1500). Slicer reads only volumetric groups, and OHIF only planar."""

import json
from collections.abc import Sequence
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes

from srrl_app.export import signing
from srrl_app.export.caveats import list_applicable_notes, list_caveats
from srrl_app.export.dicom import concepts, exam_content, header
from srrl_app.export.dicom.concepts import PRIVATE_SCHEME, Measurements, collect_measurements
from srrl_app.export.dicom.segmentation import ExportedNodule
from srrl_app.export.dicom.source import SourceImages
from srrl_app.export.formatting import RESEARCH_ONLY
from srrl_app.export.masks import find_plane_contours
from srrl_app.export.nodule_text import format_findings
from srrl_app.export.report import Report
from srrl_app.scoring.result import Result
from srrl_app.vocabulary import NODULE_STATUSES

Nodules = Sequence[ExportedNodule]


class ReportBuilder:
    def __init__(self, source: SourceImages, report: Report) -> None:
        self._source, self._report = source, report

    def build_volumetric_report(self, nodules: Nodules, seg: Dataset) -> Dataset:
        """Slicer fills its table by position, so each group has only the common measurements."""
        [image] = self._source.get_images([nodules[0].widest_slice_index])
        series = hd.sr.SourceSeriesForSegmentation(image.SeriesInstanceUID)
        measurements = [collect_measurements(nodule.result) for nodule in nodules]
        common_names = [name for name in measurements[0] if all(name in m for m in measurements)]
        groups = [
            self._build_group(
                hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations,
                nodule,
                {name: measurements[index][name] for name in common_names},
                referenced_segment=hd.sr.ReferencedSegment(
                    seg.SOPClassUID, seg.SOPInstanceUID, index + 1, source_series=series
                ),
            )
            for index, nodule in enumerate(nodules)
        ]
        return self._build_report(groups, nodules, [seg], header.VOLUMETRIC_SR)

    def build_planar_report(self, nodules: Nodules) -> Dataset:
        groups = [
            self._build_group(
                hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations,
                nodule,
                collect_measurements(nodule.result),
                referenced_region=self._build_region(nodule),
            )
            for nodule in nodules
        ]
        return self._build_report(groups, nodules, [], header.PLANAR_SR)

    def _build_region(self, nodule: ExportedNodule) -> hd.sr.ImageRegion:
        i, j, k = nodule.start_ijk
        origin = np.array([[i + 0.5, j + 0.5]])  # in DICOM, the first pixel's centre is (0.5, 0.5)
        image = self._source.build_reference(nodule.widest_slice_index)
        if nodule.mask is None:
            return hd.sr.ImageRegion("POINT", origin, image)
        contours = find_plane_contours(nodule.mask[nodule.widest_slice_index - k].astype(float))
        return hd.sr.ImageRegion("POLYLINE", max(contours, key=len) + origin, image)

    def _build_group(
        self, template: Any, nodule: ExportedNodule, measurements: Measurements, **region: Any
    ) -> Any:
        report, result = self._report, nodule.result
        model, guideline = report.model_info, report.exam.guideline
        group = template(
            hd.sr.TrackingIdentifier(nodule.tracking_uid, nodule.label),
            time_point_context=hd.sr.TimePointContext(str(report.metadata.study_date or "undated")),
            finding_type=codes.SCT.Nodule if result.status in NODULE_STATUSES else codes.SCT.Lesion,
            finding_sites=[
                hd.sr.FindingSite(*concepts.SITES[result.case.lobe or result.case.side])
            ],
            algorithm_id=hd.sr.AlgorithmIdentification(
                model["name"], model["version"], [f"sha256={model['sha256']}"]
            ),
            measurements=[
                hd.sr.Measurement(name, round(float(value), 4), unit)
                for name, (value, unit) in measurements.items()
            ],
            qualitative_evaluations=[
                hd.sr.QualitativeEvaluation(*pair)
                for pair in concepts.iter_evaluations(result, guideline)
            ],
            **region,
        )
        centre = json.dumps([round(mm, 2) for mm in nodule.centre_lps])
        comment = self._format_comment(result)
        for name, text in ((concepts.CENTRE, centre), (codes.DCM.Comment, comment)):
            group[0].ContentSequence.append(exam_content.create_text_item(name, text))
        return group

    def _format_comment(self, result: Result) -> str:
        """Viewers show a group without the rest of the report, so it repeats its caveats."""
        guideline, is_saved = self._report.exam.guideline, self._report.revision_uid is not None
        findings = format_findings(result, guideline, include_caveats=not is_saved)
        if is_saved:
            notes = list_caveats({1: result}, guideline)
        else:  # these also ask for missing inputs, which nobody has reviewed
            notes = [note.message for note in list_applicable_notes(result, guideline)]
        lines = [f"{name}: {text}" for name, text in findings.items()]
        if self._report.search:
            lines.insert(0, signing.format_status(self._report))
        return "\n".join([*lines, *notes, RESEARCH_ONLY])

    def _build_report(
        self, groups: list[Any], nodules: Nodules, seg: list[Dataset], kind: header.SeriesKind
    ) -> Dataset:
        report, source = self._report, self._source
        # An exam without nodules references one image, which identifies the series.
        key_slices = [nodule.widest_slice_index for nodule in nodules] or [0]
        slices = [k for nodule in nodules for k in nodule.slice_indices] or key_slices
        schemes = [hd.coding_schemes.CodingSchemeIdentificationItem(PRIVATE_SCHEME, "SRRL's codes")]
        dataset = hd.sr.ComprehensiveSR(
            source.get_images(slices) + seg,
            self._build_content(groups, source.get_images(key_slices)),
            is_complete=not signing.is_draft(report),
            coding_schemes=schemes,
            **header.build_header(report, kind),
        )
        if report.is_signed:
            exam_content.mark_as_verified(dataset, report.signatures[-1])
        header.add_predecessor(dataset, report, kind)
        return dataset

    def _build_content(self, groups: list[Any], images: list[Dataset]) -> Dataset:
        """highdicom's `MeasurementReport` requires a group, and has no items for the exam."""
        procedure = hd.sr.CodeContentItem(
            codes.DCM.ProcedureReported, codes.LN.CTUnspecifiedBodyRegion, "HAS CONCEPT MOD"
        )
        measurements = hd.sr.ContainerContentItem(
            codes.DCM.ImagingMeasurements, relationship_type="CONTAINS"
        )
        measurements.ContentSequence = hd.sr.ContentSequence(
            [item for group in groups for item in group]
        )
        root = hd.sr.ContainerContentItem(codes.DCM.ImagingMeasurementReport, template_id="1500")
        items = [
            *hd.sr.LanguageOfContentItemAndDescendants(hd.sr.templates.DEFAULT_LANGUAGE),
            *exam_content.build_observation_context(self._report),
            procedure,
            *hd.sr.ImageLibrary(images),
            *([measurements] if groups else []),
            exam_content.build_exam_container(self._report),
        ]
        root.ContentSequence = hd.sr.ContentSequence(items)
        return root
