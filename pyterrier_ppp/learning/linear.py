"""Logistic regression on named blocks of features, with as much freedom for each block as the data supports."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import cho_factor, cho_solve, qr
from scipy.special import expit

from ..core.saveable import Saveable
from ..core.splits import assign_folds

#: Standardised features are cut here, so that an input unlike any in training has a bounded effect.
CLIP = 4.0
FOLDS = 5
#: The variances that a block may be given. Each is the variance of the label that the block is expected to explain.
VARIANCES = (1e-5, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
#: More queries than this do not improve a few hundred weights, so a sample is taken.
MAX_QUERIES = 50_000
#: A feature whose deviation is below the first counts as constant, and is divided by the second.
_CONSTANT, _HUGE_SCALE = 1e-5, 1e9
#: The penalty on the intercept, which only keeps it finite.
_INTERCEPT_PENALTY = 1e-3
#: The labels' variance is taken to be at least this, so that a penalty never vanishes.
_MIN_LABEL_VARIANCE = 0.01
#: Newton's method stops after this many steps, or when the loss of a query can fall by less than this.
_MAX_STEPS, _CONVERGED = 50, 1e-4
#: A step may raise the loss by this much, through rounding.
_ROUNDING = 1e-9


def standardise(features: Any, mean: Any, scale: Any) -> Any:
    """Features with mean 0 and deviation 1, cut at ``CLIP``. They may be arrays or tensors."""
    return ((features - mean) / scale).clip(-CLIP, CLIP)


def moments(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and scale for ``standardise``. A constant feature says nothing, and must not magnify rounding."""
    scale = features.std(0, dtype=np.float64)
    return features.mean(0, dtype=np.float64), np.where(scale < _CONSTANT, _HUGE_SCALE, scale)


@dataclass
class Block:
    """``width`` adjacent features that share a Gaussian prior on their weights."""

    width: int
    variance: float
    #: Another variance is chosen only if cross-validation shows a gain of this many standard errors. None forbids it.
    evidence: float | None = 1.5
    #: The prior means of its first weights, as multiples of the weight of the model's very first feature.
    follows: tuple[float, ...] = ()
    #: Its features lie in [-1, 1] and their relative sizes matter, so they share one scale and are never cut.
    jointly: bool = False


@dataclass(eq=False)
class Logistic(Saveable):
    mean: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    bias: float

    def logits(self, features: np.ndarray) -> np.ndarray:
        return np.nan_to_num(standardise(features, self.mean, self.scale)) @ self.weights + self.bias

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return expit(self.logits(features))


def sample_for_fitting(count: int, seed: int, limit: int = MAX_QUERIES) -> np.ndarray:
    """A mask of the queries that ``fit_logistic`` should get."""
    return np.random.default_rng(seed).permutation(count) < limit


def clearly_positive(gains: np.ndarray, standard_errors: float) -> bool:
    return bool(gains.mean() > standard_errors * gains.std() / np.sqrt(len(gains)))


def _penalty(blocks: list[Block], variances: list[float]) -> np.ndarray:
    widths = [block.width for block in blocks]
    return np.r_[np.repeat(np.divide(widths, variances), widths), _INTERCEPT_PENALTY]


def _solve(matrix: np.ndarray, diagonal: Any, target: np.ndarray) -> np.ndarray:
    """The solution for a symmetric matrix plus a positive diagonal. The matrix is overwritten."""
    matrix[np.diag_indices(len(matrix))] += diagonal
    return cho_solve(cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False), target, check_finite=False)


#: Takes the blocks' variances, and gives ridge regression's predictions for each fold from the other folds.
_Ridge = Callable[[list[float]], list[np.ndarray]]


def _ridge_by_features(x: np.ndarray, y: np.ndarray, blocks: list[Block], folds: list[np.ndarray]) -> _Ridge:
    """The folds share one Gram matrix."""
    gram, moment = x.T @ x, x.T @ y
    parts = [(part := x[held], gram - part.T @ part, moment - part.T @ y[held]) for held in folds]
    return lambda variances: [part @ _solve(g.copy(), _penalty(blocks, variances), m) for part, g, m in parts]


def _ridge_by_queries(x: np.ndarray, y: np.ndarray, blocks: list[Block], folds: list[np.ndarray]) -> _Ridge:
    """The same predictions, from one kernel a block. That is quicker where there are fewer queries than features."""
    parts = np.split(x, np.cumsum([block.width for block in blocks]), axis=1)[:-1]
    kernels = np.stack([part @ part.T / part.shape[1] for part in parts], -1)

    def predict(variances: list[float]) -> list[np.ndarray]:
        kernel = np.dot(kernels.reshape(-1, len(blocks)), variances).reshape(len(y), -1) + 1 / _INTERCEPT_PENALTY
        columns = [(held, kernel.compress(~held, 1)) for held in folds]
        return [known[held] @ _solve(known[~held], 1, y[~held]) for held, known in columns]

    return predict


def _choose_variances(
    x: np.ndarray, y: np.ndarray, blocks: list[Block], group: np.ndarray, fold: np.ndarray
) -> list[float]:
    """One pass of coordinate search, on the cross-validated errors of ridge regression."""
    folds = _masks(fold)
    ridge = (_ridge_by_queries if len(x) < x.shape[1] else _ridge_by_features)(x, y, blocks, folds)
    order = np.concatenate([np.flatnonzero(held) for held in folds])

    def errors(variances: list[float]) -> np.ndarray:
        return np.bincount(group[order], (np.concatenate(ridge(variances)) - y[order]) ** 2)

    variances = [block.variance for block in blocks]
    current = errors(variances)
    for i, block in enumerate(blocks):
        if block.evidence is None:
            continue
        trials = {
            v: current if v == variances[i] else errors([*variances[:i], v, *variances[i + 1 :]]) for v in VARIANCES
        }
        best = min(trials, key=lambda variance: trials[variance].sum())
        if clearly_positive(current - trials[best], block.evidence):
            variances[i], current = best, trials[best]
    return variances


def _masks(fold: np.ndarray) -> list[np.ndarray]:
    return [fold == k for k in np.unique(fold)]


def _newton(x: np.ndarray, y: np.ndarray, penalty: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Minimise the cross-entropy with soft labels, plus the penalty."""

    def loss(w: np.ndarray) -> float:
        z = x @ w
        return float(np.logaddexp(0, z).sum() - y @ z + penalty @ w**2 / 2)

    for _ in range(_MAX_STEPS):
        p = expit(x @ weights)
        weighted = x * np.sqrt(p * (1 - p))[:, None]
        slope = x.T @ (y - p) - penalty * weights
        step = _solve(weighted.T @ weighted, penalty, slope)
        remaining, before = slope @ step, loss(weights)
        while loss(weights + step) > before + _ROUNDING:
            step /= 2
        weights = weights + step
        if remaining < _CONVERGED * len(y):
            break
    return weights


def fit_logistic(
    features: np.ndarray, labels: np.ndarray, blocks: list[Block], groups: np.ndarray, seed: int
) -> tuple[Logistic, np.ndarray]:
    """The model, and a prediction for each training query from a model that has not seen its group."""
    if (unknown := np.isnan(features)).any():
        features = np.where(unknown, np.nansum(features, 0) / np.maximum((~unknown).sum(0), 1), features)
    (mean, scale), gain = moments(features), np.ones(features.shape[1])
    for block, end in zip(blocks, np.cumsum([block.width for block in blocks]), strict=True):
        part = slice(end - block.width, end)
        if block.jointly and (variance := features[:, part].var(0).mean()) > _CONSTANT**2:
            scale[part], gain[part] = 1, variance**-0.5
    x = np.c_[standardise(features, mean, scale) * gain, np.ones(len(labels))]
    follows = np.concatenate([np.pad(block.follows, (0, block.width - len(block.follows))) for block in blocks])
    x[:, 0] += x[:, :-1] @ follows
    group = np.unique(groups, return_inverse=True)[1]
    fold = assign_folds(group, FOLDS, seed)
    variances = _choose_variances(x, labels, blocks, group, fold)
    # The variances were chosen for a straight line. The logistic curve has slope p(1 - p), which scales the penalty.
    penalty = _penalty(blocks, variances) * max(labels.mean() * (1 - labels.mean()), _MIN_LABEL_VARIANCE)
    basis = None
    if len(x) < x.shape[1]:  # the weights lie in the span of the queries, so it is enough to search there
        orthonormal, triangle = qr((x / np.sqrt(penalty)).T, mode="economic", check_finite=False)
        basis, x, penalty = orthonormal / np.sqrt(penalty)[:, None], triangle.T, np.ones(len(x))
    weights = _newton(x, labels, penalty, np.zeros(x.shape[1]))
    unseen = np.empty(len(labels))
    for held in _masks(fold):
        unseen[held] = expit(x[held] @ _newton(x[~held], labels[~held], penalty, weights))
    weights = weights if basis is None else basis @ weights
    return Logistic(mean, scale, (weights[:-1] + weights[0] * follows) * gain, float(weights[-1])), unseen
