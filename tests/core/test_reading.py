"""What a predictor reads: the question, the document, and the part of a long text that matters."""

import functools
import warnings

import numpy as np
import pandas as pd
import pyterrier as pt
import pytest
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import pyterrier_ppp as ppp
from pyterrier_ppp.core.excerpts import best_part, question_in
from pyterrier_ppp.core.preambles import Preamble
from pyterrier_ppp.neural import hub, tokens

QUESTION, ANSWER = "who wrote the play Hamlet?", "Hamlet is a tragedy, a play that William Shakespeare wrote in 1600."
OTHER = "Copper is a soft metal, and it conducts electricity well."
FRAME, QRELS, LABELS = tiny.planted(60)
TOPICS = tiny.topics_of(FRAME)[["qid", "query"]]


def filler(words, seed=0):
    rng = np.random.default_rng(seed)
    return " ".join(f"The {' '.join(rng.choice(tiny.FILLER, 8))} stood." for _ in range(words // 10))


def one(query=QUESTION, text=ANSWER, **columns):
    return pd.DataFrame([{"qid": "1", "query": query, "docno": "d", "rank": 0, "text": text, **columns}])


def judgment(frame, **arguments):
    return ppp.NNQPP(depth=1, rule="gain", **arguments).predict(frame).iloc[0]


@pytest.mark.parametrize("rewriter", ["rm3", "bo1", "sdm"])
def test_after_terriers_rewriters_the_question_is_read(rewriter, elements, tmp_path):
    index = pt.terrier.TerrierIndex(tmp_path / "index")
    index.indexer(meta={"docno": 32, "text": 256}, store_positions=True).index(elements[0].to_dict("records"))
    topics, bm25 = elements[1][:6], index.bm25()
    first = index.sdm() if rewriter == "sdm" else bm25 >> getattr(index, rewriter)()
    results = (first >> bm25 % 20 >> index.text_loader())(topics)
    restored = results.drop(columns=[name for name in results if name.startswith("query")]).merge(topics)
    assert not (results["query"] == restored["query"]).any()
    for predictor in (ppp.NNQPP(), ppp.SCQ(index), ppp.WIG()):
        assert predictor.predict(results).equals(predictor.predict(restored))
    with pytest.raises(ValueError, match="engine's syntax.*query="):
        ppp.NNQPP().predict(results.drop(columns=[name for name in results if name.startswith("query_")]))
    assert len(ppp.compare([ppp.NQC()], results[["qid", "query", "docno", "score"]], elements[2][:6])) == 2


@pytest.mark.parametrize(
    ("forms", "read"),
    [
        (["statin^0.6 cancer^0.4", "do statins cause cancer"], 1),
        (["statins^2 cancer", "statins cancer"], 1),
        (["(contents:statin)^0.6 (contents:cancer)^0.4", "statins"], 1),
        (["#1(red kite) red kite", "red kite"], 1),
        (["what is x^2 + y^2", "pythagoras"], 0),
        (["2^10"], 0),
        (["e^0.5"], 0),
        (["the #1 (best) song in C#"], 0),
        (["do statins cause tumours", "do statins cause cancer"], 0),
    ],
)
def test_the_last_natural_form_is_the_query(forms, read):
    frame = pd.DataFrame([{"qid": 1, **dict(zip(["query", "query_0"], forms, strict=False))}])
    assert ppp.Queries(frame).text == [forms[read]] and ppp.Queries(frame, "query").text == forms[:1]


@pytest.mark.parametrize("before", [0, 250, 30_000])
def test_a_long_document_is_judged_by_its_best_part(before, monkeypatch):
    frame, counted, raw = one(text=f"{filler(before)} {ANSWER} {filler(400, 1)}"), [], tokens.PlainText._raw
    assert judgment(frame) > 0.75 > 0.25 > judgment(one(text=filler(before + 400)))
    assert ANSWER in (read := ppp.NNQPP().explain(frame).text[0]) and len(read) < 1000
    monkeypatch.setattr(tokens.PlainText, "_raw", lambda self, texts: counted.extend(texts) or raw(self, texts))
    judgment(frame)
    assert sum(map(len, counted)) < 3500


def test_the_best_part_keeps_the_title_and_needs_no_spaces():
    assert best_part("kites", f"Birds\n{filler(300)} A red kite flew. {filler(300)}", 200).startswith("Birds\n")
    assert "中国的首都是北京" in best_part(
        "中国的首都", "天气很好。" * 300 + "中国的首都是北京。" + "天气很好。" * 300, 80
    )
    assert best_part("absent", filler(300), 200) == filler(300)[:200].rpartition(" ")[0]


def test_titles_and_named_columns_are_read(tmp_path):
    frame, whole = (
        one(text="It was William Shakespeare.", title="Who wrote the play Hamlet"),
        one(text="Who wrote the play Hamlet It was William Shakespeare."),
    )
    assert judgment(frame) == judgment(whole) > judgment(frame.drop(columns="title")) + 0.1
    assert judgment(frame.rename(columns={"text": "b", "title": "a"}), text=["a", "b"]) == judgment(whole)
    assert judgment(one(text=OTHER, passage=ANSWER), text="passage") == judgment(one())
    assert (
        judgment(one(title=None)) == judgment(one(title="Hamlet is a tragedy")) == judgment(one())
    )  # it begins with its title
    with pytest.raises(KeyError, match="passage"):
        judgment(one(), text="passage")
    index = pt.terrier.TerrierIndex(tmp_path / "index")
    index.indexer(meta={"docno": 8, "title": 64, "text": 64}).index(
        frame[["docno", "title", "text"]].to_dict("records")
    )
    assert judgment(frame.drop(columns=["title", "text"]), text=index) == judgment(whole)
    assert len(ppp.MemoryCorpus(frame).terms("hamlet")) == 1


HISTORY = "\n".join(f"User: What about the {w}?\nAssistant: {filler(30, i)}" for i, w in enumerate(tiny.FILLER[:10]))


@pytest.mark.parametrize(
    "prompt", [f"{HISTORY}\n{QUESTION}", f"{filler(1000)} {QUESTION}", f"{QUESTION}\n\n{filler(30_000)}"]
)
def test_the_question_of_a_long_query_is_read_wherever_it_stands(prompt):
    assert judgment(one(prompt)) == judgment(one()) and judgment(one(prompt, OTHER)) == judgment(one(text=OTHER))


@pytest.mark.parametrize(
    ("prompt", "kept"),
    [
        (f"{filler(400)} {QUESTION} {filler(400, 1)}", QUESTION),
        (f"{filler(400)}\nWhich is a metal?\nA. wood\nB. iron\nAnswer:", "Which is a metal?\nA. wood\nB. iron"),
        (f"{HISTORY}\n{filler(200)}\nred kites", "red kites"),
        (f"Translate this. {filler(400)}", "Translate this."),
        (f"{'cat ' * 900}name a bird", "name a bird"),
    ],
)
def test_what_is_kept_of_a_long_prompt(prompt, kept):
    assert kept in question_in(prompt, 400) and len(question_in(prompt, 400)) <= 801


@functools.cache
def plain_fit(make, model):
    return make(model, **({"store_model": model} if make is ppp.NNQPP else {})).fit(FRAME, LABELS)


@settings(max_examples=8)
@given(st.sampled_from([ppp.VAP3, ppp.NNQPP]), st.sampled_from([0, 20, 260]), st.sampled_from([0, 30, 1000]))
def test_a_shared_preamble_changes_no_prediction(model, make, before, after):
    def wrapped(text):
        return f"{filler(before, 1)}\n{text}\n{filler(after, 2)}"

    frame = FRAME.assign(
        query=FRAME["query"].map(wrapped), qvariations=FRAME.qvariations.map(lambda v: list(map(wrapped, v)))
    )
    plain = plain_fit(make, model)
    np.testing.assert_allclose(plain.clone().fit(frame, LABELS).predict(frame), plain.predict(FRAME), atol=1e-4)


def test_each_prompts_own_history_does_not_hide_its_question(model):
    frame, _, labels = tiny.planted(200, depth=1)
    frame = frame.assign(query=[f"{filler(300, i)} {query}?" for i, query in enumerate(frame["query"])])
    fitted = ppp.VAP3(model, variations=False).fit(frame[:120], labels)
    assert roc_auc_score(labels.label[120:], fitted.predict(frame[120:])) > 0.8


def test_a_preamble_keeps_common_openings_and_tells_templates_apart():
    questions = [f"what is the {word}" if i % 3 else f"{word} please" for i, word in enumerate(tiny.FILLER)]
    prompts = [f"{filler(40)} {filler(40, 1 + i % 2)} {question}" for i, question in enumerate(questions)]
    preamble = Preamble.find(prompts, np.arange(len(prompts)))
    left = [preamble.remove(prompt).split("\n") for prompt in prompts]
    assert [lines[-1] for lines in left] == questions and len({lines[0] for lines in left}) == 2
    assert Preamble.find(questions, np.arange(len(questions))) is None


def test_distances_are_refused_with_both_remedies():
    distances = FRAME.assign(score=-FRAME.score)
    for work in (ppp.NQC(), ppp.NNQPP(), lambda frame: ppp.true_quality(frame, QRELS)):
        for frame in (distances, distances.sample(frac=1, random_state=0)):
            with pytest.raises(ValueError, match="rises with 'rank'.*negate it.*drop it"):
                work(frame)


FOREIGN = [
    ("대한민국의 수도는 어디인가요", "고양이는 작은 동물입니다."),
    ("中国的首都是哪里", "猫是一种小动物。"),
    ("кто написал войну и мир", "Кошка это маленькое животное."),
]


@pytest.mark.parametrize(("query", "text"), FOREIGN)
def test_a_judges_opinion_of_a_script_that_it_cannot_read_is_not_used(query, text):
    with pytest.warns(UserWarning, match="mmarco") as caught:
        value = ppp.NNQPP().predict(one(query, text)).iloc[0]
    assert len(caught) == 1 and value < 0.55
    with pytest.warns(UserWarning, match="mmarco"):
        assert ppp.NNQPP().predict(one(query, query)).iloc[0] == pytest.approx(value, abs=0.1)
        assert ppp.RelevanceJudge().judgments(one(query, text)).judgment.isna().all()
        assert ppp.NNQPP().explain(one(text=text)).value.isna().all()
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert judgment(one(query, text), model=hub.MULTILINGUAL_CROSS_ENCODER) < 0.45
        judgment(one("what is α + β in Zürich, or 北京"))


def test_vap3_falls_back_to_its_base_rate(model):
    fitted = ppp.VAP3(model).fit(TOPICS, LABELS)
    with pytest.warns(UserWarning, match="multilingual"):
        values = fitted.predict(pd.DataFrame({"qid": range(3), "query": [query for query, _ in FOREIGN]}))
    assert values.nunique() == 1 and values[0] == pytest.approx(LABELS.label.mean(), abs=0.05)


def test_a_collected_frame_is_refused_by_whatever_needs_more_of_it(small):
    retriever = pt.Transformer.from_df(FRAME.drop(columns=["query", "qvariations"]))
    frame, labels = ppp.collect(retriever, TOPICS, QRELS, depth=3)
    for predictor, truth in ((ppp.NNQPP(**small, depth=4), labels), (ppp.NNQPP(**small, depth=3), QRELS)):
        with pytest.raises(ValueError, match=r"collect\(\) kept 3 documents"):
            predictor.fit(frame, truth)


def test_a_series_of_labels_is_never_shifted(model):
    frame = TOPICS.assign(qid=range(1, 61), label=LABELS.label)
    expected = ppp.VAP3(model).fit(frame, frame).predict(frame)
    for labels in (frame.label, frame.set_index("qid").label, frame.label.set_axis(range(1, 61))):
        assert ppp.VAP3(model).fit(frame, labels).predict(frame).equals(expected)
    for rows, labels in ((frame[:50], frame.label), (frame.assign(qid=range(59, -1, -1)), frame.label)):
        with pytest.raises(ValueError, match="qids or row numbers"):
            ppp.VAP3(model).fit(rows, labels)


@pytest.mark.parametrize("scale", [lambda z: z, lambda z: 1 / (1 + np.exp(-z)), lambda z: -np.logaddexp(0, -z)])
def test_a_rerankers_threshold_suits_its_scale(scale):
    def logits(rows):
        return ppp.RelevanceJudge().judgments(rows.assign(qid=range(len(rows)), rank=0)).judgment.to_numpy()

    judge = ppp.RelevanceJudge(pt.apply.doc_score(lambda rows: scale(logits(rows)), batch_size=99), "RR")
    assert [judge.predict(one(text=text)).iloc[0] for text in (ANSWER, OTHER)] == [1, 0]


def test_a_reranker_on_an_unknown_scale_needs_a_threshold():
    reranker = pt.apply.doc_score(lambda row: len(row["text"]))
    with pytest.raises(ValueError, match="threshold="):
        ppp.RelevanceJudge(reranker).predict(one())
    assert ppp.RelevanceJudge(reranker, threshold=60).predict(one()).iloc[0] == 1
