"""The benchmark data sets, read from the folder that docs/results.md describes. None of them ships with the project."""

import functools
import gzip
import json
import re
import tempfile
import zipfile
from pathlib import Path

import pandas as pd
import pyterrier as pt

CACHE = Path.home() / ".cache" / "pyterrier_ppp" / "benchmarks"
PARTS = ("docs", "topics", "qrels")


def jsonl(path):
    return pd.read_json(path, lines=True, dtype={"qid": str, "docno": str, "qgroup": str})


def trec_dl(root, year):
    """Pyserini's BM25 top 100, with text, and the qrels."""
    folder = Path(root, f"trec-dl-{year}")
    return jsonl(folder / "results.jsonl.gz"), pt.io.read_qrels(str(folder / "qrels.txt"))


def msmarco_dev(root):
    """BM25's first passage, without a score, and that run's RR@10."""
    folder = Path(root, "msmarco-dev")
    return jsonl(folder / "results.jsonl.gz"), jsonl(folder / "labels.jsonl.gz")


def prompts(root, name):
    return jsonl(Path(root, "prompts", f"{name}.jsonl.gz"))


def rag(root, name):
    """Questions with their passages in ``qcontext``, and whether the answer from them was right in ``label``."""
    return jsonl(Path(root, "rag", f"{name}.jsonl.gz")).rename(columns={"passages": "qcontext"})


@functools.cache
def nfcorpus(root):
    """Documents (title and text together), and topics and qrels by split."""
    with zipfile.ZipFile(Path(root, "nfcorpus", "source.zip")) as source:
        docs = pd.read_json(source.open("nfcorpus/corpus.jsonl"), lines=True)
        queries = pd.read_json(source.open("nfcorpus/queries.jsonl"), lines=True)
        qrels = {
            split: pd.read_csv(
                source.open(f"nfcorpus/qrels/{split}.tsv"), sep="\t", header=0, names=["qid", "docno", "label"]
            )
            for split in ("train", "dev", "test")
        }
    topics = pd.DataFrame({"qid": queries["_id"], "query": queries["text"]})
    docs = pd.DataFrame({"docno": docs["_id"], "text": docs["title"] + " " + docs["text"]})
    return docs, {split: (topics[topics.qid.isin(q.qid)], q) for split, q in qrels.items()}


def _squad_articles(root):
    with zipfile.ZipFile(Path(root, "squad", "dev-v1.1.json.zip")) as source:
        return json.load(source.open("dev-v1.1.json"))["data"]


def squad_answers(root):
    questions = (q for article in _squad_articles(root) for p in article["paragraphs"] for q in p["qas"])
    return pd.DataFrame(
        [(q["id"], [a["text"] for a in q["answers"]]) for q in questions], columns=["qid", "gold_answer"]
    )


@functools.cache
def squad(root):
    """Paragraphs, questions (``qgroup`` is the article) and qrels."""
    articles = _squad_articles(root)
    paragraphs = [(f"{a['title']}-{i}", a["title"], p) for a in articles for i, p in enumerate(a["paragraphs"])]
    docs = pd.DataFrame([(docno, p["context"]) for docno, _, p in paragraphs], columns=["docno", "text"])
    rows = [(q["id"], q["question"], title, docno, 1) for docno, title, p in paragraphs for q in p["qas"]]
    table = pd.DataFrame(rows, columns=["qid", "query", "qgroup", "docno", "label"])
    return docs, table[["qid", "query", "qgroup"]], table[["qid", "docno", "label"]]


def vaswani(root):
    folder = Path(root, "vaswani")
    found = re.findall(
        r"<DOCNO>(.*?)</DOCNO>(.*?)</DOC>", gzip.decompress((folder / "doc-text.trec.gz").read_bytes()).decode(), re.S
    )
    topics = re.findall(r"<num>(.*?)</num><title>\s*(.*?)\s*</title>", (folder / "query-text.trec").read_text(), re.S)
    return pd.DataFrame(found, columns=["docno", "text"]), pd.DataFrame(topics, columns=["qid", "query"])


def cranfield(root):
    """Documents (title and text), topics keyed by their ``.I`` id, the stop list and qpptk's outputs."""
    folder = Path(root, "cranfield")

    def records(name, fields):
        for record in re.split(r"^\.I ", (folder / name).read_text(), flags=re.M)[1:]:
            key, *parts = re.split(r"^\.([TABW])\s*$", record, flags=re.M)
            yield (
                str(int(key)),
                " ".join(text for field, text in zip(parts[::2], parts[1::2], strict=True) if field in fields),
            )

    return (
        pd.DataFrame(records("cran.all.1400", "TW"), columns=["docno", "text"]),
        pd.DataFrame(records("cran.qry", "W"), columns=["qid", "query"]),
        (folder / "stopwords.txt").read_text().split(),
        jsonl(folder / "qpptk-outputs.jsonl").set_index("qid"),
    )


def bm25_results(name, docs, topics, depth=100):
    """PISA's BM25 with document text. The run is kept, so that every benchmark sees the same one."""
    path = CACHE / f"{name}-{depth}.csv.gz"
    if not path.exists():
        from pyterrier_pisa import PisaIndex

        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            index = PisaIndex(f"{folder}/index", text_field="text")
            index.index(docs.to_dict("records"))
            index.bm25(num_results=depth)(topics)[["qid", "docno", "score", "rank"]].to_csv(path, index=False)
    run = pd.read_csv(path, dtype={"qid": str, "docno": str})
    return topics.merge(run, on="qid").merge(docs.astype({"text": object}), on="docno", how="left")


def dense_results(docs, topics, depth=100):
    """The documents with the highest cosine in all-MiniLM-L6-v2."""
    from sentence_transformers import SentenceTransformer

    from pyterrier_ppp.neural.hub import SENTENCE_ENCODER

    model = SentenceTransformer(SENTENCE_ENCODER)
    best = model.similarity(*(model.encode(list(texts)) for texts in (topics["query"], docs.text))).topk(depth)
    found = docs.iloc[best.indices.flatten().numpy()].assign(score=best.values.flatten().double().numpy())
    return topics.merge(found.assign(qid=topics.qid.repeat(depth).to_numpy()), on="qid")


def nfcorpus_results(root, split):
    docs, splits = nfcorpus(root)
    topics, qrels = splits[split]
    return bm25_results(f"nfcorpus-{split}", docs, topics), qrels


def squad_results(root):
    docs, topics, qrels = squad(root)
    return bm25_results("squad", docs, topics), qrels


def cranfield_qrels(root):
    """The qrels number the topics by position, and grade from 1 (a complete answer) to 4, with -1 for none."""
    qrels = pd.read_csv(Path(root, "cranfield", "cranqrel"), sep=r"\s+", names=["qid", "docno", "label"], dtype=str)
    qrels["qid"] = cranfield(root)[1].qid.to_numpy()[qrels.qid.astype(int) - 1]
    return qrels.assign(label=qrels.label.map({"1": 4, "2": 3, "3": 2, "4": 1, "-1": 0}))


def cranfield_results(root, dense=False):
    docs, topics, *_ = cranfield(root)
    return dense_results(docs, topics) if dense else bm25_results("cranfield", docs, topics), cranfield_qrels(root)


def vaswani_results(root):
    docs, topics, qrels = collection(root, "vaswani")
    return bm25_results("vaswani", docs, topics), qrels


@functools.cache
def collection(root, name):
    """The documents, topics and qrels of a collection whose documents are all in the data folder."""
    if name == "squad":
        return squad(root)
    if name == "nfcorpus":
        return nfcorpus(root)[0], *nfcorpus(root)[1]["test"]
    if name == "cranfield":
        return *cranfield(root)[:2], cranfield_qrels(root)
    if name == "vaswani":
        return *vaswani(root), pt.io.read_qrels(str(Path(root, "vaswani", "qrels")))
    docs, topics, qrels = (jsonl(Path(root, "collections", name, f"{part}.jsonl.gz")) for part in PARTS)
    return docs, topics[["qid", "query"]], qrels
