"""The small models, against scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale

from pyterrier_ppp.learning import linear
from pyterrier_ppp.learning.calibration import apply_platt, best_threshold, fit_platt
from pyterrier_ppp.learning.landmarks import Landmarks
from pyterrier_ppp.learning.linear import Block, fit_logistic


def test_logistic_head_equals_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(500, 4))
    y = (x[:, 0] + rng.normal(0, 0.3, 500) > 0.6) * 1.0
    ours, _ = fit_logistic(x, y, [Block(4, 0.1, None)], np.arange(500), 0)
    z = (x - x.mean(0)) / x.std(0)
    theirs = LogisticRegression(C=0.1 / 4 / y.var(), tol=1e-8).fit(z, y)
    np.testing.assert_allclose(ours(x), theirs.predict_proba(z)[:, 1], atol=2e-3)


def test_a_following_weight_starts_at_its_share_of_the_first():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(300, 3))
    y = (x[:, 0] + rng.normal(0, 0.3, 300) > 0.6) * 1.0

    def fit(variance):
        return fit_logistic(x, y, [Block(1, 3.0, None), Block(2, variance, None, (0.5,))], np.arange(300), 0)[0]

    weights = fit(1e-9).weights
    assert weights[0] > 0.3 and weights[1:] == pytest.approx([weights[0] / 2, 0], abs=1e-4)
    z = (x - x.mean(0)) / x.std(0)  # with freedom, the data overrules it
    np.testing.assert_allclose(fit(100).weights, LogisticRegression(C=1e6).fit(z, y).coef_[0], atol=0.03)


def test_a_joint_block_keeps_the_relative_sizes_of_its_features():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=(500, 3)) ** [1, 1, 40] * [1, 0.05, 1]  # one is small, and one has outliers
    y = (x[:, 0] + 20 * x[:, 1] + x[:, 2] + rng.normal(0, 0.3, 500) > 1) * 1.0
    ours, _ = fit_logistic(x, y, [Block(3, 0.1, None, jointly=True)], np.arange(500), 0)
    theirs = LogisticRegression(C=0.1 / x.var(0).sum() / y.var(), tol=1e-8).fit(x, y)
    np.testing.assert_allclose(ours(x), theirs.predict_proba(x)[:, 1], atol=2e-3)


@pytest.mark.parametrize(("count", "tolerance"), [(300, 0.003), (60, 0.08)])
def test_landmarks_give_the_gaussian_kernel(count, tolerance):
    """The last column is constant, and takes none of its part's share."""
    x = np.random.default_rng(0).uniform(size=(300, 4)) * [1, 50, 0.1, 3]
    table, landmarks = torch.tensor(np.c_[x, np.ones(300)], dtype=torch.float32), Landmarks(5, count)
    landmarks.place(table, [(1, 0.3), (4, 0.7)], seed=0)
    features, expected = landmarks(table), rbf_kernel(scale(x) * np.sqrt([0.3, *[0.7 / 3] * 3]), gamma=0.5)
    np.testing.assert_allclose(features @ features.T, expected, atol=tolerance)


def test_calibration_and_threshold():
    rng = np.random.default_rng(0)
    true = rng.uniform(0.05, 0.95, 20_000)
    labels, overconfident = (rng.random(20_000) < true) * 1.0, true**3 / (true**3 + 2 * (1 - true) ** 3)
    np.testing.assert_allclose(apply_platt(overconfident, fit_platt(overconfident, labels)), true, atol=0.02)
    assert best_threshold(true, (true > 0.73) * 1.0) == 0.73


def test_wide_tables_get_the_same_ridge_regression():
    rng, blocks = np.random.default_rng(0), [linear.Block(3, 0.3), linear.Block(40, 0.1)]
    x, y, folds = (
        np.c_[rng.normal(size=(20, 43)), np.ones(20)],
        rng.random(20),
        [np.arange(20) % 2 == k for k in (0, 1)],
    )
    ways = (linear._ridge_by_features, linear._ridge_by_queries)
    np.testing.assert_allclose(*(way(x, y, blocks, folds)([0.3, 0.01]) for way in ways), atol=1e-8)
