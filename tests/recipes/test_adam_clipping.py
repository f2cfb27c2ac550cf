"""`max_grad_norm`, on every compiled path."""

import pytest
import torch
from adam_support import DTYPES, checked_step, clones, fill_grads

SHAPES = [0, (), 7, 17, 4097, (33, 250), 2**17 + 21, 0]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("max_grad_norm", [300.0, 1e6], ids=["clipped", "under"])
def test_matches_the_reference(code_path, dtype, max_grad_norm):
    params = code_path.params(*SHAPES, dtype=dtype)
    groups = [{"params": params[:4]}, {"params": params[4:], "lr": 0.01}]
    optimizer = code_path.optimizer(groups, adamw=False, max_grad_norm=max_grad_norm)
    checked_step(optimizer)
    params[4].grad = None
    params[5].grad = params[5].grad.t().contiguous().t()
    params[6].grad = torch.cat([params[2].grad[:1], params[6].grad])[1:]
    checked_step(optimizer)


def test_follows_torchs_clip_and_step(backend):
    ours = backend.params(1000, (5, 7))
    theirs = clones(ours)
    options = {"lr": 1e-2, "eps": 1e-2, "weight_decay": 0.1}
    optimizer = backend.optimizer(ours, max_grad_norm=2.0, **options)
    reference = torch.optim.AdamW(theirs, **options)
    for size in (1.0, 0.001, 30.0, 0.01):
        fill_grads(ours)
        for param, twin in zip(ours, theirs):
            twin.grad = param.grad.mul_(size).clone()
        norm = torch.nn.utils.clip_grad_norm_(theirs, 2.0)
        reference.step()
        optimizer.step()
        torch.testing.assert_close(optimizer.grad_norm, norm)
    torch.testing.assert_close(ours, theirs)


def test_the_limit_can_change_and_be_lifted(backend):
    optimizer = backend.optimizer(backend.params(100))
    for limit in (None, 1.0, 5.0, None):
        optimizer.max_grad_norm = limit
        checked_step(optimizer)
    assert optimizer.grad_norm is None


def test_a_nan_spreads_as_in_torch(backend):
    params = backend.params(5, 5)
    params[0].grad[0] = torch.nan
    backend.optimizer(params, max_grad_norm=1.0).step()
    assert params[1].isnan().all()


def test_no_gradients_have_a_norm_of_zero(backend):
    optimizer = backend.optimizer(backend.params(5), max_grad_norm=1.0)
    optimizer.zero_grad(set_to_none=True)
    optimizer.step()
    assert optimizer.grad_norm == 0


@pytest.mark.parametrize("bad", [0, -1.0, float("nan")])
def test_the_limit_must_be_positive(backend, bad):
    with pytest.raises(ValueError, match="`max_grad_norm`"):
        backend.optimizer(backend.params(1), max_grad_norm=bad)


def test_a_group_cannot_have_its_own_limit(backend):
    with pytest.raises(ValueError, match="whole optimizer"):
        backend.optimizer([{"params": backend.params(1), "max_grad_norm": 1.0}])


def test_memory_beyond_the_state_is_under_one_percent(backend):
    params = backend.params(*[4096] * 500, 2**21, dtype=torch.bfloat16)
    optimizer = backend.optimizer(params, max_grad_norm=1.0)
    optimizer.step()
    (kernel,) = optimizer._plan._kernels
    kept = [value for value in vars(kernel).values() if isinstance(value, torch.Tensor)]
    size = sum(2 * param.numel() for param in params)
    assert 0 < sum(tensor.untyped_storage().nbytes() for tensor in kept) < size / 100
