"""Our default: logistic regression on a frozen encoder's vectors of a prompt and its variations."""

import numpy as np

from ...core.queries import Queries
from ...core.targets import Labelled
from ...learning.linear import Block, Logistic, fit_logistic, sample_for_fitting
from ...neural.devices import Runtime
from ...neural.encoder import Encoder
from ...neural.network import Examples, read

#: The prior variance of the probe, and the standard errors of cross-validated gain for which it takes another.
_VARIANCE, _EVIDENCE = 0.1, 0.5


def prompt_vectors(encoder: Encoder, queries: Queries, variations: bool, runtime: Runtime) -> np.ndarray:
    """Halfway between each prompt's vector and the mean vector of all its phrasings."""
    others = queries.variations if variations else [[]] * len(queries)
    phrasings = [dict.fromkeys([prompt, *more]) for prompt, more in zip(queries.text, others, strict=True)]
    blocks = read(encoder, Examples.of([[(text,) for text in texts] for texts in phrasings]), 1, runtime)
    return np.concatenate([(r.vectors[:, 0] + r.vectors.sum(1) / r.present.sum(1, keepdim=True)) / 2 for r in blocks])


def fit_probe(vectors: np.ndarray, train: Labelled, seed: int) -> tuple[Logistic, np.ndarray, np.ndarray]:
    """The probe, its cross-validated predictions for the prompts that it was fitted on, and their labels."""
    sample = sample_for_fitting(len(train), seed)
    block = Block(width=vectors.shape[1], variance=_VARIANCE, evidence=_EVIDENCE)
    return *fit_logistic(vectors[sample], train.labels[sample], [block], train.groups[sample], seed), train.labels[
        sample
    ]
