"""Encoding many inputs: each distinct one once, in batches of like length, shared among processes."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pyterrier as pt
import torch

from ..core.processes import gather, world
from .devices import Runtime, side_by_side, within_memory
from .encoder import Encoder
from .tokens import Parts, Rows, by_length

#: Tokens a batch. A CPU is fastest when a batch stays in its cache.
CPU_BUDGET, GPU_BUDGET = 768, 131_072
#: Fewer inputs than this are not worth sharing, so a single query never waits for another process.
MIN_SHARED = 64


def run_rows(encoder: Encoder, rows: Rows, runtime: Runtime) -> torch.Tensor:
    """The output for each row, from an encoder that is already on the device."""

    def run_batch(index: np.ndarray) -> torch.Tensor:
        batch = rows.batch(index, runtime.device, encoder.padding(int(rows.lengths[index[0]]), runtime))
        # Other models may keep tensors that they make, which training could then not use.
        with torch.inference_mode(encoder.unpadded), torch.no_grad(), runtime.autocast(training=False):
            return encoder(batch, encoder.embed(batch))

    def run(budget: int) -> torch.Tensor:
        output = torch.empty(len(rows.lengths), encoder.outputs, device=runtime.device)
        batches, done = by_length(rows.lengths, budget), 0
        parts = side_by_side(run_batch, batches) if runtime.device.type == "cpu" else map(run_batch, batches)
        for part in pt.tqdm(parts, desc="encoding", total=len(batches), leave=False) if runtime.verbose else parts:
            output[done : (done := done + len(part))] = part
        return output.cpu()[np.argsort(np.concatenate(batches))]

    return within_memory(run, GPU_BUDGET if runtime.on_gpu else CPU_BUDGET)[0]


def digest(inputs: Sequence[Parts]) -> str:
    total = hashlib.sha256()
    for parts in inputs:
        total.update(ascii(parts).encode())
    return total.hexdigest()


def encode(encoder: Encoder, inputs: Sequence[Parts], runtime: Runtime, prepare: bool = True) -> torch.Tensor:
    """One output a row of ``inputs``, on the CPU. ``prepare=False`` is for an encoder that is being trained."""
    numbers: dict[Parts, int] = {}
    places = [numbers.setdefault(parts, len(numbers)) for parts in inputs]
    distinct = list(numbers)
    rank, size = world()
    shared = size > 1 and len(distinct) >= max(MIN_SHARED, size) and len(set(gather(digest(distinct)))) == 1
    mine = distinct[len(distinct) * rank // size : len(distinct) * (rank + 1) // size] if shared else distinct
    rows = encoder.layout.rows(mine, min(runtime.max_length, encoder.limit))
    output = run_rows(encoder.prepared(runtime) if prepare else encoder, rows, runtime)
    if shared:
        output = torch.from_numpy(np.concatenate(gather(output.numpy())))
    return output if len(distinct) == len(inputs) else output[places]


def unit_vectors(encoder: Encoder, texts: Sequence[str], runtime: Runtime) -> np.ndarray:
    return torch.nn.functional.normalize(encode(encoder, [(text,) for text in texts], runtime)).numpy()
