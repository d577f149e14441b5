"""What the reader's statements about a nodule, on the signed prior read, mean for today."""

from collections.abc import Sequence
from typing import Any

from srrl_app.scoring.result import Result
from srrl_app.vocabulary import CASE_FIELD_NAMES, LOBES_BY_SIDE, Case, Finding

DESCRIPTION_NAMES = {
    "attenuation", "calcified", "finding", "margin", "solid_part_mm", "spiculated",
}  # fmt: skip
_PRIOR_NAMES = {
    f"prior_{name}"
    for name in ("long_axis_mm", "short_axis_mm", "volume_mm3", "solid_part_mm", "attenuation")
}
_LASTING_FINDINGS: set[Finding] = {
    "airway-segmental", "cavitary", "cyst-with-nodule", "multilocular-cyst", "suspicious",
    "thick-walled-cyst",
}  # fmt: skip
_REASSURING_FINDINGS: set[Finding] = {
    "airway-subsegmental", "fat", "juxtapleural", "perifissural", "proven-benign",
    "thin-walled-cyst",
}  # fmt: skip


def collect_descriptions(earlier: Result, bare: Result) -> dict[str, Any]:
    """Return the reader's descriptions that still hold. `bare` is today's uncorrected result.

    One that can lower the category holds only if the nodule has not grown.
    """
    given = {n: getattr(earlier.case, n) for n, s in earlier.sources.items() if s == "reader"}
    is_unchanged = bare.change in ("stable", "smaller")
    names = {"calcified", "margin", "spiculated"} if is_unchanged else set()
    if earlier.case.is_spiculated:
        names |= {"margin", "spiculated"}
    values = {name: value for name, value in given.items() if name in names}
    # If the model sees one type on both scans, the reader's correction of it applies to both.
    if _is_type_corrected(earlier) and bare.case.attenuation == bare.case.prior_attenuation:
        values["attenuation"] = earlier.case.attenuation
    allowed = _LASTING_FINDINGS | _REASSURING_FINDINGS if is_unchanged else _LASTING_FINDINGS
    values["finding"] = [name for name in given.get("finding", ()) if name in allowed] or None
    return {name: value for name, value in values.items() if value is not None}


def collect_prior_values(
    earlier: Result, category: str | None, given: Sequence[Case], result: Result
) -> dict[str, Any]:
    """Return the lobe and the `prior_` values, except those that a mark's `given` has."""
    given_names = {n for n in CASE_FIELD_NAMES for each in given if getattr(each, n) is not None}
    case, side = earlier.case, result.case.side
    values: dict[str, Any] = {"prior_lung_rads": category}
    if side is None or case.lobe in LOBES_BY_SIDE[side]:
        values["lobe"] = case.lobe
    is_located = result.prior_match != "doubtful" or earlier.outline is None
    if is_located and given_names.isdisjoint(_PRIOR_NAMES):
        # The model's own sizes are measured again, so that both scans share one method.
        if earlier.has_reader_size():
            values["prior_long_axis_mm"] = case.long_axis_mm
            values["prior_short_axis_mm"] = case.short_axis_mm
        if earlier.sources.get("volume_mm3") == "reader":
            values["prior_volume_mm3"] = case.volume_mm3
        # The reader's type against the model's would read as a change.
        has_given_type = not given_names.isdisjoint(("attenuation", "solid_part_mm"))
        if has_given_type if _is_type_corrected(earlier) else earlier.has_reader_size():
            values["prior_attenuation"] = case.attenuation
            if case.attenuation == "part-solid":
                values["prior_solid_part_mm"] = case.solid_part_mm
    return {n: value for n, value in values.items() if value is not None and n not in given_names}


def _is_type_corrected(result: Result) -> bool:
    return "reader" in map(result.sources.get, ("attenuation", "solid_part_mm"))
