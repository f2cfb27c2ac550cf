"""Other threads during a step. Each case has a process of its own, since a fault would crash it."""

import subprocess
import sys

import pytest
from toolpin_kernels import _internals, _survey, native_loader

SCRIPT = """
import sys, threading, torch
from toolpin_kernels.cpu_adam import kernel
from toolpin_kernels.hybrid_adam import HybridAdam

kernel._SMALL = 1 << 20  # so that the larger size takes the long way
torch.set_num_threads(1)
sys.setswitchinterval(1e-5)
params = [torch.nn.Parameter(torch.ones({size}, device=one)) for one in {devices}]
optimizer = HybridAdam(params, max_grad_norm={clip})
running, steps, assigning = True, [], threading.Lock()

def assign(make):
    # torch itself crashes if `.grad` is used while an assignment to it frees the old one.
    with assigning:
        old = [param.grad for param in params]
        for param in params:
            param.grad = make(param)

def zero_grad():
    with assigning:
        optimizer.zero_grad()

def step():
    for _ in range(15):
        assign(torch.ones_like)
        try:
            optimizer.step()
            steps.append(1)
        except RuntimeError as error:
            assert "thread" in str(error) or "changed size" in str(error), error

def swap(tensors):
    for tensor in tensors:
        if tensor is not None:
            tensor.data = torch.ones_like(tensor)

def disturb():
    while running:
        {disturbance}

other = threading.Thread(target=disturb)
other.start()
try:
    step()
finally:
    running = False
other.join()
step()
assert len(steps) >= 15 and all(param.isfinite().all() for param in params)
"""
DISTURBANCES = [
    "zero_grad()",
    "assign(lambda param: None)",
    "step()",
    "optimizer.state.clear()",
    "swap(params)",
    "swap([param.grad for param in params])",
]


@pytest.mark.parametrize("disturbance", DISTURBANCES)
@pytest.mark.parametrize(("size", "clip"), [(2**16, 1.0), (2**20, None)])
def test_no_thread_can_free_what_a_kernel_uses(backend, disturbance, size, clip):
    devices = ["cpu", backend.device]
    script = SCRIPT.format(size=size, clip=clip, devices=devices, disturbance=disturbance)
    # Each freed tensor then goes back to the system at once, and any use of it is a crash.
    command = ["env", "MALLOC_MMAP_THRESHOLD_=65536", sys.executable, "-c", script]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr


@pytest.mark.parametrize("reason", ["newer torch", "variable"])
def test_torchs_internals_are_left_alone(monkeypatch, reason):
    if reason == "variable":
        monkeypatch.setenv("TOOLPIN_TORCH_INTERNALS", "0")
    else:
        monkeypatch.setattr(native_loader, "TORCH_VERSION", (2, _internals.NEWEST_TESTED[1] + 1))
    monkeypatch.setattr(_internals, "find_interpreter", lambda: pytest.fail("it has looked"))
    assert _survey.watcher.__wrapped__(native_loader.load("cpu_adam")) is _survey.Watch
