"""What routing by a prediction is worth, at every budget."""

import numpy as np
import pandas as pd

from ..core.frames import id_strings


def aligned(**series: pd.Series) -> pd.DataFrame:
    """Series by qid, joined on the qids of the first."""
    columns = {name: pd.Series(s.to_numpy(float), id_strings(s.index)) for name, s in series.items()}
    index = next(iter(columns.values())).index
    table = pd.DataFrame({name: column.reindex(index) for name, column in columns.items()})
    for name, column in table.items():
        if column.isna().any():
            raise ValueError(f"{name}= has no value for query {column.index[column.isna()][0]!r}.")
    return table


def tradeoff(
    predicted: pd.Series, easy: pd.Series, hard: pd.Series, *, hard_cost: float = 1.0, predictor_cost: float = 0.0
) -> pd.DataFrame:
    """Compute the mean quality at every budget, when the queries with the lowest predictions take the hard branch.

    Tied predictions count as taken in random order.

    Args:
        predicted: The predictions, by qid.
        easy: The true quality of the cheap branch, by qid.
        hard: That of the costly branch.
        hard_cost: What the costly branch costs for one query, beyond the cheap one.
        predictor_cost: What one prediction costs.

    Returns:
        One row for each ``share`` of queries on the hard branch. ``cost`` includes the predictor's, and ``free_cost``
        does not. ``predictor``, ``random`` and ``oracle`` are the quality when each of those chooses the queries.
    """
    table = aligned(predicted=predicted, easy=easy, hard=hard)
    gain, share = table["hard"] - table["easy"], np.linspace(0, 1, len(table) + 1)
    in_order = gain.groupby(table["predicted"]).transform("mean").to_numpy()[np.argsort(table["predicted"].to_numpy())]

    def quality(gains: np.ndarray) -> np.ndarray:
        return table["easy"].mean() + np.r_[0, np.cumsum(gains)] / len(table)

    return pd.DataFrame(
        {
            "share": share,
            "cost": predictor_cost + share * hard_cost,
            "free_cost": share * hard_cost,
            "predictor": quality(in_order),
            "random": quality(np.full(len(table), gain.mean())),
            "oracle": quality(np.sort(gain)[::-1]),
        }
    )
