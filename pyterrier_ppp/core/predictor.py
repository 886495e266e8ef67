"""The contract of every predictor. A subclass is a dataclass that computes one number a query."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import Measure
from scipy.special import xlogy

from .arguments import at_least, runtime, settings
from .conversations import Prompt
from .frames import Table, with_column
from .processes import together
from .queries import Queries
from .single import one_query
from .splits import assign_folds
from .stage import Stage
from .targets import DEFAULT_MEASURE, MIN_TRAINING_GROUPS, Labelled, Truth, as_measure

#: One group of queries in this many is held out when ``fit`` gets no validation set.
HOLD_OUT = 10
#: Probabilities are kept this far from 0 and 1 before a logarithm is taken.
PROBABILITY_MARGIN = 1e-7
#: A value may lie this far outside [0, 1] through rounding.
_ROUNDING = 1e-9


def log_loss(predicted: np.ndarray, true: np.ndarray) -> float:
    predicted = np.clip(predicted, PROBABILITY_MARGIN, 1 - PROBABILITY_MARGIN)
    return float(-np.mean(xlogy(true, predicted) + xlogy(1 - true, 1 - predicted)))


def outside_unit_range(values: np.ndarray) -> np.ndarray:
    return (values < -_ROUNDING) | (values > 1 + _ROUNDING)


@dataclass(eq=False, repr=False, kw_only=True)
class Predictor(Stage):
    """Adds a column that says how well each query will do. Higher is better.

    To write your own, extend this class as a dataclass, and give it ``compute`` and perhaps ``input_columns``.

    Args:
        column: The name of the column that holds the prediction.

    Example:
        >>> @dataclass(eq=False, repr=False)
        ... class QueryLength(ppp.Predictor):
        ...     def compute(self, queries):
        ...         return [len(text.split()) for text in queries.text]
        >>> QueryLength().predict([{"qid": "1", "query": "red kites"}]).tolist()
        [2.0]
    """

    column: str = runtime("qpp")

    def compute(self, queries: Queries) -> np.ndarray:
        """Compute the predictions. Each subclass writes this, and ``predict`` and ``transform`` call it.

        Args:
            queries: One or more queries, with the columns that ``input_columns`` asks for.

        Returns:
            One finite number a query, in the order of ``queries``.
        """
        raise NotImplementedError

    def _values(self, queries: Queries) -> np.ndarray:
        """``compute``, with the checks that the contract promises."""
        values = np.asarray(self.compute(queries.from_column(self.query)) if len(queries) else [], dtype=np.float64)
        if not np.isfinite(values).all():
            qid = queries.keys[np.argmin(np.isfinite(values))]
            raise ValueError(f"{self!r} has no finite value for query {qid!r}. Check the size of that query's scores.")
        return values

    def predict(self, frame: Table) -> pd.Series:
        """Predict how well each query will do.

        Args:
            frame: Queries or results, as a frame or a list of dicts.

        Returns:
            The predictions, indexed by qid in order of first appearance.
        """
        queries = self._queries(frame)
        return pd.Series(self._values(queries), index=queries.qids, name=self.column)

    def predict_one(
        self, question: Prompt, passages: Sequence[str] = (), scores: Sequence[float] | None = None
    ) -> float:
        """Predict for one question, with no frame. Several threads may call this at once.

        Args:
            question: The query or prompt, or a list of chat messages, of which the user's last is the question.
            passages: The texts that were retrieved for it, best first.
            scores: Their retrieval scores, if there are any.

        Returns:
            The prediction. A predictor that needs results gives 0 where there are none, as the measures do.
        """
        queries = one_query(self, question, passages, scores)
        return self._without_results() if queries is None else float(self._values(queries)[0])

    def _without_results(self) -> float:
        return 0.0

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        """Add the predictions to a frame.

        Args:
            inp: Queries or results. They are not changed.

        Returns:
            The same rows and columns, and each query's prediction on all of its rows.
        """
        queries = self._queries(inp)
        return with_column(inp, self.column, queries.broadcast(self._values(queries)))

    def fit(
        self, frame: pd.DataFrame, truth: Truth, valid: pd.DataFrame | None = None, valid_truth: Truth | None = None
    ) -> Self:
        """Do nothing, as this predictor has nothing to learn. It lets all predictors be used alike.

        Args:
            frame: Not read.
            truth: Not read.
            valid: Not read.
            valid_truth: Not read.

        Returns:
            This predictor.
        """
        return self


@dataclass(eq=False, repr=False, kw_only=True)
class Learned(Predictor, pt.Estimator):
    """A predictor that learns from judged queries.

    To write your own, give it ``learn`` and ``compute``. What ``learn`` keeps in attributes that end in an underscore
    is saved with it: numbers, text, lists, dicts and numpy arrays.

    Args:
        measure: The measure to predict, which ``fit`` computes from qrels. An ir_measures or trec_eval name will do.
        seed: Fixes the choice of validation queries, and any other random choice in ``fit``.

    Attributes:
        validation_loss_: The cross-entropy of predictions for queries that the model had not learned from.
        settings_: The arguments at the time of the fit. If one of them changes, the predictor asks for a new fit.
    """

    measure: Measure | str = DEFAULT_MEASURE
    seed: int = at_least(0, 0)

    works_unfitted: ClassVar[bool] = False
    if TYPE_CHECKING:  # declared for the type checker only, or they would become arguments
        validation_loss_: float = dataclasses.field(init=False)
        settings_: dict[str, str] = dataclasses.field(init=False)

    def learn(self, train: Labelled, valid: Labelled) -> np.ndarray:
        """Learn from judged queries. Each subclass writes this, and ``fit`` calls it on a fresh copy.

        Args:
            train: The queries to learn from.
            valid: Other queries, for choices such as when to stop.

        Returns:
            The predictions for ``valid``.
        """
        raise NotImplementedError

    @property
    def fitted(self) -> bool:
        """Whether ``fit`` has been called."""
        return hasattr(self, "settings_")

    def __repr__(self) -> str:
        return super().__repr__() + " (fitted)" * self.fitted

    def _require_fit(self) -> None:
        if not self.fitted:
            raise RuntimeError(f"{self!r} is not fitted. Call fit(frame, truth) first, or ppp.load a saved predictor.")
        now = settings(self)
        changed = [name for name, value in self.settings_.items() if now.get(name) != value]
        if changed:
            raise RuntimeError(f"{changed[0]}= of {self!r} has changed since it was fitted. Call fit again.")

    def _require_ready(self) -> None:
        if self.fitted or not self.works_unfitted:
            self._require_fit()

    def _without_results(self) -> float:
        self._require_ready()
        return super()._without_results()

    def _values(self, queries: Queries) -> np.ndarray:
        if len(queries):
            self._require_ready()
        return super()._values(queries)

    def _labelled(self, frame: pd.DataFrame, truth: Truth) -> Labelled:
        return self._in_range(Labelled.join(self._queries(frame), truth, self.measure))

    @staticmethod
    def _in_range(data: Labelled) -> Labelled:
        outside = np.flatnonzero(outside_unit_range(data.labels))
        if len(outside):
            raise ValueError(
                f"Query {data.queries.keys[outside[0]]!r} has the 'label' {data.labels[outside[0]]:g}, "
                "outside [0, 1]. Rescale the labels, or choose a measure in that range."
            )
        return data

    def fit(
        self, frame: pd.DataFrame, truth: Truth, valid: pd.DataFrame | None = None, valid_truth: Truth | None = None
    ) -> Self:
        """Learn afresh. If the fit fails or is interrupted, the predictor stays as it was.

        Args:
            frame: The training queries, or their results. Those that ``truth`` does not judge are left out.
            truth: Qrels (qid, docno, label), one label in [0, 1] a query (qid, label), or a teacher's soft
                judgments (qid, docno, judgment) as logits, probabilities or their logarithms. With a measure of
                answers, it is gold answers (qid, gold_answer), and the frame has ``qanswer``.
            valid: Validation queries. By default a tenth of the training queries is held out.
            valid_truth: Their truth. By default ``truth`` serves for both.

        Returns:
            This predictor.
        """
        as_measure(self.measure)
        train = self._labelled(frame, truth)
        train.require_learnable()
        if valid is None:
            held = assign_folds(train.groups, HOLD_OUT, self.seed) == 0
            train, held_out = train.subset(~held), dataclasses.replace(train.subset(held), spare=True)
        else:
            held_out = self._labelled(valid, truth if valid_truth is None else valid_truth)
            train = train.subset(~_repeats(train.queries, held_out.queries))
        learner = self.clone()
        with together():
            learner.validation_loss_ = log_loss(learner._learn(train, held_out), held_out.labels)
        learner.settings_ = settings(learner)
        self.__dict__ = learner.__dict__
        return self

    def _learn(self, train: Labelled, valid: Labelled) -> np.ndarray:
        """Where a family of predictors adds steps around ``learn``."""
        return self.learn(train, valid)

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        restored = super()._restore(state)
        if restored.fitted:
            # The saved arguments are those of the fit, and this release may describe them in other words.
            restored.settings_ = settings(restored)
        return restored

    def _state(self) -> dict[str, Any]:
        if self.fitted:
            self._require_fit()
        return super()._state()


def _repeats(train: Queries, valid: Queries) -> np.ndarray:
    """Which training queries are also validation queries. The text must agree too: both may be numbered from 1."""
    if not (train.has_text and valid.has_text):
        return np.zeros(len(train), dtype=bool)
    held = set(zip(valid.keys, valid.any_text, strict=True))
    repeats = np.array([query in held for query in zip(train.keys, train.any_text, strict=True)])
    if np.count_nonzero(~repeats) < MIN_TRAINING_GROUPS - 1:
        raise ValueError("The validation queries are the training queries. Pass other queries, or leave out valid=.")
    return repeats
