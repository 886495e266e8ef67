"""Features on which a linear model acts as a Gaussian process (the Nyström method)."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch import nn

from .linear import moments, standardise

#: The kernel is exp(-SHARPNESS * d), where d is a mean squared difference of standardised inputs.
SHARPNESS = 0.5
#: Added to the kernel's eigenvalues, so that landmarks that nearly coincide do not magnify rounding.
_JITTER = 1e-3
_CLUSTERING_ROUNDS = 5


class Landmarks(nn.Module):
    """One feature a landmark. The dot product of two inputs' features approximates their kernel."""

    def __init__(self, inputs: int, count: int) -> None:
        super().__init__()
        self.mean, self.scale, self.weight = (nn.Buffer(torch.ones(inputs)) for _ in range(3))
        self.points, self.norms = nn.Buffer(torch.zeros(count, inputs)), nn.Buffer(torch.zeros(count))
        self.basis = nn.Buffer(torch.zeros(count, count))

    def place(self, table: torch.Tensor, parts: Sequence[tuple[int, float]], seed: int) -> None:
        """Put the landmarks at cluster centres. Each part is a number of columns, and their share of the distance."""
        mean, scale = moments(table.numpy())
        self.mean.copy_(torch.from_numpy(mean))
        self.scale.copy_(torch.from_numpy(scale))
        varies, widths = table.std(0) > self.scale / 2, [width for width, _ in parts]
        for weight, counted, (_, share) in zip(self.weight.split(widths), varies.split(widths), parts, strict=True):
            weight.fill_(np.sqrt(share / max(1, int(counted.sum()))))
        points, count = self._scaled(table).numpy(), len(self.points)
        start = points[np.random.default_rng(seed).permutation(len(points))[:count]]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One of the clusters is empty")  # it keeps its centre, which does no harm
            self.points.copy_(torch.from_numpy(kmeans2(points, start, _CLUSTERING_ROUNDS, minit="matrix")[0]))
        self.norms.copy_(self.points.square().sum(1))
        values, vectors = torch.linalg.eigh(self._kernel(self.points).double())
        self.basis.copy_(vectors * (values.clamp(min=0) + _JITTER).rsqrt() @ vectors.T)

    def _scaled(self, inputs: torch.Tensor) -> torch.Tensor:
        return standardise(inputs, self.mean, self.scale) * self.weight

    def _kernel(self, x: torch.Tensor) -> torch.Tensor:
        return torch.exp(-SHARPNESS * (x.square().sum(1, keepdim=True) + self.norms - 2 * x @ self.points.T))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self._kernel(self._scaled(inputs)) @ self.basis
