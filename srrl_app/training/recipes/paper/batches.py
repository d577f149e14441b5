"""Batches of cubes for the encoder, augmented for training and unmodified for validation."""

import multiprocessing
from collections.abc import Sequence

import numpy as np
import torch
from monai.transforms.compose import Compose
from monai.transforms.croppad.array import RandSpatialCrop
from monai.transforms.intensity.array import RandGaussianNoise, RandShiftIntensity
from monai.transforms.spatial.array import RandFlip, RandRotate90
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from srrl_app.cohort.model import Screen
from srrl_app.training.recipes.paper.cubes import CubeCache

Batch = tuple[Tensor, Tensor]  # HU [batch, 1, z, y, x], and labels: 1 for cancer, otherwise 0


class BatchDataset(Dataset[Batch]):
    """One epoch of `screens`, shuffled and augmented if `seed` is given.

    A batch depends only on `seed` and its index, not on loader processes or on resuming.
    """

    def __init__(
        self, cubes: CubeCache, screens: Sequence[Screen], size: int, seed: Sequence[int] | None
    ) -> None:
        self._cubes, self._screens = cubes, screens
        rng = np.random.default_rng(seed)
        order = np.arange(len(screens)) if seed is None else rng.permutation(len(screens))
        # Nearly equal sizes, because batch normalization cannot train on a last batch of one.
        self._batches = np.array_split(order, max(len(screens) // size, 1))
        self._seeds = None if seed is None else rng.integers(2**32, size=len(self._batches))
        self._augment = Compose(
            [
                RandSpatialCrop(cubes.voxels),  # simulates off-centre clicks
                *(RandFlip(0.5, axis) for axis in range(3)),
                RandRotate90(0.5, max_k=1, spatial_axes=(1, 2)),
                RandShiftIntensity(30, prob=0.5),
                RandGaussianNoise(0.2, std=40),
            ]
        )

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> Batch:
        screens = [self._screens[row] for row in self._batches[index]]
        if self._seeds is None:
            hu = [torch.from_numpy(self._cubes.load_centred(screen))[None] for screen in screens]
        else:
            self._augment.set_random_state(int(self._seeds[index]))
            cubes = (torch.from_numpy(self._cubes.load_with_margin(screen)) for screen in screens)
            hu = [self._augment(cube[None].float()).as_subclass(Tensor) for cube in cubes]
        return torch.stack(hu), torch.tensor([float(screen.cancer) for screen in screens])


def create_loader(dataset: BatchDataset, worker_count: int) -> DataLoader[Batch]:
    # Workers start at every epoch. Without the preload, each would import torch and MONAI.
    multiprocessing.set_forkserver_preload([__name__])
    pin_memory = worker_count > 0 and torch.cuda.is_available()
    return DataLoader(dataset, None, num_workers=worker_count, pin_memory=pin_memory)
