"""The only code that formats a result's values. The output is ASCII, for report systems."""

import re
from collections.abc import Mapping, Sequence

from srrl_app.clinical.size import round_to_tenths
from srrl_app.model.value_function import HIGH_THRESHOLD, MEDIUM_THRESHOLD
from srrl_app.scoring.exam.assessment import join_words
from srrl_app.scoring.exam.categories import is_calcification_unconfirmed
from srrl_app.scoring.exam.options import EXAM_OPTION_SPECS
from srrl_app.scoring.result import Result
from srrl_app.vocabulary import FIELD_SPECS, Attenuation, Lobe, Point, Side

RESEARCH_ONLY = "For research only: not a medical device."
# The short form of `Result.caveat`, for labels on an image.
CAVEAT_SENTENCES = ("A score is not a probability.", '"Low" does not cancel follow-up.')
_LOBE_NAMES: dict[Lobe, str] = {
    "RUL": "right upper lobe",
    "RML": "right middle lobe",
    "RLL": "right lower lobe",
    "LUL": "left upper lobe",
    "lingula": "lingula",
    "LLL": "left lower lobe",
}
# The findings whose names, with spaces for hyphens, are not a radiologist's words.
_FINDING_TEXTS = {
    "prior-awaited": "prior CT awaited",
    "infection": "suggests infection",
    "juxtapleural": "juxtapleural, of benign shape",
    "airway-subsegmental": "in a subsegmental airway",
    "airway-segmental": "in a segmental or larger airway",
    "thin-walled-cyst": "thin-walled cyst",
    "thick-walled-cyst": "thick-walled cyst",
    "cyst-cavity-growing": "cyst with a growing cystic part",
    "multilocular-cyst-growing": "growing multilocular cyst",
    "cyst-wall-growing": "cyst with a growing wall",
    "suspicious": "added suspicious features",
    "significant-other": "a significant finding other than lung cancer",
}
# The labels of the inputs that belong to the exam or to the saved read.
_EXAM_LABELS = {name: spec.label for name, spec in EXAM_OPTION_SPECS.items()} | {
    "override": "Category override",
    "comment": "Comment",
    "decisions": "Decisions",
    "signed_by": "Signed by",
    "amendment_reason": "Reason for the amendment",
}
_LABELS = {name: spec.label for name, spec in FIELD_SPECS.items()} | _EXAM_LABELS
_FIELD_REFERENCE = re.compile(
    r"\b(\w+_\w+|^\w+(?=: )|\w+(?=:? (?:true|false)\b))(?::? (true|false)\b)?"
)


def format_score(result: Result) -> str:
    """Return the score and its tier, or the reason that there is no score."""
    if result.score is None:
        return {
            "no_nodule": "No nodule found at this point, which does not mean benign",
            "calcified": "Calcified, not scored",
            "benign": "Benign finding, not scored",
        }.get(result.status, f"Not scored: {result.reason}")
    return f"S-RRL score {format_score_value(result.score)}, {result.tier} tier"


def list_score_caveats(result: Result) -> list[str]:
    """Return the short caveats that apply to the score of `result`."""
    return [] if result.score is None else list(CAVEAT_SENTENCES[: 1 + (result.tier == "low")])


def format_score_value(score: float) -> str:
    """Use two decimals, or more if two would hide which side of a tier threshold `score` is on."""
    if round(score, 2) in (MEDIUM_THRESHOLD, HIGH_THRESHOLD):
        return f"{score:.4f}".removesuffix("0")
    return f"{score:.2f}"


def format_cancer_risk(result: Result, *, precedes_caveat: bool = False) -> str:
    """Return the risk and its interval, with population and horizon unless the caveat has them."""
    if result.cancer_risk is None:
        return ""
    low, high = result.cancer_risk_low, result.cancer_risk_high
    interval = ""
    if low is not None and high is not None:
        interval = f" (95% CI {_format_probability(low)} to {_format_probability(high)})"
    text, basis = _format_probability(result.cancer_risk) + interval, result.cancer_risk_basis or ""
    return text if precedes_caveat and basis in (result.caveat or "") else f"{text} for {basis}"


def format_size(
    long_mm: float | None = None, short_mm: float | None = None, volume_mm3: float | None = None
) -> str:
    """
    >>> format_size(14.95, 9, 812.4), format_size(6)
    ('15.0 x 9.0 mm, 812 mm3', '6.0 mm')
    """
    axes = " x ".join(_format_length(axis) for axis in (long_mm, short_mm) if axis)
    return join_text(axes and f"{axes} mm", volume_mm3 and f"{volume_mm3:.0f} mm3")


def format_appearance(result: Result) -> str:
    case = result.case
    return join_text(
        case.attenuation,
        format_size(case.long_axis_mm, case.short_axis_mm, case.volume_mm3),
        _format_solid_part(case.attenuation, case.solid_part_mm),
        "spiculated" if case.spiculated else case.margin and f"{case.margin} margin",
        format_calcification(result),
    )


def format_calcification(result: Result) -> str:
    if not result.case.calcified:
        return ""
    return "appears calcified" if is_calcification_unconfirmed(result) else "calcified"


def format_detection_confidence(result: Result, prefix: str = "") -> str:
    """Not a percentage, which would resemble a cancer risk, and never rounded to 0 or 1."""
    confidence = result.detection_confidence
    if confidence is None:
        return ""
    return prefix + ("under 0.01" if confidence < 0.01 else f"{min(confidence, 0.99):.2f}")


def format_lung_rads(result: Result, prefix: str = "Lung-RADS ", *, brief: bool = False) -> str:
    """Return the category with its condition and, unless `brief`, the category if it is new."""
    if result.lung_rads is None:
        return f"{prefix}modifier S, no category" if result.lung_rads_modifier else ""
    text = prefix + join_text(result.lung_rads, result.lung_rads_condition, separator=" ")
    if brief or result.lung_rads_if_new in (None, result.lung_rads):
        return text
    return f"{text}, {result.lung_rads_if_new} if new"


def format_brock(result: Result, *, brief: bool = False) -> str:
    if result.brock is not None:
        return _format_probability(result.brock)
    if result.brock_low is None or result.brock_high is None:
        return ""
    text = f"{_format_probability(result.brock_low)} to {_format_probability(result.brock_high)}"
    if brief or not result.brock_missing_inputs:
        return text
    return f"{text}, as {format_unknown_inputs(result.brock_missing_inputs)}"


def format_unknown_inputs(names: Sequence[str]) -> str:
    return f"{join_words(map(format_field_name, names))} {'are' if names[1:] else 'is'} unknown"


def format_field_name(name: str) -> str:
    """Return the field's label as a noun in a sentence."""
    if noun := {"spiculated": "spiculation", "days_since_prior": "interval"}.get(name):
        return noun
    label = FIELD_SPECS[name].label
    return label[0].lower() + label[1:]


def format_finding(name: str) -> str:
    return _FINDING_TEXTS.get(name) or name.replace("-", " ")


def get_prior_sizes(result: Result) -> tuple[float | None, float | None, float | None]:
    """Return the prior's axes and volume, without a model's volume beside a reader's axes."""
    case = result.case
    volume_mm3 = None if _has_mixed_prior_sizes(result) else case.prior_volume_mm3
    return case.prior_long_axis_mm, case.prior_short_axis_mm, volume_mm3


def _has_mixed_prior_sizes(result: Result) -> bool:
    axis_sources = map(result.sources.get, ("prior_long_axis_mm", "prior_short_axis_mm"))
    return "reader" in axis_sources and result.sources.get("prior_volume_mm3") == "model"


def _format_change_kind(result: Result) -> str:
    has_difference = result.size_change_mm is not None or result.volume_change_percent is not None
    return result.change or ("indeterminate" if has_difference else "")


def is_change_indeterminate(result: Result) -> bool:
    return _format_change_kind(result) == "indeterminate"


def list_change_clauses(result: Result) -> list[str]:
    """Return the kind of change, then the prior's measurements and the differences, if known."""
    case = result.case
    interval = case.days_since_prior and f"{case.days_since_prior:.0f} days earlier"
    if result.prior_match == "not_covered" and result.change is None:
        return ["not covered by the prior scan, so change is unknown"]
    if not _format_change_kind(result):
        return ["not matched, so change is unknown"] if result.prior_match else []
    if result.change == "new":
        return ["new", f"not seen {interval or 'before'}"]
    prior = join_text(
        case.prior_attenuation != case.attenuation and case.prior_attenuation,
        format_size(*get_prior_sizes(result)),
        _format_solid_part(case.prior_attenuation or case.attenuation, case.prior_solid_part_mm),
    )
    is_mixed = _has_mixed_prior_sizes(result)
    differences = join_text(
        result.size_change_mm is not None
        and f"diameter {result.size_change_mm:+z.1f} mm" + " from the reader's size" * is_mixed,
        result.volume_change_percent is not None
        and f"volume {result.volume_change_percent:+z.0f}%"
        + " as the model measured both scans" * is_mixed,
        result.doubling_days and f"doubling time {result.doubling_days:.0f} days",
    )
    comparison = (
        join_text(f"was {prior}", interval) if prior else interval and f"compared with {interval}"
    )
    clauses = (_format_change_kind(result), comparison, differences)
    return [clause for clause in clauses if clause]


def format_change(result: Result) -> str:
    return "; ".join(list_change_clauses(result))


def format_suspicion(result: Result) -> str:
    return f"{result.suspicion:.1f} of 5" if result.suspicion else ""


def format_position(point_lps: Point) -> str:
    return "LPS {:.1f}, {:.1f}, {:.1f} mm".format(*point_lps)


def format_site(side: Side | None, lobe: Lobe | None) -> str:
    return _LOBE_NAMES[lobe] if lobe else f"{side} lung" if side else ""


def format_location(result: Result) -> str:
    """Return text such as "Right upper lobe, series 3, image 45"."""
    return join_text(
        format_site(result.case.side, result.case.lobe),
        result.series_number is not None and f"series {result.series_number}",
        result.image_number is not None and f"image {result.image_number}",
    ).capitalize()


def format_description(result: Result) -> str:
    """Return text such as "right upper lobe, solid, 14.0 x 8.0 mm, growing"."""
    case = result.case
    size = format_size(case.long_axis_mm, case.short_axis_mm)
    change = "change indeterminate" if is_change_indeterminate(result) else result.change
    return join_text(format_site(case.side, case.lobe), case.attenuation, size, change)


def format_density(result: Result) -> str:
    return join_text(
        result.mean_hu is not None and f"mean {result.mean_hu} HU",
        result.peak_hu is not None and f"peak {result.peak_hu} HU",
    )


def format_model_line(model_info: Mapping[str, str]) -> str:
    return f"Model {model_info['name']} {model_info['version']}. {RESEARCH_ONLY}"


def replace_names_with_labels(text: str) -> str:
    """Replace field names, and true or false after one, with the words that the forms show.

    >>> replace_names_with_labels("Give prior_lung_rads, or give calcified: false.")
    'Give "Prior Lung-RADS", or give "Calcified" as no.'
    """

    def format_reference(match: re.Match[str]) -> str:
        value = {"true": " as yes", "false": " as no"}.get(match[2], "")
        return f'"{label}"{value}' if (label := _LABELS.get(match[1])) else match[0]

    return _FIELD_REFERENCE.sub(format_reference, text)


def join_text(*parts: object, separator: str = ", ") -> str:
    """Join the parts that are non-empty strings."""
    return separator.join([part for part in parts if isinstance(part, str) and part])


def _format_solid_part(attenuation: Attenuation | None, solid_part_mm: float | None) -> str:
    if attenuation != "part-solid" or solid_part_mm is None:
        return ""
    return f"solid part {_format_length(solid_part_mm)} mm"


def _format_length(length_mm: float) -> str:
    """Round as Lung-RADS does, so that a size agrees with the category beside it."""
    return str(round_to_tenths(length_mm) / 10)


def _format_probability(probability: float) -> str:
    return "under 0.1%" if probability < 0.001 else f"{probability:.1%}"
