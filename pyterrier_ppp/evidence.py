"""What the default NNQPP knows of a query, as blocks of features, and the head that weighs them."""

import dataclasses

import numpy as np
import torch
from ir_measures import Measure
from torch import nn

from .frames import SCORE_DEPTH, Queries
from .linear import Block, Logistic, standardise
from .neighbours import Neighbours
from .neural.network import Head, Reading

#: MS MARCO cross-encoders' logits span about -11 to 11. Dividing by this keeps their sigmoid from saturating.
TEMPERATURE = 4.0
#: The logit of a rank that holds no document.
NOTHING = -11.5
#: With fewer training queries, blocks start with less freedom and need more evidence, so that a fit does no harm.
ENOUGH_QUERIES = 450
#: The spreads of the top 100 and the top 10 start with some weight, as a few dozen queries are too few to find it.
SCORE_BLOCKS = [Block(1, 0.1, follows=(0.25,)), Block(9, 0.01, follows=(0.1,))]
NEIGHBOUR_BLOCK = Block(5, 0.003)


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


class EvidenceHead(Head):
    """Logistic regression on the judgments, the side features and the judge's mean vector."""

    def __init__(self, width: int, depth: int, side: int, rule: str) -> None:
        super().__init__(width=width, depth=depth, side=side, rule=rule)
        self.depth, self.rule = depth, rule
        size = 1 + depth + 6 + side + width
        self.mean, self.scale = nn.Buffer(torch.zeros(size)), nn.Buffer(torch.ones(size))
        self.weights, self.bias = nn.Parameter(torch.zeros(size)), nn.Parameter(torch.zeros(()))

    def blocks(self, side: list[Block], queries: int) -> list[Block]:
        """The unfitted prediction is always trusted. The others must earn their weight, the vector most of all."""
        trust = min(1.0, queries / ENOUGH_QUERIES)
        others = [Block(self.depth + 6, 0.03), *side, Block(self.sizes["width"], 1e-5)]
        return [
            Block(1, 3.0, None),
            *(dataclasses.replace(b, variance=b.variance * trust, evidence=2 - trust / 2) for b in others),
        ]

    def features(self, reading: Reading) -> torch.Tensor:
        logits = judge_logits(reading)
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
        vector = _discounts(logits) @ reading.outputs[..., :-1]
        return torch.cat(
            [by_rule(self.rule, logits)[:, None], relevance(logits), torch.stack(summaries, 1), reading.side, vector], 1
        )

    def adopt(self, model: Logistic) -> None:
        self.load_state_dict(
            {name: torch.tensor(getattr(model, name)) for name in ("mean", "scale", "weights", "bias")}
        )

    def forward(self, reading: Reading) -> torch.Tensor:
        return (standardise(self.features(reading), self.mean, self.scale) @ self.weights + self.bias).sigmoid()
