"""What routing is worth: between two LLMs, among retrieval pipelines, and with a promised error rate.

The first run reranks 50 documents for 1,000 queries of five collections, and keeps the outcomes on disk.
"""

import functools

import common
import data
import pandas as pd
import runs

import pyterrier_ppp as ppp

QUERIES, DEPTH = 1000, 50
#: The pairs that each option has the cross-encoder read. NNQPP reads 7 whatever is chosen, and the reranker reuses them.
PAIRS = {"bm25": 7, "top 7": 7, "top 20": 20, "reranked": DEPTH}


@functools.cache
def pipelines(root, name):
    """BM25's top ten, and nDCG@10 for each pipeline."""
    docs, topics, qrels = data.collection(root, name)
    if name == "nfcorpus":
        topics, qrels = data.nfcorpus(root)[1]["train"]
    topics = topics[topics.qid.isin(qrels.qid)].sample(QUERIES, random_state=1)
    if name == "locomo":
        topics = topics.merge(data.jsonl(f"{root}/collections/locomo/topics.jsonl.gz")[["qid", "qgroup"]])
    results, path = data.bm25_results(f"{name}-routing", docs, topics), data.CACHE / f"outcomes-{name}.csv"
    if not path.exists():
        found = {
            "bm25": results,
            "rm3": runs.retrieve(root, name, "rm3", topics),
            "dense": data.dense_results(docs, topics),
        }
        with ppp.job():
            found |= {option: ppp.Reranker(depth=PAIRS[option])(results) for option in list(PAIRS)[:0:-1]}
        table = pd.DataFrame({option: ppp.true_quality(run, qrels) for option, run in found.items()})
        table.loc[results.qid.unique()].rename_axis("qid").to_csv(path)
    return results, pd.read_csv(path, dtype={"qid": str})


def outcomes(options):
    for name in options.sets.split():
        print(name, pipelines(options.data, name)[1].mean(numeric_only=True).round(3).to_dict(), flush=True)


if __name__ == "__main__":
    with ppp.job(megabytes=4000):
        common.run(__doc__, [outcomes], sets="locomo squad scifact bioasq nfcorpus")
