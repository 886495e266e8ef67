"""NNQPP's reading of a ranking, as features from which ``Select`` learns what another pipeline would gain."""

import torch

from ...learning.features import Features
from ...neural.devices import Runtime
from ...neural.network import Examples, Network, Reading
from .pretrained import PretrainedHead
from .rules import discounts, relevance

_VARIANCE = 0.1
#: The temperatures of the softmaxes that give each document's chance of being the one answer.
_TEMPERATURES = (1, 3)


def _table(head: PretrainedHead, reading: Reading) -> torch.Tensor:
    logits, features = head.logits(reading), head.features(reading)
    weights, predicted = discounts(logits) / discounts(logits)[0], head.predict(features)
    worths = [relevance(logits), *((logits / temperature).softmax(1) for temperature in _TEMPERATURES)]
    # What the judge thinks that its own order would gain. That counts only as far as it likes its best document.
    gains = torch.stack([(worth.sort(descending=True).values - worth) @ weights for worth in worths], 1)
    return torch.column_stack([predicted, predicted**2, gains, gains * worths[0].amax(1, keepdim=True), features])


def features(network: Network, examples: Examples, runtime: Runtime) -> Features:
    """The unfitted prediction, the room for reordering, and the pretrained head's features."""
    head = network.head
    assert isinstance(head, PretrainedHead)
    return Features.of(network.apply(lambda reading: _table(head, reading), examples, runtime), _VARIANCE)
