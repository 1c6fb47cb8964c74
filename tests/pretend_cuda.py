"""A CUDA device for a machine without one. It computes on the CPU, and keeps CUDA's rules.

It refuses tensors or generators of mixed devices, and a step that reads from the host while a graph
is recorded. It shows nothing of real kernels, memory or streams.
"""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda", 0)
_PROPERTIES = {"device": CUDA, "is_cuda": True, "is_cpu": False}
_UNCHECKED = ("device", "_parse_to", "_has_compatible_shallow_copy_type", "untyped_storage")
_WAITING_KERNELS = ("_local_scalar_dense", "nonzero", "bincount", "unique", "masked_select")


class DeviceError(RuntimeError):
    pass


def _tensors(values):
    values = tuple(values) if isinstance(values, tuple) else values  # Also torch's named results.
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _is_there(tensor):
    """The mark is on the storage, so that views have it too."""
    return getattr(tensor.untyped_storage(), "is_pretended", False)


def _marked(result, is_there=True):
    for tensor in _tensors(result) if is_there else ():
        tensor.untyped_storage().is_pretended = True
    return result


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = CUDA if torch.device(device).type == "cuda" else torch.device("cpu")

    @property
    def device(self):
        return self._device


class _Rules(TorchFunctionMode):
    is_recording = False

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            return self._property(func, *args)
        if name in _UNCHECKED or (name == "__set__" and func.__self__.__name__ == "data"):
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, *args, **kwargs)
        is_there = self._checked_place(name, args, kwargs)
        if kwargs.get("device") is not None:
            kwargs["device"] = "cpu"
        return _marked(func(*args, **kwargs), is_there)

    def _property(self, getter, tensor):
        name, is_there = getter.__self__.__name__, _is_there(tensor)
        if is_there and name in _PROPERTIES:
            return _PROPERTIES[name]
        return _marked(getter(tensor), is_there and name == "grad")

    def _moved(self, name, tensor, *args, copy=False, **kwargs):
        device, dtype, *_ = torch._C._nn._parse_to(*(args if name == "to" else [name]), **kwargs)
        is_there = _is_there(tensor) if device is None else device.type == "cuda"
        crosses = is_there != _is_there(tensor)
        if crosses and self.is_recording:
            raise DeviceError("a transfer in a graph")
        return _marked(tensor.to(dtype or tensor.dtype, copy=copy or crosses), is_there)

    def _checked_place(self, name, args, kwargs):
        """Says whether the result is on the device."""
        tensors = _tensors((args, kwargs))
        here = [tensor for tensor in tensors if not _is_there(tensor)]
        is_there = len(here) < len(tensors)
        if is_there and name in ("numpy", "__array__"):
            raise DeviceError("NumPy cannot read a CUDA tensor")
        if self.is_recording and (here or name in ("tolist", "tensor", "as_tensor")):
            raise DeviceError(f"{name}: host data in a graph")
        if is_there and here:
            copies = name == "copy_" or (name == "__setitem__" and not _tensors(args[1]))
            indexes = name in ("__getitem__", "__setitem__") and _is_there(args[0])
            indexes &= not any(tensor.is_floating_point() for tensor in here)
            if not (copies or indexes or all(tensor.dim() == 0 for tensor in here)):
                raise DeviceError(f"{name}: tensors of both devices")
        if name in ("copy_", "__setitem__"):
            is_there = _is_there(args[0])
        elif kwargs.get("device") is not None:
            is_there = torch.device(kwargs["device"]).type == "cuda"
        if (generator := kwargs.get("generator")) and (generator.device == CUDA) != is_there:
            raise DeviceError(f"{name}: a generator of the other device")
        return is_there


class _Graph(TorchDispatchMode):
    """Replays kernels on the same buffers, so that a step's Python runs only once."""

    def __init__(self):
        super().__init__()
        self._kernels, self._has_run = [], True  # Unlike CUDA's, this recording runs them.

    def register_generator_state(self, generator):
        pass

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if any(name in str(func) for name in _WAITING_KERNELS):
            raise DeviceError(f"{func} waits for the device in a graph")
        result = func(*args, **kwargs or {})
        if func.namespace == "aten" and not func.is_view:
            self._kernels.append((func, args, kwargs or {}, result))
        return result

    def replay(self):
        kernels, self._has_run = [] if self._has_run else self._kernels, False
        with torch._C.DisableTorchFunction(), torch.no_grad():
            for func, args, kwargs, result in kernels:
                for kept, new in zip(
                    _tensors(result), _tensors(func(*args, **kwargs)), strict=True
                ):
                    if kept.data_ptr() != new.data_ptr():
                        kept.data.copy_(new)


@contextmanager
def pretended_cuda():
    rules, grouped = _Rules(), torch.optim.Optimizer._group_tensors_by_device_and_dtype

    @contextmanager
    def recording(graph, stream):
        with mock.patch.object(rules, "is_recording", new=True), graph:
            yield

    def regrouped(lists, with_indices=False):
        groups = grouped(lists, with_indices)
        return {(lists[0][0].device, dtype): group for (_, dtype), group in groups.items()}

    stand_ins = {
        "Generator": _Generator,
        "optim.Optimizer._group_tensors_by_device_and_dtype": staticmethod(regrouped),
        "cuda.CUDAGraph": _Graph,
        "cuda.graph": recording,
        "cuda.stream": nullcontext,
    }
    idle = ("_lazy_init", "Stream", "current_stream", "get_rng_state", "set_rng_state")
    stand_ins |= {f"cuda.{name}": mock.MagicMock() for name in (*idle, "manual_seed")}
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(mock.patch(f"torch.{name}", stand_in))
        stack.enter_context(mock.patch("gcm_ray.training.graphs._side_stream"))
        stack.enter_context(rules)
        yield CUDA
