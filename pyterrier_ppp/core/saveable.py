"""What an object provides so that ``storage`` can save it and build it again."""

import dataclasses
from typing import Any, ClassVar, Self

#: Arguments that describe one machine, and so are never saved.
_LOCAL_ARGUMENTS = {"device", "checkpoint"}


def qualified_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


class Saveable:
    """A dataclass whose arguments and fitted attributes (those ending in an underscore) can be saved."""

    #: Every subclass that has been imported, by its qualified name. Users' own classes are found here on loading.
    subclasses: ClassVar[dict[str, type["Saveable"]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Saveable.subclasses[qualified_name(cls)] = cls

    def _state(self) -> dict[str, Any]:
        """What is saved, by name."""
        arguments = {field.name for field in dataclasses.fields(self)} - _LOCAL_ARGUMENTS  # type: ignore[arg-type]
        return {name: value for name, value in vars(self).items() if name in arguments or is_fitted_attribute(name)}

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        """Build an object from what ``_state`` gave."""
        restored = cls(**{name: value for name, value in state.items() if not is_fitted_attribute(name)})
        vars(restored).update({name: value for name, value in state.items() if is_fitted_attribute(name)})
        return restored

    def _reference(self) -> dict[str, Any] | None:
        """A small state from which ``_restore`` can fetch this object again, if there is one."""
        return None

    def _contents(self) -> str | None:
        """A phrase that says which of the user's data this object holds. It is shown to whoever shares a predictor."""
        return None
