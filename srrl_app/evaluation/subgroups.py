"""Split a sample into the paper's subgroups, and into further ones."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import get_args

import numpy as np

from srrl_app.evaluation.sample import Sample, ScoredScreen
from srrl_app.vocabulary import Attenuation, Margin, Sex

# The subgroups in which the paper tests its AUCs.
TESTED_SUBGROUPS = (("lung_rads", "3 and 4A"), ("size", "6 to 14 mm"))

_UNKNOWN = "unknown"
_LUNG_RADS_LEVELS = ("1 and 2", "3 and 4A", "4B and 4X")
_SIZE_LEVELS = ("up to 5 mm", "6 to 14 mm", "over 14 mm")
_SIZE_EDGES_MM = (5.5, 14.5)  # the paper's sizes are whole millimeters
_AGE_LEVELS = ("under 60", "60 to 69", "70 and over")
_AGE_EDGES = (60, 70)


def _find_bin(value: float | None, edges: Sequence[float], levels: Sequence[str]) -> str | None:
    return None if value is None else levels[bisect_right(edges, value)]


def _find_lung_rads_level(row: ScoredScreen) -> str | None:
    return next((level for level in _LUNG_RADS_LEVELS if row.lung_rads in level.split()), None)


_GROUPINGS: dict[str, tuple[Sequence[str], Callable[[ScoredScreen], str | None]]] = {
    "lung_rads": (_LUNG_RADS_LEVELS, _find_lung_rads_level),
    "size": (_SIZE_LEVELS, lambda r: _find_bin(r.case.long_axis_mm, _SIZE_EDGES_MM, _SIZE_LEVELS)),
    "margin": (get_args(Margin), lambda row: row.case.margin),
    "attenuation": (get_args(Attenuation), lambda row: row.case.attenuation),
    "sex": (get_args(Sex), lambda row: row.case.sex),
    "age": (_AGE_LEVELS, lambda row: _find_bin(row.case.age, _AGE_EDGES, _AGE_LEVELS)),
}


def split_subgroups(sample: Sample) -> dict[str, dict[str, Sample]]:
    """Return samples by grouping and level. Each of `_GROUPINGS` partitions the cases."""
    groups = {"all": {"all": sample}}
    for name, (levels, get_level) in _GROUPINGS.items():
        labels = np.array([get_level(row) or _UNKNOWN for row in sample.rows], str)
        levels = (*levels, _UNKNOWN) if _UNKNOWN in labels else levels
        groups[name] = {level: sample.select_rows(labels == level) for level in levels}
    return groups | {"diagnosis_year": _split_by_diagnosis_year(sample)}


def _split_by_diagnosis_year(sample: Sample) -> dict[str, Sample]:
    """Combine each year's cancers with all non-cancers."""
    years = np.floor(np.array([row.screen.diagnosis_year for row in sample.rows], float))
    levels = {}
    for year in np.unique(years[sample.cancer]):
        in_year = np.isnan(years) if np.isnan(year) else years == year
        level = _UNKNOWN if np.isnan(year) else f"year {year:g}"
        levels[level] = sample.select_rows(in_year | ~sample.cancer)
    return {} if list(levels) == [_UNKNOWN] else levels
