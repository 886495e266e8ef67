"""Select, the dispatcher that it shares with Route, and the promised error rate."""

import itertools

import numpy as np
import pandas as pd
import pyterrier as pt
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.stats import binom

import pyterrier_ppp as ppp
from pyterrier_ppp.decisions import thresholds
from pyterrier_ppp.decisions.policies import Policy

RESULTS, QRELS, LABELS = tiny.planted(160)
TOPICS = tiny.topics_of(RESULTS)[["qid", "query"]]
NEW, _, NEW_LABELS = tiny.planted(100, seed=3)
REVERSE = pt.apply.doc_score(lambda rows: -rows["score"], batch_size=1000)
COSTS = {"small": 1, "large": 10, "never": 0}
#: The small model is right where the query has a good word, and the large one always.
OUTCOMES = LABELS[["qid"]].assign(small=LABELS.label, large=1, never=0)
OPTIONS = {name: pt.apply.qanswer(lambda _, name=name: name) for name in COSTS}


def routes(frame):
    return frame.groupby("qid", sort=False).qroute.first()


@pytest.fixture(scope="module")
def select(model):
    return ppp.Select(OPTIONS, costs=COSTS, budget=5.5, predictor=ppp.VAP3(model)).fit(TOPICS, OUTCOMES)


def test_the_costly_option_goes_where_it_helps(select):
    new = tiny.topics_of(NEW)[["qid", "query"]]
    output = select(new)
    assert output.qid.equals(new.qid) and output.qanswer.equals(output.qroute)
    assert ((output.qroute == "large") == (NEW_LABELS.label == 0)).mean() > 0.85
    assert select(TOPICS).qroute.map(COSTS).mean() == pytest.approx(5.5, abs=0.5)
    expected = select.expected(new)
    assert list(expected) == list(COSTS) and expected.stack().between(0, 1).all()
    np.testing.assert_allclose(output.qpp, [expected.loc[row.qid, row.qroute] for row in output.itertuples()])
    assert pd.concat(select(new[i : i + 1]) for i in range(10)).qroute.tolist() == output.qroute[:10].tolist()


def test_saves_and_takes_another_budget(select, tmp_path):
    select.save(tmp_path)
    with pytest.raises(ValueError, match=r"load\(path, options="):
        ppp.load(tmp_path)
    backwards = dict(reversed(OPTIONS.items()))
    pd.testing.assert_frame_equal(ppp.load(tmp_path, options=backwards)(TOPICS), select(TOPICS), atol=1e-6)
    assert set(ppp.load(tmp_path, options=OPTIONS, budget=0)(TOPICS).qroute) == {"never"}
    assert ppp.load(tmp_path, options=OPTIONS, budget=None).single_ == "large"


def test_noise_gives_the_best_single_option():
    noise = TOPICS[["qid"]].assign(
        **dict(zip("ab", np.random.default_rng(0).random((2, 160)) + [[0], [0.1]], strict=True))
    )
    chosen = ppp.Select({"a": None, "b": None}, predictor=ppp.Random()).fit(TOPICS, noise)
    assert chosen.single_ == "b" and set(chosen(TOPICS).qroute) == {"b"}


def test_one_encoder_pass_however_many_options(model, rows_read):
    many = OUTCOMES.assign(**{f"o{i}": OUTCOMES.small * i / 9 for i in range(6)})
    chosen = ppp.Select(dict.fromkeys(many.columns[1:]), predictor=ppp.VAP3(model)).fit(TOPICS, many)
    assert sum(rows_read) == TOPICS["query"].nunique()
    chosen(TOPICS)
    assert sum(rows_read) == 2 * TOPICS["query"].nunique()


def test_learns_from_qrels_and_reuses_the_judgments(small, model, rows_read):
    options = {"as it is": None, "reranked": ppp.Reranker(model, depth=8), "reversed": REVERSE}
    chosen = ppp.Select(options, predictor=ppp.NNQPP(**small, neighbours=0), measure="RR").fit(RESULTS, QRELS)
    for column, option in zip(chosen.validation_["true"].T, options.values(), strict=True):
        true = ppp.true_quality(RESULTS if option is None else option(RESULTS), QRELS, "RR")
        np.testing.assert_allclose(column, true[TOPICS.qid])
    rows_read.clear()
    ppp.Route(options["reranked"], threshold=2, predictor=ppp.NNQPP(**small))(NEW)
    assert rows_read == [700, 100]


def test_another_librarys_reranker_is_asked_once_too():
    asked = []
    scorer = pt.apply.doc_score(lambda row: asked.append(row["docno"]) or len(row["text"]) - 30.0)
    route = ppp.Route(ppp.Reranker(scorer), threshold=2, predictor=ppp.NNQPP(scorer))
    output = route(NEW[:16])
    assert sorted(docno for docno in asked if docno.startswith("q3")) == sorted(NEW.docno[:16])
    assert (output.score == output.text.str.len() - 30).all()


def test_reranker_orders_the_top_and_keeps_the_rest(model):
    reranked, judged = ppp.Reranker(model, depth=3)(NEW[::-1]), ppp.RelevanceJudge(model, depth=3).judgments(NEW)
    for qid, rows in reranked.groupby("qid"):
        top = judged[judged.qid == qid].sort_values("judgment", ascending=False).docno.tolist()
        assert rows.docno.tolist() == top + [f"{qid}-d{rank}" for rank in range(3, 8)]
        assert rows.score.is_monotonic_decreasing and rows["rank"].tolist() == list(range(8))


def own_retriever(topics):
    return pd.concat(RESULTS[RESULTS.qid == qid][5:] for qid in topics.qid)


@pytest.mark.parametrize("kind", ["ours", "source", "uninspectable", "dense"])
def test_a_retriever_gets_topics(kind, model, tmp_path):
    if kind == "dense":
        import pyterrier_dr

        encoder, index = (
            pyterrier_dr.SBertBiEncoder(model),
            pyterrier_dr.FlexIndex(str(tmp_path / "flex"), verbose=False),
        )
        (encoder >> index.indexer()).index(RESULTS[["docno", "text"]][:40].to_dict("records"))
        retriever = encoder >> index.retriever(num_results=5)
    else:
        retriever = {
            "ours": ppp.QueryLikelihood(ppp.MemoryCorpus(RESULTS)) % 5,
            "source": pt.Transformer.from_df(RESULTS[["qid", "docno", "score"]][1::2]),
            "uninspectable": pt.apply.generic(own_retriever),
        }[kind]
    routed = ppp.Route(retriever, threshold=np.inf, predictor=ppp.NQC())(RESULTS[:24])
    assert routed.docno.tolist() == retriever(TOPICS[:3]).docno.tolist() and set(routed.qroute) == {"hard"}


def test_a_retriever_gets_the_query_from_before_a_rewriter():
    rewritten = pt.model.push_queries(RESULTS[:16]).assign(query="applypipeline:off cat^0.5")
    retriever = ppp.QueryLikelihood(ppp.MemoryCorpus(RESULTS))
    assert (
        ppp.Route(retriever, threshold=2, predictor=ppp.Random())(rewritten)["query"].unique().tolist()
        == TOPICS["query"][:2].tolist()
    )


def test_a_failing_option_loses_no_query():
    def picky(rows):
        calls.append(len(rows))
        if rows.qid.isin(refused).any():
            raise ConnectionError("down")
        return rows

    calls, refused, route = [], ["q0-7"], ppp.Route(pt.apply.generic(picky), threshold=2, predictor=ppp.Random())
    with pytest.warns(UserWarning, match="'hard' failed.*down"):
        assert route(TOPICS).query("qroute == 'easy'").qid.tolist() == refused
    calls, refused = [], TOPICS.qid
    with pytest.warns(UserWarning, match="down"):
        assert route(TOPICS).qroute.tolist() == ["easy"] * 160
    assert len(calls) < 20
    with pytest.raises(ConnectionError):
        route.clone(easy=route.hard)(TOPICS)


@pytest.mark.filterwarnings("ignore:The replies")
def test_a_failed_reply_takes_the_next_option_or_stands():
    flaky = ppp.Answer(tiny.scripted(lambda prompt: "ERROR::other" if "storm" in prompt else "fine"))
    stormy = TOPICS["query"].str.contains("storm")
    route = ppp.Route(flaky, OPTIONS["small"], threshold=2, predictor=ppp.Random())
    assert route(TOPICS).qanswer.tolist() == np.where(stormy, "small", "fine").tolist()
    assert (route.clone(easy=pt.apply.generic(lambda rows: rows[:0]))(TOPICS).qanswer.isna() == stormy).all()


def test_a_topic_without_results_takes_an_option_that_can_retrieve():
    first, everything = (pt.Transformer.from_df(RESULTS.drop(columns="query")[start:]) for start in (16, 0))
    options = {"first": None, "reranked": ppp.Reranker(REVERSE), "other": everything}
    chosen = ppp.Select(options, predictor=ppp.NQC(), retriever=first)
    chosen.fit(TOPICS, LABELS[["qid"]].assign(first=0.5 + LABELS.label / 2, reranked=0.4, other=0))
    assert routes(chosen(TOPICS)).tolist() == ["other"] * 2 + ["first"] * 158


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ppp.Select({"a": None}), "two or more"),
        (lambda: ppp.Select(OPTIONS, budget=1), "needs costs"),
        (lambda: ppp.Select(OPTIONS, costs={"small": 1}), "for each of"),
        (lambda: ppp.Select(OPTIONS, costs=COSTS, budget=-1), "less than the cheapest"),
        (lambda: ppp.Select(OPTIONS).fit(TOPICS, OUTCOMES.drop(columns="never")), "one for each option"),
        (lambda: ppp.Select(OPTIONS).fit(TOPICS, OUTCOMES.assign(large=np.nan)), "'large' has no number"),
        (lambda: ppp.Select(OPTIONS)(TOPICS), "not fitted"),
        (lambda: ppp.Route(REVERSE, max_error=0.1, budget=0.1), "one of"),
        (lambda: ppp.Route(REVERSE, max_error=0.1).fit(TOPICS.assign(qpp=1)), "which queries were right"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        make()


@given(st.integers(0, 999), st.floats(1, 9))
def test_the_budget_is_kept_and_the_curve_is_the_linear_programmes(seed, budget):
    rng, costs = np.random.default_rng(seed), np.array([1.0, 4, 4, 9])
    true = rng.random((12, 4))
    policy = Policy.of(true, true, np.arange(12), costs, budget)
    assert costs[policy.preferences(true, costs)[:, 0]].mean() <= budget + 1e-9
    frame = pd.DataFrame(true, columns=list("abcd"))
    curve = ppp.tradeoff(frame, frame[::-1], costs=dict(zip("abcd", costs, strict=True)), resamples=0)
    row = curve.iloc[seed % 13]
    rules = np.vstack([np.kron(np.eye(12), np.ones(4)), np.tile(costs, 12) / 12])
    best = linprog(-true.ravel() / 12, A_eq=rules, b_eq=[*[1] * 12, row.cost])
    assert row.predictor == pytest.approx(-best.fun) and row.oracle == pytest.approx(-best.fun)
    pairs = [(i, j) for i, j in itertools.product(range(4), repeat=2) if costs[i] <= row.cost <= costs[j]]
    assert row.random == pytest.approx(max(np.interp(row.cost, costs[[i, j]], true.mean(0)[[i, j]]) for i, j in pairs))


def test_the_bands_tell_a_predictor_from_noise(select):
    curve = ppp.tradeoff(select.expected(TOPICS), OUTCOMES, costs=COSTS, resamples=200).iloc[80]
    assert 0 < curve["lead low"] < curve.lead < curve["lead high"] and curve["predictor low"] < curve.predictor
    noise = ppp.tradeoff(
        ppp.Random().predict(TOPICS), *(OUTCOMES.set_index("qid")[n] for n in ("small", "large"))
    ).iloc[80]
    assert noise["lead low"] < 0 < noise["lead high"]
    assert len(ppp.plot_tradeoff(pd.DataFrame([noise, curve])).collections) == 1


# ---- max_error=


@given(st.integers(1, 200), st.floats(0, 1), st.floats(0.05, 0.5))
def test_independent_queries_get_the_exact_binomial_test(count, share, rate):
    errors = (np.arange(count) < int(share * count)).astype(float)
    assert thresholds._p_value(errors, np.arange(count), rate) == pytest.approx(binom.cdf(errors.sum(), count, rate))


@pytest.mark.parametrize("size", [1, 10])
def test_the_promise_is_kept_nine_times_in_ten(size):
    """A query with prediction p is wrong with chance 1 - p, so those above t are wrong with chance (1 - t) / 2."""
    rng, found = np.random.default_rng(0), []
    for _ in range(150):
        predictions = rng.random(400)
        errors = (rng.random(400) > predictions).astype(float)
        found.append(thresholds.error_threshold(*(x.repeat(size) for x in (predictions, errors, np.arange(400))), 0.2))
    assert np.mean(np.array(found) < 0.6) <= 0.1 and np.median(found) < 0.8


def test_the_promise_rests_on_unseen_queries_or_keeps_nothing(model, tmp_path):
    abstain = OPTIONS["never"]
    many, _, labels = tiny.planted(600, depth=1)
    route = ppp.Route(abstain, predictor=ppp.VAP3(model, variations=False), max_error=0.2).fit(many, labels)
    kept = route(tiny.topics_of(NEW)[["qid", "query"]]).qroute == "easy"
    assert kept.mean() > 0.3 and NEW_LABELS.label[kept].mean() >= 0.8
    route.save(tmp_path)
    assert ppp.load(tmp_path, hard=abstain).threshold_ == route.threshold_

    class Memoriser(ppp.Learned):
        def learn(self, train, valid):
            self.known_ = {k: y for part in (train, valid) for k, y in zip(part.queries.keys, part.labels, strict=True)}
            return valid.labels

        def compute(self, queries):
            return [self.known_.get(qid, 0.5) for qid in queries.keys]

    for valid in (None, TOPICS[:100]):
        with pytest.warns(UserWarning, match="No threshold can promise"):
            route = ppp.Route(abstain, predictor=Memoriser(), max_error=0.2).fit(TOPICS, LABELS, valid)
        assert set(route(TOPICS).qroute) == {"hard"}


def test_a_group_counts_once():
    frame = pd.DataFrame({"qid": range(200), "qpp": np.linspace(0, 1, 200), "label": 1})
    assert ppp.Route(REVERSE, max_error=0.1).fit(frame, frame).threshold_ == -np.inf
    with pytest.warns(UserWarning, match="in 5 groups"):
        ppp.Route(REVERSE, max_error=0.1).fit(frame.assign(qgroup=frame.qid % 5), frame)


def test_a_risky_query_never_falls_back_on_easy():
    frame = pd.DataFrame({"qid": range(200), "qpp": np.linspace(0, 1, 200), "label": [0] * 100 + [1] * 100})
    kept = ppp.Route(pt.apply.generic(lambda rows: rows[:0]), max_error=0.1).fit(frame, frame)(frame)
    assert len(kept) >= 90 and kept.label.mean() >= 0.9
