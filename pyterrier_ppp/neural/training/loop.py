"""The one training loop."""

import time
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import nn

from ...core.processes import gather
from ...core.progress import progress
from ..devices import Runtime, seeded
from ..network import Examples, Network
from .checkpoints import Checkpoints
from .schedule import Schedule

#: A checkpoint is written this often. The processes compare their clocks only once in some steps.
CHECKPOINT_SECONDS, _STEPS_A_CLOCK_CHECK = 120.0, 10


@dataclass
class Data:
    examples: Examples
    targets: np.ndarray


@dataclass
class Trained:
    """A network as it was after its best epoch, and the validation loss after each epoch."""

    network: Network
    losses: list[float]
    #: False if the network that training started from competed too, and no epoch did better.
    improved: bool = True


class Work(Protocol):
    """What is being trained."""

    #: All that learns, on the device.
    module: nn.Module
    #: The length of each training query, by which batches are made.
    lengths: np.ndarray
    #: The name of the progress bar, and the number of this process.
    step_name: str
    rank: int

    def gradients(self, queries: np.ndarray) -> None:
        """Set the gradients for one batch, without waiting for the device."""

    def validation_loss(self) -> float: ...


def validation_loss(work: Work) -> float:
    with torch.no_grad():
        work.module.eval()
        loss = work.validation_loss()
    if not np.isfinite(loss):
        raise FloatingPointError("Training diverged: the validation loss is not finite. Lower learning_rate=.")
    return loss


def _optimiser(module: nn.Module) -> torch.optim.Optimizer:
    """AdamW, with weight decay on matrices only."""
    learning = [parameter for parameter in module.parameters() if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in learning if p.ndim > 1]},
        {"params": [p for p in learning if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, fused=True)


def optimise(work: Work, schedule: Schedule, runtime: Runtime, store: Checkpoints | None = None) -> list[float]:
    """Train, and leave the module on the CPU with the weights of its best epoch. Returns each epoch's loss."""
    module, optimiser, plan = work.module, _optimiser(work.module), schedule.plan(work.lengths)
    state: dict[str, Any] = {"step": 0, "losses": [], "best": None}
    if store and (saved := store.read("training")):
        module.load_state_dict(saved.pop("weights"))
        optimiser.load_state_dict(saved.pop("optimiser"))
        state = saved
    module.train()
    written, steps = time.monotonic(), range(state["step"], len(plan))
    for step in progress(steps, work.step_name, len(steps), runtime.verbose):
        for group in optimiser.param_groups:
            group["lr"] = schedule.rate(step, len(plan))
        # A seed for each step makes a resumed fit the same as an unbroken one.
        with seeded(hash((schedule.seed, step, work.rank)) % 2**32, runtime.device), torch.enable_grad():
            work.gradients(plan[step])
        optimiser.step()
        state["step"] = step + 1
        if state["step"] % (len(plan) // schedule.epochs) == 0:
            if (loss := validation_loss(work)) < min(state["losses"], default=np.inf):
                state["best"] = {name: tensor.to("cpu", copy=True) for name, tensor in module.state_dict().items()}
            state["losses"].append(loss)
            module.train()
        if store and step % _STEPS_A_CLOCK_CHECK == 0 and gather(time.monotonic() - written >= CHECKPOINT_SECONDS)[0]:
            store.write("training", {**state, "weights": module.state_dict(), "optimiser": optimiser.state_dict()})
            written = time.monotonic()
    module.zero_grad()
    module.cpu().eval().load_state_dict(state["best"])
    return state["losses"]
