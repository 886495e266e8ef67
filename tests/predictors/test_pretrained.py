"""NNQPP's pretrained head, other judges, and learning from a teacher."""

import json

import data
import numpy as np
import pandas as pd
import pyterrier as pt
import pytest
import tiny
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, log_expit
from server import serve
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics.pairwise import cosine_similarity

import pyterrier_ppp as ppp
from pyterrier_ppp import demo
from pyterrier_ppp.core.targets import Labelled
from pyterrier_ppp.neural import hub
from pyterrier_ppp.predictors import scales
from pyterrier_ppp.predictors.nnqpp import evidence, pretrained

DOCUMENTS, TOPICS, QRELS = demo.sample()
RESULTS = ppp.QueryLikelihood(ppp.MemoryCorpus(DOCUMENTS))(TOPICS[["qid", "query"]][::7]).merge(DOCUMENTS)
PLAIN = pd.DataFrame(scales.plain_pairs(), columns=["query", "text"]).assign(qid=range(18), docno="d", rank=0)
#: The first query's first passage answers it. The second's are on something else.
TWO = pd.DataFrame(
    {
        "qid": ["good"] * 2 + ["bad"] * 2,
        "query": "who wrote Hamlet",
        "docno": list("abcd"),
        "rank": [0, 1] * 2,
        "text": ["William Shakespeare wrote Hamlet.", "Cats purr.", "Copper conducts heat.", "Cats purr."],
    }
)


def logits(rows):
    return ppp.RelevanceJudge(precision="fp32").judgments(rows.assign(qid=range(len(rows)), rank=0)).judgment.to_numpy()


def test_the_shipped_head_is_small_and_belongs_to_this_code():
    numbers = pretrained.shipped()
    assert numbers["features"] == list(pretrained.FEATURES)
    assert len(json.dumps(numbers)) < 6000
    assert ppp.NNQPP()._reader().traits.revision == numbers["judge"][1]
    assert [logits(PLAIN).mean(), logits(PLAIN).std()] == pytest.approx(scales.REFERENCE, abs=0.002)


def test_it_ranks_queries_with_one_answer_and_follows_the_measure():
    means = {}
    for measure in ("nDCG@10", "RR@10", "P@10", "P@5", "AP", "R@100"):
        means[measure] = (predicted := ppp.NNQPP(measure=measure).predict(RESULTS)).mean()
        assert predicted.between(0, 1).all()
    assert means["P@10"] < means["P@5"] < means["nDCG@10"] < means["R@100"] and len(set(means.values())) == 6
    assert ppp.NNQPP().predict(RESULTS).corr(ppp.true_quality(RESULTS, QRELS), method="kendall") > 0.4


@pytest.mark.parametrize("measure", ["Bpref", "R@1000", "Judged@10", "nDCG(judged_only=True)@10"])
def test_a_measure_that_it_cannot_estimate_needs_a_fit(measure, small):
    with pytest.raises(ValueError, match="cannot estimate.*Call fit"):
        ppp.NNQPP(**small, measure=measure).predict(RESULTS)
    frame, _, labels = tiny.planted(20)
    assert ppp.NNQPP(**small, measure=measure).fit(frame, labels).predict(frame).between(0, 1).all()


@settings(max_examples=6)
@given(st.floats(1e-6, 1e6))
def test_the_scale_of_the_scores_changes_nothing(small, factor):
    frame, qrels, _ = tiny.planted(20, depth=60)
    for qpp in (ppp.NNQPP(**small), ppp.NNQPP(**small).fit(frame, qrels)):
        np.testing.assert_allclose(qpp.predict(frame.assign(score=frame.score * factor)), qpp.predict(frame), atol=1e-4)


def test_a_cut_off_hardly_moves_it_on_trec_dl(real_data):
    (train, train_qrels), (frame, qrels) = (data.trec_dl(real_data, year) for year in (2019, 2020))
    for qpp in (ppp.NNQPP(), ppp.NNQPP().fit(train, train_qrels)):
        whole = qpp.predict(frame)
        assert whole.corr(ppp.true_quality(frame, qrels), method="kendall") > 0.5
        assert (whole - qpp.predict(frame.groupby("qid").head(10))).abs().mean() < 0.02


def test_coherence_is_the_cosine_of_the_documents_other_words():
    passages = ["kite nest tree hill", "kite nest barn", "owl barn tree wood farm"]
    cosines = cosine_similarity(CountVectorizer(binary=True, stop_words=["kite"]).fit_transform(passages))
    found = dict(zip(evidence.NAMES[-9:], evidence.word_evidence("the kite", passages), strict=True))
    assert found["coherence"] ** 2 == pytest.approx(cosines[np.triu_indices(3, 1)].mean())
    assert found["first coherence"] ** 2 == pytest.approx(cosines[0, 1:].mean()) and found["first coverage"] == 1


def test_a_saved_predictor_keeps_its_numbers_when_the_shipped_ones_change(small, tmp_path, monkeypatch):
    expected = ppp.NNQPP(**small).predict(RESULTS)
    ppp.NNQPP(**small).save(tmp_path)
    numbers = pretrained.shipped()
    monkeypatch.setattr(pretrained, "shipped", lambda: numbers | {"weights": (-np.array(numbers["weights"])).tolist()})
    np.testing.assert_allclose(ppp.load(tmp_path).predict(RESULTS), expected, atol=1e-5)
    assert (ppp.NNQPP(**small).predict(RESULTS) - expected).abs().max() > 0.05


@pytest.mark.parametrize("scale", [lambda z: 3 * z + 40, expit, log_expit])
def test_a_reranker_on_any_scale_gives_its_models_predictions(scale):
    reranker, frame = pt.apply.doc_score(lambda rows: scale(logits(rows).astype(float)), batch_size=999), RESULTS[:300]
    np.testing.assert_allclose(
        ppp.NNQPP(reranker).predict(frame), ppp.NNQPP(precision="fp32").predict(frame), atol=0.01
    )


def test_a_rescaled_cross_encoder_gives_the_same_predictions(tmp_path):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(hub.CROSS_ENCODER).requires_grad_(False)
    model.classifier.weight.mul_(0.2)
    model.save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(hub.CROSS_ENCODER).save_pretrained(tmp_path)
    np.testing.assert_allclose(
        ppp.NNQPP(tmp_path).predict(RESULTS[:300]), ppp.NNQPP().predict(RESULTS[:300]), atol=0.002
    )


def test_an_llm_as_the_judge_predicts_fits_and_saves(model, tmp_path):
    def grade(prompt):
        answers = "Shakespeare" in prompt or any(case[1] in prompt for case in scales.PLAIN_CASES)
        return 200, {"content": f"<think>5?</think>{9 if answers or 'Query: apple' in prompt else 1}"}

    assert ppp.NNQPP(ppp.HuggingFaceLLM("google/flan-t5-small")).predict(TWO).idxmax() == "good"
    with serve(grade) as (url, _):
        qpp, (frame, _, labels) = ppp.NNQPP(ppp.OpenAILLM("m", url), store_model=model), tiny.planted(20, depth=2)
        assert qpp.predict(TWO).diff().iloc[1] < -0.3 and qpp.explain(TWO).value.idxmax() == 0
        qpp.fit(frame, labels).save(tmp_path / "saved")
        assert ppp.load(tmp_path / "saved", model=qpp.model).predict(frame).equals(qpp.predict(frame))


def test_a_decoders_preference_is_its_own_alone_and_in_a_batch(tmp_path):
    folder, prompts = tiny.save_family(tmp_path, "llama", "generator"), ["cat dog house tree", "river"]
    model, tokenizer = (
        auto.from_pretrained(folder) for auto in (transformers.AutoModelForCausalLM, transformers.AutoTokenizer)
    )
    words = tokenizer.convert_tokens_to_ids(["cat", "dog"])
    expected = [
        model(tokenizer(p, return_tensors="pt").input_ids).logits[0, -1, words].softmax(0)[0].item() for p in prompts
    ]
    np.testing.assert_allclose(ppp.HuggingFaceLLM(folder).preference(prompts, "cat", "dog"), expected, atol=1e-5)


@pytest.mark.parametrize("scale", [lambda p: p, np.log, lambda p: np.log(p / (1 - p))])
def test_a_teachers_soft_judgments_give_the_expected_measure(scale):
    judgments = TWO[["qid", "docno", "rank"]].assign(judgment=scale(np.array([0.99, 0.2, 0.1, 0.4])))
    assert Labelled.join(ppp.Queries(TWO), judgments, "P@2").labels == pytest.approx([0.6, 0.25])


def test_fit_learns_from_a_teacher():
    student = ppp.NNQPP(measure="RR@10").fit(RESULTS, ppp.RelevanceJudge(depth=5).judgments(RESULTS))
    assert student.predict(RESULTS).corr(ppp.true_quality(RESULTS, QRELS, "RR@10")) > 0.5
