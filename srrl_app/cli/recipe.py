"""`srrl recipe`: retrain the shipped model from the public tables."""

import argparse
from pathlib import Path

from srrl_app.extras import require_extra
lazy from srrl_app.training.segmentation.recipe import Recipe, run_recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="the directory with lidc/, nlst/ and scans/ (see docs/data.md)")
    add("--out", type=Path, required=True, metavar="BUNDLE", help="the model trained on all folds")
    held_out_help = "also train without fold 4, for testing; kept if it exists"
    add("--held-out", type=Path, metavar="BUNDLE", help=held_out_help)


def run(arguments: argparse.Namespace) -> None:
    require_extra("train", "srrl recipe")
    run_recipe(arguments.data, arguments.held_out, arguments.out, Recipe())
    print(f"Wrote {arguments.out}")
