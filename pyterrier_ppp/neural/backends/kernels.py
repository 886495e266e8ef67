"""Faster layers for prediction on a CPU. They are built in memory from a model that no longer changes."""

import copy
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from . import unpadded as bert

#: oneDNN compiles a kernel for each number of rows, so that number is rounded up to a multiple of this.
_ROW_STEP = 32


class FastLinear(nn.Module):
    """Stands in for ``nn.Linear``, and is built from its weight and bias."""

    #: Whether it may write over its input, which nothing else then reads.
    overwrite = False


class PackedLinear(FastLinear):
    """Full precision, with the weights laid out once for oneDNN."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor | None) -> None:
        super().__init__()
        # Some models read a layer's ``weight`` for its type.
        self.weight, self.bias = weight, bias
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 512)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


def quantise(x: torch.Tensor, largest: int = 127, overwrite: bool = False) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row as int8 with a scale of its own, so that no row depends on another."""
    scale = torch.maximum(x.amax(1, keepdim=True), x.amin(1, keepdim=True).neg_()).clamp_min_(1e-12).div_(largest)
    return torch.mul(x, scale.reciprocal(), out=x if overwrite else None).round_().to(torch.int8), scale


class Int8Linear(FastLinear):
    """Weights are quantised by output channel and inputs by token. The integer product is exact."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor) -> None:
        super().__init__()
        codes, scale = quantise(weight.detach())
        self.codes, self.scale, self.bias = codes.t().contiguous(), scale.flatten(), bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        codes, scale = quantise(x, overwrite=self.overwrite)
        product = torch._int_mm(codes, self.codes)
        result = product.view(torch.float32).copy_(product)  # in place, element by element, while it is in the cache
        return torch.addcmul(self.bias, result.mul_(scale), self.scale, out=result)


class Int7Linear(FastLinear):
    """The same without VNNI, where pairs of products are added in 16 bits. With 7-bit weights that is still exact."""

    def __init__(self, weight: torch.Tensor, bias: torch.Tensor) -> None:
        super().__init__()
        codes, scale = quantise(weight.detach(), largest=64)
        self.packed, self.bias = torch.ops.onednn.qlinear_prepack(codes, None), bias
        self.scale, self.zeros = scale.flatten(), torch.zeros(len(codes), dtype=torch.int64)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        codes, scale = quantise(x, overwrite=self.overwrite)
        # oneDNN's fast kernels take unsigned input. Flipping the sign bit adds 128.
        unsigned = functional.pad(codes.view(torch.uint8), (0, 0, 0, -len(x) % _ROW_STEP)).bitwise_xor_(128)
        result = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, 128, self.packed, self.scale, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )[: len(x)]
        return torch.addcmul(self.bias, result, scale, out=result)


class GeluInPlace(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.ops.aten.gelu_(x)


def with_linear(module: nn.Module, kind: type[FastLinear] | None) -> Any:
    """A copy that shares the module's weights, with each linear layer replaced."""
    if type(module) is nn.Linear:
        return kind(module.weight, module.bias) if kind else module
    twin = copy.copy(module)
    # transformers adds hooks to each copy, and would record every layer twice if they shared them.
    twin._forward_hooks = module._forward_hooks.copy()
    twin._modules = {k: None if m is None else with_linear(m, kind) for k, m in module._modules.items()}
    return twin


def bert_layers(layers: Any, kind: type[FastLinear], activation: str) -> nn.ModuleList:
    """Copies of a BERT's layers for ``bert.hidden_states``, which make fewer passes over memory."""
    copies = with_linear(layers, None)
    for layer in copies:
        layer.attention.self.projection = kind(*bert.projection(layer.attention.self))
        for part in (layer.attention.output, layer.intermediate, layer.output):
            part.dense = kind(part.dense.weight, part.dense.bias)
        layer.attention.output.dense.overwrite = layer.output.dense.overwrite = True
        if activation == "gelu":
            layer.intermediate.intermediate_act_fn = GeluInPlace()
    return copies
