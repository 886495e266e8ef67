"""Loading a pretrained backbone, with all that is needed to read it as its own library does."""

import functools
import os
import re
import threading
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from . import hub
from .backbone import Backbone, Task, Traits, is_mono_t5, model_class
from .backends.adapters import first_position

#: MiniLM's width. In int8, bert-base strays too far from full precision for that to be its default.
_MAX_INT8_WIDTH = 384
#: The input limit of a model that states none.
_USUAL_LIMIT = 512
#: sentence-transformers' names for the pooling of its earlier versions.
_POOLING_FLAGS = {"cls_token": "cls", "mean_tokens": "mean", "lasttoken": "lasttoken"}
#: E5 needs its prefixes (Wang et al.), but its files do not list them.
_E5 = re.compile(r"(?:^|[/\\-])e5-(?:small|base|large)(?!-instruct)")
#: Two pairs of different lengths, on which a backbone is tried.
_TRIAL = [("a cat", "a dog"), ("what is a tree", "a tree is a plant with a stem of wood")]
_lock = threading.RLock()


def _pooling(settings: dict[str, Any]) -> str:
    """A pooling module's mode. One that we do not have gets a description, and is refused when it is used."""
    flags = [key.removeprefix("pooling_mode_") for key, on in settings.items() if "_mode_" in key and on]
    named = settings.get("pooling_mode") or [_POOLING_FLAGS.get(flag, flag) for flag in flags]
    mode = named if isinstance(named, str) else " and ".join(named)
    return mode if settings.get("include_prompt", True) else f"{mode}, without the prompt"


def _sentence_traits(name: str, revision: str | None) -> dict[str, str]:
    """The pooling and the prefixes that sentence-transformers would use."""
    read = functools.partial(hub.settings_file, name, revision)
    traits = {"query_prefix": "query: ", "document_prefix": "passage: "} if _E5.search(name) else {}
    modules = {module["type"].rpartition(".")[2]: module["path"] for module in read("modules.json") or []}
    if "Pooling" in modules:
        others = sorted(modules.keys() - {"Transformer", "Pooling", "Normalize"})
        traits["pooling"] = ", then ".join(
            [_pooling(read(f"{modules['Pooling']}/config.json") or {}) or "mean", *others]
        )
        settings = read("config_sentence_transformers.json") or {}
        prompts = settings.get("prompts") or {}
        for trait, keys in (("query_prefix", ["query"]), ("document_prefix", ["document", "passage", "corpus"])):
            if prefix := next(filter(None, map(prompts.get, [*keys, settings.get("default_prompt_name")])), None):
                traits[trait] = prefix
    return traits


def _refuse_if_misread(backbone: Backbone, tokenizer: Any) -> None:
    """Try an architecture that has no tuned path: in a padded batch it must give what transformers gives alone."""
    model, classifies = backbone.model, backbone.traits.task == "classifier"
    try:
        rows = backbone.layout.rows(_TRIAL, backbone.traits.limit)
        batch = rows.batch(np.arange(len(_TRIAL)), torch.device("cpu"), int(rows.lengths.max()))
        states = backbone.back_end.run(model, batch, None, inner=classifies, all_tokens=not classifies)
        if is_mono_t5(model.config, backbone.traits.task):
            return
        theirs = model(**tokenizer(*_TRIAL[0], return_tensors="pt"))
        ours = states.logits[:1] if classifies else batch.split(states.last)[0][:1, : rows.lengths[0]]
        torch.testing.assert_close(
            ours, theirs.logits if classifies else theirs.last_hidden_state, atol=1e-3, rtol=1e-3
        )
    except Exception as error:
        raise ValueError(
            f"model={backbone.traits.name!r} is a {type(model).__name__} ({model.config.model_type}), which this "
            "package cannot read as transformers does. Choose a model of another architecture."
        ) from error


@functools.lru_cache(maxsize=4)
def _load(name: str, task: Task, revision: str | None, _modified: int) -> Backbone:
    source: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
    config = transformers.AutoConfig.from_pretrained(name, **source)
    if task == "classifier" and not any("SequenceClassification" in a for a in config.architectures or []):
        config.num_labels = 1
    if task == "classifier" and config.num_labels > 2:
        raise ValueError(f"model={name!r} has {config.num_labels} classes. A relevance model has one or two.")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **source)
    if getattr(config, "pad_token_id", None) is None:
        # A decoder finds the end of its row by the padding token, so that must be one that no row holds.
        config.pad_token_id = next(iter(set(tokenizer.all_special_ids) - set(tokenizer(*_TRIAL[0]).input_ids)), None)
    model, report = hub.load_weights(model_class(config, task), name, revision, config=config, output_loading_info=True)
    positions = getattr(config, "max_position_embeddings", _USUAL_LIMIT)
    traits = Traits(
        task,
        limit=min(tokenizer.model_max_length, positions - first_position(model.base_model)),
        name=name,
        revision=revision,
        trained=not report["missing_keys"],
        token_types="token_type_ids" in tokenizer(*_TRIAL[0]),
        tolerates_int8=config.hidden_size <= _MAX_INT8_WIDTH or (config.model_type, task) == ("mpnet", "text"),
        relevance="second" if config.model_type == "electra" else "margin",  # as monoELECTRA is used
        **(_sentence_traits(name, revision) if task == "text" else {}),
    )
    backbone = Backbone(model, tokenizer.backend_tokenizer.to_str(), traits)
    if backbone.back_end.pads:
        _refuse_if_misread(backbone, tokenizer)
    return backbone


def pretrained(name: hub.ModelName, task: Task) -> Backbone:
    """A model from the Hugging Face Hub or from a folder. The last few are kept, unless their folder has changed."""
    is_folder = os.path.isdir(name)
    modified = max((file.stat().st_mtime_ns for file in Path(name).glob("*")), default=0) if is_folder else 0
    with _lock:
        name = os.fspath(name)
        return _load(name, task, None if is_folder else hub.commit_of(name, hub.PINNED.get(name)), modified)


def at_commit(name: str, task: Task, commit: str) -> Backbone:
    """The model that a saved predictor names, from the Hub or its cache."""
    if Path(name).exists():  # transformers would read the folder, whatever the commit
        raise ValueError(f"It needs the Hub's {name!r}, which a local folder of that name hides. Move the folder.")
    try:
        with _lock:
            return _load(name, task, commit, 0)
    except OSError as error:
        raise ValueError(
            f"It was saved without its pretrained model, and {name!r} at commit {commit} could not be fetched. "
            "Load it where the Hub can be reached, and save it again with pretrained=True."
        ) from error
