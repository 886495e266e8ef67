"""What our default reads: a frozen encoder's vectors of a prompt and its variations, and perhaps the LLM's states."""

import numpy as np

from ...core.frames import regroup
from ...core.queries import Queries
from ...learning.features import Features
from ...llm.answers import Answer
from ...llm.engine import FIRST_TOKEN
from ...neural.devices import Runtime
from ...neural.encoder import Encoder
from ...neural.network import Examples, read

#: The prior variance of a block, and the standard errors of cross-validated gain for which it takes another.
_VARIANCE, _EVIDENCE = 0.1, 0.5


def prompt_features(encoder: Encoder, queries: Queries, variations: bool, runtime: Runtime) -> Features:
    """Halfway between each prompt's vector and the mean vector of all its phrasings. One in a script that the encoder
    cannot read has none."""
    phrasings = queries.wordings if variations else [[text] for text in queries.text]
    blocks = read(encoder, Examples.of([[(text,) for text in texts] for texts in phrasings]), 1, runtime)
    vectors = np.concatenate(
        [(r.vectors[:, 0] + r.vectors.sum(1) / r.present.sum(1, keepdim=True)) / 2 for r in blocks]
    )
    vectors[[not encoder.backbone.can_read(text) for text in queries.text]] = np.nan
    return Features.of(vectors, _VARIANCE, _EVIDENCE)


def _uncertainty(first_tokens: np.ndarray) -> list[float]:
    """From the columns ``FIRST_TOKEN`` for each phrasing: how sure the LLM is of the prompt's first token, how sure it
    is on average, and the share of variations whose reply would begin with the same token."""
    sure, ids = np.c_[np.exp(first_tokens[:, 0]), first_tokens[:, 1:-1]], first_tokens[:, -1]
    return [*sure[0], *sure.mean(0), np.mean(ids[1:] == ids[0]) if len(ids) > 1 else np.nan]


def llm_features(answer: Answer, queries: Queries, variations: bool) -> Features:
    """The LLM's states, mixed over the phrasings as the encoder's vectors are, and its first token's uncertainty."""
    prompts, width = answer._prompts(queries, variations), len(FIRST_TOKEN)
    tables = regroup(answer.llm._signals([prompt for own in prompts for prompt in own]), map(len, prompts))
    states = np.stack([(table[0, :-width] + table[:, :-width].mean(0)) / 2 for table in tables])
    uncertainty = np.array([_uncertainty(table[:, -width:]) for table in tables], np.float32)
    return Features.of(states, _VARIANCE, _EVIDENCE) + Features.of(uncertainty, _VARIANCE, _EVIDENCE)
