"""`toolpin cache`."""

import contextlib
import os

import click

from toolpin import console
from toolpin.cli._options import environment_option, example, json_option, print_json
from toolpin.errors import ToolpinError


@click.group(
    "cache",
    short_help="Name, find and trim the cache, as for CI.",
    epilog=example("toolpin cache key", "toolpin cache clean --dry-run"),
)
def command() -> None:
    """The cache holds pixi, packages and compiled kernels. With it, nothing is downloaded."""


@command.command("key", epilog=example("toolpin cache key", "toolpin cache key --kernels"))
@click.option("--kernels", is_flag=True, help="Add the recipes' sources, flags and architectures.")
@click.option("--platform", metavar="NAME", help="Default: this machine's, if it is locked.")
@environment_option
@json_option
def key(kernels: bool, platform: str | None, environment: str | None, as_json: bool) -> None:
    """Print a key for the locked packages.

    It is the same on any machine and in any folder, and needs no install and no network.
    """
    from toolpin.ci.cache_key import packages_key, select
    from toolpin.ci.kernels_key import kernels_key

    manifest, locked = select(environment, platform)
    text = (kernels_key if kernels else packages_key)(manifest, locked)
    if as_json:
        print_json({"key": text, "environment": locked.environment, "platform": locked.platform})
    else:
        click.echo(text)


@command.command("dir", epilog=example('du -sh "$(toolpin cache dir)"'))
@click.option("--kernels", is_flag=True, help="The folder inside it that holds compiled kernels.")
@click.option("-e", "--environment", hidden=True, expose_value=False)  # All share the cache.
@json_option
def directory(kernels: bool, as_json: bool) -> None:
    """Print the folder to save and restore.

    `PIXI_CACHE_DIR` moves it.
    """
    from toolpin import folders
    from toolpin.kernels import store
    from toolpin.workspace.discovery import find_manifest

    with contextlib.suppress(ToolpinError):
        find_manifest()  # An unpacked workspace has a cache of its own.
    folder = store.root() if kernels else folders.pixi_cache()
    if as_json:
        print_json({"dir": str(folder)})
    else:
        click.echo(os.fsencode(folder))


@command.command("clean", epilog=example("toolpin cache clean --dry-run"))
@click.option("--dry-run", is_flag=True, help="List what would go, and remove nothing.")
@click.option("--linked", is_flag=True, help="Also remove what other environments link to.")
@click.option("-e", "--environment", metavar="ENV", help="Keep only what this one needs.")
@json_option
def clean(dry_run: bool, linked: bool, environment: str | None, as_json: bool) -> None:
    """Remove what the lock does not need.

    pixi, the packages of every environment and the current kernels stay. Installed environments,
    those of other workspaces too, keep working.
    """
    from toolpin.ci import cache_clean
    from toolpin.manifest.model import Manifest
    from toolpin.workspace.discovery import find_manifest

    manifest = Manifest.read(find_manifest())
    result = cache_clean.clean(manifest, environment, dry_run=dry_run, linked=linked)
    if as_json:
        print_json({"dry_run": dry_run, **result.to_json()})
    elif dry_run:
        for entry in result.removed:
            click.echo(console.printable(f"{console.size(entry.size):>9}  {entry.path}"))
    if result.removed:
        console.say(f"{'Would free' if dry_run else 'Freed'} {cache_clean.summary(result.removed)}")
    else:
        console.say("Nothing to remove")
    if result.linked:
        console.note(f"installed environments link to another {cache_clean.summary(result.linked)}")
    if result.denied:
        console.note(f"not yours to remove: {cache_clean.summary(result.denied)}")
