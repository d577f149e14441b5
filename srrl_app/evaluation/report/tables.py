"""Flatten the report into the rows of its CSV files."""

from collections.abc import Iterator, Mapping
from typing import Any

from srrl_app.evaluation.sample import Sample
from srrl_app.evaluation.statistics.estimate import JsonObject


def build_tables(report: JsonObject, samples: Mapping[str, Sample]) -> dict[str, list[JsonObject]]:
    """Return the rows of each CSV file, by file name."""
    subgroups = {
        grouping: {level: group["methods"] for level, group in levels.items()}
        for grouping, levels in report["subgroups"].items()
    }
    curves = report["decision_curves"]
    return {
        "report.csv": _to_rows(report["auc"], "screen", "method"),
        "report-tests.csv": [
            {"family": family, **test}
            for family, tests in report["auc_tests"].items()
            for test in tests
        ],
        "report-subgroups.csv": _to_rows(subgroups, "grouping", "level", "method"),
        "report-reclassification.csv": _to_rows(report["reclassification"], "model", "against"),
        "report-tiers.csv": _to_rows(report["tier_cancer_rates"], "method", "tier"),
        "report-tier-shares.csv": _to_rows(report["tier_cancer_shares"], "model", "screen", "tier"),
        "report-risk-groups.csv": [
            {"model": name, **group}
            for name, groups in report["risk_groups"].items()
            for group in groups
        ],
        "report-calibration.csv": _to_rows(report["calibration"]["methods"], "method"),
        "report-decision-curves.csv": [
            {"method": name, "threshold": threshold, "net_benefit": benefit}
            for name, benefits in {"work up all": curves["all"], **curves["methods"]}.items()
            for threshold, benefit in zip(curves["thresholds"], benefits, strict=True)
        ],
        "report-characteristics.csv": _to_rows(
            report["characteristics"], "of", "characteristic", "among", "figure"
        ),
        "report-scores.csv": [row for item in samples.items() for row in _iter_scores(*item)],
    }


def _to_rows(tree: Any, *columns: str) -> list[JsonObject]:
    """Return one row for each node at depth `len(columns)`. The node's path fills `columns`."""
    if not columns:
        return [dict(_iter_leaves(tree))]
    first, *rest = columns
    return [{first: key, **row} for key, node in tree.items() for row in _to_rows(node, *rest)]


def _iter_leaves(tree: Any, *path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(tree, dict | list):
        for key, node in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _iter_leaves(node, *path, str(key))
    else:
        yield "_".join(path) or "value", tree


def _iter_scores(time_point: str, sample: Sample) -> Iterator[JsonObject]:
    for row in sample.rows:
        for name, result in row.results.items():
            screen = row.find_highest(name).screen
            yield {
                "screen": time_point,
                **{key: getattr(screen, key) for key in ("row", "person_id", "nodule_id")},
                "year": f"{row.screen.year:g}",
                "cancer": int(row.screen.cancer),
                "model": name,
                **{key: getattr(result, key) for key in ("status", "score", "raw_score", "tier")},
                "long_axis_mm": result.case.long_axis_mm,
                "brock_low": row.brock,
                "lung_rads": row.lung_rads if time_point == "baseline" else None,
                "reason": result.reason,
                "change": result.change,
                "cancer_risk": result.cancer_risk,
            }
