"""True values."""

import pandas as pd
import pyterrier as pt
import pytest
import tiny
from ir_measures import AP, RR, nDCG

import pyterrier_ppp as ppp

FRAME, QRELS, _ = tiny.planted(12)


@pytest.mark.parametrize(("scores", "relevant"), [([2, 2, 1], "b"), ([0.99999999, 0.99999998, 0], "a")])
def test_every_measure_and_predictor_takes_one_order(scores, relevant):
    frame = pd.DataFrame({"qid": "1", "docno": list("abc"), "score": scores})
    qrels = pd.DataFrame({"qid": ["1"], "docno": relevant, "label": 1})
    assert {ppp.true_quality(frame, qrels, m)["1"] for m in ("RR@10", "RR", "nDCG@1", "nDCG@10", "AP", "P@1")} == {1}
    assert ppp.Queries(frame).top_docnos(1) == [[relevant]]


def test_qrels_of_another_collection_are_refused():
    with pytest.raises(ValueError, match="share no 'docno'"):
        ppp.true_quality(FRAME, QRELS.assign(docno="x"))


@pytest.mark.parametrize("spelling", ["{:03}", "MB{:03}", "{}.0"])
def test_trecs_spellings_of_a_topic_number_join(spelling):
    numbers = {qid: 95 + i for i, qid in enumerate(QRELS.qid)}
    frame = FRAME.assign(qid=FRAME.qid.map(numbers).map(spelling.format))
    qrels = QRELS.assign(qid=QRELS.qid.map(numbers).astype(str))
    assert ppp.true_quality(frame, qrels).tolist() == ppp.true_quality(FRAME, QRELS).tolist()
    row = ppp.compare([ppp.NQC()], frame, qrels, topics=tiny.topics_of(frame)).iloc[0]
    assert (row.queries, row.unjudged, row["no results"]) == (12, 0, 0)
    source = pt.Transformer.from_df(frame.drop(columns=["query", "qvariations"]))
    assert len(ppp.collect(source, tiny.topics_of(frame), qrels)[1]) == 12


def test_trec_evals_names_of_measures():
    for name, measure in {"map": AP, "recip_rank": RR, "ndcg_cut_10": nDCG @ 10}.items():
        assert ppp.true_quality(FRAME, QRELS, name).equals(ppp.true_quality(FRAME, QRELS, measure))
    for name in ("P", "nonsense"):
        with pytest.raises(ValueError, match="not the name of one measure"):
            ppp.true_quality(FRAME, QRELS, name)
