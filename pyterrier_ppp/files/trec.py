"""The formats of TREC and MS MARCO, which have no header. Their columns are known by their number and contents."""

import html
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from ir_measures import Measure

from ..core.frames import Grouped
from ..core.ranking import positions
from ..core.targets import as_measure
from .columns import typed
from .tables import WHITESPACE, parse_delimited
from .text import first_lines

#: The columns of each layout, by their number. A name that starts with an underscore is dropped.
Layouts = dict[int, list[str]]
_RUN = ["qid", "_iteration", "docno", "rank", "score"]
RUNS: Layouts = {3: ["qid", "docno", "score"], 4: ["qid", "docno", "rank", "score"], 5: _RUN, 6: [*_RUN, "_name"]}
QRELS: Layouts = {2: ["qid", "label"], 3: ["qid", "docno", "label"], 4: ["qid", "_iteration", "docno", "label"]}
#: What stands in the second column of TREC's runs and qrels.
_ITERATIONS = ("Q0", "0")
#: The rows that are looked at to tell trec_eval's output from qrels.
_SAMPLE = 200
_TOPIC = re.compile(r"<(top|topic)(\s[^>]*)?>(.*?)(?=</\1>|<\1[\s>]|\Z)", re.DOTALL | re.IGNORECASE)
#: The fields that hold the query, in order of preference.
_QUERY_TAGS = ("query", "title", "en-title", "question")


def _without_comments(text: str) -> str:
    return re.sub(r"(?m)^[ \t]*#.*\n?|[ \t]+# .*", "", text).lstrip() if "#" in text else text.lstrip()


def parse_headless(text: str, layouts: Layouts, what: str) -> pd.DataFrame:
    text = _without_comments(text)
    line = first_lines(text, 1)[0].strip()
    if 6 in layouts and re.match(r"\S+\s+(?:Q0|0)\s", line) and len(line.split()) > 6:  # the run's name has spaces
        layouts = {len(line.split()): [*_RUN, *(f"_name {i}" for i in range(len(line.split()) - len(_RUN)))]}
    separator = next((s for s in (WHITESPACE, ";", ",") if len(re.split(s, line)) in layouts), None)
    if separator is None:
        raise ValueError(f"It is not {what}, and its first line is not a header with 'qid': {line!r:.80}.")
    names = layouts[len(re.split(separator, line))]
    table = parse_delimited(text, separator, names=names)
    if (short := table[names[min(len(names), 6) - 1]] == "").any():
        raise ValueError(f"A line of query {table['qid'][short].iloc[0]!r} has fewer than {len(names)} fields.")
    return table.drop(columns=[name for name in names if name.startswith("_")])


def _ranks_or_scores(run: pd.DataFrame) -> pd.DataFrame:
    """A third and last column is MS MARCO's rank if it counts from 0 or 1, and a score if it falls in each list."""
    values, groups = run["score"].to_numpy(), Grouped(run)
    order = np.argsort(groups.codes, kind="stable")
    steps = np.diff(values[order])[np.diff(groups.codes[order]) == 0]
    falls, rises = (steps <= 0).all() and len(steps) > 0, (steps > 0).all()
    offsets = values[np.lexsort((values, groups.codes))] - positions(groups.sizes)
    counts = (offsets == 0).all() or (offsets == 1).all()
    whole = (values % 1 == 0).all()
    if whole and not falls and (counts or (rises and values.min() in (0, 1))):
        return run.rename(columns={"score": "rank"}).astype({"rank": int})
    if (falls and not counts) or not (whole or (rises and len(steps))):
        return run
    raise ValueError(
        "Its third column could hold ranks or scores. Add a header that says which: qid docno rank, or qid docno score."
    )


def parse_run(text: str) -> pd.DataFrame:
    what = "a run (qid Q0 docno rank score name)"
    run = parse_headless(text, RUNS, what)
    if run["docno"].isin(_ITERATIONS).all():
        raise ValueError(f"It is not {what}: its lines have no score. It may be qrels.")
    run = typed(run)
    return run if "rank" in run else _ranks_or_scores(run)


def _measures_among(names: Iterable[str]) -> dict[str, Measure]:
    found = {}
    for name in names:
        try:
            found[name] = as_measure(name)
        except ValueError:
            continue
    return found


def _chosen_measure(table: pd.DataFrame, measure: Measure | str | None) -> pd.DataFrame:
    """One label a query, from the columns qid, measure and label. The rows for "all" are left out."""
    table = table[table["qid"] != "all"]
    names = list(table["measure"].unique())
    if not names:
        raise ValueError("It has only the means over all queries. Run trec_eval or ir_measures with -q.")
    wanted = names if measure is None else [n for n, m in _measures_among(names).items() if m == as_measure(measure)]
    if len(wanted) != 1:
        raise ValueError(f"It has the measures {', '.join(names[:40])}. Name one of them with measure= or --measure.")
    return table.loc[table["measure"] == wanted[0], ["qid", "label"]].reset_index(drop=True)


def per_query_values(table: pd.DataFrame, measure: Measure | str | None) -> pd.DataFrame | None:
    """The labels in the output of trec_eval (measure, qid, value) or ir_measures (qid, measure, value), or None."""
    if {"qid", "measure", "value"} <= set(table.columns):
        return _chosen_measure(table.rename(columns={"value": "label"}), measure)
    for column, other in (("qid", "docno"), ("docno", "qid")):
        if list(table.columns) == QRELS[3]:
            first = table[:_SAMPLE]
            names = first[column][(first[other] != "all") | (first[other] == "all").all()].unique()
            if 2 * len(_measures_among(names)) > len(names):
                return _chosen_measure(table.rename(columns={column: "measure", other: "qid"}), measure)
    return None


def _tag(name: str, topic: str) -> str | None:
    """The text of a field. In TREC's older topics, a field ends only where the next tag begins."""
    found = re.search(
        rf"<{name}(?:\s[^>]*)?>(.*?)(?=</?[a-z][\w-]*(?:\s[^<>]*)?>|\Z)", topic, re.DOTALL | re.IGNORECASE
    )
    return found and found[1]


def _unescaped(text: str) -> str:
    # html.unescape alone would also take the "&not" of "R&notes" for an entity.
    return re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)


def parse_tagged_topics(text: str) -> pd.DataFrame:
    """TREC's topics in SGML or XML. PyTerrier's readers need Java for the first, and drop a number's leading zeros."""
    rows = []
    for _, attributes, topic in _TOPIC.findall(re.sub(r"<!\[CDATA\[(.*?)\]\]>", r"\1", text, flags=re.DOTALL)):
        attribute = re.search(r"""\b(?:number|id)\s*=\s*["']?([^"'\s>]+)""", attributes)
        qid = (
            attribute[1]
            if attribute
            else re.sub(r"(?i)^\s*Number:", "", _tag("num", topic) or _tag("number", topic) or "")
        )
        query = next(filter(None, (_tag(name, topic) for name in _QUERY_TAGS)), "")
        rows.append((qid.strip(), " ".join(_unescaped(re.sub(r"^\s*Topic:", "", query)).split())))
    if not rows or not all(qid and query for qid, query in rows):
        raise ValueError("Each TREC topic needs a <num> or a number=, and a <title> or a <query>.")
    return pd.DataFrame(rows, columns=["qid", "query"])


def parse_lines(text: str, key: str, value: str) -> pd.DataFrame:
    """Lines of an id, a tab and a text, as in MS MARCO. The Million Query track puts a colon after the number."""
    problem = f"Not every line is a {key}, a tab and a {value}. Mend that, or add a header: {key}, {value}."
    text = re.sub(r"(?m)^# [^\t\n]*\n", "", text)
    if "\t" not in text.strip():
        lines = [re.fullmatch(r"(\d+):(?:[1-4]:)?(.+)", line.strip()) for line in text.split("\n") if line.strip()]
        if not all(lines):
            raise ValueError(problem)
        return pd.DataFrame([(line[1], line[2].strip()) for line in lines if line], columns=[key, value])
    table = parse_delimited(text, "\t")
    if key == "docno" and table.shape[1] == 4 and table[1].str.startswith("http").all():  # MS MARCO's documents
        return table.set_axis([key, "url", "title", value], axis=1)
    if table.shape[1] != 2 or (key == "qid" and (table[1] == "").any()) or table[0].str.strip().str.contains(" ").any():
        raise ValueError(problem)
    return table.set_axis([key, value], axis=1)
