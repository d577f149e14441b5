import pytest

from srrl_app.cohort.reader import read_cohort
from srrl_app.cohort.splits import assign_stratified_folds, split_for_encoder
from tests.training.cohorts import save_table, simulate_measurements


@pytest.fixture
def build_cohort(tmp_path):
    return lambda table: read_cohort(save_table(table, tmp_path / "cohort.csv"))


def test_assign_stratified_folds_any_row_order_balances_cancers(build_cohort):
    table = simulate_measurements(60).drop(columns="fold")
    cohort = build_cohort(table)
    folds = assign_stratified_folds(cohort, 5, seed=0)
    assert sorted(folds[person] for person in cohort.people_with_cancer) == sorted([*range(5)] * 4)
    assert folds == assign_stratified_folds(build_cohort(table[::-1]), 5, seed=0)
    assert folds != assign_stratified_folds(cohort, 5, seed=1)


@pytest.mark.parametrize("person_count", [7, 100])
def test_split_for_encoder_any_size_partitions_people(build_cohort, person_count):
    cohort = build_cohort(simulate_measurements(person_count))
    split = split_for_encoder(cohort, 0.15, 0.25, seed=0)
    assert sorted([*split.learning.people, *split.held_out.people]) == sorted(cohort.people)
    for subset in vars(split).values():
        assert 0 < len(subset.people_with_cancer) < len(subset.people)


@pytest.mark.parametrize("seed", range(4))
def test_split_for_encoder_few_baselines_keeps_both_classes_in_each_subset(build_cohort, seed):
    table = simulate_measurements(40)
    table.loc[table.person_id.astype(int) > 9, "screen"] = "follow-up"
    split = split_for_encoder(build_cohort(table), 0.15, 0.25, seed)
    assert len(split.learning.people) + len(split.held_out.people) == 40
    for subset in vars(split).values():
        assert {screen.cancer for screen in subset.baseline_screens} == {True, False}
