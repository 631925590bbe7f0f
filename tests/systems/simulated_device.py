"""A second device, for machines without one. Its numbers are the CPU's, and its rules are a GPU's.

It refuses what CUDA or MPS would: a CPU tensor among its own, a CPU generator, float64, and NumPy. It cannot
show a kernel that one of them lacks, a race, or 16-bit arithmetic. Installing it lasts for the process.
"""

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "simulated"
aten = torch.ops.aten
TRANSFERS = {aten.copy_.default, aten._to_copy.default}
# A GPU takes the indices of these from the CPU too.
LOOKUPS = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default}
UNIQUE = {aten._unique2.default, aten.unique_dim.default}


class WrongDeviceError(RuntimeError):
    pass


class OnDevice(torch.Tensor):
    """It claims to be elsewhere, and holds an ordinary tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_cuda = True  # so that attention takes the fused kernel, as it does there

    def __new__(cls, held):
        if held.dtype == torch.float64:
            raise WrongDeviceError("MPS has no float64.")
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = cls._make_wrapper_subclass(cls, held.shape, device=torch.device(NAME, 0), **layout)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return compute(operation, *args, **kwargs or {})

    # With these two, Module.to keeps each parameter's identity, as it does on a GPU.
    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return OnDevice(inner["held"])

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.held = other.held

    def numpy(self):
        raise WrongDeviceError("NumPy cannot read a tensor on a device.")

    def tolist(self):
        return self.held.tolist()

    def __format__(self, form):
        return format(self.held, form)

    def __repr__(self):
        return f"OnDevice({self.held})"


def compute(operation, /, *args, **kwargs):
    given = tree_leaves((args, kwargs))
    _require_one_device(operation, args, given)
    if operation in UNIQUE:  # MPS keeps only 32 bits of each number
        args = (OnDevice(args[0].held.int().long()), *args[1:])
    result = operation(*tree_map(_on_cpu, args), **tree_map(_on_cpu, kwargs))
    if kwargs.get("device") == torch.device("cpu"):
        return result
    originals = {id(_on_cpu(each)): each for each in given if isinstance(each, torch.Tensor)}

    def placed(value):
        """An operation in place returns the very tensor that it was given."""
        if not isinstance(value, torch.Tensor):
            return value
        return originals[id(value)] if id(value) in originals else OnDevice(value)

    return tree_map(placed, result)


def _require_one_device(operation, args, given):
    if any(isinstance(each, torch.Generator) for each in given):
        raise WrongDeviceError(f"{operation} was given the CPU's generator.")
    indices = args[1] if operation in LOOKUPS and isinstance(args[0], OnDevice) else ()
    for tensor in (each for each in given if isinstance(each, torch.Tensor)):
        may_mix = operation in TRANSFERS or not tensor.dim() or any(tensor is each for each in indices)
        if not (isinstance(tensor, OnDevice) or may_mix):
            raise WrongDeviceError(f"{operation}: Expected all tensors to be on the same device.")


def _on_cpu(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.held if isinstance(value, OnDevice) else value


def install():
    """From here on, it is the GPU that every setting of `device` but "cpu" finds."""
    from engine.runtime import choice

    _setup_privateuseone_for_python_backend(NAME)
    backend = getattr(torch, NAME)
    backend.get_amp_supported_dtype = lambda: [torch.bfloat16]
    backend.library = torch.library.Library("_", "IMPL")  # kept, or its fallback would go with it
    backend.library.fallback(compute, "PrivateUse1")  # for zeros, arange and whatever else makes a tensor

    # These write straight into a device's memory, or make views that a subclass cannot have.
    make = torch.tensor
    torch.tensor = lambda values, device=None, **options: make(values, device="cpu", **options).to(device)
    torch.inference_mode = lambda mode=True: torch.set_grad_enabled(not mode)

    choice.find_device = lambda name: "cpu" if name == "cpu" else NAME
    choice.Runtime.seed = lambda self, seed: torch.default_generator.manual_seed(seed)
