"""Gold answers as the truth, with a measure of answers such as pyterrier_rag's F1 or EM."""

import sys
from typing import Any

import pandas as pd
from ir_measures import Measure

from .frames import Grouped, id_strings, text_list

#: pyterrier_rag's measures that can be given by name. Each takes one gold answer a row.
NAMED = ("F1", "EM")


def reads_answers(measure: Measure) -> bool:
    return "qanswer" in getattr(measure, "RUN_INPUTS", ())


def is_named(measure: Measure) -> bool:
    """Whether it is pyterrier_rag's own F1 or EM, and not a user's measure of the same name."""
    return str(measure) in NAMED and measure is getattr(sys.modules.get("pyterrier_rag.measures"), str(measure), None)


def has_gold_answers(truth: Any) -> bool:
    return isinstance(truth, pd.DataFrame) and "gold_answer" in truth


def answer_labels(queries: Grouped, gold: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    """The measure for each query with a gold answer: qid and label.

    A query that is not in the frame has 0, like one that retrieved nothing. One whose reply failed has no label.
    """
    if "qanswer" not in queries.frame:
        raise ValueError(
            f"{measure} is computed from the column 'qanswer', which the frame lacks. Pass the output of the whole "
            "pipeline, or labels from ppp.training_set."
        )
    gold = pd.DataFrame(
        {
            "query_id": id_strings(gold["qid" if "qid" in gold else "query_id"]),
            "gold_answer": gold["gold_answer"].to_numpy(),
        }
    )
    if measure.NAME in NAMED:
        gold = gold.assign(gold_answer=gold["gold_answer"].map(text_list)).explode("gold_answer").dropna()
        gold["gold_answer"] = id_strings(gold["gold_answer"])
    answers = pd.Series(queries.first("qanswer"), queries.keys, dtype=object)
    answers = answers[answers.index.isin(gold["query_id"])]
    failed = answers.isna() | answers.astype(str).str.startswith("ERROR::")
    run = pd.DataFrame({"query_id": answers.index[~failed], "qanswer": id_strings(answers[~failed])})
    found = {metric.query_id: metric.value for metric in measure.iter_calc(gold, run)} if len(run) else {}
    qids = pd.Index(gold["query_id"].unique()).difference(answers.index[failed], sort=False)
    return pd.DataFrame({"qid": qids, "label": [float(found.get(qid, 0)) for qid in qids]})
