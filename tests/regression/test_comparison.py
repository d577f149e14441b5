import pytest

from tests.regression.comparison import iter_differences

EXPECTED = {"score": [0.5, None], "tier": "high", "volume_mm3": 100.0}


def test_iter_differences_accepts_values_within_tolerance():
    assert not list(iter_differences(EXPECTED | {"score": [0.5009, None]}, EXPECTED))
    assert not list(iter_differences(EXPECTED | {"volume_mm3": 100.1}, EXPECTED))


@pytest.mark.parametrize(
    "actual",
    [
        EXPECTED | {"score": [0.5011, None]},
        EXPECTED | {"score": [0.5, 0.0]},
        EXPECTED | {"score": [0.5]},
        EXPECTED | {"tier": "low"},
        EXPECTED | {"volume_mm3": 100.2},
        EXPECTED | {"added": None},
        dict(reversed(EXPECTED.items())),
    ],
)
def test_iter_differences_reports_each_kind_of_change(actual):
    assert len(list(iter_differences(actual, EXPECTED))) == 1
