"""Readers, writers and the command line."""

import gzip
import json

import pandas as pd
import pytest
import tiny

import pyterrier_ppp as ppp
from pyterrier_ppp.cli import main
from pyterrier_ppp.files import writers
from pyterrier_ppp.files.text import MAX_LINE

RUN = "007 Q0 NA 1 2.5 x\n007 Q0 01 2 1.5 x\nNA Q0 null 1 3 x\n"
QRELS = "007 0 NA 1\nNA 0 01 2\n"
TOPICS = '007\t"quoted" start, & more\nNA\tórgãos; null\n'
PROMPTS = 'qid,query,qvariations,label\n007,"a, b","[""c""]",1\nNA,None,,0\n'
READ = {
    RUN: (
        ppp.read_run,
        {"qid": ["007", "007", "NA"], "docno": ["NA", "01", "null"], "rank": [1, 2, 1], "score": [2.5, 1.5, 3]},
    ),
    QRELS: (ppp.read_truth, {"qid": ["007", "NA"], "docno": ["NA", "01"], "label": [1, 2]}),
    TOPICS: (ppp.read_topics, {"qid": ["007", "NA"], "query": ['"quoted" start, & more', "órgãos; null"]}),
    PROMPTS: (
        ppp.read_table,
        {"qid": ["007", "NA"], "query": ["a, b", "None"], "qvariations": [["c"], []], "label": [1, 0]},
    ),
}
SAVED = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("change", SAVED)
@pytest.mark.parametrize("text", READ, ids=["run", "qrels", "topics", "prompts"])
def test_files_as_people_save_them(text, change, tmp_path):
    reader, expected = READ[text]
    (tmp_path / "a").write_bytes(content := SAVED[change](text).encode())
    (tmp_path / "a.gz").write_bytes(gzip.compress(content))
    assert reader(tmp_path / "a").to_dict("list") == reader(tmp_path / "a.gz").to_dict("list") == expected


@pytest.mark.parametrize(
    ("text", "same_as"),
    [
        ("QID Iter DocNo Rel\n" + QRELS, QRELS),
        ("query-id\tcorpus-id\tscore\n007\tNA\t1\nNA\t01\t2\n", QRELS),
        (QRELS.replace(" ", ";"), QRELS),
        ('"007"\t"""quoted"" start, & more"\n"NA"\t"órgãos; null"\n', TOPICS),
        ("Qid\tQuery\n" + TOPICS, TOPICS),
        ('QID;Query\n007;"""quoted"" start, & more"\nNA;"órgãos; null"\n;\n', TOPICS),
        (
            '<top><num> Number: 007\n<title> "quoted" start, & more\n<desc> x</top>'
            "<top><num>NA</num><title>órgãos; null</title></top>",
            TOPICS,
        ),
        (
            '{"qid": "007", "Query": "a, b", "qvariations": ["c"], "label": true}\n'
            '{"qid": "NA", "query": "None", "qvariations": [], "label": false}',
            PROMPTS,
        ),
    ],
)
def test_other_spellings(text, same_as, tmp_path):
    (tmp_path / "a").write_text(text, encoding="utf-8")
    reader, expected = READ[same_as]
    assert reader(tmp_path / "a").to_dict("list") == expected


@pytest.mark.parametrize(
    ("reader", "content", "message"),
    [
        (ppp.read_run, b"", "is empty"),
        (ppp.read_run, RUN.encode("utf-16"), "not UTF-8"),
        (ppp.read_run, RUN.encode() + b"8 Q0 d 1\n", "query '8' has fewer than 6"),
        (ppp.read_run, RUN.replace("2.5", "2,5").encode(), "'score' of query '007' holds 2,5"),
        (ppp.read_run, RUN.encode() + b"8 Q0 d 1 2 x y\n", "line 4"),
        (ppp.read_table, b"qid,query\n1,a,b\n", "line 2"),
        (ppp.read_table, b"qid,query,Query\n1,a,b\n", "two columns named 'query'"),
        (ppp.read_table, b"qid,qvariations\n1,['a']\n", "not JSON"),
        (ppp.read_table, b'{"qid": 1}\n{"qid"', "Line 2"),
        (ppp.read_topics, b"1 what is it\n", "a qid, a tab and a query"),
        (ppp.read_topics, b"what is it\t1\n", "a qid, a tab and a query"),
        (ppp.read_truth, b"name,text\n1,2\n", "'label' of query 'name'"),
    ],
)
def test_unreadable_files_name_the_cause(reader, content, message, tmp_path):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        reader(tmp_path / "a")


def test_line_limit(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"x" * 3 * MAX_LINE, 1))
    with pytest.raises(ValueError, match="longer than the limit"):
        ppp.read_run(tmp_path / "a.gz")


def test_promptset_and_vap3_files(tmp_path):
    shared = {"reference_prompt_id": "p", "expected_answer": ["x"], "model_answers": ["x"]}
    original, variation = (
        {"prompt_id": i, "prompt": p, "exact_match": e} | shared for i, p, e in (("p", "a", True), ("v", "b", False))
    )
    (tmp_path / "a").write_text(f"{json.dumps(variation)}\n{json.dumps(original)}")
    (tmp_path / "b").write_text(json.dumps({"p": {"main": original, "variation": [variation]}}))
    for frame in (ppp.read_promptset(tmp_path / "a"), ppp.read_vap3(tmp_path / "b")):
        assert frame[["query", "qgroup", "qvariations", "label"]].to_numpy().tolist() == [
            ["a", "p", ["b"], 1],
            ["b", "p", ["a"], 0],
        ]


def test_text_stays_text():
    table = pd.DataFrame({"=name": ["=1+1", "@x", "50% \\input{a}_b", "\x1b[2J"], "n": -1.5})
    assert writers.render(table, "csv").splitlines()[:3] == ["'=name,n", "'=1+1,-1.5", "'@x,-1.5"]
    assert r"50\% \textbackslash{}input\{a\}\_b & -1.500" in writers.render(table, "latex")
    assert "\x1b" not in writers.render(table, "table")
    assert json.loads(writers.render(table, "json"))[0] == {"=name": "=1+1", "n": -1.5}


@pytest.fixture
def files(tmp_path, monkeypatch):
    frame, qrels, labels = tiny.planted(30)
    monkeypatch.chdir(tmp_path)
    frame.assign(q="Q0")[["qid", "q", "docno", "rank", "score", "q"]].to_csv(
        "run.gz", sep=" ", header=False, index=False
    )
    qrels.assign(i=0)[["qid", "i", "docno", "label"]].to_csv("qrels", sep=" ", header=False, index=False)
    tiny.topics_of(frame).merge(labels).to_json("topics.jsonl", orient="records", lines=True)
    frame[["docno", "text"]].to_csv("docs.csv", index=False)
    return frame, qrels


def test_compare_command_equals_the_library(files):
    assert main(["compare", "--run", "run.gz", "--qrels", "qrels", "--measure", "RR@10", "-o", "out.csv"]) == 0
    table, expected = pd.read_csv("out.csv"), ppp.compare({"NQC": ppp.NQC()}, *files, measure="RR@10")
    assert table.name[0] == "NQC" and table["Kendall low"][0] == pytest.approx(expected["Kendall low"][0])


def test_fit_then_predict(files, small, capsys):
    inputs = ["--run", "run.gz", "--topics", "topics.jsonl", "--docs", "docs.csv"]
    spec = "NNQPP(model={model!r}, store_model={store_model!r})".format(**small)
    assert main(["fit", *inputs, "--qrels", "qrels", "-p", spec, "-o", "saved"]) == 0
    assert main(["predict", *inputs, "-p", "saved", "-p", "clarity(depth=3)", "-o", "out.jsonl.gz"]) == 0
    table = ppp.read_table("out.jsonl.gz")
    assert table.saved.tolist() == pytest.approx(ppp.NNQPP(**small).fit(*files).predict(files[0]).tolist(), abs=1e-5)
    assert table["clarity(depth=3)"].tolist() == pytest.approx(
        ppp.Clarity(ppp.MemoryCorpus(files[0]), depth=3).predict(files[0]).tolist()
    )
    assert main(["compare", "--topics", "topics.jsonl", "-p", f"VAP3(model={small['model']!r})", "--folds", "2"]) == 0
    assert "AUROC low" in capsys.readouterr().out


def test_an_ir_datasets_name(files, small, capsys):
    import ir_datasets

    files[0][["docno", "text"]].to_csv("docs.tsv", sep="\t", header=False, index=False)
    tiny.topics_of(files[0])[["qid", "query"]].to_csv("topics.tsv", sep="\t", header=False, index=False)
    ir_datasets.registry.register("planted", ir_datasets.create_dataset("docs.tsv", "topics.tsv", "qrels"))
    spec = f"NNQPP(model={small['model']!r})"
    assert main(["compare", "--run", "run.gz", "--dataset", "planted", "-p", spec, "-p", "QF", "--format", "json"]) == 0
    expected = ppp.compare([ppp.NNQPP(**small), ppp.QF(ppp.MemoryCorpus(files[0]))], *files)
    assert [row["Kendall"] for row in json.loads(capsys.readouterr().out)] == pytest.approx(expected.Kendall.tolist())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--run absent -p NQC", "absent"),
        ("--run run.gz -p Unknown", "not a predictor"),
        ("--run run.gz -p NQC(depth=len('a'))", "plain values"),
        ("--run run.gz -p WIG", "--topics"),
        ("--run run.gz -p Clarity", "--docs"),
        ("--run qrels -p NQC", "not a run"),
    ],
)
def test_errors_are_one_line_and_write_nothing(arguments, message, files, capsys, tmp_path):
    (tmp_path / "out.csv").write_text("earlier")
    assert main(["predict", *arguments.split(), "-o", "out.csv"]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line and (tmp_path / "out.csv").read_text() == "earlier"
