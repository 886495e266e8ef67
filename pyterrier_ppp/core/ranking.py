"""The one order of each query's documents, which every predictor and every measure uses.

The highest score comes first, and a tie goes to the greater docno, as in trec_eval. Without scores, ranks decide.
"""

import numpy as np
import pandas as pd

from .frames import Grouped, id_strings, regroup

#: The scores that NNQPP reads, and the least depth to which lists are checked for repeated documents.
SCORE_DEPTH = 100
#: The first rows of a frame nearly always show that scores fall with rank, which spares looking at the rest.
_FIRST_ROWS = 64


def _refuse_distances(groups: Grouped, scores: np.ndarray) -> None:
    """A vector database's distances put the worst document first. They show in scores that only rise with rank."""
    for rows in (slice(_FIRST_ROWS), slice(None)):
        ranks = pd.to_numeric(groups.frame["rank"].array[rows], errors="coerce")
        ranks, codes = np.asarray(ranks, dtype=np.float64), groups.codes[rows]
        order = np.lexsort((ranks, codes))
        steps = np.diff(scores[rows][order])[(np.diff(codes[order]) == 0) & (np.diff(ranks[order]) > 0)]
        if (steps < 0).any():
            return
    if (steps > 0).any():
        raise ValueError(
            "Column 'score' rises with 'rank' throughout, as a distance does, but a higher score must be better. "
            "Either negate it, with frame.assign(score=-frame.score), or drop it, so that 'rank' gives the order. "
            "If the scores are right and the ranks are not, drop 'rank'."
        )


class Ranking:
    """The rows of a result frame, sorted by query and then best first."""

    def __init__(self, groups: Grouped) -> None:
        self._groups, self._distinct_to, frame = groups, 0, groups.frame
        merit = groups.numbers("score") if "score" in frame else -groups.numbers("rank")
        if "score" in frame and "rank" in frame:
            _refuse_distances(groups, merit)
        #: The frame's row at each place, or None if the frame is sorted already.
        self._order: np.ndarray | None = None
        if not self._is_sorted(merit):
            order = np.argsort(-merit)
            codes = groups.codes[order].astype(np.min_scalar_type(len(groups)))  # small integers sort quicker
            self._order = order[np.argsort(codes, kind="stable")]
        #: The score at each place, or minus the rank.
        self.merit = merit if self._order is None else merit[self._order]

    def _is_sorted(self, merit: np.ndarray) -> bool:
        if not self._groups.rows_stand_together:
            return False
        rises = merit[1:] > merit[:-1]
        rises[self._groups.starts[1:] - 1] = False
        return not rises.any()

    def _rows(self, places: np.ndarray) -> np.ndarray:
        return places.copy() if self._order is None else self._order[places]

    def refuse_duplicates(self, depth: int = SCORE_DEPTH) -> None:
        """Refuse a document that is twice among a query's best ``depth``."""
        if depth <= self._distinct_to:
            return
        groups = self._groups
        sizes = np.minimum(groups.sizes, depth)
        places = np.repeat(groups.starts, sizes) + positions(sizes)
        docnos = np.asarray(groups.frame["docno"].array.take(self._rows(places))).tolist()
        for qid, listed in zip(groups.keys.tolist(), regroup(docnos, sizes), strict=True):
            if len(set(listed)) < len(listed):
                raise ValueError(
                    f"Query {qid!r} has the same 'docno' twice. Keep one row a document: "
                    "frame.drop_duplicates(['qid', 'docno']), or pt.text.max_passage() for passages."
                )
        self._distinct_to = depth

    def _refuse_dropped_rows(self, depth: int) -> None:
        """``collect`` keeps the top of each list, and notes in ``qretrieved`` how long the list was."""
        groups = self._groups
        if "qretrieved" in groups.frame:
            needed = np.minimum(groups.first("qretrieved").astype(float), depth)
            if (short := groups.sizes < needed).any():
                raise ValueError(
                    f"collect() kept {groups.sizes[short][0]} documents of query {groups.keys[short][0]!r}, and "
                    f"{needed[short][0]:.0f} are needed. Pass it a larger depth=, and fit on its labels."
                )

    def top(self, depth: int) -> tuple[np.ndarray, np.ndarray]:
        """The frame's rows of each query's best ``depth`` documents, end to end, and how many each query has."""
        self.refuse_duplicates(max(depth, SCORE_DEPTH))
        self._refuse_dropped_rows(depth)
        groups = self._groups
        sizes = np.minimum(groups.sizes, depth)
        # These are the places that could be in the top, however ties are broken.
        places = np.flatnonzero(self.merit >= np.repeat(self.merit[groups.starts + sizes - 1], groups.sizes))
        rows, merit = self._rows(places), self.merit[places]
        owners = np.searchsorted(groups.starts, places, "right") - 1
        ties_previous = np.r_[False, (merit[1:] == merit[:-1]) & (owners[1:] == owners[:-1])]
        tied = np.flatnonzero(ties_previous | np.r_[ties_previous[1:], False])
        if len(tied):
            docnos = np.array(id_strings(groups.frame["docno"].array.take(rows[tied])), dtype=object)
            alphabetical = pd.factorize(docnos, sort=True)[0]
            rows[tied] = rows[tied][np.lexsort((-alphabetical, np.cumsum(~ties_previous)[tied]))]
        return rows[places - groups.starts[owners] < depth], sizes


def row_means(scores: np.ndarray) -> np.ndarray:
    """``np.nanmean`` of each list of scores, which is slow on small arrays and needed only for short lists."""
    return np.nanmean(scores, 1) if np.isnan(scores[:, -1]).any() else scores.mean(1)


def row_spreads(scores: np.ndarray) -> np.ndarray:
    return np.sqrt(row_means((scores - row_means(scores)[:, None]) ** 2))


def positions(sizes: np.ndarray) -> np.ndarray:
    """For lists of these sizes laid end to end: each element's position in its own list."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
