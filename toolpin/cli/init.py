"""`toolpin init`."""

import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from toolpin import console
from toolpin.cli import _completions
from toolpin.cli._options import environment_option, example, request_options
from toolpin.errors import ToolpinError, UsageError

if TYPE_CHECKING:
    from toolpin.install.summary import Description


@click.command(
    "init",
    short_help="Choose a toolchain and lock it.",
    epilog=example(
        "toolpin init",
        "toolpin init --gpu h100 --driver 535.104.05 --torch 2.5",
        "toolpin init -e cpu --cpu",
        "toolpin init --from requirements.txt --with deepspeed",
        "toolpin init --from pixi.lock --gpu h100",
    ),
)
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
@request_options
@click.option(
    "--with",
    "frameworks",
    metavar="NAME",
    multiple=True,
    help="deepspeed, colossalai or sat.",
    shell_complete=_completions.frameworks,
)
@click.option(
    "--from",
    "source",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="Adopt a requirements.txt, environment.yml or pyproject.toml, or recreate exactly what a "
    "pixi.lock, conda-lock.yml or @EXPLICIT file holds.",
)
@environment_option
def command(
    folder: Path | None,
    environment: str | None,
    channel: tuple[str, ...],
    frameworks: tuple[str, ...],
    source: Path | None,
    **flags: Any,
) -> None:
    """Choose a torch, nvcc, g++ and Python that agree, and write pixi.toml and pixi.lock.

    In a workspace that has a toolchain, the flags change that part of the request.
    """
    from toolpin.formats.init import channel_name, initialise, lock_in
    from toolpin.install.summary import describe
    from toolpin.lockfile.model import with_toolchains
    from toolpin.toolchain.request import parse_request
    from toolpin.workspace import discovery

    name = "default" if environment is None else environment
    root = Path(os.path.realpath(folder or "."))
    channels = [*map(channel_name, channel)]
    presets = [one for value in frameworks for one in value.split(",")]
    request = parse_request(flags)
    given = lock_in(source) if source else None
    try:
        if given:
            from toolpin.formats.lockfiles.restore import restore

            if channels or presets:
                flag = "--channel" if channels else "--with"
                raise UsageError(
                    f"a lock is recreated exactly, so `{flag}` does not apply",
                    hint=f"leave it out; `toolpin init {flag} NAME` adds it afterwards",
                )
            manifest, lock = restore(root, given, environment, request)
            equipped = [locked.environment for locked, _ in with_toolchains(manifest, lock)]
            name = "default" if "default" in equipped else equipped[0]
            environment = None if name == "default" else name
        else:
            manifest, lock = initialise(root, name, request, channels, presets, source)
    except ToolpinError as error:
        # A command that a refusal offers must still do the rest of what this one asked.
        pairs = [("-e", environment), ("--from", source), *(("--with", one) for one in presets)]
        words = [str(folder)] if folder else []
        for flag, value in () if given else (*pairs, *(("-c", one) for one in channel)):
            words += [flag, str(value)] if value else []
        if error.hint and words:
            offered = f"`toolpin init {shlex.join(words)} --"
            error.hint = error.hint.replace("`toolpin init --", offered)
        raise
    for locked, _ in with_toolchains(manifest, lock):
        if locked.environment == name:
            _report(describe(manifest, locked), is_given=bool(given))
    console.say(f"Locked in {manifest.path.name} and pixi.lock")
    if discovery.is_active(manifest.path, name):
        console.hint('`eval "$(toolpin shell-hook)"` installs it and updates this shell')
        return
    enter = "toolpin shell" + (f" -e {name}" if environment else "")
    there = "" if root == Path.cwd() else f"in `{folder}`, "
    console.hint(f"{there}`{enter}` installs the environment and enters it")


def _report(chosen: "Description", *, is_given: bool) -> None:
    from toolpin.pixi.package_cache import download_size

    toolchain, request, locked = chosen.toolchain, chosen.request, chosen.locked
    click.echo(chosen.target_lines())
    click.echo(chosen.table(reasons=False))
    cached = locked.size - download_size(locked.conda.values())
    size = f"{console.size(locked.size)} in " if locked.size else ""
    click.echo(
        f"Download: {size}{len(locked.conda)} packages"
        + (f", of which {console.size(cached)} is cached" if cached else "")
    )
    for finding in chosen.findings:
        if finding.cause == "cuda-version-mismatch":
            console.note(f"{finding.evidence}. It is " + "; ".join(chosen.why["nvcc"]))
        elif finding.severity == "warning":
            console.warn(f"{finding.evidence}; {finding.fix}")
        elif finding.cause == "driver-too-old":
            console.note(finding.evidence)
    if toolchain.torch_cuda and not request.gpu and not request.arch:
        console.note("no GPU was found or named, so the default target is Ampere, Ada and Hopper")
        console.hint(
            "a lock names no GPUs; `toolpin init --gpu NAME --driver VERSION` there sets yours"
            if is_given
            else "describe yours with `--gpu` and `--driver`, or do without one with `--cpu`"
        )
