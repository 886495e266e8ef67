"""The ranked lists that the pretrained head learns from and is tested on, each with its judge's logits."""

import functools
import pickle
from dataclasses import dataclass

import common
import data
import numpy as np
import pandas as pd
import runs
import torch

import pyterrier_ppp as ppp
from pyterrier_ppp.neural import hub, inference
from pyterrier_ppp.predictors.nnqpp import evidence, pretrained

#: Retrievers other than BM25 run on this many of a collection's queries, and the translated collections have this many.
FEW, TRANSLATED_QUERIES = 120, 300
RERANKED_DEPTH, SHORT_LISTS = 20, (1, 4)
#: Collections with about one relevant document a query.
ONE_ANSWER = ("squad", "scifact", "locomo", "bioasq", *runs.TRANSLATED)


def family(name):
    """Collections that are left out together."""
    return "dl" if name in runs.DL else "squad" if name in runs.TRANSLATED else name


def judge_of(name):
    return hub.MULTILINGUAL_CROSS_ENCODER if name in runs.TRANSLATED else hub.CROSS_ENCODER


def judged(name, frame, depth):
    """The top rows, each with the judge's logit and the part that it read. Delete the cache after changing either."""
    path, qpp, queries = data.CACHE / f"judged-{name}.pickle", ppp.NNQPP(judge_of(name)), ppp.Queries(frame)
    known, top = pickle.loads(path.read_bytes()) if path.exists() else {}, frame.iloc[queries.ranking.top(depth)[0]]
    keys = list(zip(top.qid, top.docno, strict=True))
    if not known.keys() >= set(keys):
        pairs = [pair for rows in qpp._pairs(qpp._reader(), queries, depth) for pair in rows]
        new = {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in known}
        logits = inference.encode(qpp._start(), list(new.values()), qpp._runtime()).logits.tolist()
        known |= {key: (logit, str(pair[1])) for (key, pair), logit in zip(new.items(), logits, strict=True)}
        path.write_bytes(pickle.dumps(known))
    return top.assign(logit=[known[key][0] for key in keys], read=[known[key][1] for key in keys])


@dataclass
class Lists:
    """One retriever's results on one collection."""

    name: str
    retriever: str
    frame: pd.DataFrame
    qrels: pd.DataFrame

    def __post_init__(self):
        self.queries, self.top = ppp.Queries(self.frame), judged(self.name, self.frame, evidence.TOP)

    def true(self, measure):
        return ppp.true_quality(self.frame, self.qrels, measure)[self.queries.keys].to_numpy()

    def features(self, depth, line=(1, 0), cut=None, scores=True, blind=False, change=lambda score: score):
        """The head's raw features, as NNQPP computes them: perhaps for lists that were cut, or with changed scores."""
        frame = self.frame if cut is None else self.frame.iloc[self.queries.ranking.top(cut)[0]]
        queries, top = (
            ppp.Queries(frame.assign(score=change(frame.score))),
            self.top.groupby("qid", sort=False).head(depth),
        )
        lists = top.groupby("qid", sort=False).agg({"read": list, "logit": list})
        side = evidence.evidence(queries, queries.text, lists.read.tolist(), np.full(len(queries), not blind), scores)
        logits = torch.tensor(pd.DataFrame(lists.logit.tolist()).to_numpy(np.float32)) * line[0] + line[1]
        return pretrained.raw_features(logits.nan_to_num(), ~logits.isnan(), torch.tensor(side, dtype=torch.float32))


def _frames(root, name):
    bm25 = runs.results(root, name)
    if name in runs.TRANSLATED:
        return {"bm25": common.sample_queries(bm25, TRANSLATED_QUERIES)}
    few = common.sample_queries(bm25, FEW)
    others = {retriever: runs.results(root, name, retriever) for retriever in runs.retrievers(name)[1:]}
    reranked = judged(name, few, RERANKED_DEPTH)
    others = {retriever: frame[frame.qid.isin(few.qid)] for retriever, frame in others.items()}
    others |= {f"bm25 % {cut}": few.iloc[ppp.Queries(few).ranking.top(cut)[0]] for cut in SHORT_LISTS}
    return {"bm25": bm25, **others, "reranked": reranked.assign(score=reranked.logit)[bm25.columns]}


@functools.cache
def everything(root):
    names = (*runs.ENGLISH, *runs.TRANSLATED)
    return [
        Lists(n, retriever, frame, runs.qrels(root, n)) for n in names for retriever, frame in _frames(root, n).items()
    ]
