"""Runs, qrels, topics, documents and tables."""

import re

import pandas as pd

from ..core.frames import id_strings
from ..core.targets import checked_truth
from .parsing import FilePath, naming, parse_delimited, parse_headless, parse_table, read_text, typed


def _read(path: FilePath, layouts: dict[int, list[str]], what: str) -> pd.DataFrame:
    with naming(path):
        table = parse_table(text := read_text(path))
        return typed(parse_headless(text, layouts, what) if table is None else table)


def read_table(path: FilePath) -> pd.DataFrame:
    """CSV, TSV or JSON Lines with a column ``qid``, gzipped or not. In CSV, a list is written as JSON."""
    return _read(path, {}, "JSON Lines")


def read_run(path: FilePath) -> pd.DataFrame:
    """A TREC run, an MS MARCO run (qid, docno, rank) or a table."""
    layouts = {6: ["qid", "_iteration", "docno", "rank", "score", "_name"], 3: ["qid", "docno", "rank"]}
    run = _read(path, layouts, "a run (qid Q0 docno rank score name)")
    if "score" not in run and "rank" in run and run["rank"].dtype != int:
        raise ValueError(
            f"{path}: its ranks are not whole numbers. If they are scores, add the header: qid docno score."
        )
    return run


def read_truth(path: FilePath) -> pd.DataFrame:
    """TREC or BEIR qrels, or one label a query."""
    layouts = {4: ["qid", "_iteration", "docno", "label"], 3: ["qid", "docno", "label"], 2: ["qid", "label"]}
    table = _read(path, layouts, "qrels (qid 0 docno label)")
    with naming(path):
        return checked_truth(
            table.rename(columns={"score": "label"}) if set(table) == {"qid", "docno", "score"} else table
        )


def read_topics(path: FilePath) -> pd.DataFrame:
    """TREC topics, lines of qid, tab and query, or a table."""
    with naming(path):
        text = read_text(path)
        if text.startswith("<"):
            table = _trec_topics(text)
        elif (found := parse_table(text)) is not None:
            table = found
        else:
            table = parse_delimited(text, "\t")
            if table.shape[1] != 2 or (table[1] == "").any() or table[0].str.strip().str.contains(" ").any():
                raise ValueError("Not every line is a qid, a tab and a query. Mend that, or add a header: qid, query.")
            table.columns = pd.Index(["qid", "query"])
        if "query" not in table:
            raise ValueError(f"It has no column 'query', only {list(table.columns)[:8]}.")
        return typed(table)


def read_documents(path: FilePath) -> pd.DataFrame:
    """A table with ``docno`` and ``text``."""
    with naming(path):
        table = parse_table(read_text(path), "docno")
        if table is None or not {"docno", "text"} <= set(table):
            raise ValueError("It must be JSON Lines or a table with the columns 'docno' and 'text'.")
        table = pd.DataFrame(
            {"docno": [d.strip() for d in id_strings(table["docno"])], "text": table["text"]}
        ).drop_duplicates()
        if (repeated := table["docno"].duplicated()).any():
            raise ValueError(f"The 'docno' {table['docno'][repeated].iloc[0]!r} has two different texts.")
        return table


def _trec_topics(text: str) -> pd.DataFrame:
    """PyTerrier's reader drops a leading zero from each number, so that the qids would no longer match."""
    fields = r"<num>\s*(?:Number:)?([^<]*)(?:(?!<num>).)*?<title>\s*(?:Topic:)?(.*?)(?=</?(?:title|desc|narr|top)>|\Z)"
    rows = [(qid, " ".join(query.split())) for qid, query in re.findall(fields, text, re.DOTALL | re.IGNORECASE)]
    if not rows or len(rows) != text.lower().count("<num>"):
        raise ValueError("Each TREC topic needs a <num> and a <title>.")
    return pd.DataFrame(rows, columns=["qid", "query"])
