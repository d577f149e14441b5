"""Write the report: one self-contained HTML page, and its numbers as JSON and CSV."""

import json
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.evaluation.report.charts import render_charts
from srrl_app.evaluation.report.tables import build_tables
from srrl_app.evaluation.risk_groups import MIN_GROUP_SIZE
from srrl_app.evaluation.sample import COMPARATOR_LABELS, TIER_LABELS, TIERS, Sample
from srrl_app.evaluation.statistics.bootstrap import RESAMPLE_COUNT
from srrl_app.evaluation.statistics.estimate import JsonObject
from srrl_app.filesystem import require_replaceable, write_atomically
from srrl_app.model.value_function import HIGH_THRESHOLD, MEDIUM_THRESHOLD
from srrl_app.tables import write_table

FORMAT: JsonObject = {"format": "srrl-report", "format_version": 1}
_JSON_NAME, _HTML_NAME = "report.json", "report.html"
_TEMPLATES = Environment(
    loader=PackageLoader(__package__, "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def require_replaceable_report(directory: Path, cohort_path: Path) -> None:
    """Raise if `write_report` could overwrite anything but an earlier report."""
    require_replaceable(directory, ErrorCode.EXISTS, "a directory", Path.is_dir)

    def is_report_file(path: Path) -> bool:
        with suppress(OSError, ValueError, LookupError, TypeError):
            report = json.loads((directory / _JSON_NAME).read_bytes())
            return report["format"] == FORMAT["format"] and not path.samefile(cohort_path)
        return False

    for pattern in (_HTML_NAME, _JSON_NAME, "report.csv", "report-*.csv"):
        for path in directory.glob(pattern):
            require_replaceable(path, ErrorCode.EXISTS, "from `srrl evaluate`", is_report_file)
            if not path.exists():
                message = f"{path} is a broken symbolic link. Choose another --out, or remove it."
                raise SrrlError(ErrorCode.EXISTS, message, path=str(path))


def write_report(
    directory: Path,
    report: JsonObject,
    samples: Mapping[str, Sample],
    samples_with_unscored: Mapping[str, Sample],
    galleries: JsonObject,
) -> None:
    html = _TEMPLATES.get_template(_HTML_NAME).render(
        report=report,
        charts=render_charts(report, samples),
        galleries=galleries,
        comparator_labels=COMPARATOR_LABELS,
        tiers=TIERS,
        medium_threshold=MEDIUM_THRESHOLD,
        high_threshold=HIGH_THRESHOLD,
        tier_labels=TIER_LABELS,
        min_group_size=MIN_GROUP_SIZE,
        resample_count=RESAMPLE_COUNT,
    )
    texts = {_HTML_NAME: html, _JSON_NAME: json.dumps(report, indent=1, allow_nan=False) + "\n"}
    with ExitStack() as stack:  # no file is renamed to its target until all are written
        for name, rows in build_tables(report, samples_with_unscored).items():
            headers = list(dict.fromkeys(key for row in rows for key in row))
            cells = ([row.get(header) for header in headers] for row in rows)
            write_table(stack.enter_context(write_atomically(directory / name)), headers, cells)
        for name, text in texts.items():
            stack.enter_context(write_atomically(directory / name)).write_text(text, "utf-8")
