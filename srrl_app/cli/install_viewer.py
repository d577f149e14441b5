"""`srrl install-viewer`: install the pinned OHIF build for `srrl serve`."""

import argparse
from pathlib import Path

lazy from srrl_app.server.viewer import installation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--from",
        dest="package",
        type=Path,
        metavar="FILE",
        help="the build's .tgz from `npm pack`, for a machine with no internet or no npm",
    )
    parser.epilog = "The destination is $SRRL_VIEWER, or else the user data directory."


def run(arguments: argparse.Namespace) -> None:
    if arguments.package:
        installation.install_from_file(arguments.package)
    elif not installation.is_installed():
        installation.install_from_npm()
    print(f"OHIF {installation.OHIF_VERSION} is installed in {installation.get_build_directory()}")
