"""The networks' architecture and input sampling. This module does not import torch."""

from dataclasses import dataclass
from typing import Literal

FEATURE_COUNT = 32
_BINARY_HEADS = (
    "nodule",
    "subsolid",
    "non_solid",
    "spiculated",
    "calcified",
    "lobulated",
    "poorly_defined",
)
BINARY_HEAD_COUNT = len(_BINARY_HEADS)
# The heads are logits, a rating from 1 to 5, and corrections of the outline's sizes as log
# ratios: radiologists measure slightly beyond the voxels that they segment.
SIZE_HEADS = ("long_axis_mm", "short_axis_mm", "volume_mm3")
HEAD_NAMES = (*_BINARY_HEADS, "suspicion", *SIZE_HEADS)

PATCH_VOXELS = 32  # the side of the outline network's input
MAX_VOXEL_MM = 3.0
MAX_AXIS_VOXELS = 22


def select_voxel_mm(long_axis_mm: float) -> float:
    """Return 1 mm, or the larger size that leaves a margin around a large nodule."""
    return min(max(1.0, long_axis_mm / MAX_AXIS_VOXELS), MAX_VOXEL_MM)


@dataclass(frozen=True)
class EncoderShape:
    """The defaults are the full-width ResNet-18."""

    widths: tuple[int, int, int, int] = (64, 128, 256, 512)
    stem_kernel: int = 7
    stem_stride: int = 2
    stem_pool: bool = True


@dataclass(frozen=True)
class Sampling:
    """A network's input grid. The defaults are the paper's: 32 mm at 0.5 mm, by splines."""

    voxels: int = 64
    voxel_mm: float = 0.5
    interpolation: Literal["linear", "spline"] = "spline"


# The detector also runs on voxels this many times as large, for masses.
COARSE_SCALE = 2.5


@dataclass(frozen=True)
class DetectorSettings:
    voxel_mm: float  # of the proposer. The verifier has the volume's own, of 1 mm.
    logit_offset: float  # added before the sigmoid, to give a confidence
    min_confidence: float  # the default threshold
