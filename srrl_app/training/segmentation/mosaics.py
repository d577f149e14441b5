"""Run crops through the network as mosaics: eight crops in the volume of one patch.

Most nodules fit in a crop, at an eighth of a patch's cost. A mosaic has a patch's shape, so both
share one batch, its normalization statistics, and the padding of every convolution.
"""

import torch
from torch import Tensor

from srrl_app.model.config import PATCH_VOXELS
from srrl_app.model.network import OutlineNetwork, build_input_channels
from srrl_app.training.segmentation.examples import Batch

Outputs = tuple[Tensor, Tensor]  # as of `OutlineNetwork.forward`


def predict_batch(network: OutlineNetwork, batch: Batch) -> tuple[Outputs, Outputs]:
    """Return the outputs for `batch.patches` and for `batch.crops`."""
    patches, crops = batch
    patch_hu, crop_hu, patch_count = patches.hu[:, None], crops.hu[:, None], len(patches.hu)
    mosaics = join_crops(build_input_channels(crop_hu, PATCH_VOXELS))
    channels = torch.cat([build_input_channels(patch_hu, PATCH_VOXELS), mosaics])
    maps = network.compute_maps(channels.contiguous(memory_format=torch.channels_last_3d))
    return (
        network.apply_heads([m[:patch_count] for m in maps], patch_hu, patches.voxel_mm),
        network.apply_heads(
            [split_mosaics(m[patch_count:]) for m in maps], crop_hu, crops.voxel_mm
        ),
    )


def join_crops(crops: Tensor) -> Tensor:
    """[8 * batch, channel, z, y, x] to [batch, channel, 2 * z, 2 * y, 2 * x]."""
    _, channel_count, side, _, _ = crops.shape
    tiles = crops.reshape(-1, 2, 2, 2, channel_count, side, side, side)
    return tiles.permute(0, 4, 1, 5, 2, 6, 3, 7).reshape(-1, channel_count, *[2 * side] * 3)


def split_mosaics(mosaics: Tensor) -> Tensor:
    """Invert `join_crops`, at any resolution."""
    channel_count, side = mosaics.shape[1], mosaics.shape[2] // 2
    tiles = mosaics.reshape(-1, channel_count, 2, side, 2, side, 2, side)
    return tiles.permute(0, 2, 4, 6, 1, 3, 5, 7).reshape(-1, channel_count, side, side, side)
