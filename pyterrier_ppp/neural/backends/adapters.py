"""Where each architecture of the tuned path differs from BERT. To add one, write a class here and list it."""

from typing import Any

import torch

from ..batches import Batch


def first_position(base: Any) -> int:
    """RoBERTa's and MPNet's positions start after the padding index."""
    padding = getattr(getattr(base, "embeddings", None), "padding_idx", None)
    return 0 if padding is None else padding + 1


class Bert:
    def embed(self, base: Any, embedded: torch.Tensor, batch: Batch) -> torch.Tensor:
        """The input of the first layer, for all the batch's tokens as one long row."""
        positions = batch.positions[None] + first_position(base)
        types = batch.types[None].clamp(max=base.config.type_vocab_size - 1)
        return base.embeddings(inputs_embeds=embedded[None], token_type_ids=types, position_ids=positions)[0]

    def attention(self, layer: Any) -> tuple[Any, list[Any]]:
        """A layer's self-attention, and its linear layers for queries, keys and values."""
        attention = layer.attention.self
        return attention, [attention.query, attention.key, attention.value]

    def attention_bias(self, base: Any, like: torch.Tensor, width: int) -> torch.Tensor | None:
        """What is added to the attention scores: [1, head, token, token]."""
        return None

    def attention_output(self, layer: Any) -> tuple[Any, str]:
        """The module that holds the linear layer after the attention, and that layer's name."""
        return layer.attention.output, "dense"

    def after_attention(self, layer: Any, attended: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
        return layer.attention.output(attended, residual)

    def classify(self, model: Any, firsts: torch.Tensor) -> torch.Tensor:
        """The logits, from each row's first vector."""
        return model.classifier(model.dropout(model.base_model.pooler(firsts[:, None])))


class Roberta(Bert):
    """Its classifier has its own pooling."""

    def classify(self, model: Any, firsts: torch.Tensor) -> torch.Tensor:
        return model.classifier(firsts[:, None])


class Electra(Roberta):
    """Its embeddings may be narrower than its layers."""

    def embed(self, base: Any, embedded: torch.Tensor, batch: Batch) -> torch.Tensor:
        tokens = super().embed(base, embedded, batch)
        return base.embeddings_project(tokens) if hasattr(base, "embeddings_project") else tokens


class MPNet(Roberta):
    """It has no token types, and its attention depends on the distance between two tokens."""

    def embed(self, base: Any, embedded: torch.Tensor, batch: Batch) -> torch.Tensor:
        positions = batch.positions[None] + first_position(base)
        return base.embeddings(inputs_embeds=embedded[None], position_ids=positions)[0]

    def attention(self, layer: Any) -> tuple[Any, list[Any]]:
        attention = layer.attention.attn
        return attention, [attention.q, attention.k, attention.v]

    def attention_bias(self, base: Any, like: torch.Tensor, width: int) -> torch.Tensor:
        return base.encoder.compute_position_bias(like.new_empty(1, width, 0))

    def attention_output(self, layer: Any) -> tuple[Any, str]:
        return layer.attention.attn, "o"

    def after_attention(self, layer: Any, attended: torch.Tensor, residual: torch.Tensor) -> torch.Tensor:
        attention = layer.attention
        return attention.LayerNorm(attention.dropout(attention.attn.o(attended)) + residual)


_ADAPTERS = {"bert": Bert, "roberta": Roberta, "xlm-roberta": Roberta, "electra": Electra, "mpnet": MPNet}


def adapter_for(config: Any) -> Bert | None:
    absolute = getattr(config, "position_embedding_type", "absolute") == "absolute"
    usual = absolute and not getattr(config, "is_decoder", False)
    return _ADAPTERS[config.model_type]() if usual and config.model_type in _ADAPTERS else None
