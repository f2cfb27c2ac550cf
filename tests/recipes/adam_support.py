"""Builds optimizers for the tests and checks a step against the float64 reference."""

import io
from typing import NamedTuple

import pytest
import torch
from toolpin_kernels.adam_reference import adam_step, clip_factor, ema_step, global_norm

DTYPES = [torch.float32, torch.bfloat16, torch.float16]


class Backend(NamedTuple):
    device: str
    cls: type
    mode_argument: str

    def params(self, *shapes, dtype=torch.float32):
        params = [torch.nn.Parameter(torch.randn(shape).to(self.device, dtype)) for shape in shapes]
        fill_grads(params)
        return params

    def optimizer(self, params, adamw=True, **options):
        options = {"lr": 0.05, "weight_decay": 0.1, self.mode_argument: adamw, **options}
        return self.cls(params, **options)


def fill_grads(params):
    for param in params:
        # Away from zero, so that fp16 second moments do not underflow.
        size = torch.rand_like(param) + 1
        param.grad = size * (torch.randint_like(param, 2) * 2 - 1)


def clones(params):
    return [torch.nn.Parameter(param.detach().clone()) for param in params]


def saved(state_dict):
    file = io.BytesIO()
    torch.save(state_dict, file)
    file.seek(0)
    return torch.load(file, map_location="cpu", weights_only=True)


def grad_scaler(device):
    if hasattr(torch.amp, "GradScaler"):
        return torch.amp.GradScaler(device, init_scale=256.0)
    if device != "cuda":
        pytest.skip("this torch has no GradScaler for the CPU")
    return torch.cuda.amp.GradScaler(init_scale=256.0)


def step_together(*pairs, steps=1):
    """Step each (params, optimizer) with the same fresh gradients."""
    for _ in range(steps):
        fill_grads(pairs[0][0])
        grads = [param.grad for param in pairs[0][0]]
        for params, optimizer in pairs:
            for param, grad in zip(params, grads):
                param.grad = grad.clone()
            optimizer.step()


def assert_rounds_to(actual, expected):
    """Allow one rounding to `actual`'s dtype, on top of fp32 arithmetic on values near 1."""
    rtol = torch.finfo(actual.dtype).eps / 2 + 1e-6
    torch.testing.assert_close(actual.detach().double(), expected, rtol=rtol, atol=3e-7)


def checked_step(optimizer, grad_factor=1.0, step=None):
    """Take a step, and compare all that it wrote, and did not write, with the reference."""
    pending, shadows = [], []
    params = [param for group in optimizer.param_groups for param in group["params"]]
    norm = grad_factor * global_norm(param.grad for param in params if param.grad is not None)
    grad_factor *= clip_factor(norm, optimizer.max_grad_norm)
    updates = getattr(optimizer, "num_updates", None)
    for group in optimizer.param_groups:
        options = {key: group[key] for key in ("betas", "eps", "weight_decay", "bias_correction")}
        for param in group["params"]:
            state = optimizer.state.get(param, {})
            count = int(state.get("step", 0))
            if updates is not None:
                shadows.append(
                    (param, state.get("shadow", param).detach().to(param.device).clone())
                )
            if param.grad is None:
                pending.append((param, count, None, param.detach().clone()))
                continue
            weights = state.get("master_param", param)
            weights = torch.where(weights.to(param) == param, weights, param)
            moments = [state.get(key, torch.zeros_like(param)) for key in ("exp_avg", "exp_avg_sq")]
            expected = adam_step(
                weights,
                param.grad.double() * grad_factor,
                *(moment.to(param.device) for moment in moments),
                count + 1,
                lr=float(group["lr"]),
                adamw=optimizer.adam_w_mode,
                **options,
            )
            pending.append((param, count + 1, param.grad.clone(), expected))

    (step or optimizer.step)()

    if optimizer.max_grad_norm is not None:
        assert float(optimizer.grad_norm) == pytest.approx(norm, rel=1e-6)
    for param, shadow in shadows:
        state = optimizer.state.get(param, {})
        if param.grad is not None:
            weights, count = state.get("master_param", param), updates + 1 or None
            shadow = ema_step(shadow, weights, optimizer.ema_decay, count)
        assert_rounds_to(state.get("shadow", param), shadow.double())
    for param, count, grad, expected in pending:
        state = optimizer.state.get(param, {})
        assert int(state.get("step", 0)) == count
        if grad is None:
            assert torch.equal(param, expected)
            continue
        assert torch.equal(param.grad, grad)
        for actual, wanted in zip((param, state["exp_avg"], state["exp_avg_sq"]), expected):
            assert_rounds_to(actual, wanted)
        if "master_param" in state:
            assert_rounds_to(state["master_param"], expected[0])
            assert torch.equal(state["master_param"].to(param.dtype), param)


def check_huge_tensor(backend):
    """A tensor of over 2**31 elements, made of one row repeated, must update as that row does."""
    (row,) = backend.params(2**20 + 3, dtype=torch.bfloat16)
    huge = torch.nn.Parameter(row.detach().repeat(2049))
    huge.grad = row.grad.repeat(2049)
    optimizer = backend.optimizer([row, huge], fp32_optimizer_states=False, max_grad_norm=1e9)
    before = row.detach().clone()
    optimizer.step()
    optimizer.step()
    assert not torch.equal(row, before)
    assert float(optimizer.grad_norm) == pytest.approx(global_norm([row.grad]) * 2050**0.5)
    assert optimizer.state[huge]["step"] == 2
    assert (huge.view(2049, -1) == row).all()
