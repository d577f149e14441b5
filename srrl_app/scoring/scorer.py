"""The scoring pipeline, which the command, the batch, the server and the apps all call."""

import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from srrl_app.detection.model import ScanDetections
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.model.bundle import OUTCOME_ENCODER, OUTLINE_NETWORK, StoredBundle, load_bundle
from srrl_app.model.config import PATCH_VOXELS, DetectorSettings
from srrl_app.model.runtime import Array, Network, create_network_runner
from srrl_app.model.segmentation import (
    MAX_PATCH_RADIUS_MM,
    NoduleSegmentation,
    PatchSampler,
    segment_nodule,
)
from srrl_app.registration.resolution import get_slice_mm
from srrl_app.scan.anatomy.side import find_side
from srrl_app.scan.base import Scan
from srrl_app.scan.cube import cut_cube
from srrl_app.scan.density import measure_density
from srrl_app.scan.memoization import memoize_by_scan
from srrl_app.scoring.assembly import build_result
from srrl_app.scoring.calipers import apply_calipers, build_axis_ends, list_caliper_axes
from srrl_app.scoring.caveat import format_caveat
from srrl_app.scoring.comparison import compare_with_prior
from srrl_app.scoring.corrected_outline import measure_corrected_outline
from srrl_app.scoring.guidelines import assess_guidelines
from srrl_app.scoring.inputs import (
    ResolvedInputs,
    add_measurements,
    add_scan_metadata,
    resolve_reader_inputs,
)
from srrl_app.scoring.location import add_side, find_image
from srrl_app.scoring.malignancy import Malignancy, compute_scores
from srrl_app.scoring.measurement import (
    MeasuredNodule,
    iter_density_notes,
    iter_segmentation_notes,
    reconcile_calcification,
)
from srrl_app.scoring.pair_validation import require_valid_pair
from srrl_app.scoring.prior_inputs import add_prior_measurements
from srrl_app.scoring.prior_matching import PriorMatcher, build_uncovered_match
from srrl_app.scoring.result import Query, Result
from srrl_app.spatial.grid import Cube
from srrl_app.vocabulary import FOLLOW_UP_FIELD_NAMES, Point, Tier
lazy from srrl_app.detection.detector import Detector
lazy from srrl_app.detection.lungs import describe_coverage

# The largest patch, plus a margin for interpolation between the thickest slices.
READ_RADIUS_MM = MAX_PATCH_RADIUS_MM + 5.0
# These act through the floors and the guidelines, whichever inputs the bundle declares.
_ALWAYS_USED_FIELD_NAMES = {"calcified", "finding", *FOLLOW_UP_FIELD_NAMES}


def create_patch_sampler(scan: Scan) -> PatchSampler:
    return PatchSampler(
        lambda centre, voxel_mm: cut_cube(scan, centre, PATCH_VOXELS, voxel_mm),
        scan.geometry.find_nearest_voxel_centre,
        float(max(scan.geometry.spacing_mm)),
    )


def _resolve_query_inputs(query: Query) -> ResolvedInputs:
    inputs = resolve_reader_inputs(query.given)
    if query.marked_nodule_count:
        inputs = inputs.add_values("derived", nodule_count=query.marked_nodule_count)
    if query.corrected_outline or query.long_axis_ends_lps or query.short_axis_ends_lps:
        inputs = inputs._replace(
            caliper_axes=list_caliper_axes(query),
            has_corrected_outline=query.corrected_outline is not None,
        )
    return inputs


class Scorer:
    """A loaded bundle. Thread-safe."""

    def __init__(self, stored: StoredBundle, device: str, threads: int | None) -> None:
        self.stored, self.bundle = stored, stored.bundle
        self._device, self._threads = device, threads
        self._networks: dict[str, Network] = {}
        self._networks_lock = threading.Lock()
        self._used_field_names = {*self.bundle.inputs, *_ALWAYS_USED_FIELD_NAMES}
        self._get_segmentation = memoize_by_scan(self._run_segmentation)
        self._search_lock = threading.Lock()
        self._get_detections = memoize_by_scan(self._run_detector)
        self._get_features = memoize_by_scan(self._extract_features)

    @classmethod
    def load(
        cls, bundle: Path | None = None, device: str = "cpu", threads: int | None = None
    ) -> Scorer:
        scorer = cls(load_bundle(bundle), device, threads)
        if device != "cpu":
            scorer.load_networks()  # a missing GPU must fail the job, not each of its rows
        return scorer

    def load_networks(self) -> None:
        """Load the networks before the first click would. Measurements alone never need them."""
        self._get_network(OUTLINE_NETWORK)
        if self.bundle.outcome_encoder:
            self._get_network(OUTCOME_ENCODER)

    @property
    def model_info(self) -> dict[str, str]:
        bundle = self.bundle
        return {"name": bundle.name, "version": bundle.version, "sha256": self.stored.sha256}

    @property
    def tier_cancer_rates(self) -> dict[Tier, float | None]:
        return self.bundle.anchor.tier_cancer_rates

    @property
    def has_detector(self) -> bool:
        return self.bundle.detector is not None

    def require_detector(self) -> None:
        if not self.has_detector:
            raise SrrlError(
                ErrorCode.NO_DETECTOR,
                f"The model {self.bundle.name} {self.bundle.version} has no detector. Use a bundle "
                "that has one, such as the shipped model, or give the nodules' points.",
            )

    @property
    def default_min_confidence(self) -> float:
        return self._get_detector_settings().min_confidence

    def detect_nodules(self, scan: Scan) -> ScanDetections:
        """A repeated call returns the same object. Raises `no_detector` and `no_lungs`."""
        return self._get_detections(scan)

    def describe_coverage(self, scan: Scan) -> str | None:
        """Return a search's `coverage_warning`, with no network. Raises `no_lungs`."""
        return describe_coverage(scan)

    def _run_detector(self, scan: Scan) -> ScanDetections:
        with self._search_lock:  # a search takes every core, and hundreds of MB
            return self._detector.detect_nodules(scan)

    def _get_detector_settings(self) -> DetectorSettings:
        self.require_detector()
        assert self.bundle.detector is not None
        return self.bundle.detector

    def format_caveat(self, tier: Tier) -> str:
        return format_caveat(self.bundle, tier)

    def segment_nodule(self, scan: Scan, point_lps: Point) -> NoduleSegmentation:
        """A repeated call returns the same object, and runs no network."""
        return self._get_segmentation(scan, point_lps)

    def _run_segmentation(self, scan: Scan, point_lps: Point) -> NoduleSegmentation:
        scan.geometry.require_inside(point_lps)
        network = self._get_network(OUTLINE_NETWORK)
        return segment_nodule(network, create_patch_sampler(scan), point_lps)

    def locate_counterpart(
        self, scan: Scan, other: Scan, point_lps: Point, outline: Cube | None, diameter_mm: float
    ) -> Point | None:
        """Return where a nodule of `scan` is expected on `other`, which may be earlier or later.

        Return None if the scans do not align there, or if `other` does not cover the point. A
        sphere of `diameter_mm` stands in for a missing `outline`.
        """
        return self._matcher.locate_counterpart(scan, other, point_lps, outline, diameter_mm)

    def score(
        self,
        scan: Scan | None,
        queries: Sequence[Query],
        prior: Scan | None = None,
        prior_name: str | None = None,
    ) -> list[Result]:
        """Return one result for each query, in order. A query that fails has status `refused`."""
        results: dict[int, Result] = {}
        nodules: dict[int, MeasuredNodule] = {}
        for index, query in enumerate(queries):
            try:
                if scan is None or query.point_lps is None:
                    nodules[index] = self._measure_from_values(scan, query, prior)
                else:
                    nodules[index] = self._measure_on_scan(scan, query.point_lps, query, prior)
            except SrrlError as error:
                results[index] = Result.from_error(query, error)

        scorable = {index: nodule for index, nodule in nodules.items() if nodule.status == "scored"}
        scores = dict(zip(scorable, compute_scores(self.bundle, [*scorable.values()]), strict=True))
        for index, nodule in nodules.items():
            results[index] = build_result(
                nodule,
                scores.get(index) or Malignancy(),
                assess_guidelines(nodule),
                self._used_field_names,
                prior_name,
            )
        return [results[index] for index in range(len(queries))]

    def _measure_on_scan(
        self, scan: Scan, point_lps: Point, query: Query, prior: Scan | None
    ) -> MeasuredNodule:
        prediction = self.segment_nodule(scan, point_lps)
        if prior is not None:
            require_valid_pair(scan, prior, point_lps)
        segmentation = model = prediction if prediction.is_nodule else None
        if query.corrected_outline:
            segmentation = measure_corrected_outline(
                scan, query.corrected_outline, point_lps, model
            )
            model = model if segmentation.heads else None
        centre_lps = segmentation.centre_lps if segmentation else point_lps
        query = apply_calipers(query, segmentation)
        notes = tuple(iter_segmentation_notes(scan, prediction.outline, segmentation, query.given))
        inputs = add_scan_metadata(_resolve_query_inputs(query), scan.metadata)
        inputs = add_side(inputs, find_side(scan, prediction.centre_lps if model else point_lps))
        if segmentation:
            inputs = add_measurements(inputs, segmentation)
        has_nodule = inputs.case.long_axis_mm is not None
        features = self._get_features(scan, point_lps) if has_nodule else None
        match = None
        if query.prior_not_covered:
            match = build_uncovered_match(inputs.case)
        elif prior is not None and has_nodule:
            match = self._matcher.match_nodule(
                scan, prior, inputs.case, centre_lps, model, self.segment_nodule
            )
            inputs = add_prior_measurements(inputs, match, model)
            notes += match.notes
        comparison = compare_with_prior(inputs, match, get_slice_mm(scan))
        inputs, comparison = reconcile_calcification(inputs, comparison)
        density = measure_density(scan, segmentation.outline) if segmentation else None
        notes += (*iter_density_notes(density, inputs.case), *scan.metadata.notes)
        return MeasuredNodule(
            point_lps,
            inputs,
            comparison,
            segmentation,
            match,
            features,
            notes,
            build_axis_ends(query, inputs.case, segmentation),
            find_image(scan, centre_lps),
            density,
        )

    def _measure_from_values(
        self, scan: Scan | None, query: Query, prior: Scan | None
    ) -> MeasuredNodule:
        if self.bundle.outcome_encoder or prior is not None:
            subject = "A prior scan" if prior else "This model scores from the image, so it"
            raise SrrlError(ErrorCode.NEEDS_SCAN, f"{subject} needs a scan and a point on it.")
        if query.corrected_outline:
            message = "corrected_outline needs a scan and a point on it."
            raise SrrlError(ErrorCode.NEEDS_SCAN, message, field="corrected_outline")
        query = apply_calipers(query, None)
        if query.given.long_axis_mm is None:
            message = "Give a scan and a point on it, or a long axis."
            raise SrrlError(ErrorCode.NOTHING_TO_SCORE, message)
        inputs = _resolve_query_inputs(query)
        if scan is not None:
            inputs = add_scan_metadata(inputs, scan.metadata)
        notes = scan.metadata.notes if scan else ()
        return MeasuredNodule(
            query.point_lps,
            inputs,
            compare_with_prior(inputs),
            prior_match=build_uncovered_match(inputs.case) if query.prior_not_covered else None,
            notes=notes,
            axis_ends_lps=(query.long_axis_ends_lps, query.short_axis_ends_lps),
        )

    def _extract_features(self, scan: Scan, point_lps: Point) -> Array | None:
        if self.bundle.outcome_encoder is None:
            return None
        sampling = self.bundle.outcome_encoder.sampling
        cube = cut_cube(scan, point_lps, sampling.voxels, sampling.voxel_mm, sampling.interpolation)
        features: Array = self._get_network(OUTCOME_ENCODER)(cube.values[None, None])[0][0]
        return features

    def _get_network(self, name: str) -> Network:
        with self._networks_lock:
            if name not in self._networks:
                runner = create_network_runner(self.stored, name, self._device, self._threads)
                self._networks[name] = runner
            return self._networks[name]

    @cached_property
    def _detector(self) -> Detector:
        return Detector.load(self._get_detector_settings(), self.stored.directory, self._threads)

    @cached_property
    def _matcher(self) -> PriorMatcher:
        return PriorMatcher()
