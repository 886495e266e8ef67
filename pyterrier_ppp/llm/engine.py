"""A loaded language model, and the two things that it does: generate, and read a prompt up to its first token."""

import copy
import functools
import inspect
import os
import threading
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn import functional

from ..core.conversations import Messages
from ..neural import hub
from ..neural.backends.kernels import linear_for, with_linear
from .chat import Chat
from .protocol import Reply

#: The input limit of a model that states none.
_NO_LIMIT = 10**6
#: The generation settings of a checkpoint that name its control tokens.
_TOKEN_SETTINGS = ("bos_token_id", "eos_token_id", "decoder_start_token_id", "forced_bos_token_id")
#: These models know a token's place by its position id alone, so padding may stand after a shared beginning.
_SHARES_BEGINNINGS = ("llama", "mistral", "qwen2", "qwen3")
#: A shorter beginning is not worth a pass of its own.
_MIN_SHARED = 16
#: The layers whose last-token states are averaged, in eighths of the depth.
_EIGHTHS = (4, 5, 6, 7, 8)
#: The columns that follow the state in what ``Engine.signals`` gives.
FIRST_TOKEN = ("log probability", "entropy", "lead", "id")


class _Chosen(transformers.LogitsProcessor):
    """Notes the log-probability of each step's greedy choice, without keeping the whole distribution."""

    def __init__(self) -> None:
        self.steps: list[torch.Tensor] = []

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        self.steps.append(scores.amax(1) - scores.logsumexp(1))
        return scores


class Engine:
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
        self.chat = Chat(tokenizer)
        self.limit = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", _NO_LIMIT))
        self.pad = tokenizer.pad_token_id if tokenizer.pad_token_id is not None else tokenizer.eos_token_id
        self.shares = config.model_type in _SHARES_BEGINNINGS and not getattr(config, "sliding_window", None)
        # transformers 5 renames this argument.
        self._cache_argument = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
        #: The last beginning that a batch shared, with its keys and values.
        self._beginning: tuple[Any, Any] = ([], None)
        self._last_row: list[int] = []
        #: transformers collects hidden states through hooks on the model, so one thread runs it at a time.
        self._lock = threading.Lock()

    def _shared(self, rows: list[list[int]]) -> tuple[int, Any]:
        """The length of a beginning that the rows share, such as a system prompt, and its keys and values."""
        # A prompt on its own is compared with the one before it.
        compared, self._last_row = rows if len(rows) > 1 else [*rows, self._last_row], rows[-1]
        tokens: Any = os.path.commonprefix([row[:-1] for row in compared]) if self.shares else []
        known = len(os.path.commonprefix([self._beginning[0], *(row[:-1] for row in rows)]))
        if len(tokens) >= known + _MIN_SHARED:
            ids, known = torch.tensor([tokens], device=self.device), len(tokens)
            cache = transformers.DynamicCache()
            self.model(ids, use_cache=True, logits_to_keep=1, **{self._cache_argument: cache})
            self._beginning = list(tokens), cache
        if known < _MIN_SHARED:
            return 0, None
        cache = copy.deepcopy(self._beginning[1])
        if extra := len(self._beginning[0]) - known:
            cache.crop(-extra)
        cache.batch_repeat_interleave(len(rows))
        return known, cache

    def _inputs(self, conversations: list[Messages], new_tokens: int) -> tuple[dict[str, Any], int]:
        """A padded batch, and the number of its first tokens that have been read already."""
        limit = self.limit - (0 if self.seq2seq else new_tokens)
        rows = [self.chat.ids(messages, limit) or [self.pad] for messages in conversations]
        (shared, cache), width = self._shared(rows), max(map(len, rows))
        ids, mask = np.full((len(rows), width), self.pad), np.zeros((len(rows), width), np.int64)
        for i, row in enumerate(rows):
            places = np.arange(len(row))
            # A decoder's rows must end together, so its padding stands in front, after any shared beginning.
            places[shared:] += 0 if self.seq2seq else width - len(row)
            ids[i, places], mask[i, places] = row, 1
        inputs = {
            "input_ids": torch.tensor(ids, device=self.device),
            "attention_mask": torch.tensor(mask, device=self.device),
        }
        return inputs | ({self._cache_argument: cache} if shared else {}), shared

    def _reply(self, ids: list[int], logprobs: list[float]) -> Reply:
        """The reply in one row of generated tokens."""
        end = next((i for i, token in enumerate(ids) if token in self.ends), None)
        # The marks around reasoning may be control tokens, so those are dropped only after the reasoning is.
        output = "<think>" * self.chat.reasons + str(self.tokenizer.decode(ids[:end]))
        tokens = [
            (str(self.tokenizer.decode([token])), value) for token, value in zip(ids[:end], logprobs, strict=False)
        ]
        reply = Reply.of(output, "cut off" if end is None else "whole", tokens)
        control = (token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special)
        text = functools.reduce(lambda text, mark: text.replace(mark, ""), control, reply.text).strip()
        return Reply(text, reply.state, logprobs=reply.logprobs)

    def complete(self, conversations: list[Messages], new_tokens: int) -> list[Reply]:
        with self._lock:
            (inputs, _), chosen = self._inputs(conversations, new_tokens), _Chosen()
            output = self.model.generate(
                **inputs,
                max_new_tokens=new_tokens,
                pad_token_id=self.pad,
                logits_processor=transformers.LogitsProcessorList([chosen]),
            )
        # A decoder's output begins with the prompt, and that of a sequence-to-sequence model with its start token.
        generated = output[:, 1 if self.seq2seq else inputs["input_ids"].shape[1] :].tolist()
        return list(map(self._reply, generated, torch.stack(chosen.steps, 1).tolist()))

    def first_step(self, conversations: list[Messages], **options: Any) -> Any:
        """The model's output for the first token of each reply."""
        with self._lock, torch.no_grad():
            inputs, shared = self._inputs(conversations, 1)
            if self.seq2seq:
                start = self.model.config.decoder_start_token_id
                inputs["decoder_input_ids"] = torch.full((len(conversations), 1), start, device=self.device)
            else:
                places = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
                inputs |= {"input_ids": inputs["input_ids"][:, shared:], "position_ids": places[:, shared:]}
                inputs["logits_to_keep"] = 1
            return self.model(**inputs, **options)

    def signals(self, conversations: list[Messages]) -> np.ndarray:
        """For each: the upper layers' mean state just before the reply, and then the columns ``FIRST_TOKEN``."""
        output = self.first_step(conversations, output_hidden_states=True)
        layers = output.decoder_hidden_states if self.seq2seq else output.hidden_states
        states = torch.stack([layers[-(-(len(layers) - 1) * eighths // 8)][:, -1].float() for eighths in _EIGHTHS])
        logprobs = output.logits[:, -1].float().log_softmax(1)
        best, ids = logprobs.topk(2)
        first = [best[:, 0], torch.special.entr(logprobs.exp()).sum(1), best[:, 0] - best[:, 1], ids[:, 0]]
        return torch.column_stack([functional.layer_norm(states, states.shape[-1:]).mean(0), *first]).cpu().numpy()
