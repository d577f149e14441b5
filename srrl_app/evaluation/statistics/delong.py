"""DeLong's variance of an AUC and of a paired difference, by midranks. Cases are independent."""

from scipy.stats import rankdata

from srrl_app.evaluation.statistics.estimate import Estimate, Floats, Mask

MIN_CLASS_SIZE = 2


def estimate_auc(scores: Floats, cancer: Mask) -> Estimate:
    return _estimate_mean(_compute_placements(scores, cancer), cancer, bounds=(0, 1))


def estimate_auc_difference(first: Floats, second: Floats, cancer: Mask) -> Estimate:
    """Estimate the AUC of `first` minus that of `second`, on the same cases."""
    differences = _compute_placements(first, cancer) - _compute_placements(second, cancer)
    return _estimate_mean(differences, cancer, bounds=(-1, 1))


def _compute_placements(scores: Floats, cancer: Mask) -> Floats:
    """Return, for each case, the fraction of the other class with which it is concordant."""
    counts = int(cancer.sum()), int((~cancer).sum())
    if min(counts) < MIN_CLASS_SIZE:
        raise ValueError(f"DeLong requires {MIN_CLASS_SIZE} cases of each class, got {counts}")
    placements: Floats = rankdata(scores)
    placements[cancer] = (placements[cancer] - rankdata(scores[cancer])) / counts[1]
    placements[~cancer] = 1 - (placements[~cancer] - rankdata(scores[~cancer])) / counts[0]
    return placements


def _estimate_mean(placements: Floats, cancer: Mask, bounds: tuple[float, float]) -> Estimate:
    variance = sum(placements[mask].var(ddof=1) / mask.sum() for mask in (cancer, ~cancer))
    return Estimate.from_variance(placements[cancer].mean(), variance, bounds)
