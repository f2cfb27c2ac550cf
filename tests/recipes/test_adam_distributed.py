"""DDP and FSDP2 under torchrun, with two CPU ranks. The checks are in adam_ranks.py."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import adam_ranks
import pytest
import torch
from adam_ranks import MAX_NORM, OPTIONS, new_model
from toolpin_kernels import native_loader

pytestmark = pytest.mark.skipif(
    not torch.distributed.is_available(), reason="needs torch.distributed"
)


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2"]
    command += ["--master_addr=127.0.0.1", f"--master_port={port}"]
    return subprocess.run(
        [
            *command,
            str(Path(__file__).with_name("adam_ranks.py")),
            tmp_path_factory.mktemp("ranks"),
        ],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


@pytest.mark.parametrize(
    "check",
    ["ddp", "fsdp2", "fsdp2_checkpoint", "fsdp2_files", "placements", "fsdp2_ema", "zero_ema"],
)
def test_two_ranks_equal_one_process(launch, check):
    if getattr(adam_ranks, check) not in adam_ranks.available():
        pytest.skip("needs a torch whose FSDP2 runs on the CPU, or an environment with nvcc")
    for rank in range(2):
        assert f"passed {check} on rank {rank}\n" in launch.stdout, launch.stderr[-6000:]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.skipif(native_loader.TORCH_VERSION < (2, 6), reason="needs FSDP2")
@pytest.mark.parametrize("offload", [False, True])
def test_fsdp2_on_one_gpu(offload, monkeypatch):
    from toolpin_kernels.hybrid_adam import HybridAdam
    from torch.distributed import fsdp

    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    torch.cuda.set_device(0)
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    try:
        policy = fsdp.CPUOffloadPolicy() if offload else fsdp.OffloadPolicy()
        models = [fsdp.fully_shard(new_model(), offload_policy=policy), new_model().cuda()]
        optimizers = [HybridAdam(m.parameters(), max_grad_norm=MAX_NORM, **OPTIONS) for m in models]
        for batch in torch.randn(3, 4, 5, device="cuda"):
            for model, optimizer in zip(models, optimizers):
                model(batch).square().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
        for ours, theirs in zip(*(model.parameters() for model in models)):
            assert ours.to_local().is_cuda != offload
            torch.testing.assert_close(ours.to_local().cuda(), theirs)
    finally:
        torch.distributed.destroy_process_group()
