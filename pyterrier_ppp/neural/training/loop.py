"""The one training loop."""

import copy
import dataclasses
import os
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyterrier as pt
import torch
from torch import nn

from ...core.processes import gather, world
from ..devices import Runtime, seeded, within_memory
from ..inference import digest
from ..network import Examples, Network, Reading, read
from .checkpoints import Checkpoints, fingerprint
from .step import Feed, Step

#: Padded tokens a forward pass. A larger batch is run in pieces, with the same gradient.
CPU_BUDGET, GPU_BUDGET = 8192, 131_072
#: Batches whose queries are sorted by length together.
BUCKET = 32
CHECKPOINT_SECONDS = 120.0
#: How a head learns on a frozen encoder, whose outputs are computed once.
HEAD_PASSES, HEAD_RATE, HEAD_BATCH = 20, 1e-3, 32


@dataclass(frozen=True)
class Schedule:
    """``epochs=0`` leaves the encoder frozen and trains the head alone."""

    epochs: int
    learning_rate: float
    batch_size: int
    seed: int
    epsilon: float = 0.0
    adversarial: float = 0.0
    dropout: float | None = None
    upper_half: bool = False


@dataclass
class Data:
    examples: Examples
    targets: np.ndarray


def plan_epoch(lengths: np.ndarray, batch_size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Shuffled batches of queries of like length."""
    order = rng.permutation(len(lengths))
    pools = np.split(order, range(batch_size * BUCKET, len(order), batch_size * BUCKET))
    order = np.concatenate([pool[np.argsort(lengths[pool], kind="stable")] for pool in pools])
    batches = np.split(order, range(batch_size, len(order), batch_size))
    return [batches[i] for i in rng.permutation(len(batches))]


def _joined(readings: list[Reading], device: torch.device) -> Reading:
    return Reading(*(torch.cat([getattr(r, f.name) for r in readings]).to(device) for f in dataclasses.fields(Reading)))


class _HeadOnly:
    """Gradients and validation loss on outputs that were computed once."""

    def __init__(self, network: Network, train: Data, valid: Data, runtime: Runtime) -> None:
        self.network = Network(network.encoder, copy.deepcopy(network.head))
        self.module = self.network.head.to(runtime.device)
        self.train, self.valid = (
            (
                _joined(list(read(network.encoder, data.examples, network.head.depth, runtime)), runtime.device),
                torch.tensor(data.targets, dtype=torch.float32, device=runtime.device),
            )
            for data in (train, valid)
        )
        self.lengths = np.zeros(len(train.examples))

    def gradients(self, queries: np.ndarray) -> torch.Tensor:
        (reading, targets), index = self.train, torch.from_numpy(queries)
        (loss := self.network.head.loss(reading[index], targets[index]).mean()).backward()
        return loss.detach()

    def validation_loss(self) -> float:
        return float(self.network.head.loss(*self.valid).mean())


class _Whole:
    """Gradients and validation loss of a copy of the encoder and the head. Processes share each batch."""

    def __init__(self, network: Network, train: Data, valid: Data, runtime: Runtime, schedule: Schedule) -> None:
        assert network.encoder is not None
        encoder, head = network.encoder.trainable(schedule.upper_half), copy.deepcopy(network.head)
        self.network, self.valid, self.runtime = Network(encoder, head), valid, runtime
        self.module = nn.ModuleList([encoder, head]).to(runtime.device)
        for layer in encoder.modules():
            if isinstance(layer, nn.Dropout) and schedule.dropout is not None:
                layer.p = schedule.dropout
        self.feed = Feed(encoder, head, train.examples, train.targets, runtime)
        self.lengths = self.feed.longest
        self.step = Step(encoder, head, runtime, schedule.epsilon, schedule.adversarial)
        self.budget = GPU_BUDGET if runtime.on_gpu else CPU_BUDGET
        self.rank, self.size = world()
        if self.size > 1 and len(set(gather(fingerprint(self.feed.targets, schedule)))) > 1:
            raise ValueError("The processes were given different training data or settings. Give each the same.")
        # One buffer under all gradients: clearing, clipping and summing over processes are then one call each.
        parameters = [p for p in self.module.parameters() if p.requires_grad]
        self.flat = torch.zeros(sum(p.numel() for p in parameters), device=runtime.device)
        for parameter, part in zip(parameters, self.flat.split([p.numel() for p in parameters]), strict=True):
            parameter.grad = part.view_as(parameter)

    def gradients(self, queries: np.ndarray) -> torch.Tensor:
        mine = queries[self.rank :: self.size]

        def accumulate(budget: int) -> torch.Tensor:
            self.flat.zero_()
            tokens = int(self.feed.counts[queries].max() * self.lengths[queries].max())
            size = max(1, budget // tokens)
            losses = [self.step(self.feed.cut(mine[i : i + size], len(queries)))[0] for i in range(0, len(mine), size)]
            return sum(losses, self.flat.new_zeros(()))

        loss, self.budget = within_memory(accumulate, self.budget)
        if self.size > 1:
            torch.distributed.all_reduce(self.flat)
        self.flat.mul_((1 / self.flat.dot(self.flat).sqrt()).clamp(max=1))  # gradients are clipped at 1
        return loss * self.size

    def validation_loss(self) -> float:
        head, device, losses, done = self.network.head, self.runtime.device, [], 0
        for reading in read(self.network.encoder, self.valid.examples, head.depth, self.runtime, prepare=False):
            targets = self.valid.targets[done : (done := done + len(reading.side))]
            losses.append(
                head.loss(_joined([reading], device), torch.tensor(targets, dtype=torch.float32, device=device))
            )
        return gather(float(torch.cat(losses).mean()))[0]


def train(
    network: Network,
    training: Data,
    validation: Data,
    schedule: Schedule,
    runtime: Runtime,
    *,
    already_fitted: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
) -> tuple[Network, list[float]]:
    """The network as it was after the epoch with the lowest validation loss, and that loss after each epoch.

    ``network`` is not changed. If ``already_fitted``, it competes too, and its loss is listed first.
    """
    work: _HeadOnly | _Whole
    if schedule.epochs == 0 or network.encoder is None:
        schedule = Schedule(HEAD_PASSES, HEAD_RATE, HEAD_BATCH, schedule.seed)
        work = _HeadOnly(network, training, validation, runtime)
    else:
        work = _Whole(network, training, validation, runtime, schedule)
    module, store = work.module, None
    groups = [
        [p for p in module.parameters() if p.requires_grad and (p.ndim > 1) == decays] for decays in (True, False)
    ]
    optimiser = torch.optim.AdamW(groups[0], fused=True)
    optimiser.add_param_group({"params": groups[1], "weight_decay": 0.0})
    rng = np.random.default_rng(schedule.seed)
    plan = [batch for _ in range(schedule.epochs) for batch in plan_epoch(work.lengths, schedule.batch_size, rng)]
    state: dict[str, Any] = {"step": 0, "losses": [], "best": None}

    def validate(keep: bool) -> None:
        with torch.no_grad():
            module.eval()
            loss = work.validation_loss()
        if not np.isfinite(loss):
            raise FloatingPointError("Training diverged: the validation loss is not finite. Lower learning_rate=.")
        if keep and loss < min(state["losses"], default=np.inf):
            state["best"] = {name: tensor.to("cpu", copy=True) for name, tensor in module.state_dict().items()}
        state["losses"].append(loss)
        module.train()

    if checkpoint is not None and isinstance(work, _Whole):
        data = [
            value for d in (training, validation) for value in (digest(d.examples.flat()), d.examples.side, d.targets)
        ]
        store = Checkpoints(checkpoint, module, schedule, runtime.max_length, *data)
        if saved := store.read("training"):
            module.load_state_dict(saved.pop("weights"))
            optimiser.load_state_dict(saved.pop("optimiser"))
            state = saved
    if already_fitted and not state["losses"]:
        validate(keep=False)
    module.train()
    written, warm_up = time.monotonic(), max(1, len(plan) // 10)
    steps = pt.tqdm(range(state["step"], len(plan)), desc="training", disable=not runtime.verbose or world()[0] > 0)
    for step in steps:
        for group in optimiser.param_groups:
            group["lr"] = schedule.learning_rate * min(
                (step + 1) / warm_up, (len(plan) - step) / max(1, len(plan) - warm_up)
            )
        if isinstance(work, _HeadOnly):
            optimiser.zero_grad()
        # A seed for each step makes a resumed fit the same as an unbroken one.
        seed = hash((schedule.seed, step, work.rank if isinstance(work, _Whole) else 0)) % 2**32
        with seeded(seed, runtime.device), torch.enable_grad():
            loss = work.gradients(plan[step])
        optimiser.step()
        state["step"] = step + 1
        if runtime.verbose and step % 50 == 0:
            steps.set_postfix(loss=f"{float(loss):.4f}")
        if state["step"] % (len(plan) // schedule.epochs) == 0:
            validate(keep=True)
        if store and step % 10 == 0 and gather(time.monotonic() - written >= CHECKPOINT_SECONDS)[0]:
            store.write("training", {**state, "weights": module.state_dict(), "optimiser": optimiser.state_dict()})
            written = time.monotonic()
    if state["best"] is None:
        return network, state["losses"]
    module.zero_grad()
    module.cpu().eval().load_state_dict(state["best"])
    if work.network.encoder is not None:
        work.network.encoder.requires_grad_(False)
    return work.network, state["losses"]
