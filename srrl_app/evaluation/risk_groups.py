"""Compare the cancer risk that a model displays with the observed rate, group by group."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from statsmodels.stats.proportion import proportion_confint

from srrl_app.evaluation.sample import ScoredScreen
from srrl_app.evaluation.statistics.discrimination import count_cases
from srrl_app.evaluation.statistics.estimate import JsonObject

MIN_GROUP_SIZE = 50
_ALPHA = 0.01


def compare_risk_groups(rows: Iterable[ScoredScreen], model_name: str) -> list[JsonObject]:
    """Group the rows that have a risk by change and tier, and by change and attenuation."""
    groups = defaultdict(list)
    for row in rows:
        result = row.results[model_name]
        if result.cancer_risk is not None:
            change = "first" if row.screen.is_baseline else result.change or "not given"
            levels = {"tier": result.tier, "attenuation": result.case.attenuation}
            for grouping, level in levels.items():
                key = (grouping, change, level or "unknown")
                groups[key].append((result.cancer_risk, row.screen.cancer))
    return [
        {"grouping": grouping, "change": change, "level": level, **_compare_group(pairs)}
        for (grouping, change, level), pairs in sorted(groups.items())
        if len(pairs) >= MIN_GROUP_SIZE
    ]


def _compare_group(pairs: list[tuple[float, bool]]) -> JsonObject:
    risks, cancer = map(np.array, zip(*pairs, strict=True))
    low, high = map(float, proportion_confint(cancer.sum(), len(cancer), _ALPHA, "wilson"))
    mean_risk = float(risks.mean())
    return {
        **count_cases(cancer),
        "mean_risk": mean_risk,
        "observed_rate": float(cancer.mean()),
        "observed_low_99": low,
        "observed_high_99": high,
        "is_within_interval": low <= mean_risk <= high,
    }
