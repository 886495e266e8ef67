"""Awkward frames and labels get a right result or an error that names the cause."""

import sys

import numpy as np
import pandas as pd
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

import pyterrier_ppp as ppp
from pyterrier_ppp.core.frames import MAX_CHARACTERS
from pyterrier_ppp.core.queries import Queries
from pyterrier_ppp.core.splits import groups
from pyterrier_ppp.core.targets import Labelled

FRAME, QRELS, LABELS = tiny.planted(12)


def altered(column, value, rows=(0,)):
    frame = FRAME.astype({column: object})
    for row in rows:
        frame.at[row, column] = value
    return frame


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (altered("text", None), "'text' of query 'q0-0'"),
        (altered("text", 7), "'text' of query 'q0-0'"),
        (altered("query", None, range(8)), "'query' of query 'q0-0'"),
        (altered("query", "other"), "'q0-0' has two different values in column 'query'"),
        (altered("docno", "q0-0-d5"), "'q0-0' has the same 'docno' twice"),
        (altered("score", np.nan), "'score' of query 'q0-0'"),
        (altered("score", -np.inf), "'score' of query 'q0-0'"),
        (altered("score", "high"), "'score' of query 'q0-0'"),
        (altered("qid", None), "'qid' has missing"),
        (altered("qid", pd.NA), "'qid' has missing"),
    ],
)
@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pd.DataFrame.infer_objects, pd.DataFrame.convert_dtypes])
def test_bad_frames(frame, message, convert, small):
    frame = convert(frame)
    with pytest.raises(ValueError, match=message):
        ppp.NNQPP(**small)(frame)


@pytest.mark.parametrize("dtype", [object, "string"])
def test_long_frames_are_checked_alike(dtype):
    frame = tiny.planted(3, depth=900)[0].astype({"qid": dtype, "query": dtype})
    expected = ppp.WIG().predict(frame).tolist()
    frame.loc[[0, 1000], "query"] = None
    assert ppp.WIG().predict(frame).tolist() == expected
    frame.loc[1500, "query"] = "other"
    with pytest.raises(ValueError, match="'q0-1' has two different"):
        ppp.WIG().predict(frame)


def test_empty_text_is_read(small):
    assert ppp.NNQPP(**small).predict(FRAME.assign(text="", query="")).between(0, 1).all()


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        (LABELS.assign(label=LABELS.label * 2), r"outside \[0, 1\]"),
        (LABELS.assign(label=1), "same 'label'"),
        (LABELS.assign(label=np.nan), "not a finite number"),
        (LABELS[:2], "at least 3"),
        (LABELS.assign(qid="x" + LABELS.qid), "shares no 'qid'"),
        (QRELS.assign(docno="other"), "share no 'docno'"),
        (pd.concat([LABELS, LABELS.assign(label=0.5)]), "two different values"),
        (LABELS.label.tolist(), "must be a frame"),
    ],
)
def test_bad_truth(truth, message, small):
    with pytest.raises(ValueError, match=message):
        ppp.NNQPP(**small).fit(FRAME, truth)


def test_three_training_queries(small, model):
    labels = LABELS[:3].assign(label=[0, 1, 0.5])
    for predictor in (ppp.NNQPP(**small), ppp.NNQPP.paper(**small), ppp.VAP3(model=model), ppp.VAP3.paper(model)):
        assert predictor.fit(FRAME, labels).predict(FRAME).between(0, 1).all()


def test_unjudged_queries_are_left_out():
    assert list(Labelled.join(Queries(FRAME), QRELS[3:], "RR@10").queries.keys) == list(QRELS.qid[3:])


def test_limits(small):
    with pytest.raises(ValueError, match="'text' of query 'q0-0' is past the limit of 10,000,000"):
        ppp.NNQPP(**small).predict(FRAME[:8].assign(text="c" * (MAX_CHARACTERS + 1)))
    long = ppp.NNQPP(**small).predict(FRAME[:8].assign(text="cat " * 100_000))
    assert long.equals(ppp.NNQPP(**small).predict(FRAME[:8].assign(text="cat " * 200)))
    with pytest.raises(ValueError, match="at most 100"):
        ppp.PromptClarity()(pd.DataFrame({"qid": [1], "query": "a", "qvariations": [["b"] * 1_000_000]}))


@pytest.mark.parametrize("arguments", [{"depth": 0}, {"depth": 1.5}, {"precision": "fp4"}, {"epochs": -1}])
def test_bad_arguments(arguments):
    with pytest.raises(ValueError, match=f"{next(iter(arguments))}= must be"):
        ppp.NNQPP(**arguments)


def test_missing_extra_names_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[tune\]"'):
        ppp.tune(ppp.VAP3(), FRAME, LABELS)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-2, 2)), min_size=1, max_size=30), st.integers(1, 5))
def test_top_documents_are_those_of_trec_eval(rows, depth):
    frame = pd.DataFrame(rows, columns=["qid", "score"]).assign(docno=lambda f: f.index.astype(str))
    best = frame.sort_values(["score", "docno"], ascending=False).groupby("qid").head(depth)
    queries = Queries(frame)
    assert queries.top_docnos(depth) == [list(best.docno[best.qid == qid]) for qid in queries.qids]


def test_groups_join_through_qgroup_and_repeated_text():
    frame = pd.DataFrame({"qid": list("abcde"), "query": ["x", "y", "Y ", "z", "w"], "qgroup": [1, 1, 2, None, None]})
    assert groups(Queries(frame)).tolist() == [0, 0, 0, 1, 2]
