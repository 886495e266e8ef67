"""A table of features, in blocks that share a prior."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .linear import Block, Logistic, fit_logistic, sample_for_fitting


@dataclass
class Features:
    """One row a query. A value that cannot be known is NaN, and counts as its column's mean."""

    values: np.ndarray
    blocks: list[Block]

    @classmethod
    def of(cls, values: np.ndarray, variance: float, evidence: float | None = 1.0) -> Self:
        """One block. ``Block`` explains the arguments."""
        return cls(values, [Block(width=values.shape[1], variance=variance, evidence=evidence)])

    def __add__(self, other: "Features") -> "Features":
        return Features(np.hstack([self.values, other.values]), self.blocks + other.blocks)

    def __getitem__(self, rows: np.ndarray) -> "Features":
        return Features(self.values[rows], self.blocks)

    def followed_by(self, other: "Features") -> "Features":
        return Features(np.vstack([self.values, other.values]), self.blocks)

    def fit(self, labels: np.ndarray, groups: np.ndarray, seed: int) -> tuple[Logistic, np.ndarray]:
        """A logistic regression, and for each query a prediction from a model that had not learned from it."""
        sample, unseen = sample_for_fitting(len(labels), seed), np.empty(len(labels))
        model, unseen[sample] = fit_logistic(self.values[sample], labels[sample], self.blocks, groups[sample], seed)
        unseen[~sample] = model(self.values[~sample])
        return model, unseen
