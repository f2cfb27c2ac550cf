"""Arguments, schedulers, GradScaler and checkpoints."""

import copy
import pickle

import pytest
import torch
from adam_support import checked_step, clones, fill_grads, grad_scaler, saved, step_together
from toolpin_kernels import _native
from torch.optim.optimizer import register_optimizer_step_pre_hook


def test_defaults_are_upstreams(backend):
    optimizer = backend.cls(backend.params(1))
    expected = {"lr": 1e-3, "bias_correction": True, "betas": (0.9, 0.999), "eps": 1e-8}
    assert optimizer.defaults == {**expected, "weight_decay": 0}
    assert optimizer.adam_w_mode


@pytest.mark.parametrize(
    "bad", [{"lr": -1}, {"eps": -1}, {"weight_decay": float("nan")}, {"betas": (0.9, 1)}], ids=str
)
def test_invalid_hyperparameters_are_named(backend, bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        backend.cls(backend.params(1), **bad)


def test_unsupported_options_are_named(backend):
    params = backend.params(1)
    with pytest.raises(NotImplementedError, match="`amsgrad`"):
        backend.cls(params, amsgrad=True)
    with pytest.raises(NotImplementedError, match="`maximize`"):
        backend.cls([{"params": params, "maximize": True}])
    with pytest.raises(NotImplementedError, match="`amsgrad`"):
        backend.cls(params).load_state_dict(torch.optim.AdamW(params, amsgrad=True).state_dict())


def test_the_closure_runs_first_with_gradients_enabled(backend):
    (param,) = backend.params(5)
    param.grad = None
    optimizer = backend.optimizer([param])

    def closure():
        param.sum().backward()
        return 7

    with torch.no_grad():
        assert optimizer.step(closure) == 7
    torch.testing.assert_close(optimizer.state[param]["exp_avg"], torch.full_like(param, 0.1))


def test_a_scheduler_drives_lr_and_beta1(backend):
    optimizer = backend.optimizer(backend.params(100))
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.1, total_steps=10)
    for _ in range(5):
        checked_step(optimizer)
        scheduler.step()


def test_lr_may_be_a_tensor(backend):
    lr = torch.tensor(0.1, device=backend.device)
    optimizer = backend.optimizer(backend.params(100), lr=lr)
    checked_step(optimizer)
    lr.fill_(0.01)
    checked_step(optimizer)


@pytest.mark.parametrize("unscale_first", [False, True])
@pytest.mark.parametrize("max_grad_norm", [None, 10.0])
def test_grad_scaler_unscales_and_skips(backend, unscale_first, max_grad_norm):
    scaler = grad_scaler(backend.device)
    params = backend.params(5000, 3)
    optimizer = backend.optimizer(params, max_grad_norm=max_grad_norm)

    def backward(weight):
        optimizer.zero_grad()
        scaler.scale(params[0].sum() + weight * params[1].sum()).backward()
        if unscale_first:
            scaler.unscale_(optimizer)

    for _ in range(2):
        backward(2.0)
        factor = 1 if unscale_first else 1 / scaler.get_scale()
        checked_step(optimizer, factor, lambda: scaler.step(optimizer))
        scaler.update()

        before = copy.deepcopy((params, optimizer.state_dict()["state"]))
        backward(float("inf"))
        scaler.step(optimizer)
        scaler.update()
        after = (params, optimizer.state_dict()["state"])
        torch.testing.assert_close(after, before, rtol=0, atol=0)
    assert scaler.get_scale() == 64


@pytest.mark.parametrize("direction", ["to torch", "from torch"])
def test_state_dicts_go_both_ways(backend, direction):
    kinds = [backend.cls, torch.optim.AdamW]
    first_kind, second_kind = kinds if direction == "to torch" else reversed(kinds)
    params = backend.params(100, (3, 4))
    first = first_kind(params, lr=0.03, betas=(0.7, 0.9), weight_decay=0.2)
    step_together((params, first), steps=3)
    params[0].grad = None
    first.step()

    resumed = clones(params)
    second = second_kind(resumed)
    second.load_state_dict(saved(first.state_dict()))
    step_together((params, first), (resumed, second), steps=3)
    torch.testing.assert_close(resumed, params)
    assert [int(second.state[param]["step"]) for param in resumed] == [6, 7]


@pytest.mark.parametrize("transport", [saved, lambda state: state], ids=["file", "live"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("option", ["master_weights", "fp32_optimizer_states"])
def test_a_resumed_run_equals_an_unbroken_one(backend, option, dtype, transport):
    params = backend.params(5000, 3, dtype=dtype)
    unbroken = backend.optimizer(params, **{option: True})
    step_together((params, unbroken), steps=3)

    copies = clones(params)
    resumed = backend.optimizer(copies, lr=0, **{option: True})
    step_together((copies, resumed))
    resumed.load_state_dict(transport(unbroken.state_dict()))
    step_together((params, unbroken), (copies, resumed), steps=3)
    torch.testing.assert_close(copies, params, rtol=0, atol=0)
    states = [optimizer.state_dict()["state"] for optimizer in (resumed, unbroken)]
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize("upstream", ["deepspeed", "apex"])
def test_upstream_checkpoints_load(backend, upstream):
    (param,) = backend.params(10)
    optimizer = backend.optimizer([param])
    state = {"exp_avg": torch.randn(10), "exp_avg_sq": torch.rand(10) + 1}
    group = {**optimizer.defaults, "params": [0]}
    (state if upstream == "deepspeed" else group)["step"] = 41
    optimizer.load_state_dict({"state": {0: state}, "param_groups": [group]})
    checked_step(optimizer)
    assert optimizer.state[param]["step"] == 42


def test_exported_step_counts_are_on_the_cpu_and_the_live_ones_stay(backend):
    (param,) = backend.params(3)
    optimizer = backend.optimizer([param])
    optimizer.step()
    assert optimizer.state_dict()["state"][0]["step"].device.type == "cpu"
    assert optimizer.state[param]["step"].device == param.device


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda o: pickle.loads(pickle.dumps(o))])
def test_a_copy_keeps_the_options_and_updates_its_own_tensors(backend, duplicate):
    params = backend.params(50, dtype=torch.bfloat16)
    original = backend.optimizer(params, adamw=False, master_weights=True, max_grad_norm=0.1)
    original.step()
    twin = duplicate(original)
    twins = twin.param_groups[0]["params"]
    step_together((params, original), (twins, twin), steps=2)
    assert torch.equal(twins[0], params[0])
    assert twin.max_grad_norm == 0.1
    assert twin.state[twins[0]]["step"] == 3


@pytest.mark.skipif(_native.TORCH_VERSION < (2, 4), reason="needs a later torch.compile")
@pytest.mark.filterwarnings("error:Dynamo does not know")
def test_a_compiled_function_may_take_every_step(backend):
    params = backend.params(9, 5000)
    optimizer = backend.optimizer(params)
    step = torch.compile(lambda: optimizer.step(), backend="eager")
    for _ in range(3):
        fill_grads(params)
        checked_step(optimizer, step=step)


def test_step_hooks_run_once(backend):
    params = backend.params(3)
    optimizer = backend.optimizer(params)
    calls = []
    optimizer.register_step_post_hook(lambda *_: calls.append(1))
    fill_grads(params)
    optimizer.step()
    assert calls == [1]


def test_global_hooks_run(backend):
    calls = []
    optimizer = backend.optimizer(backend.params(3))
    with register_optimizer_step_pre_hook(lambda *_: calls.append(1)):
        optimizer.step()
    optimizer.step()
    assert calls == [1]


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_a_profiler_sees_the_step(backend):
    optimizer = backend.optimizer(backend.params(3))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        optimizer.step()
    assert f"Optimizer.step#{backend.cls.__name__}.step" in {e.name for e in profile.events()}
