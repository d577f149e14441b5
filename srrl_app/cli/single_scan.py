"""The options, the inputs and the outputs that `srrl score` and `srrl detect` share."""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from srrl_app.cli.options import add_field_options, add_model_options
from srrl_app.errors import ErrorCode, SrrlError, mark_prior_scan_errors
from srrl_app.filesystem import write_atomically
from srrl_app.scoring.exam.options import EXAM_OPTION_SPECS
lazy from srrl_app.cli.score_table import format_score_table
lazy from srrl_app.export.caveats import list_applicable_notes
lazy from srrl_app.export.dicom.objects import write_dicom
lazy from srrl_app.export.exam_text import format_mark_label
lazy from srrl_app.export.findings import format_findings_text
lazy from srrl_app.export.picture import render_picture_png
lazy from srrl_app.export.report import Report
lazy from srrl_app.export.serialization import serialize_report
lazy from srrl_app.export.summary import render_summary_html
lazy from srrl_app.scan.base import Scan
lazy from srrl_app.scan.opening import open_scan
lazy from srrl_app.scoring.scorer import Scorer

SCAN_HELP = "a DICOM directory or zip, or a NIfTI, NRRD or MHA file"


def add_shared_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--series", metavar="UID", help="the series' UID or number, if there are several")
    add("--prior-scan", type=Path, metavar="SCAN", help="an earlier scan of the same person")
    add("--prior-series", metavar="UID", help="as --series, for the prior scan")
    add_model_options(parser)
    add = parser.add_argument_group("output").add_argument
    stdout_formats = parser.add_mutually_exclusive_group()
    stdout_formats.add_argument(
        "--json", action="store_true", help="print JSON in place of the table"
    )
    stdout_formats.add_argument(
        "--findings", action="store_true", help="print text for a report instead"
    )
    add("--picture", type=Path, metavar="FILE.png", help="three planes with outline and score")
    add("--summary", type=Path, metavar="FILE.html", help="a one-page summary with the pictures")
    add("--dicom", type=Path, metavar="DIR", help="a DICOM SEG and structured reports")
    add_field_options(parser.add_argument_group("exam"), EXAM_OPTION_SPECS)


def validate_output_paths(arguments: argparse.Namespace) -> None:
    _require_suffix(arguments.picture, "--picture", (".png",))
    _require_suffix(arguments.summary, "--summary", (".html", ".htm"))


def open_scans(arguments: argparse.Namespace, scorer: Scorer) -> tuple[Scan | None, Scan | None]:
    """Return the scan and the prior."""
    scan = prior = None
    if arguments.scan:
        with ThreadPoolExecutor(1) as executor:
            executor.submit(scorer.load_networks)  # the graph compiles while the headers are read
            scan = open_scan(arguments.scan, arguments.series)
    if arguments.prior_scan:
        with mark_prior_scan_errors():
            prior = open_scan(arguments.prior_scan, arguments.prior_series)
    return scan, prior


def write_outputs(
    arguments: argparse.Namespace, report: Report, scan: Scan | None, prior: Scan | None
) -> None:
    _write_files(arguments, report, scan, prior)
    if arguments.json:
        print(json.dumps(serialize_report(report), indent=2))
    elif not arguments.findings:
        print(format_score_table(report))
    else:  # the notes are for the reader, and not for the report
        print(format_findings_text(report))
        for index, result in enumerate(report.results):
            label = format_mark_label(index, report.exam)
            for note in list_applicable_notes(result, report.exam.guideline):
                print(f"{label}: {note.message}", file=sys.stderr)


def _require_suffix(path: Path | None, option: str, suffixes: tuple[str, ...]) -> None:
    """This also prevents a mistyped path from overwriting a scan."""
    if path and path.suffix.lower() not in suffixes:
        raise SrrlError(
            ErrorCode.BAD_OUTPUT, f"{option} requires a file name with the suffix {suffixes[0]}."
        )


def _write_files(
    arguments: argparse.Namespace,
    report: Report,
    scan: Scan | None,
    prior: Scan | None,
) -> None:
    if arguments.dicom:
        if scan is None:
            raise SrrlError(ErrorCode.NEEDS_SCAN, "--dicom needs a DICOM scan and a point on it.")
        write_dicom(arguments.dicom, report, scan, prior)
    if arguments.picture:
        with write_atomically(arguments.picture) as temporary_path:
            temporary_path.write_bytes(render_picture_png(report, scan, prior))
    if arguments.summary:
        with write_atomically(arguments.summary) as temporary_path:
            temporary_path.write_text(render_summary_html(report, scan, prior), encoding="utf-8")
