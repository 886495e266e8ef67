"""What NNQPP asks of each of its two methods: the paper's, and our default."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ...core.queries import Queries
from ...core.targets import Labelled
from ...neural.network import Examples, Network
from ...neural.readouts import Readout
from .store import Neighbours


@dataclass
class Fit:
    """The result of learning."""

    network: Network
    #: Predictions, each from a model that had not learned from its query, and the labels of those queries.
    #: The validation queries are the last of them.
    unseen: np.ndarray
    labels: np.ndarray
    losses: list[float]
    fine_tuned: bool


@dataclass
class Method:
    #: The NNQPP, which holds the arguments, the store and what has been fitted.
    qpp: Any

    readout: ClassVar[Readout]
    #: Whether the encoder's logit for a document is a judgment of that document alone.
    judges_documents: ClassVar[bool]
    #: Whether a training query takes its neighbours from outside its own group.
    skips_own_group: ClassVar[bool]

    def examples(self, queries: Queries, found: Neighbours | None) -> Examples:
        """What the fitted network reads for each query."""
        raise NotImplementedError

    def fit(self, train: Labelled, found: Neighbours | None, valid: Labelled, valid_found: Neighbours | None) -> Fit:
        raise NotImplementedError
