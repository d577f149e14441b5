"""Small synthetic cohorts, and helpers for the commands that read them."""

import json
from unittest import mock

import nibabel
import numpy as np
import pandas as pd

from srrl_app.cli.main import main
from srrl_app.errors import SrrlError

AFFINE = nibabel.affines.from_matvec(np.eye(3), [-20, -20, -20])  # centres a 40-voxel cube
TINY_ENCODER = """
[sampling]
voxels = 16
voxel_mm = 2
[encoder]
widths = [8, 8, 8, 8]
stem_kernel = 3
stem_stride = 1
stem_pool = true
most_epochs = 8
batch_size = 8
learning_rate = 0.01
"""


def run_srrl(*arguments):
    return main([str(argument) for argument in arguments])


def get_srrl_error(*arguments):
    """Run a command that must exit with status 2, and return the `SrrlError` that it prints."""
    options = {"autospec": True, "side_effect": SrrlError.format_message}
    with mock.patch.object(SrrlError, "format_message", **options) as spy:
        assert run_srrl(*arguments) == 2
    return spy.call_args.args[0]


def simulate_measurements(people=200, seed=0, first_id=1):
    """Every third person has a cancer, which is larger, grows and has fewer screens."""
    rng = np.random.default_rng(seed)
    rows = []
    for index in range(people):
        cancer = index % 3 == 0
        size_mm = float(np.clip(rng.lognormal(np.log(12 if cancer else 6), 0.35), 4, 22))
        person = {
            "person_id": str(first_id + index),
            "sex": rng.choice(["female", "male"]),
            "attenuation": rng.choice(["solid", "solid", "non-solid"]),
            "fold": index % 4,
            "cancer": int(cancer),
        }
        age = rng.integers(55, 75)
        for year in range(rng.integers(1, 3) if cancer else rng.integers(2, 4)):
            long_axis_mm = round(size_mm + 2 * year * cancer, 1)
            rows.append({**person, "year": year, "age": age + year, "long_axis_mm": long_axis_mm})
    return pd.DataFrame(rows)


def add_scans(table, directory):
    """Write a scan for each row, with a spherical nodule at the origin in noisy lung."""
    rng = np.random.default_rng(0)
    radius_mm = np.linalg.norm(np.indices((40, 40, 40)) - 20, axis=0)
    names = [f"{row.person_id}-{row.year}.nii" for row in table.itertuples()]
    for name, size_mm in zip(names, table.long_axis_mm, strict=True):
        hu = np.interp(radius_mm - size_mm / 2, (-0.7, 0.7), (30, -850))
        hu += rng.normal(0, 25, hu.shape)
        nibabel.Nifti1Image(hu.astype(np.int16), AFFINE).to_filename(directory / name)
    return table.assign(scan=names, x=0.0, y=0.0, z=0.0)


def save_table(table, path):
    table.to_csv(path, index=False)
    return path


def read_report(directory):
    return json.loads((directory / "report.json").read_text())
