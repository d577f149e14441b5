"""Cluster bootstrap, for cohorts in which a person has several nodules."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import bootstrap

from srrl_app.evaluation.statistics.estimate import Estimate, Floats, Indices, Mask

RESAMPLE_COUNT = 2000
_MAX_WEIGHTS_PER_BATCH = 2_000_000

# Maps case weights of shape [resample, case] to one value for each resample.
Statistic = Callable[[Floats], Floats]


def has_repeated_people(person: Indices) -> bool:
    return len(np.unique(person)) < len(person)


def bootstrap_by_person(statistic: Statistic, person: Indices, cancer: Mask) -> Estimate:
    """Return a percentile interval. The resamples depend only on `person` and `cancer`."""
    people, person_index = np.unique(person, return_inverse=True)
    has_cancer = np.bincount(person_index, cancer) > 0
    # Stratified, so that every resample has cancers. SciPy requires two people in each stratum.
    strata = [np.flatnonzero(has_cancer), np.flatnonzero(~has_cancer)]
    if min(map(len, strata)) < 2:
        strata = [np.arange(len(people))]

    def evaluate_resamples(*resampled_strata: Floats, axis: int) -> Floats:
        resamples = np.concatenate(resampled_strata, axis=axis).astype(np.intp)
        counts = [np.bincount(row, minlength=len(people)) for row in np.atleast_2d(resamples)]
        values = statistic(np.array(counts, dtype=np.float64)[:, person_index])
        return values.reshape(resamples.shape[:-1])

    with np.errstate(invalid="ignore"):  # a single-class resample yields NaN
        distribution = bootstrap(
            strata,
            evaluate_resamples,
            method="percentile",
            n_resamples=RESAMPLE_COUNT,
            batch=max(1, _MAX_WEIGHTS_PER_BATCH // len(person)),
            rng=0,
        ).bootstrap_distribution
    low, high = np.nanpercentile(distribution, [2.5, 97.5])
    value = statistic(np.ones((1, len(person))))[0]
    return Estimate(float(value), float(low), float(high), float(np.nanstd(distribution, ddof=1)))


def create_auc_statistic(scores: Floats, cancer: Mask) -> Statistic:
    """Return a vectorized weighted AUC that sorts `scores` only once."""
    _, rank = np.unique(scores, return_inverse=True)
    coordinates = (np.arange(len(scores)), rank)
    positive_ranks = csr_array((cancer.astype(np.float64), coordinates))
    negative_ranks = csr_array(((~cancer).astype(np.float64), coordinates))

    def compute_weighted_auc(weights: Floats) -> Floats:
        positives, negatives = weights @ positive_ranks, weights @ negative_ranks
        concordant = (positives * (negatives.cumsum(axis=1) - negatives / 2)).sum(axis=1)
        return np.asarray(concordant / (positives.sum(axis=1) * negatives.sum(axis=1)))

    return compute_weighted_auc
