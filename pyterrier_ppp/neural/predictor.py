"""The arguments and steps that neural predictors share."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.base import Learned, Stage, at_least, one_of, runtime
from ..core.frames import Queries
from ..core.targets import Labelled
from .devices import Runtime, seeded
from .encoder import Encoder, Kind, pretrained
from .network import Examples, Head, Network
from .training.loop import Data, Schedule, train

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SENTENCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
BERT = "google-bert/bert-base-uncased"

ModelName = str | os.PathLike[str]


@dataclass(eq=False, repr=False, kw_only=True)
class UsesEncoders(Stage):
    """A transformer that runs pretrained encoders. A saved one carries their weights."""

    max_length: int = at_least(32, 256)
    device: str | None = runtime(None)
    precision: str = one_of("auto", "fp32", "bf16", "int8", runtime=True)
    verbose: bool = runtime(False)

    def _runtime(self) -> Runtime:
        return Runtime(Runtime.device_for(self.device), self.precision, self.max_length, self.verbose)

    def _frozen(self) -> list[tuple[ModelName, Kind]]:
        """The pretrained encoders that it needs as it stands, other than those in its fitted state."""
        return []

    def _encoder(self, name: ModelName, kind: Kind) -> Encoder:
        carried = getattr(self, "encoders_", {})
        return carried.get(f"{kind} {name}") or pretrained(name, kind)

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"encoders_": {f"{k} {name}": self._encoder(name, k) for name, k in self._frozen()}}


@dataclass(eq=False, repr=False, kw_only=True)
class Neural(UsesEncoders, Learned):
    """A predictor that trains a network. A subclass says what is read for each query, and builds the head."""

    model: ModelName = BERT
    epochs: int = at_least(0, 1)
    learning_rate: float = 2e-5
    batch_size: int = at_least(1, 16, runtime=True)
    checkpoint: str | os.PathLike[str] | None = runtime(None)

    def _examples(self, queries: Queries) -> Examples:
        raise NotImplementedError

    def _head(self, width: int) -> Head:
        raise NotImplementedError

    def _kind(self) -> Kind:
        return "first"

    def _data(self, labelled: Labelled) -> Data:
        return Data(self._examples(labelled.queries), labelled.labels)

    def _schedule(self) -> Schedule:
        return Schedule(self.epochs, self.learning_rate, self.batch_size, self.seed)

    def _untrained(self) -> Network:
        encoder = self._encoder(self.model, self._kind())
        with seeded(self.seed):
            return Network(encoder, self._head(encoder.width).eval())

    def _train(
        self, network: Network, data: Data, valid: Data, schedule: Schedule, already_fitted: bool = False
    ) -> None:
        self.network_, self.losses_ = train(
            network, data, valid, schedule, self._runtime(), already_fitted=already_fitted, checkpoint=self.checkpoint
        )

    def _fit(self, train: Labelled, valid: Labelled) -> np.ndarray:
        self._train(self._untrained(), self._data(train), self._data(valid), self._schedule())
        return self._predict(valid.queries)

    def _predict(self, queries: Queries) -> np.ndarray:
        return self.network_.predict(self._examples(queries), self._runtime())
