"""Two pretend CUDA devices, on which the GPU code can be tested without one.

torch's dispatcher, autograd and autocast see real "cuda" tensors, and the arithmetic is done on the CPU. Mixing devices
is an error, as on a GPU, and each operation that would make the host wait for the device is recorded in ``waits``.
Nothing is known of real kernels, NCCL, memory or speed. ``install`` cannot be undone, so it needs its own process.

    python tests/simulated_gpu.py PROGRAM [ARGUMENTS]
"""

import contextlib
import runpy
import sys
import types
from pathlib import Path

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
DEVICES = 2
#: What has waited for the device, and the devices and number types of the matrix products so far.
waits, products = [], set()
_state = types.SimpleNamespace(current=0, in_backward=False)

_COPIES = (aten._to_copy.default, aten.copy_.default)
_INDEXING = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default)
#: The host needs the result of these, or its size, before it can go on.
_READ_BY_THE_HOST = (
    aten._local_scalar_dense.default,
    aten.nonzero.default,
    aten.equal.default,
    aten.masked_select.default,
)
_PRODUCTS = (aten.mm.default, aten.addmm.default, aten.linear.default)


class OnDevice(torch.Tensor):
    """A tensor that says it is on ``place``, and keeps its numbers in the CPU tensor ``numbers``."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, numbers, place):
        layout = {"strides": numbers.stride(), "storage_offset": numbers.storage_offset(), "dtype": numbers.dtype}
        with torch.inference_mode(numbers.is_inference()):
            tensor = cls._make_wrapper_subclass(cls, numbers.shape, device=place, dispatch_device=True, **layout)
        tensor.numbers, tensor.place = numbers, place
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, _, arguments=(), options=None):
        return _execute(operation, arguments, options or {})

    def __repr__(self):
        return f"{self.numbers} on {self.place}"

    def tolist(self):
        return self.cpu().tolist()

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        return torch.nn.Parameter(twin, self.requires_grad) if isinstance(self, torch.nn.Parameter) else twin

    def __reduce_ex__(self, protocol):
        return self.numbers.detach().__reduce_ex__(protocol)


def _lstm_cell(from_input, from_hidden, cell, input_bias=None, hidden_bias=None):
    """CUDA's fused LSTM cell, which has no CPU kernel. It also returns its gates, for the backward pass."""
    sums = (from_input + from_hidden + (0 if input_bias is None else input_bias + hidden_bias)).chunk(4, 1)
    write, keep, new, show = (x.tanh() if i == 2 else x.sigmoid() for i, x in enumerate(sums))
    cell = keep * cell + write * new
    return show * cell.tanh(), cell, torch.cat([write, keep, new, show], 1)


def _lstm_cell_backward(to_hidden, to_cell, before, after, gates, has_bias):
    write, keep, new, show = gates.chunk(4, 1)
    to_hidden, to_cell = (torch.zeros_like(after) if x is None else x for x in (to_hidden, to_cell))
    to_cell = to_cell + aten.tanh_backward(to_hidden * show, after.tanh())
    parts = [
        aten.sigmoid_backward(to_cell * new, write),
        aten.sigmoid_backward(to_cell * before, keep),
        aten.tanh_backward(to_cell * write, new),
        aten.sigmoid_backward(to_hidden * after.tanh(), show),
    ]
    return torch.cat(parts, 1), to_cell * keep, torch.cat(parts, 1).sum(0) if has_bias else None


_CUDA_ONLY = {
    aten._thnn_fused_lstm_cell.default: _lstm_cell,
    aten._thnn_fused_lstm_cell_backward_impl.default: _lstm_cell_backward,
    aten._softmax.default: lambda x, dim, to_float: aten._softmax(x.float() if to_float else x, dim, False),
}


def _check(operation, arguments, options, tensors):
    """Refuse what a GPU refuses, and record what it waits for. A single number may stay on the host."""
    places = {t.place for t in tensors if isinstance(t, OnDevice)}
    on_host = [t for t in tensors if not isinstance(t, OnDevice) and t.dim()]
    if operation in _COPIES:
        target = options.get("device") if operation is aten._to_copy.default else arguments[0].device
        downloads = target is not None and target.type == "cpu"
        if downloads or (on_host and not (options.get("non_blocking") or True in arguments[2:])):
            waits.append("download" if downloads else "blocking upload")
        return
    if operation in _INDEXING and isinstance(arguments[0], OnDevice):
        indices = [index for index in arguments[1] if index is not None]
        if any(not isinstance(index, OnDevice) or index.dtype == torch.bool for index in indices):
            waits.append("index on the host, or a mask")
        on_host = [t for t in on_host if not any(t is index for index in indices)]
    if len(places) + bool(on_host) > 1:
        raise RuntimeError(
            f"Expected all tensors to be on the same device in {operation}: {[t.device for t in tensors]}"
        )
    if operation in _READ_BY_THE_HOST:
        waits.append(str(operation))
    if operation in _PRODUCTS:
        products.add((str(*places), tensors[0].dtype))


def _execute(operation, arguments, options):
    # The autograd engine would ask a "cuda" gradient for its stream, so during a backward pass it is told "meta".
    backward = _state.in_backward or torch._C._current_graph_task_id() != -1
    if operation is torch.ops.prim.device.default:
        return torch.device("meta", arguments[0].place.index) if backward else arguments[0].place
    target = options.get("device")
    if backward and target is not None and target.type == "meta":
        options = options | {"device": (target := torch.device("cuda", target.index))}
    tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
    source = next((t.place for t in tensors if isinstance(t, OnDevice)), None)
    if source is None and (target is None or target.type != "cuda"):
        return operation(*arguments, **options)
    _check(operation, arguments, options, tensors)
    place = target or source
    place = torch.device("cuda", _state.current) if place == torch.device("cuda") else place
    options = options if target is None else options | {"device": torch.device("cpu")}
    arguments, options = tree_map(lambda leaf: getattr(leaf, "numbers", leaf), (arguments, options))
    with torch._C._DisableAutocast():
        result = _CUDA_ONLY.get(operation, operation)(*arguments, **options)
    changed_in_place = {id(getattr(t, "numbers", t)): t for t in tensors if operation._schema.is_mutable}

    def placed(leaf):
        if id(leaf) in changed_in_place:
            return changed_in_place[id(leaf)]
        return OnDevice(leaf, place) if isinstance(leaf, torch.Tensor) and place.type == "cuda" else leaf

    return tree_map(placed, result)


class _Operations(TorchDispatchMode):
    """Sees the operations that make a tensor on a device from nothing."""

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        return _execute(operation, arguments, options or {})


class _Functions(TorchFunctionMode):
    """Sees the functions that turn Python values into device tensors where the dispatcher cannot be reached."""

    def __torch_function__(self, function, _, arguments=(), options=None):
        options = dict(options or {})
        if function in (torch.Tensor.backward, torch.autograd.grad):
            _state.in_backward = True
            try:
                return function(*arguments, **options)
            finally:
                _state.in_backward = False
        if function in (torch.tensor, torch.as_tensor) and not isinstance(arguments[0], torch.Tensor):
            place = options.pop("device", None)
            return function(*arguments, **options) if place is None else function(*arguments, **options).to(place)
        if arguments and isinstance(first := arguments[0], OnDevice):
            if function is torch.Tensor.new_tensor:
                return torch.tensor(arguments[1], dtype=options.get("dtype", first.dtype)).to(first.device)
            if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
                index = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
                index = tuple(torch.tensor(i) if isinstance(i, list | np.ndarray) else i for i in index)
                values = [v if torch.is_tensor(v) else torch.tensor(v, dtype=first.dtype) for v in arguments[2:]]
                arguments = (first, index, *values)
        return function(*arguments, **options)


def _set_device(device):
    _state.current = device if isinstance(device, int) else torch.device(device).index


_entered = contextlib.ExitStack()


def install():
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("simulated")
    torch._C._ensureCUDADeviceGuardSet()
    vars(torch.cuda).update(
        dict.fromkeys(("init", "_lazy_init", "empty_cache", "synchronize"), lambda *_, **__: None),
        is_available=lambda: True,
        is_bf16_supported=lambda *_, **__: True,
        is_current_stream_capturing=lambda: False,
        device_count=lambda: DEVICES,
        current_device=lambda: _state.current,
        set_device=_set_device,
        get_device_capability=lambda device=None: (8, 0),
        get_device_name=lambda device=None: "A simulated GPU, whose times mean nothing",
        default_generators=[torch.Generator() for _ in range(DEVICES)],
    )
    torch.accelerator.empty_cache = torch.cuda.empty_cache
    torch.Tensor.pin_memory = torch.Tensor.clone
    torch.backends.cudnn.enabled = False
    # A parameter cannot be given the data of another tensor class in place.
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    for mode in (torch.autograd.set_multithreading_enabled(False), _Operations(), _Functions()):
        _entered.enter_context(mode)


def join_processes():
    """Let the processes of torchrun talk over gloo, which stands in for NCCL, each with the GPU of its own number."""
    from pyterrier_ppp.core import processes

    available, torch.cuda.is_available = torch.cuda.is_available, lambda: False
    processes._process_group()
    torch.cuda.is_available, all_reduce = available, torch.distributed.all_reduce
    torch.distributed.all_reduce = lambda tensor: all_reduce(tensor.numbers)


if __name__ == "__main__":
    sys.modules["simulated_gpu"] = sys.modules[__name__]
    install()
    sys.argv = sys.argv[1:]
    sys.path.append(str(Path(sys.argv[0]).parent))
    runpy.run_path(sys.argv[0], run_name="__main__")
