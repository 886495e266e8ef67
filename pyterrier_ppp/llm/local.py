"""A Hugging Face language model in this process."""

import functools
import hashlib
import threading
import warnings
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from ..core.base import runtime
from ..neural.backends.kernels import PackedLinear, with_linear
from ..neural.devices import Runtime, cpu_has, seeded
from ..neural.tokens import PlainText
from ..storage.saving import Saveable
from .protocol import Cache, Reply, cached

_PLACE = "PPPUSERTEXT"
_lock = threading.RLock()


@functools.lru_cache(maxsize=16)
def _digest(files: tuple[tuple[Path, int], ...]) -> str:
    total = hashlib.sha256()
    for path, _ in files:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:40]


@functools.lru_cache(maxsize=16)
def _commit(name: str, revision: str | None) -> str:
    """The hub's cache keeps each revision in a folder named for its commit."""
    return Path(transformers.utils.cached_file(name, "config.json", revision=revision) or "").parent.name


class _Loaded:
    def __init__(self, name: str, revision: str, device: torch.device) -> None:
        source: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
        config = transformers.AutoConfig.from_pretrained(name, **source)
        self.seq2seq, self.device = config.is_encoder_decoder, device
        auto = transformers.AutoModelForSeq2SeqLM if self.seq2seq else transformers.AutoModelForCausalLM
        with seeded(0):
            model: Any = auto.from_pretrained(name, dtype=torch.float32 if device.type == "cpu" else "auto", **source)
        model.eval().requires_grad_(False)
        self.model: Any = (
            with_linear(model, PackedLinear) if device.type == "cpu" and cpu_has("avx2") else model.to(device)
        )
        self.tokenizer = tokenizer = transformers.AutoTokenizer.from_pretrained(name, **source)
        self.text = PlainText(tokenizer.backend_tokenizer.to_str())
        self.limit = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", 10**6))
        self.pad = tokenizer.pad_token_id if tokenizer.pad_token_id is not None else tokenizer.eos_token_id
        # The control tokens around a prompt are tokenised apart from it, so that it cannot forge any.
        if tokenizer.chat_template:
            chat = [{"role": "user", "content": _PLACE}]
            around = str(tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)).split(_PLACE)
            self.before, self.after = (tokenizer.encode(part, add_special_tokens=False) for part in around)
        else:
            wrapped, [bare] = tokenizer.encode("a"), self.text.ids(["a"])
            start = wrapped.index(bare[0])
            self.before, self.after = wrapped[:start], wrapped[start + len(bare) :]

    def inputs(self, prompts: list[str], new_tokens: int) -> dict[str, torch.Tensor]:
        room = self.limit - len(self.before) - len(self.after) - (0 if self.seq2seq else new_tokens)
        if room < 2:
            raise ValueError(f"max_new_tokens={new_tokens} leaves no room for a prompt in {self.limit} tokens.")
        ids = self.text.ids(prompts)
        if max(map(len, ids)) > room:
            warnings.warn(f"Prompts longer than the model's {room} tokens lost their middles.", stacklevel=1)
            ids = [row if len(row) <= room else row[: room // 2] + row[-(room // 2) :] for row in ids]
        rows = [torch.tensor(self.before + row + self.after or [self.pad]) for row in ids]
        pad = functools.partial(
            torch.nn.utils.rnn.pad_sequence, batch_first=True, padding_side="right" if self.seq2seq else "left"
        )
        tensors = {
            "input_ids": pad(rows, padding_value=self.pad),
            "attention_mask": pad([torch.ones_like(r) for r in rows]),
        }
        return {name: tensor.to(self.device) for name, tensor in tensors.items()}


_load = functools.lru_cache(maxsize=2)(_Loaded)


@dataclass(eq=False, repr=False)
class HuggingFaceLLM(Saveable):
    """A causal or sequence-to-sequence model, decoded greedily in batches, with its chat template if it has one.

    A saved predictor pins it: by commit on the hub, or by a digest of a local folder's files.
    """

    model: str
    _: KW_ONLY
    revision: str | None = None
    max_new_tokens: int = 48
    batch_size: int = 32
    device: str | None = runtime(None)
    cache: Cache = runtime(True)

    def __repr__(self) -> str:
        return f"HuggingFaceLLM({str(self.model)!r})"

    def pinned_revision(self) -> str:
        if not Path(self.model).is_dir():
            return _commit(self.model, self.revision)
        found = _digest(tuple((f, f.stat().st_mtime_ns) for f in sorted(Path(self.model).iterdir()) if f.is_file()))
        if self.revision not in (None, found):
            raise ValueError(f"The model in {self.model} has changed since it was pinned. Restore it, or build anew.")
        return found

    def _state(self) -> dict[str, Any]:
        # A saved folder does not get to say which file is written on the machine that loads it.
        return super()._state() | {"revision": self.pinned_revision(), "cache": bool(self.cache)}

    def _loaded(self) -> _Loaded:
        with _lock:
            return _load(str(self.model), self.pinned_revision(), Runtime.device_for(self.device))

    def _complete(self, prompts: list[str]) -> list[str]:
        loaded = self._loaded()
        inputs = loaded.inputs(prompts, self.max_new_tokens)
        output = loaded.model.generate(
            **inputs, max_new_tokens=self.max_new_tokens, do_sample=False, pad_token_id=loaded.pad
        )
        new = output if loaded.seq2seq else output[:, inputs["input_ids"].shape[1] :]
        return [text.strip() for text in loaded.tokenizer.batch_decode(new, skip_special_tokens=True)]

    def generate(self, prompts: list[str]) -> list[Reply]:
        identity = [str(self.model), self.pinned_revision(), self.max_new_tokens]
        return cached(self._complete, prompts, identity, self.cache, self.batch_size)

    def preference(self, prompts: list[str], first: str, second: str) -> np.ndarray:
        """The probability that each reply begins with ``first`` rather than ``second``."""
        loaded = self._loaded()
        words = [ids[0] for ids in loaded.text.ids([first, second])]
        if not loaded.seq2seq or words[0] == words[1]:
            raise ValueError(
                f"{self!r} must be a sequence-to-sequence model in which {first!r} and {second!r} begin apart."
            )
        order, values = np.argsort([len(prompt) for prompt in prompts]), np.empty(len(prompts))
        for start in range(0, len(prompts), size := self.batch_size if loaded.device.type == "cuda" else 4):
            index = order[start : start + size]
            opening = torch.full((len(index), 1), loaded.model.config.decoder_start_token_id, device=loaded.device)
            logits = loaded.model(**loaded.inputs([prompts[i] for i in index], 1), decoder_input_ids=opening).logits
            values[index] = logits[:, 0, words].float().softmax(1)[:, 0].cpu().numpy()
        return values
