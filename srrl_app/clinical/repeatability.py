"""The change in volume that measurement error can produce, by nodule size and slice thickness."""

import math
from typing import NamedTuple

from srrl_app.clinical.growth import VOLUME_RATIO_THRESHOLD

# Resampling one scan understates the error of a real second scan.
_SAFETY_FACTOR = 2.0


class Repeatability(NamedTuple):
    """The limit that 99.5% of unchanged nodules' absolute log volume ratios stay within."""

    constant: float
    per_inverse_mm: float
    per_relative_slice: float

    def compute_limit(self, volume_mm3: float, slice_mm: float) -> float:
        terms = compute_terms(volume_mm3, slice_mm)
        return sum(weight * term for weight, term in zip(self, terms, strict=True))


# Printed by `python -m benchmarks.growth DATA --model models/held-out --fit --stride 3`.
FITTED_REPEATABILITY = Repeatability(0.0, 0.09, 0.379)


def compute_terms(volume_mm3: float, slice_mm: float) -> tuple[float, float, float]:
    """Errors arise at the surface, so they fall with the diameter."""
    diameter_mm = math.cbrt(6 * volume_mm3 / math.pi)
    return 1.0, 1 / diameter_mm, slice_mm / diameter_mm


def compute_error_ratio(volume_mm3: float, slice_mm: float) -> float:
    """Return the smallest ratio of the larger volume to the smaller that counts as change."""
    limit = FITTED_REPEATABILITY.compute_limit(volume_mm3, slice_mm)
    return max(math.exp(_SAFETY_FACTOR * limit), VOLUME_RATIO_THRESHOLD)
