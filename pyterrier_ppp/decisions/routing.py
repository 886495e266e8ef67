"""Spending a costly pipeline only on the queries that need it."""

import dataclasses
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import Measure

from ..core.base import Learned, Predictor, Stage, Truth
from ..core.frames import Queries, id_strings, with_column
from ..core.targets import true_values

#: From a branch's output and the truth, to its quality in [0, 1] by qid.
Quality = Callable[[pd.DataFrame, Truth], pd.Series]


@dataclass(eq=False, repr=False)
class Route(Stage, pt.Estimator):
    """Sends each query whose prediction is below a threshold to ``hard``, and the rest to ``easy``.

    The column ``qroute`` records "hard", "easy" or "fallback". A query for which one branch returns nothing takes
    the other.

    Args:
        easy: The cheap branch. By default the query's rows pass as they are.
        threshold: The fixed threshold. Give this or ``budget``.
        budget: The share of queries that may go to ``hard``. ``fit`` turns it into a threshold.
        predictor: Predicts inside the router, and is fitted by its ``fit``. Without it, ``column`` is read.
        gain: A measure or a function. ``predictor`` then learns (1 - hard's gain in it) / 2, so that the queries that
            ``hard`` helps most have the lowest predictions.
        retriever: Runs first, so that the router takes topics and knows which of them retrieved nothing.
        fallback: Gets those topics, which have no prediction.
    """

    hard: pt.Transformer
    easy: pt.Transformer | None = None
    _: KW_ONLY
    threshold: float | None = None
    budget: float | None = None
    predictor: Predictor | None = None
    gain: Measure | str | Quality | None = None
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

    def _inputs(self) -> list[list[str]]:
        if self.retriever is not None:
            return [["qid", "query"]]
        return [["qid", self.column]] if self.predictor is None else self.predictor._inputs()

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
        return predictor.predict(queries.frame).to_numpy()

    def _gain_labels(self, frame: pd.DataFrame, truth: Truth) -> pd.Series:
        def quality(output: pd.DataFrame) -> pd.Series:
            if isinstance(self.gain, Measure | str):
                return true_values(Queries(output), truth, self.gain)
            assert self.gain is not None
            values = self.gain(output, truth)
            return pd.Series(values.to_numpy(float), id_strings(values.index))

        if isinstance(self.gain, Measure | str) and not {"docno", "doc_id"} & set(pd.DataFrame(truth).columns):
            raise ValueError(
                "The gain in a measure is computed from qrels (qid, docno, label), not from one label a query."
            )
        return (
            (1 - quality(self.hard(frame)) + quality(frame if self.easy is None else self.easy(frame))) / 2
        ).dropna()

    def fit(
        self,
        frame: pd.DataFrame,
        truth: Truth | None = None,
        valid: pd.DataFrame | None = None,
        valid_truth: Truth | None = None,
    ) -> Self:
        """Fit a copy of the predictor, if it learns and there is ``truth``. Then set the budget's threshold."""
        if self.predictor is None and self.budget is None:
            return self
        frame, valid = self._retrieve(frame), None if valid is None else self._retrieve(valid)
        predictor = self.predictor
        if isinstance(predictor, Learned) and truth is not None:
            valid_truth = truth if valid_truth is None else valid_truth
            if self.gain is not None:
                truth = self._gain_labels(frame, truth)
                valid_truth = None if valid is None else self._gain_labels(valid, valid_truth)
            predictor = dataclasses.replace(predictor).fit(frame, truth, valid, valid_truth)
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
        count = int(self.budget * len(self.predictions_) + 1e-9)
        if count in (0, len(self.predictions_)):
            return np.inf if count else -np.inf
        # Between two predictions, so that rounding cannot move either across it.
        above = self.predictions_[count]
        below = self.predictions_[self.predictions_ < above]
        return float((below[-1] + above) / 2 if len(below) else above)

    def _branch(self, name: str, rows: pd.DataFrame) -> pd.DataFrame:
        branch = getattr(self, name)
        return with_column(rows if branch is None else branch(rows), "qroute", name)

    def transform_inputs(self) -> list[list[str]]:
        if self.retriever is not None:
            return self._inputs()
        needs = [
            pt.inspect.transformer_inputs(b, strict=False) or [[]] for b in (self.easy, self.hard) if b is not None
        ]
        extra = [name for options in needs for name in options[0] if name != self.column]
        return [list(dict.fromkeys(columns + extra)) for columns in self._inputs()]

    def transform_outputs(self, input_columns: list[str]) -> list[str]:
        self._validate(pd.DataFrame(columns=input_columns))
        columns = (
            input_columns if self.retriever is None else pt.inspect.transformer_outputs(self.retriever, input_columns)
        )
        columns = list(dict.fromkeys([*columns, self.column]))
        outputs = [columns if b is None else pt.inspect.transformer_outputs(b, columns) for b in (self.easy, self.hard)]
        return list(dict.fromkeys([*outputs[0], *outputs[1], "qroute", self.column]))

    def transform(self, inp: pd.DataFrame) -> pd.DataFrame:
        if not len(inp):
            try:
                return pd.DataFrame(columns=self.transform_outputs(list(inp.columns)))
            except pt.inspect.InspectError:  # a branch that cannot take an empty frame
                return inp.assign(qroute="easy", **{self.column: 0.0})
        if self.gain is not None and not hasattr(self, "predictor_"):
            raise RuntimeError("A Route with gain= is not fitted yet. Call fit(frame, qrels).")
        queries, outputs = Queries(self._retrieve(inp)), []
        asked = queries if self.retriever is None else Queries(inp)
        predicted = pd.Series(
            self._predictions(getattr(self, "predictor_", None) or self.predictor, queries), queries.keys
        )
        queries = Queries(with_column(queries.frame, self.column, queries.broadcast(predicted.to_numpy())))
        is_hard = predicted.to_numpy() < self.threshold_
        for name, other, chosen in (("easy", "hard", ~is_hard), ("hard", "easy", is_hard)):
            if chosen.any():
                outputs.append(self._branch(name, queries.subset(chosen).frame))
                if (lost := chosen & ~queries.keys.isin(Queries(outputs[-1]).keys)).any():
                    outputs.append(self._branch(other, queries.subset(lost).frame))
        if (empty := ~asked.keys.isin(queries.keys)).any():
            outputs.append(self._branch("fallback", asked.subset(empty).frame))
        routed = Queries(pd.concat([output for output in outputs if len(output)] or outputs, ignore_index=True))
        result = with_column(routed.frame, self.column, routed.broadcast(predicted.reindex(routed.keys).to_numpy()))
        order = np.argsort(routed.broadcast(asked.keys.get_indexer(routed.keys)), kind="stable")
        return result.iloc[order].reset_index(drop=True)

    def _state(self) -> dict[str, Any]:
        # The fitted copy stands in for the predictor that it was made from.
        state = super()._state()
        return state | {"predictor": self.predictor_, "predictor_": None} if state.get("predictor_") else state
