"""Compare two records of outputs."""

import math

ABSOLUTE_TOLERANCE = 1e-3
# One rounding step. The float32 error between two CPUs can change a volume's last digit.
VOLUME_TOLERANCE_MM3 = 0.101


def iter_differences(actual, expected, path=""):
    """Yield one line for each value, key order or length that differs."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        if list(actual) != list(expected):
            yield f"{path}: keys {list(actual)}, expected {list(expected)}"
        for key in filter(actual.__contains__, expected):
            yield from iter_differences(actual[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        for index, values in enumerate(zip(actual, expected, strict=True)):
            yield from iter_differences(*values, f"{path}[{index}]")
    elif isinstance(expected, float) and isinstance(actual, float):
        tolerance = VOLUME_TOLERANCE_MM3 if "volume_mm3" in path else ABSOLUTE_TOLERANCE
        if not math.isclose(actual, expected, abs_tol=tolerance):
            yield f"{path}: {actual}, expected {expected}"
    elif actual != expected:
        yield f"{path}: {actual!r}, expected {expected!r}"
