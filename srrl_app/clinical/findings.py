"""Lung-RADS v2022's special findings, which only a reader can enter."""

from srrl_app.clinical.size import (
    compute_diameter_tenths,
    compute_sphere_diameter_tenths,
    round_to_tenths,
)
from srrl_app.vocabulary import Case, Finding, LungRadsCategory

_LYMPH_NODE_THRESHOLD_TENTHS = 100

# These make a nodule benign whatever its size and change. Each has a description of the nodule.
BENIGN_FINDINGS: dict[Finding, str] = {
    "fat": "a nodule that holds fat",
    "proven-benign": "a nodule that is proven benign",
}
# These make it benign only where Lung-RADS assigns category 2 for them.
JUXTAPLEURAL_FINDINGS: dict[Finding, str] = {
    "perifissural": "a typical perifissural nodule",
    "juxtapleural": "a juxtapleural nodule of benign shape",
}

# Category 0: the rule, and its management.
INCOMPLETE_FINDINGS: dict[Finding, tuple[str, str]] = {
    "prior-awaited": ("A prior CT is awaited", "Compare with the prior CT when it arrives."),
    "lungs-not-assessable": ("Part of the lungs cannot be assessed", "Image the lungs again."),
    "infection": ("The findings suggest infection", "Low-dose CT in 1 to 3 months."),
}
INFECTION_MONTHS = (1, 3)

CYST_FINDINGS: dict[Finding, tuple[LungRadsCategory, str]] = {
    "cyst-wall-growing": ("4B", "Thick-walled cyst whose wall or nodularity grows"),
    "multilocular-cyst-growing": ("4B", "Multilocular cyst that gains size, chambers or opacity"),
    "multilocular-cyst": ("4A", "Multilocular cyst"),
    "cyst-cavity-growing": ("3", "Thick-walled cyst whose cystic part grows"),
    "thick-walled-cyst": ("4A", "Thick-walled cyst"),
}


def is_nodule_excluded(case: Case) -> bool:
    """Return True if the findings describe secretions, or a cyst with no nodule."""
    if not case.finding or "cyst-with-nodule" in case.finding or "cavitary" in case.finding:
        return False
    return not {"airway-secretions", "thin-walled-cyst", *CYST_FINDINGS}.isdisjoint(case.finding)


def compute_size_tenths(case: Case) -> int | None:
    """Return Lung-RADS's size: from the axes or, without them, from the volume."""
    if case.long_axis_mm:
        return compute_diameter_tenths(case.long_axis_mm, case.short_axis_mm)
    return compute_sphere_diameter_tenths(case.volume_mm3) if case.volume_mm3 else None


def has_lymph_node_shape(case: Case) -> bool:
    """Return True unless a known value contradicts "solid, smooth and under 10 mm"."""
    size = compute_size_tenths(case)
    solid_tenths = round_to_tenths(case.solid_part_mm or 0)
    return (
        size is not None
        and size < _LYMPH_NODE_THRESHOLD_TENTHS
        and case.attenuation in ("solid", None)
        and (case.attenuation is not None or not 0 < solid_tenths < size)
        and "cavitary" not in (case.finding or ())
        and case.margin in ("smooth", None)
        and not case.spiculated
    )
