"""Cross-validation that refits, keeps groups together and tunes inside each fold."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from ir_measures import Measure

from ..core.jobs import cold_clock, own_job
from ..core.predictor import Learned, Predictor
from ..core.splits import assign_folds
from ..core.targets import DEFAULT_MEASURE, Labelled, Truth
from .statistics import unweighted

Grid = Mapping[str, Sequence[Any]]


def variants(predictor: Predictor, grid: Grid | None, **fixed: Any) -> list[Any]:
    """An unfitted copy for each combination of the grid's values."""
    names = list(grid or {})
    values = itertools.product(*(grid or {}).values())
    return [predictor.clone(**fixed | dict(zip(names, chosen, strict=True))) for chosen in values]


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
        start = cold_clock()
        settings = variants(predictor, grid) if grid else [predictor]
        table = [setting._values(setting._queries(data.queries.frame)) for setting in settings]
        seconds = (cold_clock() - start) / len(table) / len(data)
    for number, (k, index) in enumerate(fold_indices(data.groups, folds, repeats, seed)):
        held, repeat = np.isin(np.arange(len(data)), index), number // folds
        if learns:
            train = data.queries.subset(~held).frame
            candidates = (variant.fit(train, data.truth) for variant in variants(predictor, grid, measure=measure))
            best = min(candidates, key=lambda fitted: fitted.validation_loss_)
            start = cold_clock()
            predicted = best._values(data.queries.subset(held))
            seconds, threshold = (cold_clock() - start) / held.sum(), getattr(best, "threshold_", 0.5)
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


@own_job()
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
    """Predict each judged query with a predictor that has not learned from it.

    Args:
        predictor: Copies of it are fitted, if it learns.
        frame: Queries or results.
        truth: Qrels, or one label a query.
        measure: What to compute from qrels. By default it is the predictor's own.
        folds: The number of folds. Each ``qgroup`` and each repeated text stays in one.
        repeats: How often to cross-validate, each time with other folds.
        grid: Values of arguments to choose among. Each fold takes the setting with the lowest validation loss, or for
            an unsupervised predictor the best Kendall on the training folds.
        seed: Fixes the folds.

    Returns:
        A row for each query in each repeat: qid, repeat, fold, qpp, label, threshold, and the seconds that it took.
    """
    measure = measure or getattr(predictor, "measure", DEFAULT_MEASURE)
    return held_out_predictions(
        predictor, Labelled.join(predictor._queries(frame), truth, measure), measure, folds, repeats, grid, seed
    )
