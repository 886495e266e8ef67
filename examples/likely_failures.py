"""List the queries that most likely failed, with no judgments. Takes results (qid, query, docno, score, text).

Qrels, as a second argument, are used only to check the list afterwards.
"""

import sys

import pyterrier as pt
from ir_measures import nDCG

import pyterrier_ppp as ppp

results, qpp = ppp.read_run(sys.argv[1]), ppp.NNQPP()
predicted = qpp.predict(results)
worst = predicted.nsmallest(10).index
first = (
    qpp.explain(results[results.qid.isin(worst)]).query("rank == 0").merge(results[["qid", "query"]].drop_duplicates())
)
print(first.sort_values("qpp")[["qpp", "query", "text"]].to_string(index=False, max_colwidth=60))

if len(sys.argv) > 2:
    true = ppp.true_quality(results, pt.io.read_qrels(sys.argv[2]), nDCG @ 10)
    print(f"nDCG@10 is {true[worst].mean():.3f} on those ten and {true.drop(worst).mean():.3f} on the rest.")
    print(f"{worst.isin(true.nsmallest(10).index).sum()} of them are among the ten worst of {len(true)}.")
    ppp.plot_predictions(predicted, true).figure.savefig("predictions.png")
