"""`srrl evaluate`: test bundles on a cohort, and write a report."""

import argparse
from contextlib import suppress
from pathlib import Path

from srrl_app.cli.cohort_options import add_cohort_options, log_to_stderr, read_cohort_argument
lazy from srrl_app.evaluation.pipeline import evaluate_models
lazy from srrl_app.evaluation.sample import COMPARATOR_LABELS

_AUC_LINE = "{value:.3f} ({low:.3f} to {high:.3f}), of {cases:,} {unit}s with {cancers:,} cancers"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--model",
        type=Path,
        action="append",
        metavar="BUNDLE",
        help="a bundle directory; repeat it to compare models (default: the shipped model)",
    )
    add("--out", type=Path, required=True, metavar="DIR", help="for report.html, JSON and CSV")
    add(
        "--unrelated-ids",
        action="store_true",
        help="the cohort's IDs are unrelated to those of the training set, even where equal",
    )
    add(
        "--cancer-share",
        type=_parse_prevalence,
        metavar="SHARE",
        help="reweight calibration and net benefit to this cancer prevalence, such as 0.04",
    )
    add("--device", type=str.lower, default="cpu", help="cpu (default) or cuda")
    add_cohort_options(parser)


def run(arguments: argparse.Namespace) -> None:
    with log_to_stderr():
        report = evaluate_models(
            read_cohort_argument(arguments),
            arguments.model or [None],
            arguments.out,
            unrelated_ids=arguments.unrelated_ids,
            prevalence=arguments.cancer_share,
            device=arguments.device,
            worker_count=arguments.workers,
        )
    for time_point, title in (("baseline", "Baseline"), ("follow_up", "Follow-up")):
        aucs = report["auc"][time_point]
        if time_point == "baseline" or any(auc["cases"] for auc in aucs.values()):
            print(f"{title} AUC (95% interval):")
            for name, auc in aucs.items():
                text = auc["note"] or _AUC_LINE.format(**auc, unit=report["unit"])
                print(f"  {COMPARATOR_LABELS.get(name, name)}: {text}")
    print(f"Wrote {arguments.out / 'report.html'}")


def _parse_prevalence(text: str) -> float:
    with suppress(ValueError):
        prevalence = float(text[:-1]) / 100 if text.endswith("%") else float(text)
        if 0 < prevalence < 1:
            return prevalence
    raise argparse.ArgumentTypeError(f"{text!r} is not a fraction between 0 and 1, such as 0.04")
