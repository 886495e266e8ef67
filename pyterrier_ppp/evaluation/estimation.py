"""Estimating systems' mean quality, and their differences, from many predictions and a few judgments."""

import itertools
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import Measure

from ..core.jobs import own_job
from ..core.targets import DEFAULT_MEASURE, Truth
from .inference import Mean, difference_bounds, plain_mean, powered_mean
from .predictions import Source
from .systems import System, own, results_of

_MIN_LABELS = 3
Results: TypeAlias = pd.DataFrame | pt.Transformer


def _row(name: str, mean: Mean, confidence: float, bounds: tuple[float, float] = (-np.inf, np.inf)) -> dict[str, Any]:
    value, low, high = np.clip([mean.value, *mean.interval(confidence)], *bounds)
    return {"name": name, "mean": value, "low": low, "high": high}


def _with_labels(name: str, terms: list[tuple[int, System]], groups: pd.Series, confidence: float) -> dict[str, Any]:
    """The mean of a sum of systems with these signs. A query for which none has results is known to give 0."""
    qids = groups.index[np.any([groups.index.isin(system.queries.keys) for _, system in terms], 0)]
    values = [system.true.reindex(qids).where(qids.isin(system.queries.keys), 0.0).to_numpy() for _, system in terms]
    signs, scale = np.array([sign for sign, _ in terms]), np.nan_to_num(np.r_[0, 1, *values])
    true, predicted = signs @ np.array(values), signs @ np.array([system.filled(qids) for _, system in terms])
    judged, group = ~np.isnan(true), groups[qids].to_numpy()
    counts = {"judged": int(judged.sum()), "queries": len(groups), "no results": 1 - len(qids) / len(groups)}
    if not len(qids):
        return _row(name, Mean(0.0, 0.0, 1), confidence) | {"labels alone": 0.0} | counts
    if (distinct := len(np.unique(group[judged]))) < _MIN_LABELS:
        raise ValueError(
            f"{name!r} needs {_MIN_LABELS} judged queries with results and of different groups, not {distinct}."
        )
    bounds = (-np.ptp(scale), np.ptp(scale)) if len(terms) > 1 else (scale.min(), scale.max())
    unseen = difference_bounds(true, bounds[1]) if len(terms) > 1 else bounds
    mean = powered_mean(true, predicted, group, unseen).among(len(qids) / len(groups), len(groups))
    return (
        _row(name, mean, confidence, bounds) | {"labels alone": true[judged].mean() * len(qids) / len(groups)} | counts
    )


def _judged(systems: dict[str, System], confidence: float) -> list[dict[str, Any]]:
    groups = {name: system.groups() for name, system in systems.items()}
    rows = []
    for name, system in systems.items():
        rows.append(_with_labels(name, [(1, system)], groups[name], confidence))
    for (first, a), (second, b) in itertools.combinations(systems.items(), 2):
        if len(lacking := groups[first].index.symmetric_difference(groups[second].index)):
            raise ValueError(
                f"Only one of {first!r} and {second!r} has query {lacking[0]!r}. Pass the same topics= for both, so "
                "that a query without results counts as 0, or estimate each apart."
            )
        row = _with_labels(f"{second} - {first}", [(1, b), (-1, a)], groups[first], confidence)
        rows.append(row | {"no results": np.nan})
    return rows


def _drift(periods: dict[str, System], confidence: float) -> list[dict[str, Any]]:
    means, rows = {}, {}
    for name, period in periods.items():
        groups = period.groups()
        if groups.nunique() < _MIN_LABELS:
            raise ValueError(f"{name!r} needs at least {_MIN_LABELS} different queries, and has {groups.nunique()}.")
        means[name] = plain_mean(period.filled(groups.index), groups.to_numpy())
        counts = {"judged": 0, "queries": len(groups), "no results": 1 - len(period.queries) / len(groups)}
        rows[name] = _row(name, means[name], confidence) | counts
    changes = [
        _row(f"{second} - {first}", means[second].minus(means[first]), confidence)
        | {"judged": 0, "queries": rows[first]["queries"] + rows[second]["queries"]}
        | {"no results": rows[second]["no results"] - rows[first]["no results"]}
        for first, second in itertools.combinations(periods, 2)
    ]
    return [*rows.values(), *changes]


@own_job()
def estimate(
    results: Results | Mapping[str, Results],
    truth: Truth | Mapping[str, Truth] | None = None,
    *,
    predictor: Source | Mapping[str, Source] = "qpp",
    topics: pd.DataFrame | Mapping[str, pd.DataFrame] | None = None,
    measure: Measure | str = DEFAULT_MEASURE,
    confidence: float = 0.95,
) -> pd.DataFrame:
    """Estimate each system's mean quality, and each difference between two, from many queries of which few are judged.

    The intervals hold however biased the predictor is, as long as the judged queries are a random sample and the
    predictor has not learned from them. A better predictor makes them narrower.

    Without ``truth``, this compares one pipeline's mean prediction between periods of traffic. It refuses different
    systems then, as a predictor's bias differs between them.

    Args:
        results: Results or a pipeline, or a dict of them by name.
        truth: Qrels or gold answers for a few queries. Or their labels: a dict by system, or a column for each.
        predictor: A predictor, the name of a column or a Series by qid, or a dict of those by system.
        topics: The queries that were asked, or a dict of them by period. Those that retrieved nothing count as 0.
        measure: What to compute from qrels or gold answers.
        confidence: The level of the intervals.

    Returns:
        A row for each system, and one named "B - A" for each pair: ``name``, ``mean``, ``low``, ``high``, the mean from
        the ``labels alone``, the numbers of ``judged`` and all ``queries``, and the share with ``no results``.

    Example:
        >>> answers = pd.DataFrame({"qid": range(200), "qpp": [0.2, 0.9, 0.9, 0.9] * 50})
        >>> labels = pd.DataFrame({"qid": [0, 1, 2, 4, 5, 8, 9, 12], "label": [0, 1, 1, 0, 1, 0, 1, 0]})
        >>> ppp.estimate(answers, labels)[["mean", "labels alone"]].round(2)
           mean  labels alone
        0  0.75           0.5
    """
    if not 0 < confidence < 1:
        raise ValueError(f"confidence= must lie between 0 and 1, not {confidence!r}.")
    if not isinstance(results, Mapping):
        results = dict.fromkeys(topics if isinstance(topics, Mapping) else ["results"], results)
    if not results or (len(results) > 1 and truth is not None and isinstance(predictor, pd.Series)):
        raise ValueError("estimate needs one or more systems, and each its own predictions: a dict of Series by name.")
    systems = {}
    for name, system in results.items():
        asked, known = own(topics, name, "topics"), own(truth, name, "truth")
        systems[name] = System.of(
            name, results_of(system, asked), asked, own(predictor, name, "predictor"), known, measure
        )
    if truth is not None:
        if len(systems) > 1 and not isinstance(truth, Mapping) and any(s.has_labels for s in systems.values()):
            raise ValueError(
                "One label a query cannot serve several systems. Pass qrels, or a dict of labels by system."
            )
        return pd.DataFrame(_judged(systems, confidence))
    pipelines = {id(system) for system in results.values() if not isinstance(system, pd.DataFrame)}
    if len(pipelines) > 1 or any(a.differs_from(b) for a, b in itertools.combinations(systems.values(), 2)):
        raise ValueError(
            "These are different systems, and predictions alone cannot rank those: a predictor favours the ones that "
            "resemble it. Judge about 30 random queries, and pass their qrels."
        )
    return pd.DataFrame(_drift(systems, confidence))
