"""The `SeriesRepository` protocol, and the entries that a repository lists."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn, Protocol

lazy from pydicom import Dataset

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.scan.base import Scan, ScanMetadata
from srrl_app.scan.dicom.header_parser import Tags
from srrl_app.scan.dicom.metadata import build_scan_metadata
from srrl_app.scan.opening import ScanCandidate
from srrl_app.vocabulary import Point

_MAX_GAP_NOTES = 5


@dataclass(frozen=True)
class SeriesEntry:
    """A DICOM series or a volume file."""

    id: str  # a series UID, or a volume file's name without its extension
    format: str  # "DICOM", "NIfTI", "NRRD" or "MHA"
    tags: Tags  # `header_parser.TAGS` of one instance; empty for a volume file
    instance_count: int | None  # None if an archive does not report it
    error: SrrlError | None = None  # why it cannot be scored, as far as its headers show
    paths: tuple[str, ...] = ()
    shape_ijk: tuple[int, int, int] | None = None
    spacing_mm: Point | None = None
    notes: tuple[str, ...] = ()
    version: str = ""  # changes with its images, as far as a listing shows; it has no space

    @property
    def metadata(self) -> ScanMetadata:
        return build_scan_metadata(self.tags)


class SeriesRepository(Protocol):
    """Thread-safe. An `image_id` is looked up, and is never used as a path."""

    is_remote: bool

    def list_entries(self, patient_id: str | None = None) -> list[SeriesEntry]:
        """Return the current entries of any modality; with `patient_id`, its exact matches."""

    def get_entry(self, image_id: str) -> SeriesEntry:
        """Return the entry, or raise `unknown_image` or `ambiguous_image`."""

    def compute_fingerprint(self, image_id: str) -> str:
        """Return a string that changes whenever the scan must be opened again.

        Its text before any space is the entry's `version`.
        """

    def open_scan(self, image_id: str) -> Scan:
        """Read the scan's headers. Voxels are read on first use."""

    def store_datasets(self, datasets: Sequence[Dataset]) -> bool:
        """Store every dataset, or return False if the repository is read-only."""
        return False


class EmptyRepository(SeriesRepository):
    is_remote = False

    def list_entries(self, patient_id: str | None = None) -> list[SeriesEntry]:
        return []

    def get_entry(self, image_id: str) -> NoReturn:
        message = "Unknown image: this server was started without --studies. Upload the scan."
        raise SrrlError(ErrorCode.UNKNOWN_IMAGE, message)

    compute_fingerprint = open_scan = get_entry


def build_entry(candidate: ScanCandidate, validate_voxels: bool = False) -> SeriesEntry:
    """Open `candidate` to validate its headers and, with `validate_voxels`, its first slice."""
    paths = tuple(source.path for source in candidate.sources)
    entry = SeriesEntry(candidate.id, candidate.format, candidate.tags, len(paths), paths=paths)
    try:
        scan = candidate.open()
        geometry = scan.geometry
        gaps = map(geometry.describe_gap, geometry.missing_slice_gap_indices[:_MAX_GAP_NOTES])
        notes = (
            *(note.message for note in scan.metadata.notes),
            *(f"A slice is missing: {gap}." for gap in gaps),
        )
        entry = replace(
            entry, shape_ijk=geometry.shape_ijk, spacing_mm=geometry.spacing_mm, notes=notes
        )
        if validate_voxels:
            scan.read_hu(0, 1)
    except SrrlError as error:
        return replace(entry, error=error.copy_with())
    return entry


def build_unknown_image_error(image_id: str) -> SrrlError:
    sanitized_id = re.sub(r"[^\w .-]", "?", image_id[:80])
    return SrrlError(
        ErrorCode.UNKNOWN_IMAGE,
        f"Unknown image '{sanitized_id}'. Use a series UID, or the name of a volume file without "
        "its extension, as in the study list.",
    )
