"""The `init` that moves an environment to a toolchain that its packages accept."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from toolpin import console
from toolpin.documents.manifest import tool_table
from toolpin.documents.manifest.model import Manifest
from toolpin.errors import ToolpinError
from toolpin.lock.choose import advice, choice, together
from toolpin.toolchain.model import Toolchain
from toolpin.toolchain.refusal import Offer
from toolpin.toolchain.request import Request
from toolpin.toolchain.versions import major, minor
from toolpin.workspace.model import Workspace


def offer(
    workspace: Workspace,
    manifest: Manifest,
    owner: str,
    platform: str,
    sources: Sequence[str],
    bounds: Request | None = None,
    fits: Callable[[Toolchain], bool] = lambda toolchain: True,
) -> Offer | None:
    """Another toolchain for the same target. It is within `bounds`, and it `fits`."""
    saved, stored = workspace.manifest, tool_table.request(manifest, owner)
    held = choice.locked_toolchains(manifest, workspace.lock, owner).get(platform)

    def chosen(of: Manifest, request: Request, kept: Toolchain | None) -> Toolchain | None:
        try:
            with console.held_back():
                found = together.choose(workspace, of, owner, platform, request, kept, strict=True)
        except ToolpinError:
            return None
        return found.toolchain

    @functools.cache
    def accepts(request: Request) -> Toolchain | None:
        if (request.cpu, request.target(platform)) != (stored.cpu, stored.target(platform)):
            return None
        kept = held if request.source == stored.source else None
        found = chosen(manifest, request.over(bounds or Request()), kept)
        return found if found and fits(found) else None

    def after_init(flags: Request) -> Toolchain | None:
        # A refused `add` saves nothing, so that `init` will choose without its packages.
        is_saved = owner in tool_table.owners(saved) and tool_table.request(saved, owner) == stored
        return chosen(saved if is_saved else manifest, flags.over(stored), None)

    for source in dict.fromkeys(sources):
        start = stored if source == stored.source else replace(stored, torch_from=source)
        for request, goal in advice.nearest(start, accepts).items():
            same = [name for name, value in vars(request).items() if value == getattr(stored, name)]
            if flags := _leading_to(goal, request.without(*same), held, after_init):
                return Offer(flags, f"{{}} moves to {goal.headline}")
    return None


def _leading_to(
    goal: Toolchain, flags: Request, held: Toolchain | None, after_init: advice.Accepts
) -> Request | None:
    """`flags`, with the few versions that make `init` choose `goal`."""
    left = _versions(goal)
    # `init` keeps the locked toolchain unless a version is named.
    now = held if held and flags == Request() and _versions(held) != left else None
    while not now or now.headline != goal.headline:
        if not (step := next((one for one in left if not now or one not in _versions(now)), None)):
            return None
        left.remove(step)
        now = after_init(flags := step.over(flags))
    return flags


def _versions(toolchain: Toolchain) -> list[Request]:
    """Each flag that names a part of it. The earlier ones often settle the later."""
    cudas = filter(None, (toolchain.torch_cuda, toolchain.nvcc))
    return [
        Request(torch=f"{minor(toolchain.torch or '')}.*"),
        Request(torch=f"=={toolchain.torch}"),
        *(Request(cuda=f"{minor(one)}.*") for one in cudas),
        Request(python=f"{minor(toolchain.python or '')}.*"),
        Request(gcc=f"{major(toolchain.gcc or '')}.*"),
    ]
