"""Several retrievers' results on every collection of the data folder. Each run is made once, and kept on disk."""

import functools
import tempfile
from pathlib import Path

import data
import pandas as pd
import pyterrier as pt

DL = ("dl2019", "dl2020")
ENGLISH = (*DL, "vaswani", "cranfield", "nfcorpus", "cisi", "cacm", "squad", "scifact", "locomo", "bioasq")
#: The stemmer of each collection that is not in English.
TRANSLATED = {"xquad-de": "german", "xquad-ru": "russian"}
#: Larger collections give a random sample of this many queries.
MAX_QUERIES = 500
DEPTH = 100
#: The constant of reciprocal rank fusion (Cormack, Clarke and Buettcher).
FUSION_OFFSET = 60


def retrievers(name):
    """The retrievers whose results on a collection can be had."""
    if name in DL:
        return ("bm25", "rm3", "splade", "tasb", "repllama", "fused")
    return ("bm25",) if name in TRANSLATED else ("bm25", "ql", "rm3", "dense", "fused")


def qrels(root, name):
    return data.trec_dl(root, name[2:])[1] if name in DL else data.collection(root, name)[2]


def _sampled(root, name):
    docs, topics, judged = data.collection(root, name)
    topics = topics.loc[topics.qid.isin(judged.qid), ["qid", "query"]]
    return docs, topics.sample(min(MAX_QUERIES, len(topics)), random_state=0).sort_index()


@functools.cache
def _terrier(root, name):
    options = {"stemmer": TRANSLATED[name], "stopwords": None, "tokeniser": "utf"} if name in TRANSLATED else {}
    data.CACHE.mkdir(parents=True, exist_ok=True)
    index = pt.terrier.TerrierIndex(data.CACHE / f"{name}.terrier")
    if not index.built():
        with tempfile.TemporaryDirectory(dir=data.CACHE) as draft:
            indexer = pt.IterDictIndexer(f"{draft}/index", meta={"docno": 80}, **options)
            indexer.index(_sampled(root, name)[0].to_dict("records"))
            Path(draft, "index").rename(index.path)
    return index


def retrieve(root, name, retriever, topics):
    docs = _sampled(root, name)[0]
    if retriever == "dense":
        return data.dense_results(docs, topics, DEPTH)
    if retriever == "bm25" and name not in TRANSLATED:
        return data.bm25_results(f"{name}-sample", docs, topics, DEPTH)
    index = _terrier(root, name)
    bm25 = index.bm25(num_results=DEPTH)
    pipelines = {"bm25": bm25, "ql": index.dirichlet_lm(num_results=DEPTH), "rm3": bm25 >> index.rm3() >> bm25}
    return pipelines[retriever](
        topics.assign(query=topics["query"].str.replace(r"[\W_]+", " ", regex=True).str.lower())
    )


def _fused(first, second):
    both = pd.concat([first, second])
    ranks = pd.concat([run.groupby("qid").score.rank(ascending=False, method="first") for run in (first, second)])
    both["score"] = 1 / (FUSION_OFFSET + ranks.to_numpy())
    fused = both.groupby(["qid", "docno"], as_index=False).agg({"query": "first", "text": "first", "score": "sum"})
    return fused.sort_values(["qid", "score"], ascending=[True, False]).groupby("qid").head(DEPTH)


@functools.cache
def results(root, name, retriever="bm25"):
    """The top 100, with the columns qid, query, docno, score and text."""
    columns = ["qid", "query", "docno", "score", "text"]
    if retriever == "fused":
        return _fused(results(root, name), results(root, name, "tasb" if name in DL else "dense"))[columns]
    if name in DL:
        file = "results.jsonl.gz" if retriever == "bm25" else f"results-{retriever}.jsonl.gz"
        run = data.jsonl(Path(root, f"trec-dl-{name[2:]}", file))
        return run.loc[run.qid.isin(qrels(root, name).qid), columns]
    path = data.CACHE / f"run-{name}-{retriever}.csv.gz"
    docs, topics = _sampled(root, name)
    if not path.exists():
        retrieve(root, name, retriever, topics)[["qid", "docno", "score"]].to_csv(path, index=False)
    run = pd.read_csv(path, dtype={"qid": str, "docno": str})
    return topics.merge(run, on="qid").merge(docs.astype({"text": object}), on="docno", how="left")[columns]
