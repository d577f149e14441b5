"""Images of a model's most confident correct and incorrect predictions."""

import io

from srrl_app.cohort.model import Screen
from srrl_app.cohort.scoring import build_query
from srrl_app.evaluation.models import Model
from srrl_app.evaluation.report.charts import encode_data_uri
from srrl_app.evaluation.sample import Sample
from srrl_app.evaluation.statistics.estimate import JsonObject
from srrl_app.export.planes import render_nodule_strips
from srrl_app.scan.opening import open_scan

_MAX_EXAMPLES = 3
_SECTIONS = {  # title: (cancer, tier == "low")
    "Right: cancers called medium or high": (True, False),
    "Wrong: cancers called low": (True, True),
    "Right: non-cancers called low": (False, True),
    "Wrong: non-cancers called medium or high": (False, False),
}


def build_gallery(model: Model, sample: Sample) -> dict[str, list[JsonObject]]:
    ascending = sorted(sample.rows, key=lambda row: row.results[model.name].score or 0)
    gallery = {}
    for title, (cancer, is_low) in _SECTIONS.items():
        screens = [
            row.find_highest(model.name).screen
            for row in (ascending if is_low else reversed(ascending))
            if (row.screen.cancer, row.results[model.name].tier == "low") == (cancer, is_low)
        ]
        gallery[title] = [_render_example(model, screen) for screen in screens[:_MAX_EXAMPLES]]
    return gallery


def _render_example(model: Model, screen: Screen) -> JsonObject:
    """Score `screen` again, since storing every outline would make memory grow with the cohort."""
    assert screen.scan is not None
    scan = open_scan(screen.scan, screen.series)
    (result,) = model.scorer_by_person[screen.person].score(scan, [build_query(screen)])
    buffer = io.BytesIO()
    render_nodule_strips(scan, result, None)["Current"].save(buffer, "JPEG", quality=85)
    image = encode_data_uri("image/jpeg", buffer.getvalue())
    return {"row": screen.row, "result": result, "image": image}
