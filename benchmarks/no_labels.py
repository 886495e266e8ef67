"""NNQPP() with no labels, on each collection, by a head that was trained without that collection."""

import functools
from unittest import mock

import common
import lists
import numpy as np
import pandas as pd
import pretrain
import runs
import torch
from scipy.stats import kendalltau

import pyterrier_ppp as ppp
from pyterrier_ppp.core.splits import assign_folds, groups
from pyterrier_ppp.learning.linear import standardise
from pyterrier_ppp.predictors.judging import common_scale
from pyterrier_ppp.predictors.nnqpp import pretrained

MEASURE = "nDCG@10"
SCORE_BASED = [
    kind(depth) for kind in (ppp.NQC, ppp.WIG, ppp.SMV, ppp.NSigma, ppp.SigmaMax, ppp.RSD) for depth in (5, 10, 100)
]
table = functools.cache(pretrain.Table)


@functools.cache
def head_without(root, family, measures=(("nDCG", (10,)),)):
    return pretrain.train(table(root), family, dict(measures))


def predicted(root, run, measure=MEASURE, **how):
    name, cutoff = measure.split("@")
    numbers = head_without(root, lists.family(run.name), ((name, (int(cutoff),)),))
    mean, scale, weights = (torch.tensor(numbers[key]) for key in ("mean", "scale", "weights"))
    line = common_scale(ppp.NNQPP(lists.judge_of(run.name))._reader())
    features = standardise(run.features(pretrain.DEPTH, line, **how), mean, scale).nan_to_num(0.0)
    return pd.Series(
        pretrained.mixture(features, weights, torch.tensor(numbers["measures"][name][int(cutoff)])), run.queries.keys
    )


def tau(values, run, measure=MEASURE):
    return kendalltau(values[run.queries.keys], run.true(measure))[0]


def bm25(root, names=runs.ENGLISH):
    return [run for run in lists.everything(root) if run.retriever == "bm25" and run.name in names]


def collections(options):
    everything, rows = bm25(options.data, (*runs.ENGLISH, *runs.TRANSLATED)), {}
    scores = pd.DataFrame(
        {run.name: {repr(p): tau(p.predict(run.frame), run) for p in SCORE_BASED} for run in everything}
    )
    best = scores[list(runs.ENGLISH)].mean(axis=1).idxmax()  # chosen in hindsight, which favours it
    for run in everything:
        values, true = predicted(options.data, run), pd.Series(run.true(MEASURE), run.queries.keys)
        row = ppp.compare({"ours": values}, run.frame, true).iloc[0]
        rows[run.name] = {
            "queries": len(values),
            "NNQPP()": row.Kendall,
            "low": row["Kendall low"],
            "high": row["Kendall high"],
            best: scores.loc[best, run.name],
            "NQC()": scores.loc["NQC()", run.name],
            "best on it": scores[run.name].max(),
            "error of the mean": abs(values.mean() - true.mean()),
        }
    shown = pd.DataFrame(rows).T
    shown.loc["mean of the eleven"] = shown.loc[list(runs.ENGLISH)].mean()
    common.show("Kendall against nDCG@10, after BM25", shown.reset_index(names="collection"))
    if options.picture:
        bars = shown.loc[list(runs.ENGLISH)].sort_values("NNQPP()")
        ax = bars[[best, "NNQPP()"]].plot.barh(color=["silver", "tab:blue"], width=0.8, figsize=(6.5, 4.2))
        gaps = [bars["NNQPP()"] - bars.low, bars.high - bars["NNQPP()"]]
        ax.errorbar(bars["NNQPP()"], np.arange(len(bars)) + 0.2, xerr=gaps, fmt="none", color="black", linewidth=0.8)
        ax.set_xlabel("Kendall's tau with nDCG@10, with no labels (95% intervals)")
        ax.spines[["top", "right"]].set_visible(False)
        ax.legend(frameon=False, reverse=True, loc="lower right")
        ax.figure.savefig(options.picture, dpi=110, bbox_inches="tight")


def retrievers(options):
    english = [run for run in lists.everything(options.data) if run.name in runs.ENGLISH]
    rows = [(r.retriever, tau(predicted(options.data, r), r), tau(ppp.NQC().predict(r.frame), r)) for r in english]
    by_retriever = pd.DataFrame(rows, columns=["retriever", "NNQPP()", "NQC()"]).groupby("retriever", sort=False)
    common.show("Mean Kendall", by_retriever.mean().assign(collections=by_retriever.size()).reset_index())


def measures(options):
    rows = []
    for measure in ("nDCG@10", "RR@10", "P@10", "AP@100", "R@100"):
        found = [(run, predicted(options.data, run, measure)) for run in bm25(options.data)]
        errors = [abs(values.mean() - run.true(measure).mean()) for run, values in found]
        rows.append((measure, np.nanmean([tau(values, run, measure) for run, values in found]), np.mean(errors)))
    common.show("Means over the eleven", pd.DataFrame(rows, columns=["measure", "Kendall", "error of the mean"]))


def invariance(options):
    changes = {
        "cut at 10": {"cut": 10},
        "scores times 1,000": {"change": lambda score: score * 1000},
        "scores plus 100": {"change": lambda score: score + 100},
        "no scores": {"scores": False},
        "no judge": {"blind": True},
    }
    rows = []
    for name, how in changes.items():
        found = [(run, predicted(options.data, run), predicted(options.data, run, **how)) for run in bm25(options.data)]
        rows.append((name, *np.mean([((a - b).abs().mean(), tau(b, run)) for run, a, b in found], 0)))
    common.show("Means over the eleven", pd.DataFrame(rows, columns=["change", "mean move", "Kendall"]))


def reranking(options):
    """The gain of reranking BM25's top 20 with the judge itself: predicted, and true."""
    rows = []
    for before in bm25(options.data):
        [after] = [r for r in lists.everything(options.data) if (r.name, r.retriever) == (before.name, "reranked")]
        gain = (predicted(options.data, after) - predicted(options.data, before))[after.queries.keys]
        true = after.true(MEASURE) - pd.Series(before.true(MEASURE), before.queries.keys)[after.queries.keys]
        rows.append(
            (before.name, len(gain), gain.mean(), true.mean(), (gain < 0).sum(), (true < 0).sum(), gain.corr(true))
        )
    columns = ["collection", "queries", "predicted gain", "true gain", "predicted losses", "losses", "Pearson"]
    common.show("Reranking", pd.DataFrame(rows, columns=columns))


def few_labels(options):
    """Five folds of up to 250 queries. Each is predicted after a fit on at most 50 of the others, and scored apart."""
    rows = []
    for run in bm25(options.data):
        frame, true = common.sample_queries(run.frame, 250), pd.Series(run.true(MEASURE), run.queries.keys)
        fold = (queries := ppp.Queries(frame)).broadcast(assign_folds(groups(queries), 5, seed=0))
        with mock.patch.object(pretrained, "shipped", return_value=head_without(options.data, lists.family(run.name))):
            for k in range(5):
                fitted = ppp.NNQPP().fit(common.sample_queries(frame[fold != k], 50, seed=k), true)
                after, test = fitted.predict(frame[fold == k]), frame[fold == k]
                before, cut = predicted(options.data, run)[after.index], test.iloc[ppp.Queries(test).ranking.top(10)[0]]
                moved = (after - fitted.predict(cut)).abs().mean()
                rows.append((run.name, *(values.corr(true, method="kendall") for values in (before, after)), moved))
    means = (
        pd.DataFrame(rows, columns=["collection", "no labels", "50 labels", "move when cut at 10"])
        .groupby("collection", sort=False)
        .mean()
    )
    gains = means["50 labels"] - means["no labels"]
    common.show("Kendall", pd.concat([means, means.mean().to_frame("mean").T]).reset_index())
    print(f"The gain is {gains.mean():+.3f}, give or take {2.23 * gains.sem():.3f} over the collections")


if __name__ == "__main__":
    with ppp.job(megabytes=8000):
        common.run(__doc__, [collections, retrievers, measures, invariance, reranking, few_labels], picture=None)
