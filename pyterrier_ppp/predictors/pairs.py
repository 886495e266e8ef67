"""The pairs of a query and a document that a relevance model reads."""

from dataclasses import dataclass

import numpy as np

from ..core.documents import ReadsDocuments
from ..core.excerpts import Passage
from ..core.frames import regroup
from ..core.jobs import once_each
from ..core.queries import Queries
from ..neural import hub
from ..neural.backbone import Backbone
from ..neural.encoder import Encoder
from ..neural.predictor import UsesEncoders
from ..neural.tokens import Parts


def trained_judge(encoder: Encoder) -> Encoder:
    traits = encoder.backbone.traits
    if not traits.trained:
        raise RuntimeError(
            f"model={traits.name!r} has no trained relevance head, so it cannot judge documents as it is. "
            f"Name a cross-encoder such as {hub.CROSS_ENCODER!r}, or fit an NNQPP."
        )
    return encoder


@dataclass(eq=False, repr=False, kw_only=True)
class ReadsPairs(UsesEncoders, ReadsDocuments):
    """A stage whose encoder reads documents."""

    def _passages(self, backbone: Backbone, queries: Queries, depth: int, paired: bool = False) -> list[list[str]]:
        """The part of each top document that the backbone has room for, beside its query (``paired``) or alone."""
        return self._excerpts(backbone, queries, self.documents(queries, depth), paired)

    def _excerpts(self, backbone: Backbone, queries: Queries, texts: list[list[str]], paired: bool) -> list[list[str]]:
        length = min(self.max_length, backbone.traits.limit)
        room = backbone.layout.room(length, parts=1 + paired)

        def cut(lists: list[tuple[str, list[str]]]) -> list[list[str]]:
            return room.passages([query for query, _ in lists], [own for _, own in lists], beside_query=paired)

        return once_each(backbone, ("excerpts", length, paired), list(zip(queries.text, texts, strict=True)), cut)

    def _pairs(self, backbone: Backbone, queries: Queries, depth: int) -> list[list[Parts]]:
        """Each query with each of its top documents."""
        return self._paired(backbone, queries, self._passages(backbone, queries, depth, paired=True))

    def _paired(self, backbone: Backbone, queries: Queries, passages: list[list[str]]) -> list[list[Parts]]:
        """Where the query or the passage is in a script that the backbone cannot read, the pair has no passage, so
        that the backbone can form no opinion of it."""
        sizes = [len(texts) for texts in passages]
        flat = [(query, text) for query, texts in zip(queries.text, passages, strict=True) for text in texts]
        readable = np.repeat([backbone.can_read(query) for query in queries.text], sizes)
        readable[readable] = self._readable(
            backbone, [text for (_, text), ok in zip(flat, readable, strict=True) if ok]
        )
        return regroup([pair if ok else (pair[0], Passage()) for pair, ok in zip(flat, readable, strict=True)], sizes)
