"""A point estimate with its uncertainty, and the types that the statistics share."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import norm

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
JsonObject = dict[str, Any]  # a part of report.json

NO_ESTIMATE = {"value": None, "low": None, "high": None}
_Z_95 = float(norm.ppf(0.975))


@dataclass(frozen=True)
class Estimate:
    """A value, its 95% confidence interval and its standard error."""

    value: float
    low: float
    high: float
    standard_error: float

    @classmethod
    def from_variance(cls, value: float, variance: float, bounds: tuple[float, float]) -> Estimate:
        """Use the normal approximation, and clip the interval to `bounds`."""
        error = math.sqrt(variance)
        low, high = np.clip([value - _Z_95 * error, value + _Z_95 * error], *bounds)
        return cls(float(value), float(low), float(high), error)

    def to_dict(self) -> JsonObject:
        return {"value": self.value, "low": self.low, "high": self.high}


def compute_z_score(value: float, standard_error: float) -> float | None:
    """Return None if `value` is nonzero and `standard_error` is 0: all cases differ equally."""
    if value == 0:
        return 0.0
    return value / standard_error if standard_error > 0 else None


def compute_two_sided_p(z: float | None) -> float | None:
    return None if z is None else float(2 * norm.sf(abs(z)))
