"""Runs a Hugging Face BERT's own layers without padding, and without the work that its first vector does not need."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import functional

from ..tokens import Batch


def supports(config: Any) -> bool:
    absolute = getattr(config, "position_embedding_type", "absolute") == "absolute"
    return config.model_type == "bert" and absolute and not config.is_decoder


def projection(attention: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """The weight and bias that give queries, keys and values in one product."""
    parts = attention.query, attention.key, attention.value
    return torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts])


def hidden_states(bert: Any, embedded: torch.Tensor, batch: Batch, first_only: bool) -> Iterator[torch.Tensor]:
    """The tokens' vectors before and after each layer. With ``first_only``, the last are of first tokens only."""
    x = bert.embeddings(
        inputs_embeds=embedded[None], token_type_ids=batch.types[None], position_ids=batch.positions[None]
    )[0]
    mask = None if batch.mask is None else batch.mask.bool()[:, None, None, :]
    for layer in bert.encoder.layer:
        yield x
        attention = layer.attention.self
        fast = getattr(attention, "projection", None)
        projected = fast(x) if fast else functional.linear(x, *projection(attention))
        blocks = batch.split(projected.unflatten(1, (3, attention.num_attention_heads, -1)))
        inputs = [block.permute(2, 0, 3, 1, 4).unbind() for block in blocks]
        if first_only and layer is bert.encoder.layer[-1]:
            x = batch.firsts(x)
            inputs = [(query[:, :, :1], key, value) for query, key, value in inputs]
        dropout = attention.dropout.p if attention.training else 0.0
        attended = [
            functional.scaled_dot_product_attention(query, key, value, mask, dropout)
            .transpose(1, 2)
            .reshape(-1, x.shape[1])
            for query, key, value in inputs
        ]
        x = layer.attention.output(torch.cat(attended) if len(attended) > 1 else attended[0], x)
        x = layer.output(layer.intermediate(x), x)
    yield x
