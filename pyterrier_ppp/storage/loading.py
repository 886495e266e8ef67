"""Opening a saved predictor."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from .manifest import read_manifest, verify
from .migrations import Arrays, Node, migrate
from .tree import Reader

#: A model has no weight matrix with this many rows and columns that is all zeros.
_LARGE_SIDE = 16


def _looks_damaged(array: np.ndarray) -> bool:
    """For formats without digests: whether weights hold what no training gives."""
    if array.dtype != np.float32:
        return False
    is_large_matrix = array.ndim == 2 and min(array.shape) >= _LARGE_SIDE
    return not np.isfinite(array).all() or (is_large_matrix and not array.any())


def _read(folder: Path, manifest: dict[str, Any]) -> tuple[Node, Arrays]:
    verify(folder, manifest)
    arrays_file, state_file = (folder / name for name in sorted(manifest["files"]))
    try:
        arrays = safetensors.numpy.load_file(arrays_file)
    except SafetensorError as error:
        raise ValueError(f"{arrays_file} is damaged ({error}). Restore the folder from a copy.") from None
    if "sha256" not in manifest and any(map(_looks_damaged, arrays.values())):
        raise ValueError(f"{arrays_file} is damaged: it has impossible weights. Restore the folder from a copy.")
    try:
        tree = json.loads(state_file.read_bytes())
    except ValueError as error:
        raise ValueError(f"{state_file} is damaged ({error}). Restore the folder from a copy.") from None
    migrate(tree, arrays, manifest["format_version"])
    return tree, arrays


def _read_latest(folder: Path) -> tuple[Node, Arrays]:
    """Another process may replace the predictor meanwhile, and delete the files that the first manifest named."""
    manifest = read_manifest(folder)
    while True:
        try:
            return _read(folder, manifest)
        except FileNotFoundError:
            if (latest := read_manifest(folder)) == manifest:
                raise
            manifest = latest


def load(path: str | os.PathLike[str], **arguments: Any) -> Any:
    """Open a saved predictor, of this release or an earlier one. No code from the folder is run.

    Args:
        path: The folder that ``save`` wrote.
        **arguments: Those that may change after fitting, such as ``device``, ``precision``, ``column`` and ``text``,
            and those that are never saved: an index, a remote LLM, another library's transformer.

    Returns:
        The predictor, or other stage, as it was saved.

    Example:
        >>> ppp.NQC(depth=50).save("my-qpp")
        >>> ppp.load("my-qpp", column="qnqc")
        NQC(column='qnqc', depth=50)
    """
    folder = Path(path).expanduser()
    tree, arrays = _read_latest(folder)
    reader = Reader(arrays, arguments)
    try:
        loaded = reader.decode(tree, "predictor")
    except ValueError as error:
        raise ValueError(f"Cannot load {folder}. {error}") from error
    if unused := sorted(set(arguments) - reader.used - {"device"}):
        raise TypeError(f"The predictor in {folder} has no argument {unused[0]}= that can be set on loading.")
    return loaded
