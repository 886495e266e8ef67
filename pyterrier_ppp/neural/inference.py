"""Encoding many inputs: each distinct one once, in batches of like length, and during a fit shared among processes."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch

from ..core.excerpts import Passage
from ..core.jobs import in_a_job, once_each
from ..core.processes import gather, world
from ..core.progress import progress
from .backbone import Backbone
from .batches import Rows, by_length
from .devices import Runtime, side_by_side, within_memory
from .encoder import Encoder, Outputs
from .tokens import Parts

#: Tokens a batch. A CPU is fastest when a batch stays in its cache.
CPU_BUDGET, GPU_BUDGET = 768, 131_072
#: An unpadded batch is filled up to a multiple of this many tokens.
_TOKEN_STEP = 32
#: Fewer inputs than this are not worth sharing among processes.
MIN_SHARED = 64


def run_rows(encoder: Encoder, rows: Rows, runtime: Runtime) -> Outputs:
    """The outputs for all the rows, on the CPU, from an encoder that is already on the device."""
    backbone = encoder.backbone

    def padded(longest: int) -> int | None:
        return backbone.padding(longest, runtime)

    def run_batch(index: np.ndarray) -> Outputs:
        batch = rows.batch(index, runtime.device, padded(int(rows.lengths[index[0]])))
        # Inference mode is quicker, but a model's own code may keep tensors, which training could then not use.
        with torch.inference_mode(not backbone.back_end.pads), torch.no_grad(), backbone.autocast(runtime, False):
            return encoder(batch.rounded(_TOKEN_STEP))

    def run(budget: int) -> Outputs:
        count, done = len(rows.lengths), 0
        outputs = [torch.empty(size, device=runtime.device) for size in ((count, encoder.width), (count,))]
        batches = by_length(rows.lengths, budget, padded)
        results = map(run_batch, batches) if runtime.on_gpu else side_by_side(run_batch, batches)
        for result, index in zip(
            progress(results, encoder.readout.step, len(batches), runtime.verbose), batches, strict=True
        ):
            for output, values in zip(outputs, result, strict=True):
                output[done : done + len(index)] = values[: len(index)]
            done += len(index)
        order = np.argsort(np.concatenate(batches))
        return Outputs(*(output.cpu()[order] for output in outputs))

    return within_memory(run, GPU_BUDGET if runtime.on_gpu else CPU_BUDGET)[0]


def digest(inputs: Sequence[Parts]) -> str:
    total = hashlib.sha256()
    for parts in inputs:
        total.update(ascii(parts).encode())
    return total.hexdigest()


def _encode(encoder: Encoder, inputs: Sequence[Parts], runtime: Runtime, prepare: bool) -> Outputs:
    numbers: dict[Parts, int] = {}
    places = [numbers.setdefault(parts, len(numbers)) for parts in inputs]
    distinct, backbone = list(numbers), encoder.backbone
    rank, size = world()
    shared = size > 1 and len(distinct) >= max(MIN_SHARED, size) and len(set(gather(digest(distinct)))) == 1
    mine = distinct[len(distinct) * rank // size : len(distinct) * (rank + 1) // size] if shared else distinct
    rows = backbone.layout.rows(mine, backbone.max_length(runtime))
    outputs = run_rows(Encoder(backbone.prepared(runtime), encoder.readout) if prepare else encoder, rows, runtime)
    if shared:
        outputs = Outputs(*(torch.from_numpy(np.concatenate(gather(output.numpy()))) for output in outputs))
    return outputs if len(distinct) == len(inputs) else Outputs(*(output[places] for output in outputs))


def encode(encoder: Encoder, inputs: Sequence[Parts], runtime: Runtime, prepare: bool = True) -> Outputs:
    """The outputs for ``inputs``, on the CPU. ``prepare=False`` is for an encoder that is being trained."""
    if not (prepare and inputs and in_a_job()):
        return _encode(encoder, inputs, runtime, prepare)

    def compute(new: list[tuple[Parts, list[bool]]]) -> list[np.ndarray]:
        vectors, logits = _encode(encoder, [parts for parts, _ in new], runtime, prepare)
        return [row.copy() for row in np.c_[logits.numpy(), vectors.numpy()]]  # a view would keep the whole table

    own, *wider = ((readout, runtime.arithmetic) for readout in (encoder.readout, *encoder.readout.extensions()))
    # A passage is cut in another way than a prompt with the same text.
    items = [(parts, [isinstance(part, Passage) for part in parts]) for parts in inputs]
    rows = once_each(encoder.backbone, own, items, compute, also=wider)
    table = torch.from_numpy(np.stack([row[: 1 + encoder.width] for row in rows]))
    return Outputs(table[:, 1:].contiguous(), table[:, 0].contiguous())


def with_prefix(backbone: Backbone, text: str) -> Parts:
    """A query or a passage as a sentence encoder expects it."""
    traits = backbone.traits
    return (Passage(traits.document_prefix + text) if isinstance(text, Passage) else traits.query_prefix + text,)


def unit_vectors(encoder: Encoder, texts: Sequence[str], runtime: Runtime) -> np.ndarray:
    """A sentence encoder's vector for each text, of length 1."""
    vectors = encode(encoder, [with_prefix(encoder.backbone, text) for text in texts], runtime).vectors
    return torch.nn.functional.normalize(vectors).numpy()
