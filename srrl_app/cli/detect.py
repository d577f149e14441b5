"""`srrl detect`: search one scan for candidates, and score each as a click."""

import argparse
from pathlib import Path

from srrl_app.cli import single_scan
from srrl_app.cli.options import add_case_options, add_min_confidence_option
from srrl_app.parsing import parse_case
from srrl_app.scoring.exam.options import parse_exam_options
from srrl_app.scoring.search_inputs import (
    SEARCH_FIELD_SPECS,
    parse_min_confidence,
)
lazy from srrl_app.export.report import build_search_report
lazy from srrl_app.scoring.candidates import search_scan
lazy from srrl_app.scoring.scorer import Scorer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Candidates are suggestions for a reader. No candidates is not a clear scan."
    parser.add_argument("scan", type=Path, help=single_scan.SCAN_HELP)
    add_min_confidence_option(parser)
    single_scan.add_shared_options(parser)
    add_case_options(parser, SEARCH_FIELD_SPECS)


def run(arguments: argparse.Namespace) -> None:
    given, options = parse_case(vars(arguments)), parse_exam_options(vars(arguments))
    single_scan.validate_output_paths(arguments)
    scorer = Scorer.load(arguments.model, arguments.device)
    min_confidence = parse_min_confidence(vars(arguments), scorer)

    scan, prior = single_scan.open_scans(arguments, scorer)
    assert scan is not None
    prior_name = arguments.prior_scan and str(arguments.prior_scan)
    search = search_scan(scorer, scan, given, prior, prior_name, min_confidence)
    report = build_search_report(search, scorer.model_info, scan, prior, options)
    single_scan.write_outputs(arguments, report, scan, prior)
