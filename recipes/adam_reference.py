"""Adam and AdamW in float64, written for reading: what the kernels are checked against."""

from __future__ import annotations

from typing import Iterable

import torch
from torch import Tensor


def adam_step(
    param: Tensor,
    grad: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    step: int,
    *,
    lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    adamw: bool = True,
    bias_correction: bool = True,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return `(param, exp_avg, exp_avg_sq)` in float64 after update number `step`, counted from 1.

    The arguments may have any floating dtype and are left as they are.
    """
    p, g, m, v = (t.detach().to(torch.float64) for t in (param, grad, exp_avg, exp_avg_sq))
    beta1, beta2 = betas
    if not adamw:
        g = g + weight_decay * p
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g * g
    correction1 = 1 - beta1**step if bias_correction else 1.0
    correction2 = 1 - beta2**step if bias_correction else 1.0
    update = (m / correction1) / ((v / correction2).sqrt() + eps)
    if adamw:
        update = update + weight_decay * p
    return p - lr * update, m, v


def global_norm(grads: Iterable[Tensor]) -> float:
    """Return the norm of all elements of `grads` together."""
    squares = (float(torch.linalg.vector_norm(grad, dtype=torch.float64)) ** 2 for grad in grads)
    return float(sum(squares) ** 0.5)


def clip_factor(norm: float, max_grad_norm: float | None) -> float:
    """Return what gradients of this global norm are multiplied by."""
    return 1.0 if max_grad_norm is None else min(1.0, max_grad_norm / (norm + 1e-6))


def ema_step(shadow: Tensor, param: Tensor, decay: float, count: int | None) -> Tensor:
    """Return the average in float64 after step `count`, counted from 1; None for no warm-up."""
    if count is not None:
        decay = min(decay, (1 + count) / (10 + count))
    return decay * shadow.detach().double() + (1 - decay) * param.detach().double()


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """Return ‖actual - expected‖ / ‖expected‖, or infinity if either contains a NaN."""
    expected = expected.detach().to(torch.float64)
    difference = (actual.detach().to(expected) - expected).norm()
    if difference == 0:
        return 0.0
    return float((difference / expected.norm()).nan_to_num(nan=torch.inf, posinf=torch.inf))
