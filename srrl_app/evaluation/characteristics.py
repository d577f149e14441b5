"""Baseline characteristics of the tested people and their nodules."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from srrl_app.evaluation.sample import ScoredScreen
from srrl_app.evaluation.statistics.estimate import JsonObject

_PERSON_FIELDS = ("age", "sex", "family_history", "emphysema", "current_smoker")
_NODULE_FIELDS = ("long_axis_mm", "attenuation", "margin", "lobe")
_NUMERIC_COLUMNS = ("age", "long_axis_mm", "screens")


def summarize_characteristics(
    rows: Sequence[ScoredScreen], people_with_cancer: Collection[str], round_counts: Counter[str]
) -> JsonObject:
    cases = {row.screen.person: row.case for row in rows}
    people = {name: [getattr(case, name) for case in cases.values()] for name in _PERSON_FIELDS}
    people["screens"] = [round_counts[person] for person in cases]
    nodules = {name: [getattr(row.case, name) for row in rows] for name in _NODULE_FIELDS}
    nodules["lung_rads"] = [row.lung_rads for row in rows]
    return {
        "people": _summarize_columns(people, [person in people_with_cancer for person in cases]),
        "nodules": _summarize_columns(nodules, [row.screen.cancer for row in rows]),
    }


def _summarize_columns(columns: Mapping[str, list[Any]], cancer: list[bool]) -> JsonObject:
    masks = {"all": [True] * len(cancer), "cancer": cancer, "no_cancer": [not c for c in cancer]}
    summary = {"count": {group: {"count": sum(mask)} for group, mask in masks.items()}}
    for name, values in columns.items():
        summarize = _compute_quartiles if name in _NUMERIC_COLUMNS else _count_levels
        summary[name] = {group: summarize(list(compress(values, masks[group]))) for group in masks}
    return summary


def _compute_quartiles(values: list[float | None]) -> JsonObject:
    known = [value for value in values if value is not None]
    median, lower, upper = np.percentile(known, [50, 25, 75]).tolist() if known else [None] * 3
    quartiles = {"median": median, "lower_quartile": lower, "upper_quartile": upper}
    return quartiles | {"unknown": len(values) - len(known)}


def _count_levels(values: list[Any]) -> JsonObject:
    labels = {None: "unknown", True: "yes", False: "no"}
    counts = Counter(labels.get(value, value) for value in values)
    return dict(sorted(counts.items(), key=lambda item: (item[0] == "unknown", item[0])))
