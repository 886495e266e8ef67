"""The saved format: a manifest, a JSON tree and a safetensors file. See docs/format.md."""

import dataclasses
import importlib
import json
import os
import re
import secrets
import shutil
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import safetensors.numpy
from ir_measures import Measure, parse_measure
from safetensors import SafetensorError

from ..core.processes import once
from . import migrations

FORMAT_VERSION = len(migrations.STEPS) + 1
MANIFEST = "pt_meta.json"
KIND = {"type": "performance_predictor", "format": "ppp"}
_FILE = re.compile(r"(state|arrays)-[0-9a-f]+\.(json|safetensors)")
_PLAIN = (str, int, float, bool, type(None))


class Saveable:
    """A dataclass whose arguments and fitted attributes (those ending in an underscore) can be saved."""

    classes: ClassVar[dict[str, type["Saveable"]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Saveable.classes[_class_name(cls)] = cls

    def _state(self) -> dict[str, Any]:
        arguments = {field.name for field in dataclasses.fields(self)} - {"device", "checkpoint"}  # type: ignore[arg-type]
        return {k: v for k, v in vars(self).items() if k in arguments or (k.endswith("_") and not k.startswith("_"))}

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        restored = cls(**{name: value for name, value in state.items() if not name.endswith("_")})
        vars(restored).update({name: value for name, value in state.items() if name.endswith("_")})
        return restored

    def _contents(self) -> str | None:
        """What of the user's data this holds, for those who share it."""
        return None


def _class_name(cls: type) -> str:
    """Our own classes go by their bare names, so that they can move between modules."""
    return cls.__name__ if cls.__module__.startswith("pyterrier_ppp.") else f"{cls.__module__}.{cls.__qualname__}"


class _Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}
        self.contents: list[str] = []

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
        if isinstance(value, Measure):
            try:
                parse_measure(str(value))
            except (NameError, ValueError):  # a user's own measure
                return {"external": "measure"}
            return {"measure": str(value)}
        if isinstance(value, np.ndarray):
            self.arrays[name := str(len(self.arrays))] = np.require(value, requirements="C")
            return {"array": name}
        if isinstance(value, Saveable) and (state := value._state()):
            self.contents += filter(None, [value._contents()])
            return {"class": _class_name(type(value)), "state": {k: self.encode(v) for k, v in state.items()}}
        return {"external": type(value).__name__}


@dataclasses.dataclass
class _Reader:
    arrays: dict[str, np.ndarray]
    given: dict[str, Any]
    version: int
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
            return self.build(node["class"], node["state"])
        if name == "text":  # optional: the frame can bring the text
            return None
        raise ValueError(
            f"Its {name}= (a {node['external']}) is not saved with it. Pass it again: load(path, {name}=...)."
        )

    def build(self, class_name: str, saved: dict[str, Any]) -> Saveable:
        getattr(importlib.import_module("pyterrier_ppp"), class_name, None)  # imports its module, if it is public
        if class_name not in Saveable.classes:
            raise ValueError(
                f"It holds a {class_name}, which is unknown here. Import the module that defines it first."
            )
        cls = Saveable.classes[class_name]
        fields: Any = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        runtime = {field.name for field in fields if field.metadata.get("runtime")}
        external = {name for name, node in saved.items() if _has_external(node)}
        given = {name: value for name, value in self.given.items() if name in runtime | external}
        self.used.update(given)
        state = {k: self.decode(node, k) for k, node in saved.items() if k not in given} | given
        for step in migrations.STEPS[self.version - 1 :]:
            step(cls, state)
        return cls._restore(state)


def _has_external(node: Any) -> bool:
    return any(isinstance(item, dict) and "external" in item for item in (node if isinstance(node, list) else [node]))


def read_manifest(folder: Path) -> dict[str, Any]:
    if not (folder / MANIFEST).is_file():
        raise FileNotFoundError(f"{folder} is not a saved predictor: there is no {MANIFEST} in it.")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except ValueError as error:
        raise ValueError(f"{folder / MANIFEST} is damaged ({error}). Restore it from a copy.") from None
    if not isinstance(manifest, dict) or any(manifest.get(key) != value for key, value in KIND.items()):
        raise ValueError(f"{folder} is not a saved predictor: its {MANIFEST} describes something else.")
    if manifest["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{folder} has format version {manifest['format_version']}, and this release reads up to version "
            f"{FORMAT_VERSION}. Upgrade pyterrier_ppp."
        )
    if not all(map(_FILE.fullmatch, manifest["files"])):
        raise ValueError(f"{folder / MANIFEST} is damaged: it lists files that no predictor has.")
    return manifest


def occupant(folder: Path) -> dict[str, Any] | None:
    """The manifest of the predictor that a save would replace, if there is one."""
    if not folder.exists() or (
        folder.is_dir() and all(entry.suffix == ".partial" and entry.is_dir() for entry in folder.iterdir())
    ):
        return None
    try:
        return read_manifest(folder)
    except (OSError, ValueError) as error:
        raise FileExistsError(f"Will not overwrite {folder}. {error} Choose another path.") from None


def _write(subject: Saveable, folder: Path) -> dict[str, Any]:
    writer, tag = _Writer(), secrets.token_hex(6)
    state, arrays = folder / f"state-{tag}.json", folder / f"arrays-{tag}.safetensors"
    state.write_text(json.dumps(writer.encode(subject)))
    safetensors.numpy.save_file(writer.arrays, arrays)
    shutil.copymode(state, arrays)
    manifest = {
        **KIND,
        "package_hint": "pyterrier_ppp",
        "format_version": FORMAT_VERSION,
        "predictor": type(subject).__name__,
        "contents": writer.contents,
        "files": {file.name: file.stat().st_size for file in (state, arrays)},
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))
    for file in folder.iterdir():
        with file.open("r+b") as handle:
            os.fsync(handle.fileno())
    return manifest


@once
def save(subject: Saveable, path: str | os.PathLike[str]) -> None:
    """New files get new names, and one rename of the manifest switches to them."""
    folder = Path(path).expanduser().resolve()
    occupant(folder)
    # An existing folder may be a mount point, and files can only be renamed within one file system.
    draft = (folder if folder.exists() else folder.parent) / f".{folder.name}.{secrets.token_hex(6)}.partial"
    try:
        draft.mkdir(parents=True)
        manifest = _write(subject, draft)
        earlier = occupant(folder)
        if not folder.exists():
            draft.rename(folder)
            return
        for name in [*manifest["files"], MANIFEST]:
            (draft / name).replace(folder / name)
        for name in earlier["files"] if earlier else []:
            (folder / name).unlink(missing_ok=True)
    except (OSError, SafetensorError) as error:
        raise OSError(f"Could not save to {folder}: {error}") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def load(path: str | os.PathLike[str], **arguments: Any) -> Any:
    """Open a saved predictor. No code from the folder is run.

    ``arguments`` set those that may change after fitting (``device``, ``precision``, ``column``, ``text``) and supply
    those that are never saved: an index, a remote LLM, another library's transformer.
    """
    folder = Path(path).expanduser()
    manifest = read_manifest(folder)
    files = manifest["files"]
    for name, size in files.items():
        if not (folder / name).is_file():
            raise FileNotFoundError(f"{folder / name} is missing. Restore the folder from a copy.")
        if (found := (folder / name).stat().st_size) != size:
            raise ValueError(f"{folder / name} is damaged or truncated: it has {found:,} bytes of {size:,}.")
    arrays, state = sorted(files)
    try:
        reader = _Reader(safetensors.numpy.load_file(folder / arrays), arguments, manifest["format_version"])
        loaded = reader.decode(json.loads((folder / state).read_bytes()), "predictor")
    except (ValueError, SafetensorError) as error:
        raise ValueError(f"Cannot load {folder}. {error}") from error
    if unused := sorted(set(arguments) - reader.used - {"device"}):
        raise TypeError(f"The predictor in {folder} has no argument {unused[0]}= that can be set on loading.")
    return loaded
