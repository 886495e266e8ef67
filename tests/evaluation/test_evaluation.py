"""Measures, compare, cross-validation and tuning, against scipy and scikit-learn and by simulation."""

import dataclasses
import pickle

import ir_measures
import numpy as np
import pandas as pd
import pyterrier as pt
import pytest
import tiny
from hypothesis import assume, given
from hypothesis import strategies as st
from ir_measures import nDCG
from scipy import stats
from sklearn import metrics
from statsmodels.stats.multitest import multipletests

import pyterrier_ppp as ppp
from pyterrier_ppp.evaluation import bootstrap
from pyterrier_ppp.evaluation.jackknife import leave_one_out
from pyterrier_ppp.evaluation.statistics import BINARY, GRADED, Sample

M = nDCG @ 10
SCIPY = {
    "Pearson": lambda x, y: stats.pearsonr(x, y)[0],
    "Kendall": lambda x, y: stats.kendalltau(x, y)[0],
    "Spearman": lambda x, y: stats.spearmanr(x, y)[0],
    "sMARE": lambda x, y: np.abs(stats.rankdata(x) - stats.rankdata(y)).mean() / len(x),
}
MEASURES = [getattr(ppp, name)(M) for name in SCIPY]
RESULTS, QRELS, LABELS = tiny.planted(30)
TOPICS = tiny.topics_of(RESULTS)[["qid", "query"]]
#: Two topics retrieve nothing, and three are unjudged.
RUN, JUDGED = RESULTS[16:].drop(columns=["query", "qvariations"]), QRELS[:-3]
pytestmark = pytest.mark.filterwarnings("ignore:There are shared", "ignore:.*not found in qrels")


def expected(predictor):
    true = {m.query_id: m.value for m in ir_measures.iter_calc([M], *map(pt.model.to_ir_measures, (JUDGED, RUN)))}
    predicted = predictor.predict(RUN).reindex(list(true))
    return predicted.fillna(predicted.min() - 1e-12).to_numpy(), np.array(list(true.values()))


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 9), st.integers(0, 3)), min_size=4, max_size=40))
def test_weighted_statistics_equal_those_of_the_repeated_sample(rows):
    x, y, w = np.array(rows).T
    p, label = x / 6, (y > 4) * 1.0
    xs, ys, ls = (np.repeat(v, w) for v in (p, y, label))
    assume(len(set(xs)) > 1 and len(set(ls)) > 1)
    for name, reference in SCIPY.items():
        assert GRADED[name](Sample(p, y, w[:, None]))[0] == pytest.approx(reference(xs, ys), abs=1e-9)
    bins = pd.DataFrame({"gap": xs - ls}).groupby(np.minimum(xs * 10, 9).astype(int)).gap.sum()
    wanted = {
        "AUROC": metrics.roc_auc_score(ls, xs),
        "accuracy": metrics.accuracy_score(ls, xs > 0.5),
        "F1": metrics.f1_score(ls, xs > 0.5),
        "precision": metrics.precision_score(ls, xs > 0.5, zero_division=0),
        "recall": metrics.recall_score(ls, xs > 0.5),
        "Brier": metrics.brier_score_loss(ls, xs),
        "ECE": bins.abs().sum() / len(xs),
    }
    assert {name: f(Sample(p, label, w[:, None], p > 0.5))[0] for name, f in BINARY.items()} == pytest.approx(wanted)


@pytest.mark.parametrize("name", ["Pearson", "Kendall", "Spearman"])
def test_leave_one_out(name):
    x, y = np.random.default_rng(0).integers(0, 7, (2, 25)) * 1.0
    wanted = [SCIPY[name](np.delete(x, i), np.delete(y, i)) for i in range(25)]
    np.testing.assert_allclose(leave_one_out(name.lower(), x, y), wanted, atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"plan": "tree"}, {"baseline": 0}, {"filter_by_qrels": True}])
def test_experiment_equals_scipy(options):
    retriever, predictors = pt.Transformer.from_df(RUN), [ppp.NQC(), ppp.SMV(), ppp.NQC()]
    table = pt.Experiment(
        [retriever >> p for p in predictors], TOPICS, JUDGED, [M, *MEASURES], names=list("abc"), **options
    )
    for (_, row), predictor in zip(table.iterrows(), predictors, strict=True):
        x, y = expected(predictor)
        assert row["nDCG@10"] == pytest.approx(y.mean())
        assert {n: row[f"{n}(nDCG@10)"] for n in SCIPY} == pytest.approx({n: f(x, y) for n, f in SCIPY.items()})


def test_experiment_refuses_what_would_be_wrong(tmp_path):
    pipeline = pt.Transformer.from_df(RUN) >> ppp.NQC()
    for plan in ("linear", "tree"):
        with pytest.raises(ValueError, match="batch_size"):
            pt.Experiment([pipeline], TOPICS, JUDGED, MEASURES, batch_size=10, plan=plan)
    with pytest.raises(ValueError, match="needs the column 'qpp'"):
        pt.Experiment([RUN], TOPICS, JUDGED, MEASURES, validate="ignore")
    saved = {"save_dir": str(tmp_path), "save_format": pickle, "save_mode": "reuse", "names": ["a"]}
    first, again = (pt.Experiment([pipeline], TOPICS, JUDGED, MEASURES, **saved) for _ in range(2))
    assert first.equals(again[first.columns])


def test_grid_search():
    nqc, depths = ppp.NQC(), [2, 3, 5, 8]
    pt.GridSearch(pt.Transformer.from_df(RUN) >> nqc, {nqc: {"depth": depths}}, TOPICS, JUDGED, ppp.Kendall(M))
    assert nqc.depth == max(depths, key=lambda depth: SCIPY["Kendall"](*expected(ppp.NQC(depth))))


@pytest.mark.parametrize("measure", MEASURES, ids=str)
def test_experiments_paired_test_has_the_right_false_positive_rate(measure):
    rng, p = np.random.default_rng(0), []
    for shift in [0] * 600 + [2] * 60:
        true = rng.normal(size=50)
        a, b = (measure._by_query(true + noise * rng.normal(size=50), true) for noise in (1, 1 + shift))
        p.append(stats.ttest_rel(a, b)[1])
    rejected = np.array(p) < 0.05
    print(measure, rejected[:600].mean())
    assert 0.02 < rejected[:600].mean() < 0.075 and rejected[600:].mean() > 0.3


def test_bootstrap_coverage_and_false_positive_rate():
    rng, covered, rejected = np.random.default_rng(0), [], []
    population = {"Pearson": 0.5**0.5, "Kendall": 0.5}  # of a normal value and itself plus equal noise
    for trial in range(400):
        true, weights = rng.normal(size=50), np.hstack(list(bootstrap.weightings(np.arange(50), 300, trial)))
        a, b = (Sample(true + rng.normal(size=50), true, weights) for _ in range(2))
        values = {name: (GRADED[name](a), GRADED[name](b)) for name in population}
        covered.append(
            [np.searchsorted(bootstrap.interval(v[0], 0.95, 50), population[n]) == 1 for n, v in values.items()]
        )
        rejected.append([bootstrap.p_value(v[0] - v[1], 50) < 0.05 for v in values.values()])
    print(np.mean(covered, 0), np.mean(rejected, 0))
    assert (np.abs(np.mean(covered, 0) - 0.95) < 0.03).all() and (np.abs(np.mean(rejected, 0) - 0.045) < 0.03).all()


def test_compare_counts_and_values():
    calls = []
    retriever = pt.apply.generic(
        lambda topics: calls.append(1) or RUN.assign(stored=RUN.qid.map(ppp.NQC().predict(RUN)))
    )
    sources = {"NQC": ppp.NQC(), "column": "stored", "series": ppp.NQC().predict(RUN), "pipe": ppp.SMV() >> ppp.NQC()}
    table = ppp.compare(sources, retriever, JUDGED, topics=TOPICS, baseline="NQC").set_index("name")
    assert calls == [1] and list(table.index) == [*sources, "constant"]
    for name, reference in SCIPY.items():
        np.testing.assert_allclose(table[name][:4], reference(*expected(ppp.NQC())))
    assert table.loc["NQC", ["queries", "no results", "unjudged"]].tolist() == [27, 2, 3]
    assert table.Kendall["constant"] == 0 and table["Kendall p"]["column"] == 1 and table["ms/query"]["NQC"] > 0
    assert (table["Kendall low"] < table.Kendall)[:4].all() and (table.Kendall < table["Kendall high"])[:4].all()
    assert ppp.compare([ppp.NQC()], RUN, JUDGED)["no results"][0] == 2
    with pytest.warns(UserWarning, match="taken as not run"):
        assert ppp.compare([ppp.NQC()], RUN[:80], JUDGED).queries[0] == 10


@pytest.mark.parametrize("p", [[0.3], [0.04, 0.01, 0.03, 0.005], [0.6, 0.02, 0.0, 0.6, 0.02, 1.0]])
def test_holm_equals_statsmodels(p):
    np.testing.assert_allclose(bootstrap.corrected(np.array(p), "holm"), multipletests(p, method="holm")[1])


def test_correction_and_groups():
    rng, labels = np.random.default_rng(0), LABELS.set_index("qid").label
    noisy = {str(i): labels + i * rng.normal(size=30) for i in range(1, 4)}
    one, all_three = (
        ppp.compare(dict(list(noisy.items())[:n]), TOPICS, labels, baseline="1", correction="bonferroni")
        for n in (2, 3)
    )
    assert all_three["AUROC p"][1] == pytest.approx(min(1, 2 * one["AUROC p"][1]))
    copies = pd.concat(
        [TOPICS.assign(qid=TOPICS.qid + f"/{i}", qgroup=TOPICS.qid, query=TOPICS["query"] + f" {i}") for i in range(9)]
    )
    repeated = ppp.compare(
        {"1": "x"}, copies.assign(x=copies.qgroup.map(noisy["1"])), copies.assign(label=copies.qgroup.map(labels))
    )
    assert repeated["AUROC low"][0] == pytest.approx(one["AUROC low"][0], abs=0.03)  # copies add no certainty


def test_strata_are_scored_apart():
    frame = pd.DataFrame(
        {"qid": range(8), "source": list("aaaabbbb"), "x": [1, 2, 3, 4, 8, 7, 6, 5], "label": [0, 0, 0, 1, 0, 1, 1, 1]}
    )
    assert ppp.compare(["x"], frame, frame, strata="source").AUROC[0] == 0.5


@pytest.mark.parametrize(
    ("truth", "options", "message"),
    [
        (QRELS.assign(docno="x"), {}, "share no 'docno'"),
        (LABELS.assign(label=0.3), {}, "truth is constant"),
        (QRELS, {"baseline": "other"}, "not among"),
        (QRELS, {"grids": {"NQC": {"depth": [1]}}}, "need folds"),
        (QRELS, {"folds": 99}, "folds= must lie"),
    ],
)
def test_compare_names_the_cause(truth, options, message):
    with pytest.raises(ValueError, match=message):
        ppp.compare({"NQC": ppp.NQC()}, RESULTS, truth, **options)


@dataclasses.dataclass(eq=False, repr=False)
class Memoriser(ppp.Learned):
    """Perfect on the groups that it has seen, and ``guess`` on all others."""

    guess: float = 0.5

    def learn(self, train, valid):
        self.seen_ = dict(zip(train.queries.first("qgroup"), train.labels, strict=True))
        return self.compute(valid.queries)

    def compute(self, queries):
        return np.array([self.seen_.get(group, self.guess) for group in queries.first("qgroup")])


GROUPED = pd.DataFrame({"qid": range(200), "query": list(map(str, range(200))), "qgroup": np.arange(200) // 4})
GROUPED["label"] = 0.7 + 0.1 * (GROUPED.qgroup % 2)


def test_cross_validation_respects_groups_and_tunes_inside_folds():
    predictor = Memoriser()
    held = ppp.cross_validate(predictor, GROUPED, GROUPED, folds=2, repeats=3, grid={"guess": [0.1, 0.75, 0.99]})
    assert (held.qpp == 0.75).all() and (held.groupby("qid").size() == 3).all() and not predictor.fitted
    assert held.groupby("qid").fold.nunique().max() == 2
    table = ppp.compare({"m": predictor, "e": ppp.Ensemble([predictor])}, GROUPED, GROUPED, folds=5)
    assert table.Pearson.tolist() == [0, 0, 0] and table.MAE[0] == pytest.approx(0.25)


def test_an_unsupervised_grid_is_chosen_on_the_other_folds():
    held, true = (
        ppp.cross_validate(ppp.NQC(), RESULTS, LABELS, folds=2, grid={"depth": [2, 4, 8]}),
        LABELS.set_index("qid").label,
    )
    for _, test in held.groupby("fold"):
        best = max(
            (ppp.NQC(d).predict(RESULTS) for d in (2, 4, 8)),
            key=lambda p: p.drop(test.qid).corr(true, method="kendall"),
        )
        np.testing.assert_allclose(test.qpp, best[test.qid])


def test_tuning_resumes(tmp_path, monkeypatch):
    fits, fit = [], Memoriser.learn
    monkeypatch.setattr(Memoriser, "learn", lambda self, *data: fits.append(self.guess) or fit(self, *data))
    options = {"grid": {"guess": list(np.linspace(0.05, 0.95, 10))}, "storage": tmp_path / "search.db"}
    ppp.tune(Memoriser(), GROUPED, GROUPED, trials=4, **options)
    first = len(fits)
    best = ppp.tune(Memoriser(), GROUPED, GROUPED, trials=30, **options)
    assert best.guess == pytest.approx(0.75) and best.fitted and len(set(fits[:first]) & set(fits[first:-1])) == 0
    assert ppp.tune(Memoriser(), GROUPED, GROUPED.assign(label=1 - GROUPED.label), trials=30, **options).guess < 0.4


def test_tuning_defaults_to_the_papers_grid(model):
    best = ppp.tune(ppp.VAP3.paper(model), RESULTS[:96], LABELS, trials=2)
    assert set(best.trials_[0]) == {*ppp.PAPER_GRID, "loss"} and best.validation_loss_ == min(
        t["loss"] for t in best.trials_
    )


@pytest.mark.parametrize(
    ("name", "published"),
    {
        "random": [0.498, 0.308, 0.485, 0.226],
        "reciprocal_volume": [0.533, 0.320, 0.477, 0.241],
        "discounted_matryoshka": [0.532, 0.326, 0.491, 0.244],
        "clarity": [0.520, 0.350, 0.561, 0.254],
        "entropy": [0.424, 0.300, 0.536, 0.209],
    }.items(),
)
def test_reproduces_the_vap3_papers_hotpotqa_rows(name, published, real_data):
    frame = pd.read_csv(
        real_data / "prompts" / "hotpotqa-scores" / f"{name}.txt", sep=" ", names=["qid", "label", "value"]
    )
    row = ppp.compare(["value"], frame, frame, threshold="mean", resamples=0).iloc[0]
    assert row[["accuracy", "F1", "recall", "precision"]].tolist() == pytest.approx(published, abs=0.001)


def test_a_pipelines_predictor_keeps_its_threshold(model):
    fitted = ppp.VAP3(model).fit(RESULTS, LABELS)
    fitted.threshold_ = 2.0  # above every prediction
    table = ppp.compare(
        {"alone": fitted, "inside": ppp.Random(column="qother") >> fitted},
        RESULTS,
        LABELS.assign(label=LABELS.label.round()),
    )
    assert table.recall[:2].tolist() == [0, 0]


def test_a_prediction_on_another_scale_has_no_absolute_error(capsys):
    table = ppp.compare(
        {"NQC": ppp.NQC(corpus_score="none"), "b": ppp.Random()}, RESULTS, QRELS, baseline="b", verbose=True
    )
    assert table[["MAE", "MAE low", "MAE p"]].iloc[0].isna().all() and table.MAE[1] > 0
    assert "resampling" in capsys.readouterr().err


def test_nothing_about_a_fold_comes_from_its_own_queries():
    labels = LABELS.assign(label=np.random.default_rng(0).random(len(LABELS)) ** 3)
    held, values = ppp.cross_validate(ppp.NQC(), RESULTS, labels, folds=2), ppp.NQC().predict(RESULTS)
    errors = []
    for _, test in held.groupby("fold"):
        assert test.threshold.iloc[0] == pytest.approx(values.drop(test.qid).mean())
        errors.append((test.label - held.drop(test.index).label.mean()).abs().mean())
    table = ppp.compare([ppp.NQC()], RESULTS, labels, folds=2)
    assert table.MAE.iloc[-1] == pytest.approx(np.mean(errors))


def test_an_ensembles_member_earns_nothing_by_memorising():
    frame = GROUPED.assign(label=np.random.default_rng(0).random(50).repeat(4))
    assert np.ptp(ppp.Ensemble([Memoriser()]).fit(frame, frame).predict(frame)) < 1e-6
