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
    """Mean quality when the ``share`` of queries with the lowest predictions takes the hard branch.

    ``easy`` and ``hard`` are each branch's true quality by qid. The costs are per query, beyond the easy branch's.
    The columns are share, cost (the predictor's included), free_cost (without it), and the quality when the queries
    are chosen by the predictor, at random and by an oracle. Tied predictions count as taken in random order.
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
