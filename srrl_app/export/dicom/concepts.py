"""A result's values as coded concepts of SNOMED CT, DICOM, RadLex and the private scheme."""

from collections.abc import Iterator

from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from srrl_app.scoring.exam.model import Guideline
from srrl_app.scoring.result import Result
from srrl_app.vocabulary import Attenuation, Lobe, Side

Measurements = dict[Code, tuple[float, Code]]  # value and unit, by concept

MANUFACTURER = "SRRL"
PRIVATE_SCHEME = "99SRRL"

MM = Code("mm", "UCUM", "mm")
MM3 = Code("mm3", "UCUM", "mm3")
PERCENT = Code("%", "UCUM", "%")
DAYS = Code("d", "UCUM", "days")
NO_UNIT = Code("1", "UCUM", "no units")

# The score is not a probability, so it must not use DCM's "probability of cancer".
SCORE = Code("SCORE", PRIVATE_SCHEME, "S-RRL malignancy score")
TIER = Code("TIER", PRIVATE_SCHEME, "S-RRL risk tier")
BROCK = codes.DCM.ProbabilityOfCancer._replace(meaning="Probability of cancer (Brock)")
CHANGE = Code("CHANGE", PRIVATE_SCHEME, "Change since the prior scan")
ATTENUATION = Code("ATTENUATION", PRIVATE_SCHEME, "Attenuation type")
CENTRE = Code("CENTRE_LPS", PRIVATE_SCHEME, "Centre in LPS mm")
LUNG_RADS = Code("RID50134", "RADLEX", "Lung-RADS assessment")
LUNG_RADS_CONDITION = Code("LUNG_RADS_IF", PRIVATE_SCHEME, "Condition of the Lung-RADS category")
LUNG_RADS_S = Code("RID50710", "RADLEX", "Lung-RADS v2022 modifier S")
EXAM_CATEGORY = Code("EXAM_CATEGORY", PRIVATE_SCHEME, "Category of the exam")
COMPUTED_CATEGORY = Code("COMPUTED_RADS", PRIVATE_SCHEME, "Lung-RADS before the reader's override")
OVERRIDE_REASON = Code("OVERRIDE_REASON", PRIVATE_SCHEME, "Reason for the reader's override")
RECOMMENDATION = Code("121075", "DCM", "Recommendation")
DUE_DATE = Code("DUE_DATE", PRIVATE_SCHEME, "Due date of the follow-up")
LATEST_DUE_DATE = Code("LATEST_DUE_DATE", PRIVATE_SCHEME, "Latest due date of the follow-up")
FINDINGS_TEXT = Code("FINDINGS_TEXT", PRIVATE_SCHEME, "Findings text")
REPORT_STATUS = Code("REPORT_STATUS", PRIVATE_SCHEME, "Status of the report")

LUNG_RADS_IDS = {
    "0": "RID50135", "1": "RID50136", "2": "RID50137", "3": "RID50138",
    "4A": "RID50139", "4B": "RID50140", "4X": "RID50141",
}  # fmt: skip
ATTENUATIONS: dict[Attenuation, Code] = {
    "solid": Code("RID50151", "RADLEX", "solid pulmonary nodule"),
    "part-solid": Code("RID50152", "RADLEX", "part-solid pulmonary nodule"),
    "non-solid": Code("RID50153", "RADLEX", "non-solid pulmonary nodule"),
}
SITES: dict[Lobe | Side | None, tuple[Code, Code | None]] = {
    None: (codes.SCT.Lung, None),
    "right": (codes.SCT.Lung, codes.SCT.Right),
    "left": (codes.SCT.Lung, codes.SCT.Left),
    "RUL": (codes.SCT.UpperLobeOfLung, codes.SCT.Right),
    "RML": (codes.SCT.MiddleLobeOfRightLung, codes.SCT.Right),
    "RLL": (codes.SCT.LowerLobeOfLung, codes.SCT.Right),
    "LUL": (codes.SCT.UpperLobeOfLung, codes.SCT.Left),
    "lingula": (codes.SCT.UpperLobeOfLung, codes.SCT.Left),
    "LLL": (codes.SCT.LowerLobeOfLung, codes.SCT.Left),
}


def collect_measurements(result: Result) -> Measurements:
    case = result.case
    bounds = (result.brock_low, result.brock_high) if result.brock is None else (None, None)
    brock, low, high = (None if p is None else 100 * p for p in (result.brock, *bounds))
    risks = result.cancer_risk, result.cancer_risk_low, result.cancer_risk_high
    risk, risk_low, risk_high = (None if p is None else 100 * p for p in risks)
    values: dict[Code, tuple[float | None, Code]] = {
        codes.SCT.LongAxis: (case.long_axis_mm, MM),
        codes.SCT.ShortAxis: (case.short_axis_mm, MM),
        codes.SCT.Volume: (case.volume_mm3, MM3),
        SCORE: (result.score, NO_UNIT),
        BROCK: (brock, PERCENT),
    }
    for identifier, meaning, value, unit in (
        ("CANCER_RISK", "S-RRL cancer risk", risk, PERCENT),
        ("CANCER_RISK_LOW", "S-RRL cancer risk, lower 95% confidence limit", risk_low, PERCENT),
        ("CANCER_RISK_HIGH", "S-RRL cancer risk, upper 95% confidence limit", risk_high, PERCENT),
        ("DETECTION_CONF", "Confidence of the detector", result.detection_confidence, NO_UNIT),
        ("BROCK_LOW", "Brock probability, lowest over unknown inputs", low, PERCENT),
        ("BROCK_HIGH", "Brock probability, highest over unknown inputs", high, PERCENT),
        ("SOLID_PART", "Mean diameter of the solid part", case.solid_part_mm, MM),
        ("PRIOR_LONG_AXIS", "Long axis on the prior scan", case.prior_long_axis_mm or None, MM),
        ("PRIOR_VOLUME", "Volume on the prior scan", case.prior_volume_mm3 or None, MM3),
        ("INTERVAL", "Time since the prior scan", case.days_since_prior, DAYS),
        ("SIZE_CHANGE", "Change in diameter", result.size_change_mm, MM),
        ("VOLUME_CHANGE", "Change in volume", result.volume_change_percent, PERCENT),
        ("DOUBLING_TIME", "Volume doubling time", result.doubling_days, DAYS),
    ):
        values[Code(identifier, PRIVATE_SCHEME, meaning)] = value, unit
    return {name: (value, unit) for name, (value, unit) in values.items() if value is not None}


def iter_category_codes(label: str | None, condition: str | None) -> Iterator[Code]:
    """Yield the codes of a Lung-RADS `label`, such as "4AS", and of its modifier."""
    if category := (label or "").removesuffix("S"):
        meaning = f"Lung-RADS v2022 category {category} {condition or ''}".strip()
        yield Code(LUNG_RADS_IDS[category], "RADLEX", meaning)
    if label and label.endswith("S"):
        yield LUNG_RADS_S


def iter_evaluations(result: Result, guideline: Guideline) -> Iterator[tuple[Code, Code]]:
    if result.case.attenuation:
        yield ATTENUATION, ATTENUATIONS[result.case.attenuation]
    condition = None
    if guideline == "lung-rads":
        label, condition = result.lung_rads or result.lung_rads_modifier, result.lung_rads_condition
        yield from ((LUNG_RADS, code) for code in iter_category_codes(label, condition))
    names = LUNG_RADS_CONDITION, TIER, CHANGE
    texts = condition, result.tier, result.change
    for name, text in zip(names, texts, strict=True):
        if text:
            yield name, Code(text.upper().replace(" ", "_"), PRIVATE_SCHEME, text)
