import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from srrl_app.registration.alignment import NoduleAligner
from srrl_app.scan.arrays import ArrayScan
from srrl_app.spatial.affine import build_translation
from tests.export.samples import create_ellipsoid

CENTRE = (30.0, 30.0, 30.0)
OUTLINE = create_ellipsoid(CENTRE, (3, 3, 3))


def create_textured_scan(shift_mm=(0, 0, 0), seed=0):
    texture = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(61, 61, 61)), 1.5)
    return ArrayScan(-850 + 100 * texture / texture.std(), build_translation(shift_mm))


def test_align_nodule_with_translated_prior_returns_translated_point():
    scan, prior = create_textured_scan(), create_textured_scan((40, -70, 500))
    alignment = NoduleAligner().align_nodule(scan, prior, CENTRE, OUTLINE)
    assert alignment.is_vessel_match
    assert alignment.point_lps == pytest.approx((70, -40, 530), abs=0.5)


def test_align_nodule_reuses_result_only_for_same_arguments():
    align_nodule = NoduleAligner().align_nodule
    scan, prior, unrelated = (create_textured_scan(seed=seed) for seed in (0, 0, 1))
    alignment = align_nodule(scan, prior, CENTRE, OUTLINE)
    assert align_nodule(scan, prior, CENTRE, replace(OUTLINE)) is alignment
    assert align_nodule(scan, unrelated, CENTRE, OUTLINE) is None
    assert align_nodule(unrelated, prior, CENTRE, OUTLINE) is None
    assert align_nodule(scan, prior, (31.0, 30.0, 30.0), OUTLINE) is not alignment
    smaller_outline = replace(OUTLINE, values=OUTLINE.values**2 / 2)
    assert align_nodule(scan, prior, CENTRE, smaller_outline) is not alignment


def test_aligner_cache_keeps_no_scan_in_memory():
    aligner, scans = NoduleAligner(), [create_textured_scan(), create_textured_scan()]
    aligner.align_nodule(*scans, CENTRE, OUTLINE)
    references = list(map(weakref.ref, scans))
    scans.clear()
    gc.collect()
    assert [reference() for reference in references] == [None, None]
