"""A pretrained model's weights and tokeniser, and how they are saved."""

import copy
import functools
import itertools
import json
import threading
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, Self

import torch
import transformers
from torch import nn

from ..core.saveable import Saveable
from . import scripts
from .backends import choose_back_end
from .devices import Runtime, seeded
from .tokens import Layout

#: A "classifier" has a relevance head. A "text" encoder is the bare stack of layers.
Task = Literal["classifier", "text"]
#: How monoT5 reads a query and a document (Nogueira, Jiang and Lin), and the words with which it answers no and yes.
MONO_T5_PROMPT, MONO_T5_ANSWERS = ("Query:", "Document:", "Relevant:"), ("false", "true")
#: DeBERTa's first version overflows in bf16.
_FULL_PRECISION_ONLY = ("deberta",)
#: A padded batch has one of few widths, each a multiple of this, as kernels are chosen and kept for each shape.
_GPU_WIDTH_STEP, _CPU_WIDTH_STEP = 16, 4
_lock = threading.RLock()


@dataclass(frozen=True)
class Traits:
    """What is known of a backbone beyond its weights."""

    task: Task
    #: The most tokens that it can read.
    limit: int
    #: The name that it was loaded by, and the commit. A fine-tuned backbone has neither.
    name: str | None = None
    revision: str | None = None
    #: Whether the checkpoint had all of its weights. A new relevance head starts at random.
    trained: bool = True
    token_types: bool = True
    #: Whether it stays close enough to full precision in int8 for that to be its default.
    tolerates_int8: bool = False
    #: Of two classes, relevance is the second logit ("second"), or its margin over the first ("margin").
    relevance: str = "margin"
    #: For a sentence encoder: how it pools its tokens, and what it expects in front of a query and of a document.
    pooling: str = "mean"
    query_prefix: str = ""
    document_prefix: str = ""


def is_mono_t5(config: Any, task: Task) -> bool:
    return task == "classifier" and "T5ForConditionalGeneration" in (config.architectures or [])


def model_class(config: Any, task: Task) -> Any:
    """The class of transformers that builds this model."""
    if is_mono_t5(config, task):
        return transformers.AutoModelForSeq2SeqLM
    if task == "classifier":
        return transformers.AutoModelForSequenceClassification
    return transformers.AutoModelForTextEncoding if config.model_type in ("t5", "mt5") else transformers.AutoModel


class Backbone(nn.Module, Saveable):
    """Once built or trained, a backbone stays on the CPU and never changes, so predictors and threads can share it."""

    def __init__(self, model: Any, tokenizer: str, traits: Traits) -> None:
        super().__init__()
        self.model, self.tokenizer, self.traits = model, tokenizer, traits
        config, generates = model.config, is_mono_t5(model.config, traits.task)
        pad = getattr(config, "pad_token_id", None) or 0
        self.layout = Layout(tokenizer, pad, traits.token_types, MONO_T5_PROMPT if generates else ())
        self.width: int = config.hidden_size
        answers = [ids[0] for ids in self.layout.text.ids(MONO_T5_ANSWERS)] if generates else None
        self.back_end = choose_back_end(config, traits.task == "classifier", answers)
        self._prepared: dict[tuple[torch.device, str], Backbone] = {}
        self.eval().requires_grad_(False)

    def __getstate__(self) -> dict[str, Any]:
        # Packed weights cannot be pickled or copied. They are made again when they are needed.
        return super().__getstate__() | {"_prepared": {}}

    def _twin(self, model: Any) -> Self:
        twin = copy.copy(self)
        twin._modules = {"model": model}
        return twin

    def trainable(self, upper_half: bool = False) -> Self:
        """A copy that learns. With ``upper_half``, what comes before its middle layer stays as it is."""
        twin = self._twin(copy.deepcopy(self.model)).requires_grad_(True)
        twin.traits = replace(self.traits, name=None, revision=None)
        depth = getattr(self.model.config, "num_hidden_layers", None)
        stacks = [module for module in twin.modules() if isinstance(module, nn.ModuleList) and len(module) == depth]
        if upper_half and stacks:
            middle = next(stacks[0][len(stacks[0]) // 2].parameters())
            for parameter in itertools.takewhile(lambda p: p is not middle, twin.parameters()):
                parameter.requires_grad_(False)
        return twin

    def prepared(self, runtime: Runtime) -> "Backbone":
        """This backbone on the device, or with the fastest CPU kernels that the precision allows."""
        with _lock:
            key = (runtime.device, runtime.precision)
            if key not in self._prepared:
                self._prepared[key] = self._twin(self.back_end.prepare(self.model, runtime, self.traits.tolerates_int8))
            return self._prepared[key]

    def autocast(self, runtime: Runtime, training: bool) -> torch.autocast:
        return runtime.autocast(training, allowed=self.model.config.model_type not in _FULL_PRECISION_ONLY)

    def max_length(self, runtime: Runtime) -> int:
        return min(runtime.max_length, self.traits.limit)

    def padding(self, longest: int, runtime: Runtime) -> int | None:
        """The width to pad a batch to, or None if its rows are laid end to end."""
        if not (runtime.on_gpu or self.back_end.pads):
            return None
        return min(longest + -longest % (_GPU_WIDTH_STEP if runtime.on_gpu else _CPU_WIDTH_STEP), self.traits.limit)

    @functools.cached_property
    def _scripts(self) -> set[str | None]:
        return scripts.known_scripts(self.layout.text.tokenizer)

    def can_read(self, text: str) -> bool:
        """Whether most of a text is in scripts that this model was trained on."""
        letters = scripts.foreign_letters(text)
        return not letters or scripts.mostly_in(letters, self._scripts)

    def _state(self) -> dict[str, Any]:
        config = json.loads(self.model.config.to_json_string(use_diff=False))
        return {
            "config": _plain_settings(config),
            "weights": {name: weight.numpy() for name, weight in _tensors(self.model).items()},
            "tokenizer": self.tokenizer,
            "traits": asdict(self.traits),
        }

    def _reference(self) -> dict[str, Any] | None:
        # New layers start at random, and another release of transformers could draw them differently.
        return {"traits": asdict(self.traits)} if self.traits.revision and self.traits.trained else None

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        if "weights" not in state:
            from .loading import at_commit

            traits = Traits(**state["traits"])
            fetched = at_commit(str(traits.name), traits.task, str(traits.revision))
            return cls(fetched.model, fetched.tokenizer, traits) if fetched.traits != traits else fetched  # type: ignore[return-value]
        config, traits = (
            transformers.AutoConfig.for_model(**_plain_settings(state["config"])),
            Traits(**state["traits"]),
        )
        with seeded(0):
            model = model_class(config, traits.task).from_config(config, trust_remote_code=False).float()
        for name, tensor in _tensors(model).items():
            tensor.copy_(torch.from_numpy(state["weights"][name]))
        return cls(model, state["tokenizer"], traits)


def _tensors(model: nn.Module) -> dict[str, torch.Tensor]:
    """Weights and persistent buffers. Tied weights appear once, under the name that comes first."""
    distinct: dict[int, tuple[str, torch.Tensor]] = {}
    for name, tensor in model.state_dict().items():
        distinct.setdefault(tensor.data_ptr(), (name, tensor))
    return dict(distinct.values())


def _plain_settings(config: dict[str, Any]) -> dict[str, Any]:
    """A model's settings, without those that name a local path, or code to fetch and run."""
    unsafe = ("auto_map", "custom_pipelines", "quantization_config")
    return {k: v for k, v in config.items() if not (k.startswith("_") or k.endswith("_implementation") or k in unsafe)}
