"""Sharing a fit among the processes that ``torchrun`` or ``accelerate launch`` starts. Each runs the same program.

Processes wait for one another only inside ``together``, which ``fit`` enters. Any other call can be made by one alone.
"""

import atexit
import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ParamSpec

P = ParamSpec("P")
_together = ContextVar("together", default=False)


def local_rank() -> int | None:
    """This process's number on its machine, or None if no launcher started it as one of several."""
    launched = int(os.environ.get("WORLD_SIZE", "1")) > 1 and "LOCAL_RANK" in os.environ
    return int(os.environ["LOCAL_RANK"]) if launched else None


def is_first() -> bool:
    return not local_rank()


@contextlib.contextmanager
def together() -> Iterator[None]:
    """A stretch of the program that every process runs."""
    token = _together.set(True)
    try:
        yield
    finally:
        _together.reset(token)


def world() -> tuple[int, int]:
    """This process's rank among those that share the present work, and their number."""
    if not _together.get() or local_rank() is None:
        return 0, 1
    state = _process_group()
    return state.process_index, state.num_processes


@functools.cache
def _process_group() -> Any:
    import torch
    from accelerate import PartialState

    state = PartialState(cpu=not torch.cuda.is_available())
    if state.backend == "gloo":  # its threads can abort the process if they outlive the interpreter
        atexit.register(state.destroy_process_group)
    return state


def gather(value: Any) -> list[Any]:
    """Every process's value, by rank."""
    if world()[1] == 1:
        return [value]
    from accelerate.utils import gather_object

    return gather_object([value])


def once(function: Callable[P, None]) -> Callable[P, None]:
    """Only the first process runs the function. The others wait for it, and raise its error if it fails."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> None:
        failure = None
        if world()[0] == 0:
            try:
                function(*args, **kwargs)
            except Exception as error:
                failure = error
        if failure := gather(failure)[0]:
            raise failure

    return wrapper
