"""Formulas, against values worked out apart from the package, and against qpptk."""

import math
import statistics
import types
from collections import Counter

import data
import networkx as nx
import numpy as np
import pandas as pd
import pyterrier as pt
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from tiny import run, value

import pyterrier_ppp as ppp
from pyterrier_ppp.corpus.relevance_model import RelevanceModel
from pyterrier_ppp.predictors.baselines.geometry import DiscountedMatryoshka
from pyterrier_ppp.predictors.baselines.prompts import confidence
from pyterrier_ppp.predictors.baselines.scores import rank_samples
from pyterrier_ppp.predictors.baselines.specificity import centrality

sd, mean = statistics.pstdev, statistics.fmean


@given(st.lists(st.floats(0.1, 50), min_size=1, max_size=30), st.integers(1, 12))
def test_score_formulas(scores, k):
    frame, s = run(scores), sorted(scores, reverse=True)
    expected = {
        ppp.NQC(k): sd(s[:k]) / mean(s),
        ppp.NQC(k, corpus_score="none"): sd(s[:k]),
        ppp.NQC(k, corpus_score=-4): sd(s[:k]) / 4,
        ppp.WIG(k): (mean(s[:k]) - mean(s)) / 2,
        ppp.SMV(k): mean(x * abs(math.log(x / mean(s[:k]))) for x in s[:k]) / mean(s),
        ppp.NSigma(): sd([x for x in s if x >= s[0] / 2]) / 2,
        ppp.SigmaMax(): max(sd(s[:i]) for i in range(1, len(s) + 1)),
    }
    for predictor, wanted in expected.items():
        assert value(predictor, frame) == pytest.approx(wanted, abs=1e-6), predictor


def test_negative_mixed_zero_and_tied_scores():
    assert value(ppp.NQC(), run([-1, -3])) == 0.5
    assert value(ppp.NQC(), run([1, -1])) == 1  # over the mean absolute score, not the mean of 0
    assert value(ppp.SMV(), run([-1, -3])) == pytest.approx((math.log(2) + 3 * math.log(1.5)) / 4)
    assert value(ppp.SMV(), run([1, -1])) == pytest.approx(math.log(2))
    assert value(ppp.NSigma(), run([-1, -2, -9])) == 0.25
    for kind in (ppp.NQC, ppp.WIG, ppp.SMV, ppp.NSigma, ppp.SigmaMax, ppp.RSD):
        assert [value(kind(), run(s)) for s in ([0, 0], [2.5] * 9, [4])] == [0, 0, 0]
        frame = tiny.planted(5, depth=30)[0]
        assert kind().predict(frame.assign(score=frame.score - 100)).nunique() == 5


def test_one_value_for_all_is_not_silent():
    with pytest.warns(UserWarning, match="same value"):
        ppp.WIG().predict(tiny.planted(5, depth=5)[0])


def test_rsd_samples_as_the_walk_does():
    rng, counts = np.random.default_rng(0), np.zeros(8)
    for _ in range(4000):
        taken = set()
        while len(taken) < 4:
            for rank in range(8):
                if len(taken) < 4 and rng.random() < sum(2 * (8 - i) / 72 for i in range(rank, 8)):
                    taken.add(rank)
        counts[list(taken)] += 1
    np.testing.assert_allclose(rank_samples(8, 4, 4000, 0).mean(0), counts / 4000, atol=0.04)
    scores = np.array([9, 7, 6, 4, 3, 2, 2, 1.0])
    total = sum(max(0, scores[m].mean() - scores.mean()) * scores[m].var(ddof=1) for m in rank_samples(8, 4, 100, 0))
    assert value(ppp.RSD(), run(scores)) == pytest.approx(math.sqrt(total) / scores.mean())


DOCS = ["cat cat dog", "cat bird", "dog dog dog fish", "fish órgãos", "bird bird bird"]
CORPUS = ppp.MemoryCorpus([{"docno": f"d{i}", "text": text} for i, text in enumerate(DOCS)], stemmer=None)


def test_term_formulas():
    query = run([1], "The cat, the CAT and órgãos {unknown}?")
    expected = {
        ppp.IDF(CORPUS): math.log(5),
        ppp.IDF(CORPUS, "sum"): math.log(5) + math.log(2.5),
        ppp.ICTF(CORPUS, "mean"): (math.log(14 / 3) + math.log(14)) / 2,
        ppp.SCQ(CORPUS): (1 + math.log(3)) * math.log(3.5),
        ppp.VAR(CORPUS): sd([1 + math.log(2), 1]) * math.log(3.5),
        ppp.SCS(CORPUS): 2 / 3 * math.log(2 / 3 * 14 / 3) + 1 / 3 * math.log(14 / 3),
    }
    for predictor, wanted in expected.items():
        assert value(predictor, query) == pytest.approx(wanted), predictor
        assert value(predictor, run([1], "nothing known")) == 0


def test_feedback_formulas():
    scores, docs, collection = [5, 3, 2], [text.split() for text in DOCS], Counter(" ".join(DOCS).split())
    rm = {
        w: sum(s / 10 * d.count(w) / len(d) for s, d in zip(scores, docs, strict=False))
        for w in ("cat", "dog", "bird", "fish")
    }
    again = [
        sum(p * math.log((d.count(w) + 5 * collection[w] / 14) / (len(d) + 5)) for w, p in rm.items()) for d in docs
    ]
    frame = run(scores)
    assert value(ppp.Clarity(CORPUS), frame) == pytest.approx(
        sum(p * math.log(p * 14 / collection[w]) for w, p in rm.items())
    )
    assert value(ppp.UEF(CORPUS, mu=5), frame) == pytest.approx(
        statistics.correlation(scores, again[:3]) * sd(scores) / mean(scores)
    )
    assert value(ppp.QF(CORPUS, mu=5, overlap=2), frame) == len({0, 1} & set(np.argsort(again)[-2:])) / 2
    with pytest.raises(ValueError, match="'docno' 'd5' is not in the corpus"):
        ppp.Clarity(CORPUS)(run([1] * 6))


def test_agrees_with_qpptk_on_cranfield(real_data, tmp_path, monkeypatch):
    docs, topics, stopwords, theirs = data.cranfield(real_data)
    index = pt.terrier.TerrierIndex(tmp_path / "index")
    index.indexer(stopwords=stopwords).index(docs.to_dict("records"))
    corpus = ppp.TerrierCorpus(index)
    del corpus._stages[0]  # qpptk stops documents, and not queries
    # qpptk loads the postings of the topics' terms only, so its relevance models have no others.
    loaded, top = corpus.terms(" ".join(topics["query"])), RelevanceModel.top

    def restricted(model, count):
        model.probabilities *= np.isin(model.terms, loaded)
        return top(model, count)

    monkeypatch.setattr(RelevanceModel, "top", restricted)
    results, ql = ppp.QueryLikelihood(corpus)(topics), {"corpus": corpus, "corpus_score": "ql"}
    ours = {
        "nqc+100": ppp.NQC(100, **ql),
        "wig+5": ppp.WIG(5, **ql),
        "smv+100": ppp.SMV(100, **ql),
        "clarity+100+100": ppp.Clarity(corpus),
        "max-idf": ppp.IDF(corpus),
        "avg-idf": ppp.IDF(corpus, "mean"),
        "scq": ppp.SCQ(corpus, "sum"),
        "max-scq": ppp.SCQ(corpus),
        "avg-scq": ppp.SCQ(corpus, "mean"),
        "var": ppp.VAR(corpus, "sum"),
        "max-var": ppp.VAR(corpus),
    }
    for name, predictor in ours.items():
        values = predictor.predict(results)[theirs.index]
        assert values.corr(theirs[name]) > 0.9999, name
        assert ((values - theirs[name]).abs() > 1e-6).sum() <= ("clarity" in name), name


def test_neuralqpp_learns_from_its_teachers_without_qrels(model):
    train, test = (tiny.planted(count, depth=12, seed=count)[0] for count in (300, 80))
    fitted = ppp.NeuralQPP(model=model).fit(train)
    assert fitted.predict(test).corr(ppp.NQC().predict(test), method="spearman") > 0.7


def test_pairwise_preferences_follow_the_ranking():
    template = "Question: {}\n\nA: {}\n\nB: {}\n\nWhich option answers the question, A or B?"
    predictor = ppp.QPPPRP(model="google/flan-t5-small", template=template, answers=("A", "B"))
    frame = run([2, 1], "what is the capital of France").assign(text=["Paris is the capital of France.", "Cats purr."])
    right, wrong = value(predictor, frame), value(predictor, frame.assign(score=[1, 2]))
    assert right > 0.5 and right + wrong == pytest.approx(1, abs=1e-5)


def test_prompt_formulas():
    frame = pd.DataFrame({"qid": [1], "query": "a b", "qvariations": [["a b b b", "a"]]})
    divergences = [math.log(2) / 2 + math.log(2 / 3) / 2, math.log(0.5) / 2 + math.log(0.5e10) / 2]
    assert value(ppp.PromptClarity(), frame) == pytest.approx(-mean(divergences))
    vectors = np.array([[0, 0], [0.5, 0.1], [0.2, 0.4]])
    assert ppp.ReciprocalVolume()._formula(vectors) == pytest.approx(-1 / math.log(0.2))
    assert DiscountedMatryoshka()._formula(vectors) == pytest.approx(
        -1 / math.log(0.05) / math.log(2) - 1 / math.log(0.2) / math.log(3)
    )
    for kind in (ppp.ReciprocalVolume, DiscountedMatryoshka):
        close, apart = (kind(over="documents")._formula(vectors * size) for size in (0.5, 1))
        assert close > apart == pytest.approx(1 / 2 / kind(over="documents", invert=False)._formula(vectors))
    p = math.e / (math.e + 1)
    assert ppp.PromptEntropy()._formula(np.eye(2)) == pytest.approx(p * math.log(p) + (1 - p) * math.log(1 - p))


def test_centralities_equal_networkx():
    graph, rng = nx.krackhardt_kite_graph(), np.random.default_rng(0)
    for edge in graph.edges.values():
        edge.update(weight=(w := rng.uniform(0.3, 0.9)), distance=1 - w)
    weights = nx.to_numpy_array(graph)
    assert centrality(weights, "CC") == pytest.approx(nx.closeness_centrality(graph, 0, "distance"))
    assert centrality(weights, "PageRank") == pytest.approx(nx.pagerank(graph, tol=1e-12)[0])
    assert (centrality(weights, "DC"), centrality(weights, "IEF")) == (4, math.log(18 / 4))


def test_specificity_on_real_and_given_embeddings():
    graph = ppp.Specificity()._graph()
    assert graph.numbers["dogs"] in graph.expand({graph.numbers["dog"]})
    vectors = {"aa": [1, 0.1, 0], "bb": [1, -0.1, 0], "cc": [1, 0, 0], "dd": [0, 0, 1]}
    assert [value(ppp.Specificity("DC", vectors=vectors), run([1], q)) for q in ("cc", "dd", "zz")] == [2, 0, 0]


def test_self_evaluation_reads_replies():
    replies = {
        "Yes, I can.": 1,
        "**no**": 0,
        "0.8": 0.8,
        "75%": 0.75,
        "1": 1,
        "Nobody knows": 0.5,
        "1998": 0.5,
        "": 0.5,
    }
    assert {reply: confidence(reply) for reply in replies} == replies
    llm = types.SimpleNamespace(
        generate=lambda ps: [types.SimpleNamespace(text="yes" if "{x}" in p else "no") for p in ps]
    )
    assert value(ppp.SelfEvaluation(llm), run([1], "what is {x}?")) == 1
