"""The moving average: its maths on every compiled path, its warm-up and its checkpoints."""

import copy

import pytest
import torch
from adam_support import DTYPES, checked_step, clones, fill_grads, grad_scaler, saved, step_together

FusedEmaAdam = pytest.importorskip(
    "toolpin_kernels.fused_ema_adam", reason="needs an environment with nvcc"
).FusedEmaAdam


def averaging(backend):
    return backend._replace(cls=FusedEmaAdam, mode_argument="adam_w_mode")


@pytest.fixture
def ema(backend):
    return averaging(backend)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "options",
    [{}, {"master_weights": True, "max_grad_norm": 300.0}, {"use_num_upates": False}],
    ids=["plain", "master+clip", "no warm-up"],
)
def test_matches_the_reference(code_path, dtype, options):
    params = code_path.params(0, (), 7, 17, 4097, (33, 250), 2**16 + 21, dtype=dtype)
    optimizer = averaging(code_path).optimizer(params, ema_decay=0.26, **options)
    for step in range(3):
        fill_grads(params)
        params[3 + step].grad = None
        checked_step(optimizer)
    assert optimizer.state[params[4]]["shadow"].dtype == torch.float32


def test_upstreams_positional_order_and_first_decay(ema):
    (param,) = ema.params(5)
    start = param.detach().clone()
    optimizer = FusedEmaAdam([param], 0.1, True, (0.5, 0.6), 1e-3, True, 0.2, False, True, 0.9)
    optimizer.step()
    assert (optimizer.ema_decay, optimizer.num_updates) == (0.9, 1)
    torch.testing.assert_close(optimizer.state[param]["shadow"], (2 * start + 9 * param) / 11)
    assert FusedEmaAdam([param], use_num_updates=False).num_updates == -1
    with pytest.raises(ValueError, match="`ema_decay`"):
        FusedEmaAdam([param], ema_decay=1.5)


def test_the_average_of_bf16_weights_moves_at_decay_0_9999(ema):
    (param,) = ema.params(40, dtype=torch.bfloat16)
    optimizer = ema.optimizer([param], lr=0.0, ema_decay=0.9999, use_num_upates=False)
    param.data.fill_(1)
    optimizer.step()
    param.data.fill_(2)
    for _ in range(1000):
        optimizer.step()
    shadow = optimizer.state[param]["shadow"]
    torch.testing.assert_close(shadow, torch.full_like(shadow, 2 - 0.9999**1000), atol=1e-5, rtol=0)


def test_an_unaligned_or_replaced_average_is_followed(ema):
    (param,) = ema.params(5000)
    optimizer = ema.optimizer([param])
    optimizer.step()
    optimizer.state[param]["shadow"] = torch.randn(5001, device=ema.device)[1:]
    checked_step(optimizer)


def test_store_copy_to_and_restore(ema):
    params = ema.params(50, 3, dtype=torch.bfloat16)
    params[1].grad = None
    optimizer = ema.optimizer(params, master_weights=True)
    optimizer.step()
    trained = clones(params)
    optimizer.store(iter(params))
    optimizer.copy_to()
    assert torch.equal(params[0], optimizer.state[params[0]]["shadow"].bfloat16())
    assert not torch.equal(params[0], trained[0])
    assert torch.equal(params[1], trained[1])
    with pytest.raises(ValueError, match="`store`"):
        optimizer.restore(params[:1])
    optimizer.restore(iter(params))
    torch.testing.assert_close(params, trained, rtol=0, atol=0)
    checked_step(optimizer)


@pytest.mark.parametrize("dtype", DTYPES[:2], ids=str)
@pytest.mark.parametrize("how", ["file", "deepcopy"])
def test_a_resumed_run_equals_an_unbroken_one(ema, dtype, how):
    params = ema.params(5000, 3, dtype=dtype)
    unbroken = ema.optimizer(params)
    step_together((params, unbroken), steps=2)
    unbroken.zero_grad()
    unbroken.step()  # The warm-up now differs from every parameter's count.

    if how == "file":
        resumed = ema.optimizer(clones(params))
        resumed.load_state_dict(saved(unbroken.state_dict()))
    else:
        resumed = copy.deepcopy(unbroken)
    step_together((params, unbroken), (resumed.param_groups[0]["params"], resumed), steps=2)
    assert resumed.num_updates == 5
    states = [optimizer.state_dict()["state"] for optimizer in (resumed, unbroken)]
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_checkpoints_of_torch_and_of_upstream(ema):
    (param,) = ema.params(10)
    plain = torch.optim.AdamW([param])
    step_together(([param], plain), steps=3)
    optimizer = ema.optimizer([param])
    optimizer.load_state_dict(plain.state_dict())
    assert optimizer.num_updates == 0
    param.data.add_(1)  # The model is loaded after the optimizer.
    assert "shadow" not in optimizer.state[param]
    checked_step(optimizer)

    checkpoint = saved(optimizer.state_dict())
    plain.load_state_dict(checkpoint)
    plain.step()
    assert plain.state[param]["step"] == 5

    checkpoint["state"][0]["step"] = 40
    del checkpoint["param_groups"][0]["num_updates"]
    optimizer.load_state_dict(checkpoint)
    assert optimizer.num_updates == 40
    checked_step(optimizer)


def test_a_step_that_grad_scaler_skips_does_not_count(ema):
    scaler = grad_scaler(ema.device)
    (param,) = ema.params(10)
    optimizer = ema.optimizer([param])
    shadows = []
    for weight in (1.0, float("inf"), 1.0):
        optimizer.zero_grad()
        scaler.scale(weight * param.sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        shadows.append(optimizer.state[param]["shadow"].clone())
    assert optimizer.num_updates == 2
    assert torch.equal(shadows[0], shadows[1])
    assert not torch.equal(shadows[1], shadows[2])


def test_an_optimizer_without_an_average_leaves_a_loaded_one_alone(backend):
    (param,) = backend.params(10)
    first, second = averaging(backend).optimizer([param]), backend.optimizer([param])
    first.step()
    second.load_state_dict(first.state_dict())
    checked_step(second)
    assert torch.equal(second.state[param]["shadow"], first.state[param]["shadow"])


@pytest.mark.parametrize("made_inside", [False, True])
def test_inference_mode_does_not_freeze_the_count(ema, made_inside):
    params = ema.params(5)
    with torch.inference_mode(made_inside):
        optimizer = ema.optimizer(params)
    with torch.inference_mode(not made_inside):
        optimizer.step()
    checked_step(optimizer)
    assert optimizer.num_updates == 2


def test_a_damaged_count_or_a_decay_for_one_group_is_refused(ema):
    optimizer = ema.optimizer(ema.params(5), ema_decay=0.5)
    optimizer.step()
    bad = saved(optimizer.state_dict())
    bad["param_groups"][0].update(num_updates=None, lr=9.0)
    with pytest.raises(ValueError, match="`num_updates`"):
        optimizer.load_state_dict(bad)
    bad["param_groups"][0].update(num_updates=1, ema_decay=0.6)
    with pytest.raises(ValueError, match="`ema_decay`"):
        optimizer.load_state_dict(bad)
    with pytest.raises(ValueError, match="`ema_decay`"):
        optimizer.add_param_group({"params": ema.params(5), "ema_decay": 0.6})
    assert [group["lr"] for group in optimizer.param_groups] == [0.05]
