"""What routing by a prediction is worth, at every budget."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..core.frames import id_strings
from . import bootstrap

#: The bands are computed at this many costs at most, and are straight between them.
_BAND_POINTS = 201


def aligned(**series: pd.Series) -> pd.DataFrame:
    """Series by qid, joined on the qids of the first."""
    columns = {name: pd.Series(s.to_numpy(float), id_strings(s.index)) for name, s in series.items()}
    index = next(iter(columns.values())).index
    table = pd.DataFrame({name: column.reindex(index) for name, column in columns.items()})
    for name, column in table.items():
        if column.isna().any():
            raise ValueError(f"{name}= has no value for query {column.index[column.isna()][0]!r}.")
    return table


@dataclass
class Upgrades:
    """Every query starts on the cheapest option. These are the moves to costlier ones, best expected value first."""

    #: Each query's true quality at the start.
    start: np.ndarray
    #: For each move: its query, its extra cost and its true gain.
    query: np.ndarray
    cost: np.ndarray
    gain: np.ndarray
    #: The last move of each run whose expected gains for their cost are equal.
    ends: np.ndarray

    @classmethod
    def of(cls, expected: np.ndarray, true: np.ndarray, costs: np.ndarray) -> "Upgrades":
        """Each query's moves follow the upper hull of its options, as its choice does when the price of cost falls."""
        rows, moves = np.arange(len(true)), []
        now = np.where(costs == costs.min(), expected, -np.inf).argmax(1)
        start = true[rows, now]
        while len(rows := rows[costs[now[rows]] < costs.max()]):
            extra = costs - costs[now[rows], None]
            rises = expected[rows] - expected[rows, now[rows], None]
            slopes = np.divide(rises, extra, out=np.full(extra.shape, -np.inf), where=extra > 0)
            best, places = slopes.argmax(1), np.arange(len(rows))
            moves.append((slopes[places, best], rows, extra[places, best], true[rows, best] - true[rows, now[rows]]))
            now[rows] = best
        slope, query, cost, gain = map(np.concatenate, zip(*moves, strict=True))
        order = np.argsort(-slope, kind="stable")
        ends = np.flatnonzero(np.r_[np.diff(slope[order]) != 0, True])
        return cls(start, query[order], cost[order], gain[order], ends)

    def quality(self, extra_costs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The mean quality at these mean extra costs. ``weights`` sum to 1. Tied moves are taken in random order."""
        cost, gain = (np.r_[0, np.cumsum(weights[self.query] * x)[self.ends]] for x in (self.cost, self.gain))
        return weights @ self.start + np.interp(extra_costs, cost, gain)


def _at_random(true: np.ndarray, costs: np.ndarray, extra_costs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The best mixture of options that knows nothing of the query."""
    means = (weights @ true)[None]
    return Upgrades.of(means, means, costs).quality(extra_costs, np.ones(1))


def _options(
    expected: pd.DataFrame, outcomes: pd.DataFrame, costs: Mapping[str, float] | None
) -> tuple[np.ndarray, ...]:
    outcomes = outcomes.set_index("qid") if isinstance(outcomes, pd.DataFrame) and "qid" in outcomes else outcomes
    if costs is None or not isinstance(outcomes, pd.DataFrame) or not set(expected) <= set(costs) & set(outcomes):
        raise ValueError(f"tradeoff needs a frame of outcomes and costs=, each with the options {list(expected)}.")
    columns = {f"expected {name}": expected[name] for name in expected} | {f"true {n}": outcomes[n] for n in expected}
    return *np.hsplit(aligned(**columns).to_numpy(), 2), np.array([costs[name] for name in expected], dtype=float)


def tradeoff(
    predicted: pd.Series | pd.DataFrame,
    easy: pd.Series | pd.DataFrame,
    hard: pd.Series | None = None,
    *,
    hard_cost: float = 1.0,
    costs: Mapping[str, float] | None = None,
    predictor_cost: float = 0.0,
    groups: pd.Series | None = None,
    resamples: int = 1000,
    confidence: float = 0.95,
    seed: int = 0,
) -> pd.DataFrame:
    """Compute the mean quality at every budget.

    For a ``Route``, the queries with the lowest predictions take the hard branch. For a ``Select``, call
    ``tradeoff(select.expected(queries), outcomes, costs=select.costs)``. Ties count as taken in random order.

    Args:
        predicted: The predictions by qid, or a frame of each option's expected quality.
        easy: The true quality of the cheap branch by qid, or a frame of each option's.
        hard: That of the costly branch, if there are two.
        hard_cost: What the costly branch costs for one query, beyond the cheap one.
        costs: What each option costs for one query, if ``predicted`` is a frame.
        predictor_cost: What one prediction costs.
        groups: A group for each qid. Queries of one group are resampled together.
        resamples: The bootstrap resamples behind the bands. With 0 there are none.
        confidence: The level of the bands.
        seed: Fixes the resamples.

    Returns:
        One row for each ``share`` of the way from the cheapest option to the costliest. ``cost`` includes the
        predictor's, and ``free_cost`` does not. ``predictor``, ``random`` and ``oracle`` are the quality when each of
        those chooses. ``lead`` is the predictor's over random routing at the same whole cost. It and ``predictor``
        have bands, in columns that end in "low" and "high".
    """
    if isinstance(predicted, pd.DataFrame):
        expected, true, prices = _options(predicted, easy, costs)
    elif hard is None:
        raise ValueError("tradeoff needs the true quality of both branches: tradeoff(predicted, easy, hard).")
    else:
        table = aligned(predicted=predicted, easy=easy, hard=hard).to_numpy()
        expected, true, prices = np.c_[0 * table[:, 0], -table[:, 0]], table[:, 1:], np.array([0.0, hard_cost])
    if not np.ptp(prices) > 0:
        raise ValueError("The options all cost the same, so there is no trade-off.")
    share, even = np.linspace(0, 1, len(true) + 1), np.full(len(true), 1 / len(true))
    extra, upgrades = share * np.ptp(prices), Upgrades.of(expected, true, prices)

    def curves(at: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        quality = upgrades.quality(at, weights)
        return [quality, quality - _at_random(true, prices, at + predictor_cost, weights)]

    curve = pd.DataFrame(
        {"share": share, "cost": predictor_cost + prices.min() + extra, "free_cost": prices.min() + extra}
    )
    curve["predictor"], lead = curves(extra, even)
    curve["random"] = _at_random(true, prices, extra, even)
    curve["oracle"], curve["lead"] = Upgrades.of(true, true, prices).quality(extra, even), lead
    group = np.arange(len(true))
    if groups is not None:
        group = aligned(
            predicted=pd.DataFrame(predicted).iloc[:, 0], groups=pd.Series(pd.factorize(groups)[0], groups.index)
        )["groups"].to_numpy()
    if resamples and (distinct := len(np.unique(group))) > 1:
        points = np.linspace(0, extra[-1], min(len(extra), _BAND_POINTS))
        drawn = np.array(
            [curves(points, w / w.sum()) for block in bootstrap.weightings(group, resamples, seed) for w in block.T]
        )
        for side, bounds in zip(("low", "high"), bootstrap.interval(drawn, confidence, distinct), strict=True):
            for name, bound in zip(("predictor", "lead"), bounds, strict=True):
                curve[f"{name} {side}"] = np.interp(extra, points, bound)
    return curve
