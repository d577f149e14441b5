"""Compare S-RRL, B-RRL, D-RRL, the supervised control and Brock on the NLST screens, out of fold.

python -m benchmarks.variants DATA OUT
"""

import argparse
import json
from pathlib import Path

from srrl_app.cli.main import main as run_srrl

VARIANTS = {"S-RRL": "serial", "B-RRL": "baseline", "D-RRL": "diagnosis", "Control": "supervised"}
COLUMNS = [*VARIANTS, "brock", "size"]


def compare_variants(cohort: Path, output_directory: Path) -> dict:
    for name, variant in VARIANTS.items():
        options = ["--variant", variant, "--cross-validate", "--overwrite"]
        assert run_srrl(["train", str(cohort), f"--out={output_directory / name}", *options]) == 0
    models = [f"--model={output_directory / name}" for name in VARIANTS]
    report_directory = output_directory / "report"
    assert run_srrl(["evaluate", str(cohort), *models, f"--out={report_directory}"]) == 0
    return json.loads((report_directory / "report.json").read_text())


def format_report(report: dict) -> str:
    def get_subgroup_aucs(grouping: str, level: str) -> dict:
        methods = report["subgroups"][grouping][level]["methods"]
        return {name: methods[name]["auc"] for name in COLUMNS}

    aucs = {
        "Baseline screen": report["auc"]["baseline"],
        "Last screen": report["auc"]["last"],
        "Lung-RADS 3 and 4A": get_subgroup_aucs("lung_rads", "3 and 4A"),
        "6 to 14 mm": get_subgroup_aucs("size", "6 to 14 mm"),
    }
    rows = [["AUC", *VARIANTS, "Brock", "Size"], ["---"] * (len(COLUMNS) + 1)]
    for title, auc_by_method in aucs.items():
        rows.append([title, *(f"{auc_by_method[name]['value']:.3f}" for name in COLUMNS)])
    lines = [f"| {' | '.join(row)} |" for row in rows]
    interval = "{value:+.3f} ({low:+.3f} to {high:+.3f})"
    lines += [
        f"{family}: S-RRL - {test['second']} = {interval.format(**test)}, "
        f"Hochberg P = {test['p_hochberg_two_sided']:.3f}"
        for family, tests in report["auc_tests"].items()
        for test in tests
        if test["first"] == "S-RRL"
    ]
    lines += [
        f"NRI of S-RRL against {reference}: {interval.format(**nri)}, z = {nri['z']:.2f}"
        for reference, nri in report["reclassification"]["S-RRL"].items()
    ]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the public data directory")
    parser.add_argument("out", type=Path, help="a directory for the bundles and the report")
    options = parser.parse_args()
    print(format_report(compare_variants(options.data / "nlst" / "screens.csv", options.out)))


if __name__ == "__main__":
    main()
