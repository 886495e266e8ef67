"""Runs, qrels, topics, documents and tables, in the forms in which the field publishes them."""

import pandas as pd
from ir_measures import Measure

from ..core.frames import id_strings
from ..core.targets import checked_truth
from . import trec
from .columns import DOCUMENTS, RESULTS, TOPICS, our_names, require, typed
from .tables import read_named, tidy
from .text import FilePath, first_lines, naming


def read_table(path: FilePath) -> pd.DataFrame:
    """Read any table that has a qid: CSV or TSV with a header, JSON Lines, a JSON array or Parquet.

    Args:
        path: The file. Text is UTF-8, and may be compressed. In CSV, a list is written as JSON.

    Returns:
        Its rows, with ids as text.
    """
    with naming(path):
        if isinstance(found := read_named(path, "qid", RESULTS), str):
            raise ValueError(
                f"It is not JSON, and its first line is not a header with 'qid': {first_lines(found, 1)[0]!r:.80}."
            )
        return typed(tidy(found, RESULTS))


def read_run(path: FilePath) -> pd.DataFrame:
    """Read results: a TREC run, an MS MARCO run, ranx's JSON, or any table that ``read_table`` reads.

    Args:
        path: The file.

    Returns:
        The columns qid and docno, with score, rank or both, and any others that a table has.
    """
    with naming(path):
        found = read_named(path, "qid", RESULTS)
        return trec.parse_run(found) if isinstance(found, str) else typed(tidy(found, RESULTS))


def read_truth(path: FilePath, measure: Measure | str | None = None) -> pd.DataFrame:
    """Read qrels (TREC's, BEIR's or ranx's), one label a query, or the per-query output of trec_eval or ir_measures.

    Args:
        path: The file.
        measure: The measure to take from such output. It is needed only if there are several.

    Returns:
        The columns qid and label, and for qrels also docno.
    """
    with naming(path):
        found = read_named(path, "qid", RESULTS)
        table = trec.parse_headless(found, trec.QRELS, "qrels (qid 0 docno label)") if isinstance(found, str) else found
        table = tidy(table, RESULTS)
        if "docno" in table and not {"label", "rank"} & set(table.columns):  # BEIR and ranx call the grade a score
            table = table.rename(columns={"score": "label"})
        values = trec.per_query_values(table, measure)
        return checked_truth(typed(table if values is None else values))


def _with_one_query_column(table: pd.DataFrame) -> pd.DataFrame:
    """Without a column ``query``, it may be ``text`` or ``title``, but nothing says which if both have words."""
    names = our_names(table.columns, {})
    if "query" not in names and {"text", "title"} <= set(names):
        title = table.columns[names.index("title")]
        if table[title].fillna("").astype(str).str.strip().any():
            raise ValueError("Either its 'title' or its 'text' could be the query. Name one of them 'query'.")
        return table.drop(columns=title)
    return table


def read_topics(path: FilePath) -> pd.DataFrame:
    """Read queries: TREC's topics in SGML or XML, lines of a qid and a query, BEIR's queries, or any table.

    Args:
        path: The file.

    Returns:
        The columns qid and query, and any others that a table has.
    """
    with naming(path):
        if isinstance(found := read_named(path, "qid", TOPICS), str):
            tagged = found.lstrip().startswith("<")
            found = trec.parse_tagged_topics(found) if tagged else trec.parse_lines(found, "qid", "query")
        table = tidy(_with_one_query_column(found), TOPICS)
        require(table, "qid", "query")
        return typed(table)


def read_documents(path: FilePath) -> pd.DataFrame:
    """Read documents: BEIR's corpus, Pyserini's JSON Lines, MS MARCO's collection, or any table with an id and text.

    Args:
        path: The file.

    Returns:
        The columns docno and text, and title and any others that the file has.
    """
    with naming(path):
        found = read_named(path, "docno", DOCUMENTS)
        table = tidy(trec.parse_lines(found, "docno", "text") if isinstance(found, str) else found, DOCUMENTS)
        require(table, "docno", "text")
        table["docno"] = [docno.strip() for docno in id_strings(table["docno"])]
        table = table.drop_duplicates(["docno", "text"]) if table["docno"].duplicated().any() else table
        if (repeated := table["docno"].duplicated()).any():
            raise ValueError(f"The 'docno' {table['docno'][repeated].iloc[0]!r} has two different texts.")
        return table
