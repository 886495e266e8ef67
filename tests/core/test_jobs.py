"""Within a job each input is encoded once, and no value is ever stale."""

import time

import numpy as np
import pyterrier as pt
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

import pyterrier_ppp as ppp
from pyterrier_ppp.core import jobs
from pyterrier_ppp.neural import inference

RESULTS, QRELS, LABELS = tiny.planted(40, depth=3)
PAIRS = len(RESULTS.drop_duplicates(["query", "text"]))


@given(st.lists(st.lists(st.text(max_size=2), max_size=6), max_size=6), st.sampled_from([0, 0.001, 1]))
def test_values_are_right_and_memory_is_bounded(calls, megabytes):
    computed = []
    with ppp.job(megabytes):
        for items in calls:
            values = jobs.once_each(ppp.job, "", items, lambda new: computed.extend(new) or [x * 2 for x in new])
            assert values == [item * 2 for item in items]
        assert sum(shelf.size for shelf in jobs._job.get().shelves.values()) <= megabytes * 2**20
    assert megabytes < 1 or len(computed) == len(set(computed))


@pytest.mark.parametrize("work", ["folds", "tune", "ensemble"])
def test_a_whole_job_reads_each_pair_once(work, model, rows_read):
    qpp = ppp.NNQPP(model, neighbours=0)
    qpp.predict(RESULTS[:1])  # the judge's scale is found once
    rows_read.clear()
    {
        "folds": lambda: ppp.compare([qpp], RESULTS, QRELS, folds=2, repeats=2, resamples=0),
        "tune": lambda: ppp.tune(qpp, RESULTS, QRELS, grid={"scores": [True, False], "depth": [2, 3]}, trials=5),
        "ensemble": lambda: ppp.Ensemble([qpp, ppp.NQC()]).fit(RESULTS, QRELS),
    }[work]()
    assert sum(rows_read) == PAIRS
    qpp.predict(RESULTS)
    assert sum(rows_read) == 2 * PAIRS  # nothing is kept afterwards


def test_nothing_goes_stale(model, tmp_path):
    long = RESULTS.assign(text=RESULTS.text + " cat dog" * 30)
    other, scorer = tiny.save_model(tmp_path, seed=1), pt.apply.doc_score(lambda row: weights[0] * len(row["text"]))
    weights = [1.0]
    cases = [
        lambda: ppp.NNQPP(model).predict(long),
        lambda: ppp.NNQPP(model, max_length=32).predict(long),
        lambda: ppp.NNQPP(model, precision="int8").predict(long),
        lambda: ppp.NNQPP(other).predict(long),
        lambda: ppp.NNQPP(model).predict(RESULTS),
        lambda: ppp.NNQPP(model, neighbours=0).fit(RESULTS, QRELS).predict(RESULTS),
        lambda: ppp.BERTQPP(model=model, learning_rate=0.01).fit(RESULTS, QRELS).predict(RESULTS),
        lambda: weights.insert(0, 1.0) or ppp.Reranker(scorer)(RESULTS).score,
        lambda: weights.insert(0, 2.0) or ppp.Reranker(scorer)(RESULTS).score,
    ]
    with ppp.job():
        inside = [case() for case in cases]
    for case, values in zip(cases, inside, strict=True):
        np.testing.assert_allclose(values, case(), atol=1e-4)


def test_reported_times_count_what_was_reused(model, monkeypatch):
    run = inference.run_rows
    monkeypatch.setattr(inference, "run_rows", lambda *a: time.sleep(0.2) or run(*a))
    table = ppp.compare({name: ppp.NNQPP(model) for name in "ab"}, RESULTS, QRELS, resamples=0)
    assert (table["ms/query"][:2] >= 200 / 40).all()
