"""NNQPP, VAP3, the query store and the judge."""

import itertools
import types

import data
import numpy as np
import pandas as pd
import pyterrier as pt
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from ir_measures import RR, P, nDCG
from scipy.special import expit, logit
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import minmax_scale

import pyterrier_ppp as ppp
from pyterrier_ppp.core.queries import Queries
from pyterrier_ppp.neural import network
from pyterrier_ppp.neural.hub import SENTENCE_ENCODER
from pyterrier_ppp.neural.training.loop import Trained
from pyterrier_ppp.predictors.nnqpp import default as nnqpp
from pyterrier_ppp.predictors.nnqpp import head as evidence
from pyterrier_ppp.predictors.nnqpp import index as neighbours
from pyterrier_ppp.predictors.nnqpp.store import QueryStore
from pyterrier_ppp.storage import saving

TRAIN, QRELS, LABELS = tiny.planted(240, depth=5)
TEST, TEST_QRELS, TEST_LABELS = tiny.planted(200, depth=5, seed=1)
FAST = {"epochs": 3, "learning_rate": 3e-3}
LEARNERS = {
    "NNQPP": lambda m: ppp.NNQPP(model=m, store_model=m),
    "NNQPP.paper": lambda m: ppp.NNQPP.paper(m, store_model=m, **FAST),
    "VAP3": lambda m: ppp.VAP3(model=m),
    "VAP3.paper": lambda m: ppp.VAP3.paper(m, **FAST),
    "BERTPE": lambda m: ppp.BERTPE(model=m, **FAST),
    "TextClassifier": lambda m: ppp.TextClassifier(model=m, **FAST),
    "BERTQPP": lambda m: ppp.BERTQPP(model=m, **FAST),
    "BERTQPP bi": lambda m: ppp.BERTQPP(model=m, architecture="bi", **FAST),
    "NQAQPP": lambda m: ppp.NQAQPP(model=m, depth=2, batch_size=16, **FAST),
    "QppBERTPL": lambda m: ppp.QppBERTPL(model=SENTENCE_ENCODER, depth=2, chunk=2, count="most probable", epochs=0),
    "Ensemble": lambda m: ppp.Ensemble([ppp.Random(), ppp.VAP3(model=m)]),
}


@pytest.mark.parametrize("name", LEARNERS)
def test_learns_a_planted_signal(name, model):
    fitted = LEARNERS[name](model).fit(TRAIN, QRELS if name == "QppBERTPL" else LABELS)
    assert roc_auc_score(TEST_LABELS.label, fitted.predict(TEST)) > 0.8


def copying(fitted, frame=TEST):
    """How far the predictions for new queries follow the random labels that their twins have in the store."""
    labels = np.random.default_rng(2).permutation(TEST_LABELS.label)
    fitted.add_queries(frame.assign(qid=frame.qid + "t"), pd.Series(labels, TEST_LABELS.qid + "t"))
    return np.polyfit(labels, fitted.predict(frame), 1)[0]


@pytest.mark.parametrize("name", ["NNQPP", "NNQPP.paper", "VAP3"])
def test_shuffled_labels_give_no_correlation(name, model):
    """Each training query comes twice, so a store that showed a query its twin would teach the head to copy."""
    labels = LABELS.assign(label=np.random.default_rng(0).permutation(LABELS.label))
    twins = TRAIN.assign(qid=TRAIN.qid + "t", query=TRAIN["query"].str.upper())
    fitted = LEARNERS[name](model).fit(
        pd.concat([TRAIN, twins]), pd.concat([labels, labels.assign(qid=labels.qid + "t")])
    )
    assert abs(np.polyfit(TEST_LABELS.label, fitted.predict(TEST), 1)[0]) < 0.1  # the real labels give over 0.3
    assert fitted.validation_loss_ > 0.6
    assert np.polyfit(labels.label, fitted.predict(TRAIN), 1)[0] < 0.25
    assert name == "VAP3" or abs(copying(fitted)) < 0.1


def test_store_hides_own_label_and_validation_queries(small):
    twins = TRAIN[:50].assign(qid=TRAIN.qid + "t", query=" " + TRAIN["query"].str.title())
    frame, labels = pd.concat([TRAIN, twins]), pd.concat([LABELS, LABELS.assign(qid=LABELS.qid + "t")])
    fitted = ppp.NNQPP(**small, neighbours=500).fit(frame, labels, TEST[:100], TEST_LABELS)
    assert set(fitted.store_.qids) == set(frame.qid)
    found = fitted.explain(twins).query("evidence == 'neighbour'").merge(twins[["qid", "query"]].drop_duplicates())
    assert (found.text != found["query"].str.lower().str.strip()).all()
    assert (found.groupby("qid").size() == len(fitted.store_) - 1).all()  # a store smaller than k
    assert len(ppp.NNQPP(**small).fit(TRAIN, LABELS).store_.qids) == 216


def test_queries_can_be_added_without_training(small):
    fitted = ppp.NNQPP(**small).fit(TRAIN, LABELS)
    network, asked = fitted.network_, TEST[:5].assign(qid="again")
    before = fitted.predict(asked)
    fitted.add_queries(tiny.topics_of(TEST[:5]), pd.DataFrame({"qid": ["q1-0"], "label": [0.37]}))
    nearest = fitted.explain(asked).query("evidence == 'neighbour'").iloc[0]
    assert (nearest.text, nearest.value, nearest.similarity) == (TEST["query"][0], 0.37, pytest.approx(1, abs=1e-5))
    assert fitted.network_ is network and not fitted.predict(asked).equals(before)


@pytest.mark.parametrize("limit", [10_000, 300])
def test_store_finds_the_nearest_by_cosine(limit, monkeypatch, tmp_path):
    monkeypatch.setattr(neighbours, "MAX_EXACT", limit)
    vectors = np.random.default_rng(0).normal(size=(620, 16)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    store, names = QueryStore.empty(16), [str(i) for i in range(600)]
    for part in (slice(0, 200), slice(200, 500), slice(500, 600)):
        store = store.with_queries(names[part], names[part], vectors[part], np.arange(600.0)[part])
    saving.save(store, tmp_path)
    found = ppp.load(tmp_path).search(vectors[600:], 5, np.full(20, -1))
    assert np.mean(found.labels == np.argsort(-vectors[600:] @ vectors[:600].T)[:, :5]) > (
        0.95 if limit < 600 else 0.999
    )


def test_a_large_store_is_the_same_each_time():
    """Resuming a fit, and sharing one among processes, rely on this."""
    names = [str(i) for i in range(neighbours.MAX_EXACT + 1)]
    vectors = np.random.default_rng(0).normal(size=(len(names), 32)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    first, second = (QueryStore.empty(32).with_queries(names, names, vectors, vectors[:, 0]) for _ in range(2))
    assert np.array_equal(first._state()["index"], second._state()["index"])


@pytest.mark.parametrize("limit", [10_000, 100])
def test_store_can_search_outside_each_group(limit, monkeypatch):
    monkeypatch.setattr(neighbours, "MAX_EXACT", limit)
    rng, names = np.random.default_rng(0), [str(i) for i in range(300)]
    groups = np.r_[rng.integers(5, size=250), 10 + np.arange(50)]
    vectors = (rng.normal(size=(60, 16))[groups] + rng.normal(size=(300, 16))).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    store = QueryStore.empty(16).with_queries(names, names, vectors, np.arange(300.0))
    found = store.search_other_groups(vectors, 5, np.arange(300), groups)
    expected = np.argsort(np.where(groups == groups[:, None], 9, -vectors @ vectors.T))[:, :5]
    assert (groups[found.rows] != groups[:, None]).all()
    assert np.mean(found.labels == expected) > (0.95 if limit < 300 else 0.999)


def test_the_head_does_not_learn_to_copy_from_a_querys_own_group(small):
    """The labels are random, and each query has a near twin with its label."""
    labels = LABELS.assign(label=np.random.default_rng(0).permutation(LABELS.label))
    first, new = (
        rows.assign(qgroup=rows.qid, query=rows["query"] + " " + rows.groupby("qid").text.transform("first"))
        for rows in (TRAIN, TEST)
    )
    frame = pd.concat([first, first.assign(qid=first.qid + "t", query=first["query"] + " ?")])
    truth = pd.concat([labels, labels.assign(qid=labels.qid + "t")])
    grouped, loose = (ppp.NNQPP(small["model"], depth=1).fit(f, truth) for f in (frame, frame.drop(columns="qgroup")))
    assert abs(copying(grouped, new)) < 0.1 < 0.4 < copying(loose, new)


def test_paper_reads_query_neighbour_label_and_first_document(small):
    fitted = ppp.NNQPP.paper(**small).fit(TRAIN, LABELS)
    [[(query, neighbour, label, passage)]] = fitted._read(Queries(TEST[:5][::-1]))[1].rows
    assert (query, passage) == (TEST["query"][0], TEST.text[0])
    assert float(label) == TRAIN.merge(LABELS).query("query == @neighbour").label.mean()


def test_unfitted_default_tells_an_answer_from_noise():
    frame = pd.DataFrame({"qid": ["a", "b"], "query": "who wrote hamlet", "docno": "d", "rank": 0})
    frame["text"] = ["Hamlet is a tragedy written by William Shakespeare.", "Copper conducts electricity."]
    values = ppp.NNQPP(depth=1, rule="gain").predict(frame)
    assert 0 < values["b"] < 0.2 < 0.8 < values["a"] < 1
    assert ppp.RelevanceJudge(measure=RR @ 10).predict(frame).tolist() == [1, 0]
    assert ppp.NNQPP().predict(frame)["b"] < 0.35 < 0.55 < ppp.NNQPP().predict(frame)["a"]
    np.testing.assert_allclose(ppp.NNQPP(depth=1).explain(frame).value, values, atol=1e-6)


@pytest.mark.parametrize("rule", ["gain", "first"])
def test_the_two_formulas(model, rule):
    """The expectation, over every way in which three documents can be relevant."""
    predictor, frame = ppp.NNQPP(model=model, depth=3, rule=rule), TEST[:5]
    chances, discounts = predictor.explain(frame).value.to_numpy(), 1 / np.log2([2, 3, 4])
    expected = 0.0
    for relevant in itertools.product([0, 1], repeat=3):
        reciprocal = 1 / (relevant.index(1) + 1) if any(relevant) else 0
        value = reciprocal if rule == "first" else discounts @ relevant / discounts.sum()
        expected += np.where(relevant, chances, 1 - chances).prod() * value
    assert predictor.predict(frame).iloc[0] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("kind", ["unfitted", "fitted", "paper"])
def test_explain_reads_each_document_once_and_gives_the_prediction(kind, small, monkeypatch):
    predictor = ppp.NNQPP.paper(**small) if kind == "paper" else ppp.NNQPP(**small)
    if kind != "unfitted":
        predictor.fit(TRAIN[:200], LABELS)
    frame, read, encode = TEST[2:20], [], network.encode
    monkeypatch.setattr(
        network, "encode", lambda encoder, rows, *rest: read.extend(rows) or encode(encoder, rows, *rest)
    )
    documents = predictor.explain(frame).query("evidence == 'document'")
    assert len(read) == len(documents) == (4 if kind == "paper" else 18)
    assert documents.text.tolist() == frame.set_index("docno").text[documents.docno].tolist()
    assert documents.value.isna().all() if kind == "paper" else documents.value.between(0, 1).all()
    np.testing.assert_allclose(documents.qpp, predictor.predict(frame)[documents.qid], atol=1e-6)


def test_a_small_fit_is_no_worse_than_none_on_cranfield(real_data):
    frame, qrels = data.cranfield_results(real_data)
    qids = frame.qid.unique()
    train, test = frame[frame.qid.isin(qids[:50])], frame[frame.qid.isin(qids[50:150])]
    table = ppp.compare(
        {"none": ppp.NNQPP(), "small": ppp.NNQPP().fit(train, qrels)}, test, qrels[qrels.qid.isin(test.qid)]
    )
    assert table.Kendall[1] > table.Kendall[0] > 0.1


def test_untrained_head_returns_no_numbers(tmp_path):
    bare = tiny.save_model(tmp_path, judge=False)
    for predictor in (ppp.NNQPP(model=bare), ppp.RelevanceJudge(bare)):
        with pytest.raises(RuntimeError, match="no trained relevance head"):
            predictor(TEST)


def test_text_is_loaded_for_the_documents_read_only(small):
    asked, texts = [], TEST.set_index("docno").text
    loader = pt.apply.generic(lambda rows: asked.extend(rows.docno) or rows.assign(text=texts[rows.docno].to_numpy()))
    bare = TEST.drop(columns="text")
    assert ppp.NNQPP(**small, depth=2, text=loader).predict(bare).equals(ppp.NNQPP(**small, depth=2).predict(TEST))
    assert sorted(asked) == sorted(TEST.docno[TEST["rank"] < 2])
    with pytest.raises(KeyError, match=r"text_loader\(\).*text=index_or_dataset"):
        ppp.NNQPP()(bare)


def test_score_scale_does_not_matter_and_scores_are_optional(small):
    fitted = ppp.NNQPP(**small).fit(TRAIN, QRELS)
    np.testing.assert_allclose(fitted.predict(TEST.assign(score=TEST.score * 1e-4)), fitted.predict(TEST), atol=1e-5)
    with pytest.warns(UserWarning, match="fitted with retrieval scores"):
        fitted(TEST.drop(columns="score"))
    first = TRAIN.query("rank == 0").drop(columns="score")
    assert (
        roc_auc_score(TEST_LABELS.label, ppp.NNQPP(**small).fit(first, LABELS).predict(TEST.query("rank == 0"))) > 0.8
    )


def test_fine_tuning_is_kept_only_if_it_helps(small, monkeypatch):
    def fit(**arguments):
        return ppp.NNQPP(**small, neighbours=0, depth=1, **arguments).fit(TRAIN, LABELS, TEST, TEST_LABELS)

    assert (frozen := fit()).losses_ == []
    monkeypatch.setattr(nnqpp, "MIN_TO_FINE_TUNE", 200)
    assert fit(device="cpu").losses_ == []  # by default only a GPU tries it
    harmed = fit(epochs=1, learning_rate=0.3)
    assert harmed.losses_[0] > frozen.validation_loss_
    assert not harmed.fine_tuned_ and harmed.predict(TEST).equals(frozen.predict(TEST))
    monkeypatch.setattr(nnqpp, "LANDMARKS", 20)  # so that the head leaves something to learn
    helped = fit(epochs=10, learning_rate=1e-3)
    assert helped.fine_tuned_ and helped.validation_loss_ < fit(epochs=0).validation_loss_


def test_a_gain_within_noise_does_not_keep_the_fine_tuned_encoder(small, monkeypatch):
    """A stand-in for fine-tuning mends one validation query, or all of them."""

    def kept(mended):
        def fine_tune(self, frozen, data, held, epochs):
            before = frozen.predict(held.examples, self.qpp._runtime())
            worse = before + 0.01 * (1 - 2 * held.targets) / len(before)
            after = np.where(np.arange(len(before)) < mended, held.targets, worse)
            return Trained(types.SimpleNamespace(predict=lambda *_: after, encoder=frozen.encoder), [])

        monkeypatch.setattr(nnqpp.DefaultMethod, "_fine_tune", fine_tune)
        noise = TEST_LABELS.assign(label=np.random.default_rng(0).permutation(TEST_LABELS.label))
        return ppp.NNQPP(**small, epochs=1).fit(TRAIN, LABELS, TEST, noise).fine_tuned_

    assert kept(200) and not kept(1)


def test_the_head_learns_from_its_own_hold_out_but_never_from_given_validation_queries(small):
    fitted = ppp.NNQPP(**small).fit(TRAIN, LABELS)
    held, flipped = ~LABELS.qid.isin(fitted.store_.qids), 1 - LABELS.label
    other = LABELS.assign(label=LABELS.label.mask(held, flipped))
    assert (ppp.NNQPP(**small).fit(TRAIN, other).predict(TEST) - fitted.predict(TEST)).abs().max() > 0.02
    valid = TRAIN[TRAIN.qid.isin(LABELS.qid[held])]
    first, second = (ppp.NNQPP(**small).fit(TRAIN, truth, valid).predict(TEST) for truth in (LABELS, other))
    assert first.equals(second)


def test_a_head_that_learns_ranks_still_predicts_the_labels(small):
    """The labels are about 0.02 and 0.1, far from their ranks."""
    frame, _, labels = tiny.planted(600, depth=2, seed=4)
    noise = np.random.default_rng(0).uniform(-0.02, 0.02, 600)
    fitted = ppp.NNQPP(**small).fit(frame, labels.assign(label=0.02 + 0.08 * labels.label + noise))
    predicted, expected = fitted.predict(TEST[TEST["rank"] < 2]), 0.02 + 0.08 * TEST_LABELS.label.to_numpy()
    assert predicted.mean() == pytest.approx(expected.mean(), abs=0.005)
    assert np.polyfit(predicted, expected, 1)[0] == pytest.approx(1, abs=0.15)
    assert fitted.errors_.max() < 0.2


@given(st.lists(st.sampled_from([0, 0.1, 0.25, 0.5, 1]), min_size=2, max_size=9).filter(np.ptp))
def test_targets_lie_halfway_between_label_and_rank(few):
    labels = np.repeat(few, 300)
    expected = (labels + minmax_scale(rankdata(labels))) / 2
    np.testing.assert_allclose(evidence.targets(labels, labels), expected, atol=1e-12)
    np.testing.assert_array_equal(evidence.targets(labels, np.array(few)), labels)


def test_intervals_cover_and_predictions_are_on_the_measures_scale(small):
    rng, (test, _, test_labels) = np.random.default_rng(0), tiny.planted(1000, depth=2, seed=5)
    noisy = [
        t.assign(label=(0.2 + 0.3 * t.label + rng.normal(0, 0.1, len(t))).clip(0, 1)) for t in (LABELS, test_labels)
    ]
    fitted, true = ppp.NNQPP(**small).fit(TRAIN[TRAIN["rank"] < 2], noisy[0]), noisy[1].set_index("qid").label
    for coverage in (0.5, 0.9):
        bounds = fitted.interval(test, coverage)
        assert true.between(bounds.low, bounds.high).mean() == pytest.approx(coverage, abs=0.07)
    assert bounds.qpp.mean() == pytest.approx(true.mean(), abs=0.03)


def test_changing_an_argument_after_fit_is_noticed(small):
    fitted = ppp.NNQPP(**small).fit(TRAIN, LABELS)
    fitted.set_parameter("depth", 2)
    with pytest.raises(RuntimeError, match="depth= .* changed"):
        fitted(TEST)


def test_judge_computes_the_measure_from_a_rerankers_verdicts():
    reranker = pt.apply.doc_score(lambda row: 1.0 if row["docno"][-1] in "13" else -1.0)
    discounts = 1 / np.log2(np.arange(5) + 2)
    expected = {RR @ 10: 0.5, RR(rel=2) @ 10: 0.5, P @ 5: 0.4, nDCG @ 10: discounts[[1, 3]].sum() / discounts[:2].sum()}
    for measure, value in expected.items():
        np.testing.assert_allclose(ppp.RelevanceJudge(reranker, measure).predict(TEST[:10]), value)


def test_vap3_is_the_mean_over_pairs_on_any_frame(model):
    fitted = ppp.VAP3.paper(model, epochs=1, learning_rate=1e-3).fit(tiny.topics_of(TRAIN[:200]), LABELS)
    cells = [["cat dog", "storm"], "cat dog", np.array(["storm"]), [], None, "", ["apple"]]
    values = fitted.predict(pd.DataFrame({"qid": range(7), "query": "apple", "qvariations": cells}))
    assert values[0] == pytest.approx((values[1] + values[2]) / 2, abs=1e-6) and values[1] != values[2]
    np.testing.assert_allclose(values[3:], fitted.predict(pd.DataFrame({"qid": [1], "query": "apple"}))[1], atol=1e-6)
    np.testing.assert_allclose(fitted.predict(TEST), fitted.predict(tiny.topics_of(TEST)), atol=1e-6)


def test_collected_frames_teach_the_same_as_whole_results(small):
    frame, qrels, _ = tiny.planted(40, depth=30)
    retriever = pt.Transformer.from_df(frame.drop(columns=["query", "qvariations"]))
    reduced, labels = ppp.collect(retriever, tiny.topics_of(frame), qrels[1:], measure="AP", chunk_size=7)
    assert len(reduced) == 39 * 7
    whole = ppp.NNQPP(**small, measure="AP").fit(frame, qrels[1:])
    np.testing.assert_allclose(whole.clone().fit(reduced, labels).predict(frame), whole.predict(frame), atol=1e-5)


def test_vap3_applies_its_calibration(model):
    calibrated, raw = (ppp.VAP3(model, calibrate=choice).fit(TRAIN, LABELS) for choice in (True, False))
    slope, intercept = calibrated.calibration_
    np.testing.assert_allclose(calibrated.predict(TEST), expit(slope * logit(raw.predict(TEST)) + intercept), atol=1e-6)
    assert abs(slope - 1) > 0.01
