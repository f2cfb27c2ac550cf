"""State dicts: our own, torch's and upstream's."""

import copy
import pickle

import pytest
import torch
from adam_support import checked_step, clones, saved, step_together
from toolpin_kernels import native_loader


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


@pytest.mark.parametrize(
    ("of_group", "counts", "expected"),
    [
        pytest.param(0, [0, 2, 41], [42, 42, 42], id="DeepSpeed advances the last"),
        pytest.param(41, [None] * 3, [42, 42, 42], id="apex counts in the group"),
        pytest.param(None, [41, 2, 7], [42, 3, 8], id="ColossalAI counts each"),
    ],
)
def test_upstream_checkpoints_resume_at_their_counts(backend, of_group, counts, expected):
    params = backend.params(10, 10, 10)
    optimizer = backend.optimizer(params)

    def counted(count, rest):
        return rest if count is None else {"step": count, **rest}

    state = {
        key: counted(count, {"exp_avg": torch.randn(10), "exp_avg_sq": torch.rand(10) + 1})
        for key, count in enumerate(counts)
    }
    group = counted(of_group, {**optimizer.defaults, "params": [0, 1, 2]})
    optimizer.load_state_dict({"state": state, "param_groups": [group]})
    checked_step(optimizer)
    assert [optimizer.state[param]["step"] for param in params] == expected

    # From here on each has its own count, though the group still has upstream's key.
    params[0].grad = None
    optimizer.step()
    optimizer.load_state_dict(saved(optimizer.state_dict()))
    assert [optimizer.state[param]["step"] for param in params[:2]] == [42, expected[1] + 1]
    for param, count in zip(params, (0, 5, 9)):
        optimizer.state[param]["step"] = count
    optimizer.load_state_dict(saved(optimizer.state_dict()))
    assert [optimizer.state[param]["step"] for param in params] == [0, 5, 9]


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("exp_avg", torch.zeros(4), "has shape"),
        ("exp_avg_sq", [0.0] * 5, "is a `list`"),
        ("exp_avg_sq", torch.zeros(5, device="meta"), "has no memory"),
        ("step", torch.ones(2), "is not one number"),
        ("step", torch.ones((), device="meta"), "is not one number"),
        ("step", None, "is not one number"),
    ],
)
def test_a_refused_checkpoint_changes_nothing(backend, key, value, said):
    optimizer = backend.optimizer(backend.params(3, 5, 7))
    optimizer.step()
    bad = saved(optimizer.state_dict())
    bad["state"][1][key], bad["param_groups"][0]["lr"] = value, 9.0
    optimizer.step()
    before = saved(optimizer.state_dict())
    with pytest.raises(RuntimeError, match=f"`{key}` of parameter 1 of group 0 {said}"):
        optimizer.load_state_dict(bad)
    torch.testing.assert_close(saved(optimizer.state_dict()), before, rtol=0, atol=0)
    checked_step(optimizer)


def test_the_users_own_entries_in_the_state_travel_with_it(backend):
    params = backend.params(3)
    first, second = backend.optimizer(params), backend.optimizer(params)
    own = {"tokens": 5, "seen": {"loss": torch.tensor(2.0)}}
    first.state.update(own)
    first.step()
    second.load_state_dict(saved(first.state_dict()))
    second.step()
    torch.testing.assert_close({name: second.state[name] for name in own}, own)
    assert second.state[params[0]]["step"] == 2


@pytest.mark.skipif(native_loader.TORCH_VERSION < (2, 1), reason="needs hooks on state dicts")
def test_hooks_may_wrap_and_unwrap_the_state_dict(backend):
    params = backend.params(3)
    first, second = backend.optimizer(params), backend.optimizer(params)
    first.register_state_dict_post_hook(lambda _, packed: {"wrapped": packed})
    second.register_load_state_dict_pre_hook(lambda _, packed: packed["wrapped"])
    first.step()
    second.load_state_dict(first.state_dict())
    torch.testing.assert_close(second.state[params[0]], first.state[params[0]])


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
