"""The contract of every predictor. A subclass is a dataclass that computes one number a query."""

import dataclasses
import os
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import Measure
from scipy.special import xlogy

from ..storage import saving
from .frames import Queries, with_column
from .targets import DEFAULT_MEASURE, Labelled, as_measure, assign_folds

Truth: TypeAlias = pd.DataFrame | pd.Series
#: One group of queries in this many is held out when ``fit`` gets no validation set.
HOLD_OUT = 10
MIN_TRAINING_GROUPS = 3


def runtime(default: Any) -> Any:
    """An argument that may change after ``fit``."""
    return dataclasses.field(default=default, metadata={"runtime": True})


def at_least(minimum: int, default: Any, **metadata: bool) -> Any:
    """An argument that is a whole number."""
    return dataclasses.field(default=default, metadata={"minimum": minimum, **metadata})


def one_of(*choices: Any, **metadata: bool) -> Any:
    """An argument with a few possible values, of which the first is the default."""
    return dataclasses.field(default=choices[0], metadata={"choices": choices, **metadata})


def log_loss(predicted: np.ndarray, true: np.ndarray) -> float:
    predicted = np.clip(predicted, 1e-7, 1 - 1e-7)
    return float(-np.mean(xlogy(true, predicted) + xlogy(1 - true, 1 - predicted)))


@dataclass(eq=False, repr=False)
class Stage(pt.Transformer, saving.Saveable):
    """What all our transformers share: checked arguments and inputs, a short repr, and saving."""

    __hash__ = object.__hash__

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, minimum, choices = getattr(self, field.name), *map(field.metadata.get, ("minimum", "choices"))
            if value is None and field.default is None:
                continue
            if minimum is not None and not (isinstance(value, Integral) and value >= minimum):
                raise ValueError(f"{field.name}= must be a whole number of at least {minimum}, not {value!r}.")
            if choices is not None and value not in choices:
                raise ValueError(f"{field.name}= must be one of {choices}, not {value!r}.")

    def set_parameter(self, name: str, value: Any) -> None:
        self.get_parameter(name)
        dataclasses.replace(self, **{name: value})  # checks the value
        setattr(self, name, value)

    def _inputs(self) -> list[list[str]]:
        """The sets of columns, any one of which is enough."""
        return [["qid", "query"]]

    def _remedy(self, missing: list[str]) -> str:
        return "Put a retriever in front of it." if "docno" in missing else "Add that to the frame."

    def _validate(self, frame: pd.DataFrame) -> None:
        try:
            with pt.validate.any(frame, context=self) as accept:
                for columns in self._inputs():
                    accept.columns(includes=columns)
        except pt.validate.InputValidationError as error:
            missing = min((mode.missing_columns for mode in error.modes), key=len)
            message = f"{type(self).__name__} needs the columns {missing}. {self._remedy(missing)}"
            raise pt.validate.InputValidationError(message, error.modes) from None

    def _arguments(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        values = [(field, getattr(self, field.name)) for field in dataclasses.fields(self)]
        return {f.name: v for f, v in values if type(v) is not type(f.default) or v != f.default}

    def __repr__(self) -> str:
        shown = {name: repr(value) for name, value in self._arguments().items()}
        arguments = [f"{name}={text if len(text) <= 60 else text[:57] + '...'}" for name, text in shown.items()]
        return f"{type(self).__name__}({', '.join(arguments)})"

    def schematic(self, *, input_columns: list[str] | None) -> dict[str, Any]:
        # Without help_url, PyTerrier would download its documentation index to look for one.
        settings = {k: v for k, v in self._arguments().items() if not isinstance(v, pt.Transformer)}
        return {"label": type(self).__name__, "help_url": None, "settings": settings}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one folder, whole or not at all. ``ppp.load`` opens it."""
        saving.save(self, path)


@dataclass(eq=False, repr=False, kw_only=True)
class Predictor(Stage):
    """Adds a column that says how well each query will do. Higher is better."""

    column: str = runtime("qpp")

    def _predict(self, queries: Queries) -> np.ndarray:
        """One value for each of one or more queries."""
        raise NotImplementedError

    def _values(self, queries: Queries) -> np.ndarray:
        values = np.asarray(self._predict(queries) if len(queries) else [], dtype=np.float64)
        if not np.isfinite(values).all():
            qid = queries.keys[np.argmin(np.isfinite(values))]
            raise ValueError(f"{self!r} has no finite value for query {qid!r}. Check the size of that query's scores.")
        return values

    def _queries(self, frame: pd.DataFrame) -> Queries:
        self._validate(frame)
        return Queries(frame)

    def predict(self, frame: pd.DataFrame) -> pd.Series:
        """The predictions, indexed by qid."""
        queries = self._queries(frame)
        return pd.Series(self._values(queries), index=queries.qids, name=self.column)

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        """The input, with each query's prediction on all of its rows."""
        queries = self._queries(inp)
        return with_column(inp, self.column, queries.broadcast(self._values(queries)))

    def fit(
        self, frame: pd.DataFrame, truth: Truth, valid: pd.DataFrame | None = None, valid_truth: Truth | None = None
    ) -> Self:
        """An unsupervised predictor has nothing to learn."""
        return self


@dataclass(eq=False, repr=False, kw_only=True)
class Learned(Predictor, pt.Estimator):
    """A predictor that learns from judged queries. Its fitted attributes end in an underscore."""

    measure: Measure | str = DEFAULT_MEASURE
    seed: int = at_least(0, 0)

    works_unfitted: ClassVar[bool] = False
    if TYPE_CHECKING:  # set by fit, and no arguments
        validation_loss_: float = dataclasses.field(init=False)
        settings_: dict[str, str] = dataclasses.field(init=False)

    def _fit(self, train: Labelled, valid: Labelled) -> np.ndarray:
        """Learn from ``train``, and return the predictions for ``valid``."""
        raise NotImplementedError

    @property
    def fitted(self) -> bool:
        return hasattr(self, "settings_")

    def _settings(self) -> dict[str, str]:
        """The plain arguments that the fitted state depends on."""
        values = {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if not f.metadata.get("runtime")}
        return {k: str(v) for k, v in values.items() if isinstance(v, str | int | float | Measure | None)}

    def _require_fit(self) -> None:
        if not self.fitted:
            raise RuntimeError(f"{self!r} is not fitted. Call fit(frame, truth) first, or ppp.load a saved predictor.")
        now = self._settings()
        changed = [name for name, value in self.settings_.items() if now.get(name) != value]
        if changed:
            raise RuntimeError(f"{changed[0]}= of {self!r} has changed since it was fitted. Call fit again.")

    def _values(self, queries: Queries) -> np.ndarray:
        if len(queries) and (self.fitted or not self.works_unfitted):
            self._require_fit()
        return super()._values(queries)

    def _labelled(self, frame: pd.DataFrame, truth: Truth) -> Labelled:
        return self._in_range(Labelled.join(self._queries(frame), truth, self.measure))

    @staticmethod
    def _in_range(data: Labelled) -> Labelled:
        outside = np.flatnonzero((data.labels < -1e-9) | (data.labels > 1 + 1e-9))
        if len(outside):
            raise ValueError(
                f"Query {data.queries.keys[outside[0]]!r} has the 'label' {data.labels[outside[0]]:g}, "
                "outside [0, 1]. Rescale the labels, or choose a measure in that range."
            )
        return data

    def fit(
        self, frame: pd.DataFrame, truth: Truth, valid: pd.DataFrame | None = None, valid_truth: Truth | None = None
    ) -> Self:
        """Learn afresh from qrels (qid, docno, label) or from one label a query (qid, label).

        Without ``valid``, a tenth of the queries is held out. Without ``valid_truth``, ``truth`` serves for both.
        """
        as_measure(self.measure)
        train = self._labelled(frame, truth)
        distinct = len(np.unique(train.groups))
        if distinct < MIN_TRAINING_GROUPS:
            raise ValueError(
                f"fit needs at least {MIN_TRAINING_GROUPS} judged queries with different 'query' and 'qgroup', "
                f"and got {distinct}."
            )
        if np.ptp(train.labels) == 0:
            raise ValueError(
                f"Every training query has the same 'label' ({train.labels[0]:g}), so there is nothing to learn. "
                "Add queries that do better or worse."
            )
        if valid is None:
            held = assign_folds(train.groups, HOLD_OUT, self.seed) == 0
            train, held_out = train.subset(~held), dataclasses.replace(train.subset(held), spare=True)
        else:
            held_out = self._labelled(valid, truth if valid_truth is None else valid_truth)
            train = train.subset(~self._repeats(train.queries, held_out.queries))
        # A copy learns, so a failure or an interrupt leaves this one as it was.
        learner = dataclasses.replace(self)
        learner.validation_loss_ = log_loss(learner._fit(train, held_out), held_out.labels)
        learner.settings_ = learner._settings()
        self.__dict__ = learner.__dict__
        return self

    @staticmethod
    def _repeats(train: Queries, valid: Queries) -> np.ndarray:
        """The training queries that are also validation queries. Qids alone may just be numbered from 1 in both."""
        if "query" not in train.frame or "query" not in valid.frame:
            return np.zeros(len(train), dtype=bool)
        held = set(zip(valid.keys, valid.text, strict=True))
        repeats = np.array([query in held for query in zip(train.keys, train.text, strict=True)])
        if np.count_nonzero(~repeats) < MIN_TRAINING_GROUPS - 1:
            raise ValueError(
                "The validation queries are the training queries. Pass other queries, or leave out valid=."
            )
        return repeats
