"""Cross-validation that refits, keeps groups together and tunes inside each fold."""

import dataclasses
import itertools
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from ir_measures import Measure

from ..core.base import Learned, Predictor, Truth
from ..core.frames import Queries
from ..core.targets import DEFAULT_MEASURE, Labelled, assign_folds
from .statistics import unweighted

Grid = Mapping[str, Sequence[Any]]


def variants(predictor: Predictor, grid: Grid | None, **fixed: Any) -> list[Any]:
    """An unfitted copy for each combination of the grid's values."""
    names = list(grid or {})
    values = itertools.product(*(grid or {}).values())
    return [dataclasses.replace(predictor, **fixed | dict(zip(names, chosen, strict=True))) for chosen in values]


def fold_indices(groups: np.ndarray, folds: int | None, repeats: int, seed: int) -> list[tuple[int, np.ndarray]]:
    """The number and the queries of each fold of each repeat. Without folds, all the queries are one."""
    if folds is None:
        return [(0, np.arange(len(groups)))]
    if not 2 <= folds <= (available := len(np.unique(groups))) or repeats < 1:
        raise ValueError(
            f"folds= must lie between 2 and the {available} groups of queries, and repeats= be at least 1."
        )
    assigned = [assign_folds(groups, folds, seed + repeat) for repeat in range(repeats)]
    return [(k, np.flatnonzero(fold == k)) for fold in assigned for k in range(folds)]


def held_out_predictions(
    predictor: Predictor, data: Labelled, measure: Measure | str, folds: int, repeats: int, grid: Grid | None, seed: int
) -> pd.DataFrame:
    learns, parts = isinstance(predictor, Learned), []
    if not learns:  # nothing depends on the fold, so each setting predicts once
        start = time.perf_counter()
        settings = variants(predictor, grid) if grid else [predictor]
        table = [setting._values(setting._queries(data.queries.frame)) for setting in settings]
        seconds = (time.perf_counter() - start) / len(table) / len(data)
    for number, (k, index) in enumerate(fold_indices(data.groups, folds, repeats, seed)):
        held, repeat = np.isin(np.arange(len(data)), index), number // folds
        if learns:
            train = data.queries.subset(~held).frame
            candidates = (variant.fit(train, data.truth) for variant in variants(predictor, grid, measure=measure))
            best = min(candidates, key=lambda fitted: fitted.validation_loss_)
            start = time.perf_counter()
            predicted = best._values(data.queries.subset(held))
            seconds, threshold = (time.perf_counter() - start) / held.sum(), getattr(best, "threshold_", 0.5)
        else:
            values = max(table, key=lambda values: unweighted(values[~held], data.labels[~held]).kendall()[0])
            predicted, threshold = values[held], values[~held].mean()
        part = {
            "qid": data.queries.keys[held],
            "repeat": repeat,
            "fold": k,
            "qpp": predicted,
            "label": data.labels[held],
        }
        parts.append(pd.DataFrame(part).assign(threshold=threshold, seconds=seconds))
    return pd.concat(parts, ignore_index=True)


def cross_validate(
    predictor: Predictor,
    frame: pd.DataFrame,
    truth: Truth,
    *,
    measure: Measure | str | None = None,
    folds: int = 5,
    repeats: int = 1,
    grid: Grid | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """A held-out prediction for each judged query in each repeat: qid, repeat, fold, qpp, label, threshold, seconds.

    Copies of a learned predictor are fitted. Of ``grid``'s settings, each fold takes the one with the lowest validation
    loss, or for an unsupervised predictor the best Kendall on the training folds.
    """
    measure = measure or getattr(predictor, "measure", DEFAULT_MEASURE)
    predictor._validate(frame)
    return held_out_predictions(
        predictor, Labelled.join(Queries(frame), truth, measure), measure, folds, repeats, grid, seed
    )
