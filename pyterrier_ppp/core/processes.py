"""Sharing work among the processes that ``torchrun`` or ``accelerate launch`` starts. Each runs the same program."""

import atexit
import functools
import os
from collections.abc import Callable
from typing import Any, ParamSpec

P = ParamSpec("P")


def world() -> tuple[int, int]:
    """This process's rank, and the number of processes. Alone, it imports no torch."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "LOCAL_RANK" not in os.environ:
        return 0, 1
    state = accelerate_state()
    return state.process_index, state.num_processes


@functools.cache
def accelerate_state() -> Any:
    """Accelerate's choice of device and process group."""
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
    """Only the first process runs the function. The others wait for it, and share its failure."""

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
