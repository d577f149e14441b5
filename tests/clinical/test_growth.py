import pytest
from hypothesis import given
from hypothesis import strategies as st

from srrl_app.clinical.growth import measure_growth
from srrl_app.clinical.repeatability import compute_error_ratio
from srrl_app.vocabulary import Case
from tests.clinical.cases import assess_growth


@pytest.mark.parametrize(
    ("prior_size", "current_size", "days", "change", "doubling_days"),
    [
        (100, 125, 90, "growing", 279.57),
        (100, 150, 365, "growing", 623.97),
        (100, 120, 90, "stable", None),
        (100, 81, 90, "stable", None),
        (125, 100, 90, "smaller", None),
        (100, 150, None, "growing", None),
    ],
)
def test_measure_growth_classifies_volume_change(
    prior_size, current_size, days, change, doubling_days
):
    growth = measure_growth(
        Case(prior_volume_mm3=prior_size, volume_mm3=current_size, days_since_prior=days)
    )
    assert growth.change == change
    assert growth.doubling_days == pytest.approx(doubling_days, abs=0.005)
    assert growth.volume_change_percent == pytest.approx(100 * current_size / prior_size - 100)


@pytest.mark.parametrize(
    ("prior_size", "current_size", "days", "change", "doubling_days"),
    [
        (6, 8, 365, "growing", 293.15),
        (6.8, 8.3, 365, "stable", None),
        (6, 7, 30, "stable", None),  # a year at this rate would be 12 mm
        (40, 42, 365, "growing", None),  # under 25% by volume
        (8, 6.4, 365, "smaller", None),
        (0, 6, 365, "new", None),
    ],
)
def test_assess_growth_classifies_long_axis_change(
    prior_size, current_size, days, change, doubling_days
):
    case = Case(prior_long_axis_mm=prior_size, long_axis_mm=current_size, days_since_prior=days)
    growth = assess_growth(case)
    assert growth.change == change
    assert growth.doubling_days == pytest.approx(doubling_days, abs=0.005)


def test_assess_growth_with_one_short_axis_compares_long_axes():
    grown_case = Case(long_axis_mm=10, short_axis_mm=6, prior_long_axis_mm=8)
    stable_case = Case(long_axis_mm=10, prior_long_axis_mm=10, prior_short_axis_mm=5)
    assert assess_growth(grown_case).change == "growing"
    assert assess_growth(stable_case).change == "stable"


def test_assess_growth_with_both_short_axes_compares_mean_diameters():
    case = Case(long_axis_mm=10, short_axis_mm=9.4, prior_long_axis_mm=10, prior_short_axis_mm=6)
    assert assess_growth(case).diameter_change_tenths == 17


def test_assess_growth_with_larger_solid_part_is_growing():
    case = Case(long_axis_mm=15, prior_long_axis_mm=15, solid_part_mm=6, prior_solid_part_mm=4)
    assert assess_growth(case).change == "growing"


def test_assess_growth_without_prior_size_returns_none():
    assert assess_growth(Case(long_axis_mm=8, days_since_prior=365, prior_lung_rads="3")) is None


def build_case(current, prior, **values):
    return Case().copy_unvalidated(
        **current, **{f"prior_{name}": value for name, value in prior.items()}, **values
    )


@pytest.mark.parametrize(
    ("volume_mm3", "long_axis_mm", "change", "cause"),
    [
        (124, 6.4, "stable", None),
        (125, 6.4, None, "within_error"),
        (139, 6.6, None, "within_error"),
        (140, 6.6, "growing", None),
        (110, 7.6, None, "within_error"),  # growth by Lung-RADS is never stable
        (95, 7.6, None, "conflicting_measurements"),
        (150, 5.4, None, "conflicting_measurements"),
    ],
)
def test_measure_growth_requires_change_above_error(volume_mm3, long_axis_mm, change, cause):
    current = {"volume_mm3": volume_mm3, "long_axis_mm": long_axis_mm}
    case = build_case(current, {"volume_mm3": 100, "long_axis_mm": 6}, days_since_prior=365)
    growth = measure_growth(case, error_ratio=1.4)
    assert (growth.change, growth.indeterminate_cause) == (change, cause)
    assert (growth.doubling_days is not None) == (change == "growing")


@pytest.mark.parametrize(
    ("current", "prior", "change"),
    [
        ((10, 255, None), (8, 250, None), None),
        ((42, 34_000, None), (40, 30_000, None), "growing"),
        ((12, None, 7), (15, None, 4), None),
        ((15, None, 4), (15, None, 6), "smaller"),
    ],
)
def test_assess_growth_weighs_given_sizes_against_each_other(current, prior, change):
    names = ("long_axis_mm", "volume_mm3", "solid_part_mm")
    case = build_case(*(dict(zip(names, sizes, strict=True)) for sizes in (current, prior)))
    assert assess_growth(case).change == change


SIZES = st.fixed_dictionaries(
    {
        "long_axis_mm": st.integers(70, 110).map(lambda tenths: tenths / 10),
        "short_axis_mm": st.none() | st.integers(50, 70).map(lambda tenths: tenths / 10),
        "volume_mm3": st.none() | st.integers(160, 300),
    }
)
COMPOSITIONS = st.sampled_from(
    [{}, {"attenuation": "solid"}, {"attenuation": "non-solid"}]
    + [{"attenuation": "part-solid", "solid_part_mm": mm} for mm in (None, 2, 3.5, 5)]
)
NODULES = st.builds(dict.__or__, SIZES, COMPOSITIONS)


@given(NODULES, NODULES, st.sampled_from([None, 1.25, 1.5]))
def test_swapping_scans_reverses_change(first, second, error_ratio):
    forward = measure_growth(build_case(first, second), error_ratio)
    backward = measure_growth(build_case(second, first), error_ratio)
    opposite = {"growing": "smaller", "smaller": "growing"}.get(forward.change, forward.change)
    assert backward.change == opposite
    assert backward.diameter_change_tenths == -forward.diameter_change_tenths
    assert not (forward.is_lung_rads_growth and forward.change in ("stable", "smaller"))


@pytest.mark.parametrize("change", ["new", "growing", "stable", "smaller"])
def test_assess_growth_uses_given_change_without_prior_size(change):
    growth = assess_growth(Case(long_axis_mm=8, change=change))
    assert (growth.change, growth.is_lung_rads_growth) == (change, change == "growing")


def test_error_ratio_rises_with_slice_thickness_and_falls_with_size():
    assert compute_error_ratio(30, 3) > compute_error_ratio(30, 1)
    assert compute_error_ratio(30, 3) > compute_error_ratio(100, 3) > 1.25
    assert compute_error_ratio(10_000, 0.6) == 1.25
