"""A device that computes on the CPU, and refuses what a GPU would refuse.

It shows tensors that meet across devices, and operations that a GPU lacks. It says nothing of speed
or of rounding. torch can't forget a device, so only a process of its own may import this.
"""

import functools

import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("standin")
DEVICE, aten = torch.device("standin", 0), torch.ops.aten

TAKE_CPU_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
NOT_DETERMINISTIC = {aten.median.dim, aten.nanmedian.dim, aten.kthvalue.default, aten.histc.default}
NOT_ON_APPLE = {aten._embedding_bag, aten._embedding_bag_forward_only, aten.embedding_bag}


class OnDevice(Tensor):
    """A shell on the device, around the CPU tensor ``content``."""

    is_mps = False  # with True, it is like Apple's GPUs under an older torch
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, content):
        if cls.is_mps and content.dtype == torch.float64:
            raise TypeError("Apple's GPUs have no float64")
        layout = content.shape, content.stride(), content.storage_offset()
        with torch.inference_mode(content.is_inference()):
            shell = Tensor._make_wrapper_subclass(cls, *layout, dtype=content.dtype, device=DEVICE)
        shell.content = content
        return shell

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return compute(operation, *args, **kwargs or {})

    # torch does these on a tensor's memory, and the shell has none.

    def tolist(self):
        return self.content.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("NumPy can't read a tensor on the device")
        return self.content.clone().numpy(force=True)

    def as_subclass(self, kind):
        return shell_class(kind)(self.content)

    def __repr__(self):
        return f"OnDevice({self.content})"

    def __format__(self, spec):
        return format(self.content, spec)

    def __deepcopy__(self, _):
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol):
        return self.content.clone().__reduce_ex__(protocol)

    # With these two, `Module.to` swaps a parameter's insides, and the parameter stays the same.

    def __tensor_flatten__(self):
        return ["content"], None

    @staticmethod
    def __tensor_unflatten__(tensors, *_):
        return OnDevice(tensors["content"])


class Inheriting(OnDevice):
    """Its results are of its own class, as those of an ordinary subclass of Tensor are."""

    __torch_function__ = Tensor.__dict__["__torch_function__"]


@functools.cache
def shell_class(kind):
    if issubclass(kind, OnDevice):
        return kind
    return OnDevice if kind is Tensor else type(kind.__name__, (kind, Inheriting), {})


def refusal(operation, args, given):
    """Why a GPU would not run this, if it would not. ``given`` are all of its tensors."""
    family = operation.overloadpacket
    if operation in NOT_DETERMINISTIC and torch.are_deterministic_algorithms_enabled():
        return "has no deterministic form"
    if OnDevice.is_mps and family in NOT_ON_APPLE:
        return "is missing on Apple's GPUs"
    on_cpu = [x for x in given if not isinstance(x, OnDevice)]
    if not on_cpu or family is aten.copy_:
        return None
    if on_cpu[0] is args[0] and (operation._schema.is_mutable or family in TAKE_CPU_INDICES):
        return "mixes devices"
    if family in TAKE_CPU_INDICES:
        on_cpu = [x for x in on_cpu if not any(x is index for index in args[1])]
    return "mixes devices" if any(x.ndim for x in on_cpu) else None  # a scalar may stay there


def each_tensor(function, value):
    """Several times as fast as torch's own ``tree_map``."""
    if isinstance(value, list | tuple):
        return type(value)([each_tensor(function, part) for part in value])
    return function(value) if isinstance(value, Tensor) else value


def compute(operation, *args, **kwargs):
    if operation.overloadpacket is aten.to:  # inference mode leaves it in one piece
        return operation.decompose(*args, **kwargs)
    given = {}  # each tensor, by the id of its content

    def content_of(tensor):
        given[id(content := getattr(tensor, "content", tensor))] = tensor
        return content

    def shell_of(content):
        if id(content) not in given or not operation._schema.is_mutable:
            return OnDevice(content)
        own = given[id(content)]
        if (own.shape, own.stride()) != (content.shape, content.stride()):
            own.data = OnDevice(content)
        return own

    plain_args = each_tensor(content_of, args)
    plain_kwargs = {name: each_tensor(content_of, value) for name, value in kwargs.items()}
    if reason := refusal(operation, args, given.values()):
        raise RuntimeError(f"On the device, {operation} {reason}")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"On the device, {operation} takes no generator of the CPU")
    if (target := kwargs.get("device")) is not None:
        plain_kwargs["device"] = torch.device("cpu")
    result = operation(*plain_args, **plain_kwargs)
    return each_tensor(shell_of, result) if (target or DEVICE).type == DEVICE.type else result


def lowered(operation, *args, **kwargs):
    """What autocast does to a product."""
    low = torch.get_autocast_dtype(DEVICE.type)
    with torch.autocast(DEVICE.type, enabled=False):
        cast = each_tensor(lambda x: x.to(low) if x.dtype == torch.float32 else x, args)
        return operation(*cast, **kwargs)


def copy_from(source, target, non_blocking=False):
    return compute(aten.copy_.default, target, source)


kernels, fallbacks = torch.library.Library("aten", "IMPL"), torch.library.Library("_", "IMPL")
kernels.impl("_copy_from", copy_from, "PrivateUse1")
for factory in (  # these have no tensor among their arguments that would lead to `compute`
    *(aten.empty.memory_format, aten.empty_strided.default, aten.eye.default, aten.eye.m),
    *(aten.arange.default, aten.arange.start, aten.arange.start_step, aten.linspace.default),
    *(aten.randperm.default, aten.randperm.generator),
):
    kernels.impl(factory, functools.partial(compute, factory), "PrivateUse1")
fallbacks.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
for product in (
    *(aten.linear.default, aten.matmul.default, aten.mm.default, aten.bmm.default),
    *(aten.addmm.default, aten.conv2d.default, aten.conv_transpose2d.input),
):
    kernels.impl(product, functools.partial(lowered, product), "AutocastPrivateUse1")
torch.standin.get_amp_supported_dtype = lambda: [torch.bfloat16, torch.float16]
torch.standin.is_available = lambda: False  # or loaders would pin memory for it

# From here on, each Trainer for the CPU runs on the device.
SingleDeviceStrategy.root_device = DEVICE
CPUAccelerator.setup_device = lambda *_: None
MixedPrecision.autocast_context_manager = lambda _: torch.autocast(DEVICE.type, torch.bfloat16)
