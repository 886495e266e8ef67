"""From qrels or labels to one true value a query, and splits that keep related queries together."""

from dataclasses import dataclass

import ir_measures
import numpy as np
import pandas as pd
import pyterrier as pt
from ir_measures import Measure
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .frames import Queries, id_strings, same_text

DEFAULT_MEASURE = ir_measures.nDCG @ 10


def as_measure(measure: Measure | str) -> Measure:
    return ir_measures.parse_measure(measure) if isinstance(measure, str) else measure


def checked_truth(truth: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """Qrels or labels with PyTerrier's column names, text ids, numeric labels and no repeated row."""
    if isinstance(truth, pd.Series):
        truth = pd.DataFrame({"qid": truth.index, "label": truth.to_numpy()})
    if isinstance(truth, pd.DataFrame) and "qid" not in truth:
        truth = pt.model.from_ir_measures(truth)
    if not isinstance(truth, pd.DataFrame) or not {"qid", "label"} <= set(truth.columns):
        raise ValueError("The truth must be a frame of qrels (qid, docno, label) or of one label a query (qid, label).")
    keys = ["qid", "docno"] if "docno" in truth else ["qid"]
    labels = Queries(truth).numbers("label")
    table = pd.DataFrame({key: id_strings(truth[key].tolist()) for key in keys}, dtype=object)
    table = table.assign(label=labels).drop_duplicates()
    clashes = table[table.duplicated(keys)]
    if len(clashes):
        raise ValueError(f"Column 'label' has two different values for {clashes[keys].iloc[0].to_dict()}. Keep one.")
    return table


def true_values(queries: Queries, truth: pd.DataFrame | pd.Series, measure: Measure | str) -> pd.Series:
    """The true value of every judged query, by qid. With qrels, one that retrieved nothing has 0."""
    table = checked_truth(truth)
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
    measure = as_measure(measure)
    cutoff = None if measure.params.get("judged_only") else measure.params.get("cutoff")
    rows, merit = queries.contenders(cutoff or len(frame))
    docnos = id_strings(frame["docno"].array[rows])
    run = pd.DataFrame({"qid": queries.keys[queries.codes[rows]], "docno": docnos, "score": merit})
    judged = table[table["qid"].isin(queries.keys)].astype({"label": int})
    values = pd.Series(0.0, index=pd.Index(table["qid"].unique(), dtype=object, name="qid"), name="label")
    if len(judged):
        metrics = measure.iter_calc(pt.model.to_ir_measures(judged), pt.model.to_ir_measures(run))
        values.update(pd.Series({metric.query_id: metric.value for metric in metrics}, dtype=float))
    return values


def true_quality(frame: pd.DataFrame, qrels: pd.DataFrame, measure: Measure | str = DEFAULT_MEASURE) -> pd.Series:
    """The measure for every judged query, by qid as text. One that retrieved nothing has 0."""
    return true_values(Queries(frame), qrels, measure)


def require_overlap(queries: Queries, truth: pd.DataFrame | pd.Series) -> None:
    """Refuse truth that belongs to other queries or to another collection."""
    table = checked_truth(truth)
    if not table["qid"].isin(queries.keys).any():
        raise ValueError(
            f"The truth shares no 'qid' with the frame: it has {list(table['qid'][:2])} and the frame has "
            f"{list(queries.keys[:2])}. Check that they belong together."
        )
    if "docno" in table and "docno" in queries.frame:
        docnos = id_strings(queries.frame["docno"].unique())
        if not table["docno"].isin(docnos).any():
            raise ValueError(
                f"The qrels share no 'docno' with the run: they have {table['docno'].iloc[0]!r} and the run has "
                f"{docnos[0]!r}. Check that both are for the same collection."
            )


def groups(queries: Queries) -> np.ndarray:
    """A group number for each query. A shared ``qgroup`` or a repeated text joins two queries.

    The numbers follow the sorted qids, so that no split depends on the order of the rows.
    """
    n = len(queries)
    place = np.argsort(np.argsort(queries.keys))
    ties = [place]
    if "qgroup" in queries.frame:
        ties.append(pd.factorize(queries.constant("qgroup"))[0])
    if "query" in queries.frame:
        ties.append(pd.factorize(np.array([same_text(text) for text in queries.text], dtype=object))[0])
    ends = np.concatenate([np.where(tie < 0, place, tie + i * n) for i, tie in enumerate(ties)])
    links = coo_array((np.ones(len(ends)), (np.tile(place, len(ties)), ends)), shape=(len(ends), len(ends)))
    return connected_components(links, directed=False)[1][place]


def assign_folds(group: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """A fold for each query, with whole groups dealt out at random."""
    distinct, inverse = np.unique(group, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(distinct))[inverse] % folds


@dataclass
class Labelled:
    """Judged queries with their true values, and the truth that those came from."""

    queries: Queries
    labels: np.ndarray
    groups: np.ndarray
    truth: pd.DataFrame
    #: Validation queries that were split off the training queries, so that a final model may learn from them too.
    spare: bool = False

    @classmethod
    def join(cls, queries: Queries, truth: pd.DataFrame | pd.Series, measure: Measure | str) -> "Labelled":
        """Unjudged queries are left out."""
        require_overlap(queries, truth)
        values = true_values(queries, truth, measure)
        judged = queries.subset(queries.keys.isin(values.index))
        return cls(judged, values.loc[judged.keys].to_numpy(float), groups(judged), checked_truth(truth))

    def subset(self, keep: np.ndarray) -> "Labelled":
        return Labelled(self.queries.subset(keep), self.labels[keep], self.groups[keep], self.truth)

    def __len__(self) -> int:
        return len(self.labels)
