"""The query store at half a million queries, and the time and memory of fitting on that many."""

import itertools
import multiprocessing
import resource
import sys
import tempfile
from pathlib import Path

import common
import data
import faiss
import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import RR

import pyterrier_ppp as ppp
from pyterrier_ppp.predictors.nnqpp.store import QueryStore
from pyterrier_ppp.storage import saving

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import tiny  # noqa: E402


def store(options):
    """Real MS MARCO queries search a store of short spans of MS MARCO and SQuAD passages."""
    frame, rng = data.msmarco_dev(options.data)[0], np.random.default_rng(0)
    words = " ".join([*frame.text, *data.squad(options.data)[0].text]).lower().split()
    spans = zip(
        rng.integers(len(words), size=2 * options.queries), rng.integers(3, 8, size=2 * options.queries), strict=True
    )
    texts = list(dict.fromkeys(" ".join(words[start : start + size]) for start, size in spans))[: options.queries]
    embedding, vectors = common.timed(lambda: ppp.NNQPP()._embed(texts))
    building, built = common.timed(
        lambda: QueryStore.empty(vectors.shape[1]).with_queries(texts, texts, vectors, rng.random(len(texts)))
    )
    with tempfile.TemporaryDirectory() as folder:
        saving.save(built, folder)
        opening, opened = common.timed(lambda: ppp.load(folder))
    exact, probes = faiss.IndexFlatIP(vectors.shape[1]), ppp.NNQPP()._embed(list(frame["query"][:200]))
    exact.add(vectors)
    slow, truth = common.timed(lambda: [exact.search(probe[None], 10)[1][0] for probe in probes])
    fast, found = common.timed(lambda: [opened.search(probe[None], 10, np.array([-1])).rows[0] for probe in probes])
    recall = np.mean([len(set(a) & set(b)) / 10 for a, b in zip(truth, found, strict=True)])
    print(
        f"{len(opened):,} queries: embedded in {embedding:.0f} s, built in {building:.0f} s, "
        f"opened in {opening:.2f} s. "
        f"One search: {slow / fast:.0f}x exact ({fast * 5:.2f} ms against {slow * 5:.1f} ms) "
        f"at recall@10 {recall:.3f}",
        flush=True,
    )


def fit_once(root, count, model, make):
    """A stand-in retriever returns 1,000 passages for each query, with their text."""
    passages, rng = data.msmarco_dev(root)[0], np.random.default_rng(0)
    docnos, texts = passages.qid.to_numpy(object), (passages.text.str[:60]).to_numpy(object)
    words = rng.choice(tiny.FILLER + tiny.GOOD + tiny.BAD, (count, 5))
    topics = pd.DataFrame({"qid": np.arange(count).astype(str), "query": list(map(" ".join, words))})
    qrels = topics[["qid"]].assign(
        docno=docnos[(np.arange(count) + rng.integers(20, size=count)) % len(docnos)], label=1
    )

    def retrieve(chunk):
        found = ((chunk.qid.astype(int).to_numpy()[:, None] + np.arange(1000)) % len(docnos)).ravel()
        columns = {name: np.repeat(chunk[name].to_numpy(object), 1000) for name in chunk} | {
            "docno": docnos[found],
            "text": texts[found],
        }
        return pd.DataFrame(columns, dtype=object).assign(score=np.tile(np.arange(1000.0, 0, -1), len(chunk)))

    collecting, (frame, labels) = common.timed(
        lambda: ppp.collect(pt.apply.generic(retrieve), topics, qrels, measure=RR @ 10)
    )
    fitting, _ = common.timed(lambda: make(model, store_model=model, batch_size=128).fit(frame, labels))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{make.__qualname__}, {count:,} queries: collect {collecting:.0f} s, fit {fitting:.0f} s, peak {peak:.1f} GiB",
        flush=True,
    )


def memory(options):
    with tempfile.TemporaryDirectory() as folder:
        model = tiny.save_model(folder, width=16, layers=1)
        for make, count in itertools.product((ppp.NNQPP.paper, ppp.NNQPP), (options.queries // 10, options.queries)):
            arguments = options.data, count, model, make
            process = multiprocessing.get_context("spawn").Process(target=fit_once, args=arguments)
            process.start()
            process.join()


if __name__ == "__main__":
    common.run(__doc__, [memory, store], queries=500_000)
