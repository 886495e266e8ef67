"""From qrels or labels to one true value a query."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

import ir_measures
import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import Measure
from scipy.special import expit

from . import gold
from .extras import require
from .frames import Grouped, id_strings
from .queries import Queries
from .ranking import positions
from .splits import groups

#: Qrels (qid, docno, label), or one label a query: a frame (qid, label) or a Series by qid. With a measure of
#: answers, it is gold answers (qid, gold_answer).
Truth: TypeAlias = pd.DataFrame | pd.Series
DEFAULT_MEASURE = ir_measures.nDCG @ 10
MIN_TRAINING_GROUPS = 3
#: The sets of qrels that stand for a teacher's soft judgments, and the logarithm of a probability near 1.
_QRELS_DRAWN, _NEARLY_CERTAIN = 10, -0.1
#: TREC's topic files write 051 and MB001 where its qrels write 51 and 1, and a column of floats is saved as 51.0.
_TOPIC_NUMBER = re.compile(r"(?:MB)?0*(\d+)(?:\.0)?")


def as_measure(measure: Measure | str) -> Measure:
    """A measure from its name in ir_measures (nDCG@10) in trec_eval (ndcg_cut_10) or in pyterrier_rag (F1, EM)."""
    if not isinstance(measure, str):
        return measure
    if measure in gold.NAMED:
        return getattr(require("pyterrier_rag.measures", "rag"), measure)
    try:
        (found := ir_measures.parse_measure(measure)).validate_params()
        return found
    except (AssertionError, NameError, ValueError):
        pass
    try:
        [found] = ir_measures.parse_trec_measure(measure)
    except ValueError:
        raise ValueError(f"{measure!r} is not the name of one measure, such as nDCG@10, map or P_10.") from None
    return found


def respellings(qids: Iterable[str], wanted: Iterable[str]) -> dict[str, str]:
    """For each qid that is the same topic number as one of ``wanted``, but spelt another way: that other spelling."""

    def by_number(unmatched: set[str]) -> dict[str, str]:
        numbers = {qid: found[1] for qid in unmatched if (found := _TOPIC_NUMBER.fullmatch(qid))}
        counts = Counter(numbers.values())
        return {number: qid for qid, number in numbers.items() if counts[number] == 1}

    ours, theirs = set(qids), set(wanted)
    if ours >= theirs:
        return {}
    targets = by_number(theirs - ours)
    return {qid: targets[number] for number, qid in by_number(ours - theirs).items() if number in targets}


def _series_as_frame(labels: pd.Series, queries: Grouped | None) -> pd.DataFrame:
    """An unnamed index of numbers may hold qids or row numbers. Taking one for the other would shift the labels."""
    index, qids = labels.index, labels.index
    if queries is not None and index.name is None and pd.api.types.is_integer_dtype(index):
        holds_qids, holds_rows = set(id_strings(index)) == set(queries.keys), index.equals(queries.frame.index)
        agree = holds_rows and id_strings(index) == id_strings(queries.frame["qid"])
        if holds_qids == holds_rows and not agree:
            raise ValueError(
                "The index of the labels could be qids or row numbers. Pass a frame with the columns qid and label, "
                "or name the index if it holds qids: labels.rename_axis('qid')."
            )
        qids = queries.frame["qid"].to_numpy() if holds_rows else index
    return pd.DataFrame({"qid": qids, "label": labels.to_numpy()})


def judges_outputs(truth: Truth) -> bool:
    """Whether the truth is qrels or gold answers, which can score any system's output, and not one system's labels."""
    return not {"docno", "doc_id", "gold_answer"}.isdisjoint(pd.DataFrame(truth).columns)


def as_labels(truth: Truth, queries: Queries, measure: Measure | str) -> Truth:
    """Gold answers and a teacher's soft judgments become one label a query. Any other truth stays as it is."""
    if gold.has_gold_answers(truth) and gold.reads_answers(as_measure(measure)):
        return gold.answer_labels(queries, truth, as_measure(measure))
    if isinstance(truth, pd.DataFrame) and "judgment" in truth and "label" not in truth:
        return _expected_values(queries, truth, measure)
    return truth


def checked_truth(truth: Truth, queries: Grouped | None = None) -> pd.DataFrame:
    """Qrels or labels with PyTerrier's column names, text ids, numeric labels and no repeated row.

    With ``queries``, the qids are spelt as theirs are.
    """
    if isinstance(truth, pd.Series):
        truth = _series_as_frame(truth, queries)
    if isinstance(truth, pd.DataFrame) and "qid" not in truth:
        truth = pt.model.from_ir_measures(truth)
    if gold.has_gold_answers(truth) and "label" not in truth:
        raise ValueError(
            "Gold answers need a measure of answers, such as measure='F1' or 'EM'. Or label them with label_answers."
        )
    if not isinstance(truth, pd.DataFrame) or not {"qid", "label"} <= set(truth.columns):
        raise ValueError("The truth must be a frame of qrels (qid, docno, label) or of one label a query (qid, label).")
    keys, judged = ["qid", "docno"] if "docno" in truth else ["qid"], Grouped(truth)
    table = pd.DataFrame({key: id_strings(truth[key].tolist()) for key in keys}, dtype=object)
    if queries is not None and (spelling := respellings(judged.keys, queries.keys)):
        table["qid"] = pd.Series([spelling.get(qid, qid) for qid in table["qid"]], dtype=object)
    table = table.assign(label=judged.numbers("label")).drop_duplicates()
    clashes = table[table.duplicated(keys)]
    if len(clashes):
        raise ValueError(f"Column 'label' has two different values for {clashes[keys].iloc[0].to_dict()}. Keep one.")
    return table


def _expected_values(queries: Queries, judgments: pd.DataFrame, measure: Measure | str) -> pd.Series:
    """The measure's mean over several sets of qrels, which call a document relevant as often as its chance says."""
    judgments = judgments.dropna(subset="judgment")
    scores = Grouped(judgments).numbers("judgment")
    if scores.min() >= 0 and scores.max() <= 1:
        chances = scores
    else:  # logarithms of probabilities come close to 0 and never pass it
        chances = np.exp(scores) if _NEARLY_CERTAIN < scores.max() <= 0 else expit(scores)
    grade, levels = as_measure(measure).params.get("rel", 1), (np.arange(_QRELS_DRAWN) + 0.5) / _QRELS_DRAWN
    drawn = (judgments[["qid", "docno"]].assign(label=(chances > level) * grade) for level in levels)
    return pd.concat([true_values(queries, qrels, measure) for qrels in drawn], axis=1).mean(axis=1).rename("label")


def true_values(queries: Queries, truth: Truth, measure: Measure | str) -> pd.Series:
    """The true value of every judged query, by qid. With qrels, one that retrieved nothing has 0."""
    table = checked_truth(as_labels(truth, queries, measure), queries)
    if "docno" not in table:
        return table.set_index("qid")["label"]
    frame = queries.frame
    if "docno" not in frame or not {"score", "rank"} & set(frame.columns):
        raise ValueError(
            "Qrels need results (docno with score or rank) to compute the measure from. "
            "Put a retriever in front, or give one label a query (qid, label)."
        )
    if (table["label"] % 1 != 0).any():
        raise ValueError("Column 'label' of qrels must hold whole grades. For one label a query, leave out 'docno'.")
    if gold.reads_answers(measure := as_measure(measure)):
        raise ValueError(f"{measure} is a measure of answers, so the truth must have the column 'gold_answer'.")
    judged = table[table["qid"].isin(queries.keys)].astype({"label": int})
    values = pd.Series(0.0, index=pd.Index(table["qid"].unique(), dtype=object, name="qid"), name="label")
    if len(judged):
        cutoff = None if measure.params.get("judged_only") else measure.params.get("cutoff")
        rows, sizes = queries.ranking.top(cutoff or len(frame))
        # The libraries behind ir_measures break ties in different ways, and some round scores. So they get our order.
        docnos, scores = id_strings(frame["docno"].array.take(rows)), np.repeat(sizes, sizes) - positions(sizes)
        run = pd.DataFrame({"qid": queries.keys.repeat(sizes), "docno": docnos, "score": scores.astype(float)})
        metrics = measure.iter_calc(pt.model.to_ir_measures(judged), pt.model.to_ir_measures(run))
        values.update(pd.Series({metric.query_id: metric.value for metric in metrics}, dtype=float))
    return values


def true_quality(frame: pd.DataFrame, qrels: pd.DataFrame, measure: Measure | str = DEFAULT_MEASURE) -> pd.Series:
    """Compute a measure for each query.

    Args:
        frame: Results, or answers.
        qrels: Their judgments (qid, docno, label), or gold answers (qid, gold_answer). Qrels that share no query or no
            document with the frame are refused.
        measure: An ir_measures measure, or its name there or in trec_eval. For answers, pyterrier_rag's F1 or EM.

    Returns:
        The value for every judged query, indexed by qid as text. One that retrieved nothing has 0.

    Example:
        >>> results = pd.DataFrame({"qid": "1", "docno": ["a", "b"], "score": [2.0, 1.0]})
        >>> ppp.true_quality(results, pd.DataFrame({"qid": ["1"], "docno": "b", "label": 1}), "RR").to_dict()
        {'1': 0.5}
    """
    queries = Queries(frame)
    qrels = as_labels(qrels, queries, measure)
    if len(queries):
        require_overlap(queries, qrels)
    return true_values(queries, qrels, measure)


def require_overlap(queries: Queries, truth: Truth) -> None:
    """Refuse truth that belongs to other queries or to another collection."""
    table = checked_truth(truth, queries)
    if not table["qid"].isin(queries.keys).any():
        raise ValueError(
            f"The truth shares no 'qid' with the frame: it has {list(table['qid'][:2])} and the frame has "
            f"{list(queries.keys[:2])}. Check that they belong together, and that both spell their qids the same way."
        )
    if "docno" in table and "docno" in queries.frame:
        docnos = id_strings(queries.frame["docno"].unique())
        if not table["docno"].isin(docnos).any():
            raise ValueError(
                f"The qrels share no 'docno' with the run: they have {table['docno'].iloc[0]!r} and the run has "
                f"{docnos[0]!r}. Check that both are for the same collection."
            )


@dataclass
class Labelled:
    """Judged queries with their true values. A learned predictor's ``learn`` gets two of these.

    Args:
        queries: The queries.
        labels: The true value of each, in [0, 1].
        groups: A number for each. Queries with the same ``qgroup`` or text share one, which no split divides.
        truth: The qrels or labels that the true values came from.
        spare: Whether these are validation queries that ``fit`` split off, so that a final model may learn from them.
    """

    queries: Queries
    labels: np.ndarray
    groups: np.ndarray
    truth: pd.DataFrame
    spare: bool = False

    @classmethod
    def join(cls, queries: Queries, truth: Truth, measure: Measure | str) -> "Labelled":
        """Give queries their true values.

        Args:
            queries: The queries.
            truth: Qrels, or one label a query.
            measure: What to compute from qrels.

        Returns:
            The queries that are judged.
        """
        truth = checked_truth(as_labels(truth, queries, measure), queries)
        require_overlap(queries, truth)
        values = true_values(queries, truth, measure)
        judged = queries.subset(queries.keys.isin(values.index))
        return cls(judged, values.loc[judged.keys].to_numpy(float), groups(judged), truth)

    def subset(self, keep: np.ndarray) -> "Labelled":
        """Select some of the queries.

        Args:
            keep: One truth value a query.

        Returns:
            Those queries, with their true values.
        """
        return Labelled(self.queries.subset(keep), self.labels[keep], self.groups[keep], self.truth)

    def require_learnable(self) -> None:
        """Refuse too few queries, or true values that are all the same."""
        distinct = len(np.unique(self.groups))
        if distinct < MIN_TRAINING_GROUPS:
            raise ValueError(
                f"fit needs at least {MIN_TRAINING_GROUPS} judged queries with different 'query' and 'qgroup', "
                f"and got {distinct}."
            )
        if np.ptp(self.labels) == 0:
            raise ValueError(
                f"Every training query has the same 'label' ({self.labels[0]:g}), so there is nothing to learn. "
                "Add queries that do better or worse."
            )

    def __len__(self) -> int:
        return len(self.labels)
