"""The contract, for every predictor. A new predictor needs one line in PREDICTORS."""

import copy
import dataclasses
import pickle
import types
import unittest
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyterrier as pt
import pytest
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal, assert_series_equal

import pyterrier_ppp as ppp

T5 = "google/flan-t5-small"
PREDICTORS = {
    "NQC": lambda c: ppp.NQC(),
    "WIG": lambda c: ppp.WIG(),
    "SMV": lambda c: ppp.SMV(),
    "NSigma": lambda c: ppp.NSigma(),
    "SigmaMax": lambda c: ppp.SigmaMax(),
    "RSD": lambda c: ppp.RSD(corpus=c.corpus),
    "Clarity": lambda c: ppp.Clarity(c.corpus),
    "QF": lambda c: ppp.QF(c.corpus),
    "UEF": lambda c: ppp.UEF(c.corpus, ppp.WIG()),
    "IDF": lambda c: ppp.IDF(c.corpus),
    "ICTF": lambda c: ppp.ICTF(c.corpus, "mean"),
    "SCQ": lambda c: ppp.SCQ(c.corpus, "sum"),
    "SCS": lambda c: ppp.SCS(c.corpus),
    "VAR": lambda c: ppp.VAR(c.corpus),
    "NNQPP": lambda c: ppp.NNQPP(**c.small),
    "NNQPP tuned": lambda c: ppp.NNQPP(**c.small, epochs=1, learning_rate=1e-3),
    "NNQPP.paper": lambda c: ppp.NNQPP.paper(**c.small),
    "RelevanceJudge": lambda c: ppp.RelevanceJudge(c.model, threshold=c.median_logit),
    "VAP3": lambda c: ppp.VAP3(model=c.model),
    "VAP3 tuned": lambda c: ppp.VAP3(model=c.model, epochs=1, learning_rate=1e-3),
    "VAP3.paper": lambda c: ppp.VAP3.paper(c.model, epochs=1),
    "BERTPE": lambda c: ppp.BERTPE(model=c.model, epochs=0),
    "TextClassifier": lambda c: ppp.TextClassifier(model=c.model),
    "BERTQPP": lambda c: ppp.BERTQPP(model=c.model, epochs=0),
    "BERTQPP bi": lambda c: ppp.BERTQPP(model=c.model, architecture="bi"),
    "NQAQPP": lambda c: ppp.NQAQPP(model=c.model),
    "QppBERTPL": lambda c: ppp.QppBERTPL(model=c.model, depth=10, count="expected", batch_size=8),
    "NeuralQPP": lambda c: ppp.NeuralQPP(model=c.model, corpus=c.corpus),
    "QPPPRP": lambda c: ppp.QPPPRP(model=T5, depth=2, words=12),
    "QPPPRP by a judge": lambda c: ppp.QPPPRP(model=c.model),
    "AnswerQuality": lambda c: ppp.AnswerQuality(c.model, question_model=c.model),
    "Confidence": lambda c: ppp.Confidence(c.llm),
    "VAP3 with an LLM": lambda c: ppp.VAP3(c.model, llm=c.llm),
    "Ensemble": lambda c: ppp.Ensemble([ppp.NQC(), ppp.VAP3(model=c.model)]),
    "Random": lambda c: ppp.Random(),
    "SelfEvaluation": lambda c: ppp.SelfEvaluation(ppp.HuggingFaceLLM(T5, max_new_tokens=2, cache=False)),
    "Specificity": lambda c: ppp.Specificity(model=c.model),
    "ReciprocalVolume": lambda c: ppp.ReciprocalVolume(model=c.model),
    "DiscountedMatryoshka": lambda c: ppp.DiscountedMatryoshka(model=c.model, over="documents"),
    "PromptClarity": lambda c: ppp.PromptClarity(),
    "PromptEntropy": lambda c: ppp.PromptEntropy(model=c.model),
}
TRAIN, QRELS, _ = tiny.planted(30)
TEST = tiny.planted(6, seed=1)[0].query("not (qid == 'q1-2' and rank > 2)").reset_index(drop=True)
TRAIN, TEST = (
    frame.assign(qanswer="cat", qanswer_logprobs=[(-len(query) / 20,) for query in frame["query"]])
    for frame in (TRAIN, TEST)
)
pytestmark = pytest.mark.filterwarnings("ignore:.*same value")


@pytest.fixture(scope="module")
def context(model, small, tmp_path_factory):
    llm = ppp.HuggingFaceLLM(tiny.save_family(tmp_path_factory.mktemp("llm"), "llama", "generator"), max_new_tokens=2)
    corpus = ppp.MemoryCorpus(pd.concat([TRAIN, TEST]))
    median = ppp.RelevanceJudge(model).judgments(TRAIN).judgment.median()
    return types.SimpleNamespace(model=model, small=small, corpus=corpus, median_logit=median, llm=llm)


@pytest.fixture(scope="module", params=PREDICTORS)
def case(request, context):
    predictor = PREDICTORS[request.param](context)
    assert predictor.fit(TRAIN, QRELS) is predictor
    return predictor, predictor.predict(TEST)


def close(actual, expected):
    assert_series_equal(actual.loc[expected.index], expected, atol=1e-4, rtol=0, check_index_type=False)


def test_every_predictor_is_listed(context):
    public = {
        item for item in map(ppp.__getattr__, ppp.__all__) if isinstance(item, type) and issubclass(item, ppp.Predictor)
    }
    assert public - {ppp.Predictor, ppp.Learned} == {type(make(context)) for make in PREDICTORS.values()}


def test_transform_adds_one_column_and_changes_nothing(case):
    predictor, expected = case
    frame = TEST.set_axis([7] * len(TEST))
    before = copy.deepcopy(frame)
    output = predictor(frame)
    assert_frame_equal(frame, before)
    assert_frame_equal(output.drop(columns="qpp"), before)
    assert output.qpp.dtype == np.float64 and np.isfinite(output.qpp).all()
    np.testing.assert_allclose(output.qpp, expected.loc[frame.qid], atol=1e-6)
    assert list(expected.index) == list(TEST.qid.unique())
    assert expected.nunique() > 1 or isinstance(predictor, ppp.SelfEvaluation)


def test_column_is_replaced_or_renamed(case):
    predictor, expected = case
    np.testing.assert_allclose(predictor(TEST.assign(qpp="old")).qpp, expected.loc[TEST.qid], atol=1e-6)
    renamed = copy.copy(predictor)
    renamed.column = "qother"
    assert list(renamed(TEST).columns) == [*TEST.columns, "qother"]


def test_value_depends_on_the_query_alone(case):
    predictor, expected = case
    close(predictor.predict(TEST.sample(frac=1, random_state=0)), expected)
    close(
        predictor.predict(TEST.assign(rank=np.random.default_rng(0).permutation(TEST["rank"]))), expected
    )  # score decides
    close(pd.concat([predictor.predict(rows) for _, rows in TEST.groupby("qid")]), expected)
    close(predictor.predict(TEST.assign(query=TEST["query"].where(TEST["rank"] == 1))), expected)  # as after a + b


@pytest.mark.parametrize("scores", [lambda s: s * 0, lambda s: s * 0 + 3, lambda s: s - 100, lambda s: s - 5])
def test_awkward_scores_and_short_lists_have_values(case, scores):
    frame = TEST.query("qid != 'q1-0' or rank == 0").query("qid < 'q1-3'")
    assert np.isfinite(case[0].predict(frame.assign(score=scores(frame.score)))).all()


def test_empty_and_wrong_frames(case):
    unfitted = dataclasses.replace(case[0])
    assert list(unfitted(TEST[:0]).columns) == [*TEST.columns, "qpp"]
    assert unfitted.predict(TEST[:0]).empty
    with pytest.raises(pt.validate.InputValidationError, match="qid"):
        unfitted(TEST.drop(columns="qid"))


def test_fit_starts_afresh_and_joins_integer_qids(case):
    predictor, expected = case
    assert isinstance(predictor, pt.Estimator) == isinstance(predictor, ppp.Learned)
    if not isinstance(predictor, ppp.Learned):
        return
    fresh = dataclasses.replace(predictor)
    if not fresh.works_unfitted or getattr(fresh, "layout", None) == "joint":
        with pytest.raises(RuntimeError, match="not fitted"):
            fresh.predict(TEST)
    numbers = {qid: i for i, qid in enumerate(QRELS.qid)}
    fresh.fit(TRAIN[:100].assign(qid=TRAIN.qid.map(numbers)), QRELS.assign(qid=QRELS.qid.map(numbers).astype(str)))
    close(fresh.fit(TRAIN, QRELS).predict(TEST), expected)


def test_saves_and_loads(case, tmp_path):
    predictor, expected = case
    predictor.save(tmp_path / "saved")
    assert {file.suffix for file in (tmp_path / "saved").iterdir()} == {".json", ".safetensors"}
    close(ppp.load(tmp_path / "saved").predict(TEST), expected)


def test_threads(case):
    predictor, expected = case
    with ThreadPoolExecutor(4) as pool:
        close(pd.concat(pool.map(predictor.predict, [rows for _, rows in TEST.groupby("qid")])), expected)


def test_predict_one_gives_what_a_frame_gives(case):
    predictor, rows = case[0], TEST[TEST.qid == "q1-0"]
    question, passages, scores = rows["query"].iloc[0], rows.text.tolist(), rows.score.tolist()
    frame = rows[["query", "docno", "score", "text"]].assign(qid=question)
    try:
        expected = predictor.predict(frame).iloc[0]
    except pt.validate.InputValidationError:
        expected = None
    if expected is None or (getattr(predictor, "corpus", None) and "docno" in predictor.input_columns()[0]):
        with pytest.raises(ValueError, match="qvariations|qanswer|by 'docno'"):
            predictor.predict_one(question, passages, scores)
        return
    asked = [question, [{"role": "user", "content": [{"type": "text", "text": question}]}]] * 2
    with ThreadPoolExecutor(4) as pool:
        values = list(pool.map(lambda one: predictor.predict_one(one, passages, scores), asked))
    assert values == pytest.approx([expected] * 4, abs=1e-4) and type(values[0]) is float
    assert np.isfinite(predictor.predict_one(question, []))


def test_predict_one_without_scores_and_with_mistakes(small):
    fitted, rows = ppp.NNQPP(**small).fit(TRAIN, QRELS), TEST[TEST.qid == "q1-0"]
    question, passages = rows["query"].iloc[0], rows.text.tolist()
    with pytest.warns(UserWarning, match="takes them to be typical"):
        assert fitted.predict_one(question, passages) == pytest.approx(fitted.predict(rows).iloc[0], abs=0.15)
    assert fitted.predict_one(question, []) == 0
    for call, message in (
        (lambda: ppp.NQC().predict_one(question, passages), "Pass scores="),
        (lambda: ppp.NQC().predict_one(question, passages, [1]), "but 1 scores"),
        (lambda: fitted.predict_one(question, ["a", "b"], [0.1, 0.7]), "Negate distances"),
        (lambda: fitted.predict_one(question, "one text"), "list of texts"),
        (lambda: fitted.predict_one([{"role": "system", "content": "x"}]), "role 'user'"),
        (lambda: fitted.predict_one(None), "chat messages"),
        (lambda: ppp.BERTQPP().predict_one(question), "not fitted"),
    ):
        with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
            call()


def weighted_terms(query):
    return "applypipeline:off " + " ".join(f"{word}^0.{i + 1}" for i, word in enumerate(query.split()))


#: Changes that leave the meaning of a frame alone. Each gives the frame, and the arguments that go with it.
SAME_MEANING = {
    "rewritten": lambda f, rng: (pt.model.push_queries(f).assign(query=f["query"].map(weighted_terms)), {}),
    "rewritten twice": lambda f, rng: (f.assign(query_1=f["query"], query_0="#combine(a b)", query="#uw8(a b)"), {}),
    "query renamed": lambda f, rng: (f.rename(columns={"query": "question"}), {"query": "question"}),
    "body renamed": lambda f, rng: (f.rename(columns={"text": str(rng.choice(["body", "contents"]))}), {}),
    "text named": lambda f, rng: (f.assign(passage=f.text, text="other"), {"text": "passage"}),
    "title apart": lambda f, rng: (
        f.assign(**dict(zip(["title", "text"], f.text.str.split(n=1, expand=True).T.to_numpy(), strict=True))),
        {},
    ),
    "ranks from 1": lambda f, rng: (f.assign(rank=f["rank"] + 1), {}),
    "no ranks": lambda f, rng: (f.drop(columns="rank"), {}),
    "other index": lambda f, rng: (f.set_axis(rng.integers(5, size=len(f))), {}),
    "more columns": lambda f, rng: (f.assign(label=1, qnote="x", docid=rng.permutation(len(f))), {}),
}


@settings(max_examples=8)
@given(st.sampled_from(list(SAME_MEANING)), st.integers(0, 99))
def test_what_leaves_the_meaning_alone_leaves_the_prediction_alone(case, change, seed):
    predictor, expected = case
    frame, arguments = SAME_MEANING[change](TEST, np.random.default_rng(seed))
    changed = copy.copy(predictor)
    vars(changed).update({name: value for name, value in arguments.items() if hasattr(predictor, name)})
    close(changed.predict(frame), expected)


def test_a_subclass_may_use_the_underscored_names():
    @dataclasses.dataclass(eq=False, repr=False)
    class TopScore(ppp.Predictor):
        def _inputs(self):
            return [["qid", "docno", "score"]]

        def _predict(self, queries):
            return queries.scores(1)[:, 0]

    assert TopScore().predict(TEST.drop(columns="query")).tolist() == TEST.groupby("qid").score.max().tolist()


def test_takes_a_list_of_dicts(case):
    close(case[0].predict(TEST.to_dict("records")), case[1])
    assert case[0].predict([]).empty


def test_pickles_and_copies_after_predicting(case):
    predictor, expected = case
    close(pickle.loads(pickle.dumps(predictor)).predict(TEST), expected)
    close(copy.deepcopy(predictor).predict(TEST), expected)


def passes_pyterriers_checks(transformer):
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(pt.testing.transformer_test_class(lambda: transformer)).run(result)
    assert result.testsRun == 2 and result.wasSuccessful(), result.errors + result.failures
    assert len(repr(transformer)) < 250 and repr(transformer).startswith(type(transformer).__name__)
    assert transformer != dataclasses.replace(transformer) and hash(transformer)
    assert repr(pt.inspect.transformer_apply_attributes(transformer)) == repr(dataclasses.replace(transformer))


@pytest.mark.filterwarnings("ignore:.*TransfomerTestCase")
def test_pyterrier_can_inspect_it(case):
    passes_pyterriers_checks(case[0])
    assert repr(case[0]).endswith(" (fitted)") == isinstance(case[0], ppp.Learned)
    assert not hasattr(case[0], "fuse_rank_cutoff")


@pytest.mark.filterwarnings("ignore:.*TransfomerTestCase")
def test_pyterrier_can_inspect_the_other_transformers(context):
    llm, retriever = ppp.HuggingFaceLLM(T5), ppp.QueryLikelihood(context.corpus)
    for transformer in (
        ppp.Paraphrase(llm),
        ppp.Answer(llm),
        retriever,
        ppp.BestVariation(ppp.NQC(), retriever),
        ppp.Route(ppp.Answer(llm), budget=0.2, predictor=ppp.VAP3()),
        ppp.Route(ppp.NQC(), threshold=0.5),
        ppp.Route(retriever, threshold=0.5),
        ppp.Select({"answer": ppp.Answer(llm), "none": None}),
        ppp.Reranker(),
    ):
        passes_pyterriers_checks(transformer)
