"""Route, the choice of a rewrite, the trade-off curve and the pictures."""

import matplotlib
import numpy as np
import pandas as pd
import pyterrier as pt
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from ir_measures import RR

import pyterrier_ppp as ppp

RESULTS, QRELS, LABELS = tiny.planted(80)
TOPICS = tiny.topics_of(RESULTS)[["qid", "query"]]
REVERSE = pt.apply.doc_score(lambda rows: -rows["score"], batch_size=1000)


def routes(frame):
    return frame.groupby("qid", sort=False).qroute.first()


@pytest.mark.parametrize("threshold", [-np.inf, 0.5, np.inf])
def test_each_query_takes_one_branch(threshold):
    output = (ppp.Random() >> ppp.Route(REVERSE, threshold=threshold))(RESULTS)
    hard = ppp.Random().predict(RESULTS) < threshold
    assert list(routes(output).index) == list(TOPICS.qid) and ((routes(output) == "hard") == hard).all()
    assert len(output) == len(RESULTS) and ((output.score < 0) == output.qid.map(hard)).all()


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30), st.floats(0, 1))
def test_budget_is_never_exceeded_and_ignores_the_batch(values, budget):
    frame = pd.DataFrame({"qid": range(len(values)), "qpp": values})
    route = ppp.Route(pt.Transformer.identity(), budget=budget).fit(frame)
    hard = route(frame).qroute == "hard"
    assert hard.mean() <= budget + 1e-6 and (route(frame[:1]).qroute == "hard")[0] == hard[0]
    if len(set(values)) == len(values):
        assert hard.sum() == int(budget * len(values) + 1e-9)


def test_fits_in_a_pipeline_and_saves(small, tmp_path):
    source = pt.Transformer.from_df(RESULTS.drop(columns="query"))
    with pytest.raises(KeyError, match="predictor="):
        (source >> ppp.NNQPP(**small) >> ppp.Route(REVERSE, budget=0.25)).fit(TOPICS, QRELS)
    route = ppp.Route(REVERSE, budget=0.25, predictor=ppp.NNQPP(**small))
    with pytest.raises(RuntimeError, match="not fitted"):
        route(RESULTS)
    (source >> route).fit(TOPICS, QRELS)
    assert (routes(route(RESULTS)) == "hard").sum() == 20
    route.save(tmp_path)
    with pytest.raises(ValueError, match=r"load\(path, hard=\.\.\.\)"):
        ppp.load(tmp_path)
    pd.testing.assert_frame_equal(ppp.load(tmp_path, hard=REVERSE)(RESULTS), route(RESULTS), atol=1e-6)


def test_learning_the_gain_finds_the_queries_that_are_helped(model):
    """Here the costly branch helps only the queries that already do better."""
    frame, _, labels = tiny.planted(200)
    qrels = labels.assign(docno=labels.qid + np.where(labels.label, "-d7", "-d99"), label=1)
    route = ppp.Route(REVERSE, budget=0.4, predictor=ppp.VAP3(model=model), gain=RR @ 10).fit(frame, qrels)
    test, _, helped = tiny.planted(100, seed=2)
    assert helped.label[(routes(route(test)) == "hard").to_numpy()].mean() > 0.85


def test_no_query_is_lost():
    retriever = pt.Transformer.from_df(RESULTS[16:].drop(columns="query"))
    drops_one = pt.apply.generic(lambda rows: rows[rows.qid != "q0-5"])
    fallback = pt.apply.generic(lambda topics: topics.assign(docno="rescued", score=1.0, rank=0))
    route = ppp.Route(drops_one, threshold=np.inf, predictor=ppp.NQC(), retriever=retriever, fallback=fallback)
    assert routes(route(TOPICS)).tolist() == ["fallback"] * 2 + ["hard"] * 3 + ["easy"] + ["hard"] * 74
    assert routes(route(TOPICS[:1])).tolist() == ["fallback"]


def test_the_routers_query_column_reaches_its_predictor():
    route = ppp.Route(REVERSE, threshold=0, predictor=ppp.WIG(), query="question")
    assert route(RESULTS.assign(question=RESULTS["query"], query="a")).qpp.equals(ppp.WIG()(RESULTS).qpp)


def test_an_empty_frame_reaches_no_branch():
    route = ppp.Route(pt.apply.generic(lambda rows: rows.iloc[[0]]), threshold=0.5)
    assert list((ppp.Random() >> route)(RESULTS[:0]).columns) == [*RESULTS.columns, "qpp", "qroute"]


def test_prompts_can_abstain():
    route = ppp.Route(
        pt.apply.qanswer(lambda _: "I don't know"), pt.apply.qanswer(lambda row: row["query"]), threshold=0.5
    )
    output = (ppp.Random() >> route)(TOPICS)
    assert ((output.qanswer == output["query"]) == (output.qpp >= 0.5)).all()


def test_best_variation_before_and_after_retrieval(model):
    fitted = ppp.VAP3(model=model, variations=False).fit(RESULTS, LABELS)
    frame = pd.DataFrame(
        {"qid": [1, 2], "query": ["storm cat", "winter"], "qvariations": [["copper cat", "apple cat"], []]}
    )
    best = ppp.best_variation(fitted, frame)
    assert best[["qid", "query", "query_0"]].to_numpy().tolist() == [
        [1, "apple cat", "storm cat"],
        [2, "winter", "winter"],
    ]
    retriever = ppp.QueryLikelihood(ppp.MemoryCorpus(RESULTS))
    best = ppp.BestVariation(ppp.NQC(), retriever)(frame.assign(query="unknown", qvariations=[["zzz", "cat"], ["zzz"]]))
    assert best["query"].tolist() == ["cat", "unknown"] and best.qpp.isna().tolist() == [False, True]


def test_tradeoff_and_pictures():
    matplotlib.use("Agg")
    predicted, easy, hard = (
        pd.Series(v, list("abcd")) for v in ([0.1, 0.9, 0.5, 0.5], [0, 1, 0, 0.4], [0.4, 0.6, 0.8, 0.4])
    )
    curve = ppp.tradeoff(predicted, easy, hard[::-1], hard_cost=8, predictor_cost=1)
    np.testing.assert_allclose(
        curve[["cost", "predictor", "random", "oracle"]].T,
        [[1, 3, 5, 7, 9], [0.35, 0.45, 0.55, 0.65, 0.55], [0.35, 0.4, 0.45, 0.5, 0.55], [0.35, 0.55, 0.65, 0.65, 0.55]],
    )
    assert {line.get_label() for line in ppp.plot_tradeoff(curve).lines} == {
        "predictor",
        "oracle",
        "random",
        "never",
        "always",
    }
    np.testing.assert_allclose(
        ppp.plot_predictions(predicted, easy[::-1]).collections[0].get_offsets(), np.c_[predicted, easy]
    )
    for plot in (ppp.plot_predictions, ppp.plot_reliability):
        ax = plot(hard, easy, plot(predicted, easy, label="one"), label="two")
        assert [text.get_text() for text in ax.get_legend().texts][-2:] == ["one", "two"]
    assert ppp.plot_reliability(predicted, easy).lines[1].get_ydata().tolist() == [0, 0.2, 1]
