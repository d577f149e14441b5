"""`srrl inspect`: list the scans at a path, and whether each can be scored."""

import argparse
import json
from pathlib import Path
from typing import Any

lazy from srrl_app.repository.base import SeriesEntry, build_entry
lazy from srrl_app.repository.directory import DirectoryRepository
lazy from srrl_app.scan.opening import build_no_scan_error, find_candidates


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="a directory, a zip or one file")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(arguments: argparse.Namespace) -> None:
    path: Path = arguments.path
    if path.is_dir():
        entries = DirectoryRepository(path, validate_voxels=True).list_entries()
    else:
        entries = [build_entry(scan, validate_voxels=True) for scan in find_candidates(path)]
    if not entries:
        raise build_no_scan_error(path)
    records = [_build_record(entry) for entry in entries]
    if arguments.json:
        print(json.dumps({"series": records}, indent=2))
        return
    for record in records:
        print(*map(_sanitize_line, _format_record(record)), sep="\n  ", end="\n\n")
    scorable_count = sum(record["scorable"] for record in records)
    hint = " Pick one with `srrl score --series ID`." if scorable_count > 1 else ""
    print(f"{scorable_count} of {len(records)} can be scored.{hint}")


def _build_record(entry: SeriesEntry) -> dict[str, Any]:
    metadata, error = entry.metadata, entry.error
    return {
        "id": entry.id,
        "format": entry.format,
        "modality": entry.tags.get("Modality"),
        "series_number": entry.tags.get("SeriesNumber"),
        "description": entry.tags.get("SeriesDescription"),
        "patient_id": metadata.patient_id,
        "study_date": metadata.study_date and metadata.study_date.isoformat(),
        "files": entry.instance_count,
        "first_file": entry.paths[0],
        "shape_ijk": entry.shape_ijk,
        "spacing_mm": entry.spacing_mm and [round(step, 4) for step in entry.spacing_mm],
        "scorable": error is None,
        "code": error and error.code,
        "reason": error and error.message,
        "notes": entry.notes,
    }


def _format_record(record: dict[str, Any]) -> list[str]:
    summary = [
        " ".join(filter(None, [record["format"], record["modality"]])),
        record["series_number"] and f"series {record['series_number']}",
        record["description"] and f'"{record["description"]}"',
        record["patient_id"] and f"patient {record['patient_id']}",
        record["study_date"],
    ]
    path = record["first_file"]
    lines = [
        record["id"] or "(no series UID)",
        ", ".join(filter(None, summary)),
        path if record["files"] == 1 else f"{record['files']} files in {Path(path).parent}",
    ]
    if record["shape_ijk"]:
        template = "{:.4g} x {:.4g} x {:.4g} voxels of {:.4g} x {:.4g} x {:.4g} mm"
        lines.append(template.format(*record["shape_ijk"], *record["spacing_mm"]))
    status = "Can be scored." if record["scorable"] else f"Cannot be scored. {record['reason']}"
    return [*lines, status, *record["notes"]]


def _sanitize_line(line: str) -> str:
    """Tags and file names can contain terminal control codes."""
    return "".join(character if character.isprintable() else "?" for character in line)
