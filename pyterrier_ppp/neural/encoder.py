"""Any Hugging Face encoder with its tokeniser: loading, saving, and one forward pass."""

import collections
import copy
import functools
import itertools
import json
import os
import threading
from pathlib import Path
from typing import Any, Literal, Self

import torch
import transformers
from torch import nn

from ..storage.saving import Saveable
from .backends import unpadded as bert
from .backends.kernels import FastLinear, Int7Linear, Int8Linear, PackedLinear, bert_layers, with_linear
from .devices import Runtime, cpu_has, seeded
from .tokens import Batch, Layout

#: What an encoder gives for a row: its first vector; its mean vector; the mean over the tokens and over the layers at
#: a half, three quarters and all of its depth; its first vector and a relevance logit; or those two with
#: three inner vectors between them (see ``Encoder._probe``).
Kind = Literal["first", "mean", "layers", "judge", "probe"]
_JUDGES = ("judge", "probe")
#: Narrower models gain nothing from special kernels.
_MIN_FAST_WIDTH = 128
#: MiniLM's. In int8, bert-base strays too far from full precision for that to be its default.
_MAX_INT8_WIDTH = 384
_lock = threading.RLock()


def _model_class(config: Any, kind: Kind) -> Any:
    if kind in _JUDGES:
        return transformers.AutoModelForSequenceClassification
    return transformers.AutoModelForTextEncoding if config.model_type in ("t5", "mt5") else transformers.AutoModel


class Encoder(nn.Module, Saveable):
    """Once built or trained, an encoder stays on the CPU and never changes, so predictors and threads can share it."""

    def __init__(self, model: Any, tokenizer: str, kind: Kind, limit: int, trained_judge: bool) -> None:
        super().__init__()
        self.model, self.tokenizer, self.kind, self.limit, self.trained_judge = (
            model,
            tokenizer,
            kind,
            limit,
            trained_judge,
        )
        self.layout = Layout(tokenizer)
        self.width: int = model.config.hidden_size
        self.outputs = self.width * (4 if kind == "probe" else 1) + (kind in _JUDGES)
        self.unpadded = bert.supports(model.config) and kind != "layers"
        self._prepared: dict[tuple[torch.device, str], Encoder] = {}
        self.eval().requires_grad_(False)

    def _twin(self, model: Any) -> Self:
        twin = copy.copy(self)
        twin._modules, twin._prepared = {"model": model}, {}
        return twin

    def trainable(self, upper_half: bool = False) -> Self:
        """A copy that learns. With ``upper_half``, what comes before its middle layer stays as it is."""
        twin = self._twin(copy.deepcopy(self.model)).requires_grad_(True)
        depth = getattr(self.model.config, "num_hidden_layers", None)
        stacks = [module for module in twin.modules() if isinstance(module, nn.ModuleList) and len(module) == depth]
        if upper_half and stacks:
            middle = next(stacks[0][len(stacks[0]) // 2].parameters())
            for parameter in itertools.takewhile(lambda p: p is not middle, twin.parameters()):
                parameter.requires_grad_(False)
        return twin

    def prepared(self, runtime: Runtime) -> "Encoder":
        """This encoder on the device, or with the fastest CPU kernels that the precision allows."""
        with _lock:
            key = (runtime.device, runtime.precision)
            if key not in self._prepared:
                self._prepared[key] = self._twin(self._prepared_model(runtime))
            return self._prepared[key]

    def _prepared_model(self, runtime: Runtime) -> Any:
        if runtime.precision == "int8" and not (self.unpadded and runtime.device.type == "cpu"):
            raise ValueError("precision='int8' is for BERT models on a CPU. Use 'auto', 'bf16' or 'fp32'.")
        if runtime.device.type != "cpu":
            return copy.deepcopy(self.model).to(runtime.device)
        fast = self.width >= _MIN_FAST_WIDTH and runtime.precision != "bf16" and cpu_has("avx2")
        if not self.unpadded or not (fast or runtime.precision == "int8"):
            return with_linear(self.model, PackedLinear if fast else None)
        kernel: type[FastLinear] = Int7Linear if cpu_has("avx2") and not cpu_has("avx512_vnni") else Int8Linear
        if runtime.precision == "fp32" or (runtime.precision == "auto" and self.width > _MAX_INT8_WIDTH):
            kernel = PackedLinear
        model = with_linear(self.model, None)
        model.base_model.encoder.layer = bert_layers(model.base_model.encoder.layer, kernel, model.config.hidden_act)
        return model

    def padding(self, longest: int, runtime: Runtime) -> int | None:
        """The width to pad to. A GPU gets few distinct widths; a BERT on a CPU gets no padding."""
        if runtime.on_gpu:
            return min(-(-longest // 16) * 16, self.limit)
        return None if self.unpadded else longest

    def embed(self, batch: Batch) -> torch.Tensor:
        return self.model.get_input_embeddings()(batch.ids)

    def forward(self, batch: Batch, embedded: torch.Tensor) -> torch.Tensor:
        """One vector a row. A judge's has its relevance logit as one more element."""
        hidden, logits = (self._run_bert if self.unpadded else self._run_any)(batch, embedded)
        if self.kind in ("mean", "layers") and batch.mask is not None:
            weights = batch.mask[..., None]
            return (hidden.float().unflatten(0, batch.blocks[0]) * weights).sum(1) / weights.sum(1)
        if self.kind == "mean":
            return torch.cat([block.mean(1) for block in batch.split(hidden.float())])
        if logits is None:
            return hidden.float()
        return torch.cat([hidden, logits[:, -1:] - logits[:, :-1].sum(1, keepdim=True)], 1).float()

    def _run_bert(self, batch: Batch, embedded: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        base = self.model.base_model
        states = bert.hidden_states(base, embedded, batch, first_only=self.kind != "mean")
        *inner, hidden = collections.deque(states, maxlen=None if self.kind == "probe" else 1)
        if self.kind not in _JUDGES:
            return hidden, None
        with torch.autocast(hidden.device.type, enabled=False):
            logits = self.model.classifier(self.model.dropout(base.pooler(hidden.float()[:, None])))
        return self._probe(batch, inner, hidden), logits

    def _probe(self, batch: Batch, inner: list[torch.Tensor], first: torch.Tensor) -> torch.Tensor:
        """A judge's last vector keeps little but its verdict, so a probe adds three more: the first vector one layer
        earlier, and the means of the query and of the document at two thirds of the depth."""
        if self.kind != "probe":
            return first
        with torch.autocast(first.device.type, enabled=False):
            means = batch.segment_means(inner[2 * len(inner) // 3])
        return torch.cat([first.float(), batch.firsts(inner[-1]).float(), means], 1)

    def _run_any(self, batch: Batch, embedded: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        inputs = {"inputs_embeds": batch.split(embedded)[0], "attention_mask": batch.mask}
        if getattr(self.model.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = batch.split(batch.types)[0]
        if self.kind in _JUDGES:
            output = self.model(**inputs, output_hidden_states=True)
            *inner, last = output.hidden_states
            return self._probe(batch, [x.flatten(0, 1) for x in inner], last[:, 0]), output.logits
        if self.kind == "layers":
            states = self.model(**inputs, output_hidden_states=True).hidden_states
            chosen = [states[-((1 - len(states)) * quarters // 4)] for quarters in (2, 3, 4)]
            return torch.stack([nn.functional.layer_norm(x, x.shape[-1:]) for x in chosen]).mean(0).flatten(0, 1), None
        hidden = self.model(**inputs).last_hidden_state
        return hidden.flatten(0, 1) if self.kind == "mean" else hidden[:, 0], None

    def _state(self) -> dict[str, Any]:
        config = json.loads(self.model.config.to_json_string(use_diff=False))
        return {
            "config": _plain_settings(config),
            "weights": {name: weight.numpy() for name, weight in _tensors(self.model).items()},
            "tokenizer": self.tokenizer,
            "kind": self.kind,
            "limit": self.limit,
            "trained_judge": self.trained_judge,
        }

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        config = transformers.AutoConfig.for_model(**_plain_settings(state.pop("config")))
        with seeded(0):
            model = _model_class(config, state["kind"]).from_config(config, trust_remote_code=False).float()
        weights = state.pop("weights")
        for name, tensor in _tensors(model).items():
            tensor.copy_(torch.from_numpy(weights[name]))
        return cls(model, **state)


def _tensors(model: nn.Module) -> dict[str, torch.Tensor]:
    """Weights and persistent buffers. Tied weights appear once, under the name that comes first."""
    distinct: dict[int, tuple[str, torch.Tensor]] = {}
    for name, tensor in model.state_dict().items():
        distinct.setdefault(tensor.data_ptr(), (name, tensor))
    return dict(distinct.values())


def _plain_settings(config: dict[str, Any]) -> dict[str, Any]:
    """Without the settings that name a local path, or code to fetch and run."""
    unsafe = ("auto_map", "custom_pipelines", "quantization_config")
    return {k: v for k, v in config.items() if not (k.startswith("_") or k.endswith("_implementation") or k in unsafe)}


@functools.lru_cache(maxsize=4)
def _load(name: str, kind: Kind, _modified: int) -> Encoder:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if kind in _JUDGES and not any("SequenceClassification" in a for a in config.architectures or []):
        config.num_labels = 1
    if kind in _JUDGES and config.num_labels > 2:
        raise ValueError(f"model={name!r} has {config.num_labels} classes. A relevance model has one or two.")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    with seeded(0):  # a layer that the checkpoint lacks starts at random
        model, report = _model_class(config, kind).from_pretrained(
            name, config=config, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
        )
    # RoBERTa's and MPNet's positions start after the padding index.
    skipped = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", -1) + 1
    limit = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", 512) - skipped)
    return Encoder(model, tokenizer.backend_tokenizer.to_str(), kind, limit, not report["missing_keys"])


def pretrained(name: str | os.PathLike[str], kind: Kind) -> Encoder:
    """A model from the Hugging Face Hub or from a folder. The last few are kept, unless their folder has changed."""
    modified = max((file.stat().st_mtime_ns for file in Path(name).glob("*")), default=0)
    with _lock:
        return _load(os.fspath(name), kind, modified)
