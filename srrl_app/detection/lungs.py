"""Find the aerated lung, and decide whether a scan covers both lungs.

The mask holds only air. A nodule counts if its surface is near that air, so the mask needs no
closing, which is where masks lose pleural and hilar nodules and masses.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from srrl_app.detection.volume import Levels, convert_to_hu, resample_scan, rescale_levels
from srrl_app.errors import ErrorCode, SrrlError
from srrl_app.scan.base import Hu, Scan
from srrl_app.spatial.affine import Floats

Mask = NDArray[np.bool_]
CELL_MM = 3.0
_CELL_ML = CELL_MM**3 / 1000
_MAX_AIR_HU, _MAX_PADDING_HU = -400, -1020
_MAX_CORE_HU = -600  # the diaphragm is denser, so lung and bowel gas have separate cores
_RIM_CELLS = 10  # the depth of denser lung that is added to the cores
_MAX_CROP_WIDTH_MM = 150  # a narrower scan is assumed to lie inside the chest
_MIN_LUNG_ML, _MIN_LUNG_FRACTION = 100, 0.005  # either suffices; the second is of the scan
_VESSEL_CONTRAST_HU = 20  # of a cell above its neighbours. In lung, 0.11 to 0.2 of cells have it.
_MIN_VESSEL_FRACTION = 0.05  # for enclosed air, unless it is as dense as lung
_MIN_DENSE_LUNG_HU = -900
_MIN_OPEN_LUNG_HU = -950  # room air can have streaks that look like vessels
_MIN_SEARCHED_FRACTION, _MIN_MAJOR_FRACTION = 0.02, 0.2  # of the largest part
_MAX_CUT_AREA_MM2 = 900  # the trachea has less
_MIN_SIDE_FRACTION, _MIN_CHEST_WIDTH_MM = 0.2, 170
_IN_PLANE = np.stack([np.zeros((3, 3)), ndimage.generate_binary_structure(2, 1), np.zeros((3, 3))])


@dataclass(frozen=True)
class Lungs:
    mask: Mask  # of cells of `CELL_MM`; where in doubt, it includes too much
    origin: Floats  # the first cell's index in the volume
    coverage_warning: str | None

    def is_near(self, index_zyx: Floats, distance_mm: float) -> bool:
        """Whether the mask comes within `distance_mm` of an index of the volume."""
        centre, radius = (index_zyx - self.origin) / CELL_MM, distance_mm / CELL_MM
        start, stop = np.ceil([centre - radius, centre + radius]).clip(min=0).astype(int)
        cells = np.argwhere(_crop_box(self.mask, start, stop)) + start
        return bool((np.linalg.norm(cells - centre, axis=1) <= radius).any())

    def crop_levels(self, levels: Levels, margin_mm: float) -> tuple[Levels, Floats]:
        """Return the box around the lungs, and its first index in `levels`."""
        (box,) = ndimage.find_objects(self.mask.view(np.uint8))
        low, high = self.origin + np.array([[axis.start, axis.stop] for axis in box]).T * CELL_MM
        start, stop = (low - margin_mm).clip(min=0).astype(int), (high + margin_mm).astype(int)
        return _crop_box(levels, start, stop), start.astype(float)


def describe_coverage(scan: Scan) -> str | None:
    """Return the warning that a search would give, without one. Raises `no_lungs`."""
    return find_lungs(resample_scan(scan).levels).coverage_warning


def find_lungs(levels: Levels) -> Lungs:
    cells, origin = rescale_levels(levels, CELL_MM)
    hu = convert_to_hu(cells)
    mask = hu < _MAX_AIR_HU
    if max(levels.shape[1:]) <= _MAX_CROP_WIDTH_MM:
        warning = _describe_missing_coverage(mask, np.zeros_like(mask))
    else:
        open_air = _find_open_air(mask)
        padding = open_air & (hu <= _MAX_PADDING_HU)
        cores = (hu < _MAX_CORE_HU) & ~padding
        searched_parts, major_parts = _select_lung_parts(hu, cores & ~open_air, cores & open_air)
        warning = _describe_missing_coverage(major_parts, padding)
        if not warning:
            searched_parts &= major_parts | ~open_air  # small open parts are then table or clothes
        mask &= ~ndimage.maximum_filter(cores & ~searched_parts, 3) & ~padding
        mask = ndimage.binary_dilation(searched_parts, iterations=_RIM_CELLS, mask=mask)
    if mask.sum() * _CELL_ML < _MIN_LUNG_ML and mask.mean() < _MIN_LUNG_FRACTION:
        message = "The scan shows no aerated lung, so it was not searched. Give a chest CT."
        raise SrrlError(ErrorCode.NO_LUNGS, message)
    return Lungs(mask, origin, warning)


def _crop_box[T: np.generic](values: NDArray[T], start: Floats, stop: Floats) -> NDArray[T]:
    return values[tuple(slice(*limits) for limits in zip(start, stop, strict=True))]


def _find_open_air(air: Mask) -> Mask:
    """Return the air that reaches its slice's border: the room, and lung that the field cuts.

    This works slice by slice, because the airways can join the lungs to the room.
    """
    labels, count = ndimage.label(air, _IN_PLANE)
    is_open = np.zeros(count + 1, bool)
    is_open[labels[:, [0, -1]]] = is_open[labels[:, :, [0, -1]]] = True
    return np.asarray(is_open[labels] & air)


def _select_lung_parts(hu: Hu, enclosed_air: Mask, open_air: Mask) -> tuple[Mask, Mask]:
    """Return all connected parts that may be lung, and those that decide the coverage."""
    labels, enclosed_count = ndimage.label(enclosed_air)
    labels[open_air] = ndimage.label(open_air)[0][open_air] + enclosed_count
    sizes = np.bincount(labels.ravel())
    interior = ndimage.minimum_filter(labels > 0, 3)
    interior &= ndimage.binary_erosion(interior, border_value=1)
    is_vessel = hu - ndimage.uniform_filter(hu, 3) > _VESSEL_CONTRAST_HU
    counts = np.bincount(labels[interior], minlength=len(sizes))

    def compute_fractions(flags: Mask) -> Floats:
        flag_counts = np.bincount(labels[interior & flags], minlength=len(sizes))
        return np.asarray(flag_counts / counts.clip(min=1))

    is_enclosed = np.arange(len(sizes)) <= enclosed_count
    has_vessels = compute_fractions(is_vessel) > _MIN_VESSEL_FRACTION
    is_lung = compute_fractions(hu > _MIN_DENSE_LUNG_HU) > 0.5
    is_lung |= has_vessels & (is_enclosed | (compute_fractions(hu > _MIN_OPEN_LUNG_HU) > 0.5))
    sizes *= is_lung
    return (
        (sizes > _MIN_SEARCHED_FRACTION * sizes.max())[labels],
        (sizes > _MIN_MAJOR_FRACTION * sizes.max())[labels],
    )


def _describe_missing_coverage(lungs: Mask, padding: Mask) -> str | None:
    outside = np.pad(padding, [(0, 0), (1, 1), (1, 1)], constant_values=True)
    field_edge = ndimage.maximum_filter(outside, (1, 3, 3))[:, 1:-1, 1:-1]
    cuts = {"top": lungs[-1], "bottom": lungs[0], "side": lungs & field_edge}
    if edges := [name for name in cuts if cuts[name].sum() * CELL_MM**2 > _MAX_CUT_AREA_MM2]:
        cause = f"lung reaches its edge ({', '.join(edges)})"
    elif not _has_two_lungs(lungs):
        cause = "two whole, aerated lungs were not found"
    else:
        return None
    return f"This scan does not cover both lungs: {cause}. Only what it shows was searched."


def _has_two_lungs(mask: Mask) -> bool:
    """Two lungs have a minimum of air between them, where the spine and the heart are."""
    profile = np.trim_zeros(mask.sum(axis=(0, 1)))
    if len(profile) * CELL_MM < _MIN_CHEST_WIDTH_MM:
        return False
    quarter = len(profile) // 4
    middle = quarter + int(profile[quarter:-quarter].argmin())
    return all(
        side.sum() > _MIN_SIDE_FRACTION * profile.sum() and side.max() > 1.5 * profile[middle]
        for side in (profile[:middle], profile[middle:])
    )
