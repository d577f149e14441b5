"""`srrl train` on cohorts of measurements."""

import re
from pathlib import Path

import pandas as pd
import pytest

from srrl_app.cohort.membership import Person, TrainingMembership
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.model.bundle import load_bundle
from srrl_app.scoring.result import Query
from srrl_app.scoring.scorer import Scorer
from srrl_app.training.config import read_settings
from srrl_app.training.destination import Destination
from srrl_app.vocabulary import Case
from tests.training.cohorts import get_srrl_error, run_srrl, save_table, simulate_measurements


@pytest.fixture
def cohort_path(tmp_path):
    return save_table(simulate_measurements(90, first_id=7_000_001), tmp_path / "cohort.csv")


def train_bundle(cohort_path, name, *options):
    assert run_srrl("train", cohort_path, "--out", cohort_path.with_name(name), *options) == 0
    return load_bundle(cohort_path.with_name(name)).bundle


def score_long_axes(bundle_directory, *long_axes_mm):
    queries = [Query(None, Case(long_axis_mm=value)) for value in long_axes_mm]
    return Scorer.load(bundle_directory).score(None, queries)


def test_train_with_config_and_options_stores_settings_and_no_ids(cohort_path, tmp_path):
    config_path = tmp_path / "config.toml"
    config_path.write_text('variant = "baseline"\nseed = 3\n[value]\ndiscount = 0.9\n')
    bundle = train_bundle(cohort_path, "b", "--config", config_path, "--variant", "diagnosis")
    assert [result.tier for result in score_long_axes(tmp_path / "b", 4, 25)] == ["low", "high"]
    settings = bundle.training["settings"]
    assert (settings["variant"], settings["seed"]) == ("diagnosis", 3)
    assert settings["value"]["discount"] == 0.9
    assert not re.search(r"\b70000\d\d\b", (tmp_path / "b" / "bundle.json").read_text())
    assert TrainingMembership(bundle.training).has_id(Person("7000001.0"))


def test_train_modified_test_fold_gives_same_model(cohort_path, tmp_path):
    table = pd.read_csv(cohort_path)
    table.loc[table.fold == 2, ["cancer", "long_axis_mm"]] = 1, 4
    first = train_bundle(cohort_path, "a", "--test-fold", 2)
    second = train_bundle(save_table(table, tmp_path / "modified.csv"), "b", "--test-fold", 2)
    assert (first.value_function, first.anchor) == (second.value_function, second.anchor)
    membership = TrainingMembership(first.training)
    is_member = [membership.has_id(Person(str(person_id))) for person_id in table.person_id]
    assert is_member == list(table.fold != 2)


def test_train_each_variant_gives_different_value_function(cohort_path):
    variants = ("serial", "baseline", "diagnosis", "supervised")
    bundles = [train_bundle(cohort_path, variant, "--variant", variant) for variant in variants]
    assert len({bundle.value_function.bias for bundle in bundles}) == 4


def test_train_anchor_none_keeps_raw_score(cohort_path, tmp_path):
    train_bundle(cohort_path, "raw", "--anchor", "none")
    (result,) = score_long_axes(tmp_path / "raw", 9)
    assert result.score == pytest.approx(result.raw_score, abs=1e-4)


def test_train_cross_validate_matches_run_with_test_fold(tmp_path):
    table = simulate_measurements(60).drop(columns="fold")
    cohort_path = save_table(table, tmp_path / "cohort.csv")
    train_bundle(cohort_path, "all", "--cross-validate")
    single = train_bundle(cohort_path, "one", "--test-fold", 3)
    folds = pd.read_csv(tmp_path / "all.training" / "folds.csv")
    assert sorted(folds.person_id) == list(range(1, 61))
    assert folds.equals(pd.read_csv(tmp_path / "one.training" / "folds.csv"))
    fold_bundle = load_bundle(tmp_path / "all" / "folds" / "3").bundle
    assert (fold_bundle.anchor, fold_bundle.training) == (single.anchor, single.training)

    actual = pd.read_csv(tmp_path / "all.training" / "out-of-fold.csv")
    assert actual.score.notna().sum() == len(table)
    rows = table[actual.fold == 3][["age", "sex", "attenuation", "long_axis_mm"]]
    queries = [Query(None, Case(**row)) for row in rows.to_dict("records")]
    expected = Scorer.load(tmp_path / "one").score(None, queries)
    assert list(actual.score[actual.fold == 3]) == [result.score for result in expected]


def test_train_existing_bundle_requires_overwrite(cohort_path, tmp_path):
    (tmp_path / "b").mkdir()  # an empty directory does not require it
    original = train_bundle(cohort_path, "b")
    error = get_srrl_error("train", cohort_path, "--out", tmp_path / "b", "--variant", "baseline")
    assert (error.code, error.fields) == (ErrorCode.EXISTS, {"parameter": "overwrite"})
    assert load_bundle(tmp_path / "b").bundle == original
    assert train_bundle(cohort_path, "b", "--variant", "baseline", "--overwrite") != original


def test_train_overwrite_preserves_other_files(cohort_path, tmp_path):
    train_bundle(cohort_path, "b")
    (tmp_path / "b" / "notes.txt").write_text("keep")
    for path, expected_fields in [
        (tmp_path / "b", {"extra_files": ["notes.txt"]}),
        (tmp_path, {"path": str(tmp_path)}),
        (cohort_path, {"path": str(cohort_path)}),
    ]:
        error = get_srrl_error("train", cohort_path, "--out", path, "--overwrite")
        assert (error.code, error.fields) == (ErrorCode.EXISTS, expected_fields)
    assert (tmp_path / "b" / "notes.txt").exists() and cohort_path.is_file()


def test_publish_bundle_destination_created_during_training_raises_exists(tmp_path):
    (tmp_path / "staged").mkdir()
    (tmp_path / "b").write_text("keep")
    with pytest.raises(SrrlError) as raised:
        Destination(tmp_path / "b", overwrite=True).publish_bundle(tmp_path / "staged")
    assert raised.value.code == ErrorCode.EXISTS
    assert (tmp_path / "b").read_text() == "keep" and (tmp_path / "staged").is_dir()


def test_train_mount_point_raises_before_training(cohort_path, tmp_path, monkeypatch):
    mount_point = tmp_path / "volume"
    mount_point.mkdir()
    monkeypatch.setattr(Path, "is_mount", lambda path: path == mount_point)
    error = get_srrl_error("train", cohort_path, "--out", mount_point)
    assert (error.code, error.fields) == (ErrorCode.EXISTS, {"is_mount_point": True})
    assert not (tmp_path / "volume.training").exists()


@pytest.mark.parametrize(
    ("config", "expected_fields"),
    [
        ("test_fold = 1\ncross_validate = true", {"keys": []}),
        ("[encoder]\nepochz = 3", {"keys": ["encoder.epochz"]}),
        ("seed = -1\n[value]\ndiscount = 2", {"keys": ["seed", "value.discount"]}),
        ("[sampling]\nvoxel_mm = 3", {"keys": ["sampling"]}),
        ("variant: serial", {}),
        (
            "[encoder]\nstart_from_shipped = true\nstem_kernel = 9",
            {"keys": ["encoder.stem_kernel"]},
        ),
    ],
)
def test_train_invalid_config_raises_bad_settings(cohort_path, tmp_path, config, expected_fields):
    config_path = tmp_path / "config.toml"
    config_path.write_text(config)
    error = get_srrl_error("train", cohort_path, "--out", tmp_path / "b", "--config", config_path)
    assert (error.code, error.fields) == (ErrorCode.BAD_SETTINGS, expected_fields)
    assert not list(tmp_path.glob("b*"))


def test_train_nonexistent_test_fold_raises_unknown_fold(cohort_path, tmp_path):
    error = get_srrl_error("train", cohort_path, "--out", tmp_path / "b", "--test-fold", 9)
    assert error.code == ErrorCode.UNKNOWN_FOLD
    assert error.fields == {"fold": 9, "folds": [0, 1, 2, 3]}
    assert not list(tmp_path.glob("b*"))


def test_train_cohort_without_cancers_raises_too_few(tmp_path):
    cohort_path = save_table(simulate_measurements(20).assign(cancer=0), tmp_path / "cohort.csv")
    error = get_srrl_error("train", cohort_path, "--out", tmp_path / "b")
    assert error.code == ErrorCode.TOO_FEW
    assert error.fields == {"cancer_count": 0, "benign_count": 20}


def test_read_settings_defaults_match_paper():
    settings = read_settings(None, {})
    assert settings.encoder.widths == (64, 128, 256, 512)
    assert vars(settings.sampling) == {"voxels": 64, "voxel_mm": 0.5, "interpolation": "spline"}
