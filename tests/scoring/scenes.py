"""Simulated lesions, drawn into uniform lung or a real scan."""

import numpy as np

from srrl_app.scan.arrays import ArrayScan
from srrl_app.scan.cube import cut_cube
from srrl_app.scoring.result import Query
from srrl_app.vocabulary import Case

CENTRE = (0.0, 0.0, 0.0)


def create_uniform_lung(voxels=140, voxel_mm=1.0, hu=-850.0):
    return hu + np.random.default_rng(0).normal(0, 20, (voxels,) * 3), voxel_mm


def cut_real_lung(scan, centre_lps, voxels=140):
    return cut_cube(scan, centre_lps, voxels, 1.0).values, 1.0


def create_sphere_scan(background, diameter_mm=0.0, hu=40.0, core_mm=0.0, core_hu=40.0):
    """A sphere at the origin, with an optional core."""
    values, voxel_mm = background
    steps = (np.arange(len(values)) - len(values) // 2) * voxel_mm
    radius = np.sqrt(steps[:, None, None] ** 2 + steps[:, None] ** 2 + steps**2)
    noise = np.random.default_rng(1).normal(0, 15, values.shape)
    for size_mm, level in ((diameter_mm, hu), (core_mm, core_hu)):
        if size_mm:
            filled = np.clip((size_mm / 2 - radius) / 1.5 + 0.5, 0, 1)
            values = values * (1 - filled) + (level + noise) * filled
    affine = np.diag([voxel_mm] * 3 + [1.0])
    affine[:3, 3] = steps[0]
    return ArrayScan(values.astype(np.float32), affine)


def score_click(scorer, scan, point=CENTRE, **given):
    return scorer.score(scan, [Query(point, Case(**given))])[0]


def score_measurements(scorer, **given):
    return score_click(scorer, None, None, **given)


def get_note_fields(result):
    return {note.code: note.fields for note in result.notes}
