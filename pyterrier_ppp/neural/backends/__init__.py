"""The ways of running a backbone: on our tuned path, or as transformers does."""

from typing import Any

from .adapters import adapter_for
from .protocol import BackEnd
from .stock import MonoT5, Stock
from .unpadded import Unpadded


def choose_back_end(config: Any, classifies: bool, answers: list[int] | None) -> BackEnd:
    """``answers`` are the tokens for no and yes of a model that judges by generating one of them."""
    if answers is not None:
        return MonoT5(classifies, answers)
    adapter = adapter_for(config)
    return Stock(classifies) if adapter is None else Unpadded(classifies, adapter)
