"""Options and logging of the commands that read a cohort."""

import argparse
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from srrl_app.cli.options import parse_positive_int
from srrl_app.cores import get_cpu_count
lazy from srrl_app.cohort.model import Cohort
lazy from srrl_app.cohort.reader import read_cohort

_MAX_DEFAULT_WORKERS = 8  # each worker holds a scan in memory


def add_cohort_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    columns = "person_id, year and cancer, and scan, x, y and z or long_axis_mm"
    add("cohort", type=Path, metavar="COHORT", help=f"CSV or .xlsx with {columns}")
    add("--ignore-scans", action="store_true", help="use only the cohort's measurements")
    add("--skip-bad-rows", action="store_true", help="list bad rows and exclude them")
    add_workers_option(parser)


def add_workers_option(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(workers=min(get_cpu_count(), _MAX_DEFAULT_WORKERS))
    help_text = "scans to read concurrently (default: %(default)s)"
    parser.add_argument("--workers", type=parse_positive_int, metavar="N", help=help_text)


def read_cohort_argument(arguments: argparse.Namespace) -> Cohort:
    return read_cohort(
        arguments.cohort,
        use_scans=not arguments.ignore_scans,
        skip_bad_rows=arguments.skip_bad_rows,
        worker_count=arguments.workers,
    )


@contextmanager
def log_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("srrl_app"), logging.StreamHandler(sys.stderr)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
