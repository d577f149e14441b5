"""Score a cohort's screens with the `Scorer` that the other interfaces use."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from srrl_app.cohort.model import Screen, group_screens, map_over_scans
from srrl_app.errors import SrrlError
from srrl_app.scan.opening import open_scan
from srrl_app.scoring.result import Query, Result
from srrl_app.scoring.scorer import Scorer
from srrl_app.vocabulary import FOLLOW_UP_FIELD_NAMES

FOLDS_DIRECTORY = "folds"  # in a cross-validated bundle; folds/N was trained without fold N
_NO_PRIOR: dict[str, Any] = dict.fromkeys(FOLLOW_UP_FIELD_NAMES)


def build_query(screen: Screen, use_change: bool = True) -> Query:
    """Of the follow-up fields, keep only a given `change` and its interval, if `use_change`."""
    case, values = screen.case, _NO_PRIOR
    if use_change and not screen.is_baseline:
        interval = {"days_since_prior": screen.interval_days}
        values = values | interval | {"screen": "follow-up", "change": screen.change}
    if any(getattr(case, name) != value for name, value in values.items()):
        case = case.copy_unvalidated(**values)
    return Query(screen.point_lps, case)


def score_screens(
    screens: Sequence[Screen],
    models: Sequence[Mapping[str, Scorer]],
    worker_count: int,
    use_change: bool = True,
) -> dict[Screen, list[Result]]:
    """Return one result per model, without an outline. A model maps each person to a scorer."""

    def score_scan(group: list[Screen]) -> list[list[Result]]:
        try:
            scan = open_scan(group[0].scan, group[0].series) if group[0].scan else None
        except SrrlError as error:
            return [[Result.from_error(build_query(s), error)] * len(models) for s in group]
        results: dict[Screen, list[Result]] = {screen: [] for screen in group}
        for model in models:
            for batch in group_screens(group, lambda screen: model[screen.person]):  # noqa: B023
                queries = [build_query(screen, use_change) for screen in batch]
                outputs = model[batch[0].person].score(scan, queries)
                for screen, result in zip(batch, outputs, strict=True):
                    results[screen].append(replace(result, outline=None) if scan else result)
        return list(results.values())

    return map_over_scans(score_scan, screens, worker_count, "Scoring")
