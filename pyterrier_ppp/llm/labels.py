"""Labels for VAP3: whether each answer is right."""

import numpy as np
import pandas as pd
import pyterrier as pt

from ..core.frames import id_strings, object_array, text_list
from ..core.queries import Queries
from .answers import Answer, replies_in
from .asking import report
from .matching import MATCHES, Match
from .protocol import LLM


def _gold_answers(queries: Queries) -> list[list[str]]:
    if "gold_answer" not in queries.frame:
        raise ValueError("Labelling needs the column 'gold_answer': one answer or a list of them for each query.")
    cells = ([gold for gold in text_list(cell) if pd.notna(gold)] for cell in queries.first("gold_answer"))
    lists = [[gold for gold in id_strings(golds) if gold.strip()] for golds in cells]
    for qid, answers in zip(queries.keys, lists, strict=True):
        if not answers:
            raise ValueError(f"Query {qid!r} has no 'gold_answer'. Give it one, or drop it.")
    return lists


def matcher(match: str | Match) -> Match:
    if isinstance(match, str) and match not in MATCHES:
        raise ValueError(f"match= must be a function or one of {list(MATCHES)}, not {match!r}.")
    return MATCHES[match] if isinstance(match, str) else match


def label_answers(frame: pd.DataFrame, match: str | Match = "overlap") -> pd.DataFrame:
    """Label each answer against its gold answers.

    An empty or refused answer is wrong. One that failed, or was cut off before it held a gold answer, says nothing of
    what the LLM knows: its query gets no label, and a warning counts and names those queries.

    Args:
        frame: Has ``qanswer``, ``gold_answer`` (one answer or a list of them) and perhaps ``qanswer_state``.
        match: "overlap", "contains", "exact" or "f1", or a function from an answer and one gold answer to a truth value
            or a number in [0, 1].

    Returns:
        The columns qid and label. The label is the match with the best of the gold answers.

    Example:
        >>> answers = {"qid": [1, 2], "qanswer": ["It has seven.", "Not guilty"], "gold_answer": [7, "guilty"]}
        >>> ppp.label_answers(pd.DataFrame(answers)).label.tolist()
        [1.0, 0.0]
    """
    queries, matches = Queries(frame), matcher(match)
    if "qanswer" not in frame:
        raise ValueError("Labelling needs the column 'qanswer'. Put ppp.Answer(llm) in front.")
    replies = replies_in(queries)
    both = zip(replies, _gold_answers(queries), strict=True)
    labels = [max(float(matches(reply.text, gold)) for gold in golds) for reply, golds in both]
    usable = [
        reply.state in ("whole", "refused") or bool(reply.text and label == 1)
        for reply, label in zip(replies, labels, strict=True)
    ]
    report(queries.keys, replies, "have no label", usable)
    return pd.DataFrame({"qid": queries.qids, "label": labels}).loc[usable].reset_index(drop=True)


def _with_documents(phrasings: pd.DataFrame, source: np.ndarray, results: Queries) -> pd.DataFrame:
    """Each phrasing with the results of the question that it came from."""
    documents = results.frame.drop(columns=phrasings.columns, errors="ignore").assign(qsource=results.codes)
    return phrasings.assign(qsource=source).merge(documents, on="qsource").drop(columns="qsource")


def training_set(
    questions: pd.DataFrame, llm: LLM | pt.Transformer, *, match: str | Match = "overlap", template: str | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Answer and label each question and each of its variations (equation 3 of the VAP3 paper).

    Args:
        questions: Has qid, query, ``gold_answer`` and perhaps ``qvariations``. If they are results, each
            phrasing is answered from its question's passages.
        llm: The model whose success is to be predicted, or a whole pipeline that gives ``qanswer``, such as
            ``bm25 >> ppp.Answer(llm)``. A question for which it retrieves nothing counts as answered wrongly.
        match: As for ``label_answers``.
        template: As for ``Answer``.

    Returns:
        The prompts and their labels, ready for ``fit``. A question's phrasings share a ``qgroup``.
    """
    answer, matches = Answer(llm, template), matcher(match)
    queries = answer._queries(questions)
    gold = _gold_answers(queries)  # checked before anything is paid for
    prompts = queries.phrasings()
    source = prompts.pop("qsource").to_numpy()
    asked = prompts
    if "docno" in questions:
        prompts["qcontext"] = object_array(answer._contexts(queries))[source]
        asked = _with_documents(prompts.drop(columns="qcontext"), source, queries) if answer._is_pipeline else prompts
    answered = Queries(answer(asked)).topics()
    prompts = prompts.assign(gold_answer=object_array(gold)[source], **answered.filter(regex="^q(answer|prompt)"))
    return prompts, label_answers(prompts, matches)
