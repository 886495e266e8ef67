"""Rerank each query only as deeply as it needs. Takes results with text, and qrels, to train and then to test."""

import sys

import pandas as pd

import pyterrier_ppp as ppp

train, train_qrels, test, test_qrels = (
    read(path) for read, path in zip([ppp.read_run, ppp.read_truth] * 2, sys.argv[1:], strict=True)
)
# A cost is the documents that the cross-encoder reads. The selector's NNQPP reads seven, which the reranker reuses.
costs = {f"top {depth}": depth for depth in (7, 20, 50)}
options = {name: ppp.Reranker(depth=depth) for name, depth in costs.items()}
select = ppp.Select(options, costs=costs, budget=25).fit(train, train_qrels)

with ppp.job():  # each pair is read once, however many pipelines need it
    routed = select(test)
    runs = {"not reranked": test, "selected": routed} | {name: option(test) for name, option in options.items()}
    outcomes = pd.DataFrame({name: ppp.true_quality(run, test_qrels) for name, run in runs.items()}).dropna()
    expected = select.expected(test[test.qid.isin(outcomes.index)])

print("nDCG@10:", outcomes.mean().round(3).to_dict())
print(f"The selector read {routed.groupby('qid').qroute.first().map(costs).mean():.1f} documents a query.")
curve = ppp.tradeoff(expected, outcomes, costs=costs)
print(
    curve[["cost", "predictor", "random", "lead low", "lead high"]][:: max(1, len(curve) // 5)]
    .round(3)
    .to_string(index=False)
)
ppp.plot_tradeoff(curve).figure.savefig("tradeoff.png")
