"""What the default NNQPP knows of a query, as blocks of features, and the head that weighs them."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from ir_measures import Measure
from torch import nn

from ...core.frames import SCORE_DEPTH, Queries
from ...learning.calibration import apply_platt, fit_platt
from ...learning.landmarks import Landmarks
from ...learning.linear import Block, fit_logistic, standardise
from ...neural.network import Head, Reading, cross_entropy
from .store import Neighbours

#: MS MARCO cross-encoders' logits span about -11 to 11. Dividing by this keeps their sigmoid from saturating.
TEMPERATURE = 4.0
#: The logit of a rank that holds no document.
NOTHING = -11.5
#: With fewer training queries, blocks start with less freedom and need more evidence, so that a fit does no harm.
ENOUGH_QUERIES = 450
#: The spreads of the top 100 and the top 10 start with some weight, as a few dozen queries are too few to find it.
SCORE_BLOCKS = [Block(1, 0.1, follows=(0.25,)), Block(9, 0.01, follows=(0.1,))]
NEIGHBOUR_BLOCK = Block(5, 0.003)
#: The starting variances of the two kernels, the landmarks of each, and the plain features' share of their distances.
KERNEL_VARIANCES, LANDMARKS, PLAIN_SHARE = (0.3, 0.1), 512, 0.3


def judge_logits(reading: Reading) -> torch.Tensor:
    return torch.where(reading.present, reading.outputs[..., -1], NOTHING)


def relevance(logits: torch.Tensor) -> torch.Tensor:
    """A judgment in [0, 1]."""
    return (logits / TEMPERATURE).sigmoid()


def _discounts(like: torch.Tensor) -> torch.Tensor:
    discounts = 1 / torch.log2(torch.arange(like.shape[1], device=like.device) + 2.0)
    return discounts / discounts.sum()


def _reciprocals(like: torch.Tensor) -> torch.Tensor:
    return 1 / torch.arange(1, like.shape[1] + 1, device=like.device)


def rule_for(measure: Measure) -> str:
    first = measure.NAME in ("RR", "Success", "ERR") or measure.params.get("cutoff") == 1
    return "first" if first else "gain"


def by_rule(rule: str, logits: torch.Tensor) -> torch.Tensor:
    """The prediction before any fit: the mean judgment with nDCG's discounts, or the expected reciprocal rank."""
    judged = relevance(logits)
    if rule == "gain":
        return judged @ _discounts(logits)
    reached = nn.functional.pad(1 - judged[:, :-1], (1, 0), value=1.0).cumprod(1)
    return (judged * reached) @ _reciprocals(logits)


class RuleHead(Head):
    def __init__(self, depth: int, rule: str) -> None:
        super().__init__(depth=depth, rule=rule)
        self.depth, self.rule = depth, rule

    def forward(self, reading: Reading) -> torch.Tensor:
        return by_rule(self.rule, judge_logits(reading))


def score_features(queries: Queries) -> np.ndarray:
    """The shape of the top scores, and the query's length. Multiplying the scores by a constant changes nothing."""
    scores = queries.scores(SCORE_DEPTH)
    size = np.nanmean(np.abs(scores), 1)
    scores = scores / np.where(size > 0, size, 1)[:, None]
    count, spread = np.isfinite(scores).sum(1), np.nanstd(scores, 1)
    # The scores at ranks 1, 2, 5 and 10, or the last that there is.
    tops = np.take_along_axis(scores, np.minimum([0, 1, 4, 9], count[:, None] - 1), 1)
    standard = (tops - np.nanmean(scores, 1, keepdims=True)) / (spread[:, None] + 1e-6)
    gaps = np.c_[spread, np.nanstd(scores[:, :10], 1), tops[:, :1] - tops[:, 1:3]]
    return np.c_[np.sqrt(gaps), standard, np.log(count), np.log1p([len(text.split()) for text in queries.text])]


def neighbour_features(found: Neighbours, mean_label: float) -> np.ndarray:
    """The neighbours' mean label, that mean where they are close, how close they are, and how much they disagree."""
    closeness = np.exp(10 * (found.similarity - 1.0)) * (found.rows >= 0)
    weights = closeness / (closeness.sum(1, keepdims=True) + 1e-30)
    labels = found.labels - mean_label
    mean = (weights * labels).sum(1)
    return np.c_[
        mean,
        (closeness * labels).sum(1) / (closeness.sum(1) + 0.1),
        found.similarity[:, 0],
        found.similarity.mean(1),
        np.sqrt((weights * (labels - mean[:, None]) ** 2).sum(1)),
    ]


def targets(labels: np.ndarray, training: np.ndarray) -> np.ndarray:
    """Halfway from each label to its rank among the training labels, on a scale from 0 to 1.

    A head that learns these also orders the many poor queries, whose labels hardly differ. A small sample could not
    tell how to map them back, so it keeps its labels.
    """
    if len(training) < ENOUGH_QUERIES:
        return labels
    values, counts = np.unique(training, return_counts=True)
    ranks = np.cumsum(counts) - counts / 2
    return (labels + np.interp(labels, values, (ranks - ranks[0]) / max(np.ptp(ranks), 1))) / 2


class EvidenceHead(Head):
    """Logistic regression on the judgments, the side features and two kernels on the judge's vectors.

    One kernel sees the documents' mean vector, and the other how the first document differs from its rivals. Both
    also see the other features. Without landmarks, as in format version 1, the mean vector itself takes their place.
    """

    def __init__(self, width: int, depth: int, side: int, rule: str, landmarks: int) -> None:
        super().__init__(width=width, depth=depth, side=side, rule=rule, landmarks=landmarks)
        self.width, self.depth, self.rule, self.landmarks = width, depth, rule, landmarks
        self.plain = 1 + depth + 6 + side
        self.kernels = nn.ModuleList(Landmarks(self.plain + width, landmarks) for _ in KERNEL_VARIANCES if landmarks)
        size = self.plain + (len(self.kernels) * landmarks or width)
        self.mean, self.scale = nn.Buffer(torch.zeros(size)), nn.Buffer(torch.ones(size))
        self.weights, self.bias = nn.Parameter(torch.zeros(size)), nn.Parameter(torch.zeros(()))
        #: The slope and intercept from the log odds of the targets to those of the labels.
        self.line = nn.Buffer(torch.tensor([1.0, 0.0]))

    def inputs(self, reading: Reading) -> torch.Tensor:
        """What needs no fit: the plain features, then the mean vector, then the difference."""
        logits, vectors = judge_logits(reading), reading.outputs[..., :-1]
        reciprocal = _reciprocals(logits)
        summaries = [
            logits[:, 0],
            relevance(logits).amax(1),
            # If one of these is the answer: the chance that it is the first, and its expected reciprocal rank.
            logits.softmax(1)[:, 0],
            logits.softmax(1) @ reciprocal,
            (logits / 3).softmax(1) @ reciprocal,
            reading.present.float().mean(1),
        ]
        contrast = nn.functional.pad(-(logits[:, 1:] / 2).softmax(1), (1, 0), value=1.0)
        mixtures = torch.stack([_discounts(logits).expand_as(logits), contrast], 1) @ vectors
        return torch.column_stack(
            [by_rule(self.rule, logits), relevance(logits), *summaries, reading.side, mixtures.flatten(1)]
        )

    def _views(self, inputs: torch.Tensor) -> Iterator[tuple[Any, torch.Tensor]]:
        for kernel, vector in zip(self.kernels, inputs[:, self.plain :].split(self.width, 1), strict=True):
            yield kernel, torch.cat([inputs[:, : self.plain], vector], 1)

    def _features(self, inputs: torch.Tensor) -> torch.Tensor:
        if not self.landmarks:
            return inputs[:, : -self.width]
        return torch.cat([inputs[:, : self.plain], *(kernel(view) for kernel, view in self._views(inputs))], 1)

    def _blocks(self, side: list[Block], queries: int) -> list[Block]:
        """The unfitted prediction is always trusted. The others must earn their weight."""
        trust = min(1.0, queries / ENOUGH_QUERIES)
        kernels = [Block(self.landmarks, variance, jointly=True) for variance in KERNEL_VARIANCES]
        others = [Block(self.depth + 6, 0.03), *side, *kernels]
        return [
            Block(1, 3.0, None),
            *(dataclasses.replace(b, variance=b.variance * trust, evidence=2 - trust / 2) for b in others),
        ]

    def fit(
        self, inputs: torch.Tensor, labels: np.ndarray, side: list[Block], groups: np.ndarray, seed: int
    ) -> np.ndarray:
        """Returns a cross-validated prediction for each query."""
        for kernel, view in self._views(inputs):
            kernel.place(view, [(self.plain, PLAIN_SHARE), (self.width, 1 - PLAIN_SHARE)], seed)
        features = self._features(inputs).numpy()
        model, unseen = fit_logistic(features, targets(labels, labels), self._blocks(side, len(labels)), groups, seed)
        line = fit_platt(unseen, labels, pull=0.01) if len(labels) >= ENOUGH_QUERIES else [1.0, 0.0]
        fitted = dataclasses.asdict(model) | {"line": line}
        self.load_state_dict({name: torch.tensor(value) for name, value in fitted.items()}, strict=False)
        return apply_platt(unseen, line)

    def _log_odds(self, reading: Reading) -> torch.Tensor:
        return standardise(self._features(self.inputs(reading)), self.mean, self.scale) @ self.weights + self.bias

    def forward(self, reading: Reading) -> torch.Tensor:
        return (self.line[0] * self._log_odds(reading) + self.line[1]).sigmoid()

    def loss(self, reading: Reading, target: torch.Tensor) -> torch.Tensor:
        return cross_entropy(self._log_odds(reading).sigmoid(), target)

    def _contents(self) -> str | None:
        return "vectors made from training queries and their documents" if self.landmarks else None
