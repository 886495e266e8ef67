"""What Route and Select share: a retriever inside, and PyTerrier's inspection."""

import copy
from dataclasses import dataclass
from typing import TypeVar

import pandas as pd
import pyterrier as pt

from ..core.jobs import own_job
from ..core.predictor import Predictor
from ..core.queries import Queries
from ..core.stage import Stage
from .branches import Branch, needed_columns, output_columns

P = TypeVar("P", bound=Predictor)


@dataclass(eq=False, repr=False, kw_only=True)
class Router(Stage, pt.Estimator):
    """A stage that sends each query down one of several branches, and names it in the column ``qroute``.

    Args:
        retriever: Runs first, so that the router takes topics and knows which of them retrieved nothing.
        column: The column that holds the prediction.
    """

    retriever: pt.Transformer | None = None
    column: str = "qpp"

    def _branches(self) -> dict[str, Branch]:
        raise NotImplementedError

    def _route(self, queries: Queries, asked: Queries) -> pd.DataFrame:
        """The output for ``asked``, of which ``queries`` are those that have rows after any retriever."""
        raise NotImplementedError

    def _retrieve(self, frame: pd.DataFrame) -> pd.DataFrame:
        self._validate(frame)
        return frame if self.retriever is None else self.retriever(frame)

    def _with_query(self, predictor: P) -> P:
        """The predictor, reading the router's column for the query unless it names its own."""
        if self.query and not predictor.query:
            (predictor := copy.copy(predictor)).query = self.query
        return predictor

    def transform_inputs(self) -> list[list[str]]:
        """Tell PyTerrier's inspection what the router and its branches need.

        Returns:
            Lists of columns, any one of which is enough.
        """
        if self.retriever is not None:
            return self.input_columns()
        return needed_columns(list(self._branches().values()), self.input_columns(), self.column)

    def transform_outputs(self, input_columns: list[str]) -> list[str]:
        """Tell PyTerrier's inspection what the router gives.

        Args:
            input_columns: The columns that reach it.

        Returns:
            The columns of its output.
        """
        self._validate(pd.DataFrame(columns=input_columns))
        if self.retriever is not None:
            input_columns = pt.inspect.transformer_outputs(self.retriever, input_columns)
        columns = output_columns(list(self._branches().values()), list(dict.fromkeys([*input_columns, self.column])))
        return list(dict.fromkeys([*columns, "qroute", self.column]))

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
                return inp.assign(**{self.column: 0.0}, qroute="")
        with own_job():
            queries = Queries(self._retrieve(inp), self.query)
            return self._route(queries, queries if self.retriever is None else Queries(inp, self.query))
