"""The arguments and steps that neural predictors share."""

import dataclasses
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from ..core.arguments import at_least, one_of, runtime
from ..core.preambles import Preamble
from ..core.predictor import Learned
from ..core.processes import world
from ..core.queries import Queries
from ..core.stage import Stage
from ..core.targets import Labelled
from ..learning.linear import sample_for_fitting
from . import hub
from .backbone import Backbone, Task
from .devices import Runtime, choose_device, seeded
from .encoder import Encoder
from .hub import ModelName
from .loading import pretrained
from .network import Examples, Head, Network
from .readouts import Readout, Summary
from .training.fine_tuning import fine_tune
from .training.heads import fit_head
from .training.loop import Data, Trained
from .training.schedule import Schedule

#: A head that is fitted before fine-tuning gets this many queries at most, as their vectors are all held at once.
_HEAD_QUERIES = 5000


@dataclass(eq=False, repr=False, kw_only=True)
class UsesEncoders(Stage):
    """A transformer that runs pretrained encoders. A saved one carries their weights.

    Args:
        max_length: The most tokens in one input of an encoder. Of a longer document it reads the part that best
            matches the query, and of a longer prompt the question.
        device: A torch device, such as "cpu" or "cuda:1". By default it is a GPU if there is one.
        precision: "fp32", "bf16" or "int8". "auto" takes the fastest one that keeps the values close.
        verbose: Whether to show progress bars. By default, long steps show one on a terminal or in a notebook.

    Attributes:
        backbones_: The pretrained models that came with it from a saved folder, if it was loaded from one.
    """

    max_length: int = at_least(32, 256)
    device: str | None = runtime(None)
    precision: str = one_of("auto", "fp32", "bf16", "int8", runtime=True)
    verbose: bool | None = runtime(None)

    def _runtime(self) -> Runtime:
        return Runtime(choose_device(self.device), self.precision, self.max_length, self.verbose)

    def _frozen(self) -> list[tuple[ModelName, Task]]:
        """The pretrained backbones that it needs as it stands, other than those in its fitted state."""
        return []

    def _carried(self) -> list[Backbone]:
        """The pretrained backbones that came with it from a saved folder."""
        return vars(self).get("backbones_", [])

    def _backbone(self, name: ModelName, task: Task) -> Backbone:
        carried = (b for b in self._carried() if (b.traits.name, b.traits.task) == (os.fspath(name), task))
        return next(carried, None) or pretrained(name, task)

    def _encoder(self, name: ModelName, readout: Readout) -> Encoder:
        return Encoder(self._backbone(name, readout.task), readout)

    def _readable(self, backbone: Backbone, texts: Sequence[str]) -> np.ndarray:
        """Which texts are in a script that a backbone can read. If any is not, the user is warned."""
        readable = np.array([backbone.can_read(text) for text in texts], dtype=bool)
        if not readable.all():
            judges = backbone.traits.task == "classifier"
            warnings.warn(
                f"The model of {type(self).__name__} cannot read the script of some of this text, so its opinion of "
                "that text is not used. Pass a multilingual one, such as "
                f"model={hub.MULTILINGUAL_CROSS_ENCODER if judges else hub.MULTILINGUAL_SENTENCE_ENCODER!r}.",
                stacklevel=1,
            )
        return readable

    def clone(self, **changes: Any) -> Self:
        twin = super().clone(**changes)
        vars(twin)["backbones_"] = self._carried()
        return twin

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"backbones_": [self._backbone(name, task) for name, task in self._frozen()]}


@dataclass(eq=False, repr=False, kw_only=True)
class ReadsQueries(UsesEncoders, Learned):
    """A learned predictor whose encoder reads the queries.

    Attributes:
        mean_label_: The mean training label, which a query gets if the model cannot read its script.
        preamble_: The wording that the training queries shared, which is left out of each query. It may be None.
    """

    if TYPE_CHECKING:  # declared for the type checker only, or they would become arguments
        preamble_: Preamble | None = dataclasses.field(init=False)

    @property
    def _describes(self) -> bool:
        """Whether it has ``_features`` that owe nothing to its training labels, for ``Select`` to learn from."""
        return False

    def _reader(self) -> Any:
        """The backbone that reads the queries, or None if another library's model does."""
        raise NotImplementedError

    def _as_read(self, queries: Queries) -> Queries:
        """The queries without the preamble that the training queries shared."""
        preamble = vars(self).get("preamble_")
        return queries.from_column(self.query).edited(preamble and preamble.remove)

    def _learn(self, train: Labelled, valid: Labelled) -> np.ndarray:
        self.preamble_, self.mean_label_ = Preamble.find(train.queries.text, train.groups), float(train.labels.mean())
        train, valid = (dataclasses.replace(part, queries=self._as_read(part.queries)) for part in (train, valid))
        return self._where_readable(valid.queries, self.learn(train, valid))

    def _without_model(self, values: np.ndarray) -> np.ndarray | float:
        """What takes the place of these predictions where the model cannot read the query."""
        return self.mean_label_

    def _where_readable(self, queries: Queries, values: np.ndarray) -> np.ndarray:
        if not len(queries) or (backbone := self._reader()) is None:
            return values
        return np.where(self._readable(backbone, queries.text), values, self._without_model(values))

    def _values(self, queries: Queries) -> np.ndarray:
        queries = self._as_read(queries)
        return self._where_readable(queries, super()._values(queries))


@dataclass(eq=False, repr=False, kw_only=True)
class Neural(ReadsQueries):
    """A predictor that trains a network. A subclass says what is read for each query, and builds the head.

    Args:
        model: The backbone: a name on the Hugging Face Hub, or a folder.
        epochs: Passes of fine-tuning. With 0 the backbone stays as it is, and only the head learns.
        learning_rate: The highest learning rate of fine-tuning.
        batch_size: The queries in one step of fine-tuning.
        checkpoint: A folder in which a long fit keeps its progress, so that the same call can resume after a kill.

    Attributes:
        network_: The encoder and the head.
        losses_: The validation loss after each epoch.
    """

    model: ModelName = hub.BERT
    epochs: int = at_least(0, 1)
    learning_rate: float = 2e-5
    batch_size: int | None = at_least(1, 16, runtime=True)
    checkpoint: str | os.PathLike[str] | None = runtime(None)

    #: How the network reads its backbone.
    _readout: ClassVar[Readout] = Summary()
    #: Whether the head is fitted before fine-tuning. A deep, new head learns next to nothing at the backbone's rate.
    _head_first: ClassVar[bool] = False
    #: The batch that ``learning_rate`` is meant for, where ``batch_size`` is None.
    _usual_batch: ClassVar[int] = 16

    def _examples(self, queries: Queries) -> Examples:
        raise NotImplementedError

    def _head(self, width: int) -> Head:
        raise NotImplementedError

    def _start(self) -> Encoder:
        """The pretrained encoder that the network starts from."""
        return self._encoder(self.model, self._readout)

    def _reader(self) -> Any:
        """The backbone that reads the queries: the network's own once there is one."""
        network = vars(self).get("network_")
        return (self._start() if network is None else network.encoder).backbone

    def _data(self, labelled: Labelled) -> Data:
        return Data(self._examples(labelled.queries), labelled.labels)

    def _schedule(self, queries: int, **changes: Any) -> Schedule:
        """How to fine-tune on this many queries."""
        usual: dict[str, Any] = {"epochs": self.epochs, "learning_rate": self.learning_rate, "seed": self.seed}
        schedule = Schedule(**usual | changes, batch_size=self.batch_size or self._usual_batch)
        return schedule.widened(queries, world()[1]) if self.batch_size is None and self._runtime().on_gpu else schedule

    def _untrained(self, head: Any = None) -> Network:
        """The pretrained encoder with a new head, which ``head`` or else ``_head`` builds from its width."""
        encoder = self._start()
        with seeded(self.seed):
            return Network(encoder, (head or self._head)(encoder.width).eval())

    def _train(self, network: Network, train: Data, valid: Data, schedule: Schedule, **options: bool) -> Trained:
        if schedule.epochs == 0:
            return fit_head(network, train, valid, self.seed, self._runtime())
        return fine_tune(network, train, valid, schedule, self._runtime(), self.checkpoint, **options)

    def learn(self, train: Labelled, valid: Labelled) -> np.ndarray:
        network, data, held = self._untrained(), self._data(train), self._data(valid)
        if self._head_first and self.epochs:
            sample = np.flatnonzero(sample_for_fitting(len(train), self.seed, _HEAD_QUERIES))
            some = Data(data.examples[sample], data.targets[sample])
            network = fit_head(network, some, held, self.seed, self._runtime()).network
        trained = self._train(network, data, held, self._schedule(len(train)))
        self.network_, self.losses_ = trained.network, trained.losses
        return self.compute(valid.queries)

    def compute(self, queries: Queries) -> np.ndarray:
        return self.network_.predict(self._examples(queries), self._runtime())

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        # A network's backbone that was not fine-tuned also serves a later fit, which then needs no download.
        backbones = [encoder.backbone] if (encoder := getattr(state.get("network_"), "encoder", None)) else []
        return super()._restore(state | {"backbones_": state["backbones_"] + backbones})
