"""The second half of a comparison: from long tables of predictions to statistics, intervals and tests."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from . import bootstrap
from .statistics import (
    BINARY,
    GRADED,
    NEED_DECISIONS,
    NEED_PROBABILITIES,
    Sample,
    is_probability,
    pooled,
    ranked_lowest,
)

CONSTANT = "constant"
#: For each statistic, its value and then its value in each resample.
Resampled = dict[str, np.ndarray]


def with_threshold(table: pd.DataFrame, threshold: float | Literal["mean"] | None) -> pd.DataFrame:
    """The predictions with another threshold than their own: a number, or each part's mean prediction."""
    if threshold is None:
        return table
    return table.assign(
        threshold=table.groupby("part")["predicted"].transform("mean") if threshold == "mean" else threshold
    )


@dataclass
class Scorer:
    true: np.ndarray
    binary: bool
    #: The number of groups of queries, and the resamples that all predictors share.
    groups: int
    weightings: list[np.ndarray]

    def resampled(self, table: pd.DataFrame) -> Resampled:
        """Each statistic that applies to one predictor's values, as the mean over the parts."""
        skipped = set() if is_probability(table["predicted"].to_numpy()) else set(NEED_PROBABILITIES)
        if table["threshold"].isna().any():
            skipped |= NEED_DECISIONS
        statistics = {name: f for name, f in (BINARY if self.binary else GRADED).items() if name not in skipped}
        parts = [
            (rows["position"].to_numpy(), ranked_lowest(rows["predicted"].to_numpy()), rows["threshold"].iloc[0])
            for _, rows in table.groupby("part")
        ]
        values: dict[str, list[np.ndarray]] = {name: [] for name in statistics}
        for weights in self.weightings:
            samples = [Sample(x, self.true[index], weights[index], x > threshold) for index, x, threshold in parts]
            for name, function in statistics.items():
                # Calibration error is biased upwards in a small sample, so it is taken over all the parts together.
                taken = [pooled(samples)] if name == "ECE" else samples
                values[name].append(np.mean([function(sample) for sample in taken], 0))
        return {name: np.concatenate(found) for name, found in values.items()}

    def table(
        self, values: dict[str, Resampled], confidence: float, baseline: str | None, correction: str
    ) -> pd.DataFrame:
        """One row a predictor, with each statistic, its interval and its test against the baseline."""
        names = list(BINARY if self.binary else GRADED)
        observed = [{statistic: v[0] for statistic, v in row.items()} for row in values.values()]
        table = pd.DataFrame(observed, index=list(values), columns=names)
        for statistic in names:
            found = {name: row[statistic] for name, row in values.items() if len(row.get(statistic, ())) > 1}
            if not found:
                continue
            bounds = pd.DataFrame({name: bootstrap.interval(v, confidence, self.groups) for name, v in found.items()})
            table[f"{statistic} low"], table[f"{statistic} high"] = bounds.iloc[0], bounds.iloc[1]
            if baseline in found:
                others = [name for name in found if name not in (baseline, CONSTANT)]
                raw = np.array([bootstrap.p_value(found[name] - found[baseline], self.groups) for name in others])
                table[f"{statistic} p"] = pd.Series(bootstrap.corrected(raw, correction), others, float)
        return table
