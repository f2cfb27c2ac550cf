"""Run under torchrun by test_adam_distributed.py: each check must match one process's training."""

import copy
import importlib.util
import sys

import torch
import torch.distributed as dist
from toolpin_kernels.cpu_adam import CPUAdam

OPTIONS = {"lr": 0.05, "eps": 1e-3, "weight_decay": 0.1}
MAX_NORM = 0.01


def new_model():
    torch.manual_seed(0)
    # 7 rows shard unevenly, and 1 row leaves the second rank an empty shard.
    return torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Tanh(), torch.nn.Linear(7, 1))


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


class Reference:
    """torch's clipping and AdamW over the whole model and the whole batch."""

    def __init__(self):
        self.model = new_model()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), **OPTIONS)

    def train_beside(self, model, optimizer, steps=3):
        for _ in range(steps):
            batch = torch.randn(dist.get_world_size(), 4, 5)
            self.model(batch).square().mean().backward()
            norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), MAX_NORM)
            assert norm > MAX_NORM
            model(batch[dist.get_rank()]).square().mean().backward()
            for each in (self.optimizer, optimizer):
                each.step()
                each.zero_grad()
            torch.testing.assert_close(optimizer.grad_norm, norm)
        for ours, theirs in zip(model.parameters(), self.model.parameters()):
            torch.testing.assert_close(whole(ours), theirs)


def clipping(model, cls=CPUAdam):
    return cls(model.parameters(), max_grad_norm=MAX_NORM, **OPTIONS)


def ddp():
    for views in (False, True):
        model = torch.nn.parallel.DistributedDataParallel(
            new_model(), gradient_as_bucket_view=views
        )
        Reference().train_beside(model, clipping(model))


def sharded_model(shape=(2,)):
    from torch.distributed.fsdp import fully_shard

    names = ("replicate", "shard")[-len(shape) :]
    mesh = dist.device_mesh.init_device_mesh("cpu", shape, mesh_dim_names=names)
    model = new_model()
    fully_shard(model[0], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def fsdp2():
    for shape in [(2,), (2, 1), (1, 2)]:
        model = sharded_model(shape)
        optimizer = clipping(model)
        reference = Reference()
        reference.train_beside(model, optimizer, steps=1)
        plan = optimizer._plan
        reference.train_beside(model, optimizer)
        assert optimizer._plan is plan


def fsdp2_checkpoint():
    from torch.distributed.checkpoint import state_dict as dcp

    model, reference = sharded_model(), Reference()
    optimizer = clipping(model)
    reference.train_beside(model, optimizer)
    for param, twin in zip(model.parameters(), reference.model.parameters()):
        moment = optimizer.state[param]["exp_avg"]
        assert moment.placements == param.placements
        torch.testing.assert_close(moment.full_tensor(), reference.optimizer.state[twin]["exp_avg"])

    resumed = clipping(model)
    resumed.load_state_dict(optimizer.state_dict())
    reference.train_beside(model, resumed)
    again = clipping(model)
    checkpoint = copy.deepcopy(dcp.get_optimizer_state_dict(model, resumed))
    dcp.set_optimizer_state_dict(model, again, checkpoint)
    reference.train_beside(model, again)


def fsdp2_ema():
    from toolpin_kernels.fused_ema_adam import FusedEmaAdam

    model, reference = sharded_model(), Reference()
    optimizer = clipping(model, FusedEmaAdam)
    start = copy.deepcopy(reference.model)
    reference.train_beside(model, optimizer, steps=1)
    optimizer.store(model.parameters())
    optimizer.copy_to()
    for ours, old, new in zip(*(each.parameters() for each in (model, start, reference.model))):
        torch.testing.assert_close(whole(ours), (2 * old + 9 * new) / 11)
    optimizer.restore(model.parameters())
    reference.train_beside(model, optimizer)


def zero_ema():
    """ZeRO repeats the keywords in each group, and resumes without `load_state_dict`."""
    from toolpin_kernels.fused_ema_adam import FusedEmaAdam
    from torch.distributed.optim import ZeroRedundancyOptimizer

    def zero():
        return ZeroRedundancyOptimizer(model.parameters(), FusedEmaAdam, ema_decay=0.9, **OPTIONS)

    model = new_model()
    model(torch.ones(5)).backward()
    first, resumed = zero(), zero()
    for _ in range(3):
        first.step()
    for rank in range(2):
        first.consolidate_state_dict(to=rank)
        if rank == dist.get_rank():
            resumed.load_state_dict(first.state_dict())
    resumed.step()
    assert (resumed.optim.num_updates, resumed.optim.ema_decay) == (4, 0.9)


def fsdp2_files():
    """From torch's AdamW and back, through the files of torch.distributed.checkpoint."""
    from torch.distributed import checkpoint as dcp
    from torch.distributed.checkpoint import state_dict as parts

    def move(source, target, folder):
        dcp.save(parts.get_optimizer_state_dict(model, source), checkpoint_id=folder)
        loaded = parts.get_optimizer_state_dict(model, target)
        planner = dcp.DefaultLoadPlanner(allow_partial_load=True)
        dcp.load(loaded, checkpoint_id=folder, planner=planner)
        parts.set_optimizer_state_dict(model, target, loaded)

    model, reference = sharded_model(), Reference()
    first, last = clipping(model), clipping(model)
    reference.train_beside(model, first)
    between = torch.optim.AdamW(model.parameters())
    move(first, between, f"{sys.argv[1]}/ours")
    move(between, last, f"{sys.argv[1]}/torch")
    reference.train_beside(model, last)


def placements():
    """Sharded, replicated and plain parameters each count once; a partial gradient is summed."""
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

    mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
    torch.manual_seed(0)
    plain = [torch.nn.Parameter(torch.randn(4, 6)) for _ in range(4)]
    places = [[Shard(1)], [Replicate()], [Replicate()], None]

    def placed(tensor, place):
        tensor = tensor.detach().clone()
        return distribute_tensor(tensor, mesh, place) if place else tensor

    params = [torch.nn.Parameter(placed(twin, place)) for twin, place in zip(plain, places)]
    optimizers = [CPUAdam(each, max_grad_norm=MAX_NORM, **OPTIONS) for each in (params, plain)]
    for _ in range(2):
        for param, twin, place in zip(params, plain, places):
            twin.grad = torch.randn_like(twin)
            param.grad = placed(twin.grad, place)
        params[2].grad = DTensor.from_local(plain[2].grad / 2, mesh, [Partial()])
        for optimizer in optimizers:
            optimizer.step()
        torch.testing.assert_close(*(optimizer.grad_norm for optimizer in optimizers))
    torch.testing.assert_close([whole(param) for param in params], plain)


def available():
    """The checks that this torch and this build can run."""
    has_ema = importlib.util.find_spec("toolpin_kernels.fused_ema_adam")
    checks = [ddp, zero_ema] if has_ema else [ddp]
    # Before it had this, FSDP2 ran on GPUs only.
    if hasattr(getattr(torch.cpu, "Stream", None), "record_event"):
        checks += [fsdp2, fsdp2_checkpoint, fsdp2_files, placements]
        checks += [fsdp2_ema] if has_ema else []
    return checks


def main():
    dist.init_process_group("gloo")
    for check in available():
        check()
        sys.stdout.write(f"passed {check.__name__} on rank {dist.get_rank()}\n")
        sys.stdout.flush()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
