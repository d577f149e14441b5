"""Separable interpolation in NumPy. `benchmarks.plumbing` compares it with SciPy."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from srrl_app.spatial.affine import Floats

Interpolation = Literal["linear", "spline"]
Values = NDArray[np.float32]


@dataclass(frozen=True)
class InterpolationWeights:
    """Along one axis, a sample is the sum over n of `weights[n]` times the value at `first + n`."""

    first: NDArray[np.intp]
    weights: tuple[Values, ...]

    @classmethod
    def from_indices(cls, indices: Floats, interpolation: Interpolation = "linear") -> Self:
        floor = np.floor(indices)
        t = (indices - floor).astype(np.float32)
        first, u = floor.astype(np.intp), 1 - t
        if interpolation == "linear":
            return cls(first, (u, t))
        b_spline = (u**3 / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - u * u * (1 - u / 2), t**3 / 6)
        return cls(first - 1, tuple(np.asarray(weight, np.float32) for weight in b_spline))

    def get_index_range(self, margin: int = 0) -> NDArray[np.intp]:
        return np.arange(self.first.min() - margin, self.first.max() + len(self.weights) + margin)

    def get_weighted_indices(self) -> NDArray[np.intp]:
        indices = {first + n for first in self.first.tolist() for n in range(len(self.weights))}
        return np.array(sorted(indices))

    def crop_to_indices(self, indices: NDArray[np.intp]) -> InterpolationWeights:
        """Return the weights for an array that contains only the ascending `indices`."""
        return InterpolationWeights(np.searchsorted(indices, self.first), self.weights)


def sample_grid(values: Values, axes: Sequence[InterpolationWeights]) -> Values:
    """Sample on the Cartesian product of three one-dimensional sets of indices."""
    for dimension, axis in enumerate(axes):
        shape = [-1 if other == dimension else 1 for other in range(3)]
        total = values.take(axis.first, dimension) * axis.weights[0].reshape(shape)
        for n, weight in enumerate(axis.weights[1:], start=1):
            total += values.take(axis.first + n, dimension) * weight.reshape(shape)
        values = total
    return values


def sample_points(values: Values, axes: Sequence[InterpolationWeights]) -> Values:
    """Sample at scattered points. The weights of the three `axes` have the same shape."""
    _, row_count, column_count = values.shape
    flat = values.ravel()
    k, j, i = axes
    first = (k.first * row_count + j.first) * column_count + i.first
    total = np.zeros(first.shape, np.float32)
    for (dk, k_weight), (dj, j_weight) in product(enumerate(k.weights), enumerate(j.weights)):
        row = flat[(dk * row_count + dj) * column_count :]
        row_sum = sum(row[di:].take(first) * weight for di, weight in enumerate(i.weights))
        total += row_sum * k_weight * j_weight
    return total
