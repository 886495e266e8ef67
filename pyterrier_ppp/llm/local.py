"""A Hugging Face language model in this process."""

import functools
import hashlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from more_itertools import sliced

from ..core.arguments import runtime
from ..core.conversations import Messages, Prompt, as_messages
from ..core.jobs import once_each
from ..core.saveable import Saveable
from ..neural import hub
from ..neural.devices import choose_device, within_memory
from .cache import Cache, cached
from .engine import Engine
from .protocol import Reply, cache_form

#: On a CPU, a forward pass without generation is fastest in batches this small.
_CPU_BATCH = 8
#: The generation settings of a checkpoint that would bend greedy decoding.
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


_load = functools.lru_cache(maxsize=2)(Engine)


@dataclass(eq=False, repr=False)
class HuggingFaceLLM(Saveable):
    """A causal or sequence-to-sequence model, decoded greedily in batches, with its chat template if it has one.

    A saved predictor pins it: by commit on the hub, or by a digest of a local folder's files.

    Args:
        model: A name on the Hugging Face Hub, or a folder.
        revision: The commit or branch to load.
        system: The system prompt, for prompts that bring none of their own.
        max_new_tokens: The longest reply. A reasoning model needs room for its reasoning too.
        batch_size: The prompts that are answered at once. It is halved while the device runs out of memory.
        device: A torch device. By default it is a GPU if there is one.
        cache: True keeps replies in the user's cache folder, a path keeps them in that file, and False keeps none.
    """

    model: str
    _: KW_ONLY
    revision: str | None = None
    system: str | None = None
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

    def _contents(self) -> str | None:
        return "the system prompt of its LLM" if self.system else None

    def _engine(self) -> Engine:
        with _lock:
            return _load(str(self.model), self.pinned_revision(), choose_device(self.device))

    @staticmethod
    def _in_batches(work: Callable[[list[Any]], Any], prompts: list[Any], size: int) -> list[Any]:
        return within_memory(lambda fits: [x for batch in sliced(prompts, fits) for x in work(batch)], size)[0]

    def _complete(self, prompts: list[Prompt]) -> list[Reply]:
        return self._engine().complete(list(map(as_messages, prompts)), self.max_new_tokens)

    def _read(self, what: Any, work: Callable[[list[Messages]], Any], prompts: Sequence[Prompt]) -> np.ndarray:
        """One forward pass for each prompt, in batches of like length. ``what`` tells one ``work`` from another."""
        engine = self._engine()

        def compute(chats: list[Messages]) -> list[Any]:
            order = np.argsort([len(str(chat)) for chat in chats], kind="stable")
            size = min(_CPU_BATCH, self.batch_size) if engine.device.type == "cpu" else self.batch_size
            values = self._in_batches(work, [chats[i] for i in order], size)
            return [values[i] for i in np.argsort(order)]

        return np.array(once_each(engine, what, [as_messages(prompt, self.system) for prompt in prompts], compute))

    def _signals(self, prompts: Sequence[Prompt]) -> np.ndarray:
        return self._read("signals", self._engine().signals, prompts)

    def generate(self, prompts: Sequence[Prompt], return_logprobs: bool = False) -> list[Reply]:
        """Answer prompts, running the model only for those that the cache lacks.

        Args:
            prompts: Plain texts, or lists of chat messages. One that is too long loses its middle, with a warning.
            return_logprobs: Whether to answer again where the cache has a reply without its log-probabilities.

        Returns:
            For each prompt, a reply with ``text``, ``state`` and ``logprobs``.
        """
        name, revision = str(self.model), self.pinned_revision()
        # Releases up to 0.2.0 let such a checkpoint's settings change its replies, so their cached ones are no use.
        identity = [name, revision, self.max_new_tokens, *["greedy"] * _bends_decoding(name, revision)]
        return cached(
            lambda batch: self._in_batches(self._complete, batch, len(batch)),
            [cache_form(prompt, self.system) for prompt in prompts],
            identity,
            self.cache,
            token_limit=self.max_new_tokens,
            batch_size=self.batch_size,
            needs_logprobs=return_logprobs,
        )

    def preference(self, prompts: Sequence[Prompt], first: str, second: str) -> np.ndarray:
        """Ask the model to choose between two words.

        Args:
            prompts: Plain texts, or lists of chat messages.
            first: One word.
            second: The other.

        Returns:
            For each prompt, the probability that the reply begins with ``first`` rather than ``second``.
        """
        engine = self._engine()
        words = [ids[0] for ids in engine.chat.text.ids([first, second])]
        if words[0] == words[1]:
            raise ValueError(f"In {self!r}, the words {first!r} and {second!r} begin with the same token.")

        def prefer(batch: list[Messages]) -> list[float]:
            logits = engine.first_step(batch).logits[:, -1].float()
            return (logits[:, words[0]] - logits[:, words[1]]).sigmoid().tolist()

        return self._read((first, second), prefer, prompts)
