"""What a long fit keeps on disk, so that it can resume after being killed."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...core.processes import gather, once


def fingerprint(*values: Any) -> str:
    total = hashlib.sha256()
    for value in values:
        total.update(np.ascontiguousarray(value).data if isinstance(value, np.ndarray) else ascii(value).encode())
    return total.hexdigest()[:24]


class Checkpoints:
    """Files named by a fingerprint of the data, the weights and the settings, so no other fit can pick them up."""

    def __init__(self, folder: str | os.PathLike[str], module: torch.nn.Module, *identity: Any) -> None:
        weights = [tensor.detach().cpu().numpy() for tensor in module.state_dict().values()]
        self.stem = Path(folder).expanduser() / fingerprint(*weights, *identity)

    def _path(self, name: str) -> Path:
        return self.stem.with_name(f"{self.stem.name}-{name}.pt")

    def read(self, name: str) -> Any:
        """What was written, or None. Unless every process can see the file, none uses it, so that they stay in step."""
        path = self._path(name)
        return torch.load(path, map_location="cpu", weights_only=True) if all(gather(path.exists())) else None

    @once
    def write(self, name: str, value: Any) -> None:
        path = self._path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with (draft := path.with_suffix(".partial")).open("wb") as file:
            torch.save(value, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)

    def remember(self, name: str, compute: Callable[[], Any]) -> Any:
        if (value := self.read(name)) is None:
            self.write(name, value := compute())
        return value
