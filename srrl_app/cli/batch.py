"""`srrl batch`: score a table of nodules, or search a table of scans."""

import argparse
import gc
from pathlib import Path

from srrl_app.cli.options import add_min_confidence_option, add_model_options, parse_positive_int
from srrl_app.parsing import parse_field
from srrl_app.scoring.search_inputs import MIN_CONFIDENCE_SPEC
lazy from srrl_app.batch.pipeline import run_batch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "To resume an interrupted run, repeat the command."
    add = parser.add_argument
    columns = "scan, x, y and z, or long_axis_mm, or both"
    add("table", type=Path, metavar="NODULES", help=f"CSV or .xlsx with the columns {columns}")
    add("--out", type=Path, required=True, metavar="SCORES", help="the results: CSV or .xlsx")
    add("--detect", action="store_true", help="search each row's scan, if the row has no nodule")
    add_min_confidence_option(parser)
    add("--outlines", type=Path, metavar="DIR", help="write each outline here as a NIfTI mask")
    add("--workers", type=parse_positive_int, metavar="N", help="processes (default: one per core)")
    add("--cluster", metavar="ADDRESS", help="read the scans on this Dask scheduler's workers")
    add_model_options(parser)


def run(arguments: argparse.Namespace) -> None:
    gc.set_threshold(100_000)  # the default spends much of a large table's time in the collector
    run_batch(
        arguments.table,
        arguments.out,
        outline_directory=arguments.outlines,
        bundle=arguments.model,
        device=arguments.device,
        worker_count=arguments.workers,
        cluster_address=arguments.cluster,
        detect=arguments.detect,
        min_confidence=parse_field(vars(arguments), "min_confidence", MIN_CONFIDENCE_SPEC),
    )
