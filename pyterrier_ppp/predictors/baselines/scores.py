"""Predictors that read only the retrieval scores. Each works on a [query, rank] matrix, padded with NaN."""

import re
import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from scipy.special import entr

from ...core.arguments import at_least
from ...core.predictor import Predictor
from ...core.queries import Queries
from ...corpus.relevance_model import RelevanceModel
from ...corpus.retrieval import background
from ...corpus.terrier import as_corpus

#: The queries that are computed at once, so that long lists stay in the processor's cache.
_BLOCK = 128
#: Values that differ by less than this are the same but for rounding.
ROUNDING = 1e-12


def _mean(scores: np.ndarray) -> np.ndarray:
    present = ~np.isnan(scores)
    return scores.sum(1, where=present) / present.sum(1)


def _deviation(scores: np.ndarray) -> np.ndarray:
    """The population standard deviation. It is exactly 0 for tied scores."""
    gaps = scores - scores[:, :1]
    return np.sqrt(_mean((gaps - _mean(gaps)[:, None]) ** 2))


def _last(scores: np.ndarray) -> np.ndarray:
    return np.fmin.reduce(scores, axis=1, keepdims=True)


@dataclass(eq=False, repr=False)
class ScorePredictor(Predictor):
    """A predictor that reads the retrieval scores. It needs no index, torch or Java.

    Args:
        depth: The scores that are read, k.
        corpus: A Terrier index or a ``MemoryCorpus``. With one, the query's length |q| counts the distinct terms that
            the corpus holds. Without one, it counts words.
    """

    depth: int = at_least(1, 100)
    _: KW_ONLY
    corpus: Any = None

    def input_columns(self) -> list[list[str]]:
        return [["qid", "docno", "score", *["query"] * self._reads_query()]]

    def _reads_query(self) -> bool:
        return self.corpus is not None

    def _query_length(self, queries: Queries) -> np.ndarray:
        if self.corpus is None:
            return np.maximum([len(re.findall(r"\w+", text)) for text in queries.text], 1)
        corpus = as_corpus(self.corpus)
        return np.maximum([len(set(corpus.terms(text))) for text in queries.text], 1)

    def _by_block(self, queries: Queries) -> np.ndarray:
        scores = queries.scores(self.depth)
        return np.concatenate([self._formula(scores[i : i + _BLOCK]) for i in range(0, len(scores), _BLOCK)])

    def _formula(self, scores: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _values(self, queries: Queries) -> np.ndarray:
        values = super()._values(queries)
        if len(values) > 1 and np.ptp(values) < ROUNDING:
            warnings.warn(
                f"{self!r} gives every query the same value: the lists are too short for its depth={self.depth}, "
                "or their scores are tied. Retrieve more documents, or lower the depth.",
                stacklevel=3,
            )
        return values


@dataclass(eq=False, repr=False)
class UsesCorpusScore(ScorePredictor):
    """A predictor that compares the scores with that of the whole corpus.

    Args:
        corpus_score: The corpus's score s_C: "mean" (of the whole list), "none", "ql" (the query's log likelihood in
            ``corpus``), a number, or a column's name.
    """

    _: KW_ONLY
    corpus_score: str | float = "mean"

    def _baseline(self, queries: Queries, divisor: bool = False) -> np.ndarray:
        """The corpus's score. As a divisor it is positive: "mean" is the mean absolute score, and 0 counts as 1."""
        choice = self.corpus_score
        if choice == "mean":
            values = queries.list_mean(absolute=divisor)
        elif choice == "ql" and self.corpus is not None:
            corpus = as_corpus(self.corpus)
            values = np.array([np.log(background(corpus, corpus.terms(text))).sum() for text in queries.text])
        elif choice == "none" or not isinstance(choice, str):
            values = np.full(len(queries), 0.0 if choice == "none" else choice)
        elif choice in queries.frame:
            values = queries.constant(choice).astype(float)
        else:
            raise ValueError(
                f"corpus_score={choice!r} must be 'mean', 'none', 'ql' with corpus=, a number or a column."
            )
        return np.where(values == 0, 1, np.abs(values)) if divisor else values

    def compute(self, queries: Queries) -> np.ndarray:
        return self._by_block(queries) / self._baseline(queries, divisor=True)


@dataclass(eq=False, repr=False)
class NQC(UsesCorpusScore):
    """Normalised query commitment (Shtok, Kurland and Carmel): the deviation of the top scores, over |s_C|.

    Example:
        >>> results = pd.DataFrame({"qid": "1", "docno": ["a", "b"], "score": [3.0, 1.0]})
        >>> ppp.NQC()(results)
          qid docno  score  qpp
        0   1     a    3.0  0.5
        1   1     b    1.0  0.5
    """

    def _formula(self, scores: np.ndarray) -> np.ndarray:
        return _deviation(scores)


@dataclass(eq=False, repr=False)
class SMV(UsesCorpusScore):
    """Score magnitude and variance (Tao and Wu): mean of |s_i| |log(s_i / mean_k)|, over |s_C|.

    A top k that touches or crosses zero is first shifted to end at zero.
    """

    def _formula(self, scores: np.ndarray) -> np.ndarray:
        last = _last(scores)
        sizes = np.abs(scores - np.where((scores[:, :1] >= 0) & (last < 0), last, 0))
        ratios = np.divide(sizes, _mean(sizes)[:, None], out=np.ones_like(sizes), where=sizes > 0)
        return _mean(sizes * np.abs(np.log(ratios)))


@dataclass(eq=False, repr=False)
class WIG(UsesCorpusScore):
    """Weighted information gain (Zhou and Croft): (mean_k - s_C) / sqrt(|q|)."""

    depth: int = at_least(1, 5)

    def _reads_query(self) -> bool:
        return True

    def compute(self, queries: Queries) -> np.ndarray:
        return (_mean(queries.scores(self.depth)) - self._baseline(queries)) / np.sqrt(self._query_length(queries))


@dataclass(eq=False, repr=False)
class NSigma(ScorePredictor):
    """n(sigma%) (Cummins, Jose and O'Riordan): the deviation of the scores above ``share`` of the best, over sqrt(|q|).

    If the best score is not positive, the list is first shifted to end at zero.

    Args:
        share: The share of the best score that a score must reach.
    """

    depth: int = at_least(1, 1000)
    share: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.share <= 1:
            raise ValueError(f"share= must lie between 0 and 1, not {self.share!r}.")

    def _reads_query(self) -> bool:
        return True

    def _formula(self, scores: np.ndarray) -> np.ndarray:
        best = scores[:, :1]
        span = best if (best > 0).all() else np.where(best > 0, best, best - _last(scores))
        count = np.count_nonzero(
            scores >= np.where(best > 0, self.share * best, best - (1 - self.share) * span), axis=1
        )
        top = scores[:, : count.max()]
        return _deviation(np.where(np.arange(top.shape[1]) < count[:, None], top, np.nan))

    def compute(self, queries: Queries) -> np.ndarray:
        return self._by_block(queries) / np.sqrt(self._query_length(queries))


def running_deviation(scores: np.ndarray) -> np.ndarray:
    """The deviation of the first k scores, for every k."""
    return np.sqrt(np.maximum(_running_variance(scores), 0))


def _running_variance(scores: np.ndarray) -> np.ndarray:
    gaps, shares = scores - scores[:, :1], 1 / np.arange(1, scores.shape[1] + 1)
    return np.cumsum(gaps * gaps, 1) * shares - (np.cumsum(gaps, 1) * shares) ** 2


@dataclass(eq=False, repr=False)
class SigmaMax(ScorePredictor):
    """The largest deviation of the first j scores, over all j."""

    depth: int = at_least(1, 1000)

    def _formula(self, scores: np.ndarray) -> np.ndarray:
        return np.sqrt(np.fmax.reduce(_running_variance(scores), axis=1))

    def compute(self, queries: Queries) -> np.ndarray:
        return self._by_block(queries)


def rank_samples(length: int, size: int, samples: int, seed: int) -> np.ndarray:
    """[sample, rank] masks. Each walks down the list, taking rank r with probability sum of p(i) over i >= r."""
    rng = np.random.default_rng([seed, length])
    accept = np.cumsum(np.arange(1, length + 1))[::-1] / (length * (length + 1) / 2)
    # The walk on which each rank is first accepted; the earliest acceptances make the sample.
    moment = rng.geometric(accept, (samples, length)) * length + np.arange(length)
    return moment <= np.sort(moment)[:, size - 1 : size]


@dataclass(eq=False, repr=False)
class RSD(UsesCorpusScore):
    """Robust standard deviation (Roitman, Erera and Weiner): sqrt(sum of w_j v_j over samples of the list) / |s_C|.

    With ``corpus`` it is multiplied by the query's normalised perplexity. A sample is at most half of a list.

    Args:
        sample_size: The scores in one sample.
        samples: The number of samples.
        seed: Gives other samples.
    """

    sample_size: int = at_least(2, 20)
    samples: int = at_least(1, 100)
    seed: int = at_least(0, 0)

    def compute(self, queries: Queries) -> np.ndarray:
        scores, baseline = queries.scores(self.depth), self._baseline(queries)
        lengths, total = np.isfinite(scores).sum(1), np.zeros(len(queries))
        for length in np.unique(lengths[lengths > 1]):
            rows, size = lengths == length, min(self.sample_size, max(2, length // 2))
            chosen = rank_samples(length, size, self.samples, self.seed).T / size
            gaps = scores[rows, :length] - scores[rows, :1]
            mean = gaps @ chosen
            variance = np.maximum(gaps**2 @ chosen - mean**2, 0) * size / (size - 1)
            total[rows] = (np.maximum(mean + scores[rows, :1] - baseline[rows, None], 0) * variance).sum(1)
        return self._perplexity(queries) * np.sqrt(total) / self._baseline(queries, divisor=True)

    def _perplexity(self, queries: Queries) -> np.ndarray:
        values = np.ones(len(queries))
        if self.corpus is not None:
            corpus = as_corpus(self.corpus)
            for i, model in enumerate(RelevanceModel.each(corpus, queries, self.depth, "auto")):
                terms = np.unique(corpus.terms(queries.text[i]))
                mass = model.probabilities[np.isin(model.terms, terms)]
                values[i] = np.exp(entr(mass / mass.sum()).sum()) / max(len(terms), 1)
        return values
