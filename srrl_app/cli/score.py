"""`srrl score`: nodules on one scan, or one nodule from its measurements."""

import argparse
from pathlib import Path

from srrl_app.cli import single_scan
from srrl_app.cli.options import add_case_options
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.parsing import parse_case, parse_point
from srrl_app.scoring.exam.options import parse_exam_options
lazy from srrl_app.export.report import build_report
lazy from srrl_app.parsing.markups import read_points
lazy from srrl_app.scoring.result import build_queries
lazy from srrl_app.scoring.scorer import Scorer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("scan", nargs="?", type=Path, help=single_scan.SCAN_HELP)
    add("--at", action="append", default=[], metavar="X,Y,Z", help="a click in LPS mm; repeatable")
    add("--points", type=Path, metavar="FILE", help="clicks from a Slicer .mrk.json file")
    single_scan.add_shared_options(parser)
    add_case_options(parser)


def run(arguments: argparse.Namespace) -> None:
    points = [parse_point(text, "--at") for text in arguments.at]
    points += read_points(arguments.points) if arguments.points else []
    queries = build_queries(points, parse_case(vars(arguments)))
    options = parse_exam_options(vars(arguments))
    if arguments.scan and not points:
        raise SrrlError(
            ErrorCode.NO_POINTS,
            "A scan requires a point. Give --at=X,Y,Z or --points FILE, or run `srrl detect`.",
        )
    single_scan.validate_output_paths(arguments)

    scorer = Scorer.load(arguments.model, arguments.device)
    scan, prior = single_scan.open_scans(arguments, scorer)
    prior_name = arguments.prior_scan and str(arguments.prior_scan)
    results = scorer.score(scan, queries, prior, prior_name)
    for result in results:
        if result.error:
            raise result.error
    report = build_report(results, scorer.model_info, scan, prior, options)
    single_scan.write_outputs(arguments, report, scan, prior)
