"""Render the report's charts as SVG data URIs."""

import io
from base64 import b64encode
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from srrl_app.evaluation.sample import BROCK, COMPARATOR_LABELS, SIZE, TIME_POINT_LABELS, Sample
from srrl_app.evaluation.statistics.estimate import JsonObject

_STYLE: Any = {
    "text.parse_math": False,  # a bundle's name may contain "$"
    "svg.fonttype": "none",
    "svg.hashsalt": "srrl",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_COMPARATOR_COLORS = {BROCK: "#333333", SIZE: "#999999"}
_DIAGONAL_STYLE: dict[str, Any] = {"color": "#bbbbbb", "linestyle": ":", "linewidth": 1}
_MAX_LABEL_LENGTH = 32


def encode_data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def render_charts(report: JsonObject, samples: Mapping[str, Sample]) -> JsonObject:
    with rc_context(_STYLE):
        return {
            "roc": _plot_roc_curves(report["auc"], samples),
            "nri": {name: _plot_nri(name, nri) for name, nri in report["reclassification"].items()},
            "risks": _plot_risks(report["calibration"], report["decision_curves"]),
        }


def _plot_roc_curves(aucs: JsonObject, samples: Mapping[str, Sample]) -> str:
    figure, panels = _create_figure(3.6, len(samples))
    for axes, (time_point, sample) in zip(panels, samples.items(), strict=True):
        axes.plot([0, 1], [0, 1], **_DIAGONAL_STYLE)
        lines = []
        for index, (name, scores) in enumerate(sample.scores.items()):
            if (auc := aucs[time_point][name]["value"]) is not None:
                is_scored = ~np.isnan(scores)
                fpr, tpr, _ = roc_curve(sample.cancer[is_scored], scores[is_scored])
                label = f"{_format_label(name)}: {auc:.3f}"
                lines += axes.plot(fpr, tpr, c=_get_color(name, index), label=label)
        title = f"{TIME_POINT_LABELS[time_point].capitalize()} screen"
        axes.set(title=title, xlabel="1 - specificity", ylabel="Sensitivity")
        if lines:  # without `handles`, matplotlib omits a label that starts with "_"
            axes.legend(handles=lines, loc="lower right", fontsize="small")
    return _encode_svg(figure)


def _plot_nri(model_name: str, nri_by_comparator: JsonObject) -> str:
    figure, panels = _create_figure(2.8)
    for axes, (comparator, nri) in zip(panels, nri_by_comparator.items(), strict=True):
        for offset, direction, color in ((-0.2, "up", "#d55e00"), (0.2, "down", "#0072b2")):
            counts = [nri[group][direction] for group in ("with_cancer", "without_cancer")]
            x = np.arange(2) + offset
            axes.bar_label(axes.bar(x, counts, 0.4, color=color, label=f"Moved {direction}"))
        ticks = [f"Cancer ({nri['cancers']:,})", f"No cancer ({nri['cases'] - nri['cancers']:,})"]
        axes.set_xticks([0, 1], ticks)
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        title = f"{_format_label(model_name)} against {_format_label(comparator)}"
        axes.set(title=title, ylabel="Nodules", ymargin=0.2)
        axes.legend(loc="best")
    return _encode_svg(figure)


def _plot_risks(calibration: JsonObject, decision_curves: JsonObject) -> str | None:
    if calibration["note"]:
        return None
    figure, (left, right) = _create_figure(4.0)
    thresholds = decision_curves["thresholds"]
    for index, (name, fit) in enumerate(calibration["methods"].items()):
        curve, color, label = fit["curve"], _get_color(name, index), _format_label(name)
        left.plot(curve["predicted"], curve["observed"], "o-", ms=3, c=color, label=label)
        right.plot(thresholds, decision_curves["methods"][name], c=color, label=label)
    left.legend(handles=left.lines, loc="best")
    left.axline((0, 0), slope=1, **_DIAGONAL_STYLE)
    left.set(title="Calibration, by decile", xlabel="Predicted risk", ylabel="Share with cancer")
    right.plot(thresholds, decision_curves["all"], "--", c="#999999", label="Work up all")
    right.plot(thresholds, np.zeros(len(thresholds)), ":", c="#999999", label="Work up none")
    y_max = 1.15 * max(decision_curves["all"][0], 0.01)
    right.set(title="Decision curves", xlabel="Risk threshold", ylabel="Net benefit")
    right.set_ylim(-y_max / 5, y_max)
    right.legend(handles=right.lines, loc="best")
    return _encode_svg(figure)


def _create_figure(height_inches: float, panel_count: int = 2) -> tuple[Figure, list[Axes]]:
    figure = Figure((9.4, height_inches), layout="constrained")
    return figure, list(figure.subplots(1, panel_count))


def _format_label(name: str) -> str:
    label = COMPARATOR_LABELS.get(name, name)
    return label if len(label) <= _MAX_LABEL_LENGTH else f"…{label[-_MAX_LABEL_LENGTH:]}"


def _get_color(name: str, index: int) -> object:
    return _COMPARATOR_COLORS.get(name) or colormaps["tab10"](index % 10)


def _encode_svg(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator")))
    return encode_data_uri("image/svg+xml", buffer.getvalue())
