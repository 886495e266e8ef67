"""The head that the default NNQPP fits on judged queries."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from ...learning.calibration import NO_CHANGE, apply_platt, fit_platt
from ...learning.landmarks import Landmarks
from ...learning.linear import Block, fit_logistic, standardise
from ...neural.network import Head, Reading, cross_entropy
from . import evidence
from .pretrained import FEATURES, PretrainedHead
from .rules import PRETRAINED, by_rule, discounts, judge_logits, reciprocals, relevance

#: With fewer training queries, blocks start with less freedom and need more evidence, so that a fit does no harm.
ENOUGH_QUERIES = 450
#: The starting variances of the two kernels, the landmarks of each, and the plain features' share of their distances.
KERNEL_VARIANCES, LANDMARKS, PLAIN_SHARE = (0.3, 0.1), 512, 0.3
#: The unfitted prediction is the first feature, and is always trusted.
_UNFITTED_BLOCK = Block(width=1, variance=3.0, evidence=None)
#: With the pretrained head as the start, its features can gain or lose weight. Those of the scores past the top ten
#: cannot, or cutting a list would move its prediction.
_DEEP = slice(FEATURES.index(evidence.ALL_SCORES[0]), FEATURES.index(evidence.ALL_SCORES[-1]) + 1)
_PRETRAINED_BLOCK = Block(width=len(FEATURES) - len(evidence.ALL_SCORES), variance=0.02)
#: The features that sum the judgments up, and the starting variance of those and of the judgments themselves.
_SUMMARIES, _JUDGMENT_VARIANCE = 6, 0.03
#: Temperatures of softmaxes over the logits: for a cautious guess at which is the answer, and for the first's rivals.
_CAUTIOUS, _RIVALS = 3, 2
#: So many queries stand behind the calibration line that it needs hardly any pull towards no change.
_SLIGHT_PULL = 0.01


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
        self.judgments = Block(width=depth + _SUMMARIES, variance=_JUDGMENT_VARIANCE)
        #: The pretrained head, if that is the rule. The side features then begin with its evidence.
        self.start = PretrainedHead(depth) if rule == PRETRAINED else None
        self.own_blocks = [self.judgments, *[_PRETRAINED_BLOCK] * (self.start is not None)]
        self.evidence = 0 if self.start is None else len(evidence.NAMES)
        #: The number of features that are single numbers, as against vectors.
        self.plain = _UNFITTED_BLOCK.width + sum(block.width for block in self.own_blocks) + side - self.evidence
        self.kernels = nn.ModuleList(Landmarks(self.plain + width, landmarks) for _ in KERNEL_VARIANCES if landmarks)
        size = self.plain + (len(self.kernels) * landmarks or width)
        self.mean, self.scale = nn.Buffer(torch.zeros(size)), nn.Buffer(torch.ones(size))
        self.weights, self.bias = nn.Parameter(torch.zeros(size)), nn.Parameter(torch.zeros(()))
        #: The slope and intercept from the log odds of the targets to those of the labels.
        self.line = nn.Buffer(torch.tensor(NO_CHANGE))

    def inputs(self, reading: Reading) -> torch.Tensor:
        """The head's inputs before any learned scaling: scalar features, the documents' mean vector, and the first
        document minus its rivals."""
        if self.start is None:
            logits, more = judge_logits(reading), []
            unfitted = by_rule(self.rule, logits)
        else:
            logits, features = self.start.logits(reading), self.start.features(reading)
            unfitted, more = self.start.predict(features), [features[:, : _DEEP.start], features[:, _DEEP.stop :]]
        reciprocal = reciprocals(logits)
        summaries = [
            logits[:, 0],
            relevance(logits).amax(1),
            # If one of these is the answer: the chance that it is the first, and its expected reciprocal rank.
            logits.softmax(1)[:, 0],
            logits.softmax(1) @ reciprocal,
            (logits / _CAUTIOUS).softmax(1) @ reciprocal,
            reading.present.float().mean(1),
        ]
        contrast = nn.functional.pad(-(logits[:, 1:] / _RIVALS).softmax(1), (1, 0), value=1.0)
        mixtures = torch.stack([discounts(logits).expand_as(logits), contrast], 1) @ reading.vectors
        return torch.column_stack(
            [unfitted, relevance(logits), *summaries, *more, reading.side[:, self.evidence :], mixtures.flatten(1)]
        )

    def _views(self, inputs: torch.Tensor) -> Iterator[tuple[Any, torch.Tensor]]:
        """Each kernel, with the inputs that it sees."""
        for kernel, vector in zip(self.kernels, inputs[:, self.plain :].split(self.width, 1), strict=True):
            yield kernel, torch.cat([inputs[:, : self.plain], vector], 1)

    def _features(self, inputs: torch.Tensor) -> torch.Tensor:
        if not self.landmarks:
            return inputs[:, : -self.width]
        return torch.cat([inputs[:, : self.plain], *(kernel(view) for kernel, view in self._views(inputs))], 1)

    def _blocks(self, side: list[Block], queries: int) -> list[Block]:
        """The fewer the queries, the smaller the weights that the other blocks start with, and the more evidence
        they need for larger ones."""
        trust = min(1.0, queries / ENOUGH_QUERIES)
        kernels = [Block(width=self.landmarks, variance=variance, jointly=True) for variance in KERNEL_VARIANCES]
        others = [*self.own_blocks, *side, *kernels]
        cautious = [dataclasses.replace(b, variance=b.variance * trust, evidence=2 - trust / 2) for b in others]
        return [_UNFITTED_BLOCK, *cautious]

    def fit(
        self, inputs: torch.Tensor, labels: np.ndarray, side: list[Block], groups: np.ndarray, seed: int
    ) -> np.ndarray:
        """Set the weights. Returns a cross-validated prediction for each query."""
        for kernel, view in self._views(inputs):
            kernel.place(view, [(self.plain, PLAIN_SHARE), (self.width, 1 - PLAIN_SHARE)], seed)
        features = self._features(inputs).numpy()
        model, unseen = fit_logistic(features, targets(labels, labels), self._blocks(side, len(labels)), groups, seed)
        line = fit_platt(unseen, labels, pull=_SLIGHT_PULL) if len(labels) >= ENOUGH_QUERIES else NO_CHANGE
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
