"""Checks tensors and computes on them, without autograd: by csrc/causal_softmax.cu on a GPU."""

from __future__ import annotations

from ctypes import c_double, c_int, c_int64, c_void_p
from typing import Any

import torch
from torch import Tensor

from .. import native_loader
from . import reference

_ALIGNMENT = 16
_MAX_SCALE = torch.finfo(torch.float32).max

_library = native_loader.load("causal_softmax")
# After the arrays: scale, matrices, length, dtype, device, stream.
_REST = (c_double, c_int64, c_int, c_int, c_int, c_void_p)
_forward = _library.function("causal_softmax_forward", c_int, *[c_void_p] * 2, *_REST)
_backward = _library.function("causal_softmax_backward", c_int, *[c_void_p] * 3, *_REST)


def check_scores(x: Tensor) -> None:
    """Raise unless `x` is a stack of square matrices in a supported dtype."""
    if x.layout != torch.strided or x.is_nested:
        raise TypeError("`causal_softmax` takes dense tensors, not sparse or nested ones")
    if x.dtype not in native_loader.DTYPE_CODES:
        raise TypeError(f"`causal_softmax` takes fp32, bf16 or fp16, not {x.dtype}")
    shape = x.shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise ValueError(f"`causal_softmax` takes shape (..., n, n), not {tuple(shape)}")


def check_gradient(grad: Tensor, y: Tensor) -> None:
    check_scores(grad)
    check_scores(y)
    if grad.shape != y.shape or grad.dtype != y.dtype or grad.device != y.device:
        found, wanted = (f"{tuple(t.shape)} {t.dtype} on {t.device}" for t in (grad, y))
        raise ValueError(f"the gradient is {found}, but the result was {wanted}")


def forward(x: Tensor, scale: float) -> Tensor:
    check_scores(x)
    check_scale(scale)
    x = _packed(x)
    if not x.is_cuda:
        return reference.forward(x, scale, torch.float32).to(x.dtype)
    y = torch.empty_like(x, memory_format=torch.contiguous_format)
    _launch(_forward, (x.data_ptr(), y.data_ptr()), y.shape, y.dtype, y.get_device(), scale)
    return y


def backward(grad: Tensor, y: Tensor, scale: float) -> Tensor:
    check_gradient(grad, y)
    check_scale(scale)
    grad, y = _packed(grad), _packed(y)
    if not y.is_cuda:
        return reference.backward(grad, y, scale, torch.float32).to(y.dtype)
    dx = torch.empty_like(y, memory_format=torch.contiguous_format)
    arrays = (grad.data_ptr(), y.data_ptr(), dx.data_ptr())
    _launch(_backward, arrays, y.shape, y.dtype, y.get_device(), scale)
    return dx


def backward_in_autograd(grad: Tensor, y: Tensor, scale: float) -> Tensor:
    """`backward`, for a gradient with storage that autograd has matched to a result of `forward`.

    On autograd's thread, the full checks take a quarter as long as the kernel does at length 1,024.
    """
    shape, dtype, device = y.shape, y.dtype, y.get_device()
    first, second = _plain_address(grad), _plain_address(y)
    if not (
        first
        and second
        and (first | second) % _ALIGNMENT == 0
        and (grad.shape, grad.dtype, grad.get_device()) == (shape, dtype, device)
    ):
        return backward(grad, y, scale)
    dx = torch.empty_like(y)
    _launch(_backward, (first, second, dx.data_ptr()), shape, dtype, device, scale)
    return dx


def _plain_address(tensor: Tensor) -> int:
    """The address of a contiguous GPU tensor, or 0. Without an offset, freed storage gives 0."""
    plain = tensor.is_cuda and tensor.is_contiguous()
    return tensor.data_ptr() if plain and not (tensor.is_neg() or tensor.storage_offset()) else 0


def check_scale(scale: float) -> None:
    if not abs(scale) <= _MAX_SCALE:
        raise ValueError(f"`scale` must be finite in fp32, not {scale}")


def _packed(tensor: Tensor) -> Tensor:
    """`tensor`, or a copy of it if its values do not lie in order from an aligned address."""
    if not tensor.untyped_storage().nbytes() and tensor.numel():
        raise RuntimeError("`causal_softmax` was given a tensor whose storage has been freed")
    if tensor.is_contiguous() and not tensor.is_neg() and tensor.data_ptr() % _ALIGNMENT == 0:
        return tensor
    return tensor.clone(memory_format=torch.contiguous_format)


def _launch(
    entry: Any,
    arrays: tuple[int, ...],
    shape: torch.Size,
    dtype: torch.dtype,
    device: int,
    scale: float,
) -> None:
    count = shape.numel()
    if not count:
        return
    if device != torch._C._cuda_getDevice():
        # Unlike the library's own guard, torch's creates no context on the device it returns to.
        with torch.cuda.device(device):
            _launch(entry, arrays, shape, dtype, device, scale)
        return
    length = shape[-1]
    matrices = count // length**2
    # `torch.cuda.current_stream` builds an object, which takes longer than the launch.
    stream = torch._C._cuda_getCurrentRawStream(device)
    dtype_code = native_loader.DTYPE_CODES[dtype]
    if code := entry(*arrays, scale, matrices, length, dtype_code, device, stream):
        _library.check(code, torch.device("cuda", device))
