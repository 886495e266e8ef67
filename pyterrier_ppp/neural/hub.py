"""Finding a model on the Hugging Face Hub or in a folder. No code from either is ever run."""

import functools
import json
import os
from pathlib import Path
from typing import Any

import torch
import transformers

from .devices import seeded

ModelName = str | os.PathLike[str]

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PROMPT_ENCODER = "sentence-transformers/all-mpnet-base-v2"
BERT = "google-bert/bert-base-uncased"
MULTILINGUAL_CROSS_ENCODER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
MULTILINGUAL_SENTENCE_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
#: The pretrained head was learned on this commit of the default judge, so that commit is the one loaded.
PINNED = {CROSS_ENCODER: "233902d25c440f23af6f7d6e94d2946bac0bee0a"}


def require_folder(name: str) -> None:
    """Refuse a path that leads nowhere. The Hub would complain of it as a badly spelt repository."""
    is_path = name.startswith((".", "~")) or os.path.isabs(name) or "\\" in name or name.count("/") > 1
    if is_path and not Path(name).is_dir():
        raise FileNotFoundError(f"model={name!r}: there is no such folder.")


@functools.lru_cache(maxsize=16)
def commit_of(name: str, revision: str | None) -> str:
    """The commit of a model on the Hub. Its cache keeps each revision in a folder named for the commit."""
    require_folder(name)
    return Path(transformers.utils.cached_file(name, "config.json", revision=revision) or "").parent.name


def settings_file(name: str, revision: str | None, file: str) -> Any:
    """The contents of one of a model's JSON files, or None if it has no such file."""
    found = transformers.utils.cached_file(
        name,
        file,
        revision=revision,
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
    return found and json.loads(Path(found).read_bytes())


def load_weights(auto: Any, name: str, revision: str | None, dtype: Any = torch.float32, **options: Any) -> Any:
    """``auto.from_pretrained``. A layer that the checkpoint lacks gets the same random weights each time."""
    with seeded(0):
        # Without use_kernels=False, transformers downloads and runs kernels from the Hub when a GPU is used.
        return auto.from_pretrained(
            name, revision=revision, dtype=dtype, trust_remote_code=False, use_kernels=False, **options
        )
