"""Rerank only the queries that gain from it. Takes results with text, and qrels, for training and then for testing.

The cost of the predictor is counted, in seconds as measured.
"""

import sys
import time

import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import nDCG

import pyterrier_ppp as ppp

train, train_qrels, test, test_qrels = (
    read(path) for read, path in zip([ppp.read_run, pt.io.read_qrels] * 2, sys.argv[1:], strict=True)
)
judge, scores = ppp.RelevanceJudge(depth=100), {}


def rerank(results):
    """Any reranker will do. This one remembers its scores, as the routers below all ask for the same."""
    if len(new := results[~results.qid.isin(list(scores))]):
        scores.update(dict(list(judge.judgments(new).groupby("qid"))))
    judged = pd.concat(scores[qid] for qid in results.qid.unique())[["qid", "docno", "judgment"]]
    return pt.model.add_ranks(results.merge(judged).assign(score=lambda rows: rows.judgment))


def quality(results):
    return ppp.true_quality(results, test_qrels, nDCG @ 10)


def seconds(transformer):
    start = time.perf_counter()
    return transformer(test), time.perf_counter() - start


reranker = pt.apply.generic(rerank)
reranker(train)
reranked, full_cost = seconds(reranker)
never, always = quality(test), quality(reranked)
gain = always - never
print(f"nDCG@10 is {never.mean():.3f} with no reranking and {always.mean():.3f} with it on every query.")

# The easy branch reranks nothing, or only the top 20. Each budget aims at half the cost of reranking everything.
routers = {
    "NQC": (0, 0.5, {"predictor": ppp.NQC()}),
    "NNQPP": (0, 0.45, {"predictor": ppp.NNQPP()}),
    "NNQPP on the gain": (0, 0.45, {"predictor": ppp.NNQPP(), "gain": nDCG @ 10}),
    "the same, top 20 when easy": (20, 0.3, {"predictor": ppp.NNQPP(), "gain": nDCG @ 10}),
}
rows, draws = [], np.random.default_rng(0).integers(len(gain), size=(1000, len(gain)))
for name, (depth, budget, arguments) in routers.items():
    easy = pt.RankCutoff(depth) >> reranker if depth else pt.Transformer.identity()
    router = ppp.Route(reranker, easy, budget=budget, **arguments).fit(train, train_qrels)
    routed, predictor_cost = seconds(router)  # the reranker's scores are remembered
    by_query, gained = routed.groupby("qid").first(), (quality(routed) - never)[gain.index]
    share, easy_cost, easy_quality = (by_query.qroute == "hard").mean(), depth / 100, quality(easy(test))
    cost = share + (1 - share) * easy_cost + predictor_cost / full_cost
    low, high = np.nanquantile(gained.to_numpy()[draws].sum(1) / gain.to_numpy()[draws].sum(1), [0.025, 0.975])
    at_random = np.interp(cost, [easy_cost, 1], [(easy_quality - never).sum() / gain.sum(), 1])
    rows.append((name, share, cost, gained.sum() / gain.sum(), low, high, at_random))
    if name == "NNQPP on the gain":
        curve = ppp.tradeoff(by_query.qpp, never, always, predictor_cost=predictor_cost / full_cost)
        ppp.plot_tradeoff(curve).figure.savefig("tradeoff.png")
columns = ["", "hard", "cost", "gain", "low", "high", "random routing's gain at that cost"]
print(pd.DataFrame(rows, columns=columns).round(2).to_string(index=False))
