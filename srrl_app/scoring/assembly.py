"""Construct a `Result`, once, from the outputs of the pipeline's stages."""

from collections.abc import Set
from itertools import filterfalse

from srrl_app.scoring.guidelines import GuidelineAssessment, check_tier_agreement
from srrl_app.scoring.malignancy import Malignancy
from srrl_app.scoring.measurement import MeasuredNodule
from srrl_app.scoring.result import Result
from srrl_app.vocabulary import Source

_OUTLINE_SIZE_NAMES = ("long_axis_mm", "short_axis_mm", "solid_part_mm", "volume_mm3")


def build_result(
    nodule: MeasuredNodule,
    malignancy: Malignancy,
    guidelines: GuidelineAssessment,
    used_field_names: Set[str],
    prior_name: str | None,
) -> Result:
    status, inputs, growth = nodule.status, nodule.inputs, nodule.comparison.growth
    if growth:
        source: Source = "model" if nodule.prior_match else "derived"
        inputs = inputs.add_values(source, change=growth.change)
    segmentation, match, lung_rads = nodule.segmentation, nodule.prior_match, guidelines.lung_rads
    brock_low, brock_high = guidelines.brock_range or (None, None)
    change_tenths = growth.diameter_change_tenths if growth else None
    label = lung_rads.label if lung_rads else None
    sources, density = inputs.sources, nodule.density
    if inputs.has_corrected_outline:
        names = [name for name in _OUTLINE_SIZE_NAMES if sources.get(name) == "model"]
        sources = frozendict(sources, **frozendict.fromkeys(names, "reader"))
    return Result(
        point_lps=nodule.point_lps,
        case=inputs.case,
        status=status,
        reason=None if status == "scored" else _describe_missing_score(nodule),
        score=malignancy.score,
        raw_score=malignancy.raw_score,
        tier=malignancy.tier,
        cancer_risk=malignancy.cancer_risk,
        cancer_risk_low=malignancy.cancer_risk_low,
        cancer_risk_high=malignancy.cancer_risk_high,
        cancer_risk_basis=malignancy.cancer_risk_basis,
        tier_cancer_rate=malignancy.tier_cancer_rate,
        caveat=malignancy.caveat,
        drivers=malignancy.drivers,
        suspicion=round(segmentation.suspicion, 2) if segmentation and segmentation.heads else None,
        brock=brock_low if brock_low == brock_high else None,
        brock_low=brock_low,
        brock_high=brock_high,
        lung_rads=label,
        lung_rads_modifier="S" if lung_rads and lung_rads.has_s_modifier else None,
        lung_rads_condition=guidelines.lung_rads_condition,
        lung_rads_if_new=guidelines.lung_rads_if_new,
        lung_rads_rule=lung_rads.rule if lung_rads else None,
        lung_rads_management=lung_rads.management if lung_rads else None,
        prior_scan=prior_name,
        prior_match=match.kind if match else None,
        size_change_mm=None if change_tenths is None else change_tenths / 10,
        volume_change_percent=_round_optional(growth.volume_change_percent, 1) if growth else None,
        doubling_days=_round_optional(growth.doubling_days, 2) if growth else None,
        centre_lps=segmentation.centre_lps if segmentation else None,
        long_axis_ends_lps=nodule.axis_ends_lps[0],
        short_axis_ends_lps=nodule.axis_ends_lps[1],
        series_number=nodule.image.series_number,
        image_number=nodule.image.image_number,
        mean_hu=density.mean_hu if density else None,
        peak_hu=density.peak_hu if density else None,
        notes=nodule.notes
        + inputs.notes
        + nodule.comparison.notes
        + malignancy.notes
        + guidelines.notes
        + check_tier_agreement(malignancy.tier, label),
        given=inputs.given,
        unused=tuple(filterfalse(used_field_names.__contains__, inputs.given)),
        sources=sources,
        outline=segmentation.outline if segmentation else None,
        prior_outline=match.segmentation.outline if match and match.segmentation else None,
    )


def _describe_missing_score(nodule: MeasuredNodule) -> str:
    if nodule.status == "no_nodule":
        return (
            "No nodule was found at this point. That does not mean benign. If there is a nodule, "
            "click its centre, or give its long axis and it will be scored."
        )
    if nodule.status == "benign":
        return (
            f"You marked {nodule.benign_description}. That finding is benign, so there is no score."
        )
    if nodule.inputs.sources["calcified"] == "reader":
        return "You marked a benign pattern of calcification, so there is no score."
    return (
        "The calcification looks benign, so there is no score. "
        "If the pattern is not benign, give calcified: false and it will be scored."
    )


def _round_optional(value: float | None, digits: int) -> float | None:
    return None if value is None else round(value, digits)
