"""Options that several commands share."""

import argparse
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from srrl_app.field_spec import FieldSpec
from srrl_app.vocabulary import FIELD_SPECS
lazy from srrl_app.scoring.search_inputs import MIN_CONFIDENCE_SPEC


def add_case_options(
    parser: argparse.ArgumentParser, specs: Mapping[str, FieldSpec] = FIELD_SPECS
) -> None:
    """Add a text option for each field. Parse them with `parse_case(vars(arguments))`."""
    group = parser.add_argument_group(
        "known values", "A value given here replaces the measured one. An omitted value is unknown."
    )
    add_field_options(group, specs)


def add_field_options(group: argparse._ArgumentGroup, specs: Mapping[str, FieldSpec]) -> None:
    for name, spec in specs.items():
        help_text = f"{spec.help}: {', '.join(spec.choices)}" if spec.choices else spec.help
        add = partial(group.add_argument, format_option(name), help=help_text.replace("%", "%%"))
        if spec.json_type == "boolean":
            add(nargs="?", const="yes", metavar="yes|no")
        elif spec.choices:
            add(action="append" if spec.json_type == "array" else "store", metavar="NAME")
        else:
            add(metavar="X,Y,Z" if spec.json_type == "array" else spec.unit.upper() or "N")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", type=Path, metavar="BUNDLE", help="a bundle (default: the shipped model)")
    add("--device", type=str.lower, default="cpu", help="cpu (default) or cuda")


def add_min_confidence_option(parser: argparse.ArgumentParser) -> None:
    help_text = f"{MIN_CONFIDENCE_SPEC.help}; from 0, which lists every candidate, to 1"
    parser.add_argument("--min-confidence", metavar="P", help=help_text)


def format_option(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def parse_positive_int(text: str) -> int:
    """An argparse type."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)
