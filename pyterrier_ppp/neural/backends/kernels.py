"""Faster layers for prediction on a CPU. They are built in memory from a model that no longer changes."""

import copy
import functools
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from ..devices import cpu_has

#: oneDNN compiles a kernel for each number of rows, so that number is rounded up to a multiple of this.
_ROW_STEP = 32
#: Narrower models gain nothing from special kernels.
_MIN_FAST_WIDTH = 128
#: The number of rows for which oneDNN lays packed weights out.
_TYPICAL_ROWS = 512
#: The relative error past which a layer is taken to be broken. Quantisation gives about 0.015.
_TRIAL_TOLERANCE = 0.05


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
        self.packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _TYPICAL_ROWS)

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
        result = product.view(torch.float32).copy_(product)  # converted in place, while it is in the processor's cache
        return torch.addcmul(self.bias, result.mul_(scale), self.scale, out=result)


class Int7Linear(FastLinear):
    """For processors without VNNI, which add pairs of products in 16 bits. With 7-bit weights that cannot overflow."""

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


@functools.cache
def _works(kind: Any) -> bool:
    """The fast layers rest on private operators of torch, which a release may change. So each is tried once."""
    random = torch.Generator().manual_seed(0)
    weight, bias, x = (torch.randn(size, generator=random) for size in ((64, 128), (64,), (5, 128)))
    expected = functional.linear(x, weight, bias)
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            return bool((kind(weight, bias)(x) - expected).norm() <= _TRIAL_TOLERANCE * expected.norm())
    except Exception:
        return False


def linear_for(width: int, precision: str, tolerates_int8: bool) -> type[FastLinear] | None:
    """The fastest layer that works here for a model of this width. None stands for torch's own."""
    fast = width >= _MIN_FAST_WIDTH and precision != "bf16" and cpu_has("avx2")
    candidates: list[Any] = [PackedLinear] * fast
    if precision == "int8" or (precision == "auto" and fast and tolerates_int8):
        candidates.insert(0, Int7Linear if cpu_has("avx2") and not cpu_has("avx512_vnni") else Int8Linear)
    return next((kind for kind in candidates if _works(kind)), None)
