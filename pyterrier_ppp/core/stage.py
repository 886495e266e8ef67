"""What all our transformers share."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
import pyterrier as pt

from . import arguments
from .frames import Table, with_column
from .queries import Queries
from .saveable import Saveable

#: The characters of one argument that a repr shows.
_SHOWN = 60
#: The methods that a subclass writes, each with the other name under which it may write them.
_OTHER_NAMES = {"input_columns": "_inputs", "compute": "_predict", "learn": "_fit"}


@dataclass(eq=False, repr=False)
class Stage(pt.Transformer, Saveable, arguments.Documented):
    """A transformer with checked arguments and inputs, a short repr, and saving.

    Args:
        query: The column that holds the query, which is then read exactly as it is. By default the query is the last
            form that is natural language: ``query``, or ``query_0`` after a rewriter such as RM3, and so on.
    """

    query: str | None = dataclasses.field(default=None, kw_only=True, metadata={"runtime": True})

    __hash__ = object.__hash__

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name, other in _OTHER_NAMES.items():
            if other in vars(cls):
                setattr(cls, name, vars(cls)[other])

    def __post_init__(self) -> None:
        arguments.check(self)

    def set_parameter(self, name: str, value: Any) -> None:
        """Change one argument, as ``pt.GridSearch`` does. A fitted predictor may then ask to be fitted again.

        Args:
            name: The argument.
            value: Its new value.
        """
        self.get_parameter(name)
        dataclasses.replace(self, **{name: value})  # checks the value
        setattr(self, name, value)

    def clone(self, **changes: Any) -> Self:
        """Make an unfitted copy.

        Args:
            **changes: Arguments that differ from this one's.

        Returns:
            The copy. It shares the pretrained models that were loaded with this one.
        """
        return dataclasses.replace(self, **changes)

    def input_columns(self) -> list[list[str]]:
        """Say which columns are needed. A subclass that needs other columns than ``qid`` and ``query`` overrides this.

        Returns:
            Lists of columns, any one of which is enough.
        """
        return [["qid", "query"]]

    def _accepted(self) -> list[list[str]]:
        """``input_columns``, with the column that the user named for the query."""
        renamed = {"query": self.query or "query"}
        return [[renamed.get(name, name) for name in columns] for columns in self.input_columns()]

    def _remedy(self, missing: list[str]) -> str:
        """What to tell a user whose frame lacks these columns."""
        return "Put a retriever in front of it." if "docno" in missing else "Add that to the frame."

    def _validate(self, frame: pd.DataFrame) -> None:
        try:
            with pt.validate.any(frame, context=self) as accept:
                for columns in self._accepted():
                    accept.columns(includes=columns)
        except pt.validate.InputValidationError as error:
            missing = min((mode.missing_columns for mode in error.modes), key=len)
            message = f"{type(self).__name__} needs the columns {missing}. {self._remedy(missing)}"
            raise pt.validate.InputValidationError(message, error.modes) from None

    def _queries(self, table: Table) -> Queries:
        """The checked view of an input."""
        frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(list(table))
        if not len(frame.columns) and frame is not table:
            frame = pd.DataFrame(columns=self._accepted()[0])
        if "query" not in frame and "query_0" in frame and self.query is None:  # as pyterrier_rag's Reader leaves it
            frame = with_column(frame, "query", frame["query_0"])
        self._validate(frame)
        return Queries(frame, self.query)

    def _arguments(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        values = [(field, getattr(self, field.name)) for field in dataclasses.fields(self)]
        return {f.name: v for f, v in values if type(v) is not type(f.default) or v != f.default}

    def __repr__(self) -> str:
        shown = {name: repr(value) for name, value in self._arguments().items()}
        listed = [f"{name}={t if len(t) <= _SHOWN else t[: _SHOWN - 3] + '...'}" for name, t in shown.items()]
        return f"{type(self).__name__}({', '.join(listed)})"

    def schematic(self, *, input_columns: list[str] | None) -> dict[str, Any]:
        """Describe this stage for PyTerrier's pipeline diagrams.

        Args:
            input_columns: The columns that reach it.

        Returns:
            Its label and settings.
        """
        # Without help_url, PyTerrier would download its documentation index to look for one.
        settings = {k: v for k, v in self._arguments().items() if not isinstance(v, pt.Transformer)}
        return {"label": type(self).__name__, "help_url": None, "settings": settings}

    def save(self, path: str | os.PathLike[str], *, pretrained: bool = True) -> None:
        """Write one folder, whole or not at all. ``ppp.load`` opens it.

        Args:
            path: A new folder, or that of a saved predictor to replace.
            pretrained: Whether to include pretrained models, so that the folder loads offline. With False, a model
                from the Hub that is unchanged is saved as its name and commit, and loading fetches that commit.
        """
        from ..storage.saving import save

        save(self, path, pretrained)
