"""Segment a nodule from one click: predict a patch, re-centre on the result, and repeat."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from srrl_app.model import measurement
from srrl_app.model.config import (
    HEAD_NAMES,
    MAX_VOXEL_MM,
    PATCH_VOXELS,
)
from srrl_app.model.patch_prediction import (
    PatchPrediction,
    predict_patch,
    predict_with_flips,
    select_component,
)
from srrl_app.model.runtime import Network
from srrl_app.model.value_function import compute_sigmoid
from srrl_app.spatial.affine import as_point, resize_segment
from srrl_app.spatial.grid import AIR_HU, OUTLINE_LEVEL, Cube
from srrl_app.vocabulary import Attenuation, LineSegment, Margin, Point

MAX_PATCH_RADIUS_MM = 60.0  # from the click, along any axis
_MAX_CLICK_DISTANCE_MM = 4.0  # from the outline
_MAX_SURVEY_COUNT = 5
_SURVEY_STEPS_MM = {1.0: 2.0, 1.7: 6.0, MAX_VOXEL_MM: 10.0}  # the lattice's step, by voxel size
# An axis differs from the outline's by at most the larger of these, since the reader sees both.
_MAX_AXIS_CORRECTION_MM, _MAX_AXIS_CORRECTION_FRACTION = 1.2, 0.1
_MAX_OUTLINE_VOLUME_RATIO = 1.12  # to the reported volume, since an export holds both
_MASS_VOXEL_SIZES_MM = (1.8, MAX_VOXEL_MM)
_MIN_MASS_MM = 24.0
_MAX_MOTTLE_MM = 8.0
_MIN_SURROUNDING_LUNG_FRACTION = 0.3
_LUNG_THRESHOLD_HU = -400.0
_NODULE_LOGIT_THRESHOLD, _CONFIDENT_NODULE_LOGIT = -0.5, 4.5
_CALCIFIED_LOGIT_THRESHOLD = 0.5
# Readers disagree on part-solid and on spiculated nodules, so even odds would miss half of them.
_SUBSOLID_LOGIT_THRESHOLD, _SPICULATED_LOGIT_THRESHOLD = -1.0, -0.5
_PLAUSIBLE_PROBABILITY = 0.2
_MIN_SOLID_DIAMETER_FRACTION = 0.8


@dataclass(frozen=True)
class PatchSampler:
    """The model's interface to a scan."""

    cut_patch: Callable[[Point, float], Cube]  # from a centre and a voxel size
    find_nearest_voxel_centre: Callable[[Point], Point]
    resolution_mm: float  # the largest side of the scan's voxels


@dataclass(frozen=True)
class NoduleSegmentation:
    is_nodule: bool
    centre_lps: Point
    outline: Cube
    heads: Mapping[str, float]  # empty for a reader's outline of something that the model missed
    long_axis_mm: float = 0.0
    short_axis_mm: float = 0.0
    volume_mm3: float = 0.0
    solid_part_mm: float = 0.0  # 0 if it is below `min_solid_part_mm`
    min_solid_part_mm: float = 0.0  # the smallest solid part that the scan resolves
    long_axis_ends_lps: LineSegment | None = None
    short_axis_ends_lps: LineSegment | None = None

    @property
    def attenuation(self) -> Attenuation:
        if not self.heads:
            diameter_mm = (self.long_axis_mm + self.short_axis_mm) / 2
            is_solid = self.solid_part_mm >= _MIN_SOLID_DIAMETER_FRACTION * diameter_mm
            return "solid" if is_solid else "part-solid" if self.solid_part_mm else "non-solid"
        if self.heads["subsolid"] < _SUBSOLID_LOGIT_THRESHOLD:
            return "solid"
        return "non-solid" if self.heads["non_solid"] > 0 else "part-solid"

    @property
    def alternative_attenuations(self) -> tuple[Attenuation, ...]:
        """The types other than `attenuation` that readers would plausibly assign."""
        subsolid, non_solid = compute_sigmoid(
            np.array([self.heads["subsolid"], self.heads["non_solid"]])
        )
        probabilities: dict[Attenuation, float] = {
            "solid": 1 - subsolid,
            "part-solid": subsolid - non_solid,
            "non-solid": non_solid,
        }
        return tuple(
            name
            for name, probability in probabilities.items()
            if name != self.attenuation and probability >= _PLAUSIBLE_PROBABILITY
        )

    @property
    def spiculated(self) -> bool:
        return self.heads["spiculated"] > _SPICULATED_LOGIT_THRESHOLD

    @property
    def margin(self) -> Margin:
        return "spiculated" if self.spiculated else self.unspiculated_margin

    @property
    def unspiculated_margin(self) -> Margin:
        return "poorly-defined" if self.heads["poorly_defined"] > 0 else "smooth"

    @property
    def calcified(self) -> bool:
        """A benign pattern withholds the score, so it also requires `suspicion` < 3."""
        return self.heads["calcified"] > _CALCIFIED_LOGIT_THRESHOLD and self.suspicion < 3

    @property
    def suspicion(self) -> float:
        return min(max(self.heads["suspicion"], 1.0), 5.0)

    @property
    def rated_logits(self) -> dict[str, float]:
        """The heads' logits, keyed by state column."""
        logits = {name: self.heads[name] for name in ("subsolid", "non_solid", "spiculated")}
        return logits | {"unsmooth": max(self.heads["spiculated"], self.heads["poorly_defined"])}


def segment_nodule(network: Network, sampler: PatchSampler, click_lps: Point) -> NoduleSegmentation:
    """The click selects the nodule. The patch that is measured does not depend on it."""
    centre_lps = sampler.find_nearest_voxel_centre(click_lps)
    initial = predict_patch(network, sampler.cut_patch(centre_lps, 1.0), click_lps)
    segmentation = _refine_segmentation(network, sampler, initial, click_lps)
    core = slice(PATCH_VOXELS // 2 - 3, PATCH_VOXELS // 2 + 4)
    is_in_tissue = (initial.patch.values[core, core, core] > _LUNG_THRESHOLD_HU).mean() > 0.6
    if segmentation.is_nodule or not is_in_tissue:
        return segmentation
    # A 32 mm patch inside a mass contains no boundary, so retry with larger voxels.
    for voxel_mm in _MASS_VOXEL_SIZES_MM:
        coarse = predict_patch(network, sampler.cut_patch(centre_lps, voxel_mm), click_lps)
        mass = _refine_segmentation(network, sampler, coarse, click_lps, require_mass=True)
        if mass.is_nodule:
            return mass
    return segmentation


def _refine_segmentation(
    network: Network,
    sampler: PatchSampler,
    initial: PatchPrediction,
    click_lps: Point,
    require_mass: bool = False,
) -> NoduleSegmentation:
    is_too_distant = initial.distance_mm > _MAX_CLICK_DISTANCE_MM
    if is_too_distant or initial.nodule_logit < _NODULE_LOGIT_THRESHOLD - 4:
        return _build_segmentation(initial, sampler, click_lps, is_nodule=False)
    survey = _survey_nodule(network, sampler, initial, click_lps)
    if not survey.component.any():
        return _build_segmentation(initial, sampler, click_lps, is_nodule=False)
    voxel_mm = round(survey.required_voxel_mm, 1)
    patch = _cut_patch(sampler, survey.centre_lps, voxel_mm, click_lps)
    final = predict_with_flips(network, patch, survey.centre_lps)
    is_nodule = (initial.nodule_logit + 2 * final.nodule_logit) / 3 > _NODULE_LOGIT_THRESHOLD
    is_non_solid = final.heads[HEAD_NAMES.index("non_solid")] > 0
    if is_nodule and is_non_solid and final.long_axis_mm < _MAX_MOTTLE_MM:
        # Mottled lung resembles a small non-solid nodule, at a lower logit than real ones have.
        is_nodule = final.nodule_logit > _CONFIDENT_NODULE_LOGIT
    if is_nodule:
        at_click = select_component(final.patch, final.probabilities, final.heads, click_lps)
        # Readers include lobes of a large nodule that its outline can omit.
        is_nodule = at_click.distance_mm <= max(_MAX_CLICK_DISTANCE_MM, final.long_axis_mm / 4)
    if is_nodule and (require_mass or final.patch.voxel_mm > 1.5):
        is_confirmed = not require_mass and initial.nodule_logit > _CONFIDENT_NODULE_LOGIT
        is_mass = final.long_axis_mm >= _MIN_MASS_MM
        is_nodule = (is_confirmed or is_mass) and _is_surrounded_by_lung(final)
    return _build_segmentation(final, sampler, click_lps, is_nodule)


def _survey_nodule(
    network: Network, sampler: PatchSampler, current: PatchPrediction, click_lps: Point
) -> PatchPrediction:
    """Follow the outline over a coarse lattice of centres and voxel sizes, until one repeats.

    Different clicks in a nodule reach the same lattice point, and so the same final patch.
    """
    visited = set[tuple[Point, float]]()
    while len(visited) < _MAX_SURVEY_COUNT and current.component.any():
        required_mm = current.required_voxel_mm
        voxel_mm = min(size for size in _SURVEY_STEPS_MM if size >= required_mm)
        step_mm = _SURVEY_STEPS_MM[voxel_mm]
        centre_lps = as_point(np.round(np.divide(current.centre_lps, step_mm)) * step_mm)
        if (centre_lps, voxel_mm) in visited:
            break
        visited.add((centre_lps, voxel_mm))
        patch = _cut_patch(sampler, centre_lps, voxel_mm, click_lps)
        current = predict_patch(network, patch, current.centre_lps)
    return current


def _cut_patch(sampler: PatchSampler, centre_lps: Point, voxel_mm: float, click_lps: Point) -> Cube:
    """Centre the patch on a voxel of the scan, within `MAX_PATCH_RADIUS_MM` of the click."""
    max_offset_mm = MAX_PATCH_RADIUS_MM - voxel_mm * PATCH_VOXELS / 2
    bounds = np.subtract(click_lps, max_offset_mm), np.add(click_lps, max_offset_mm)
    centre_lps = sampler.find_nearest_voxel_centre(as_point(np.clip(centre_lps, *bounds)))
    return sampler.cut_patch(centre_lps, voxel_mm)


def _is_surrounded_by_lung(prediction: PatchPrediction) -> bool:
    """Distinguish a mass from the heart or a muscle. Padding outside the scan is not lung."""
    shell_hu = prediction.patch.values[measurement.compute_shell_mask(prediction.component)]
    shell_hu = shell_hu[shell_hu > AIR_HU]
    lung_count = (shell_hu < _LUNG_THRESHOLD_HU).sum()
    return bool(lung_count > _MIN_SURROUNDING_LUNG_FRACTION * len(shell_hu))


def _build_segmentation(
    prediction: PatchPrediction, sampler: PatchSampler, click_lps: Point, is_nodule: bool
) -> NoduleSegmentation:
    heads = frozendict(zip(HEAD_NAMES, prediction.heads.tolist(), strict=True))
    patch = prediction.patch
    if not is_nodule:
        return NoduleSegmentation(
            False, click_lps, replace(patch, values=prediction.component), heads
        )
    outline = prediction.build_outline()
    axes_lps = measurement.find_axial_axes(outline.values)[..., ::-1] * patch.voxel_mm
    chords_mm = np.linalg.norm(axes_lps[:, 1] - axes_lps[:, 0], axis=1)
    limits_mm = np.maximum(_MAX_AXIS_CORRECTION_MM, _MAX_AXIS_CORRECTION_FRACTION * chords_mm)
    axes_mm = chords_mm * prediction.size_ratios[:2]
    long_mm, short_mm = np.clip(axes_mm, chords_mm - limits_mm, chords_mm + limits_mm).tolist()
    short_mm = min(short_mm, long_mm)
    solid_mm = measurement.measure_solid_part_voxels(outline.values, patch.values) * patch.voxel_mm
    solid_mm = min(solid_mm, (long_mm + short_mm) / 2)
    min_solid_mm = max(sampler.resolution_mm, 2 * patch.voxel_mm)
    outline_mm3 = float((outline.values > OUTLINE_LEVEL).sum()) * patch.voxel_mm**3
    long_ends, short_ends = map(
        resize_segment, axes_lps + patch.origin_lps_mm, (long_mm, short_mm), strict=True
    )
    return NoduleSegmentation(
        True,
        prediction.centre_lps,
        outline,
        heads,
        long_mm,
        short_mm,
        max(prediction.sizes[2], outline_mm3 / _MAX_OUTLINE_VOLUME_RATIO),
        solid_mm if solid_mm >= min_solid_mm else 0.0,
        min_solid_mm,
        long_ends,
        short_ends,
    )
