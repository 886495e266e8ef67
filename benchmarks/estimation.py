"""Whether estimate's intervals cover, and how many labels its predictions are worth.

Each draw is a sample of a collection's queries with replacement, of which 30 are judged. The predictions come from a
pretrained head that has not seen the collection.
"""

import common
import lists
import no_labels
import numpy as np
import pandas as pd
import runs
from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

from pyterrier_ppp.evaluation.inference import difference_bounds, powered_mean

LABELS, QUERIES = 30, 1000


def simulate(true, predicted, paired, draws):
    rng, rows = np.random.default_rng(0), []
    for _ in range(draws):
        y, f = np.c_[true, predicted][rng.integers(len(true), size=QUERIES)].T
        bounds = difference_bounds(y[:LABELS], 1) if paired else (0, 1)
        mean = powered_mean(np.where(np.arange(QUERIES) < LABELS, y, np.nan), f, np.arange(QUERIES), bounds)
        alone = powered_mean(y[:LABELS], np.zeros(LABELS), np.arange(LABELS), bounds)
        given = y[:LABELS], f[:LABELS], f[LABELS:]
        theirs = ppi_mean_pointestimate(*given)[0], *np.ravel(ppi_mean_ci(*given, alpha=0.05))
        rows.append([(mean.value, *mean.interval(0.95)), (alone.value, *alone.interval(0.95)), theirs])
    value, low, high = np.array(rows).T
    covered, squared = ((low <= true.mean()) & (true.mean() <= high)).mean(1), ((value - true.mean()) ** 2).mean(1)
    width = (high - low).mean(1)
    return {
        "covers": covered[0],
        "ppi_py covers": covered[2],
        "worth, by error": LABELS * squared[1] / squared[0],
        "ppi_py's worth": LABELS * squared[1] / squared[2],
        "worth, by width": LABELS * (width[1] / width[0]) ** 2,
    }


def coverage(options):
    means, differences = [], []
    for name in runs.ENGLISH:
        found = {
            run.retriever: pd.DataFrame({"qpp": no_labels.predicted(options.data, run), "true": run.true("nDCG@10")})
            for run in lists.everything(options.data)
            if run.name == name and run.retriever in ("bm25", "reranked")
        }
        if len(bm25 := found["bm25"]) >= 200:
            means.append({"": name} | simulate(bm25.true, bm25.qpp, False, options.draws))
            change = (found["reranked"] - bm25).dropna()
            differences.append({"": name} | simulate(change.true, change.qpp, True, options.draws))
    for title, rows in (("BM25's mean nDCG@10", means), ("Reranking's gain", differences)):
        common.show(title, [*rows, {"": "mean"} | pd.DataFrame(rows).mean(numeric_only=True).to_dict()])


if __name__ == "__main__":
    common.run(__doc__, [coverage], draws=4000)
