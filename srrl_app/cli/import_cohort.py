"""`srrl import`: convert a public data set to a cohort table."""

import argparse
from pathlib import Path

from srrl_app.cli.cohort_options import add_workers_option, log_to_stderr
lazy from srrl_app.cohort.luna25.importer import import_luna25


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data_set", type=str.lower, choices=("luna25",))
    add("annotations", type=Path, metavar="CSV", help="the data set's annotations")
    add(
        "--images",
        type=Path,
        metavar="DIR",
        help="the .mha scans, or the blocks' image/ and metadata/ (default: the CSV's directory)",
    )
    add("--out", type=Path, required=True, metavar="COHORT", help="the table to write")
    add_workers_option(parser)


def run(arguments: argparse.Namespace) -> None:
    image_directory = arguments.images or arguments.annotations.parent
    with log_to_stderr():
        import_luna25(arguments.annotations, image_directory, arguments.out, arguments.workers)
