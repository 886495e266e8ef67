"""Running each query through the branch that was chosen for it, and losing none."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyterrier as pt

from ..core.frames import with_column
from ..core.queries import Queries

#: Each branch by its name. None passes a query's rows on as they are.
Branches = Mapping[str, pt.Transformer | None]


def dispatch(queries: Queries, chosen: np.ndarray, branches: Branches) -> list[pd.DataFrame]:
    """The branches' outputs, each with its name in ``qroute``. ``chosen`` has a branch's name for each query.

    A query for which its branch returns nothing tries the others in turn.
    """
    outputs = []
    for first in branches:
        waiting = chosen == first
        for name in dict.fromkeys([first, *branches]):
            if waiting.any():
                rows, branch = queries.subset(waiting).frame, branches[name]
                outputs.append(with_column(rows if branch is None else branch(rows), "qroute", name))
                waiting = waiting & ~queries.keys.isin(Queries(outputs[-1]).keys)
    return outputs


def merged(outputs: Sequence[pd.DataFrame], asked: Queries, predicted: pd.Series) -> pd.DataFrame:
    """The outputs as one frame, in the order of the queries, with the predictions in the column that they name."""
    routed = Queries(pd.concat([output for output in outputs if len(output)] or outputs, ignore_index=True))
    result = with_column(routed.frame, str(predicted.name), routed.broadcast(predicted.reindex(routed.keys).to_numpy()))
    order = np.argsort(routed.broadcast(asked.keys.get_indexer(routed.keys)), kind="stable")
    return result.iloc[order].reset_index(drop=True)
