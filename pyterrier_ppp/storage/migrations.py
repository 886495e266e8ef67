"""From each released format to the next. A step changes one saved object's state in place, before it is built."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _from_1(cls: type, state: dict[str, Any]) -> None:
    """Version 1 had one rule, whatever the measure, and a head without kernels or a calibration line."""
    if "NNQPP" in (base.__name__ for base in cls.__mro__):  # users' subclasses too
        state["rule"] = "gain"
    if cls.__name__ == "EvidenceHead":
        state["sizes"] |= {"rule": "gain", "landmarks": 0}
        state["weights"]["line"] = np.array([1, 0], np.float32)


STEPS: list[Callable[[type, dict[str, Any]], None]] = [_from_1]
