"""The detector's torch network: a 3D U-Net whose output has half the input's resolution."""

from typing import Any

from monai.networks.blocks.convolutions import Convolution, ResidualUnit
from torch import Tensor, nn
from torch.nn import functional

_LAYERS: dict[str, Any] = {"act": "relu", "norm": "batch", "bias": False}
_INITIAL_LOGIT = -7.0  # almost every cell is background


class DetectorNetwork(nn.Module):
    """Maps levels [batch, 1, z, y, x], with sides that are multiples of 8, to five channels.

    Those are a logit, the offset in voxels from the cell to the nodule's centre along z, y and x,
    and the logarithm of its diameter in voxels.
    """

    def __init__(self, widths: tuple[int, int, int]) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self.fine_encoder = nn.Sequential(
            Convolution(3, 1, fine, 2, 4, padding=1, **_LAYERS), _create_convolution(fine, fine)
        )
        self.middle_encoder = _create_level(fine, middle)
        self.coarse_encoder = _create_level(middle, coarse)
        self.coarse_projection = _create_convolution(coarse, middle, 1)
        self.middle_decoder = nn.Sequential(
            _create_convolution(middle, middle), _create_convolution(middle, fine, 1)
        )
        self.fine_decoder = _create_convolution(fine, fine)
        self.head = nn.Conv3d(fine, 5, 1)
        assert self.head.bias is not None
        self.head.bias.data[0], self.head.bias.data[4] = _INITIAL_LOGIT, 2.0

    def forward(self, levels: Tensor) -> Tensor:
        fine = self.fine_encoder(levels / 64 - 1)
        middle = self.middle_encoder(fine)
        middle = middle + _upsample_maps(self.coarse_projection(self.coarse_encoder(middle)))
        output: Tensor = self.head(
            self.fine_decoder(fine + _upsample_maps(self.middle_decoder(middle)))
        )
        return output


def _create_convolution(in_channels: int, out_channels: int, kernel: int = 3) -> nn.Module:
    return Convolution(3, in_channels, out_channels, 1, kernel, **_LAYERS)


def _create_level(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(
        Convolution(3, in_channels, out_channels, 2, 2, padding=0, **_LAYERS),
        ResidualUnit(3, out_channels, out_channels, **_LAYERS),
    )


def _upsample_maps(maps: Tensor) -> Tensor:
    upsampled: Tensor = functional.interpolate(maps, scale_factor=2)
    return upsampled
