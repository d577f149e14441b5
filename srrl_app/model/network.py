"""The torch networks. Scoring on a CPU runs their exported ONNX graphs instead."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from srrl_app.model.config import (
    BINARY_HEAD_COUNT,
    FEATURE_COUNT,
    HEAD_NAMES,
    PATCH_VOXELS,
    SIZE_HEADS,
    EncoderShape,
)

_HU_SCALE = 500.0
_HU_WINDOW = (-1024.0, 1016.0)
_MAX_SOFT_TISSUE_HU = 200.0


class _Convolution(nn.Conv3d):
    def forward(self, maps: Tensor) -> Tensor:
        if maps.shape[-1] > 2 or not self.training:
            return super().forward(maps)
        # On a CPU, torch 2.13 computes wrong bfloat16 gradients for maps of side 2.
        with torch.autocast(maps.device.type, enabled=False):
            return super().forward(maps.float())


def _create_convolution(
    in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1
) -> nn.Sequential:
    convolution = _Convolution(
        in_channels, out_channels, kernel, stride, (kernel - 1) // 2, bias=False
    )
    return nn.Sequential(convolution, nn.BatchNorm3d(out_channels))


class BasicBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.first = _create_convolution(in_channels, out_channels, stride=stride)
        self.second = _create_convolution(out_channels, out_channels)
        same_shape = stride == 1 and in_channels == out_channels
        self.shortcut = (
            nn.Identity()
            if same_shape
            else _create_convolution(in_channels, out_channels, 1, stride)
        )

    def forward(self, maps: Tensor) -> Tensor:
        return functional.relu(self.second(functional.relu(self.first(maps))) + self.shortcut(maps))


class ResNet18(nn.Module):
    """Four stages of two basic blocks in 3D: HU cubes [batch, 1, z, y, x] to 32 features."""

    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        widths = shape.widths
        self.stem = _create_convolution(4, widths[0], shape.stem_kernel, shape.stem_stride)
        self.pool = nn.MaxPool3d(3, 2, 1) if shape.stem_pool else nn.Identity()
        self.stages = nn.ModuleList(
            nn.Sequential(
                BasicBlock(in_channels, out_channels, stride),
                BasicBlock(out_channels, out_channels, 1),
            )
            for in_channels, out_channels, stride in zip(
                (widths[0], *widths), widths, (1, 2, 2, 2), strict=False
            )
        )
        self.project = nn.Linear(widths[-1], FEATURE_COUNT)

    def compute_stage_maps(self, channels: Tensor) -> list[Tensor]:
        maps = [self.pool(functional.relu(self.stem(channels)))]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]

    def forward(self, hu: Tensor) -> Tensor:
        features: Tensor = self.project(
            self.compute_stage_maps(build_input_channels(hu, hu.shape[-1]))[-1].mean((2, 3, 4))
        )
        return features


def build_input_channels(hu: Tensor, field_voxels: int) -> Tensor:
    """Return three HU windows (full, ground glass, calcium) and the proximity to the centre.

    The proximity is relative to `field_voxels`, so that a crop keeps the values of its patch.
    """
    hu = hu.clamp(*_HU_WINDOW)
    side = hu.shape[-1]
    squares = ((torch.arange(side, device=hu.device) - side // 2) / field_voxels * 8) ** 2
    radius = (squares[:, None, None] + squares[None, :, None] + squares[None, None, :]).sqrt()
    windows = [
        (hu + _HU_SCALE) / _HU_SCALE,
        _apply_ground_glass_window(hu),
        ((hu - 100) / 200).clamp(0, 2),
        (2 * torch.exp(-radius)).expand_as(hu),
    ]
    return torch.cat(windows, 1).contiguous(memory_format=torch.channels_last_3d)


def _apply_ground_glass_window(hu: Tensor) -> Tensor:
    return ((hu + 750) / 200).clamp(-1.5, 1.5)


class UpsampleBlock(nn.Module):
    """Upsample by 2, add the encoder's skip connection, and convolve."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.narrow = _create_convolution(in_channels, out_channels, 1)
        self.mix = _create_convolution(out_channels, out_channels)

    def forward(self, coarse: Tensor, skip_connection: Tensor) -> Tensor:
        upsampled = functional.interpolate(self.narrow(coarse), scale_factor=2.0)
        return functional.relu(self.mix(functional.relu(upsampled + skip_connection)))


class SubvoxelHead(nn.Module):
    """Eight logits for each cell of 2 x 2 x 2 voxels: [batch, 8, z, y, x].

    A full-resolution layer would cost as much as the rest of the network. Instead, each cell
    predicts gains for its voxels' densities, which act as a local threshold.
    """

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.offsets = nn.Conv3d(in_channels, 8, 1)
        self.gains = nn.Conv3d(in_channels, 2, 1)
        nn.init.constant_(self.offsets.get_parameter("bias"), -4.0)  # most voxels are not nodule
        for parameter in self.gains.parameters():
            nn.init.zeros_(parameter)

    def forward(self, decoded: Tensor, hu: Tensor) -> Tensor:
        batch, _, side, _, _ = decoded.shape
        hu = hu.reshape(batch, side, 2, side, 2, side, 2).permute(0, 2, 4, 6, 1, 3, 5)
        hu = hu.reshape(batch, 8, side, side, side).clamp(_HU_WINDOW[0], _MAX_SOFT_TISSUE_HU)
        solid_gain, ground_glass_gain = self.gains(decoded).float().split(1, 1)
        by_density = solid_gain * (hu + 500) / 250 + ground_glass_gain * _apply_ground_glass_window(
            hu
        )
        logits: Tensor = self.offsets(decoded).float() + by_density
        return logits


class OutlineNetwork(nn.Module):
    """A ResNet-18 with heads that outline and rate the nodule at the cube's centre."""

    def __init__(self, shape: EncoderShape) -> None:
        super().__init__()
        widths = shape.widths
        self.encoder = ResNet18(shape)
        self.rises = nn.ModuleList(UpsampleBlock(widths[i + 1], widths[i]) for i in (2, 1, 0))
        self.voxels = SubvoxelHead(widths[0])
        self.inside = nn.Linear(2 * widths[0] + widths[1] + 3, FEATURE_COUNT)
        self.heads = nn.Sequential(
            nn.Linear(FEATURE_COUNT, 64), nn.SiLU(), nn.Linear(64, len(HEAD_NAMES))
        )

    def forward(self, hu: Tensor, voxel_mm: Tensor) -> tuple[Tensor, Tensor]:
        """Logits of the outline [batch, z, y, x] and of the heads [batch, len(HEAD_NAMES)]."""
        maps = self.compute_maps(build_input_channels(hu, PATCH_VOXELS))
        return self.apply_heads(maps, hu, voxel_mm)

    def compute_maps(self, channels: Tensor) -> list[Tensor]:
        """Return the maps of the encoder's first, second and last stage, and of the decoder."""
        maps = self.encoder.compute_stage_maps(channels)
        decoded = maps[3]
        for block, skip_connection in zip(self.rises, maps[2::-1], strict=True):
            decoded = block(decoded, skip_connection)
        return [maps[0], maps[1], maps[3], decoded]

    def apply_heads(
        self, maps: list[Tensor], hu: Tensor, voxel_mm: Tensor
    ) -> tuple[Tensor, Tensor]:
        first, second, last, decoded = maps
        cells = self.voxels(decoded, hu)
        batch, _, side, _, _ = cells.shape
        outline = cells.reshape(batch, 2, 2, 2, side, side, side).permute(0, 4, 1, 5, 2, 6, 3)

        # Pooling within the outline makes the ratings independent of the position in the patch.
        weight = cells.detach().sigmoid().mean(1, keepdim=True)
        pooled = [
            _compute_weighted_mean(first, weight),
            _compute_weighted_mean(decoded, weight),
            _compute_weighted_mean(second, functional.avg_pool3d(weight, 2)),
        ]
        log_voxel = voxel_mm.log()[:, None]
        log_cells = (weight.sum((2, 3, 4)) + 0.1).log() / 3
        sizes = [log_voxel, log_cells - 1, (log_cells + log_voxel - 1).tanh()]
        features = self.encoder.project(last.mean((2, 3, 4)))
        features = features + self.inside(torch.cat(pooled + sizes, 1))
        with torch.autocast(hu.device.type, enabled=False):  # bfloat16 is too coarse for sizes
            heads = self.heads(features.float())
        logits, rating, ratios = heads.split([BINARY_HEAD_COUNT, 1, len(SIZE_HEADS)], 1)
        heads = torch.cat(
            [logits, rating + 3, ratios / 8], 1
        )  # offsets and scales for initialization
        return outline.reshape(batch, 2 * side, 2 * side, 2 * side), heads


def _compute_weighted_mean(maps: Tensor, weight: Tensor) -> Tensor:
    weight = weight.flatten(2)
    normalized_weight = weight / (weight.sum(2, keepdim=True) + 0.1)
    return (normalized_weight @ maps.flatten(2).transpose(1, 2))[:, 0]
