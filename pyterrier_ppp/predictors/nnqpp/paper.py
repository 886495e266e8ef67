"""NN-QPP as published (Ebrahimi, Khodabakhsh, Arabzadeh and Bagheri).

The store finds the training query that is nearest to a new one. A cross-encoder reads both queries, the known
effectiveness of the nearest one and the first retrieved document, and is trained to give the new query's effectiveness.
"""

from typing import Any

from ir_measures import AP

from ...core.queries import Queries
from ...core.targets import Labelled
from ...neural.heads import LogitHead
from ...neural.network import Examples
from ...neural.readouts import Judgment
from ...neural.training.loop import Data
from .method import Fit, Method
from .store import Neighbours

#: The paper's settings, as arguments of NNQPP.
SETTINGS: dict[str, Any] = {
    "layout": "joint",
    "depth": 1,
    "neighbours": 1,
    "scores": False,
    "measure": AP @ 20,
    "epochs": 1,
    "batch_size": 16,
    "learning_rate": 2e-5,
    "max_length": 512,
}


class PaperMethod(Method):
    readout, judges_documents, skips_own_group = Judgment(), False, False

    def examples(self, queries: Queries, found: Neighbours | None) -> Examples:
        """One input a query: the query and its nearest neighbour, then that neighbour's label and the document."""
        assert found is not None
        nearest = zip(found.rows[:, 0], found.labels[:, 0], strict=True)
        neighbours = [
            (self.qpp.store_.texts[entry], f"{label:.4f}") if entry >= 0 else ("", "") for entry, label in nearest
        ]
        pairs = self.qpp._pairs(self.qpp._reader(), queries, 1)
        return Examples.of(
            [[(query, *near, passage)] for [(query, passage)], near in zip(pairs, neighbours, strict=True)]
        )

    def fit(self, train: Labelled, found: Neighbours | None, valid: Labelled, valid_found: Neighbours | None) -> Fit:
        """Train the whole cross-encoder, with the cross-entropy between the sigmoid of its logit and the label."""
        qpp, epochs = self.qpp, 1 if self.qpp.epochs is None else self.qpp.epochs
        data = Data(self.examples(train.queries, found), train.labels)
        held = Data(self.examples(valid.queries, valid_found), valid.labels)
        start = qpp._untrained(lambda width: LogitHead(width, frozen=epochs == 0))
        trained = qpp._train(start, data, held, qpp._schedule(len(train), epochs=epochs))
        unseen = trained.network.predict(held.examples, qpp._runtime())
        return Fit(trained.network, unseen, valid.labels, trained.losses, fine_tuned=epochs > 0)
