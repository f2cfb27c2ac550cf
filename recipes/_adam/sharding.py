"""`DTensor` parameters, as FSDP2 and tensor parallelism make them: each rank updates its shard."""

from __future__ import annotations

import math
from typing import Any, Sequence

import torch
from torch import Tensor


def is_sharded(tensor: object) -> bool:
    # The class has moved between torch's modules, and importing it takes about a second.
    return hasattr(tensor, "_local_tensor") and hasattr(tensor, "placements")


def local(tensor: Any) -> Any:
    """Return this rank's part of a `DTensor`, and anything else as it is."""
    return tensor._local_tensor if is_sharded(tensor) else tensor


def local_like(param: Any, tensor: Any) -> Any:
    """Return the part of `tensor` that belongs with this rank's part of `param`.

    A tensor that is placed differently is redistributed, by all ranks together. A tensor that
    `placement_problem` refuses is returned as it is.
    """
    if not is_sharded(param) or placement_problem(tensor, param):
        return tensor
    if tensor.placements != param.placements:
        tensor = tensor.detach().redistribute(param.device_mesh, param.placements)
    return tensor._local_tensor


def placement_problem(tensor: Any, param: Any) -> str | None:
    """Say why `tensor` has no part that belongs with this rank's part of `param`, if so."""
    if not is_sharded(param):
        return None
    if not is_sharded(tensor):
        return "is a plain tensor, and the parameter a `DTensor`"
    if tensor.device_mesh != param.device_mesh:
        return "is on another device mesh than the parameter"
    return None


class Ranks:
    """The ranks whose gradients make up the global norm: those of the parameters' largest mesh.

    A parameter counts as replicated wherever it is not sharded, also outside its own mesh.
    """

    def __init__(self, params: Sequence[Any]) -> None:
        self._meshes = list(dict.fromkeys(p.device_mesh for p in params if is_sharded(p)))
        self._mesh = max(self._meshes, key=lambda mesh: mesh.size())
        members = [set(mesh.mesh.flatten().tolist()) for mesh in self._meshes]
        self._nested = len(set().union(*members)) == self._mesh.size()

    def weight(self, param: Any) -> float:
        """Return 1 over the number of ranks that have each element of `param`."""
        placements = enumerate(param.placements if is_sharded(param) else ())
        cuts = [param.device_mesh.size(dim) for dim, how in placements if not how.is_replicate()]
        return float(math.prod(cuts) / self._mesh.size())

    def add_up(self, value: Tensor) -> Tensor:
        """Return the sum of `value` over the ranks, each of which must call this."""
        if not self._nested:
            raise RuntimeError(
                "`max_grad_norm` needs one parameter's device mesh to contain the ranks of all "
                "the others; clip with `torch.nn.utils.clip_grad_norm_` for each mesh instead"
            )
        mesh = self._mesh
        if mesh.get_coordinate() is None:
            return value
        # Offloaded shards are on the CPU while the mesh's backend may take only CUDA tensors.
        total = value.to(mesh.device_type, copy=True)
        for dim in range(mesh.ndim):
            torch.distributed.all_reduce(total, group=mesh.get_group(dim))
        return total
