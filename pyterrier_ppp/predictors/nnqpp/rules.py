"""Rules that make a prediction of a judge's logits, with nothing learned."""

import torch
from torch.nn import functional

from ...neural.network import Head, Reading

#: The rule that is no formula, but the pretrained head.
PRETRAINED = "auto"
#: MS MARCO cross-encoders' logits span about -11 to 11. Dividing by this keeps their sigmoid from saturating.
TEMPERATURE = 4.0
#: The logit of a rank that holds no document.
NOTHING = -11.5


def judge_logits(reading: Reading) -> torch.Tensor:
    return torch.where(reading.present, reading.logits, NOTHING)


def relevance(logits: torch.Tensor) -> torch.Tensor:
    """A judgment in [0, 1]."""
    return (logits / TEMPERATURE).sigmoid()


def discounts(like: torch.Tensor) -> torch.Tensor:
    """nDCG's weight for each rank of a [query, rank] matrix. They sum to 1."""
    weights = 1 / torch.log2(torch.arange(like.shape[1], device=like.device) + 2.0)
    return weights / weights.sum()


def reciprocals(like: torch.Tensor) -> torch.Tensor:
    return 1 / torch.arange(1, like.shape[1] + 1, device=like.device)


def by_rule(rule: str, logits: torch.Tensor) -> torch.Tensor:
    """The mean judgment with nDCG's discounts ("gain"), or the expected reciprocal rank ("first")."""
    judged = relevance(logits)
    if rule == "gain":
        return judged @ discounts(logits)
    reached = functional.pad(1 - judged[:, :-1], (1, 0), value=1.0).cumprod(1)
    return (judged * reached) @ reciprocals(logits)


class RuleHead(Head):
    def __init__(self, depth: int, rule: str) -> None:
        super().__init__(depth=depth, rule=rule)
        self.depth, self.rule = depth, rule

    def forward(self, reading: Reading) -> torch.Tensor:
        return by_rule(self.rule, judge_logits(reading))
