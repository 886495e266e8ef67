"""Evidence about a ranking that owes nothing to the judge: the shape of its scores, and the words of its documents.

A value that cannot be known, such as the spread of scores that the frame does not have, is NaN.
"""

import numpy as np

from ...core.excerpts import content_terms
from ...core.jobs import once_each
from ...core.queries import Queries
from ...core.ranking import SCORE_DEPTH, row_means, row_spreads

#: The ranks that the pretrained head looks at.
TOP = 10
#: A list with fewer scores may have been cut, so nothing is read into its tail.
_LONG_LIST = 50
#: A gap counts up to this multiple of the scores' mean size. Beyond it, the scores lie on both sides of zero.
_MAX_GAP = 1.5
_TINY = 1e-30

TOP_SCORES = ("top spread", "first gap", "second gap")
ALL_SCORES = ("spread", "lead", "tail drop", "tail height", "first height")
COVERAGE = ("first coverage", "coverage", "coverage lead", "mean coverage lead", "full coverage")
COHERENCE = ("coherence", "first coherence", "top coherence")
#: "listed" is the number of documents in the list, up to ``TOP``. "judged" is 0 if the judge cannot read the query.
NAMES = ("listed", "judged", *TOP_SCORES, *ALL_SCORES, *COVERAGE, *COHERENCE, "brevity")
_DISCOUNTS = 1 / np.log2(np.arange(TOP) + 2)


def _relative(gaps: list[np.ndarray], scores: np.ndarray) -> np.ndarray:
    """Gaps against the scores' mean size, so that multiplying the scores by a constant changes nothing."""
    return np.sqrt(np.clip(np.column_stack(gaps) / (row_means(np.abs(scores))[:, None] + _TINY), 0, _MAX_GAP))


def score_evidence(queries: Queries) -> np.ndarray:
    """The columns ``TOP_SCORES`` and ``ALL_SCORES``."""
    scores = queries.scores(SCORE_DEPTH)
    counts = np.isfinite(scores).sum(1)
    first, second, third, fifth, tenth, last = (
        scores[np.arange(len(scores)), np.minimum(rank, counts) - 1] for rank in (1, 2, 3, 5, TOP, SCORE_DEPTH)
    )
    top, mean, spread = scores[:, :TOP], row_means(scores), row_spreads(scores)
    near = _relative([row_spreads(top), first - second, first - third], top)
    far = _relative([spread, row_means(scores[:, :5]) - mean, fifth - last], scores)
    far = np.c_[far, (tenth - last) / (first - last + _TINY), (first - mean) / (spread + _TINY)]
    varies = first > last
    return np.c_[
        np.where(varies[:, None], near, np.nan), np.where((varies & (counts >= _LONG_LIST))[:, None], far, np.nan)
    ]


def _coverage(query: set[str], documents: list[set[str]]) -> list[float]:
    """How many of the query's terms the documents hold, and how far the first leads on the rarer terms."""
    if not query:
        return [np.nan] * len(COVERAGE)
    holds = np.array([[term in document for term in sorted(query)] for document in documents])
    weights, rarity = (
        _DISCOUNTS[: len(holds)] / _DISCOUNTS[: len(holds)].sum(),
        np.log1p((TOP + 1) / (1 + holds.sum(0))),
    )
    share, rare = holds.mean(1), holds @ rarity / rarity.sum()
    leads = [rare[0] - rare[1:].max(), rare[0] - rare[1:].mean()] if len(holds) > 1 else [np.nan] * 2
    return [share[0], share @ weights, *leads, holds.all(1) @ weights]


def _coherence(documents: list[set[str]]) -> list[float]:
    """How alike the documents are: all of them, the first and the rest, and the first five."""
    if len(documents) < 2:
        return [np.nan] * len(COHERENCE)
    cosines = {
        (i, j): len(a & b) / max(len(a) * len(b), 1) ** 0.5
        for j, b in enumerate(documents)
        for i, a in enumerate(documents[:j])
    }
    parts = (
        cosines.values(),
        [c for (i, _), c in cosines.items() if i == 0],
        [c for (_, j), c in cosines.items() if j < 5],
    )
    return [(sum(part) / len(part)) ** 0.5 for part in parts]


def word_evidence(query: str, passages: list[str]) -> list[float]:
    """The columns ``COVERAGE``, ``COHERENCE`` and "brevity". The query's own terms make no documents alike."""
    asked, documents = content_terms(query), [content_terms(passage) for passage in passages[:TOP]]
    return [*_coverage(asked, documents), *_coherence([terms - asked for terms in documents]), 1 / max(len(asked), 1)]


def evidence(
    queries: Queries, questions: list[str], passages: list[list[str]], judged: np.ndarray, scores: bool
) -> np.ndarray:
    """One row a query, with the columns ``NAMES``. ``questions`` and ``passages`` are the texts as they are read."""
    unknown = np.full((len(queries), len(TOP_SCORES) + len(ALL_SCORES)), np.nan)
    texts = list(zip(questions, passages, strict=True))
    listed = queries.first("qretrieved") if "qretrieved" in queries.frame else queries.sizes
    return np.column_stack(
        [
            np.minimum(listed.astype(float), TOP),
            judged,
            score_evidence(queries) if scores and "score" in queries.frame else unknown,
            once_each(word_evidence, None, texts, lambda new: [word_evidence(*own) for own in new]),
        ]
    )
