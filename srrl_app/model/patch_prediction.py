"""Run the outline network on one patch, and select the component at a target."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from srrl_app.model import measurement
from srrl_app.model.config import (
    HEAD_NAMES,
    SIZE_HEADS,
    select_voxel_mm,
)
from srrl_app.model.runtime import Array, Network
from srrl_app.model.value_function import compute_sigmoid
from srrl_app.spatial.affine import Floats, as_point
from srrl_app.spatial.grid import Cube
from srrl_app.vocabulary import Point

_FLIP_AXES = ((), (0, 1, 2), (0, 1))
# A large nodule's long axis ends in lobes that the network is unsure of, so it reads short at
# even odds. Above this size, the outline's odds are raised with the square of the long axis.
_EVEN_ODDS_LIMIT_MM, _MAX_ODDS_GAIN = 11.0, 4.0


@dataclass(frozen=True)
class PatchPrediction:
    patch: Cube
    probabilities: Array
    heads: Array
    component: Array  # `probabilities` of the connected component nearest to the target
    distance_mm: float  # from the target to that component

    @property
    def nodule_logit(self) -> float:
        return float(self.heads[HEAD_NAMES.index("nodule")])

    @cached_property
    def centre_lps(self) -> Point:
        offset_mm = measurement.compute_centroid_zyx(self.component)[::-1] * self.patch.voxel_mm
        return as_point(offset_mm + self.patch.origin_lps_mm)

    @property
    def size_ratios(self) -> Floats:
        """The predicted ratios of the readers' `SIZE_HEADS` to the outline's."""
        return np.exp(self.heads[-len(SIZE_HEADS) :], dtype=float)

    @cached_property
    def sizes(self) -> list[float]:
        """`SIZE_HEADS` of `component`, on the readers' scale."""
        sizes = measurement.measure_sizes(self.component, self.patch.voxel_mm)
        return list(map(float, sizes * self.size_ratios))

    @property
    def long_axis_mm(self) -> float:
        return self.sizes[0]

    @property
    def required_voxel_mm(self) -> float:
        """The voxel size of a patch that holds the outline with a margin."""
        size_factor = 1.5 if measurement.is_touching_border(self.component) else 1.1
        return select_voxel_mm(self.long_axis_mm * size_factor)

    def build_outline(self) -> Cube:
        odds_gain = min(max(self.long_axis_mm / _EVEN_ODDS_LIMIT_MM, 1.0) ** 2, _MAX_ODDS_GAIN)
        raised = self.component * odds_gain
        raised /= raised + 1 - self.component
        centroid_zyx = measurement.compute_centroid_zyx(self.component)
        return replace(
            self.patch, values=measurement.find_nearest_component(raised, centroid_zyx)[0]
        )


def _run_network(network: Network, hu: Array, voxel_mm: float) -> tuple[Array, Array]:
    logits, heads = network(np.ascontiguousarray(hu)[None, None], np.full(1, voxel_mm, np.float32))
    return compute_sigmoid(logits[0]), heads[0]


def predict_patch(network: Network, patch: Cube, target_lps: Point) -> PatchPrediction:
    return select_component(patch, *_run_network(network, patch.values, patch.voxel_mm), target_lps)


def select_component(
    patch: Cube, probabilities: Array, heads: Array, target_lps: Point
) -> PatchPrediction:
    target_zyx = np.subtract(target_lps, patch.origin_lps_mm)[::-1] / patch.voxel_mm
    component, distance = measurement.find_nearest_component(probabilities, target_zyx)
    return PatchPrediction(patch, probabilities, heads, component, distance * patch.voxel_mm)


def predict_with_flips(network: Network, patch: Cube, target_lps: Point) -> PatchPrediction:
    """Average the predictions on flipped patches, which lowers the variance of every output."""
    probabilities, heads = [], []
    for axes in _FLIP_AXES:
        outputs = _run_network(network, _flip_patch(patch.values, axes), patch.voxel_mm)
        probabilities.append(_flip_patch(outputs[0], axes))
        heads.append(outputs[1])
    return select_component(patch, np.mean(probabilities, 0), np.mean(heads, 0), target_lps)


def _flip_patch(values: Array, axes: tuple[int, ...]) -> Array:
    """Flip about the centre voxel. Plane 0 has no counterpart, and stays at index 0."""
    return np.roll(np.flip(values, axes), 1, axes)
