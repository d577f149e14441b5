"""The Brock (PanCan) model, full and with spiculation: McWilliams et al., NEJM 2013."""

import math

from srrl_app.clinical.findings import BENIGN_FINDINGS, JUXTAPLEURAL_FINDINGS
from srrl_app.clinical.growth import Growth
from srrl_app.clinical.lung_rads import find_benign_finding
from srrl_app.vocabulary import UPPER_LOBES, Case

_UNKNOWN_AGE_RANGE = (50, 80)
_UNKNOWN_COUNT_RANGE = (1, 4)
DERIVATION_AGE_RANGE = (50, 75)
DERIVATION_MAX_SIZE_MM = 30

_ATTENUATION_TERMS = {"solid": 0.0, "part-solid": 0.3770, "non-solid": -0.1276}
_ALL_ATTENUATION_TERMS = tuple(_ATTENUATION_TERMS.values())
_OPTIONAL_INPUT_NAMES = (
    "age", "sex", "family_history", "emphysema", "attenuation", "spiculated", "lobe",
    "nodule_count",
)  # fmt: skip


def list_missing_brock_inputs(case: Case) -> tuple[str, ...]:
    """
    >>> list_missing_brock_inputs(Case(age=62, sex="male", emphysema=False, margin="smooth"))
    ('family_history', 'attenuation', 'lobe', 'nodule_count')
    """
    case = case.copy_unvalidated(spiculated=case.is_spiculated)
    return tuple(name for name in _OPTIONAL_INPUT_NAMES if getattr(case, name) is None)


def get_brock_exclusion(case: Case, growth: Growth | None) -> str | None:
    """Return a description of the nodule, if it is benign and so outside the model."""
    if case.calcified:
        return "a calcified nodule"
    finding = find_benign_finding(case, growth) if case.finding else None
    return finding and (BENIGN_FINDINGS | JUXTAPLEURAL_FINDINGS)[finding]


def compute_brock_range(case: Case, growth: Growth | None = None) -> tuple[float, float] | None:
    """Return the minimum and maximum probability over all values of the unknown inputs.

    >>> case = Case(long_axis_mm=10, age=62, sex="male", family_history=False, lobe="RLL",
    ...     attenuation="solid", spiculated=False, nodule_count=4)
    >>> low, high = compute_brock_range(case)
    >>> round(low, 4), round(high, 4)  # without and with emphysema
    (0.0251, 0.0334)
    """
    if not case.long_axis_mm or get_brock_exclusion(case, growth):
        return None
    min_age, max_age = _UNKNOWN_AGE_RANGE if case.age is None else (case.age, case.age)
    count = case.nodule_count
    min_count, max_count = _UNKNOWN_COUNT_RANGE if count is None else (count, count)
    attenuation_terms = (
        (_ATTENUATION_TERMS[case.attenuation],) if case.attenuation else _ALL_ATTENUATION_TERMS
    )

    size_term = -6.7892 - 5.3854 * ((case.long_axis_mm / 10) ** -0.5 - 1.58113883)
    low = size_term + 0.0287 * (min_age - 62) - 0.0824 * (max_count - 4) + min(attenuation_terms)
    high = size_term + 0.0287 * (max_age - 62) - 0.0824 * (min_count - 4) + max(attenuation_terms)
    for is_present, coefficient in (
        (None if case.sex is None else case.sex == "female", 0.6011),
        (case.family_history, 0.2961),
        (case.emphysema, 0.2953),
        (None if case.lobe is None else case.lobe in UPPER_LOBES, 0.6581),
        (case.is_spiculated, 0.7729),
    ):
        if is_present:
            low += coefficient
        if is_present or is_present is None:
            high += coefficient
    low_odds, high_odds = math.exp(low), math.exp(high)
    return low_odds / (1 + low_odds), high_odds / (1 + high_odds)
