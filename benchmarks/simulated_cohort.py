"""Simulate an image cohort: NLST trajectories and outcomes, with a matching LIDC cube per screen.

Each screen of a person shows a different LIDC nodule, so the cohort tests the pipeline and is not
clinical evidence.
"""

from pathlib import Path

import nibabel
import numpy as np
import pandas as pd

from srrl_app.spatial.affine import build_affine, convert_ras_to_lps

TEST_FOLD, TRAINING_FOLD = 0, 1
_CANDIDATE_COUNT = 12
_MAX_SCALE = 1.25
_CLICK_SIGMA_MM = 0.8  # along each axis
_COLUMNS = [
    *("person_id", "year", "age", "sex", "lobe", "nodule_count", "cancer", "diagnosis_year"),
    *("long_axis_mm", "short_axis_mm", "attenuation", "margin", "spiculated"),
]


def simulate_cohort(
    data_directory: Path,
    output_directory: Path,
    person_count: int,
    test_person_count: int,
    cancer_count: int,
    seed: int = 0,
) -> Path:
    """Write one scan per screen and return the table's path. The folds share no LIDC patient."""
    rng = np.random.default_rng(seed)
    screens = pd.read_csv(data_directory / "nlst" / "screens.csv")
    test_fraction = test_person_count / person_count
    test_cancer_count = round(cancer_count * test_fraction)
    fold_by_person = {}
    for outcome, count, test_count in (
        (1, cancer_count, test_cancer_count),
        (0, person_count - cancer_count, test_person_count - test_cancer_count),
    ):
        person_ids = screens.person_id[screens.cancer == outcome].unique()
        for index, person_id in enumerate(rng.choice(person_ids, count, replace=False)):
            fold_by_person[person_id] = TEST_FOLD if index < test_count else TRAINING_FOLD
    screens = screens[screens.person_id.isin(fold_by_person)][_COLUMNS]
    screens["fold"] = screens.person_id.map(fold_by_person)

    lidc_directory = data_directory / "lidc"
    nodules = pd.read_csv(lidc_directory / "nodules.csv").query("calcified == 0")
    lidc_ids = rng.permutation(np.array(nodules.person_id.unique(), str))
    is_test = nodules.person_id.isin(lidc_ids[: round(len(lidc_ids) * test_fraction)])
    nodules_by_fold = {TEST_FOLD: nodules[is_test], TRAINING_FOLD: nodules[~is_test]}

    (output_directory / "scans").mkdir(parents=True)
    rows = []
    for screen in screens.itertuples():
        nodule = _sample_matching_nodule(screen, nodules_by_fold[screen.fold], rng)
        scan_path = f"scans/{screen.person_id}-{screen.year}.nii"
        image = _transform_cube(lidc_directory / nodule.scan, nodule, screen.long_axis_mm, rng)
        image.to_filename(output_directory / scan_path)
        click = rng.normal((nodule.x, nodule.y, nodule.z), _CLICK_SIGMA_MM).round(2)
        rows.append((scan_path, *click, nodule.person_id))
    screens[["scan", "x", "y", "z", "drawn_from"]] = pd.DataFrame(rows, screens.index)
    table_path = output_directory / "simulated-cohort.csv"
    screens.to_csv(table_path, index=False)
    return table_path


def _sample_matching_nodule(screen, nodules: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
    mismatch = np.abs(np.log(nodules.long_axis_mm.to_numpy() / screen.long_axis_mm))
    for name in ("attenuation", "spiculated"):
        if pd.notna(expected := getattr(screen, name)):
            mismatch += 0.25 * (nodules[name].to_numpy() != expected)
    return nodules.iloc[rng.choice(np.argsort(mismatch)[:_CANDIDATE_COUNT])]


def _transform_cube(
    path: Path, nodule: pd.Series, long_axis_mm: float, rng: np.random.Generator
) -> nibabel.Nifti1Image:
    """Flip the cube at random and scale it towards `long_axis_mm`, about the nodule's centre."""
    image = nibabel.load(path)
    centre_ras = convert_ras_to_lps((nodule.x, nodule.y, nodule.z))  # the flip is its own inverse
    scale = np.clip(long_axis_mm / nodule.long_axis_mm, 1 / _MAX_SCALE, _MAX_SCALE)
    scales = scale * rng.choice([-1, 1], 3)
    transform = build_affine(np.diag(scales), centre_ras * (1 - scales))
    return nibabel.Nifti1Image(np.asarray(image.dataobj).astype(np.int16), transform @ image.affine)
