"""`[tool.toolpin]`: what the user asked of each toolchain, and why the resolver chose as it did.

Each toolchain is one pixi feature, so the user's own tables stay theirs and serve every
environment. The default environment's request is `[tool.toolpin]` itself; another's is
`[tool.toolpin.environments.NAME]`.
"""

from dataclasses import replace
from datetime import date
from decimal import Decimal
from typing import Any

from toolpin.documents.manifest import known_packages
from toolpin.documents.manifest.model import DEFAULT, Manifest, Table
from toolpin.errors import ToolpinError, did_you_mean
from toolpin.toolchain.arch import Arch, parse_archs
from toolpin.toolchain.model import Attached
from toolpin.toolchain.request import KEYS, PLATFORMS, Request, parse_request

FORMAT = 2
NVCC_KEY = "nvcc-version"
"""The version of the nvcc in the folder `nvcc-from`, which no lock contains."""
ATTACHED_KEY = "attached"
"""The table that describes the environment `attach`, which no lock contains either."""
ARCH_VARIABLE = "TORCH_CUDA_ARCH_LIST"
_FEATURE = "toolchain"
_LISTS = ("gpu", "arch", "platform")


def feature_name(owner: str) -> str:
    return _FEATURE if owner == DEFAULT else f"{_FEATURE}-{owner}"


def keys_of(owner: str) -> tuple[str, ...]:
    return ("tool", "toolpin") if owner == DEFAULT else ("tool", "toolpin", "environments", owner)


def _settings(manifest: Manifest) -> Table:
    """`[tool.toolpin]`, once its format is known to be readable."""
    settings = manifest.table(manifest.data, *keys_of(DEFAULT))
    if "format" not in settings and manifest.feature(_FEATURE):
        for name, table in manifest.table(manifest.data, "tool").items():
            hint = did_you_mean(name, ["toolpin"])
            if hint and isinstance(table, dict) and "format" in table:
                raise ToolpinError(f"unknown table `[tool.{name}]` in `{manifest.path}`", hint=hint)
    written = settings.get("format", FORMAT)
    if not isinstance(written, int) or isinstance(written, bool):
        raise manifest.wrong("tool.toolpin.format", "a whole number")
    if written > FORMAT:
        raise ToolpinError(
            f"`{manifest.path}` was written by a newer toolpin: `[tool.toolpin]` has format "
            f"{written}, and this one reads up to {FORMAT}",
            hint="upgrade toolpin",
        )
    return settings


def owners(manifest: Manifest) -> list[str]:
    """The environments for which `toolpin init` has made a toolchain."""
    named = [DEFAULT, *manifest.table(_settings(manifest), "environments")]
    return [owner for owner in named if manifest.feature(feature_name(owner))]


def owner_of(manifest: Manifest, environment: str) -> str | None:
    """Whose toolchain an environment uses: its own, or another's whose feature it lists."""
    named = manifest.table(_settings(manifest), "environments")
    for feature in manifest.feature_names(environment):
        owner = DEFAULT if feature == _FEATURE else feature.removeprefix(f"{_FEATURE}-")
        is_known = feature == feature_name(owner) and (owner == DEFAULT or owner in named)
        if is_known and manifest.feature(feature):
            return owner
    return None


def require_owner(manifest: Manifest, environment: str) -> str:
    manifest.require(environment)
    if owner := owner_of(manifest, environment):
        return owner
    others = [name for name in manifest.environments if owner_of(manifest, name)]
    hint = f"run `{init_command(environment)}` to give it one"
    if others:
        hint += f", or choose `-e {others[0]}`"
    raise ToolpinError(f"the environment `{environment}` has no toolchain", hint=hint)


def environment_flag(environment: str) -> list[str]:
    return [] if environment == DEFAULT else ["-e", environment]


def init_command(environment: str) -> str:
    return " ".join(["toolpin init", *environment_flag(environment)])


def request(manifest: Manifest, owner: str) -> Request:
    keys = keys_of(owner)
    table = manifest.table(manifest.data, *keys)
    place = f"`[{'.'.join(keys)}]` of `{manifest.path}`"
    allowed: tuple[str, ...] = (*KEYS, NVCC_KEY, ATTACHED_KEY, "with", "why")
    if owner == DEFAULT:
        allowed += ("format", "environments", "extensions", "wheel-indexes", "first-use")
    for key in table:
        if key not in allowed:
            hint = did_you_mean(key, allowed) or f"the keys are {', '.join(KEYS)}"
            raise ToolpinError(f"unknown key `{key}` in {place}", hint=hint)
    values = {key: _value(manifest, key, table[key]) for key in KEYS if key in table}
    try:
        request = parse_request(values)
    except ToolpinError as error:
        raise ToolpinError(f"{error.message}, in {place}", hint=error.hint) from error
    return replace(request, platform=request.platform or PLATFORMS[:1])


def _value(manifest: Manifest, key: str, item: Any) -> Any:
    if key == "cpu":
        if not isinstance(item, bool):
            raise manifest.wrong("tool.toolpin.cpu", "`true` or `false`")
        return item
    if key in _LISTS and isinstance(item, list):
        return [_text(manifest, key, one) for one in item]
    return _text(manifest, key, item)


def _text(manifest: Manifest, key: str, item: Any) -> str:
    if isinstance(item, str | int | Decimal | date) and not isinstance(item, bool):
        return str(item)
    raise manifest.wrong(f"tool.toolpin.{key}", "a string")


def recorded_nvcc(manifest: Manifest, owner: str) -> str | None:
    version = manifest.table(manifest.data, *keys_of(owner)).get(NVCC_KEY)
    return None if version is None else _text(manifest, NVCC_KEY, version)


def attached(manifest: Manifest, owner: str) -> Attached | None:
    """What the attached environment had when the compilers were chosen."""
    if "attach" not in manifest.table(manifest.data, *keys_of(owner)):
        return None
    keys = (*keys_of(owner), ATTACHED_KEY)
    try:
        return Attached.of_table(manifest.table(manifest.data, *keys))
    except (TypeError, ToolpinError):
        raise ToolpinError(
            f"`[{'.'.join(keys)}]` of `{manifest.path}` is missing or damaged",
            hint=f"`{init_command(owner)}` writes it again",
        ) from None


def source_of(manifest: Manifest, environment: str) -> str | None:
    """Where an environment's torch comes from, if it has a toolchain."""
    owner = owner_of(manifest, environment)
    return request(manifest, owner).source if owner else None


def wheel_indexes(manifest: Manifest) -> list[str]:
    return manifest.strings(_settings(manifest), "wheel-indexes")


def first_use(manifest: Manifest) -> dict[str, str]:
    """For each name, the Python code that makes a loader compile."""
    table = manifest.table(_settings(manifest), "first-use")
    place = f"in `[tool.toolpin.first-use]` of `{manifest.path}`"
    for name, code in table.items():
        if isinstance(code, dict) and code:  # TOML has split the name at a dot.
            name = f"{name}.{next(iter(code))}"
        if not known_packages.is_op_name(name):
            raise ToolpinError(
                f"`{name}` {place} cannot be a name",
                hint='write a line such as `my-op = "import ops"`, with a short name of letters, '
                "digits, `-` and `_`",
            )
        if not isinstance(code, str) or not code.strip():
            raise ToolpinError(
                f"`{name}` {place} must be a string of Python code",
                hint=f'write a line such as `{name} = "import ops; ops.load()"`',
            )
    return dict(table)


def sources_in_use(manifest: Manifest) -> set[str]:
    return {request(manifest, owner).source for owner in owners(manifest)}


def frameworks(manifest: Manifest, owner: str) -> list[known_packages.Extension]:
    names = manifest.strings(manifest.table(manifest.data, *keys_of(owner)), "with")
    try:
        return [known_packages.framework(name) for name in names]
    except ToolpinError as error:
        raise ToolpinError(f"{error.message}, in `{manifest.path}`", hint=error.hint) from error


def archs(manifest: Manifest, owner: str, platform: str) -> tuple[Arch, ...]:
    """The architectures that builds use: those that plain pixi exports as well."""
    sections = manifest.sections(feature_name(owner), platform, "activation", "env")
    written = [str(section[ARCH_VARIABLE]) for section in sections if ARCH_VARIABLE in section]
    try:
        return parse_archs(written[-1:])
    except ToolpinError as error:
        message = f"{error.message}, in `{ARCH_VARIABLE}` of `{manifest.path}`"
        raise ToolpinError(message, hint=error.hint) from error


def reasons(manifest: Manifest, owner: str, platform: str) -> Table:
    """The resolver's reasons, under keys such as `gcc 14.3.0`."""
    return manifest.table(manifest.data, *keys_of(owner), "why", platform)
