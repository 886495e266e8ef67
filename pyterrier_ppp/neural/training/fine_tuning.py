"""Training an encoder together with its head. Processes share each batch."""

import copy
import os

import numpy as np
import torch
from torch import nn

from ...core.processes import gather, world
from ..devices import Runtime, to_device, within_memory
from ..encoder import Encoder
from ..inference import digest
from ..network import Network, read
from .checkpoints import Checkpoints, fingerprint
from .loop import Data, Trained, optimise, validation_loss
from .schedule import Schedule
from .step import Feed, Step

#: Padded tokens a forward pass. A larger batch is run in pieces, with the same gradient.
CPU_BUDGET, GPU_BUDGET = 8192, 131_072


class _Whole:
    step_name = "fine-tuning"

    def __init__(self, network: Network, train: Data, valid: Data, schedule: Schedule, runtime: Runtime) -> None:
        assert network.encoder is not None
        encoder = Encoder(network.encoder.backbone.trainable(schedule.upper_half), network.encoder.readout)
        head = copy.deepcopy(network.head)
        self.network, self.valid, self.runtime = Network(encoder, head), valid, runtime
        self.module: nn.Module = nn.ModuleList([encoder, head]).to(runtime.device)
        for layer in encoder.modules():
            if isinstance(layer, nn.Dropout) and schedule.dropout is not None:
                layer.p = schedule.dropout
        self.feed = Feed(encoder, head, train.examples, train.targets, runtime)
        self.lengths = self.feed.longest
        self.step = Step(encoder, head, runtime, schedule.epsilon, schedule.adversarial)
        self.budget = GPU_BUDGET if runtime.on_gpu else CPU_BUDGET
        self.rank, self.size = world()
        if len(set(gather(fingerprint(self.feed.targets, schedule)))) > 1:
            raise ValueError("The processes were given different training data or settings. Give each the same.")
        # All gradients are views of one buffer, so clearing, clipping and summing over processes are one call each.
        parameters = [p for p in self.module.parameters() if p.requires_grad]
        self.flat = torch.zeros(sum(p.numel() for p in parameters), device=runtime.device)
        for parameter, part in zip(parameters, self.flat.split([p.numel() for p in parameters]), strict=True):
            parameter.grad = part.view_as(parameter)

    def gradients(self, queries: np.ndarray) -> None:
        mine = queries[self.rank :: self.size]

        def accumulate(budget: int) -> None:
            self.flat.zero_()
            size = max(1, budget // self.feed.tokens_a_query(queries))
            for start in range(0, len(mine), size):
                self.step(self.feed.cut(mine[start : start + size], len(queries)))

        _, self.budget = within_memory(accumulate, self.budget)
        if self.size > 1:
            torch.distributed.all_reduce(self.flat)
        self.flat.mul_((1 / self.flat.dot(self.flat).sqrt()).clamp(max=1))  # the gradient's length is clipped at 1

    def validation_loss(self) -> float:
        head, device, losses, done = self.network.head, self.runtime.device, [], 0
        for reading in read(self.network.encoder, self.valid.examples, head.depth, self.runtime, prepare=False):
            targets = self.valid.targets[done : (done := done + len(reading.side))].astype(np.float32)
            losses.append(head.loss(reading.map(lambda part: part.to(device)), to_device(targets, device)))
        return gather(float(torch.cat(losses).mean()))[0]


def fine_tune(
    network: Network,
    train: Data,
    valid: Data,
    schedule: Schedule,
    runtime: Runtime,
    checkpoint: str | os.PathLike[str] | None = None,
    *,
    start_competes: bool = False,
) -> Trained:
    """Train a copy of the network, resuming from the folder ``checkpoint`` if the same fit was begun there.

    With ``start_competes``, the loss before training is listed first, and the result says whether an epoch did better.
    """
    work, store = _Whole(network, train, valid, schedule, runtime), None
    if checkpoint is not None:
        data = [value for d in (train, valid) for value in (digest(d.examples.flat()), d.examples.side, d.targets)]
        store = Checkpoints(checkpoint, work.module, schedule, runtime.max_length, *data)
    before = [validation_loss(work)] if start_competes else []
    losses = optimise(work, schedule, runtime, store)
    work.module.requires_grad_(False)
    return Trained(work.network, before + losses, improved=min(losses) < min(before, default=np.inf))
