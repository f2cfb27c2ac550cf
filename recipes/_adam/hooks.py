"""Runs the user's hooks around a step, as torch does."""

from __future__ import annotations

import functools
import importlib
from typing import Any, Callable

import torch


def hooked_on_demand(step: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `step` as torch does, but enter torch's wrapper only for a hook or a profiler.

    The profiler range that it opens on every call takes as long as the rest of a small step.
    """
    hooked: Callable[..., Any] = torch.optim.Optimizer.profile_hook_step(step)
    try:
        module = importlib.import_module("torch.optim.optimizer")
        before, after = module._global_optimizer_pre_hooks, module._global_optimizer_post_hooks
        profiling = torch._C._autograd._profiler_enabled
    except AttributeError:
        return hooked

    @functools.wraps(step)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        own = self._optimizer_step_pre_hooks or self._optimizer_step_post_hooks
        return (hooked if own or before or after or profiling() else step)(self, *args, **kwargs)

    return wrapper
