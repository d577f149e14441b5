"""Sizes in integer tenths of a millimetre: float error at a threshold would change a category."""

import math
from functools import lru_cache


def round_to_tenths(length_mm: float) -> int:
    """Round half up.

    >>> round_to_tenths(5.95), round_to_tenths(8.3) - round_to_tenths(6.8)
    (60, 15)
    """
    return math.floor(length_mm * 10 + 0.5 + 1e-9)


@lru_cache(maxsize=4096)  # called several times for each nodule
def compute_diameter_tenths(long_axis_mm: float, short_axis_mm: float | None) -> int:
    """Return the mean of the axes, or the long axis if `short_axis_mm` is None.

    >>> compute_diameter_tenths(6.1, 5.8), compute_diameter_tenths(6.1, None)
    (60, 61)
    """
    if short_axis_mm is None:
        return round_to_tenths(long_axis_mm)
    return (round_to_tenths(long_axis_mm) + round_to_tenths(short_axis_mm) + 1) // 2


def compute_sphere_diameter_tenths(volume_mm3: float) -> int:
    """Return a sphere's diameter, with steps exactly at Lung-RADS's volume thresholds.

    >>> [compute_sphere_diameter_tenths(volume) for volume in (33, 34, 112, 113, 523, 524)]
    [39, 40, 59, 60, 99, 100]
    """
    whole_mm3 = math.floor(volume_mm3 + 0.5)
    return math.floor(10 * math.cbrt(6 * (whole_mm3 + 0.5) / math.pi))
