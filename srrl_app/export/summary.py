"""An HTML summary of the exam, with embedded images and no external resources."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from srrl_app.export.exam_text import format_exam_category
from srrl_app.export.identity import format_person_name
from srrl_app.export.items import list_described_nodules
from srrl_app.export.picture import encode_png
from srrl_app.export.planes import render_nodule_strips
from srrl_app.export.report import Report
from srrl_app.export.sections import build_sections
from srrl_app.scan.base import Scan

_TEMPLATES = Environment(
    loader=PackageLoader(__package__, "templates"), autoescape=True, undefined=StrictUndefined
)


def render_summary_html(report: Report, scan: Scan | None, prior: Scan | None = None) -> str:
    metadata = report.metadata
    heading = {
        "Patient": format_person_name(metadata.patient_name),
        "ID": metadata.patient_id,
        "Study date": metadata.study_date,
        "Prior date": report.prior_metadata and report.prior_metadata.study_date,
    }
    strips = {
        nodule: {
            name: b64encode(encode_png(strip)).decode()
            for name, strip in render_nodule_strips(scan, result, prior).items()
        }
        for nodule in list_described_nodules(report)
        for result in [report.results[nodule.index]]
    }
    return _TEMPLATES.get_template("summary.html").render(
        title="Unreviewed detector candidates" if report.search else "Lung nodule summary",
        heading=heading,
        category=format_exam_category(report.exam),
        sections=build_sections(report),
        strips=strips,
    )
