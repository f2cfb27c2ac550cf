"""Giving an environment its toolchain: the feature that holds it, and the request behind it."""

from collections.abc import Mapping, Sequence

from toolpin import console
from toolpin.errors import ToolpinError
from toolpin.lockfile.model import Lock, toolchain_of
from toolpin.locking import toolchain_feature
from toolpin.locking.constraints import resolver_for
from toolpin.manifest import presets, tool_table
from toolpin.manifest.dependencies import set_frameworks
from toolpin.manifest.draft import Editor
from toolpin.manifest.model import DEFAULT, Manifest
from toolpin.manifest.specs import PYPI, pypi_entry
from toolpin.resolver import reasons
from toolpin.resolver.search import Choice
from toolpin.toolchain.model import TITLES, Toolchain
from toolpin.toolchain.request import KEYS, Request

_PINS_COMMENT = "Chosen by toolpin. To change it, run `toolpin init` with other flags."
_REQUEST_COMMENT = "What was asked of toolpin; the keys are the flags of `toolpin init`."


def locked_toolchains(manifest: Manifest, owner: str) -> dict[str, Toolchain]:
    """What the present lock holds for an environment, by platform."""
    lock = Lock.read(manifest.lock_path)
    parts = [locked for locked in (lock.all() if lock else ()) if locked.environment == owner]
    return {locked.platform: toolchain_of(manifest, locked) for locked in parts}


def pin(
    manifest: Manifest,
    owner: str,
    request: Request,
    held: Mapping[str, Toolchain] | None = None,
    frameworks: Sequence[presets.Preset] = (),
) -> Manifest:
    """`manifest` with the best toolchain for `request`; parts of `held` stay where they can."""
    editor = Editor(manifest)
    _declare(editor, owner, request)
    if frameworks:
        _add_frameworks(editor, owner, frameworks)
    declared = editor.manifest
    with console.progress("Choosing a toolchain"):
        choices = {
            platform: reasons.choose(
                resolver_for(declared, owner, platform), request, (held or {}).get(platform)
            )
            for platform in request.platform
        }
    toolchain_feature.write(editor, owner, request, choices)
    why = {platform: reasons.why(choice, request) for platform, choice in choices.items()}
    _write_request(editor, owner, request, choices, why)
    return editor.manifest


def write_given(
    editor: Editor,
    owner: str,
    request: Request,
    choices: Mapping[str, Choice],
    *,
    frameworks: Sequence[str],
    reason: str,
    confined: bool,
) -> None:
    """Write a toolchain that was not chosen here. Unless `confined`, other platforms use it too."""
    if confined:
        feature = ["feature", tool_table.feature_name(owner)]
        editor.update(feature, {"platforms": list(request.platform)}, comment=_PINS_COMMENT)
    if frameworks:
        _mark_format(editor)
        set_frameworks(editor, owner, frameworks)
    toolchain_feature.write(editor, owner, request, choices)
    why = {
        platform: {part: reason for part in TITLES if getattr(choice.toolchain, part)}
        for platform, choice in choices.items()
    }
    _write_request(editor, owner, request, choices, why)


def _add_frameworks(editor: Editor, owner: str, frameworks: Sequence[presets.Preset]) -> None:
    """Their packages go into the toolchain's feature, since they hold back that torch alone."""
    manifest = editor.manifest
    keys = ["feature", tool_table.feature_name(owner), PYPI]
    present = manifest.table(manifest.pixi, *keys)
    texts = (text for preset in frameworks for text in preset.pypi)
    entries = (pypi_entry(text, manifest.root, manifest.root) for text in texts)
    editor.update(keys, {entry.name: entry.value for entry in entries if entry.name not in present})
    _mark_format(editor)
    every = (*tool_table.frameworks(manifest, owner), *frameworks)
    set_frameworks(editor, owner, (preset.name for preset in every))


def _mark_format(editor: Editor) -> None:
    version = {"format": tool_table.FORMAT}
    editor.update(tool_table.keys_of(DEFAULT), version, absolute=True, comment=_REQUEST_COMMENT)


def _declare(editor: Editor, owner: str, request: Request) -> None:
    """Make the environment use its toolchain's feature, on the request's platforms."""
    manifest, feature = editor.manifest, tool_table.feature_name(owner)
    # An environment that also serves other platforms, such as a laptop's, keeps serving them.
    shared = owner in manifest.environments and "platforms" not in manifest.feature(feature)
    is_shared = shared and not set(manifest.platforms(owner)) <= set(request.platform)
    editor.extend([manifest.workspace_key, "platforms"], request.platform)

    # pixi solves a group as one, so its members can only share a toolchain.
    for member in manifest.solve_group(owner):
        keys = manifest.features_key(member)
        if (other := tool_table.owner_of(manifest, member) or owner) != owner:
            if member != owner:
                raise ToolpinError(
                    f"`{owner}` is in a solve group with `{member}`, which has a toolchain already",
                    hint=f"change that one with `{tool_table.init_command(other)}`, or take "
                    f"`{owner}` out of the group",
                )
            names = manifest.feature_names(member)
            names.remove(tool_table.feature_name(other))
            editor.update(keys[:-1], {keys[-1]: names})
        editor.extend(keys, [feature])
    if not is_shared:
        editor.update(
            ["feature", feature], {"platforms": list(request.platform)}, comment=_PINS_COMMENT
        )


def _write_request(
    editor: Editor,
    owner: str,
    request: Request,
    choices: Mapping[str, Choice],
    explained: Mapping[str, Mapping[str, str]],
) -> None:
    keys = tool_table.keys_of(owner)
    _mark_format(editor)
    editor.update(keys, request.to_table(), remove=KEYS, absolute=True)
    for platform, choice in choices.items():
        why = {
            f"{part} {getattr(choice.toolchain, part)}": text.splitlines()
            for part, text in explained[platform].items()
        }
        stale = list(tool_table.reasons(editor.manifest, owner, platform))
        editor.update([*keys, "why", platform], why, remove=stale, absolute=True)
