"""Results with an outline that is known exactly, so that exports can be checked against it."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np

from srrl_app.export.findings import format_findings_text
from srrl_app.export.report import NoduleTrack, Signature, build_report
from srrl_app.scoring.exam.model import ExamOptions
from srrl_app.scoring.result import Query, Result
from srrl_app.scoring.scorer import Scorer
from srrl_app.spatial.affine import as_point
from srrl_app.spatial.grid import Cube
from srrl_app.vocabulary import Case
from tests.scan.builders import NODULE

RADII_MM = (7.0, 4.0, 5.5)
RISK_TEXT = "12.3% (95% CI 9.9% to 15.4%) for sample nodules, diagnosed within 3 years"
SAVED_AT = datetime(2025, 3, 4, 10, 30, tzinfo=UTC)
load_scorer = cache(Scorer.load)


def compute_radius(points_lps, centre=NODULE, radii=RADII_MM):
    """Return the normalized radius, which is 1 on the ellipsoid's surface."""
    return np.linalg.norm((points_lps - np.array(centre)) / radii, axis=-1)


def create_ellipsoid(centre=NODULE, radii=RADII_MM):
    origin = np.rint(centre) - 16
    points = origin + np.moveaxis(np.indices((32, 32, 32))[::-1], 0, -1)
    values = np.clip(0.5 + (1 - compute_radius(points, centre, radii)) * min(radii) / 3, 0, 1)
    return Cube(values.astype(np.float32), as_point(origin), 1.0)


def create_scored_result(centre=NODULE, radii=RADII_MM, prior_centre=None, **case):
    sizes = {"long_axis_mm": 14.0, "short_axis_mm": 8.0, "volume_mm3": 645.0}
    given = Case(**sizes | {"attenuation": "solid", "prior_point_lps": prior_centre} | case)
    scorer = load_scorer()
    return replace(
        scorer.score(None, [Query(centre, given)])[0],
        score=0.6123,
        tier="high",
        tier_cancer_rate=0.234,
        cancer_risk=0.1234,
        cancer_risk_low=0.0987,
        cancer_risk_high=0.1543,
        cancer_risk_basis="sample nodules, diagnosed within 3 years",
        caveat=scorer.format_caveat("high"),
        centre_lps=centre,
        outline=create_ellipsoid(centre, radii),
        prior_match=prior_centre and "matched",
        prior_outline=prior_centre and create_ellipsoid(prior_centre),
    )


def create_growing_result(centre=NODULE, prior_centre=NODULE, **case):
    prior = {"prior_long_axis_mm": 11.0, "prior_short_axis_mm": 6.4, "prior_volume_mm3": 322.5}
    return create_scored_result(
        centre, prior_centre=prior_centre, days_since_prior=365, **prior, **case
    )


def create_no_nodule_result():
    return Result(NODULE, Case(), "no_nodule", "No nodule was found at this point.")


def create_report(results, scan=None, prior=None, **options):
    return build_report(results, load_scorer().model_info, scan, prior, ExamOptions(**options))


def create_draft(results, scan, prior=None, **options):
    """Return the report of a saved read at its first revision."""
    report = create_report(results, scan, prior, **options)
    tracks = {each.number: NoduleTrack(f"2.25.7{each.number}") for each in report.exam.nodules}
    return replace(report, revision_uid="2.25.100", saved_at=SAVED_AT, tracks=tracks)


def sign_report(report, signed_by="Dr Reader", amendment_reason=None):
    """Return the next revision, signed a day later."""
    revision, time = len(report.signatures) + 1, report.saved_at + timedelta(1)
    uid = f"2.25.10{revision}"
    signature = Signature(revision, signed_by, time, amendment_reason, report.exam.lung_rads, uid)
    report = replace(report, revision_uid=uid, saved_at=time, signed_findings=None)
    report = replace(report, signatures=(*report.signatures, signature), is_signed=True)
    return replace(report, signed_findings=format_findings_text(report))
