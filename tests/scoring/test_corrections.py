"""The merge of the reader's values with the model's measurements."""

import math
from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from srrl_app.errors import SrrlError
from srrl_app.model.segmentation import NoduleSegmentation
from srrl_app.scan.opening import open_scan
from srrl_app.scoring.assembly import build_result
from srrl_app.scoring.comparison import compare_with_prior
from srrl_app.scoring.guidelines import assess_guidelines
from srrl_app.scoring.inputs import add_measurements, resolve_reader_inputs
from srrl_app.scoring.malignancy import Malignancy
from srrl_app.scoring.measurement import MeasuredNodule
from srrl_app.vocabulary import Attenuation, Case
from tests.scoring.scenes import get_note_fields, score_click

POINT_30_MM, POINT_14_MM = (72.3, 76.9, -190.5), (-47.4, -30.2, -169.6)
ENDS = ((0.0, 0.0, 0.0), (1.0, 0.0, 0.0))


class StubSegmentation(NoduleSegmentation):
    """Ratings are read from `heads` by name, so that no test depends on a logit threshold."""

    attenuation = property(lambda self: self.heads["attenuation"])
    alternative_attenuations = property(lambda self: self.heads["alternatives"])
    calcified = property(lambda self: self.heads["calcified"])
    spiculated, margin, unspiculated_margin, suspicion = False, "smooth", "smooth", 3.0


def create_segmentation(
    long_mm=14.0, attenuation="solid", solid_mm=None, alternatives=(), calcified=False
):
    short_mm = 0.8 * long_mm
    if solid_mm is None:
        solid_mm = {"solid": 0.9, "part-solid": 0.5, "non-solid": 0}[attenuation] * long_mm
    return StubSegmentation(
        is_nodule=True,
        centre_lps=ENDS[0],
        outline=None,
        heads={"attenuation": attenuation, "alternatives": alternatives, "calcified": calcified},
        long_axis_mm=long_mm,
        short_axis_mm=short_mm,
        volume_mm3=math.pi / 6 * long_mm * short_mm**2,
        solid_part_mm=solid_mm if solid_mm >= 2.5 else 0.0,
        min_solid_part_mm=2.5,
        long_axis_ends_lps=ENDS,
        short_axis_ends_lps=ENDS,
    )


def merge_and_assess(segmentation, **values):
    inputs = add_measurements(resolve_reader_inputs(Case(**values)), segmentation)
    comparison = compare_with_prior(inputs)
    nodule = MeasuredNodule(None, inputs, comparison, segmentation)
    return build_result(nodule, Malignancy(), assess_guidelines(nodule), set(), None)


@pytest.fixture(scope="module")
def real_scan(data_directory):
    return open_scan(data_directory / "scans" / "LIDC-IDRI-0003")


def test_real_mass_corrected_to_8_mm_keeps_neither_volume_nor_solid_part(scorer, real_scan):
    result = score_click(scorer, real_scan, POINT_30_MM, long_axis_mm=8, attenuation="part-solid")
    assert (result.status, result.case.long_axis_mm) == ("scored", 8)
    assert (result.case.volume_mm3, result.case.solid_part_mm, result.lung_rads) == (None,) * 3
    assert "give solid_part_mm" in result.lung_rads_rule
    assert math.dist(*result.long_axis_ends_lps) == pytest.approx(8, abs=0.02)


@pytest.mark.parametrize(
    ("name", "value"),
    [("solid_part_mm", 40), ("short_axis_mm", 25), ("volume_mm3", 9000), ("volume_mm3", 20)],
)
def test_real_14_mm_nodule_refuses_impossible_size(scorer, real_scan, name, value):
    result = score_click(scorer, real_scan, POINT_14_MM, **{name: value})
    assert (result.status, result.code) == ("refused", "contradiction")
    assert result.error.fields["names"] == [name, "long_axis_mm"]
    assert "the model measured long_axis_mm" in result.reason


def test_real_nodule_axis_ends_span_the_reported_axes(scorer, real_scan):
    result = score_click(scorer, real_scan, POINT_14_MM)
    assert math.dist(*result.long_axis_ends_lps) == pytest.approx(result.case.long_axis_mm, abs=0.1)
    assert math.dist(*result.short_axis_ends_lps) == pytest.approx(
        result.case.short_axis_mm, abs=0.1
    )


def test_small_correction_scales_short_axis_and_volume():
    segmentation = create_segmentation(10.0)
    result = merge_and_assess(segmentation, long_axis_mm=11)
    assert result.case.short_axis_mm == 8.8
    assert result.case.volume_mm3 == pytest.approx(segmentation.volume_mm3 * 1.1**3, abs=0.1)
    assert result.sources["short_axis_mm"] == result.sources["volume_mm3"] == "derived"
    assert "measurement_derived" in get_note_fields(result)


def test_corrected_long_axis_is_compared_with_prior_long_axis_and_not_mean_diameter():
    inputs = add_measurements(resolve_reader_inputs(Case(long_axis_mm=10)), create_segmentation(8))
    prior = {"prior_long_axis_mm": 8, "prior_short_axis_mm": 6.4, "prior_volume_mm3": 172}
    comparison = compare_with_prior(inputs.add_values("model", **prior))
    growth = comparison.growth
    assert (growth.change, growth.diameter_change_tenths) == ("growing", 20)
    assert "mixed_measurement_sources" in [note.code for note in comparison.notes]


def test_given_short_axis_keeps_long_axis_and_its_ends(scorer, real_scan):
    model = score_click(scorer, real_scan, POINT_14_MM)
    result = score_click(scorer, real_scan, POINT_14_MM, short_axis_mm=10)
    assert result.case.long_axis_mm == model.case.long_axis_mm
    assert result.long_axis_ends_lps == model.long_axis_ends_lps
    assert math.dist(*result.short_axis_ends_lps) == pytest.approx(10, abs=0.02)


@pytest.mark.parametrize(
    ("model_attenuation", "values", "expected"),
    [
        ("solid", {"solid_part_mm": 5}, "part-solid"),
        ("solid", {"solid_part_mm": 12.5}, "solid"),
        ("non-solid", {"solid_part_mm": 5}, "part-solid"),
        ("part-solid", {"solid_part_mm": 0}, "non-solid"),
        ("non-solid", {"calcified": True}, "solid"),
    ],
)
def test_attenuation_follows_from_given_values(model_attenuation, values, expected):
    result = merge_and_assess(create_segmentation(attenuation=model_attenuation), **values)
    assert result.case.attenuation == expected


def test_solid_part_of_0_does_not_turn_solid_nodule_into_non_solid():
    with pytest.raises(SrrlError, match="give attenuation too"):
        merge_and_assess(create_segmentation(), solid_part_mm=0)


def test_given_subsolid_attenuation_replaces_model_calcification():
    result = merge_and_assess(create_segmentation(calcified=True), attenuation="non-solid")
    assert (result.status, result.case.calcified) == ("scored", False)


@pytest.mark.parametrize(("values", "category"), [({}, "3"), ({"change": "new"}, "4A")])
def test_solid_part_below_resolution_is_null_and_keeps_category(values, category):
    result = merge_and_assess(create_segmentation(attenuation="part-solid", solid_mm=0.4), **values)
    assert (result.case.solid_part_mm, result.lung_rads) == (None, category)
    assert get_note_fields(result)["solid_part_below_resolution"] == {"limit_mm": 2.5}


@pytest.mark.parametrize(
    ("segmentation", "values", "expected"),
    [
        (create_segmentation(14, "non-solid", 0, ("part-solid",)), {}, "3"),
        (create_segmentation(14, "part-solid", 4, ("solid",)), {}, "4A"),
        (create_segmentation(14, "part-solid", 4, ("non-solid",)), {}, "2"),
        (create_segmentation(14, "solid", 5, ("part-solid",)), {}, "3"),
        (create_segmentation(5, "solid", 3, ("non-solid",)), {}, None),
        (create_segmentation(14, "solid", 5, ("part-solid",)), {"attenuation": "solid"}, None),
        (create_segmentation(14, "part-solid", 4, ("non-solid",)), {"solid_part_mm": 4}, None),
    ],
)
def test_uncertain_attenuation_note_names_the_other_category(segmentation, values, expected):
    fields = get_note_fields(merge_and_assess(segmentation, **values)).get("attenuation_uncertain")
    assert (fields and fields["lung_rads"]) == expected


LENGTHS = st.integers(10, 400).map(lambda tenths: tenths / 10)
ATTENUATIONS = st.sampled_from(get_args(Attenuation))
CORRECTIONS = st.fixed_dictionaries(
    {},
    optional={
        "long_axis_mm": LENGTHS,
        "short_axis_mm": LENGTHS,
        "solid_part_mm": LENGTHS,
        "volume_mm3": LENGTHS.map(lambda diameter_mm: math.pi / 6 * diameter_mm**3),
        "attenuation": ATTENUATIONS,
    },
)


@settings(max_examples=300)
@given(st.integers(3, 40), ATTENUATIONS, CORRECTIONS)
def test_merge_keeps_given_values_and_describes_a_possible_nodule(long_mm, attenuation, values):
    try:
        Case(**values)
    except SrrlError:
        assume(False)
    try:
        result = merge_and_assess(create_segmentation(long_mm, attenuation), **values)
    except SrrlError as error:
        if error.code != "contradiction" or "long_axis_mm" in values:  # the reader's always fit
            raise
        return
    case = result.case
    assert replace(case) == case  # passes validation
    assert {name: getattr(case, name) for name in values} == values
    assert case.long_axis_mm == values.get("long_axis_mm", long_mm)
    if case.attenuation == "part-solid" and case.solid_part_mm:
        diameter_mm = (case.long_axis_mm + (case.short_axis_mm or case.long_axis_mm)) / 2
        assert case.solid_part_mm <= diameter_mm + 0.051
    if case.volume_mm3 and not {"long_axis_mm", "volume_mm3"} <= values.keys():
        assert case.volume_mm3 <= (case.long_axis_mm + 1) ** 3
    discarded = {n.fields["parameter"] for n in result.notes if n.code == "measurement_discarded"}
    assert {n for n in ("short_axis_mm", "volume_mm3") if getattr(case, n) is None} <= discarded
