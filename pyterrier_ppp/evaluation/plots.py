"""Pictures. They need the ``plot`` extra."""

from typing import Any

import numpy as np
import pandas as pd

from ..core.extras import require
from .routes import aligned
from .statistics import bin_of, unweighted

#: Points are this opaque, over the square root of their number, and within these bounds.
_INK, _OPACITY = 12, (0.08, 0.8)
_BAND_OPACITY = 0.15


def _axes(ax: Any, x: str, y: str) -> Any:
    ax = ax or require("matplotlib.pyplot", "plot").subplots(figsize=(5, 4), layout="constrained")[1]
    ax.set(xlabel=x, ylabel=y)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _finished(ax: Any, title: str, label: str | None) -> Any:
    """A labelled predictor adds a line to the title, and a line that is drawn again appears once in the legend."""
    ax.set_title("\n".join(filter(None, [ax.get_title(), f"{label}: {title}"])) if label else title, fontsize="medium")
    handles, names = ax.get_legend_handles_labels()
    if entries := dict(zip(names, handles, strict=True)):
        ax.legend(entries.values(), entries.keys(), frameon=False)
    return ax


def plot_predictions(predicted: pd.Series, true: pd.Series, ax: Any = None, label: str | None = None) -> Any:
    """Draw the true value against the prediction, one point a query.

    Args:
        predicted: The predictions, by qid.
        true: The true values, by qid.
        ax: The matplotlib axes to draw on. By default a new figure is made.
        label: The predictor's name in the legend, for drawing several on the same axes.

    Returns:
        The axes.
    """
    x, y = aligned(predicted=predicted, true=true).to_numpy().T
    ax, sample = _axes(ax, "Predicted", "True"), unweighted(x, y)
    ax.scatter(x, y, s=14, alpha=float(np.clip(_INK / np.sqrt(len(x)), *_OPACITY)), linewidths=0, label=label)
    return _finished(
        ax, f"Pearson {sample.pearson()[0]:.2f}, Kendall {sample.kendall()[0]:.2f}, {len(x):,} queries", label
    )


def plot_reliability(predicted: pd.Series, true: pd.Series, ax: Any = None, label: str | None = None) -> Any:
    """Draw the mean true value in each tenth of the prediction's range, with two standard errors.

    Args:
        predicted: The predictions, by qid.
        true: The true values, by qid.
        ax: The matplotlib axes to draw on. By default a new figure is made.
        label: The predictor's name in the legend, for drawing several on the same axes.

    Returns:
        The axes.
    """
    table = aligned(predicted=predicted, true=true)
    if not table["predicted"].between(0, 1).all():
        raise ValueError("A reliability plot needs predictions in [0, 1]. Fit an Ensemble to put others on that scale.")
    x, y = table.to_numpy().T
    ax, bins = _axes(ax, "Mean prediction", "Mean true value"), table.groupby(bin_of(x))
    ax.plot([0, 1], [0, 1], color="grey", linestyle=":", label="calibrated")
    means, errors = bins.mean(), 2 * bins["true"].sem().fillna(0)
    ax.errorbar(means["predicted"], means["true"], errors, marker="o", capsize=2, label=label or "predictor")
    ax.set(xlim=(0, 1), ylim=(-0.02, 1.02))
    return _finished(ax, f"Calibration error {unweighted(x, y).calibration_error()[0]:.3f}", label)


def plot_tradeoff(curve: pd.DataFrame, ax: Any = None, label: str | None = None) -> Any:
    """Draw quality against cost, with its band, beside random routing and an oracle.

    Args:
        curve: What ``ppp.tradeoff`` returned.
        ax: The matplotlib axes to draw on. By default a new figure is made.
        label: The predictor's name in the legend, for drawing several on the same axes.

    Returns:
        The axes.
    """
    ax = _axes(ax, "Cost a query" if curve["free_cost"].iloc[0] else "Extra cost a query", "Mean quality")
    [line] = ax.plot(curve["cost"], curve["predictor"], label=label or "predictor")
    if "predictor low" in curve:
        bounds = curve["predictor low"], curve["predictor high"]
        ax.fill_between(curve["cost"], *bounds, color=line.get_color(), alpha=_BAND_OPACITY, linewidth=0)
    ax.plot(curve["free_cost"], curve["oracle"], color="grey", linestyle="--", label="oracle")
    ax.plot(curve["free_cost"], curve["random"], color="grey", linestyle=":", label="random")
    for name, marker, end in (("never", "o", curve.iloc[0]), ("always", "s", curve.iloc[-1])):
        ax.plot(end["free_cost"], end["random"], marker, color="black", label=name)
    return _finished(ax, "", None)
