"""The arguments of our dataclasses: how they are declared, checked, described and documented."""

import dataclasses
import inspect
import os
import re
from numbers import Integral, Real
from typing import Any

from ir_measures import Measure

#: The docstring sections that a subclass inherits, entry by entry.
_INHERITED_SECTIONS = ("Args", "Attributes")


def runtime(default: Any) -> Any:
    """Declare an argument that may change after ``fit``."""
    return dataclasses.field(default=default, metadata={"runtime": True})


def at_least(minimum: int, default: Any, **metadata: bool) -> Any:
    """Declare an argument that is a whole number."""
    return dataclasses.field(default=default, metadata={"minimum": minimum, **metadata})


def one_of(*choices: Any, **metadata: bool) -> Any:
    """Declare an argument with a few possible values, of which the first is the default."""
    return dataclasses.field(default=choices[0], metadata={"choices": choices, **metadata})


def check(subject: Any) -> None:
    """Refuse an argument that breaks its declaration."""
    for field in dataclasses.fields(subject):
        value, minimum, choices = getattr(subject, field.name), *map(field.metadata.get, ("minimum", "choices"))
        if value is None and field.default is None:
            continue
        if minimum is not None and not (isinstance(value, Integral) and value >= minimum):
            raise ValueError(f"{field.name}= must be a whole number of at least {minimum}, not {value!r}.")
        if choices is not None and value not in choices:
            raise ValueError(f"{field.name}= must be one of {choices}, not {value!r}.")


def settings(subject: Any) -> dict[str, str]:
    """The arguments that fitted state depends on, as text that is the same after saving and loading.

    Predictors inside the subject are spelt out. Objects that are not saved with it, such as an index, are left out.
    """
    fields = [field.name for field in dataclasses.fields(subject) if not field.metadata.get("runtime")]
    return {name: text for name in fields if (text := _as_setting(getattr(subject, name))) is not None}


def _as_setting(value: Any) -> str | None:
    if isinstance(value, str | Real | Measure | os.PathLike | None):
        return str(value)
    if isinstance(value, list | tuple):
        return f"[{', '.join(str(_as_setting(item)) for item in value)}]"
    if dataclasses.is_dataclass(value) and hasattr(value, "transform"):
        return f"{type(value).__name__}({settings(value)})"
    return None


def in_full(value: Any) -> str:
    """Like ``repr``, but with every argument of every nested dataclass, however long."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(in_full, value))}]"
    if dataclasses.is_dataclass(value) and hasattr(value, "transform"):
        arguments = {field.name: in_full(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return f"{type(value).__qualname__}({arguments})"
    return repr(value)


def inherit_documentation(cls: type) -> None:
    """Add the base classes' arguments and attributes to a docstring, so that help() lists them all."""
    text = inspect.cleandoc(cls.__doc__ or "")
    text, heading, example = text.partition("\n\nExample:")
    sections = ""
    for title in _INHERITED_SECTIONS:
        pattern = rf"\n\n{title}:((?:\n    .*)+)"
        entries: dict[str, str] = {}
        for ancestor in (ancestor for ancestor in cls.__mro__ if issubclass(ancestor, Documented)):
            for section in re.findall(pattern, inspect.cleandoc(ancestor.__doc__ or "")):
                for entry in re.finditer(r"\n    (\w+):.*(?:\n        .*)*", section):
                    entries.setdefault(entry[1], entry[0])
        text = re.sub(pattern, "", text)
        sections += f"\n\n{title}:{''.join(entries.values())}" if entries else ""
    cls.__doc__ = text + sections + heading + example


class Documented:
    """A class whose docstring also lists the arguments and attributes that it inherits."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__doc__:
            inherit_documentation(cls)
