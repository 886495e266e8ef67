"""Labels that say how much a costly branch helps each query."""

from collections.abc import Callable

import pandas as pd
from ir_measures import Measure

from ..core.frames import id_strings
from ..core.queries import Queries
from ..core.targets import Truth, judges_outputs, true_values
from .branches import Branch, run_branch

#: A measure, or a function from a branch's output and the truth to its quality in [0, 1] by qid.
Quality = Measure | str | Callable[[pd.DataFrame, Truth], pd.Series]


def branch_quality(quality: Quality, branch: Branch, queries: Queries, truth: Truth) -> pd.Series:
    """Run a branch, and give its quality by qid. A query for which it returns nothing has 0."""
    output = run_branch(branch, queries)
    if isinstance(quality, Measure | str):
        return true_values(Queries(output), truth, quality)
    given = quality(output, truth)
    values = pd.Series(given.to_numpy(float), id_strings(given.index))
    return values.combine_first(pd.Series(0.0, queries.keys.difference(Queries(output).keys)))


def gain_labels(quality: Quality, hard: Branch, easy: Branch, frame: pd.DataFrame, truth: Truth) -> pd.Series:
    """(1 - gain) / 2 by qid, so that the queries that ``hard`` helps most have the lowest labels."""
    if isinstance(quality, Measure | str) and not judges_outputs(truth):
        raise ValueError("The gain in a measure is computed from qrels or gold answers, not from one label a query.")
    queries = Queries(frame)
    gain = branch_quality(quality, hard, queries, truth) - branch_quality(quality, easy, queries, truth)
    return ((1 - gain) / 2).dropna()
