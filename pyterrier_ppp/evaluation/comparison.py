"""One table that compares predictors."""

import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import Measure

from ..core.base import Predictor, Truth
from ..core.frames import Queries, id_strings
from ..core.targets import DEFAULT_MEASURE, Labelled, checked_truth
from . import bootstrap
from .statistics import (
    BINARY,
    GRADED,
    NEED_DECISIONS,
    NEED_PROBABILITIES,
    Sample,
    pooled,
    ranked_lowest,
    require_varied,
)
from .validation import Grid, fold_indices, held_out_predictions

#: A predictor or a pipeline that ends in one, the name of a column of the frame, or predictions by qid.
Source: TypeAlias = pt.Transformer | str | pd.Series
CONSTANT = "constant"


@dataclass
class _Part:
    """Predictions for some of the evaluated queries: all of them, or one fold."""

    index: np.ndarray
    predicted: np.ndarray
    threshold: float | None


def _without_results(
    frame: pd.DataFrame, seen: pd.Index, truth: pd.DataFrame, topics: pd.DataFrame | None
) -> pd.Series:
    """The true values of the judged queries that were run and retrieved nothing."""
    judged = truth.drop_duplicates("qid").set_index("qid")["label"] * ("docno" not in truth)
    absent = judged[~judged.index.isin(seen)]
    if topics is not None:
        return absent[absent.index.isin(id_strings(topics["qid"]))]
    if "docno" not in truth or "docno" not in frame:
        return absent[:0]
    if 2 * len(absent) >= len(judged):
        warnings.warn(
            f"{len(absent):,} of the {len(judged):,} judged queries are not in the results, so they are taken as not "
            "run, and left out. Pass topics= to say which were run.",
            stacklevel=3,
        )
        return absent[:0]
    return absent


def _predict(name: str, source: Source, queries: Queries) -> tuple[np.ndarray, float]:
    """The values, and the seconds that they took."""
    start, frame = time.perf_counter(), queries.frame
    if isinstance(source, str):
        found = queries.predictions(source)
    elif isinstance(source, pd.Series) or hasattr(source, "predict"):
        given = source if isinstance(source, pd.Series) else source.predict(frame)
        found = Queries(pd.DataFrame({"qid": given.index, name: given.to_numpy()})).predictions(name)
    elif isinstance(source, pt.Transformer):
        last = source[-1] if isinstance(source, pt.Compose) else source
        found = Queries(source(frame)).predictions(getattr(last, "column", "qpp"))
    else:
        raise TypeError(f"{name!r} must be a predictor, a column's name or a Series by qid, not {source!r:.60}.")
    seconds = time.perf_counter() - start if isinstance(source, pt.Transformer) else 0.0
    if len(lacking := queries.keys.difference(found.index)):
        raise ValueError(f"{name!r} has no prediction for query {lacking[0]!r} ({len(lacking):,} in all).")
    return found.loc[queries.keys].to_numpy(), seconds


def _is_probability(values: np.ndarray) -> bool:
    return bool(np.nanmin(values) > -1e-9 and np.nanmax(values) < 1 + 1e-9)


def _resampled(parts: list[_Part], true: np.ndarray, binary: bool, blocks: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Each statistic that applies, for every weighting, as the mean over the parts."""
    skipped = set() if all(_is_probability(part.predicted) for part in parts) else set(NEED_PROBABILITIES)
    if any(part.threshold is None for part in parts):
        skipped |= NEED_DECISIONS
    statistics = {name: function for name, function in (BINARY if binary else GRADED).items() if name not in skipped}
    values: dict[str, list[np.ndarray]] = {name: [] for name in statistics}
    for weights in blocks:
        samples = [
            Sample(
                p.predicted, true[p.index], weights[p.index], None if p.threshold is None else p.predicted > p.threshold
            )
            for p in parts
        ]
        for name, function in statistics.items():
            # Calibration error is biased upwards in a small sample, so it is taken over all the parts together.
            taken = [pooled(samples)] if name == "ECE" else samples
            values[name].append(np.mean([function(sample) for sample in taken], 0))
    return {name: np.concatenate(found) for name, found in values.items()}


def _table(
    values: dict[str, dict[str, np.ndarray]],
    binary: bool,
    groups: int,
    confidence: float,
    baseline: str | None,
    correction: str,
) -> pd.DataFrame:
    names = list(BINARY if binary else GRADED)
    table = pd.DataFrame(
        [{s: v[0] for s, v in row.items()} for row in values.values()], index=list(values), columns=names
    )
    for statistic in names:
        found = {name: row[statistic] for name, row in values.items() if len(row.get(statistic, ())) > 1}
        if not found:
            continue
        bounds = pd.DataFrame({name: bootstrap.interval(v, confidence, groups) for name, v in found.items()})
        table[f"{statistic} low"], table[f"{statistic} high"] = bounds.iloc[0], bounds.iloc[1]
        if baseline in found:
            others = [name for name in found if name not in (baseline, CONSTANT)]
            raw = np.array([bootstrap.p_value(found[name] - found[baseline], groups) for name in others])
            table[f"{statistic} p"] = pd.Series(bootstrap.corrected(raw, correction), others, float)
    return table


def compare(
    predictors: Mapping[str, Source] | Sequence[Source],
    results: pd.DataFrame | pt.Transformer,
    truth: Truth,
    *,
    topics: pd.DataFrame | None = None,
    measure: Measure | str = DEFAULT_MEASURE,
    baseline: str | None = None,
    folds: int | None = None,
    repeats: int = 1,
    grids: Mapping[str, Grid] | None = None,
    strata: str | None = None,
    threshold: float | Literal["mean"] | None = None,
    binary: bool | None = None,
    resamples: int = 1000,
    confidence: float = 0.95,
    correction: str = "holm",
    seed: int = 0,
) -> pd.DataFrame:
    """One row for each predictor and one for the constant predictor. docs/evaluation.md describes the columns.

    Args:
        results: A frame, or a retriever, which is run once on ``topics``.
        topics: The queries that were run. Those that are judged and retrieved nothing rank lowest.
        baseline: The name of the predictor to test the others against.
        folds: Cross-validate, refitting copies of the learned predictors. The field's protocol is 2, with 30 repeats.
        grids: For some names, the values of arguments to choose among inside each fold.
        strata: A column, such as the source of each prompt. Statistics are computed in each stratum, and averaged.
        threshold: "Correct" is predicted above this, or above the "mean" prediction. By default each predictor's own.
        binary: Whether to report classification statistics. By default, where the truth is labels of 0 and 1.
    """
    named = (
        dict(predictors)
        if isinstance(predictors, Mapping)
        else {str(getattr(p, "name", p) if isinstance(p, pd.Series) else p): p for p in predictors}
    )
    if len(named) < len(predictors) or CONSTANT in named:
        raise ValueError(f"Each predictor needs a name of its own, other than {CONSTANT!r}. Pass a dict.")
    if unknown := {baseline, *(grids or {})} - {None, CONSTANT, *named}:
        raise ValueError(f"baseline= or grids= names {unknown.pop()!r}, which is not among {list(named)}.")
    if folds is None and (grids or repeats != 1):
        raise ValueError(
            "grids= and repeats= need folds=, so that nothing is tuned on the queries that it is tested on."
        )
    if not isinstance(results, pd.DataFrame):
        if topics is None:
            raise ValueError("A retriever needs topics= to run on.")
        results = results(topics)
    queries, truth = Queries(results), checked_truth(truth)
    asked = queries.keys if topics is None else pd.Index(id_strings(topics["qid"])).unique()
    data = Labelled.join(queries.subset(queries.keys.isin(asked)), truth, measure)
    empty = _without_results(results, queries.keys, truth, topics)
    true, n = np.r_[data.labels, empty.to_numpy()], len(data)
    groups = np.r_[data.groups, data.groups.max() + 1 + np.arange(len(empty))]
    require_varied(true)
    if (group_count := len(np.unique(groups))) < 2:
        raise ValueError("All the queries share one 'qgroup' or one text, so there is nothing to resample.")
    if binary and not np.isin(true, (0, 1)).all():
        raise ValueError("binary=True needs true values of 0 and 1 only.")
    binary = ("docno" not in truth and bool(np.isin(true, (0, 1)).all())) if binary is None else binary

    def part(index: np.ndarray, predicted: np.ndarray, own: float | None, fold: int = 0) -> _Part:
        extra = np.arange(n, len(true))[fold :: folds or 1]
        chosen = own if threshold is None else float(predicted.mean()) if threshold == "mean" else threshold
        return _Part(np.r_[index, extra], ranked_lowest(np.r_[predicted, np.full(len(extra), np.nan)]), chosen)

    blocks, splits = (
        list(bootstrap.weightings(groups, resamples, seed)),
        fold_indices(data.groups, folds, repeats, seed),
    )
    if strata is not None:
        if folds is not None or len(empty) or strata not in results:
            raise ValueError("strata= names a column, and needs predictions for all queries without folds=.")
        stratum = pd.factorize(data.queries.constant(strata), use_na_sentinel=False)[0]
        splits = [(k, np.flatnonzero(stratum == k)) for k in np.unique(stratum)]
    values, seconds = {}, {CONSTANT: 0.0}
    for name, source in named.items():
        if folds is not None and isinstance(source, Predictor):
            held = held_out_predictions(source, data, measure, folds, repeats, (grids or {}).get(name), seed)
            by_fold = zip(splits, held.groupby(["repeat", "fold"]), strict=True)
            parts = [
                part(index, rows["qpp"].to_numpy(), rows["threshold"].iloc[0], k) for (k, index), (_, rows) in by_fold
            ]
            seconds[name] = held["seconds"].mean()
        else:
            if (
                folds is not None
                and isinstance(source, pt.Compose)
                and any(isinstance(s, pt.Estimator) for s in source)
            ):
                raise ValueError(
                    f"{name!r} is a pipeline, which folds= cannot refit. Run its first stages on the frame."
                )
            predicted, total = _predict(name, source, data.queries)
            own = getattr(source, "threshold_", 0.5 if _is_probability(predicted) else None)
            parts, seconds[name] = [part(index, predicted[index], own, k) for k, index in splits], total / n
        values[name] = _resampled(parts, true, binary, blocks)
    indices = [part(index, true[index], None, k).index for k, index in splits]
    means = [true.mean() if folds is None else np.delete(true, index).mean() for index in indices]
    constant = [_Part(index, np.full(len(index), mean), 0.5) for index, mean in zip(indices, means, strict=True)]
    values[CONSTANT] = _resampled(constant, true, binary, blocks)

    counts: dict[str, Any] = {
        "queries": len(true),
        "no results": len(empty),
        "unjudged": int((~asked.isin(truth["qid"])).sum()),
    }
    table = _table(values, binary, group_count, confidence, baseline, correction)
    return table.assign(**{"ms/query": pd.Series(seconds) * 1000}, **counts).rename_axis("name").reset_index()
