"""From objects to a JSON tree with arrays beside it, and back."""

import dataclasses
import os
from typing import Any

import numpy as np
from ir_measures import Measure, parse_measure

from ..core.gold import is_named
from ..core.saveable import Saveable
from .names import class_named, name_of

_PLAIN = (str, int, float, bool, type(None))


class Writer:
    def __init__(self, pretrained: bool = True) -> None:
        #: Whether to write an object that could be fetched again.
        self.pretrained = pretrained
        self.arrays: dict[str, np.ndarray] = {}
        #: What of the user's data has been written.
        self.contents: list[str] = []
        self._names: dict[Any, str] = {}

    def _array(self, value: np.ndarray) -> str:
        """An array that two objects share, such as a backbone's weights, is written once."""
        value = np.require(value, requirements="C")
        name = self._names.setdefault((value.ctypes.data, value.shape, value.dtype), str(len(self.arrays)))
        self.arrays.setdefault(name, value)
        return name

    def encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, _PLAIN):
            return value
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, list | tuple):
            return [item if type(item) is str else self.encode(item) for item in value]
        if isinstance(value, dict):
            return {"dict": {key: self.encode(item) for key, item in value.items()}}
        if isinstance(value, Measure) and is_named(value):
            return str(value)  # as a name, it needs pyterrier_rag only for another fit
        if isinstance(value, Measure):
            try:
                parse_measure(str(value))
            except (NameError, ValueError):  # a user's own measure
                return {"external": "measure"}
            return {"measure": str(value)}
        if isinstance(value, np.ndarray):
            return {"array": self._array(value)}
        if isinstance(value, Saveable):
            self.contents += filter(None, [value._contents()])
            state = (None if self.pretrained else value._reference()) or value._state()
            return {"class": name_of(type(value)), "state": {k: self.encode(v) for k, v in state.items()}}
        return {"external": type(value).__name__}


def _has_external(node: Any) -> bool:
    items = (
        node
        if isinstance(node, list)
        else node["dict"].values()
        if isinstance(node, dict) and "dict" in node
        else [node]
    )
    return any(isinstance(item, dict) and "external" in item for item in items)


@dataclasses.dataclass
class Reader:
    arrays: dict[str, np.ndarray]
    #: The arguments that the user passed to ``load``, and the names of those that some object has taken.
    given: dict[str, Any]
    used: set[str] = dataclasses.field(default_factory=set)

    def decode(self, node: Any, name: str) -> Any:
        if isinstance(node, list):
            return [item if type(item) is str else self.decode(item, name) for item in node]
        if not isinstance(node, dict):
            return node
        if "dict" in node:
            return {key: self.decode(item, name) for key, item in node["dict"].items()}
        if "measure" in node:
            return parse_measure(node["measure"])
        if "array" in node:
            return self.arrays[node["array"]]
        if "class" in node:
            return self._build(class_named(node["class"]), node["state"])
        if name == "text":  # it need not be passed again, as the frame can bring the text
            return None
        raise ValueError(
            f"Its {name}= (a {node['external']}) is not saved with it. Pass it again: load(path, {name}=...)."
        )

    def _build(self, cls: type[Saveable], saved: dict[str, Any]) -> Saveable:
        fields: Any = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        runtime = {field.name for field in fields if field.metadata.get("runtime")}
        external = {name for name, node in saved.items() if _has_external(node)}
        given = {name: value for name, value in self.given.items() if name in runtime | external}
        self.used.update(given)
        return cls._restore({k: self.decode(node, k) for k, node in saved.items() if k not in given} | given)
