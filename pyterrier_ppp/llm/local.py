"""A Hugging Face language model in this process."""

import functools
import hashlib
import threading
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from more_itertools import sliced

from ..core.arguments import runtime
from ..core.saveable import Saveable
from ..neural import hub
from ..neural.backends.kernels import linear_for, with_linear
from ..neural.devices import choose_device, within_memory
from ..neural.tokens import PlainText
from .cache import Cache, cached
from .protocol import Reply

#: Stands for the user's text while a chat template is filled in.
_PLACE = "PPPUSERTEXT"
#: The input limit of a model that states none.
_NO_LIMIT = 10**6
#: On a CPU, a forward pass without generation is fastest in batches this small.
_CPU_BATCH = 4
#: The generation settings of a checkpoint that name its control tokens, and those that would bend greedy decoding.
_TOKEN_SETTINGS = ("bos_token_id", "eos_token_id", "decoder_start_token_id", "forced_bos_token_id")
_BENDING_SETTINGS = ("repetition_penalty", "no_repeat_ngram_size", "num_beams", "min_length", "min_new_tokens")
_lock = threading.RLock()


@functools.lru_cache(maxsize=16)
def _digest(files: tuple[tuple[Path, int], ...]) -> str:
    total = hashlib.sha256()
    for path, _ in files:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:40]  # as long as a commit


@functools.lru_cache(maxsize=16)
def _bends_decoding(name: str, revision: str) -> bool:
    settings = hub.settings_file(name, revision, "generation_config.json") or {}
    return any(settings.get(key) not in (None, 0, 1) for key in _BENDING_SETTINGS)


class _Loaded:
    def __init__(self, name: str, revision: str, device: torch.device) -> None:
        source: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
        config = transformers.AutoConfig.from_pretrained(name, **source)
        self.seq2seq, self.device = config.is_encoder_decoder, device
        auto = transformers.AutoModelForSeq2SeqLM if self.seq2seq else transformers.AutoModelForCausalLM
        model = hub.load_weights(auto, name, revision, torch.float32 if device.type == "cpu" else "auto")
        model.eval().requires_grad_(False)
        control: dict[str, Any] = {key: getattr(model.generation_config, key, None) for key in _TOKEN_SETTINGS}
        model.generation_config = transformers.GenerationConfig(**control, do_sample=False)
        fast = linear_for(config.get_text_config().hidden_size, "fp32", tolerates_int8=False)
        self.model: Any = with_linear(model, fast) if device.type == "cpu" else model.to(device)
        self.ends = set(np.atleast_1d(control["eos_token_id"]).tolist())
        self.tokenizer = tokenizer = transformers.AutoTokenizer.from_pretrained(name, **source)
        self.text = PlainText(tokenizer.backend_tokenizer.to_str())
        self.limit = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", _NO_LIMIT))
        self.pad = tokenizer.pad_token_id if tokenizer.pad_token_id is not None else tokenizer.eos_token_id
        #: Whether the chat template has opened a reasoning block, so that the output begins inside it.
        self.reasons = False
        # The control tokens around a prompt are tokenised apart from it, so that it cannot forge any.
        if tokenizer.chat_template:
            chat = [{"role": "user", "content": _PLACE}]
            around = str(tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)).split(_PLACE)
            self.before, self.after = (tokenizer.encode(part, add_special_tokens=False) for part in around)
            self.reasons = around[1].rstrip().endswith("<think>")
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

    def reply(self, ids: list[int]) -> Reply:
        """The reply in one row of generated tokens."""
        end = next((i for i, token in enumerate(ids) if token in self.ends), None)
        # The marks around reasoning may be control tokens, so those are dropped only after the reasoning is.
        output = "<think>" * self.reasons + str(self.tokenizer.decode(ids[:end]))
        reply = Reply.of(output, "cut off" if end is None else "whole")
        control = (token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special)
        return Reply(
            functools.reduce(lambda text, mark: text.replace(mark, ""), control, reply.text).strip(), reply.state
        )


_load = functools.lru_cache(maxsize=2)(_Loaded)


@dataclass(eq=False, repr=False)
class HuggingFaceLLM(Saveable):
    """A causal or sequence-to-sequence model, decoded greedily in batches, with its chat template if it has one.

    A saved predictor pins it: by commit on the hub, or by a digest of a local folder's files.

    Args:
        model: A name on the Hugging Face Hub, or a folder.
        revision: The commit or branch to load.
        max_new_tokens: The longest reply. A reasoning model needs room for its reasoning too.
        batch_size: The prompts that are answered at once. It is halved while the device runs out of memory.
        device: A torch device. By default it is a GPU if there is one.
        cache: True keeps replies in the user's cache folder, a path keeps them in that file, and False keeps none.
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
        """Identify the model's weights.

        Returns:
            Its commit on the Hub, or a digest of its folder.
        """
        if not Path(self.model).is_dir():
            return hub.commit_of(str(self.model), self.revision)
        found = _digest(tuple((f, f.stat().st_mtime_ns) for f in sorted(Path(self.model).iterdir()) if f.is_file()))
        if self.revision not in (None, found):
            raise ValueError(f"The model in {self.model} has changed since it was pinned. Restore it, or build anew.")
        return found

    def _state(self) -> dict[str, Any]:
        # A saved folder does not get to say which file is written on the machine that loads it.
        return super()._state() | {"revision": self.pinned_revision(), "cache": bool(self.cache)}

    def _loaded(self) -> _Loaded:
        with _lock:
            return _load(str(self.model), self.pinned_revision(), choose_device(self.device))

    @staticmethod
    def _in_batches(work: Callable[[list[str]], list[Any]], prompts: list[str], size: int) -> list[Any]:
        return within_memory(lambda fits: [x for batch in sliced(prompts, fits) for x in work(batch)], size)[0]

    def _complete(self, prompts: list[str]) -> list[Reply]:
        loaded = self._loaded()
        inputs = loaded.inputs(prompts, self.max_new_tokens)
        output = loaded.model.generate(**inputs, max_new_tokens=self.max_new_tokens, pad_token_id=loaded.pad)
        # A decoder's output begins with the prompt, and that of a sequence-to-sequence model with its start token.
        return [
            loaded.reply(ids) for ids in output[:, 1 if loaded.seq2seq else inputs["input_ids"].shape[1] :].tolist()
        ]

    def generate(self, prompts: list[str]) -> list[Reply]:
        """Answer prompts, running the model only for those that the cache lacks.

        Args:
            prompts: Plain texts. One that is too long loses its middle, with a warning.

        Returns:
            For each prompt, a reply with ``text`` and ``state``.
        """
        name, revision = str(self.model), self.pinned_revision()
        # Releases up to 0.2.0 let such a checkpoint's settings change its replies, so their cached ones are no use.
        identity = [name, revision, self.max_new_tokens, *["greedy"] * _bends_decoding(name, revision)]
        return cached(
            lambda batch: self._in_batches(self._complete, batch, len(batch)),
            prompts,
            identity,
            self.cache,
            token_limit=self.max_new_tokens,
            batch_size=self.batch_size,
        )

    def preference(self, prompts: list[str], first: str, second: str) -> np.ndarray:
        """Ask the model to choose between two words.

        Args:
            prompts: Plain texts.
            first: One word.
            second: The other.

        Returns:
            For each prompt, the probability that the reply begins with ``first`` rather than ``second``.
        """
        loaded = self._loaded()
        words = [ids[0] for ids in loaded.text.ids([first, second])]
        if words[0] == words[1]:
            raise ValueError(f"In {self!r}, the words {first!r} and {second!r} begin with the same token.")

        def prefer(batch: list[str]) -> list[float]:
            inputs: dict[str, Any] = loaded.inputs(batch, 1)
            if loaded.seq2seq:
                start = loaded.model.config.decoder_start_token_id
                inputs["decoder_input_ids"] = torch.full((len(batch), 1), start, device=loaded.device)
            else:  # its rows are padded on the left
                inputs |= {"position_ids": (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0), "logits_to_keep": 1}
            logits = loaded.model(**inputs).logits[:, -1].float()
            return (logits[:, words[0]] - logits[:, words[1]]).sigmoid().tolist()

        order, values = np.argsort([len(prompt) for prompt in prompts]), np.empty(len(prompts))
        size = _CPU_BATCH if loaded.device.type == "cpu" else self.batch_size
        values[order] = self._in_batches(prefer, [prompts[i] for i in order], size)
        return values
