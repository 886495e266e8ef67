"""Supervised baselines. Each says what the encoder reads and what its head computes; the neural core does the rest."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ...core.arguments import at_least, one_of
from ...core.queries import Queries
from ...core.targets import Labelled
from ...neural.encoder import Encoder
from ...neural.heads import LogitHead, MeanHead, perceptron
from ...neural.inference import with_prefix
from ...neural.network import Examples, Head, Reading
from ...neural.predictor import Neural
from ...neural.readouts import Judgment, Readout, SentenceVector, Summary
from ...neural.training.loop import Data
from ..pairs import ReadsPairs
from .scores import running_deviation

#: The width of the hidden layers of NQA-QPP and qppBERT-PL.
_HIDDEN = 100
#: The dropout of qppBERT-PL's output layers, and the deviation that its rank embeddings start with.
_CHUNK_DROPOUT, _RANK_DEVIATION = 0.1, 0.02
#: Keeps a division finite where all scores tie.
_TINY_SPREAD = 1e-12


@dataclass(eq=False, repr=False, kw_only=True)
class TextClassifier(Neural):
    """BERT with a linear layer, on the prompt alone: the text classification baseline of the VAP3 paper."""

    batch_size: int = at_least(1, 8, runtime=True)

    _readout: ClassVar[Readout] = Judgment()

    def _examples(self, queries: Queries) -> Examples:
        return Examples.of([[(text,)] for text in queries.text])

    def _head(self, width: int) -> Head:
        return LogitHead(width, frozen=self.epochs == 0)


@dataclass(eq=False, repr=False, kw_only=True)
class BERTPE(TextClassifier):
    """A two-layer head on the query or prompt alone (Khodabakhsh et al.), as equation 1 of the VAP3 paper has it.

    Args:
        dropout: The dropout of the head.
    """

    dropout: float = 0.1

    _readout: ClassVar[Readout] = Summary()

    def _head(self, width: int) -> Head:
        return MeanHead(width, self.dropout)


class CosineHead(Head):
    depth = 2

    def forward(self, reading: Reading) -> torch.Tensor:
        query, document = functional.normalize(reading.vectors, dim=2).unbind(1)
        return (query * document).sum(1)

    def loss(self, reading: Reading, target: torch.Tensor) -> torch.Tensor:
        return (self(reading) - target) ** 2


@dataclass(eq=False, repr=False, kw_only=True)
class BERTQPP(Neural, ReadsPairs):
    """Arabzadeh, Khodabakhsh and Bagheri: a BERT that reads the query and the first document.

    Args:
        architecture: "cross" reads them together. "bi" reads them apart, and predicts the cosine of their vectors.
    """

    architecture: str = one_of("cross", "bi")
    batch_size: int = at_least(1, 8, runtime=True)

    def _start(self) -> Encoder:
        return self._encoder(self.model, Judgment() if self.architecture == "cross" else SentenceVector())

    def _examples(self, queries: Queries) -> Examples:
        backbone = self._reader()
        if self.architecture == "cross":
            return Examples.of(self._pairs(backbone, queries, 1))
        pairs = zip(queries.text, self._passages(backbone, queries, 1), strict=True)
        return Examples.of([[with_prefix(backbone, text) for text in (query, *texts)] for query, texts in pairs])

    def _head(self, width: int) -> Head:
        return LogitHead(width, frozen=self.epochs == 0) if self.architecture == "cross" else CosineHead()


def score_profile(queries: Queries, depth: int) -> np.ndarray:
    """The standardised top scores, and the deviation of the first j of them for each j from 2.

    A short list repeats its last score, and tied scores give zeros.
    """
    scores = queries.scores(depth)
    scores = np.fmin.accumulate(np.pad(scores, ((0, 0), (0, depth - scores.shape[1])), "edge"), axis=1)
    gaps = scores - scores[:, :1]
    standard = (gaps - gaps.mean(1, keepdims=True)) / (gaps.std(1, keepdims=True) + _TINY_SPREAD)
    return np.c_[standard, running_deviation(standard)[:, 1:]]


class NQAHead(Head):
    def __init__(self, width: int, documents: int, dropout: float) -> None:
        super().__init__(width=width, documents=documents, dropout=dropout)
        self.depth, hidden = documents + 1, _HIDDEN
        self.scores, self.query, self.pair, self.pairs = (
            perceptron(inputs, hidden, hidden, dropout)
            for inputs in (2 * documents - 1, width, width, documents * hidden)
        )
        self.output = perceptron(4 * hidden + 2 * documents - 1 + width, hidden, 1, dropout)

    def forward(self, reading: Reading) -> torch.Tensor:
        x, h = reading.side, reading.vectors[:, 0]
        a, b = self.scores(x), self.query(h)
        c = self.pairs((self.pair(reading.vectors[:, 1:]) * reading.present[:, 1:, None]).flatten(1))
        return self.output(torch.cat([a, x, b, h, c, a * b * c], 1))[:, 0].sigmoid()


@dataclass(eq=False, repr=False, kw_only=True)
class NQAQPP(Neural, ReadsPairs):
    """Hashemi, Zamani and Croft: the scores, the query and the top pairs, each through its own layers.

    Args:
        depth: The documents and scores that are read.
        dropout: The dropout of those layers.
    """

    depth: int = at_least(1, 10)
    dropout: float = 0.5
    batch_size: int = at_least(1, 4, runtime=True)

    _head_first: ClassVar[bool] = True

    def input_columns(self) -> list[list[str]]:
        return [columns for columns in super().input_columns() if "score" in columns]

    def _examples(self, queries: Queries) -> Examples:
        rows = self._pairs(self._reader(), queries, self.depth)
        return Examples([[row[0][:1], *row] for row in rows], score_profile(queries, self.depth))

    def _head(self, width: int) -> Head:
        return NQAHead(width, self.depth, self.dropout)


class ChunkHead(Head):
    def __init__(self, width: int, chunks: int, chunk: int, expected: bool) -> None:
        super().__init__(width=width, chunks=chunks, chunk=chunk, expected=expected)
        self.depth, self.chunk, self.expected = chunks * chunk, chunk, expected
        self.ranks = nn.Parameter(torch.randn(self.depth, width) * _RANK_DEVIATION)
        self.lstm = nn.LSTM(width, width, batch_first=True)
        self.output = perceptron(width, _HIDDEN, chunk + 1, _CHUNK_DROPOUT)

    def _logits(self, reading: Reading) -> torch.Tensor:
        """[query, chunk, number of relevant documents]."""
        vectors = (reading.vectors + self.ranks) * reading.present[..., None]
        states, _ = self.lstm(vectors.reshape(-1, self.chunk, vectors.shape[2]))
        return self.output(states[:, -1]).view(len(vectors), -1, self.chunk + 1)

    def forward(self, reading: Reading) -> torch.Tensor:
        logits = self._logits(reading)
        numbers = torch.arange(self.chunk + 1.0, device=logits.device)
        counts = logits.softmax(2) @ numbers if self.expected else numbers[logits.argmax(2)]
        weights = 1 / torch.arange(1.0, counts.shape[1] + 1, device=logits.device)
        return (counts * reading.present[:, :: self.chunk]) @ weights / (self.chunk * weights.sum())

    def loss(self, reading: Reading, target: torch.Tensor) -> torch.Tensor:
        there = reading.present[:, :: self.chunk]
        losses = functional.cross_entropy(self._logits(reading).transpose(1, 2), target.long(), reduction="none")
        return (losses * there).sum(1) / there.sum(1)


@dataclass(eq=False, repr=False, kw_only=True)
class QppBERTPL(Neural, ReadsPairs):
    """Datta, MacAvaney, Ganguly and Greene: counts the relevant documents in each chunk, and weighs chunk j by 1/j.

    The sum is divided by its largest possible value. It learns from qrels.

    Args:
        depth: The documents that are read.
        chunk: The documents in one chunk.
        count: "expected" takes the mean of a chunk's possible counts. The published count is the "most probable" one,
            which after little training is the same for every query.
        min_grade: The lowest grade that counts as relevant.
    """

    depth: int = at_least(1, 100)
    chunk: int = at_least(1, 4)
    count: str = one_of("expected", "most probable")
    min_grade: int = 1
    batch_size: int = at_least(1, 1, runtime=True)

    _head_first: ClassVar[bool] = True

    def _examples(self, queries: Queries) -> Examples:
        return Examples.of(self._pairs(self._reader(), queries, self.depth))

    def _head(self, width: int) -> Head:
        return ChunkHead(width, -(-self.depth // self.chunk), self.chunk, self.count == "expected")

    def _data(self, labelled: Labelled) -> Data:
        if "docno" not in labelled.truth:
            raise ValueError("QppBERTPL learns from judged documents. Give it qrels (qid, docno, label).")
        judged = labelled.truth[labelled.truth["label"] >= self.min_grade]
        relevant, queries = set(zip(judged["qid"], judged["docno"], strict=True)), labelled.queries
        counts = np.zeros((len(queries), -(-self.depth // self.chunk)))
        for i, docnos in enumerate(queries.top_docnos(self.depth)):
            for rank, docno in enumerate(docnos):
                counts[i, rank // self.chunk] += (queries.keys[i], docno) in relevant
        return Data(self._examples(queries), counts)
