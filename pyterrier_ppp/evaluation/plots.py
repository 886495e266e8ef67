"""Pictures. Each function draws on ``ax``, or on a new figure, and returns the axes."""

from typing import Any

import numpy as np
import pandas as pd

from ..core.extras import require
from .routes import aligned
from .statistics import bin_of, unweighted


def _axes(ax: Any, x: str, y: str) -> Any:
    ax = ax or require("matplotlib.pyplot", "plot").subplots(figsize=(5, 4), layout="constrained")[1]
    ax.set(xlabel=x, ylabel=y)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plot_predictions(predicted: pd.Series, true: pd.Series, ax: Any = None) -> Any:
    """Predicted against true, one point a query. Both are by qid."""
    x, y = aligned(predicted=predicted, true=true).to_numpy().T
    ax, sample = _axes(ax, "Predicted", "True"), unweighted(x, y)
    ax.scatter(x, y, s=14, alpha=float(np.clip(12 / np.sqrt(len(x)), 0.08, 0.8)), linewidths=0)
    ax.set_title(f"Pearson {sample.pearson()[0]:.2f}, Kendall {sample.kendall()[0]:.2f}, {len(x):,} queries")
    return ax


def plot_reliability(predicted: pd.Series, true: pd.Series, ax: Any = None) -> Any:
    """The mean true value in each tenth of the prediction's range, with two standard errors."""
    table = aligned(predicted=predicted, true=true)
    if not table["predicted"].between(0, 1).all():
        raise ValueError("A reliability plot needs predictions in [0, 1]. Fit an Ensemble to put others on that scale.")
    x, y = table.to_numpy().T
    ax, bins = _axes(ax, "Mean prediction", "Mean true value"), table.groupby(bin_of(x))
    ax.plot([0, 1], [0, 1], color="grey", linestyle=":", label="calibrated")
    means, errors = bins.mean(), 2 * bins["true"].sem().fillna(0)
    ax.errorbar(means["predicted"], means["true"], errors, marker="o", capsize=2, label="predictor")
    ax.set(xlim=(0, 1), ylim=(-0.02, 1.02), title=f"Calibration error {unweighted(x, y).calibration_error()[0]:.3f}")
    ax.legend(frameon=False)
    return ax


def plot_tradeoff(curve: pd.DataFrame, ax: Any = None) -> Any:
    """Quality against cost, from ``ppp.tradeoff``."""
    ax = _axes(ax, "Extra cost a query", "Mean quality")
    ax.plot(curve["cost"], curve["predictor"], label="predictor")
    ax.plot(curve["free_cost"], curve["oracle"], linestyle="--", label="oracle")
    ax.plot(curve["free_cost"], curve["random"], color="grey", linestyle=":", label="random")
    for label, marker, end in (("never", "o", curve.iloc[0]), ("always", "s", curve.iloc[-1])):
        ax.plot(end["free_cost"], end["random"], marker, color="black", label=label)
    ax.legend(frameon=False)
    return ax
