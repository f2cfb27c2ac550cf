"""Keeps state dicts interchangeable with `torch.optim.AdamW`'s, without losing precision."""

from __future__ import annotations

from typing import Any, Collection

import torch
from torch import Tensor

from .._survey import Groups
from .state import Extras, check_state, name_of, param_problem


def with_steps_on_cpu(state: dict[Any, Any]) -> dict[Any, Any]:
    """Return a copy of `state` with the step counts where torch's default AdamW keeps them.

    Given step counts on a GPU, it would wait for the device once per parameter on every step.
    """
    state = {key: dict(row) if isinstance(row, dict) else row for key, row in state.items()}
    by_device: dict[torch.device, list[dict[str, Any]]] = {}
    for entry in state.values():
        step = entry.get("step") if isinstance(entry, dict) else None
        if isinstance(step, int):  # assigned by the user, and must not look like upstream's count
            entry["step"] = torch.tensor(step, dtype=torch.float32, device="cpu")
        elif isinstance(step, Tensor) and step.is_cuda:
            by_device.setdefault(step.device, []).append(entry)
    for entries in by_device.values():
        for entry, step in zip(entries, torch.stack([entry["step"] for entry in entries]).cpu()):
            entry["step"] = step.clone()
    return state


class _Sealed:
    """A tensor that `Optimizer.load_state_dict` will not round to its parameter's dtype."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor


def seal(state_dict: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of `state_dict` whose tensors pass through torch's loader untouched."""
    state = dict(state_dict["state"])
    for group in state_dict["param_groups"]:
        keys = [key for key in group["params"] if state.get(key)]
        for key in keys:
            state[key] = {
                n: _Sealed(v) if isinstance(v, Tensor) else v for n, v in state[key].items()
            }
        if "step" in group:
            _share_count(int(group["step"]), [state[key] for key in keys])
    return {**state_dict, "state": state}


def _share_count(of_group: int, entries: list[dict[str, Any]]) -> None:
    """Give each parameter the one count that an upstream optimizer used for its whole group.

    apex keeps it in the group. DeepSpeed and SwissArmyTransformer advance that of the group's last
    parameter, and not the others. toolpin's and torch's counts are tensors, and stay.
    """
    counts = [entry.setdefault("step", of_group) for entry in entries]
    if all(isinstance(count, int) for count in counts):
        last = max(counts, default=0)
        for entry in entries:
            entry["step"] = last


def check(
    state_dict: dict[str, Any], groups: Groups, extras: Extras, devices: Collection[str]
) -> None:
    """Raise if some of the state does not suit its parameter. torch compares the groups' sizes."""
    saved = [group["params"] for group in state_dict["param_groups"]]
    if list(map(len, saved)) != list(map(len, groups)):
        return
    for number, (keys, params) in enumerate(zip(saved, groups)):
        for position, (key, param) in enumerate(zip(keys, params)):
            if (entry := state_dict["state"].get(key)) and not param_problem(param, devices):
                check_state(entry, param, extras, name_of(position, number))


def unseal(entry: dict[str, Any], param: Tensor) -> bool:
    """Put copies on the parameter's device in place of sealed tensors; say if there were any."""
    sealed = {name: value for name, value in entry.items() if isinstance(value, _Sealed)}
    for name, value in sealed.items():
        entry[name] = value.tensor.detach().to(param.device, copy=True)
    return bool(sealed)
