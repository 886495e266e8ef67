"""Spending a costly pipeline only on the queries that need it."""

import copy
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyterrier as pt

from ..core.frames import with_column
from ..core.predictor import Learned, Predictor
from ..core.queries import Queries
from ..core.stage import Stage
from ..core.targets import Truth
from .dispatch import dispatch, merged
from .gains import Quality, gain_labels
from .thresholds import budget_threshold


@dataclass(eq=False, repr=False)
class Route(Stage, pt.Estimator):
    """Sends each query whose prediction is below a threshold to ``hard``, and the rest to ``easy``.

    The column ``qroute`` records "hard", "easy" or "fallback". A query for which one branch returns nothing takes
    the other.

    Args:
        hard: The costly branch.
        easy: The cheap branch. By default the query's rows pass as they are.
        threshold: The fixed threshold. Give this or ``budget``.
        budget: The share of queries that may go to ``hard``. ``fit`` turns it into a threshold.
        predictor: Predicts inside the router, and is fitted by its ``fit``. Without it, ``column`` is read.
        gain: A measure or a function. ``predictor`` then learns (1 - hard's gain in it) / 2, so that the queries that
            ``hard`` helps most have the lowest predictions.
        retriever: Runs first, so that the router takes topics and knows which of them retrieved nothing.
        fallback: Gets those topics, which have no prediction.
        column: The column that holds the prediction.

    Attributes:
        predictor_: The fitted copy of ``predictor``, or None if nothing was learned.
        predictions_: With a budget, the sorted predictions for the queries that ``fit`` saw.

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
    predictor: Predictor | None = None
    gain: Quality | None = None
    retriever: pt.Transformer | None = None
    fallback: pt.Transformer | None = None
    column: str = "qpp"

    def __post_init__(self) -> None:
        if (self.threshold is None) == (self.budget is None):
            raise ValueError("Route takes either threshold= or budget=.")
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

    def _retrieve(self, frame: pd.DataFrame) -> pd.DataFrame:
        self._validate(frame)
        return frame if self.retriever is None else self.retriever(frame)

    def _predictions(self, predictor: Predictor | None, queries: Queries) -> np.ndarray:
        if predictor is None:
            return queries.predictions(self.column).to_numpy()
        if self.query and not predictor.query:
            (predictor := copy.copy(predictor)).query = self.query
        return predictor.predict(queries.frame).to_numpy()

    def fit(
        self,
        frame: pd.DataFrame,
        truth: Truth | None = None,
        valid: pd.DataFrame | None = None,
        valid_truth: Truth | None = None,
    ) -> Self:
        """Fit a copy of the predictor, if it learns and there is ``truth``. Then set the budget's threshold.

        Args:
            frame: Typical input.
            truth: Qrels, or one label a query.
            valid: Validation queries. If there are any, the budget's threshold is set on them.
            valid_truth: Their truth. By default ``truth`` serves for both.

        Returns:
            This router.
        """
        if self.predictor is None and self.budget is None:
            return self
        frame, valid = self._retrieve(frame), None if valid is None else self._retrieve(valid)
        predictor = self.predictor
        if isinstance(predictor, Learned) and truth is not None:
            valid_truth = truth if valid_truth is None else valid_truth
            if self.gain is not None:
                truth = gain_labels(self.gain, self.hard, self.easy, frame, truth)
                valid_truth = (
                    None if valid is None else gain_labels(self.gain, self.hard, self.easy, valid, valid_truth)
                )
            predictor = predictor.clone(query=predictor.query or self.query).fit(frame, truth, valid, valid_truth)
        elif self.gain is not None:
            raise ValueError("gain= is learned from the truth. Call fit(frame, qrels).")
        if self.budget is not None:
            self.predictions_ = np.sort(self._predictions(predictor, Queries(frame if valid is None else valid)))
        self.predictor_ = None if predictor is self.predictor else predictor
        return self

    @property
    def threshold_(self) -> float:
        """The threshold in force. With a budget, at most that share of the queries seen by ``fit`` lies below it."""
        if self.budget is None:
            assert self.threshold is not None
            return self.threshold
        if not hasattr(self, "predictions_"):
            raise RuntimeError(
                "A Route with budget= is not fitted yet. Call fit on typical queries to set its threshold."
            )
        return budget_threshold(self.predictions_, self.budget)

    def transform_inputs(self) -> list[list[str]]:
        """Tell PyTerrier's inspection what the router and its branches need.

        Returns:
            Lists of columns, any one of which is enough.
        """
        if self.retriever is not None:
            return self.input_columns()
        needs = [
            pt.inspect.transformer_inputs(b, strict=False) or [[]] for b in (self.easy, self.hard) if b is not None
        ]
        extra = [name for options in needs for name in options[0] if name != self.column]
        return [list(dict.fromkeys(columns + extra)) for columns in self.input_columns()]

    def transform_outputs(self, input_columns: list[str]) -> list[str]:
        """Tell PyTerrier's inspection what the router gives.

        Args:
            input_columns: The columns that reach it.

        Returns:
            The columns of its output.
        """
        self._validate(pd.DataFrame(columns=input_columns))
        columns = (
            input_columns if self.retriever is None else pt.inspect.transformer_outputs(self.retriever, input_columns)
        )
        columns = list(dict.fromkeys([*columns, self.column]))
        outputs = [columns if b is None else pt.inspect.transformer_outputs(b, columns) for b in (self.easy, self.hard)]
        return list(dict.fromkeys([*outputs[0], *outputs[1], "qroute", self.column]))

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        """Route the queries.

        Args:
            inp: Queries or results.

        Returns:
            The branches' outputs in the order of the queries, with ``qroute`` and the prediction.
        """
        if not len(inp):
            try:
                return pd.DataFrame(columns=self.transform_outputs(list(inp.columns)))
            except pt.inspect.InspectError:  # a branch that cannot take an empty frame
                return inp.assign(qroute="easy", **{self.column: 0.0})
        if self.gain is not None and not hasattr(self, "predictor_"):
            raise RuntimeError("A Route with gain= is not fitted yet. Call fit(frame, qrels).")
        queries = Queries(self._retrieve(inp))
        asked = queries if self.retriever is None else Queries(inp)
        values = self._predictions(getattr(self, "predictor_", None) or self.predictor, queries)
        queries = Queries(with_column(queries.frame, self.column, queries.broadcast(values)))
        chosen = np.where(values < self.threshold_, "hard", "easy")
        outputs = dispatch(queries, chosen, {"easy": self.easy, "hard": self.hard})
        outputs += dispatch(asked, np.where(asked.keys.isin(queries.keys), "", "fallback"), {"fallback": self.fallback})
        return merged(outputs, asked, pd.Series(values, queries.keys, name=self.column))

    def _state(self) -> dict[str, Any]:
        # The fitted copy stands in for the predictor that it was made from.
        state = super()._state()
        return state | {"predictor": self.predictor_, "predictor_": None} if state.get("predictor_") else state
