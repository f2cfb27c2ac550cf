"""The Python side of `blend`: it checks the tensors, then hands the kernel their addresses."""

import ctypes

import torch
from torch import Tensor

from .. import _native

_library = _native.load("blend")
_ARGUMENTS = (*[ctypes.c_void_p] * 3, ctypes.c_int64, ctypes.c_float)
_on_cpu = _library.function("scaled_add_cpu", None, *_ARGUMENTS)
_on_cuda = _library.function(
    "scaled_add_cuda", ctypes.c_int, *_ARGUMENTS, ctypes.c_int, ctypes.c_void_p
)


def scaled_add(x: Tensor, y: Tensor, scale: float) -> Tensor:
    """Return `scale * x + y`. Autograd does not see it."""
    if (x.shape, x.device) != (y.shape, y.device) or {x.dtype, y.dtype} != {torch.float32}:
        raise ValueError("`x` and `y` must be fp32 tensors of one shape, on one device")
    x, y = x.contiguous(), y.contiguous()
    out = torch.empty_like(x)
    arguments = (x.data_ptr(), y.data_ptr(), out.data_ptr(), x.numel(), scale)
    if x.device.type == "cpu":
        _on_cpu(*arguments)
    elif x.device.type == "cuda":
        stream = torch.cuda.current_stream(x.device).cuda_stream
        _library.check(_on_cuda(*arguments, x.device.index, stream), x.device)
    else:
        raise ValueError(f"`blend` has no kernel for {x.device}")
    return out
