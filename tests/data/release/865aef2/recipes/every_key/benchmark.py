import torch

from ..bench import Case, Workload, check_close
from . import halved

DEVICES = ("cpu",)


def cases(device):
    def expecting(half):
        return lambda: Workload(
            kernel=lambda: halved(3.0),
            check=lambda: check_close("the half", torch.tensor(halved(3.0)), torch.tensor(half)),
            variants={"warm": None},
        )

    yield Case("right", torch.float32, expecting(1.5), traffic=8, memory=8, quick=True)
    yield Case("wrong", torch.float32, expecting(2.0), traffic=8, memory=8, default=False)
