"""The `srrl` command: runs a subcommand, and reports an `SrrlError` with exit status 2."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from srrl_app import __version__
lazy from srrl_app.cli.options import format_option
lazy from srrl_app.errors import SrrlError

# Name: (module in this package, summary). Each module has `add_arguments(parser)` and
# `run(arguments)`, and only the chosen one is imported, so that `--help` stays instant.
COMMANDS = {
    "score": ("score", "score nodules on one scan"),
    "detect": ("detect", "search one scan for nodule candidates, and score them"),
    "batch": ("batch", "score a table of nodules, or search a table of scans"),
    "serve": ("serve", "serve the REST API and the viewer"),
    "demo": ("demo", "score a generated chest phantom and open it in the viewer"),
    "inspect": ("inspect", "list the series in a directory, and whether each can be scored"),
    "install-viewer": ("install_viewer", "install the pinned OHIF build"),
    "train": ("train", "train a model on a cohort"),
    "evaluate": ("evaluate", "test models on a cohort and write a report"),
    "import": ("import_cohort", "turn a public data set into a cohort"),
    "recipe": ("recipe", "remake the shipped model from the public tables"),
    "train-detector": ("train_detector", "train the detector on the public scans"),
}


def main(argv: Sequence[str] | None = None) -> int:
    command_line = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="srrl",
        description="Malignancy scores for lung nodules on CT. For research; not a medical device.",
    )
    parser.add_argument("--version", action="version", version=f"srrl {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module_name, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if command_line[:1] == [name]:
            module = importlib.import_module(f"srrl_app.cli.{module_name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    arguments = parser.parse_args(command_line)
    try:
        arguments.run(arguments)
        return 0
    except KeyboardInterrupt:
        return 130
    except SrrlError as error:
        message = error.format_message(format_option)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    print(f"srrl: {message}", file=sys.stderr)
    return 2
