"""A simulated second scan of an unchanged patient. An exact copy is refused as a prior."""

import numpy as np

from tests.scan.builders import create_clean_volume

_MAX_NOISE_HU = 8


def add_noise(hu, seed=0):
    noise = np.random.default_rng(seed).integers(0, _MAX_NOISE_HU, hu.shape, endpoint=True)
    return hu + noise.astype(hu.dtype)


def create_rescanned_volume():
    volume = create_clean_volume()
    return volume.replace_values(add_noise(volume.hu))
