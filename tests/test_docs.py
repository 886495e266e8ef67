"""The demo, the examples, and every Python block of the README and the docs, with the real default models."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import pandas as pd
import pyterrier as pt
import pytest
import tiny
from ir_measures import nDCG

import pyterrier_ppp as ppp
from pyterrier_ppp import demo
from pyterrier_ppp.cli import main

ROOT = Path(__file__).parents[1]
WALKS = ("researcher", "engineer")
PAGES = [page for page in sorted(ROOT.glob("docs/*.md")) if "```python" in page.read_text() and page.stem not in WALKS]
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, terrier_index):
    documents, everything, qrels = demo.sample()
    prompts, bm25 = everything[:24].drop(columns="qgroup"), terrier_index.bm25() % 12 >> terrier_index.text_loader()
    train_topics, topics = everything[["qid", "query"]][:24], everything[["qid", "query"]][24:48]
    names = {
        "pt": pt,
        "ppp": ppp,
        "pd": pd,
        "nDCG": nDCG,
        "index": terrier_index,
        "bm25": bm25,
        "documents": documents,
        "train_topics": train_topics,
        "train_qrels": qrels[:24],
        "topics": topics,
        "qrels": qrels[24:48],
        "results": bm25(topics),
        "reranker": pt.apply.doc_score(lambda row: -len(row["text"])),
        "prompts": prompts,
        "new_prompts": everything[24:28],
        "labels": prompts[["qid"]].assign(label=[1, 0] * 12),
        "element_questions": everything[2:120:6][["qid", "query"]].assign(
            gold_answer=[str(n) if n % 2 else "none" for n in range(1, 21)]
        ),
        "questions": pd.DataFrame(
            {
                "qid": range(4),
                "query": ["What colour is the sky?", "Is ice cold, yes or no?", "What is 83 times 59?", "Who was Ea?"],
                "gold_answer": ["blue", "yes", "4897", "a Babylonian god"],
            }
        ),
    }
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(compile(block, page.name, "exec"), names)


def test_the_readmes_example_runs_as_pasted(capsys):
    [block] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(block, {})
    assert re.search(r"who wrote Emma.*easy\n.*who painted.*hard", capsys.readouterr().out)


def test_the_walk_throughs_show_what_they_print(real_data, tmp_path):
    subprocess.run([sys.executable, ROOT / "docs" / "walkthroughs.py", real_data, tmp_path], check=True)
    for name in WALKS:
        shown, printed = (
            [
                float(n)
                for block in re.findall(r"```text(.*?)```", (folder / f"{name}.md").read_text(), re.DOTALL)[:1]
                for n in re.findall(r"\d\.\d+", block)
            ]
            for folder in (ROOT / "docs", tmp_path)
        )
        assert len(shown) > 8 and printed[:8] == pytest.approx(
            shown[:8], abs=0.05
        )  # another processor rounds otherwise


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert target == "api.md" or (page.parent / target).exists(), f"{page.name}: {target}"


def test_demo(capsys):
    assert main(["demo"]) == 0
    output = capsys.readouterr().out
    for row in ("NNQPP, fitted", "VAP3"):
        assert float(re.search(rf"{row} +([\d.]+)", output)[1]) > 0.7


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("prompts", ["prompts.jsonl"], "AUROC"),
        ("selective_answering", ["prompts.jsonl"], "coverage"),
        ("likely_failures", ["results.jsonl", "qrels"], "among the ten worst"),
        ("selective_reranking", ["results.jsonl", "qrels"] * 2, "documents a query"),
        ("abstaining_rag", ["documents.jsonl", "questions.jsonl"], "Deciding after"),
        ("raw_questions", [], "Greece"),
    ],
)
def test_example(name, arguments, expected, monkeypatch, capsys):
    results, qrels, labels = tiny.planted(40, depth=24 if name == "selective_reranking" else 6)
    results.to_json("results.jsonl", orient="records", lines=True)
    qrels.assign(i=0)[["qid", "i", "docno", "label"]].to_csv("qrels", sep=" ", header=False, index=False)
    tiny.topics_of(results).merge(labels).to_json("prompts.jsonl", orient="records", lines=True)
    documents, questions, _ = demo.sample()
    documents.to_json("documents.jsonl", orient="records", lines=True)
    questions[:24][["qid", "query"]].assign(gold_answer=[["1", "2", "H", "He", "hydrogen", "helium"]] * 24).to_json(
        "questions.jsonl", orient="records", lines=True
    )
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert expected in capsys.readouterr().out


def test_nfcorpus_example(real_data, tmp_path):
    pytest.importorskip("pyterrier_pisa")
    shutil.copytree(real_data / "nfcorpus", tmp_path / "beir" / "nfcorpus", copy_function=shutil.copyfile)
    (tmp_path / "beir" / "nfcorpus").chmod(0o755)
    command = [sys.executable, ROOT / "examples" / "nfcorpus.py", "--queries", "15"]
    output = subprocess.check_output(command, text=True, env=os.environ | {"IR_DATASETS_HOME": str(tmp_path)})
    assert "Kendall(nDCG@10)" in output
