"""Where a model runs, in what precision, and what happens when it does not fit."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from ..core.processes import local_rank

T = TypeVar("T")
R = TypeVar("R")
#: More Python threads than this would mostly wait for one another.
MAX_WORKERS = 4
#: The first CUDA compute capability with bf16.
_AMPERE = 8
_thread_count = threading.Lock()


def cpu_has(feature: str) -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get(feature))


def choose_device(name: str | torch.device | None) -> torch.device:
    """The device that a user named, or else a GPU if there is one."""
    best = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    # Apple's GPU has no way of adding up several processes' gradients.
    device = torch.device(name if name is not None else "cpu" if best == "mps" and local_rank() is not None else best)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device={name!r}, but torch finds no CUDA device. Leave device= out to use the CPU.")
    if device.type != "cuda" or device.index is not None:
        return device
    # Under a launcher, each process takes the GPU of its own number unless the program has chosen one.
    return torch.device("cuda", torch.cuda.current_device() or (local_rank() or 0) % torch.cuda.device_count())


@dataclass(frozen=True)
class Runtime:
    """The settings of one predictor's encoder work."""

    device: torch.device
    precision: str
    max_length: int
    verbose: bool | None = False

    @property
    def on_gpu(self) -> bool:
        return self.device.type != "cpu"

    @property
    def arithmetic(self) -> tuple[str, str, int]:
        """The settings that results depend on. They are the same in all the processes of one fit."""
        return self.device.type, self.precision, self.max_length

    def autocast(self, training: bool, allowed: bool = True) -> torch.autocast:
        """bf16 where the hardware has it. On a CPU, prediction has faster kernels of its own."""
        if self.device.type == "cuda":
            native = torch.cuda.get_device_capability(self.device)[0] >= _AMPERE
        else:
            native = training and not self.on_gpu and cpu_has("avx512_bf16")
        enabled = allowed and (self.precision == "bf16" or (self.precision != "fp32" and native))
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_enabled=False)


def to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Pinned memory lets the host prepare the next batch while the device works on this one."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@contextlib.contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch for the duration, and give the caller's random state back."""
    generators = [torch.default_generator]
    if device is not None and device.type == "cuda":
        torch.cuda.init()
        generators.append(torch.cuda.default_generators[device.index])
    with contextlib.ExitStack() as restore:
        for generator in generators:
            restore.callback(generator.set_state, generator.get_state())
            generator.manual_seed(seed)
        if device is not None and device.type == "mps":
            restore.callback(torch.mps.set_rng_state, torch.mps.get_rng_state())
            torch.mps.manual_seed(seed)
        yield


def side_by_side(work: Callable[[T], R], jobs: Sequence[T]) -> Iterator[R]:
    """``map`` on threads that split torch's cores among them. That beats sharing out each small operation."""
    with _thread_count:
        cores = torch.get_num_threads()
    workers = next(n for n in range(MAX_WORKERS, 0, -1) if cores % n == 0)
    if workers == 1 or len(jobs) < 2 * workers:
        yield from map(work, jobs)
        return

    def take_share() -> None:
        with _thread_count:
            torch.get_num_threads()  # torch sets a thread up on its first call, which would undo the next line
            torch.set_num_threads(cores // workers)
            # That also set the count with which new threads start. A call from another thread restores that count,
            # and leaves this thread's as it is.
            (other := threading.Thread(target=torch.set_num_threads, args=[cores])).start()
            other.join()

    with ThreadPoolExecutor(workers, initializer=take_share) as pool:
        yield from pool.map(work, jobs)


def within_memory(work: Callable[[int], T], budget: int) -> tuple[T, int]:
    """Run ``work`` with a budget that halves until the device has room. Also returns the budget that fitted."""
    while True:
        try:
            return work(budget), budget
        except RuntimeError as error:
            # Apple's GPU has no error class of its own for this.
            if budget <= 1 or not (isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)):
                raise
        budget //= 2
        torch.cuda.empty_cache()
