"""What the default NNQPP knows of a query besides its judge's reading: the scores' shape, and similar past queries."""

import numpy as np

from ...core.queries import Queries
from ...core.ranking import row_means, row_spreads
from ...learning.linear import Block
from .store import Neighbours

#: The two spreads of the scores start with some weight, as a few dozen queries are too few to find it.
SCORE_BLOCKS = [Block(width=1, variance=0.1, follows=(0.25,)), Block(width=9, variance=0.01, follows=(0.1,))]
NEIGHBOUR_BLOCK = Block(width=5, variance=0.003)
#: The ranks, counted from 0, whose scores are features, and the depth of the nearer spread.
_RANKS, _TOP = [0, 1, 4, 9], 10
#: A neighbour's weight falls by a factor of e for each 1 / _SHARPNESS of cosine.
_SHARPNESS = 10
#: The weight of an imagined neighbour with the mean label, which outweighs neighbours that are far away.
_PRIOR_WEIGHT = 0.1
#: Keep divisions finite where all scores tie, and where there is no neighbour.
_TINY_SPREAD, _TINY_WEIGHT = 1e-6, 1e-30


def score_features(queries: Queries, depth: int) -> np.ndarray:
    """The shape of the top scores, and the query's length. Multiplying the scores by a constant changes nothing."""
    scores = queries.scores(depth)
    size = row_means(np.abs(scores))
    scores = scores / np.where(size > 0, size, 1)[:, None]
    count, spread = np.isfinite(scores).sum(1), row_spreads(scores)
    tops = np.take_along_axis(scores, np.minimum(_RANKS, count[:, None] - 1), 1)  # a short list repeats its last
    standard = (tops - row_means(scores)[:, None]) / (spread[:, None] + _TINY_SPREAD)
    gaps = np.c_[spread, row_spreads(scores[:, :_TOP]), tops[:, :1] - tops[:, 1:3]]
    return np.c_[np.sqrt(gaps), standard, np.log(count), np.log1p([len(text.split()) for text in queries.text])]


def neighbour_features(found: Neighbours, mean_label: float) -> np.ndarray:
    """The neighbours' mean label, that mean where they are close, how close they are, and how much they disagree."""
    closeness = np.exp(_SHARPNESS * (found.similarity - 1.0)) * (found.rows >= 0)
    weights = closeness / (closeness.sum(1, keepdims=True) + _TINY_WEIGHT)
    labels = found.labels - mean_label
    mean = (weights * labels).sum(1)
    return np.c_[
        mean,
        (closeness * labels).sum(1) / (closeness.sum(1) + _PRIOR_WEIGHT),
        found.similarity[:, 0],
        found.similarity.mean(1),
        np.sqrt((weights * (labels - mean[:, None]) ** 2).sum(1)),
    ]
