"""estimate, and whole tables of several runs and measures."""

import io

import numpy as np
import pandas as pd
import pyterrier as pt
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

import pyterrier_ppp as ppp
from pyterrier_ppp.cli import main
from pyterrier_ppp.evaluation.inference import powered_mean

RESULTS, QRELS, _ = tiny.planted(90)
TOPICS = tiny.topics_of(RESULTS)[["qid", "query"]]
REVERSED = RESULTS.assign(score=-RESULTS.score).drop(columns="rank")


def simulated(seed, count, judged, chance=0.5):
    """Labels, of which only the first are given, and a prediction that is biased and noisy."""
    rng = np.random.default_rng(seed)
    true = (rng.random(count) < chance).astype(float)
    return np.where(np.arange(count) < judged, true, np.nan), 0.5 + true * 0.8 + rng.normal(0, 0.4, count)


@pytest.mark.parametrize("seed", range(3))
def test_agrees_with_ppi_py(seed):
    true, predicted = simulated(seed, 5000, 400)
    frame = pd.DataFrame({"qid": range(5000), "qpp": predicted, "label": true})
    row, theirs = ppp.estimate(frame, frame.dropna()).iloc[0], (true[:400], predicted[:400], predicted[400:])
    assert row["mean"] == pytest.approx(ppi_mean_pointestimate(*theirs)[0], abs=2e-3)
    np.testing.assert_allclose([row.low, row.high], np.ravel(ppi_mean_ci(*theirs, alpha=0.05)), atol=3e-3)


@pytest.mark.parametrize("chance", [0.5, 0.9])
def test_thirty_labels_cover_and_beat_the_labels_alone(chance):
    samples = [simulated(seed, 600, 30, chance) for seed in range(600)]
    means = [powered_mean(*sample, np.arange(600), (0, 1)) for sample in samples]
    assert np.mean([low <= chance <= high for low, high in (mean.interval(0.95) for mean in means)]) >= 0.93
    errors = np.array([[mean.value, np.nanmean(true)] for mean, (true, _) in zip(means, samples, strict=True)]) - chance
    assert np.divide(*(errors**2).mean(0)) < 0.85


@given(st.floats(0.01, 100), st.floats(-50, 50))
def test_the_predictors_scale_does_not_matter_and_a_reversed_one_is_ignored(scale, shift):
    (true, predicted), rest = simulated(0, 200, 30), (np.arange(200), (0, 1))
    assert powered_mean(true, scale * predicted + shift, *rest).value == pytest.approx(
        powered_mean(true, predicted, *rest).value
    )
    assert powered_mean(true, -scale * predicted, *rest).value == np.nanmean(true)


def test_systems_and_their_difference():
    systems = {"first": RESULTS, "reversed": pt.Transformer.from_df(REVERSED.drop(columns="query"))}
    table = ppp.estimate(systems, QRELS[:40], predictor=ppp.NQC(), topics=TOPICS, measure="RR").set_index("name")
    first, second = (ppp.true_quality(run, QRELS, "RR") for run in (RESULTS, REVERSED))
    assert list(table.index) == ["first", "reversed", "reversed - first"] and (table.judged == 40).all()
    for (_, row), true in zip(table.iterrows(), (first, second, second - first), strict=True):
        assert row.low < true.mean() < row.high and row["labels alone"] == pytest.approx(true[:40].mean())
    labels = pd.DataFrame({"first": first, "reversed": second})[:40]
    for given_labels in (labels.reset_index(), dict(labels.items())):
        again = ppp.estimate(systems, given_labels, predictor=ppp.NQC(), topics=TOPICS)
        pd.testing.assert_frame_equal(again.set_index("name"), table)
    with pytest.raises(ValueError, match="cannot serve several"):
        ppp.estimate(systems, first, predictor=ppp.NQC(), topics=TOPICS)


def test_an_outage_shows_with_and_without_labels():
    predicted = RESULTS.assign(qpp=0.6)
    outage = predicted[:480]  # a third of the queries retrieved nothing
    table = ppp.estimate({"before": predicted, "after": outage}, topics=TOPICS)
    np.testing.assert_allclose(table[["mean", "no results"]], [[0.6, 0], [0.4, 1 / 3], [-0.2, 1 / 3]])
    assert table.high[2] < 0
    row = ppp.estimate(outage, TOPICS[["qid"]][:30].assign(label=0.9), topics=TOPICS).iloc[0]
    assert row["mean"] == pytest.approx(0.6) and row.queries == 90
    assert ppp.estimate(predicted[:0], topics=TOPICS)["mean"].tolist() == [0]


def test_without_labels_periods_are_compared_and_systems_are_not():
    retriever = pt.Transformer.from_df(RESULTS.drop(columns="query"))
    table = ppp.estimate(retriever, predictor=ppp.NQC(), topics={"May": TOPICS[:45], "June": TOPICS[45:]})
    values = ppp.NQC().predict(RESULTS)
    assert table["mean"][2] == pytest.approx(values[45:].mean() - values[:45].mean())
    with pytest.raises(ValueError, match="different systems"):
        ppp.estimate({"a": RESULTS, "b": REVERSED}, predictor=ppp.NQC())


def test_labels_that_the_predictor_learned_from_are_refused(small):
    with pytest.raises(ValueError, match="was fitted on query"):
        ppp.estimate(RESULTS, QRELS[:30], predictor=ppp.NNQPP(**small).fit(RESULTS, QRELS[:30]))


def test_runs_and_measures_make_one_table_of_the_single_tables(small, rows_read):
    runs, rows = {"a": RESULTS, "b": REVERSED}, {"NQC": ppp.NQC(), "NNQPP": ppp.NNQPP(**small)}
    rows["NNQPP"].predict(RESULTS[:1])  # the judge's scale is found once
    rows_read.clear()
    table = ppp.compare(rows, runs, QRELS, measure=["RR", "nDCG@10"], baseline="NQC", resamples=50)
    assert sum(rows_read) == len(RESULTS.drop_duplicates(["query", "text"]))
    for (run, measure), part in table.groupby(["run", "measure"]):
        single = ppp.compare(rows, runs[run], QRELS, measure=measure, baseline="NQC", resamples=50)
        same = single.columns.drop("ms/query")
        pd.testing.assert_frame_equal(part[same].reset_index(drop=True), single[same], atol=1e-4)


def test_latex_is_ready_to_paste():
    table = pd.DataFrame(
        [
            ("bm_25", "RR", "A&B", 0.5, 0.2, 0.01),
            ("bm_25", "RR", "C", -0.25, 0.1, np.nan),
            ("bm_25", "RR", "constant", 0.0, 0.0, np.nan),
            ("dense", "RR", "A&B", 0.3, np.nan, 0.2),
            ("dense", "RR", "C", 0.3001, 0.4, np.nan),
        ],
        columns=["run", "measure", "name", "Kendall", "sMARE", "Kendall p"],
    )
    assert ppp.to_latex(table, ["Kendall", "sMARE"], digits=2).splitlines() == [
        r"\begin{tabular}{lrrrr}",
        r"\toprule",
        r" & \multicolumn{2}{c}{bm\_25} & \multicolumn{2}{c}{dense} \\",
        r"\cmidrule(lr){2-3} \cmidrule(lr){4-5}",
        r" & \multicolumn{2}{c}{RR} & \multicolumn{2}{c}{RR} \\",
        r"\cmidrule(lr){2-3} \cmidrule(lr){4-5}",
        r"Predictor & Kendall & sMARE & Kendall & sMARE \\",
        r"\midrule",
        r"A\&B & \textbf{0.50}$^\dagger$ & 0.20 & \textbf{0.30} & -- \\",
        r"C & $-$0.25 & \textbf{0.10} & \textbf{0.30} & \textbf{0.40} \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    with pytest.raises(ValueError, match="columns="):
        ppp.to_latex(table, ["Kendal"])


def test_the_command_line_gives_the_same(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, frame in (
        ("a", RESULTS.drop(columns="qvariations")),
        ("b", REVERSED.drop(columns="qvariations")),
        ("qrels", QRELS[:40]),
    ):
        frame.to_csv(f"{name}.csv", index=False)
    runs, shared = {"a.csv": RESULTS, "b.csv": REVERSED}, "--run a.csv --run b.csv -p NQC --qrels qrels.csv"
    assert main(f"estimate {shared} --format csv".split()) == 0
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    pd.testing.assert_frame_equal(printed, ppp.estimate(runs, QRELS[:40], predictor=ppp.NQC()))
    assert main(f"compare {shared} -p SMV --measure RR --measure AP --columns Kendall --format latex".split()) == 0
    table = ppp.compare({"NQC": ppp.NQC(), "SMV": ppp.SMV()}, runs, QRELS[:40], measure=["RR", "AP"])
    assert capsys.readouterr().out == ppp.to_latex(table, ["Kendall"])
    assert main(["estimate", "--run", "a.csv", "--run", "b.csv", "-p", "NQC"]) == 1
    assert "different systems" in capsys.readouterr().err
