"""Our default: a small head on a judge's reading of the top documents, the scores and the neighbours."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
import torch

from ...core.processes import gather
from ...core.queries import Queries
from ...core.ranking import SCORE_DEPTH
from ...core.targets import Labelled
from ...learning.linear import clearly_positive, sample_for_fitting
from ...neural.inference import digest
from ...neural.network import BLOCK, Examples, Network
from ...neural.readouts import ProbedJudgment
from ...neural.training.checkpoints import Checkpoints
from ...neural.training.loop import Data, Trained
from . import features
from .evidence import TOP
from .head import LANDMARKS, EvidenceHead, targets
from .judging import judge_examples
from .method import Fit, Method
from .rules import PRETRAINED
from .store import Neighbours

#: With ``epochs=None``, a GPU tries fine-tuning from this many training queries on. On a CPU it would take most of the
#: time, for a gain of about 0.01 in Kendall.
MIN_TO_FINE_TUNE = 2000
#: The head is fitted on at most this many queries, as each takes about 50 kB meanwhile.
_HEAD_QUERIES = 25_000


@dataclass
class _Sample:
    """Queries that the frozen judge has read, ready for the head to be fitted on."""

    inputs: torch.Tensor
    labels: np.ndarray
    groups: np.ndarray

    def __add__(self, other: "_Sample") -> "_Sample":
        inputs = torch.cat([self.inputs, other.inputs])
        return _Sample(inputs, np.r_[self.labels, other.labels], np.r_[self.groups, other.groups])


def _does_better(tuned: np.ndarray, frozen: np.ndarray, valid: Labelled) -> bool:
    """Whether the squared error fell by more than its standard error. The first process decides for all."""
    gains = np.bincount(valid.groups, (frozen - valid.labels) ** 2 - (tuned - valid.labels) ** 2)
    return gather(clearly_positive(gains[np.unique(valid.groups)], standard_errors=1))[0]


class DefaultMethod(Method):
    # A head that saw a query's own group would trust neighbours more than a new group bears out.
    readout, judges_documents, skips_own_group = ProbedJudgment(), True, True

    def examples(self, queries: Queries, found: Neighbours | None) -> Examples:
        qpp, side = self.qpp, []
        if qpp.uses_scores_ and "score" not in queries.frame:
            side.append(self._typical_scores(len(queries)))
        elif qpp.uses_scores_:
            # The pretrained head sees the rest of the list, in a way that a cut-off hardly changes.
            side.append(features.score_features(queries, TOP if qpp.rule == PRETRAINED else SCORE_DEPTH))
        if found is not None:
            side.append(features.neighbour_features(found, qpp.mean_label_))
        return judge_examples(qpp, queries).with_side(*side)

    def _typical_scores(self, queries: int) -> np.ndarray:
        """The training queries' mean score features, for queries that come without scores."""
        qpp = self.qpp
        if not qpp.fitted:
            raise ValueError("The training queries have a 'score' column, so the validation queries need one too.")
        warnings.warn(
            "This NNQPP was fitted with retrieval scores and got none, so it takes them to be typical. It predicts "
            "better if it gets them, or if it is fitted with scores=False.",
            stacklevel=1,
        )
        head, width = qpp.network_.head, sum(block.width for block in features.SCORE_BLOCKS)
        end = head.plain - features.NEIGHBOUR_BLOCK.width * bool(qpp.neighbours)
        return np.tile(head.mean[end - width : end].numpy(), (queries, 1))

    def fit(self, train: Labelled, found: Neighbours | None, valid: Labelled, valid_found: Neighbours | None) -> Fit:
        """Fit the head on the frozen judge, and keep a fine-tuned judge in its place if that is clearly better."""
        qpp, runtime = self.qpp, self.qpp._runtime()
        examples, held = self.examples(train.queries, found), self.examples(valid.queries, valid_found)
        chosen = np.flatnonzero(sample_for_fitting(len(train), qpp.seed, _HEAD_QUERIES))
        encoder = None if qpp._reader() is None else qpp._start()
        head = EvidenceHead(
            width=1 if encoder is None else encoder.width,
            depth=qpp._documents_read,
            side=examples.side.shape[1],
            rule=qpp.rule,
            landmarks=min(LANDMARKS, len(chosen)),
        )
        if head.start is not None:
            head.start = qpp._pretrained_head(for_fit=True)
        frozen = Network(encoder, head)
        sample = _Sample(self._head_inputs(frozen, examples[chosen]), train.labels[chosen], train.groups[chosen])
        epochs = int(runtime.on_gpu and len(train) >= MIN_TO_FINE_TUNE) if qpp.epochs is None else qpp.epochs
        epochs *= encoder is not None
        learns_from_all, losses = valid.spare and len(chosen) == len(train), []
        if epochs or not learns_from_all:
            unseen = np.r_[self._fit_head(head, sample), frozen.predict(held, runtime)]
        if epochs:
            data, held_data = (Data(e, targets(q.labels, sample.labels)) for e, q in ((examples, train), (held, valid)))
            tuned = self._fine_tune(frozen, data, held_data, epochs)
            predicted, losses = tuned.network.predict(held, runtime), tuned.losses
            if _does_better(predicted, unseen[len(chosen) :], valid):
                return Fit(tuned.network, predicted, valid.labels, losses, fine_tuned=True)
        if learns_from_all:
            unseen = self._fit_head(head, sample + _Sample(self._head_inputs(frozen, held), valid.labels, valid.groups))
        return Fit(frozen, unseen, np.r_[sample.labels, valid.labels], losses, fine_tuned=False)

    def _fit_head(self, head: EvidenceHead, sample: _Sample) -> np.ndarray:
        side = features.SCORE_BLOCKS * self.qpp.uses_scores_ + [features.NEIGHBOUR_BLOCK] * bool(self.qpp.neighbours)
        return head.fit(sample.inputs, sample.labels, side, sample.groups, self.qpp.seed)

    def _head_inputs(self, network: Network, examples: Examples) -> torch.Tensor:
        """One pass of the frozen judge, in blocks that a checkpoint keeps."""
        runtime, head, folder = self.qpp._runtime(), network.head, self.qpp.checkpoint
        assert isinstance(head, EvidenceHead)
        judge = torch.nn.ModuleList(filter(None, [network.encoder, head.start]))
        store = folder and network.encoder and Checkpoints(folder, judge, runtime.arithmetic, head.sizes, examples.side)

        def inputs(part: Examples) -> torch.Tensor:
            def compute() -> torch.Tensor:
                return torch.from_numpy(network.apply(head.inputs, part, runtime))

            return store.remember(digest(part.flat()), compute) if store else compute()

        parts = np.array_split(np.arange(len(examples)), math.ceil(len(examples) * head.depth / BLOCK))
        return torch.cat([inputs(examples[part]) for part in parts])

    def _fine_tune(self, frozen: Network, data: Data, held: Data, epochs: int) -> Trained:
        # The head was fitted on outputs without dropout, so the encoder goes on learning without it.
        schedule = self.qpp._schedule(len(data.examples), epochs=epochs, dropout=0.0, upper_half=True)
        return self.qpp._train(frozen, data, held, schedule)
