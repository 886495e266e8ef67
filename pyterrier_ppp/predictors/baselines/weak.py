"""NeuralQPP, which learns from other predictors and needs no judgments."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy.stats import rankdata
from torch import nn
from torch.nn import functional

from ...core.base import Learned, Predictor, Truth, at_least
from ...core.documents import ReadsDocuments
from ...core.frames import Queries, regroup
from ...core.targets import Labelled
from ...corpus.relevance_model import RelevanceModel
from ...corpus.retrieval import background
from ...corpus.terrier import as_corpus
from ...neural.devices import seeded
from ...neural.encoder import Kind
from ...neural.heads import perceptron
from ...neural.inference import unit_vectors
from ...neural.network import Examples, Head, Network, Reading
from ...neural.predictor import SENTENCE_ENCODER, ModelName, UsesEncoders
from ...neural.training.loop import Data, Schedule, train
from .feedback import UEF, Clarity
from .scores import NQC, SMV, WIG

_TERMS = 20


class ComponentHead(Head):
    """One small network for each component's features. In training, whole components are dropped at random."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__(widths=widths)
        self.mean, self.scale = nn.Buffer(torch.zeros(sum(widths))), nn.Buffer(torch.ones(sum(widths)))
        self.components = nn.ModuleList(perceptron(width, 64, 32, 0.1) for width in widths)
        self.output = perceptron(32, 32, 1, 0.0)

    def _logits(self, reading: Reading) -> torch.Tensor:
        parts = ((reading.side - self.mean) / self.scale).split(self.sizes["widths"], 1)
        encoded = torch.stack([layers(part) for layers, part in zip(self.components, parts, strict=True)], 1)
        return self.output(functional.dropout1d(encoded, 0.3, self.training).mean(1))[:, 0]

    def forward(self, reading: Reading) -> torch.Tensor:
        return self._logits(reading).sigmoid()

    def loss(self, reading: Reading, target: torch.Tensor) -> torch.Tensor:
        """Each query is compared with the eight before it. The share of teachers that prefer it is the label."""
        logits, losses = self._logits(reading), []
        for shift in range(1, 9):
            votes = ((target - target.roll(shift, 0)).sign().mean(1) + 1) / 2
            losses.append(
                functional.binary_cross_entropy_with_logits(logits - logits.roll(shift), votes, reduction="none")
            )
        return torch.stack(losses).mean(0)


@dataclass(eq=False, repr=False, kw_only=True)
class NeuralQPP(UsesEncoders, ReadsDocuments, Learned):
    """Our reading of Zamani, Croft and Culpepper: the scores, the documents' similarities and the term distribution.

    The teachers are NQC, Clarity and UEF. Without ``corpus`` they are NQC, WIG and SMV, and no terms are read.
    """

    corpus: Any = None
    teachers: list[Predictor] | None = None
    model: ModelName = SENTENCE_ENCODER
    depth: int = at_least(2, 10)

    def _inputs(self) -> list[list[str]]:
        return super()._inputs()[:1]

    def _frozen(self) -> list[tuple[ModelName, Kind]]:
        return [(self.model, "mean")]

    def _taught(self, queries: Queries) -> np.ndarray:
        usual = [NQC(), WIG(), SMV()] if self.corpus is None else [NQC(), Clarity(self.corpus), UEF(self.corpus)]
        return np.stack([teacher._values(queries) for teacher in self.teachers or usual], 1)

    def _labelled(self, frame: pd.DataFrame, truth: Truth) -> Labelled:
        queries = self._queries(frame)
        weak = rankdata(self._taught(queries), axis=0).mean(1) / (len(queries) + 1)
        return Labelled.join(queries, pd.Series(weak, queries.keys), self.measure)

    def fit(
        self,
        frame: pd.DataFrame,
        truth: Truth | None = None,
        valid: pd.DataFrame | None = None,
        valid_truth: Truth | None = None,
    ) -> Self:
        """``truth`` is not read."""
        return super().fit(frame, truth, valid, valid_truth)

    def _components(self, queries: Queries) -> list[np.ndarray]:
        scores, top = np.zeros((len(queries), self.depth)), queries.scores(self.depth)
        size = queries.list_mean(absolute=True)[:, None]
        scores[:, : top.shape[1]] = np.nan_to_num((top - queries.list_mean()[:, None]) / np.where(size > 0, size, 1))
        documents = self._documents(queries, self.depth)
        vectors = unit_vectors(
            self._encoder(self.model, "mean"), [t for texts in documents for t in texts], self._runtime()
        )
        above = np.triu_indices(self.depth, 1)
        alike = [np.pad(v @ v.T, (0, self.depth - len(v)))[above] for v in regroup(vectors, map(len, documents))]
        if self.corpus is None:
            return [scores, np.array(alike)]
        corpus, terms = as_corpus(self.corpus), np.zeros((len(queries), 2, _TERMS))
        for i, model in enumerate(RelevanceModel.each(corpus, queries, self.depth, "auto")):
            best, probabilities = model.top(_TERMS)
            terms[i, :, : len(best)] = np.log([probabilities, background(corpus, best)])
        return [scores, np.array(alike), terms.reshape(len(queries), -1)]

    @staticmethod
    def _examples(components: list[np.ndarray]) -> Examples:
        return Examples([[] for _ in components[0]], np.hstack(components))

    def _fit(self, training: Labelled, valid: Labelled) -> np.ndarray:
        components = self._components(training.queries)
        data = Data(self._examples(components), self._taught(training.queries))
        held = Data(self._examples(self._components(valid.queries)), self._taught(valid.queries))
        with seeded(self.seed):
            head = ComponentHead([part.shape[1] for part in components])
        head.mean[:], head.scale[:] = (
            torch.tensor(data.examples.side.mean(0)),
            torch.tensor(data.examples.side.std(0) + 0.01),
        )
        self.network_, self.losses_ = train(
            Network(None, head), data, held, Schedule(0, 0, 0, self.seed), self._runtime()
        )
        return self.network_.predict(held.examples, self._runtime())

    def _predict(self, queries: Queries) -> np.ndarray:
        return self.network_.predict(self._examples(self._components(queries)), self._runtime())
