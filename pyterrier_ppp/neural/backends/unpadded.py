"""The tuned path: a model's own layers, run without padding and without the work that its readout does not need."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from ..batches import Batch
from .adapters import Bert
from .kernels import GeluInPlace, linear_for, with_linear
from .protocol import BackEnd, States


def _joined(linears: list[Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """The weight and bias that give several linear layers' outputs in one product."""
    return torch.cat([part.weight for part in linears]), torch.cat([part.bias for part in linears])


@dataclass
class Unpadded(BackEnd):
    adapter: Bert

    pads = False

    def _attention_masks(self, base: Any, batch: Batch, tokens: torch.Tensor) -> list[torch.Tensor | None]:
        """For each block, which tokens may be attended to, or what is added to their scores."""
        real = None if batch.mask is None else batch.mask.bool()[:, None, None, :]
        bias = self.adapter.attention_bias(base, tokens, max(width for _, width in batch.blocks))
        if bias is None:
            return [real] * len(batch.blocks)
        if real is not None:
            return [bias.masked_fill(~real, -torch.inf)]
        return [bias[..., :width, :width] for _, width in batch.blocks]

    def _layer(self, layer: Any, x: torch.Tensor, batch: Batch, masks: list[Any], first_only: bool) -> torch.Tensor:
        """One layer's output, for all the tokens or for each row's first."""
        attention, linears = self.adapter.attention(layer)
        fast = getattr(attention, "projection", None)
        projected = fast(x) if fast else functional.linear(x, *_joined(linears))
        asking = slice(1 if first_only else None)
        dropout = attention.dropout.p if attention.training else 0.0
        blocks, attended = batch.split(projected.unflatten(1, (3, attention.num_attention_heads, -1))), []
        for block, mask in zip(blocks, masks, strict=True):
            query, key, value = block.permute(2, 0, 3, 1, 4).unbind()
            mask = None if mask is None else mask[:, :, asking]
            heads = functional.scaled_dot_product_attention(query[:, :, asking], key, value, mask, dropout)
            attended.append(heads.transpose(1, 2).reshape(-1, x.shape[1]))
        together = torch.cat(attended) if len(attended) > 1 else attended[0]
        x = self.adapter.after_attention(layer, together, batch.firsts(x) if first_only else x)
        return layer.output(layer.intermediate(x), x)

    def run(self, model: Any, batch: Batch, embedded: torch.Tensor | None, *, inner: bool, all_tokens: bool) -> States:
        base, before = model.base_model, []
        x = self.adapter.embed(base, base.get_input_embeddings()(batch.ids) if embedded is None else embedded, batch)
        masks = self._attention_masks(base, batch, x)
        for layer in base.encoder.layer:
            before += [x] * inner
            x = self._layer(layer, x, batch, masks, first_only=not all_tokens and layer is base.encoder.layer[-1])
        firsts = (batch.firsts(x) if all_tokens else x).float()
        with torch.autocast(x.device.type, enabled=False):
            return States(before, x, firsts, self.adapter.classify(model, firsts) if self.classifies else None)

    def _for_cpu(self, model: Any, precision: str, tolerates_int8: bool) -> Any:
        """A copy whose layers have the fastest kernels, and make fewer passes over memory."""
        kind, model = linear_for(model.config.hidden_size, precision, tolerates_int8), with_linear(model, None)
        if kind is None:
            return model
        for layer in model.base_model.encoder.layer:
            attention, linears = self.adapter.attention(layer)
            attention.projection = kind(*_joined(linears))
            for owner, name in (
                self.adapter.attention_output(layer),
                (layer.intermediate, "dense"),
                (layer.output, "dense"),
            ):
                fast = kind(getattr(owner, name).weight, getattr(owner, name).bias)
                fast.overwrite = owner is not layer.intermediate  # its input is also the layer's residual
                setattr(owner, name, fast)
            if model.config.hidden_act == "gelu":
                layer.intermediate.intermediate_act_fn = GeluInPlace()
        return model
