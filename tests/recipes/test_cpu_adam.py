"""What only CPUAdam has: instruction sets, threads, forks and ColossalAI's arguments."""

import multiprocessing
import sys

import pytest
import torch
from adam_support import DTYPES, Backend, check_huge_tensor, checked_step
from toolpin_kernels import _internals, _survey, native_loader
from toolpin_kernels.cpu_adam import CPUAdam, DeepSpeedCPUAdam, instruction_sets

CPU = Backend("cpu", CPUAdam, "adamw_mode")


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def train(dtype):
    torch.manual_seed(0)
    params = CPU.params(200_003, 5, 70_000, dtype=dtype)
    optimizer = CPU.optimizer(params, max_grad_norm=1.0)
    for _ in range(3):
        optimizer.step()
    return torch.cat(params)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_result_depends_on_neither_threads_nor_vector_width(dtype, set_threads, monkeypatch):
    expected = train(dtype)
    for name in instruction_sets()[:-1] or ["scalar"]:
        monkeypatch.setenv("TOOLPIN_CPU_ISA", name)
        for threads in (1, 3):
            set_threads(threads)
            assert torch.equal(train(dtype), expected)


def test_an_unknown_instruction_set_lists_the_real_ones(monkeypatch):
    monkeypatch.setenv("TOOLPIN_CPU_ISA", "mmx")
    with pytest.raises(ValueError, match=r"`mmx`.*scalar"):
        CPUAdam(CPU.params(1)).step()


def test_div_scale_divides_the_gradient():
    optimizer = CPU.optimizer(CPU.params(100), adamw=False)
    checked_step(optimizer, 1 / 8, lambda: optimizer.step(div_scale=8))


def test_deepspeeds_grad_scale_multiplies_the_gradient():
    optimizer = DeepSpeedCPUAdam(CPU.params(100), lr=0.05)
    checked_step(optimizer, 0.25, lambda: optimizer.step(grad_scale=0.25))
    checked_step(optimizer, 0.25, lambda: optimizer.step(div_scale=4))
    with pytest.warns(UserWarning, match="Pass either by keyword"):
        checked_step(optimizer, 0.25, lambda: optimizer.step(None, 4))
    with pytest.raises(NotImplementedError, match="`bf16_copy`"):
        optimizer.step(bf16_copy=(64, print, print))


def test_positional_arguments_are_never_guessed():
    common = (CPU.params(1), 0.1, True, (0.5, 0.6), 1e-3, 0.2)
    with pytest.raises(TypeError, match=r"DeepSpeed.*ColossalAI"):
        CPUAdam(*common, False)
    assert not DeepSpeedCPUAdam(*common, False, False).adamw_mode
    with pytest.raises(NotImplementedError, match="`amsgrad`"):
        DeepSpeedCPUAdam(*common, True)


def test_nvme_offload_is_refused_by_name():
    with pytest.raises(NotImplementedError, match="`nvme_offload_fraction`"):
        CPUAdam(model_params=CPU.params(1), nvme_offload_fraction=0.5)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_steps_after_the_parent_used_threads(set_threads):
    set_threads(2)
    (param,) = CPU.params(300_000)
    optimizer = CPU.optimizer([param.share_memory_()])
    optimizer.step()
    before = param.detach().clone()

    child = multiprocessing.get_context("fork").Process(target=optimizer.step)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0

    from_child = param.detach().clone()
    param.data.copy_(before)
    optimizer.step()
    assert torch.equal(param, from_child)


@pytest.mark.skipif(native_loader.TORCH_VERSION < (2, 4), reason="needs torch's stable C interface")
def test_the_native_survey_is_in_use_and_tells_layouts_apart():
    class Subclass(torch.nn.Parameter):
        pass

    half = torch.zeros(4, 4, dtype=torch.float16)
    distinct = [half, half.view(torch.bfloat16), half.t(), half[:2], half.view(16), 3]
    objects = [*distinct, Subclass(half)]
    watch = _survey.watcher(native_loader.load("cpu_adam"))([objects], {})
    assert watch.reads_gradients
    assert watch.reads_fields
    assert not watch.read(objects)
    assert len(set(watch.layouts)) == len(distinct)
    assert watch.layouts[-1] == watch.layouts[0]
    assert list(watch.addresses) == [half.data_ptr()] * 5 + [0, half.data_ptr()]


def test_dicts_are_not_walked_where_python_gives_them_versions():
    assert bool(_internals._find_dict_version()) == (sys.version_info < (3, 14))


def test_a_recipe_that_is_not_built_names_the_command():
    with pytest.raises(ImportError, match="toolpin build absent"):
        native_loader.load("absent")


def available_bytes():
    with open("/proc/meminfo") as file:
        return next(int(line.split()[1]) * 1024 for line in file if "MemAvailable" in line)


def test_more_than_two_billion_elements():
    if available_bytes() < 48 * 2**30:
        pytest.skip("needs 48 GiB of free memory")
    check_huge_tensor(CPU)
