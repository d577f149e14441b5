"""The rehearsal on a small cohort, with real commands, the paper's sampling and a real server."""

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.rehearsal import NARROW_CONFIG, CohortSize, run_rehearsal
from benchmarks.simulated_cohort import TEST_FOLD


@pytest.fixture
def separable_data_directory(data_directory, tmp_path):
    """Cancers of 20 mm or more and benign nodules of 5 mm or less, learnable from 32 people."""
    screens = pd.read_csv(data_directory / "nlst" / "screens.csv")
    is_large, is_small = screens.long_axis_mm >= 20, screens.long_axis_mm <= 5
    is_separable = is_large.where(screens.cancer == 1, is_small)
    directory = tmp_path / "data"
    (directory / "nlst").mkdir(parents=True)
    (directory / "lidc").symlink_to((data_directory / "lidc").resolve())
    screens = screens[is_separable.groupby(screens.person_id).transform("all")]
    screens.to_csv(directory / "nlst" / "screens.csv", index=False)
    return directory


def test_rehearsal_on_separable_cohort_ranks_held_out_cancers_first(
    separable_data_directory, tmp_path
):
    config = tmp_path / "config.toml"
    config.write_text(NARROW_CONFIG.read_text().replace("most_epochs = 20", "most_epochs = 8"))
    size = CohortSize(person_count=48, test_person_count=16, cancer_count=18)

    metrics = run_rehearsal(separable_data_directory, tmp_path, size, config)

    cohort = pd.read_csv(tmp_path / "simulated-cohort.csv")
    assert cohort.groupby("drawn_from").fold.nunique().max() == 1
    held_out = cohort[(cohort.fold == TEST_FOLD) & (cohort.year == 0)].set_index("person_id")
    scores = pd.read_csv(tmp_path / "report" / "report-scores.csv", index_col="person_id")
    scores = scores.score[scores.screen == "baseline"]
    assert sorted(scores.index) == sorted(held_out.index)
    assert metrics["tested"]["people"] == 16

    auc = metrics["auc"]["baseline"]["rehearsal"]["value"]
    assert auc == pytest.approx(roc_auc_score(held_out.cancer, scores[held_out.index]))
    assert auc >= 0.9
    click = metrics["click"]
    assert click["model"] == "rehearsal"
    assert click["served_score"] == pytest.approx(click["reported_score"], abs=1e-3)
