"""Where a model runs, in what precision, and what happens when it does not fit."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import torch

from ..core.processes import accelerate_state

T = TypeVar("T")
R = TypeVar("R")
#: More Python threads than this would mostly wait for one another.
MAX_WORKERS = 4
_thread_count = threading.Lock()


def cpu_has(feature: str) -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get(feature))


@dataclass(frozen=True)
class Runtime:
    """The settings of one predictor's encoder work."""

    device: torch.device
    precision: str
    max_length: int
    verbose: bool = False

    @staticmethod
    def device_for(name: str | torch.device | None) -> torch.device:
        device = accelerate_state().device if name is None else torch.device(name)
        if device.type == "cuda" and not torch.cuda.is_available():
            raise ValueError(f"device={name!r}, but torch finds no CUDA device. Leave device= out to use the CPU.")
        return torch.device("cuda", device.index or 0) if device.type == "cuda" else device

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def autocast(self, training: bool) -> torch.autocast:
        """bf16 where the hardware has it. On a CPU, prediction has faster kernels of its own."""
        if self.on_gpu:
            native = torch.cuda.get_device_capability(self.device)[0] >= 8
        else:
            native = training and self.device.type == "cpu" and cpu_has("avx512_bf16")
        enabled = self.precision == "bf16" or (self.precision != "fp32" and native)
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_enabled=False)


@contextlib.contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch for the duration, and give the caller's random state back."""
    generators = [torch.default_generator]
    if device is not None and device.type == "cuda":
        torch.cuda.init()
        generators.append(torch.cuda.default_generators[device.index])
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(seed)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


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
            torch.get_num_threads()  # a thread's first call would undo the next line
            torch.set_num_threads(cores // workers)
            # That also set the count with which new threads start. Another thread can put it back and leave ours.
            (other := threading.Thread(target=torch.set_num_threads, args=[cores])).start()
            other.join()

    with ThreadPoolExecutor(workers, initializer=take_share) as pool:
        yield from pool.map(work, jobs)


def within_memory(work: Callable[[int], T], budget: int) -> tuple[T, int]:
    """Run ``work`` with a token budget that halves until the device has room. Also returns the budget that fitted."""
    while True:
        try:
            return work(budget), budget
        except torch.OutOfMemoryError:
            if budget <= 1:
                raise
        budget //= 2
        torch.cuda.empty_cache()
