"""Whether memory stays level while a server's threads predict for one query at a time."""

from concurrent.futures import ThreadPoolExecutor

import common
import data
import numpy as np
import psutil

import pyterrier_ppp as ppp

THREADS, WARM_UP = 8, 500


def memory(options):
    """Each call has its own query, and from one to five passages that are cut at random lengths."""
    frame = data.msmarco_dev(options.data)[0]
    queries, passages, qpp = frame["query"].tolist(), frame.text.tolist(), ppp.NNQPP(verbose=False)

    def call(number):
        rng = np.random.default_rng(number)
        texts = [passages[i][: rng.integers(20, 700)] for i in rng.integers(len(passages), size=rng.integers(1, 6))]
        query = queries[number % len(queries)]
        qpp.predict([{"qid": "1", "query": query, "docno": i, "rank": i, "text": t} for i, t in enumerate(texts)])

    used = {}
    with ThreadPoolExecutor(THREADS) as pool:
        for done in range(WARM_UP, options.calls + 1, WARM_UP):
            list(pool.map(call, range(done - WARM_UP, done)))
            used[done] = psutil.Process().memory_info().rss / 2**20
    print("MiB after each 500 calls:", *map(round, used.values()))
    print(f"From call {WARM_UP} to call {done:,}, memory grew by {used[done] / used[WARM_UP] - 1:.1%}")


if __name__ == "__main__":
    common.run(__doc__, [memory], calls=10_000)
