"""What only FusedAdam has: streams, devices, launches and DeepSpeed's arguments."""

import multiprocessing

import pytest
import torch
from adam_support import (
    DTYPES,
    Backend,
    check_huge_tensor,
    checked_step,
    clones,
    fill_grads,
    step_together,
)
from toolpin_kernels import native_loader

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture
def gpu():
    from toolpin_kernels.fused_adam import FusedAdam

    return Backend("cuda", FusedAdam, "adam_w_mode")


def test_upstreams_positional_order_and_zero_grad(gpu):
    (param,) = gpu.params(3)
    optimizer = gpu.cls([param], 0.1, False, (0.5, 0.6), 1e-3, False, 0.2, False, False)
    assert list(optimizer.defaults.values())[:5] == [0.1, False, (0.5, 0.6), 1e-3, 0.2]
    assert not optimizer.adam_w_mode
    optimizer.zero_grad()
    assert not param.grad.any()
    gpu.cls([param]).zero_grad()
    assert param.grad is None


def test_retired_step_arguments_are_named(gpu):
    optimizer = gpu.optimizer(gpu.params(3))
    checked_step(optimizer, step=lambda: optimizer.step(grads=None))
    with pytest.raises(NotImplementedError, match="`scale`"):
        optimizer.step(scale=2.0)


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_a_step_is_one_kernel_whatever_the_dtypes(gpu):
    params = [param for dtype in DTYPES for param in gpu.params(*[5000] * 100, dtype=dtype)]
    optimizer = gpu.optimizer([{"params": params[:150]}, {"params": params[150:], "lr": 0.1}])
    optimizer.step()
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        optimizer.step()
        torch.cuda.synchronize()
    work = [event.name for event in profile.events() if event.device_type.name == "CUDA"]
    work = [name for name in work if not name.startswith("Optimizer.step")]
    assert len(work) == 1
    assert "fused_adam_kernel" in work[0]


@pytest.mark.skipif(native_loader.TORCH_VERSION < (2, 4), reason="needs torch's stable C interface")
def test_the_shortcut_follows_every_setting_and_equals_the_long_way(gpu):
    params = gpu.params(5000, 7, *[3] * 600)
    copies = clones(params)
    quick, slow = (gpu.optimizer([{"params": p[:1]}, {"params": p[1:]}]) for p in (params, copies))
    for each in (quick, slow):
        each.grad_scale, each.found_inf = torch.tensor([2.0, 0.0], device="cuda")
    step_together((params, quick), (copies, slow))
    quick._plan.run = lambda *_: pytest.fail("the step took the long way")
    slow._plan.shortcut = None
    for each in (quick, slow):
        del each.grad_scale, each.found_inf

    tensor_lr = torch.tensor(0.3, device="cuda", dtype=torch.float64)
    for lr, max_grad_norm in [(0.2, None), (0.1, 1.0), (tensor_lr, 2.0), (0, None)]:
        for each in (quick, slow):
            each.param_groups[1]["lr"], each.max_grad_norm = lr, max_grad_norm
        step_together((params, quick), (copies, slow))
        ours, theirs = ((p, o.grad_norm) for p, o in ((params, quick), (copies, slow)))
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_more_gradients_than_one_launch_carries(gpu):
    params = gpu.params(*[3] * 1100)
    optimizer = gpu.optimizer(params, betas=(0.0, 0.9))
    for _ in range(2):
        fill_grads(params)
        optimizer.step()
        moments = torch.cat([optimizer.state[param]["exp_avg"] for param in params])
        assert torch.equal(moments, torch.cat([param.grad for param in params]))


@pytest.mark.parametrize("group_size", [1, 7, 1100])
def test_clipping_across_launches(gpu, group_size):
    params = gpu.params(*[3, 5000] * 550)
    starts = range(0, len(params), group_size)
    groups = [{"params": params[i : i + group_size], "lr": 0.01 + i / 1e4} for i in starts]
    for param in params[::5]:
        param.grad = None
    checked_step(gpu.optimizer(groups, max_grad_norm=1.0))


def test_every_block_of_a_large_tensor_sees_the_same_step_count(gpu):
    optimizer = gpu.optimizer(gpu.params(20_000_001))
    for _ in range(3):
        checked_step(optimizer)


def test_steps_queue_up_on_a_busy_side_stream(gpu):
    params = gpu.params(100_000, 7)
    expected = clones(params)
    optimizer, plain = gpu.optimizer(params), gpu.optimizer(expected)
    grads = [[torch.randn_like(param) for param in params] for _ in range(4)]

    def train(params, optimizer, rounds):
        for fresh in rounds:
            for param, grad in zip(params, fresh):
                param.grad = grad.clone()
            optimizer.step()

    train(expected, plain, grads)
    train(params, optimizer, grads[:1])
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        train(params, optimizer, grads[1:])
    side.synchronize()
    torch.testing.assert_close(params, expected, rtol=0, atol=0)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")
def test_parameters_on_a_device_that_is_not_current(gpu):
    params = [*gpu._replace(device="cuda:1").params(5000), *gpu.params(5000)]
    checked_step(gpu.optimizer(params[:1]))
    checked_step(gpu.optimizer(params))
    assert torch.cuda.current_device() == 0


def test_a_model_moved_to_the_gpu_after_the_optimizer_was_made(gpu):
    model = torch.nn.Linear(8, 8)
    optimizer = gpu.optimizer(model.parameters())
    fill_grads(model.parameters())
    with pytest.raises(RuntimeError, match="is on cpu"):
        optimizer.step()
    model.cuda()
    checked_step(optimizer)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize("name", ["FusedAdam", "FusedEmaAdam"])
def test_clipping_and_a_tensor_lr_never_wait_for_the_gpu(gpu, name):
    from toolpin_kernels.fused_ema_adam import FusedEmaAdam

    params = gpu.params(*[5000] * 600)
    cls = gpu.cls if name == "FusedAdam" else FusedEmaAdam
    optimizer = cls(params, lr=torch.tensor(0.1, device="cuda"), max_grad_norm=1.0)
    optimizer.grad_scale, optimizer.found_inf = torch.tensor([2.0, 0.0], device="cuda")
    optimizer.step()
    fill_grads(params)
    torch.cuda.set_sync_debug_mode("error")
    try:
        optimizer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")

    # torch's check cannot see into the library: the stream must still be busy after a step.
    fill_grads(params)
    torch.cuda._sleep(2_000_000_000)
    busy = torch.cuda.Event()
    busy.record()
    optimizer.step()
    assert not busy.query()
    assert optimizer.state[params[-1]]["step"] == 3


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_an_exception(gpu):
    optimizer = gpu.optimizer(gpu.params(3))
    optimizer.step()

    def step():
        with pytest.raises(RuntimeError, match=r"forked|initialization"):
            optimizer.step()

    child = multiprocessing.get_context("fork").Process(target=step)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


def test_memory_beyond_the_state_is_small(gpu):
    params = gpu.params(*[2**20] * 16)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    gpu.optimizer(params, max_grad_norm=1.0).step()
    size = 16 * 2**20 * 4
    assert torch.cuda.max_memory_allocated() - before - 2 * size < size / 1000


def test_more_than_two_billion_elements(gpu):
    if torch.cuda.mem_get_info()[0] < 22 * 2**30:
        pytest.skip("needs 22 GiB of free GPU memory")
    check_huge_tensor(gpu)


def test_a_gpu_without_code_names_the_flag(gpu):
    with pytest.raises(native_loader.KernelError, match=r"no kernel image.*--arch \d+\.\d"):
        native_loader.load("fused_adam").check(209, torch.device("cuda", 0))
