"""VAP3 as published: variation-aware prompt performance prediction.

An encoder reads the prompt together with each of its variations. A two-layer head makes a probability of each pair
(equation 1), and the prediction is their mean (equation 4). Training adds the loss after an FGSM attack on the token
embeddings (equations 5 to 8), which ``neural.training.step`` carries out.
"""

from typing import Any

from ...core.queries import Queries
from ...neural.tokens import Parts

#: The authors' settings for TriviaQA, as arguments of VAP3.
SETTINGS: dict[str, Any] = {"probe": False, "calibrate": False, "epochs": 2, "learning_rate": 3e-5, "batch_size": 8}


def pairs(queries: Queries, variations: bool) -> list[list[Parts]]:
    """Each prompt with each of its variations. One that has none is paired with itself.

    Without ``variations``, as in the paper's ablation, the prompt is read alone.
    """
    if not variations:
        return [[(prompt,)] for prompt in queries.text]
    both = zip(queries.text, queries.variations, strict=True)
    return [[(prompt, other) for other in others or [prompt]] for prompt, others in both]
