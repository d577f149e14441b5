"""Find and open the scan in a directory, a zip or a single file."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from pathlib import Path

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.filesystem import require_accessible
from srrl_app.scan.base import Scan
from srrl_app.scan.dicom.header_parser import DicomFile, Tags, parse_dicom_file
from srrl_app.scan.dicom.scan import DicomScan
from srrl_app.scan.dicom.series import build_series_stack, get_series_tags, group_by_series
from srrl_app.scan.sources import FileSource, Source, walk_files
from srrl_app.scan.validation import MAX_FILES
from srrl_app.scan.volumes.scan import VolumeScan, detect_volume_format
lazy from srrl_app.scan.zip_members import list_zip_members

_FORMAT_HINT = "Provide a DICOM directory or zip, or a NIfTI, NRRD or MHA file."
_MAX_LISTED_CANDIDATES = 12


@dataclass(frozen=True)
class ScanCandidate:
    """A DICOM series or a volume file that has not been validated."""

    id: str  # a series' UID, or a volume file's name without its suffixes
    format: str
    tags: Tags
    sources: Sequence[Source]
    open: Callable[[], Scan]

    @classmethod
    def from_series(cls, uid: str, files: list[DicomFile]) -> ScanCandidate:
        sources = [file.source for file in files]
        get_stack = cache(partial(build_series_stack, files))
        return cls(uid, "DICOM", get_series_tags(files), sources, lambda: DicomScan(get_stack()))

    @classmethod
    def from_volume(cls, source: Source, format: str) -> ScanCandidate:
        name = Path(source.name)
        stem = Path(name.stem).stem if name.suffix.lower() == ".gz" else name.stem
        return cls(stem, format, {}, [source], partial(VolumeScan, source, format))

    def __str__(self) -> str:
        if self.format != "DICOM":
            return f"{self.id} ({self.format} file)"
        number, description = self.tags.get("SeriesNumber"), self.tags.get("SeriesDescription")
        file_count = f"{len(self.sources)} file{'s' * (len(self.sources) != 1)}"
        parts = [number and f"number {number}", self.tags.get("Modality"), file_count, description]
        return f"{self.id} ({', '.join(filter(None, parts))})"


def open_scan(path: Path, series: str | None = None) -> Scan:
    """Read the headers of the only valid scan at `path`, or of the one selected by `series`.

    `series` is a series' UID or number, or a volume file's name. Voxels are read lazily, so the
    files must not change while the scan is in use.
    """
    candidates = find_candidates(path)
    if series is not None:
        candidates = _select_candidates(candidates, series.strip())
    else:  # a volume file next to a CT series is a mask or a copy of it
        candidates = [c for c in candidates if c.tags.get("Modality") == "CT"] or candidates
    if len(candidates) == 1:
        return candidates[0].open()

    valid, scans, failures = [], [], []
    for candidate in candidates:
        try:
            scans.append(candidate.open())
            valid.append(candidate)
        except SrrlError as error:
            if error.code != ErrorCode.NOT_CT:
                failures.append((candidate, error))
    options = valid + [c for c, error in failures if not _can_skip_candidate(c, error, valid)]
    if len(scans) == len(options) == 1:
        return scans[0]
    if scans:
        message = f"There are several CT series: {_format_candidates(options)}. Select one."
        raise SrrlError(ErrorCode.SEVERAL_SERIES, message, parameter="series")
    if failures:
        raise max(failures, key=lambda failure: len(failure[0].sources))[1]
    cause = f"{path.absolute().name} contains no CT series, only {_format_candidates(candidates)}"
    raise SrrlError(ErrorCode.NOT_CT, f"{cause}. Provide a chest CT.")


def _can_skip_candidate(
    candidate: ScanCandidate, error: SrrlError, valid_candidates: list[ScanCandidate]
) -> bool:
    """A damaged series, or a thick one from another visit, may be the one that the user means."""
    return error.code == ErrorCode.NOT_A_VOLUME or (
        error.code == ErrorCode.THICK_SLICES
        and all(
            candidate.tags.get(keyword) == other.tags.get(keyword)
            for other in valid_candidates
            for keyword in ("PatientID", "StudyDate")
        )
    )


def find_candidates(path: Path) -> list[ScanCandidate]:
    """Return every series and volume file at `path`, ignoring other files. Raise if none exists."""
    if candidates := collect_candidates(_list_sources(path)):
        return candidates
    if path.is_dir() or _is_zip(path):
        raise build_no_scan_error(path)
    message = f"Cannot read {path.name}: it is damaged, or not a CT scan. {_FORMAT_HINT}"
    raise SrrlError(ErrorCode.UNREADABLE, message, file=path.name)


def build_no_scan_error(path: Path) -> SrrlError:
    name = path.absolute().name
    return SrrlError(ErrorCode.NO_CT, f"No CT scan was found in {name}. {_FORMAT_HINT}", file=name)


def collect_candidates(
    sources: Iterable[Source], skips_unreadable: bool = False
) -> list[ScanCandidate]:
    files, volumes = [], []
    for source in sources:
        try:
            if file := parse_dicom_file(source):
                files.append(file)
            elif format := detect_volume_format(source):
                volumes.append(ScanCandidate.from_volume(source, format))
        except SrrlError:
            if not skips_unreadable:
                raise
    return [ScanCandidate.from_series(*item) for item in group_by_series(files).items()] + volumes


def _list_sources(path: Path) -> Sequence[Source]:
    if path.is_dir():
        files = list(islice(walk_files(path), MAX_FILES + 1))
        if len(files) > MAX_FILES:
            cause = f"{path.absolute().name} exceeds the limit of {MAX_FILES:,} files"
            message = f"{cause}. Provide the directory of one scan."
            raise SrrlError(ErrorCode.TOO_LARGE, message, max_files=MAX_FILES)
        return files
    if not path.is_file():
        require_accessible(path)
        raise SrrlError(ErrorCode.NOT_FOUND, f"The scan {path} does not exist. Check the path.")
    return list_zip_members(path) if _is_zip(path) else [FileSource.from_path(path)]


def _is_zip(path: Path) -> bool:
    return FileSource.from_path(path).read_prefix(4) in (b"PK\3\4", b"PK\5\6")


def _select_candidates(candidates: list[ScanCandidate], series: str) -> list[ScanCandidate]:
    matches = [c for c in candidates if c.id == series] or [
        c
        for c in candidates
        if series == (c.tags.get("SeriesNumber") if c.tags else c.sources[0].name)
    ]
    if not matches:
        message = f"There is no series {series}. Select one of: {_format_candidates(candidates)}."
        raise SrrlError(ErrorCode.UNKNOWN_SERIES, message, series=series)
    return matches


def _format_candidates(candidates: list[ScanCandidate]) -> str:
    omitted_count = len(candidates) - _MAX_LISTED_CANDIDATES
    suffix = f"; and {omitted_count} more, which `srrl inspect` lists" if omitted_count > 0 else ""
    return "; ".join(map(str, candidates[:_MAX_LISTED_CANDIDATES])) + suffix
