"""`causal_softmax` for autograd and for torch's tracers.

There are two ways to the kernel. Whatever traces or intercepts operators gets the ones in
`torch.ops.toolpin`. Plain eager calls skip the dispatcher, which would cost a short kernel's time.
"""

from __future__ import annotations

from numbers import Real
from typing import Any, Callable

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..native_loader import TORCH_VERSION
from . import kernel, reference

_HAS_OPERATORS = TORCH_VERSION >= (2, 4)
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def causal_softmax(x: Tensor, scale: float = 1.0) -> Tensor:
    """Return the softmax of `scale * x` over the columns up to and including the diagonal.

    Row i of each matrix is normalised over columns 0 to i. The rest of the result is exactly zero,
    whatever `x` contains there. The arithmetic is in fp32. CUDA tensors use the fused kernel, and
    others use torch operations.

    Args:
        x: Scores of shape `(..., n, n)`, in fp32, bf16 or fp16.
        scale: A finite number, usually `head_dim ** -0.5`.

    Returns:
        A new contiguous tensor with the shape and dtype of `x`.
    """
    if not isinstance(x, Tensor):
        raise TypeError(f"`x` must be a tensor, not {type(x).__name__}")
    if not isinstance(scale, (float, int, torch.SymFloat, Real)):
        raise TypeError(
            f"`scale` must be a number, not {type(scale).__name__}: convert it with `float()`, "
            "outside any compiled function"
        )
    scale = float(scale)
    y: Tensor
    if _needs_operations():
        y = _by_operations(x, scale)
    elif _is_intercepted(x):
        y = torch.ops.toolpin.causal_softmax(x, scale)
    else:
        y = _Softmax.apply(x, scale, kernel.forward)  # type: ignore[no-untyped-call]
    return y


def _needs_operations() -> bool:
    """Whether there may be tangents or transforms, for which the kernel has no rules."""
    return forward_ad._current_level >= 0 or _is_transformed()


def _by_operations(x: Tensor, scale: float) -> Tensor:
    kernel.check_scores(x)
    kernel.check_scale(scale)
    return reference.forward(x, scale, torch.float32).to(x.dtype)


def _is_transformed() -> bool:
    return torch._C._are_functorch_transforms_active()


# torch 2.4 cannot trace that call. `torch.compiler.assume_constant_result` sets this mark too, but
# takes seconds to import.
_is_transformed._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _is_intercepted(tensor: Tensor) -> bool:
    """Whether a tracer, a dispatch mode or a tensor subclass has to see the call as an operator."""
    if _HAS_OPERATORS:
        return (
            torch.compiler.is_compiling()
            or type(tensor) not in _PLAIN_TYPES
            or torch._C._len_torch_dispatch_stack() > 0
            or torch._C._is_tracing()
        )
    if type(tensor) not in _PLAIN_TYPES:
        raise TypeError(f"`causal_softmax` needs torch 2.4 to take a {type(tensor).__name__}")
    return False


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
    (y,) = ctx.saved_tensors
    # Under `create_graph=True`, or with a tangent, the gradient must be differentiable in turn.
    if not torch.is_grad_enabled() and forward_ad._current_level < 0:
        if _is_intercepted(grad) or type(y) not in _PLAIN_TYPES:
            return torch.ops.toolpin.causal_softmax_backward(grad, y, ctx.scale), None, None
        # The batched gradients of a vectorised Jacobian have no storage.
        if torch._C._has_storage(grad):
            return kernel.backward_in_autograd(grad, y, ctx.scale), None, None
    return reference.backward(grad, y, ctx.scale, torch.float32).to(y.dtype), None, None


class _Softmax(torch.autograd.Function):
    # With a separate `setup_context`, torch would inspect the signature on every call.
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: float, compute: Callable[..., Tensor]) -> Tensor:
        y = compute(x, scale)
        ctx.scale = scale
        ctx.save_for_backward(y)
        return y

    backward = staticmethod(_differentiate)


def _below_autograd(x: Tensor, scale: float) -> Tensor:
    with torch._C._AutoDispatchBelowAutograd():
        y: Tensor = torch.ops.toolpin.causal_softmax.default(x, scale)
    return y


def _with_autograd(x: Tensor, scale: float) -> Any:
    """Add autograd to the operator. With `register_autograd`, traced graphs would drop tangents."""
    if _needs_operations():
        return _by_operations(x, scale)
    if torch.is_grad_enabled() and x.requires_grad:
        return _Softmax.apply(x, scale, _below_autograd)  # type: ignore[no-untyped-call]
    return _below_autograd(x, scale)


def _fake_forward(x: Tensor, scale: float) -> Tensor:
    kernel.check_scores(x)
    return x.new_empty(x.shape)


def _fake_backward(grad: Tensor, y: Tensor, scale: float) -> Tensor:
    kernel.check_gradient(grad, y)
    return y.new_empty(y.shape)


def _define(name: str, tensors: str, real: Any, fake: Any) -> None:
    name = f"toolpin::{name}"
    schema = f"({tensors}, float scale) -> Tensor"
    torch.library.define(name, schema, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.impl(name, "default", real)
    torch.library.register_fake(name, fake)


if _HAS_OPERATORS:
    _define("causal_softmax", "Tensor x", kernel.forward, _fake_forward)
    _define("causal_softmax_backward", "Tensor grad, Tensor y", kernel.backward, _fake_backward)
    torch.library.impl("toolpin::causal_softmax", "Autograd", _with_autograd)
