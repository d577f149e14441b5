"""`srrl train`: train a bundle on a cohort."""

import argparse
from pathlib import Path

from srrl_app.cli.cohort_options import add_cohort_options, log_to_stderr, read_cohort_argument
lazy from srrl_app.training.config import read_settings
lazy from srrl_app.training.destination import Destination
lazy from srrl_app.training.pipeline import TrainingOptions, train_bundle

_SETTING_NAMES = ("variant", "anchor", "seed", "test_fold", "cross_validate")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "To resume an interrupted run, repeat the command."
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="BUNDLE", help="the directory to create")
    add(
        "--variant",
        type=str.lower,
        choices=("serial", "baseline", "diagnosis", "supervised"),
        help="S-RRL (default), B-RRL, D-RRL, or a control without value iteration",
    )
    add("--test-fold", type=int, metavar="N", help="exclude this fold from training, for testing")
    add(
        "--cross-validate",
        action="store_true",
        default=None,
        help="also train once without each fold, for out-of-fold scores of everyone",
    )
    add(
        "--anchor",
        type=str.lower,
        choices=("sensitivity", "none"),
        help="set the tier thresholds by sensitivity (default), or keep the paper's raw scale",
    )
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--config", type=Path, metavar="TOML", help="settings; the options above override them")
    add("--overwrite", action="store_true", help="replace a bundle at --out")
    add("--cache", type=Path, metavar="DIR", help="cube cache (default: srrl-cubes, beside --out)")
    add("--device", type=str.lower, help="cpu or cuda (default: a GPU if there is one)")
    add_cohort_options(parser)


def run(arguments: argparse.Namespace) -> None:
    overrides = {name: getattr(arguments, name) for name in _SETTING_NAMES}
    settings = read_settings(arguments.config, overrides)
    destination = Destination(arguments.out.resolve(), arguments.overwrite)
    destination.require_writable()
    # Sibling bundles share the default cache, so that each variant reuses the cubes.
    cache = arguments.cache or destination.directory.with_name("srrl-cubes")
    options = TrainingOptions(arguments.skip_bad_rows, cache, arguments.device, arguments.workers)
    with log_to_stderr():
        train_bundle(read_cohort_argument(arguments), destination, settings, options)
