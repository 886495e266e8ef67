"""The name under which each class is saved. A class can move to another module without changing any saved folder."""

import importlib

from ..core.saveable import Saveable, qualified_name

_PACKAGE = __name__.partition(".")[0]
#: The module of each saved class that is not public. Those of the public ones are in ``__init__.pyi``.
INTERNAL = {
    "Backbone": "neural.backbone",
    "ChunkHead": "predictors.baselines.learned",
    "ComponentHead": "predictors.baselines.weak",
    "CosineHead": "predictors.baselines.learned",
    "Encoder": "neural.encoder",
    "EvidenceHead": "predictors.nnqpp.head",
    "Judgment": "neural.readouts",
    "LayerMean": "neural.readouts",
    "Logistic": "learning.linear",
    "LogitHead": "neural.heads",
    "MeanHead": "neural.heads",
    "NQAHead": "predictors.baselines.learned",
    "Network": "neural.network",
    "OutcomeModel": "decisions.outcomes",
    "PretrainedHead": "predictors.nnqpp.pretrained",
    "Preamble": "core.preambles",
    "ProbedJudgment": "neural.readouts",
    "QueryStore": "predictors.nnqpp.store",
    "RuleHead": "predictors.nnqpp.rules",
    "SentenceVector": "neural.readouts",
    "Summary": "neural.readouts",
}


def _ours(name: str) -> object:
    module = f"{_PACKAGE}.{INTERNAL[name]}" if name in INTERNAL else _PACKAGE
    return getattr(importlib.import_module(module), name, None)


def name_of(cls: type) -> str:
    """Our classes go by their bare names, and users' own by their module and name."""
    if not cls.__module__.startswith(f"{_PACKAGE}."):
        return qualified_name(cls)
    if _ours(cls.__name__) is not cls:
        raise TypeError(f"{cls.__name__} has no entry in {__name__}, so it could not be loaded again.")
    return cls.__name__


def class_named(name: str) -> type[Saveable]:
    """No module is imported because a folder names it: a user's own class must have been imported already."""
    found = Saveable.subclasses.get(name) if "." in name else _ours(name)
    if not (isinstance(found, type) and issubclass(found, Saveable)):
        raise ValueError(f"It holds a {name}, which is unknown here. Import the module that defines it first.")
    return found
