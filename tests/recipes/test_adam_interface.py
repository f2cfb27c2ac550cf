"""Arguments, schedulers, GradScaler and hooks."""

import copy

import pytest
import torch
from adam_support import checked_step, fill_grads, grad_scaler
from toolpin_kernels import native_loader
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


def test_maximize_is_refused_when_it_is_switched_on_later(backend):
    optimizer = backend.optimizer(params := backend.params(3))
    optimizer.step()
    optimizer.param_groups[0]["maximize"] = True
    with pytest.raises(NotImplementedError, match="`maximize`"):
        optimizer.step()
    assert optimizer.state[params[0]]["step"] == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", ["adam_w_mode", "adamw_mode", "master_weights", "fp32_optimizer_states"]
)
def test_a_group_may_repeat_an_option_and_is_warned_if_it_differs(backend, name):
    first, second, third = backend.params(3, 3, 3)
    optimizer = backend.optimizer([first], adamw=False, fp32_optimizer_states=False)
    optimizer.add_param_group({"params": [second], name: False})
    with pytest.warns(UserWarning, match=f"`{name}` applies to the whole optimizer"):
        optimizer.add_param_group({"params": [third], name: True})
    checked_step(optimizer)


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


@pytest.mark.skipif(native_loader.TORCH_VERSION < (2, 4), reason="needs a later torch.compile")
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
