"""Running each query through the branch that was chosen for it, and losing none."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyterrier as pt

from ..core.frames import with_column
from ..core.queries import Queries
from .branches import Branch, run_branch

#: A branch that fails on this many single queries in a row is down, and is not asked for the rest of the batch.
_OUTAGE = 4


def _served(output: pd.DataFrame) -> pd.DataFrame:
    """The rows of a branch's output, other than those whose LLM failed to reply."""
    return output[output["qanswer_state"] != "failed"] if "qanswer_state" in output else output


@dataclass
class _Runner:
    name: str
    branch: Branch
    errors: list[Exception] = field(default_factory=list)
    failures_in_a_row: int = 0

    def run(self, queries: Queries) -> list[pd.DataFrame]:
        """A batch that fails is halved, so that one bad query does not take the others with it."""
        if self.failures_in_a_row >= _OUTAGE:
            return []
        try:
            output = run_branch(self.branch, queries)
        except pt.validate.InputValidationError:  # the pipeline is put together wrongly
            raise
        except Exception as error:
            self.errors.append(error)
            if len(queries) == 1:
                self.failures_in_a_row += 1
                return []
            first = np.arange(len(queries)) < len(queries) // 2
            return self.run(queries.subset(first)) + self.run(queries.subset(~first))
        self.failures_in_a_row = 0
        return [with_column(output, "qroute", self.name)] if len(output) else []


def dispatch(queries: Queries, preferences: np.ndarray, branches: Mapping[str, Branch]) -> list[pd.DataFrame]:
    """The branches' outputs, each with its name in ``qroute``.

    ``preferences`` has a row of branch numbers for each query, with -1 for none. A query for which one branch fails or
    returns nothing takes the next. If a query is left over and a branch has failed, that error is raised.
    """
    runners = [_Runner(name, branch) for name, branch in branches.items()]
    outputs, unanswered, waiting = [], [], np.ones(len(queries), dtype=bool)
    for choices in preferences.T:
        for number, runner in enumerate(runners):
            if (chosen := waiting & (choices == number)).any():
                for output in runner.run(queries.subset(chosen)):
                    outputs.append(served := _served(output))
                    unanswered += [output] * (len(served) < len(output))
                    waiting &= ~queries.keys.isin(Queries(served).keys)
    for output in unanswered:  # where no other branch did better, the failed reply stands
        rows = Queries(output)
        outputs.append(rows.subset(rows.keys.isin(queries.keys[waiting])).frame)
        waiting &= ~queries.keys.isin(rows.keys)
    for runner in (runner for runner in runners if runner.errors):
        if waiting.any():
            raise runner.errors[0]
        warnings.warn(
            f"{runner.name!r} failed ({runner.errors[0]!r:.200}), so some queries took another branch.", stacklevel=3
        )
    return [output for output in outputs if len(output)]


def merged(outputs: Sequence[pd.DataFrame], asked: Queries, column: str, predicted: pd.DataFrame) -> pd.DataFrame:
    """The outputs as one frame, in the order of the queries. ``predicted`` has a value by qid for each ``qroute``."""
    if not outputs:
        return asked.frame[:0].assign(qroute="", **{column: 0.0})
    routed = Queries(pd.concat(outputs, ignore_index=True))
    table = predicted.reindex(routed.keys).to_numpy()
    values = table[np.arange(len(routed)), predicted.columns.get_indexer(routed.first("qroute"))]
    result = with_column(routed.frame, column, routed.broadcast(values))
    order = np.argsort(routed.broadcast(asked.keys.get_indexer(routed.keys)), kind="stable")
    return result.iloc[order].reset_index(drop=True)
