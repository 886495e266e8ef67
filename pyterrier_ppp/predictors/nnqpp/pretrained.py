"""The pretrained head: a few hundred numbers, learned across collections and retrievers by benchmarks/pretrain.py.

Queries are of two kinds. Where many documents are relevant, a ranking is good if the judge likes its top documents and
they are alike. Where one is, it is good if the first document stands out. The head has a logistic regression for each
kind, and a third, the gate, for the chance of each kind. A small map for each measure then sets the scale.
"""

import functools
import importlib.resources
import json
from typing import Any, Self

import numpy as np
import torch
from ir_measures import Measure
from torch import nn

from ...learning.linear import standardise
from ...neural.network import Head, Reading
from . import evidence
from .rules import NOTHING, discounts, relevance

#: What is computed from the judge's logits. ``judgment_features`` has the formulas.
JUDGMENTS = (
    *("first judgment", "best judgment", "mean judgment", "gain", "top gain", "sure gain", "second judgment"),
    *("first lead", "answer's discount", "cautious discount", "slope", "best lead", "judgment spread", "peak"),
    *("near the best", "ranked by the judge"),
)
FEATURES = (*JUDGMENTS, *evidence.NAMES[2:])
#: A measure's map reads both regressions' log odds and this many of the first features.
MAPPED_FEATURES = 3
#: A document that is listed but was not read is taken to be this many logits below the mean of those that were.
_UNREAD = 2.0
#: In logits: a sure judgment; a gap that is still near the best; and clear leads of the first and of the best document.
_SURE, _NEAR, _FIRST_LEAD, _BEST_LEAD = 5, 3, 4, 6
#: Temperatures that are sharper than that of ``relevance``.
_SHARP, _CAUTIOUS = 2, 3
#: Two logits this close count as in order, give or take this width. The share of such pairs is raised to this power.
_NEAR_TIE, _TIE_WIDTH, _ORDER_POWER = 0.5, 0.25, 8
#: Keeps the gradient of a square root finite where all judgments tie.
_MIN_VARIANCE = 1e-6
#: Measures that hardly change past the deepest cut-off that the head knows, or without a cut-off.
_CONVERGING = ("nDCG", "AP", "RR")


def _in_the_judges_order(logits: torch.Tensor, read: torch.Tensor) -> torch.Tensor:
    """Near 1 if the judge would leave the list as it is. It then probably ranked it, and its approval proves less."""
    pairs = (read[:, :, None] & read[:, None, :]).triu(1)
    in_order = ((logits[:, :, None] - logits[:, None, :] + _NEAR_TIE) / _TIE_WIDTH).sigmoid() * pairs
    # A short list is often in order by chance, so the share is of at least ten pairs.
    return (in_order.sum((1, 2)) / pairs.sum((1, 2)).clamp(min=evidence.TOP)) ** _ORDER_POWER


def judgment_features(logits: torch.Tensor, read: torch.Tensor) -> torch.Tensor:
    """The columns ``JUDGMENTS``, from [query, rank] logits on MiniLM's scale."""
    judged, weights = relevance(logits), discounts(logits)
    best, second = logits.topk(2).values.unbind(1)
    # If one document is the answer, a softmax of the logits is the chance that each is that one.
    answer, cautious = ((logits / temperature).softmax(1) @ weights / weights[0] for temperature in (1, _CAUTIOUS))
    columns = {
        "first judgment": judged[:, 0],
        "best judgment": relevance(best),
        "mean judgment": judged.mean(1),
        "gain": judged @ weights,
        "top gain": judged[:, :3].mean(1),
        "sure gain": ((logits - _SURE) / _SHARP).sigmoid() @ weights,
        "second judgment": relevance(second),
        "first lead": ((logits[:, 0] - logits[:, 1:].amax(1)) / _FIRST_LEAD).tanh(),
        "answer's discount": answer,
        "cautious discount": cautious,
        "slope": judged @ weights - judged.mean(1),
        "best lead": ((best - second) / _BEST_LEAD).tanh(),
        "judgment spread": (judged.var(1, correction=0) + _MIN_VARIANCE).sqrt(),
        "peak": (logits / _SHARP).softmax(1).amax(1),
        "near the best": ((logits - best[:, None] + _NEAR) / (_NEAR / 2)).sigmoid().mean(1),
        "ranked by the judge": _in_the_judges_order(logits, read),
    }
    return torch.stack([columns[name] for name in JUDGMENTS], 1)


def raw_features(logits: torch.Tensor, read: torch.Tensor, side: torch.Tensor) -> torch.Tensor:
    """The columns ``FEATURES``, NaN where unknown. ``read`` marks ranks with a logit, and ``side`` is the evidence."""
    logits, read = (nn.functional.pad(x, (0, evidence.TOP - x.shape[1])) for x in (logits, read))
    guess = (logits * read).sum(1, keepdim=True) / read.sum(1, keepdim=True).clamp(min=1) - _UNREAD
    listed = torch.arange(evidence.TOP, device=side.device) < side[:, :1]
    judgments = judgment_features(torch.where(read, logits, torch.where(listed, guess, NOTHING)), read)
    return torch.cat([torch.where(side[:, 1:2] > 0, judgments, torch.nan), side[:, 2 : len(evidence.NAMES)]], 1)


def mixture(features: torch.Tensor, weights: torch.Tensor, mapping: torch.Tensor | None = None) -> torch.Tensor:
    """The prediction. ``weights`` has a row for each kind and one for the gate, each with its intercept last."""
    log_odds = nn.functional.linear(features, weights[:, :-1], weights[:, -1])
    kinds, one_answer = log_odds[:, :2], log_odds[:, 2].sigmoid()
    if mapping is not None:
        inputs = torch.cat([kinds, features[:, :MAPPED_FEATURES]], 1)
        kinds = nn.functional.linear(inputs, mapping[:, :-1], mapping[:, -1])
    return torch.lerp(kinds[:, 0].sigmoid(), kinds[:, 1].sigmoid(), one_answer)


@functools.cache
def shipped() -> dict[str, Any]:
    return json.loads(importlib.resources.files(__package__).joinpath("pretrained.json").read_bytes())


def mapping_for(measure: Measure, numbers: dict[str, Any]) -> np.ndarray | None:
    """A measure's map, between those of the nearest cut-offs that the head knows. None if it cannot estimate it."""
    known = {int(cutoff): values for cutoff, values in numbers["measures"].get(measure.NAME, {}).items()}
    cutoff = measure.params.get("cutoff", np.inf)
    if not known or measure.params.get("judged_only") or (cutoff > max(known) and measure.NAME not in _CONVERGING):
        return None
    place = np.interp(np.log(cutoff), np.log(list(known)), np.arange(len(known)))
    return np.tensordot(np.maximum(1 - np.abs(np.arange(len(known)) - place), 0), np.array(list(known.values())), 1)


class PretrainedHead(Head):
    """Holds its own copy of the numbers, so that a saved predictor keeps its values in later releases."""

    def __init__(self, depth: int) -> None:
        super().__init__(depth=depth)
        self.depth = depth
        self.mean, self.scale = nn.Buffer(torch.zeros(len(FEATURES))), nn.Buffer(torch.ones(len(FEATURES)))
        self.weights = nn.Buffer(torch.zeros(3, len(FEATURES) + 1))
        self.mapping = nn.Buffer(torch.zeros(2, 2 + MAPPED_FEATURES + 1))
        #: The slope and intercept from the judge's logits to MiniLM's.
        self.line = nn.Buffer(torch.tensor([1.0, 0.0]))

    @classmethod
    def of(cls, numbers: dict[str, Any], mapping: Any, depth: int, line: list[float]) -> Self:
        head, values = cls(depth), numbers | {"mapping": mapping, "line": line}
        for name, buffer in head.named_buffers():
            buffer.copy_(torch.tensor(values[name]))
        return head

    def logits(self, reading: Reading) -> torch.Tensor:
        """The judge's logits on MiniLM's scale."""
        return torch.where(reading.present, reading.logits * self.line[0] + self.line[1], NOTHING)

    def features(self, reading: Reading) -> torch.Tensor:
        """Standardised, so that one that is unknown can be 0, its mean."""
        raw = raw_features(self.logits(reading), reading.present, reading.side)
        return standardise(raw, self.mean, self.scale).nan_to_num(0.0)

    def predict(self, features: torch.Tensor) -> torch.Tensor:
        return mixture(features, self.weights, self.mapping)

    def forward(self, reading: Reading) -> torch.Tensor:
        return self.predict(self.features(reading))
