"""`srrl train-detector`: train the detector on the public scans, and add it to a bundle."""

import argparse
from pathlib import Path

from srrl_app.extras import require_extra
lazy from srrl_app.model.bundle import load_bundle
lazy from srrl_app.training.detection.recipe import DetectorRecipe, train_detector
lazy from srrl_app.training.device import DeviceConfig


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="the directory with lidc/ and lungs/ (see docs/data.md)")
    add("--out", type=Path, required=True, metavar="BUNDLE", help="the directory to create")
    add(
        "--model", type=Path, metavar="BUNDLE", help="the bundle to copy; default: shipped"
    )
    add("--test-fold", type=int, choices=range(5), help="exclude this fold, for testing")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add("--device", type=str.lower, help="cpu or cuda (default: a GPU if there is one)")


def run(arguments: argparse.Namespace) -> None:
    require_extra("train", "srrl train-detector")
    base, config = load_bundle(arguments.model), DeviceConfig.from_name(arguments.device, 0)
    recipe = DetectorRecipe(seed=arguments.seed)
    train_detector(arguments.data, arguments.test_fold, recipe, base, arguments.out, config)
    print(f"Wrote {arguments.out}")
