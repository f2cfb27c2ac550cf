"""`list`, `tree` and `env`."""

from dataclasses import asdict

import click

from toolpin import console
from toolpin.cli import _completions, _workspace
from toolpin.cli._options import (
    environment_option,
    example,
    json_option,
    platform_option,
    print_json,
)


@click.command("list", short_help="List the locked packages.", epilog=example("toolpin list"))
@platform_option
@json_option
@environment_option
def list_command(platform: str | None, as_json: bool, environment: str | None) -> None:
    """List each locked package with its version, source and size. Installs nothing.

    A package that was built from source also shows the GPU architectures that it has code for.
    """
    from toolpin.commands import contents

    locked = (workspace := _workspace.require()).locked(environment, platform)
    found = contents.listed(workspace, locked)
    if as_json:
        place = {"environment": locked.environment, "platform": locked.platform}
        print_json({**place, "packages": [*map(asdict, found)]})
    else:
        click.echo("\n".join(contents.table(found)))


@click.command(
    "tree",
    short_help="Show which package needs which.",
    epilog=example("toolpin tree", "toolpin tree --invert numpy"),
)
@click.argument("name", metavar="[NAME]", required=False)
@click.option("-i", "--invert", is_flag=True, help="Show what needs NAME, not what NAME needs.")
@platform_option
@json_option
@environment_option
def tree_command(
    name: str | None, invert: bool, platform: str | None, as_json: bool, environment: str | None
) -> None:
    """Show what the locked packages, or NAME alone, depend on. Installs nothing.

    `requested` marks a package that the manifest names, and (*) one that is unfolded further up.
    """
    from toolpin.commands import contents

    locked = (workspace := _workspace.require()).locked(environment, platform)
    trees = contents.Graph(workspace.manifest, locked).trees(name, invert=invert)
    if as_json:
        place = {"environment": locked.environment, "platform": locked.platform}
        print_json({**place, "inverted": invert, "packages": trees})
    else:
        click.echo("\n".join(contents.drawn(trees)))


@click.group(
    "env", short_help="List or remove environments.", epilog=example("toolpin env remove cpu")
)
def env_command() -> None:
    """The workspace's environments. `toolpin init -e NAME` adds one."""


@env_command.command("list", epilog=example("toolpin env list"))
@json_option
def list_environments(as_json: bool) -> None:
    """List the environments, each with its toolchain."""
    from toolpin.documents.lockfile.check import toolchain_of, with_toolchains

    manifest, lock = (workspace := _workspace.require()).manifest, workspace.lock
    parts = reversed(with_toolchains(manifest, lock) if lock else [])
    known = {locked.environment: toolchain_of(manifest, locked) for locked, _ in parts}
    found = [(name, known.get(name)) for name in manifest.environments]
    if as_json:
        rows = [{"name": name, "toolchain": one and one.to_json()} for name, one in found]
        print_json({"environments": rows})
        return
    for name, one in found:
        click.echo(console.printable(f"{name}: {one.headline if one else 'no toolchain'}"))


@env_command.command("remove", epilog=example("toolpin env remove cpu"))
@click.argument("name", shell_complete=_completions.environments)
def remove_environment(name: str) -> None:
    """Remove an environment from the manifest, the lock and the disk.

    Its toolchain, the dependencies that it alone had and its Jupyter kernel go with it.
    """
    from toolpin.commands.env_remove import remove

    deleted = remove(_workspace.require(), name)
    console.say(f"Removed `{name}`" + "".join(f", and deleted `{one}`" for one in deleted))
