"""Tensors that change between steps, and tensors that no kernel can take."""

import weakref

import pytest
import torch
from adam_support import checked_step, fill_grads
from toolpin_kernels import _internals, _survey, native_loader


@pytest.fixture(autouse=True, params=["fastest", "stable", "python"])
def _each_survey(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(_survey, "watcher", lambda library: _survey.Watch)
    elif request.param == "stable":
        monkeypatch.setattr(_internals, "_find_dict_version", lambda: 0)
        monkeypatch.setattr(_internals, "_find_geometry", lambda libtorch: 0)
        monkeypatch.setattr(_internals, "_find_gradients", lambda libtorch: (None, None))
        monkeypatch.setattr(_survey, "watcher", _survey.watcher.__wrapped__)


@pytest.fixture
def running(backend):
    """Three parameters and an optimizer that has already cached their addresses."""
    params = backend.params((6, 6), 5000, (2, 3, 4, 5))
    optimizer = backend.optimizer(params)
    optimizer.step()
    optimizer.step()
    return params, optimizer


def test_replaced_gradients_are_read_and_the_plan_is_kept(running):
    params, optimizer = running
    plan, old = optimizer._plan, [param.grad for param in params]
    fill_grads(params)
    for grad in old:
        grad.fill_(torch.nan)
    checked_step(optimizer)
    assert optimizer._plan is plan


def test_each_parameter_counts_the_steps_in_which_it_had_a_gradient(backend):
    params = backend.params(70000, 5, 9000, 3)
    optimizer = backend.optimizer(params)
    for present in [(), (0,), (0, 1), (2,), (), (0, 1, 2), (0,)]:
        optimizer.zero_grad(set_to_none=True)
        fill_grads([params[i] for i in present])
        checked_step(optimizer)
    assert [int(optimizer.state[param]["step"]) for param in params[:3]] == [4, 2, 2]
    assert params[3] not in optimizer.state


def test_a_gradient_may_change_layout_on_every_step(running):
    params, optimizer = running
    dense = params[0].grad
    for grad in (dense.t(), dense, dense[:1].expand(6, 6), dense.repeat(1, 2)[:, ::2], dense.t()):
        params[0].grad = grad
        checked_step(optimizer)


def test_channels_last_before_and_after_the_state_exists(running, backend):
    params, optimizer = running
    params[2].data = params[2].data.contiguous(memory_format=torch.channels_last)
    for each in (optimizer, backend.optimizer(params)):
        for layout in (torch.contiguous_format, torch.channels_last):
            params[2].grad = params[2].grad.contiguous(memory_format=layout)
            checked_step(each)
        assert each.state[params[2]]["exp_avg"].stride() == params[2].stride()


def test_a_moved_parameter_is_followed(running):
    params, optimizer = running
    old = params[1].data
    params[1].data = old.clone()
    before = old.clone()
    checked_step(optimizer)
    assert torch.equal(old, before)


def test_six_dimensions(backend):
    (param,) = backend.params((2,) * 6)
    optimizer = backend.optimizer([param])
    checked_step(optimizer)
    param.grad = param.grad.transpose(4, 5)
    checked_step(optimizer)
    param.data = param.data.transpose(4, 5)
    checked_step(optimizer)


def test_a_parameter_transposed_at_the_same_address(running):
    params, optimizer = running
    params[0].data = params[0].data.t()
    checked_step(optimizer)


@pytest.mark.skipif(not hasattr(torch.utils, "swap_tensors"), reason="needs swap_tensors")
def test_a_swapped_parameter_is_followed(running):
    params, optimizer = running
    torch.utils.swap_tensors(params[1], torch.nn.Parameter(torch.randn_like(params[1])))
    fill_grads(params)
    checked_step(optimizer)


@pytest.mark.skipif(not hasattr(torch, "_lazy_clone"), reason="needs copy-on-write tensors")
@pytest.mark.parametrize("key", [None, "exp_avg", "step"])
def test_a_copy_on_write_clone_keeps_its_values(running, key):
    params, optimizer = running
    tensor = optimizer.state[params[1]][key] if key else params[1].detach()
    before, lazy = tensor.clone(), torch._lazy_clone(tensor)
    optimizer.step()
    assert torch.equal(lazy, before)
    assert not torch.equal(tensor, before)


@pytest.mark.skipif(not hasattr(torch, "_lazy_clone"), reason="needs copy-on-write tensors")
def test_frozen_views_of_a_copy_on_write_buffer(backend):
    flat = torch.randn(64, device=backend.device)
    frozen, lazy = [torch.nn.Parameter(half) for half in flat.chunk(2)], torch._lazy_clone(flat)
    checked_step(backend.optimizer([*frozen, *backend.params(3)]))
    assert torch.equal(lazy, flat)


@pytest.mark.skipif(
    not hasattr(torch._C, "_set_storage_data_ptr_access_error_msg"), reason="needs a later torch"
)
def test_a_gradient_that_torch_has_invalidated_is_refused(backend):
    (param,) = backend.params(5)
    storage = param.grad.untyped_storage()
    torch._C._set_storage_data_ptr_access_error_msg(storage._cdata, "overwritten by a replay")
    with pytest.raises(RuntimeError, match="overwritten by a replay"):
        backend.optimizer([param]).step()


def test_a_module_cast_between_steps(backend):
    model = torch.nn.Linear(8, 8).to(backend.device)
    optimizer = backend.optimizer(model.parameters(), master_weights=True)
    for dtype in (torch.float32, torch.bfloat16, torch.float32):
        fill_grads(model.to(dtype).parameters())
        checked_step(optimizer)
        assert ("master_param" in optimizer.state[model.bias]) == (dtype != torch.float32)


def test_state_edited_by_the_user(running):
    params, optimizer = running
    state = optimizer.state[params[1]]
    state["exp_avg"] = torch.randn(5000)
    checked_step(optimizer)
    state["exp_avg_sq"].data = torch.rand_like(params[1]) + 1
    checked_step(optimizer)
    state["step"] = 1000
    checked_step(optimizer)
    del optimizer.state[params[0]]
    checked_step(optimizer)
    optimizer.state.clear()
    checked_step(optimizer)


@pytest.mark.parametrize("how", ["update", "pop", "entry", "state"])
def test_replaced_state_is_followed_while_the_old_lives(running, how):
    params, optimizer = running
    entry = optimizer.state[params[1]]
    old, new = entry["exp_avg"], {"exp_avg": torch.randn_like(params[1])}
    before = old.clone()
    if how == "update":
        entry.update(new)
    elif how == "pop":
        entry.pop("exp_avg")
        entry.setdefault("exp_avg", new["exp_avg"])
    elif how == "entry":
        optimizer.state[params[1]] = {**entry, **new}
    else:
        optimizer.state = {**optimizer.state, params[1]: {**entry, **new}}
    checked_step(optimizer)
    assert torch.equal(old, before)


def test_looking_up_a_parameter_without_state_keeps_the_plan(backend):
    params = backend.params(9, 9, 9)
    params[1].grad = params[2].grad = None
    optimizer = backend.optimizer(params)
    optimizer.step()
    plan = optimizer._plan
    assert optimizer.state[params[1]] == optimizer.state[params[2]] == {}
    checked_step(optimizer)
    assert optimizer._plan is plan


def test_state_that_changes_keys_but_not_order(backend):
    params = backend.params(9, 9)
    optimizer = backend.optimizer(params)
    optimizer.step()
    entries = list(optimizer.state.values())
    optimizer.state.clear()
    optimizer.state.update(zip(reversed(params), entries))
    checked_step(optimizer)

    entry = entries[0]
    entry["exp_avg"].abs_()
    values = list(entry.values())
    entry.clear()
    entry.update(zip(["step", "exp_avg_sq", "exp_avg"], values))
    checked_step(optimizer)


def test_a_subclass_decides_what_its_gradient_is(backend):
    class Redirected(torch.nn.Parameter):
        grad = property(lambda self: self.main_grad)

    (plain,) = backend.params(9)
    param = Redirected(plain.detach().clone())
    param.main_grad = plain.grad
    optimizer = backend.optimizer([plain, param])
    checked_step(optimizer)
    assert torch.equal(param, plain)


def test_a_gradient_that_views_a_freed_buffer_is_refused(running):
    params, optimizer = running
    bucket = params[1].grad.repeat(2)
    params[1].grad = bucket[5000:]
    checked_step(optimizer)
    bucket.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="no memory"):
        optimizer.step()


def test_other_entries_in_the_state_are_left_alone(running):
    params, optimizer = running
    notes = {f"note{i}": i for i in range(50)}
    optimizer.state[params[0]].update(notes)
    checked_step(optimizer)
    optimizer.state[params[2]]["exp_avg"] = torch.randn_like(params[2])
    checked_step(optimizer)
    assert notes.items() <= optimizer.state[params[0]].items()


def test_dropped_state_is_freed_at_once(running):
    params, optimizer = running
    moment = weakref.ref(optimizer.state[params[1]]["exp_avg"])
    optimizer.state.clear()
    assert moment() is None


def test_groups_edited_between_steps(running, backend):
    _, optimizer = running
    optimizer.add_param_group({"params": backend.params(10), "lr": 0.2})
    checked_step(optimizer)
    first, second = (group["params"] for group in optimizer.param_groups)
    second.insert(0, first.pop())
    checked_step(optimizer)


def test_reordering_is_noticed_whatever_the_addresses(backend):
    # The pair whose addresses cancel out their identities, in a hash that merely XORs the two.
    flat = torch.zeros(1 << 22, device=backend.device)
    spare = [torch.nn.Parameter(flat[:1].clone()) for _ in range(200)]
    first, second = min(zip(spare, spare[1:]), key=lambda pair: id(pair[0]) ^ id(pair[1]))
    start = -flat.data_ptr() % (1 << 22) // 4
    first.data, second.data = flat[start:][:1], flat[start + (id(first) ^ id(second)) // 4 :][:1]
    assert first.data_ptr() ^ second.data_ptr() == id(first) ^ id(second)
    fill_grads([first, second])
    optimizer = backend.optimizer([first, second])
    optimizer.step()
    optimizer.param_groups[0]["params"].reverse()
    checked_step(optimizer)


def test_a_group_may_hold_a_tuple(running):
    params, optimizer = running
    optimizer.param_groups[0]["params"] = tuple(params)
    checked_step(optimizer)


def test_only_updated_parameters_get_a_new_version(backend):
    params = backend.params(*[2] * 110)
    cuts = [params[:1], [], params[1:70], params[70:]]
    optimizer = backend.optimizer([{"params": cut} for cut in cuts])
    optimizer.step()
    for param in params[::3]:
        param.grad = None
    before = [param._version for param in params]
    optimizer.step()
    advances = [param._version - version for param, version in zip(params, before)]
    assert advances == [int(param.grad is not None) for param in params]


@pytest.mark.skipif(native_loader.TORCH_VERSION < (2, 5), reason="older torch cannot mark them")
def test_inference_tensors(backend):
    with torch.inference_mode():
        param = torch.randn(5, device=backend.device)
        fill_grads([param])
        optimizer = backend.optimizer([param])
        checked_step(optimizer)
    checked_step(optimizer)


def test_autograd_notices_the_update(backend):
    updated, idle = backend.params(4, 4)
    idle.grad = None
    stale, fine = (updated * updated).sum(), (idle * idle).sum()
    backend.optimizer([updated, idle]).step()
    fine.backward()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def _shrink(param):
    param.data = param.data[:10]
    param.grad = param.grad[:10].clone()


DAMAGE = {
    "sparse": lambda p, state: setattr(p, "grad", p.grad.to_sparse()),
    r"gradient .* has shape \(10,\)": lambda p, state: setattr(p.grad, "data", p.grad[:10]),
    "gradient .* no memory": lambda p, state: p.grad.untyped_storage().resize_(0),
    "gradient of parameter 1 .* no memory": lambda p, state: setattr(
        p, "grad", torch._efficientzerotensor(p.shape, device=p.device)
    ),
    "^parameter 1 of group 0 has no memory": lambda p, state: p.untyped_storage().resize_(0),
    "`exp_avg` .* no memory": lambda p, state: state["exp_avg"].untyped_storage().resize_(0),
    r"`exp_avg` .* has shape \(5000,\)": lambda p, state: _shrink(p),
    "float64": lambda p, state: setattr(p, "data", p.data.double()),
    "gaps or overlaps": lambda p, state: setattr(p, "data", p.data.repeat(2)[::2]),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_tensor_raises_and_nothing_is_updated(running, message):
    params, optimizer = running
    before = params[0].detach().clone()
    DAMAGE[message](params[1], optimizer.state[params[1]])
    for _ in range(2):
        with pytest.raises(RuntimeError, match=message):
            optimizer.step()
    assert torch.equal(params[0], before)
    assert optimizer.state[params[0]]["step"] == 2


def test_parameters_that_share_memory_are_refused(backend):
    flat = torch.randn(20, device=backend.device)
    params = [torch.nn.Parameter(flat[start : start + 10]) for start in (0, 10, 5)]
    fill_grads(params)
    checked_step(backend.optimizer(params[:2]))
    with pytest.raises(RuntimeError, match="share memory"):
        backend.optimizer(params).step()


def test_a_parameter_on_another_kind_of_device_matters_only_with_a_gradient(backend):
    stranger = torch.nn.Parameter(torch.empty(3, device="meta"))
    (param,) = backend.params(3)
    optimizer = backend.optimizer([param, stranger])
    optimizer.step()
    assert optimizer.state[param]["step"] == 1
    stranger.grad = torch.empty_like(stranger)
    with pytest.raises(RuntimeError, match=f"is on meta; only {backend.device}"):
        optimizer.step()


def test_a_negated_view_counts_with_its_sign(running):
    params, optimizer = running
    for param in params:
        param.grad = torch._neg_view(param.grad)
    checked_step(optimizer)
    state = optimizer.state[params[0]]
    state["exp_avg"] = torch._neg_view(state["exp_avg"].clone())
    checked_step(optimizer)
    negated = torch.nn.Parameter(torch._neg_view(params[0].detach().clone()))
    negated.grad = params[0].grad
    optimizer.add_param_group({"params": [negated]})
    with pytest.raises(RuntimeError, match="negated view"):
        optimizer.step()


@pytest.mark.parametrize("name", ["amsgrad", "maximize", "differentiable"])
def test_an_unsupported_option_is_refused_whenever_it_is_set(running, name):
    params, optimizer = running
    optimizer.param_groups[0][name], before = True, params[0].clone()
    with pytest.raises(NotImplementedError, match=name):
        optimizer.step()
    assert torch.equal(params[0], before)
