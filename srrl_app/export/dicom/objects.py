"""Build the DICOM objects of an exam, in the scan's study."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from pydicom import Dataset

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.export.dicom import header, tracking
from srrl_app.export.dicom.report import ReportBuilder
from srrl_app.export.dicom.segmentation import ExportedNodule, build_segmentation
from srrl_app.export.dicom.source import SourceImages
from srrl_app.export.items import list_items
from srrl_app.export.report import Report
from srrl_app.filesystem import write_atomically
from srrl_app.scan.base import Scan
lazy from srrl_app.export.dicom.documents import build_encapsulated_pdf, build_secondary_capture
lazy from srrl_app.export.key_images import render_key_images
lazy from srrl_app.export.pdf.document import lay_out_pdf


def build_dicom_objects(
    report: Report, scan: Scan, prior: Scan | None, earlier_reports: Iterable[Dataset] = ()
) -> list[Dataset]:
    """Return the SEG and the volumetric SR if a nodule has an outline, then the planar SR.

    A saved read adds the PDF and the key images. Any other report inherits its tracking UIDs from
    `earlier_reports`, the planar SRs of earlier exports.
    """
    source = SourceImages(scan)
    nodules = _list_nodules(report, scan, prior, earlier_reports)
    builder, datasets = ReportBuilder(source, report), []
    if outlined := [nodule for nodule in nodules if nodule.mask is not None]:
        seg_header = header.build_header(report, header.SEG)
        seg: Dataset = build_segmentation(source, outlined, report, seg_header)
        datasets += [seg, builder.build_volumetric_report(outlined, seg)]
    datasets.append(builder.build_planar_report(nodules))
    if report.revision_uid:
        datasets += _iter_documents(report, source, scan, prior)
    if report.saved_at:
        for dataset in datasets:
            header.set_times(dataset, report.saved_at)
    return datasets


def get_file_name(dataset: Dataset) -> str:
    return f"{header.SERIES_KINDS[dataset.SeriesNumber].file_prefix}{dataset.SOPInstanceUID}.dcm"


def write_dicom(
    directory: Path, report: Report, scan: Scan, prior: Scan | None = None
) -> list[Path]:
    """Add the objects to `directory`, inheriting tracking UIDs from the reports already in it."""
    datasets = build_dicom_objects(report, scan, prior, tracking.find_directory_reports(directory))
    paths = [directory / get_file_name(dataset) for dataset in datasets]
    with ExitStack() as stack:
        for dataset, path in zip(datasets, paths, strict=True):
            dataset.save_as(stack.enter_context(write_atomically(path)), enforce_file_format=True)
    return paths


def _list_nodules(
    report: Report, scan: Scan, prior: Scan | None, earlier_reports: Iterable[Dataset]
) -> list[ExportedNodule]:
    """Return the exam's items in order of number."""
    items = sorted(list_items(report), key=lambda item: item.number)
    if not items and not (report.revision_uid or report.search):
        message = "There is no nodule to save. Click a nodule's centre, or give its long axis."
        raise SrrlError(ErrorCode.NOTHING_TO_EXPORT, message)
    untracked = [item.result for item in items if not item.track]
    uids = iter(tracking.assign_tracking_uids(untracked, scan, prior, earlier_reports))
    return [
        ExportedNodule(item, item.track.tracking_uid if item.track else next(uids), scan.geometry)
        for item in items
    ]


def _iter_documents(
    report: Report, source: SourceImages, scan: Scan, prior: Scan | None
) -> Iterator[Dataset]:
    key_images = render_key_images(report, scan, prior)
    yield build_encapsulated_pdf(report, lay_out_pdf(report, key_images), *source.get_images([0]))
    for images in key_images:
        yield build_secondary_capture(report, images, *source.get_images([images.slice_index]))
