"""Spending a costly pipeline only on the queries that need it."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyterrier as pt

from ..core.frames import with_column
from ..core.jobs import own_job
from ..core.predictor import Learned, Predictor
from ..core.queries import Queries
from ..core.splits import assign_folds, shares_a_group
from ..core.targets import DEFAULT_MEASURE, Labelled, Truth
from ..learning.stacking import fitted_copy
from .branches import Branch
from .dispatch import dispatch, merged
from .gains import Quality, gain_labels
from .router import Router
from .thresholds import budget_threshold, error_threshold


@dataclass(eq=False, repr=False)
class Route(Router):
    """Sends each query whose prediction is below a threshold to ``hard``, and the rest to ``easy``.

    The column ``qroute`` records "hard", "easy" or "fallback". A query for which one branch fails or returns
    nothing takes the other. A branch that retrieves gets topics, and any other gets the rows that reach the router.

    Args:
        hard: The costly branch.
        easy: The cheap branch. By default the query's rows pass as they are.
        threshold: The fixed threshold. Give this, ``budget`` or ``max_error``.
        budget: The share of queries that may go to ``hard``. ``fit`` turns it into a threshold.
        max_error: The share of the queries on ``easy`` that may be wrong. ``fit`` finds a threshold that keeps to it
            with 90% confidence, on queries like those that it saw. If it finds none, it warns, and all go to ``hard``.
            A query for ``hard`` then never takes ``easy``.
        predictor: Predicts inside the router, and is fitted by its ``fit``. Without it, ``column`` is read.
        gain: A measure or a function. ``predictor`` then learns (1 - hard's gain in it) / 2, so that the queries that
            ``hard`` helps most have the lowest predictions.
        fallback: Gets the topics for which ``retriever`` found nothing. They have no prediction.

    Attributes:
        predictor_: The fitted copy of ``predictor``, or None if nothing was learned.
        predictions_: With a budget, the sorted predictions for the queries that ``fit`` saw.
        held_out_: With ``max_error``, the predictions, errors and groups of the queries that set the threshold.

    Example:
        >>> predicted = pd.DataFrame({"qid": ["a", "b"], "query": ["kite", "owl"], "qpp": [0.9, 0.2]})
        >>> ppp.Route(hard=pt.apply.qanswer(lambda row: "?"), threshold=0.5)(predicted).qroute.tolist()
        ['easy', 'hard']
    """

    hard: pt.Transformer
    easy: pt.Transformer | None = None
    _: KW_ONLY
    threshold: float | None = None
    budget: float | None = None
    max_error: float | None = None
    predictor: Predictor | None = None
    gain: Quality | None = None
    fallback: pt.Transformer | None = None

    def __post_init__(self) -> None:
        if [self.threshold, self.budget, self.max_error].count(None) != 2:
            raise ValueError("Route takes one of threshold=, budget= and max_error=.")
        if self.max_error is not None and not (0 < self.max_error < 1 and self.gain is None):
            raise ValueError("max_error= is a share between 0 and 1, and does not go with gain=.")
        if (self.budget is not None and not 0 <= self.budget <= 1) or np.isnan(self.threshold or 0):
            raise ValueError("budget= is a share between 0 and 1, and threshold= a number.")
        if self.gain is not None and not isinstance(self.predictor, Learned):
            raise ValueError("gain= needs a predictor= that learns.")
        if (self.fallback is None) != (self.retriever is None):
            raise ValueError("fallback= and retriever= go together: only the retriever's caller sees who got nothing.")

    def input_columns(self) -> list[list[str]]:
        if self.retriever is not None:
            return [["qid", "query"]]
        return [["qid", self.column]] if self.predictor is None else self.predictor._accepted()

    def _remedy(self, missing: list[str]) -> str:
        if self.predictor is not None:
            return self.predictor._remedy(missing)
        return "Put a predictor in front. One that learns goes inside, as predictor=, since fit does not apply it."

    def _branches(self) -> dict[str, Branch]:
        return {"easy": self.easy, "hard": self.hard}

    def _predictions(self, predictor: Predictor | None, queries: Queries) -> np.ndarray:
        if predictor is None:
            return queries.predictions(self.column).to_numpy()
        return self._with_query(predictor).predict(queries.frame).to_numpy()

    def _labelled(self, frame: pd.DataFrame, truth: Truth) -> Labelled:
        queries = Queries(frame, self.query or getattr(self.predictor, "query", None))
        return Learned._in_range(Labelled.join(queries, truth, getattr(self.predictor, "measure", DEFAULT_MEASURE)))

    def _fit_promise(self, train: Labelled, held: Labelled | None) -> None:
        """The predictor never sees the queries that set the threshold, nor any of their groups."""
        predictor = self.predictor
        if isinstance(predictor, Learned):
            if held is None:
                half = assign_folds(train.groups, 2, predictor.seed) == 0
                train, held = train.subset(~half), train.subset(half)
            elif not len(train := train.subset(~shares_a_group(train.queries, held.queries))):
                raise ValueError("Every training query shares its text or 'qgroup' with a validation query.")
            predictor = fitted_copy(self._with_query(predictor), train)
        held = train if held is None else held
        predictions = self._predictions(predictor, held.queries)
        self.held_out_ = {"predictions": predictions, "errors": (1 - held.labels).clip(0, 1), "groups": held.groups}
        self.predictor_ = None if predictor is self.predictor else predictor
        vars(self).pop("_promise", None)
        if self.threshold_ == np.inf:
            warnings.warn(
                f"No threshold can promise max_error={self.max_error} on {len(held):,} queries in "
                f"{len(np.unique(held.groups)):,} groups, so every query will go to hard=. Label more, or allow more.",
                stacklevel=1,
            )

    @own_job()
    def fit(
        self,
        frame: pd.DataFrame,
        truth: Truth | None = None,
        valid: pd.DataFrame | None = None,
        valid_truth: Truth | None = None,
    ) -> Self:
        """Fit a copy of the predictor, if it learns and there is ``truth``. Then set the threshold.

        Args:
            frame: Typical input.
            truth: Qrels, or one label a query. For ``max_error``, a query's error is 1 less its true value.
            valid: Validation queries. If there are any, the threshold is set on them. Without them, ``max_error``
                keeps half of the groups from the predictor for that. A prediction in ``column`` must likewise come
                from a predictor that did not learn from these queries.
            valid_truth: Their truth. By default ``truth`` serves for both.

        Returns:
            This router.
        """
        if self.predictor is None and self.threshold is not None:
            return self
        frame, valid = self._retrieve(frame), None if valid is None else self._retrieve(valid)
        predictor, valid_truth = self.predictor, truth if valid_truth is None else valid_truth
        if self.max_error is not None:
            if truth is None:
                raise ValueError("max_error= needs to know which queries were right. Call fit(frame, labels).")
            self._fit_promise(
                self._labelled(frame, truth), None if valid is None else self._labelled(valid, valid_truth)
            )
            return self
        if isinstance(predictor, Learned) and truth is not None:
            if self.gain is not None:
                truth = gain_labels(self.gain, self.hard, self.easy, frame, truth)
                valid_truth = (
                    None if valid is None else gain_labels(self.gain, self.hard, self.easy, valid, valid_truth)
                )
            predictor = self._with_query(predictor).clone().fit(frame, truth, valid, valid_truth)
        elif self.gain is not None:
            raise ValueError("gain= is learned from the truth. Call fit(frame, qrels).")
        if self.budget is not None:
            self.predictions_ = np.sort(self._predictions(predictor, Queries(frame if valid is None else valid)))
        self.predictor_ = None if predictor is self.predictor else predictor
        return self

    @property
    def threshold_(self) -> float:
        """The threshold in force. With a budget, at most that share of the queries seen by ``fit`` lies below it."""
        if self.threshold is not None:
            return self.threshold
        if not hasattr(self, "held_out_" if self.budget is None else "predictions_"):
            raise RuntimeError("This Route is not fitted yet. Call fit on typical queries to set its threshold.")
        if self.budget is not None:
            return budget_threshold(self.predictions_, self.budget)
        assert self.max_error is not None
        if (known := vars(self).get("_promise")) is None or known[0] != self.max_error:
            known = vars(self)["_promise"] = self.max_error, error_threshold(**self.held_out_, max_error=self.max_error)
        return known[1]

    def _route(self, queries: Queries, asked: Queries) -> pd.DataFrame:
        if self.gain is not None and not hasattr(self, "predictor_"):
            raise RuntimeError("A Route with gain= is not fitted yet. Call fit(frame, qrels).")
        threshold = self.threshold_
        values = self._predictions(getattr(self, "predictor_", None) or self.predictor, queries)
        queries = Queries(with_column(queries.frame, self.column, queries.broadcast(values)), self.query)
        hard = (values < threshold).astype(int)
        # A query that is too risky for a promised error rate must not reach easy, even if hard fails.
        second = 1 - hard if self.max_error is None else np.where(hard, -1, 1)
        outputs = dispatch(queries, np.c_[hard, second], self._branches())
        if len(empty := asked.subset(~asked.keys.isin(queries.keys))):
            outputs += dispatch(empty, np.zeros((len(empty), 1), int), {"fallback": self.fallback})
        predicted = pd.DataFrame(dict.fromkeys(("easy", "hard", "fallback"), values), queries.keys)
        return merged(outputs, asked, self.column, predicted)

    def _state(self) -> dict[str, Any]:
        # The fitted copy stands in for the predictor that it was made from.
        state = super()._state()
        return state | {"predictor": self.predictor_, "predictor_": None} if state.get("predictor_") else state
