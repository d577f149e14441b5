import json
from dataclasses import replace
from datetime import date
from itertools import permutations

import pytest
from pydantic import TypeAdapter

from srrl_app.errors import SrrlError
from srrl_app.export.serialization import serialize_exam
from srrl_app.scan.opening import open_scan
from srrl_app.scoring.exam.builder import build_exam
from srrl_app.scoring.exam.marks import group_marks
from srrl_app.scoring.exam.model import Exam, MissingNodule
from srrl_app.scoring.exam.options import parse_exam_options
from srrl_app.scoring.result import Query, Result
from srrl_app.vocabulary import Case
from tests.export.samples import create_ellipsoid, load_scorer
from tests.scoring.scenes import create_sphere_scan, create_uniform_lung, score_click

STUDY_DATE = date(2025, 8, 31)
EMPTY_CLICK = Result((90, 90, 90), Case(), "no_nodule")
MISSING = MissingNodule("a", 7, (0, 0, 0), None, "left", None, "solid", 7, 6, "3")
AIRWAY = {"finding": ("airway-segmental",), "prior_lung_rads": "4A", "change": "stable"}
VALUES_BY_LABEL = {
    "0": {"long_axis_mm": 5, "finding": ("infection",)},
    "1": {"long_axis_mm": 20, "finding": ("fat",)},
    "2": {"long_axis_mm": 5},
    "2S": {"long_axis_mm": 5, "finding": ("significant-other",)},
    "3": {"long_axis_mm": 7},
    "4A": {"long_axis_mm": 9},
    "4B": {"long_axis_mm": 20},
    "4X": {"long_axis_mm": 7, "finding": ("suspicious",)},
    None: {"long_axis_mm": 9, "attenuation": None},
}


def score_values(long_axis_mm, point=None, **values):
    case = Case(long_axis_mm=long_axis_mm, **{"attenuation": "solid", "age": 60} | values)
    return load_scorer().score(None, [Query(point, case)])[0]


def create_outlined_mark(centre, radius_mm, **values):
    result = score_values(2 * radius_mm, centre, **values)
    sources = dict.fromkeys(values, "reader")
    return replace(result, outline=create_ellipsoid(centre, (radius_mm,) * 3), sources=sources)


def build_exam_of(*results, missing_nodules=(), age=None, **options):
    """A result may be given as its label in `VALUES_BY_LABEL`."""
    results = [r if isinstance(r, Result) else score_values(**VALUES_BY_LABEL[r]) for r in results]
    options = parse_exam_options(options)
    return build_exam(results, options, STUDY_DATE, missing_nodules=missing_nodules, age=age)


def list_open_kinds(exam):
    assert exam.is_provisional == bool(exam.open_items)
    return [item.kind for item in exam.open_items]


@pytest.fixture(scope="module")
def clear_lung():
    return create_sphere_scan(create_uniform_lung(64))


@pytest.mark.parametrize(
    ("labels", "expected", "management", "due_date"),
    [
        ([], "1", "Screen again in 12 months.", date(2026, 8, 31)),
        (["1", "2"], "2", "Screen again in 12 months.", date(2026, 8, 31)),
        (["2", "3", "1"], "3", "Low-dose CT in 6 months.", date(2026, 2, 28)),
        (["3", "0"], "0", "Low-dose CT in 1 to 3 months.", date(2025, 9, 30)),
        (["2S", "0"], "0S", "Low-dose CT in 1 to 3 months. Manage", date(2025, 9, 30)),
        (["2S", "4A"], "4AS", "Low-dose CT in 3 months.", date(2025, 11, 30)),
        (["0", "4A", "3"], "4A", "Low-dose CT in 3 months.", date(2025, 11, 30)),
        (["4A", "4B"], "4B", "Work up", None),
        (["4B", "4X", "0"], "4X", "Work up", None),
    ],
)
def test_exam_takes_highest_category_in_any_order(labels, expected, management, due_date):
    for ordered in permutations(labels):
        exam = build_exam_of(*ordered)
        assert (exam.lung_rads, exam.due_date, exam.nodule_count) == (
            expected,
            due_date,
            len(labels),
        )
        assert exam.lung_rads_management.startswith(management)
        assert ("infection" in str(exam.reasons)) == ("0" in labels)
        assert not exam.is_provisional
        if labels:
            assert ordered[exam.nodules[0].number - 1] == expected.removesuffix("S")


def test_exam_category_0_never_hides_a_category_4():
    assert build_exam_of("3", exam_findings=["prior-awaited"]).lung_rads == "0"
    for exam in (
        build_exam_of("4B", exam_findings=["prior-awaited"]),
        build_exam_of(score_values(20, finding=("prior-awaited",))),
    ):
        assert (exam.lung_rads, exam.recommendation[:7]) == ("4B", "Work up")
        assert "A prior CT is awaited, which alone would be category 0." in exam.reasons
    infection = build_exam_of(score_values(20, finding=("infection",)))
    assert (infection.lung_rads, infection.latest_due_date) == ("0", date(2025, 11, 30))
    assert "Nodule 1 is category 4B if it is not infection." in infection.reasons


def test_exam_without_nodules_takes_exam_findings():
    assert build_exam_of(exam_findings="significant-other").lung_rads == "1S"
    exam = build_exam_of(exam_findings=["lungs-not-assessable"])
    assert (exam.lung_rads, exam.recommendation) == ("0", "Image the lungs again.")
    assert exam.due_date is None


def test_exam_keeps_airway_referral_beside_work_up():
    airway = score_values(6, **AIRWAY)
    assert build_exam_of(airway, "4A").recommendation == "Refer, usually for bronchoscopy."
    both = build_exam_of("4B", airway).recommendation
    assert "biopsy" in both and "bronchoscopy" in both


def test_exam_condition_is_visible_and_not_open():
    exam = build_exam_of("2", "3")
    assert (exam.lung_rads_condition, exam.lung_rads_if_new) == ("if baseline", "4A")
    assert list_open_kinds(exam) == []
    assert build_exam_of(score_values(7, screen="baseline")).lung_rads_condition is None
    assert build_exam([score_values(7)]).due_date is None


@pytest.mark.parametrize(
    ("finding", "expected", "open_kinds"),
    [
        (None, None, ["no_score"]),
        (("fat",), None, ["no_score"]),
        (("significant-other",), None, ["no_score"]),
        (("prior-awaited",), "0", ["no_score"]),
        (("infection", "significant-other"), "0S", []),
        (("thick-walled-cyst",), "4A", []),
        (("thin-walled-cyst",), "1", []),
    ],
)
def test_exam_of_click_without_nodule(scorer, clear_lung, finding, expected, open_kinds):
    exam = build_exam_of(score_click(scorer, clear_lung, finding=finding))
    assert (exam.lung_rads, list_open_kinds(exam), exam.nodule_count) == (expected, open_kinds, 0)
    if expected is None:
        assert (exam.recommendation, exam.due_date) == (None, None)


def test_exam_lists_each_kind_of_open_item():
    calcified = score_values(9)
    calcified = replace(calcified, case=calcified.case.copy_unvalidated(calcified=True))
    doubtful = replace(score_values(5), prior_match="doubtful")
    results = None, calcified, doubtful, EMPTY_CLICK
    exam = build_exam_of(*results, missing_nodules=[MISSING])
    assert [(item.kind, item.index, item.number, item.id) for item in exam.open_items] == [
        ("calcification", 1, 2, None),
        ("no_category", 0, 1, None),
        ("prior_match", 2, 3, None),
        ("no_score", 3, None, None),
        ("prior_nodule", None, 7, "a"),
    ]
    assert TypeAdapter(Exam).validate_json(json.dumps(serialize_exam(exam))) == exam
    override = {"lung_rads": "4B", "reason": "By eye"}
    overridden = build_exam_of(*results, missing_nodules=[MISSING], override=override)
    assert list_open_kinds(overridden) == [
        "calcification",
        "prior_match",
        "no_score",
        "prior_nodule",
    ]
    assert list_open_kinds(build_exam_of(score_values(9, finding=("thin-walled-cyst",)))) == []


@pytest.mark.parametrize(
    ("decision", "expected"),
    [(None, None), ("resolved", "1"), ("reject", "1"), ("not-covered", "0")],
)
def test_exam_category_follows_decision_on_missing_nodule(decision, expected):
    exam = build_exam_of(missing_nodules=[replace(MISSING, decision=decision)])
    assert (exam.lung_rads, exam.is_provisional) == (expected, decision is None)


def test_exam_override_sets_management_and_keeps_modifier():
    override = {"lung_rads": "3", "reason": "A scar"}
    exam = build_exam_of("4B", "2S", override=override)
    assert (exam.lung_rads, exam.computed_lung_rads) == ("3S", "4BS")
    assert (exam.due_date, exam.lung_rads_condition) == (date(2026, 2, 28), None)
    assert exam.lung_rads_management.startswith("Low-dose CT in 6 months. Manage")
    assert "Reason: A scar" in exam.reasons[0]
    unrated = build_exam_of(None, override=override)
    assert (unrated.lung_rads, unrated.computed_lung_rads) == ("3", None)
    assert build_exam_of("2", override=override | {"lung_rads": 0}).recommendation


@pytest.mark.parametrize(
    ("values", "field"),
    [
        ({"override": {"lung_rads": "3", "reason": " \n"}}, "override"),
        ({"override": {"lung_rads": "5", "reason": "x"}}, "override"),
        ({"override": {"reason": "x"}}, "override"),
        ({"override": "3"}, "override"),
        ({"override": {"lung_rads": "3", "reason": "x"}, "guideline": "fleischner"}, "override"),
        ({"guideline": "bts"}, "guideline"),
        ({"fleischner_risk": "high"}, "fleischner_risk"),
        ({"exam_findings": ["fat"]}, "exam_findings"),
        ({"comment": "a\0"}, "comment"),
        ({"comment": "a" * 2001}, "comment"),
    ],
)
def test_parse_exam_options_rejects_invalid_value(values, field):
    with pytest.raises(SrrlError) as raised:
        parse_exam_options(values)
    assert (raised.value.code, raised.value.fields["field"]) == ("bad_value", field)


def test_fleischner_shows_both_risks_only_where_they_differ():
    small, large = (build_exam_of(label, guideline="fleischner") for label in ("2", "4A"))
    expected = "Low risk: No routine follow-up. High risk: Optional CT at 12 months."
    assert (small.recommendation, small.due_date, small.is_provisional) == (expected, None, False)
    assert large.recommendation == "CT at 3 months, PET/CT or tissue sampling."
    assert (large.lung_rads, large.lung_rads_management) == (None, None)
    assert "known cancer or immune compromise" in large.exclusions[0]
    # The benign nodules do not make the third one multiple.
    benign = "1", score_values(9, calcified=True)
    exam = build_exam_of(*benign, "3", guideline="fleischner", fleischner_risk="high")
    assert exam.recommendation == "CT at 6 to 12 months, then CT at 18 to 24 months."
    assert (exam.due_date, exam.latest_due_date) == (date(2026, 2, 28), date(2026, 8, 31))


def test_fleischner_enforces_age():
    for results, age in (([score_values(7, age=34.9)], 60), ([], 34)):
        with pytest.raises(SrrlError, match="under the age of 35") as raised:
            build_exam_of(*results, age=age, guideline="fleischner")
        assert raised.value.code == "guideline_not_applicable"
    for age, expected in ((35, []), (None, ["age"])):
        exam = build_exam_of(score_values(7, age=age), guideline="fleischner")
        assert list_open_kinds(exam) == expected


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        ({"long_axis_mm": 5, "prior_long_axis_mm": 3}, "does not cover growth"),
        ({"long_axis_mm": 7, "change": "growing"}, "growth. By size alone: CT at 6"),
        ({"long_axis_mm": 7, "change": "growing", "calcified": True}, "does not cover growth"),
        ({"long_axis_mm": 4, **AIRWAY}, "does not cover an airway nodule"),
        ({"long_axis_mm": 40, "attenuation": "non-solid"}, "does not cover a mass"),
        ({"long_axis_mm": 9, "finding": ("thick-walled-cyst",)}, "does not cover a cyst"),
    ],
)
def test_fleischner_does_not_reassure_outside_its_table(result, expected):
    exam = build_exam_of(score_values(**result), guideline="fleischner", fleischner_risk="low")
    assert expected in exam.recommendation
    assert "No routine" not in exam.recommendation
    assert exam.due_date is None


@pytest.mark.parametrize(("result", "kind"), [(EMPTY_CLICK, "no_score"), (None, "no_category")])
def test_fleischner_without_assessed_nodule_recommends_nothing(result, kind):
    exam = build_exam_of(result, guideline="fleischner", age=60)
    assert (exam.recommendation, list_open_kinds(exam)) == (None, [kind])


def test_group_marks_merges_clicks_on_real_nodules(scorer, data_directory):
    scan = open_scan(data_directory / "scans" / "LIDC-IDRI-0003")
    points = [
        (-47.4, -30.2, -169.6),
        (72.3, 76.9, -190.5),
        (-70, 0, -150),  # clear lung
        (-41.5, -30.2, -169.6),  # the edge of the first nodule
        (-47.4, -30.2, -161),  # one slice past it
        (80, 80, -188),
    ]
    exam = build_exam(scorer.score(scan, [Query(point) for point in points]))
    marks = [(nodule.number, sorted(nodule.mark_indices)) for nodule in exam.nodules]
    assert marks == [(2, [1, 5]), (1, [0, 3, 4])]
    assert (exam.lung_rads, [item.index for item in exam.open_items]) == ("4B", [2])


def test_group_marks_keeps_adjacent_nodules_apart():
    left, right = create_outlined_mark((0, 0, 0), 3), create_outlined_mark((6, 0, 0), 3)
    spanning = create_outlined_mark((3, 0, 0), 7)
    for results in permutations([left, right, spanning]):
        assert len(group_marks(results)) == 2
    assert len(group_marks([left, score_values(5, (0, 0, 5.5))])) == 2
    assert len(group_marks([score_values(6, (0, 0, 0)), score_values(6, (6, 0, 0))])) == 2
    assert len(group_marks([score_values(6), score_values(6)])) == 2


def test_group_marks_merges_marks_without_outline():
    nodule = create_outlined_mark((0, 0, 0), 5)
    near, far = (replace(EMPTY_CLICK, point_lps=(0, 0, z)) for z in (8, 10))
    assert group_marks([near, nodule, far]) == [(1, 0)]
    assert group_marks([nodule, score_values(10, (0, 0, 6))]) == [(1, 0)]
    assert group_marks([score_values(10, (0, 0, 0)), score_values(10, (0, 3, 0)), near]) == [
        (0, 1, 2)
    ]
    cyst = replace(near, case=Case(finding=("thick-walled-cyst",)), lung_rads="4A")
    assert group_marks([nodule, cyst]) == [(0,)]


def test_exam_representative_has_readers_values_or_is_most_suspicious():
    small, large = create_outlined_mark((0, 0, 0), 3.5), create_outlined_mark((0, 0, 0), 4.5)
    assert group_marks([small, small]) == [(0, 1)]
    assert group_marks([small, large]) == [(1, 0)]
    benign = create_outlined_mark((0, 0, 0), 4, finding=("fat",))
    exam = build_exam([large, benign], numbers={1: 5})
    assert (exam.lung_rads, exam.nodules[0].number, list_open_kinds(exam)) == ("1", 5, [])
    conflict = build_exam([benign, create_outlined_mark((0, 0, 0), 4, finding=("suspicious",))])
    assert (conflict.lung_rads, list_open_kinds(conflict)) == ("4X", ["conflict"])
