"""Fitting a head on a frozen encoder, whose outputs are computed once."""

import copy

import numpy as np
import torch
from torch import nn

from ..devices import Runtime, to_device
from ..network import Network, Reading, read
from .loop import Data, Trained, optimise
from .schedule import Schedule

HEAD_PASSES, HEAD_RATE, HEAD_BATCH = 20, 1e-3, 32


class _HeadOnly:
    step_name, rank = "fitting the head", 0

    def __init__(self, network: Network, train: Data, valid: Data, runtime: Runtime) -> None:
        self.head, self.device = copy.deepcopy(network.head), runtime.device
        self.module: nn.Module = self.head.to(runtime.device)
        self.train, self.valid = (self._read(network, data, runtime) for data in (train, valid))
        self.lengths = np.zeros(len(train.examples))

    def _read(self, network: Network, data: Data, runtime: Runtime) -> tuple[Reading, torch.Tensor]:
        blocks = [vars(block).values() for block in read(network.encoder, data.examples, network.head.depth, runtime)]
        reading = Reading(*(torch.cat(parts).to(self.device) for parts in zip(*blocks, strict=True)))
        return reading, to_device(data.targets.astype(np.float32), self.device)

    def gradients(self, queries: np.ndarray) -> None:
        (reading, targets), index = self.train, to_device(queries, self.device)
        self.head.zero_grad()
        self.head.loss(reading.map(lambda part: part[index]), targets[index]).mean().backward()

    def validation_loss(self) -> float:
        return float(self.head.loss(*self.valid).mean())


def fit_head(network: Network, train: Data, valid: Data, seed: int, runtime: Runtime) -> Trained:
    """Train a copy of the network's head. A head without weights, such as a cosine, is returned as it is."""
    if not list(network.head.parameters()):
        return Trained(network, [])
    work = _HeadOnly(network, train, valid, runtime)
    schedule = Schedule(epochs=HEAD_PASSES, learning_rate=HEAD_RATE, batch_size=HEAD_BATCH, seed=seed)
    return Trained(Network(network.encoder, work.head), optimise(work, schedule, runtime))
