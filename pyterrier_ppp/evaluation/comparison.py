"""One table that compares predictors."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import Measure

from ..core.jobs import own_job
from ..core.progress import progress
from ..core.targets import DEFAULT_MEASURE, Truth
from .bootstrap import weightings
from .evaluated import Evaluated
from .predictions import Collector, Source
from .scoring import CONSTANT, Scorer, with_threshold
from .systems import own, results_of
from .validation import Grid


def _named(predictors: Mapping[str, Source] | Sequence[Source]) -> dict[str, Source]:
    if isinstance(predictors, Mapping):
        named = dict(predictors)
    else:
        named = {str(p.name if isinstance(p, pd.Series) else p): p for p in predictors}
    if len(named) < len(predictors) or CONSTANT in named:
        raise ValueError(f"Each predictor needs a name of its own, other than {CONSTANT!r}. Pass a dict.")
    return named


def _measures(measure: Measure | str | Sequence[Measure | str]) -> dict[str, Measure | str]:
    listed = [measure] if isinstance(measure, Measure | str) else list(measure)
    if not listed or len(named := {str(one): one for one in listed}) < len(listed):
        raise ValueError("measure= takes one or more different measures.")
    return named


def stacked(tables: dict[tuple[str, str], pd.DataFrame], keys: list[str]) -> pd.DataFrame:
    """The tables for each run and measure as one, with those of the columns "run" and "measure" that ``keys`` names."""
    return pd.concat(tables, names=["run", "measure", None]).reset_index(keys).reset_index(drop=True)


@own_job()
def compare(
    predictors: Mapping[str, Source] | Sequence[Source],
    results: pd.DataFrame | pt.Transformer | Mapping[str, Any],
    truth: Truth | Mapping[str, Truth],
    *,
    topics: pd.DataFrame | Mapping[str, pd.DataFrame] | None = None,
    measure: Measure | str | Sequence[Measure | str] = DEFAULT_MEASURE,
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
    verbose: bool | None = None,
) -> pd.DataFrame:
    """Compare predictors with the truth, and with one another.

    Args:
        predictors: A list, or a dict by name. Each is a predictor, a pipeline that holds one, the name of a column of
            ``results``, or a Series by qid.
        results: A frame, or a retriever, which is run once on ``topics``. Or a dict of several, by name.
        truth: Qrels, gold answers, or one label a query. Or a dict with those of each run.
        topics: The queries that were run. Those that are judged and retrieved nothing rank lowest. Or a dict
            with those of each run.
        measure: What to compute from qrels or gold answers, or a list of several. A predictor goes on predicting its
            own ``measure``, unless ``folds`` refits it.
        baseline: The name of the predictor to test the others against.
        folds: Cross-validate, refitting copies of the learned predictors. The field's protocol is 2, with 30 repeats.
        repeats: How often to cross-validate, each time with other folds.
        grids: For some names, the values of arguments to choose among inside each fold.
        strata: A column, such as the source of each prompt. Statistics are computed in each stratum, and averaged.
        threshold: "Correct" is predicted above this, or above the "mean" prediction. By default each predictor's own.
        binary: Whether to report classification statistics. By default, where the truth is labels of 0 and 1.
        resamples: The bootstrap resamples behind the intervals and tests. With 0 there are none.
        confidence: The level of the intervals.
        correction: How p-values are corrected for testing several predictors: any method of statsmodels' multipletests.
        seed: Fixes the folds and the resamples.
        verbose: Whether to show progress. By default a long comparison shows it on a terminal or in a notebook.

    Returns:
        One row for each predictor and one for the constant predictor. The manual's page on evaluation has the columns.
        With a dict of runs or a list of measures, the columns ``run`` and ``measure`` tell their rows apart, and each
        pair of them has its own tests. ``to_latex`` lays the table out for a paper.

    Example:
        >>> frame = pd.DataFrame({"qid": range(4), "guess": [0.1, 0.4, 0.3, 0.9], "label": [0.0, 0.2, 0.5, 1.0]})
        >>> ppp.compare(["guess"], frame, frame)[["name", "Kendall"]].round(2)
               name  Kendall
        0     guess     0.67
        1  constant     0.00
    """
    named = _named(predictors)
    if unknown := {baseline, *(grids or {})} - {None, CONSTANT, *named}:
        raise ValueError(f"baseline= or grids= names {unknown.pop()!r}, which is not among {list(named)}.")
    if folds is None and (grids or repeats != 1):
        raise ValueError(
            "grids= and repeats= need folds=, so that nothing is tuned on the queries that it is tested on."
        )
    runs, measures = results if isinstance(results, Mapping) else {"": results}, _measures(measure)
    if len(runs) > 1 and any(isinstance(source, pd.Series) for source in named.values()):
        raise ValueError("A Series holds the predictions for one run. Put each run's in a column, and name that.")

    def one_table(evaluated: Evaluated, target: Measure | str) -> pd.DataFrame:
        resampling = list(weightings(evaluated.groups, resamples, seed))
        scorer = Scorer(evaluated.true, evaluated.is_binary(binary), len(np.unique(evaluated.groups)), resampling)
        collector = Collector(evaluated, evaluated.parts(folds, repeats, strata, seed), target, folds, repeats, seed)
        predictions = {
            name: with_threshold(collector.predictions(name, source, (grids or {}).get(name)), threshold)
            for name, source in progress(named.items(), "predicting", len(named), verbose)
        } | {CONSTANT: collector.constant()}
        scored = progress(predictions.items(), "resampling", len(predictions), verbose)
        table = scorer.table({name: scorer.resampled(rows) for name, rows in scored}, confidence, baseline, correction)
        table["ms/query"] = [rows["seconds"].iloc[0] * 1000 for rows in predictions.values()]
        return table.assign(**evaluated.counts()).rename_axis("name").reset_index()

    tables = {}
    for run, system in runs.items():
        asked = own(topics, run, "topics")
        frame = results_of(system, asked)
        for name, target in measures.items():
            tables[run, name] = one_table(Evaluated.of(frame, own(truth, run, "truth"), asked, target), target)
    return stacked(tables, ["run"] * (runs is results) + ["measure"] * (not isinstance(measure, Measure | str)))
