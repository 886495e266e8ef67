"""The files that the field publishes, as they are."""

import json

import pandas as pd
import pytest
import tiny

import pyterrier_ppp as ppp
from pyterrier_ppp.cli import main

KITES = {"qid": ["1"], "query": ["red kites"]}
SCORES = {"qid": ["1", "1"], "docno": ["a", "b"], "score": [2310, 1200]}
RANKED = {"qid": ["1", "1"], "docno": ["a", "b"], "rank": [1, 2]}
RUN, QRELS = RANKED | SCORES, {"qid": ["1", "1"], "docno": ["a", "b#2"], "label": [1, 0]}
LABELS, DOCS = {"qid": ["301", "302"], "label": [0.25, 0.5]}, {"docno": ["7"], "text": ["Kites fly."]}
TREC_EVAL = (
    "map                   \t301\t0.2500\nmap                   \t302\t0.5000\nrunid\tall\tbm25\nmap\tall\t0.3750\n"
)
CASES = [
    (ppp.read_topics, '{"qid": "1", "query": "red kites", "topic": "birds"}', KITES | {"topic": ["birds"]}),
    (ppp.read_topics, "topic,qid,query\nbirds,1,red kites\n", KITES | {"topic": ["birds"]}),
    (
        ppp.read_topics,
        "1\ttopic modelling for search\n2\ttopic\n",
        {"qid": ["1", "2"], "query": ["topic modelling for search", "topic"]},
    ),
    (ppp.read_topics, "1\ttopic\n2\tquery\n", {"qid": ["1", "2"], "query": ["topic", "query"]}),
    (ppp.read_topics, '{"_id": "1", "text": "red kites", "metadata": {}}', KITES | {"metadata": [{}]}),
    (ppp.read_topics, '{"_id": "1", "title": "", "text": "red kites"}', KITES),
    (ppp.read_topics, '{"id": 1, "title": "red kites"}', KITES),
    (ppp.read_topics, '{"1": {"title": "red kites"}}', KITES),
    (ppp.read_topics, '[\n {"qid": 1,\n "query": "red kites"}\n]', KITES),
    (
        ppp.read_topics,
        '<?xml version="1.0"?><topics><topic number="1"><query>red kites</query><q>x</q></topic></topics>',
        KITES,
    ),
    (
        ppp.read_topics,
        "<top>\n<num> Number: 1 </num>\n<query> red kites </query>\n<querytime>x</querytime></top>",
        KITES,
    ),
    (
        ppp.read_topics,
        "<top><num>1<title>R&amp;D &notes < 5\n<desc>x</top>",
        {"qid": ["1"], "query": ["R&D &notes < 5"]},
    ),
    (ppp.read_topics, "1:red kites\n", KITES),
    (ppp.read_topics, "1\tred kites\t\n", KITES),
    (ppp.read_topics, "sep=;\nqid;query\n1;red kites\n", KITES),
    (ppp.read_topics, "My topics,\n,\nqid,query\n1,red kites\nTotal,1\n", KITES),
    (ppp.read_run, "1\ta\t2310\n1\tb\t1200\n", SCORES),
    (ppp.read_run, "1\ta\t1\n1\tb\t2\n", RANKED),
    (ppp.read_run, "1 Q0 a 1 2310 my best run\n1 Q0 b 2 1200 my best run\n", RUN),
    (ppp.read_run, "1\ta\t1\t2310\t\n1\tb\t2\t1200\t\n", RUN),
    (ppp.read_run, '{\n"1": {"a": 2310, "b": 1200}\n}', SCORES),
    (ppp.read_run, "qid;docno;score\n1;a;2310,0\n1;b;1200\nTotal;;3510,0\n", SCORES),
    (ppp.read_truth, "# judged in May\n1 0 a 1  # sure\n1 0 b#2 0\n", QRELS),
    (ppp.read_truth, '{"1": {"a": 1, "b#2": 0}}', QRELS),
    (ppp.read_truth, TREC_EVAL, LABELS),
    (ppp.read_truth, "301\tnDCG@10\t0.25\n302\tnDCG@10\t0.5\nall\tnDCG@10\t0.375\n", LABELS),
    (
        ppp.read_truth,
        '{"query_id": "301", "measure": "AP", "value": 0.25}\n{"query_id": "302", "measure": "AP", "value": 0.5}',
        LABELS,
    ),
    (ppp.read_documents, '{"_id": "7", "title": "Birds", "text": "Kites fly."}', DOCS | {"title": ["Birds"]}),
    (ppp.read_documents, '{"id": "7", "contents": "Kites fly."}', DOCS),
    (ppp.read_documents, "7\tKites fly.\n", DOCS),
]


@pytest.mark.parametrize(("reader", "text", "expected"), CASES)
def test_published_formats(reader, text, expected, tmp_path):
    (tmp_path / "a").write_text(text)
    assert reader(tmp_path / "a").to_dict("list") == expected


def test_parquet(tmp_path):
    pd.DataFrame(SCORES).rename(columns={"qid": "q_id", "docno": "doc_id"}).to_parquet(tmp_path / "run.parquet")
    assert ppp.read_run(tmp_path / "run.parquet").to_dict("list") == SCORES
    pd.DataFrame({"qid": [1], "query": "a", "qvariations": [["b"]]}).to_parquet(tmp_path / "prompts.parquet")
    assert ppp.read_topics(tmp_path / "prompts.parquet").to_numpy().tolist() == [["1", "a", ["b"]]]


@pytest.mark.parametrize(
    ("reader", "text", "message"),
    [
        (ppp.read_run, "1\ta\t2\n1\tb\t1\n", "ranks or scores"),
        (ppp.read_run, "1\ta\t0.1\n1\tb\t0.7\n", "ranks or scores"),
        (ppp.read_run, "qid;docno;score\n1;a;1,234\n", "decimals or thousands"),
        (ppp.read_truth, TREC_EVAL + "P_5\t301\t0.2\n", "measures map, P_5. Name one"),
        (ppp.read_truth, "map\tall\t0.3\n", "with -q"),
        (ppp.read_topics, '{"id": 1, "title": "a", "text": "b"}', "'title' or its 'text'"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_reason(reader, text, message, tmp_path):
    (tmp_path / "a").write_text(text)
    with pytest.raises(ValueError, match=message):
        reader(tmp_path / "a")


def test_one_measure_of_several_is_taken_by_either_name(tmp_path):
    (tmp_path / "a").write_text("P_5\t301\t0.2\n" + TREC_EVAL)
    assert ppp.read_truth(tmp_path / "a", "AP").to_dict("list") == LABELS


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame, qrels, _ = tiny.planted(20)
    frame[["qid", "docno", "score"]].to_csv("a.csv", index=False)
    frame.assign(score=-frame.score)[["qid", "docno", "score"]].to_csv("b.csv", index=False)
    qrels.to_csv("qrels.csv", index=False)
    return frame, qrels


def test_every_run_and_measure_is_used(folder, tmp_path):
    command = "compare --run a.csv --run b.csv --qrels qrels.csv --measure map --measure P@5 -p SigmaMax -o out"
    assert main(f"{command}.csv".split()) == main(f"{command}.latex".split()) == 0
    table = pd.read_csv("out.csv").query("name == 'SigmaMax'").set_index(["run", "measure"]).Kendall
    assert len(table) == table.nunique() == 4
    assert table["a.csv", "map"] == pytest.approx(ppp.compare([ppp.SigmaMax()], *folder, measure="AP").Kendall[0])
    assert (tmp_path / "out.latex").read_text().startswith(r"\begin{tabular}")
    with pytest.raises(SystemExit):
        main(f"{command}.csv -o other.csv".split())


def test_beirs_files_with_titles(folder, model, capsys):
    frame = folder[0]
    title, text = frame.text.str.split(n=1, expand=True).T.to_numpy()
    pd.DataFrame({"_id": frame.docno, "title": title, "text": text}).to_json(
        "corpus.jsonl", orient="records", lines=True
    )
    tiny.topics_of(frame)[["qid", "query"]].set_axis(["_id", "text"], axis=1).to_json(
        "queries.jsonl", orient="records", lines=True
    )
    arguments = ["predict", "--run", "a.csv", "--topics", "queries.jsonl", "--docs", "corpus.jsonl", "--format", "json"]
    assert main([*arguments, "-p", f"NNQPP({model!r})"]) == 0
    predicted = [row["qpp"] for row in json.loads(capsys.readouterr().out)]
    assert predicted == pytest.approx(ppp.NNQPP(model).predict(frame).tolist(), abs=1e-6)
    assert main([*arguments, "-p", "NNQPP('./gone')"]) == 1 and "no such folder" in capsys.readouterr().err
