"""The heads that more than one predictor uses."""

import torch
from torch import nn

from .network import Head, Reading


def perceptron(inputs: int, hidden: int, outputs: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, outputs))


class LogitHead(Head):
    """The sigmoid of a classifier's own logit for the first row, as in sentence-transformers' CrossEncoder.

    The logit of a ``frozen`` model cannot change, so a new linear layer on its first vector takes its place.
    """

    def __init__(self, width: int, frozen: bool) -> None:
        super().__init__(width=width, frozen=frozen)
        self.linear = nn.Linear(width, 1) if frozen else None

    def forward(self, reading: Reading) -> torch.Tensor:
        return (reading.logits if self.linear is None else self.linear(reading.vectors[:, 0]))[:, 0].sigmoid()


class MeanHead(Head):
    """The mean over a query's rows of sigmoid(W2 ReLU(W1 h + b1) + b2): equations 1 and 4 of the VAP3 paper.

    With ``offset``, the side feature is added to each logit and the layers start by adding nothing to it.
    """

    def __init__(self, width: int, dropout: float, offset: bool = False) -> None:
        super().__init__(width=width, dropout=dropout, offset=offset)
        self.layers = perceptron(width, width, 1, dropout)
        if offset:
            for parameter in self.layers[-1].parameters():
                nn.init.zeros_(parameter)

    def forward(self, reading: Reading) -> torch.Tensor:
        logits = self.layers(reading.vectors)[..., 0] + reading.side.sum(1, keepdim=True)
        return (logits.sigmoid() * reading.present).sum(1) / reading.present.sum(1)
