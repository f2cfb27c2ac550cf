"""A Dockerfile. Each step is a layer, so a change repeats only the steps after it."""

import json
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from toolpin.exchange.containers.plan import (
    ACTIVATION,
    BASE,
    CCACHE,
    ROOT,
    SYSTEM,
    VARIABLES,
    Plan,
    require_plain,
    require_writable,
)
from toolpin.exchange.ignored import RULES
from toolpin.exchange.workspace_files import LIKELY_SECRET, SECRET
from toolpin.toolchain.arch import arch_list

_NOT_COPIED = (".pixi", ".git", ".venv")
_FILES = "/files"
_WITH_CCACHE = f"--mount=type=cache,target={CCACHE} \\\n    "


def dockerfile(plan: Plan) -> str:
    machine = "arm64" if plan.locked.platform.endswith("aarch64") else "amd64"
    target = f" for GPUs {arch_list(plan.toolchain.archs)}" if plan.toolchain.archs else ""
    lines = [
        "# syntax=docker/dockerfile:1",
        "# hadolint global ignore=DL3008,SC2016",
        f"# Written by `toolpin export dockerfile`{target}. It is yours to edit.",
        f"# In the workspace's folder: docker build --platform linux/{machine} .",
        f"FROM {BASE} AS system",
        _run(SYSTEM),
        "",
        *_files_stage(plan),
        "",
        "FROM system",
        "# toolpin is not on PyPI: `pip install toolpin` would fetch someone else's package.",
    ]
    if plan.source:
        lines.append(_copy(plan, plan.source, plan.source_in_image))
    elif not plan.spec:
        lines.append("ARG TOOLPIN_SPEC")
    lines.append(_run(plan.install_toolpin('"${TOOLPIN_SPEC:?give its git URL with --build-arg}"')))
    lines += [*(f"ENV {name}={value}" for name, value in VARIABLES.items()), f"WORKDIR {ROOT}"]
    copied: list[str] = []
    for step in plan.steps:
        lines += ["", *(f"# {line}" for line in step.comment)]
        lines += (_copy(plan, path, f"./{path}") for path in step.paths if "." not in copied)
        lines += [_run(step.commands, _WITH_CCACHE * step.compiles)] if step.commands else []
        copied += step.paths
    if "." not in copied:  # What was built in a package's folder must not be replaced.
        lines += ["", "# Your code comes last.", _copy(plan, ".", "./", but=plan.built_folders)]
    if plan.with_code:
        lines += [
            "",
            "# What your code would compile at first use. Any edit repeats this step, but the",
            "# builder keeps ccache's folder, so only the files that it affects are compiled.",
            _run(plan.with_code, _WITH_CCACHE),
        ]
    if plan.links_at_first_use:
        lines += [
            "",
            "# The first use still links. With `--read-only` it does so here, since no library may",
            "# load from `--tmpfs /tmp`. With `--tmpfs /tmp:exec` you do not need this line.",
            "VOLUME /var/tmp",
        ]
    if plan.toolchain.nvcc:
        lines += ["", "ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility"]
    start = ["/bin/bash", "-c", f'. {ACTIVATION} && exec "$@"', "toolpin"]
    return "\n".join([*lines, f"ENTRYPOINT {json.dumps(start)}", 'CMD ["bash"]', ""])


def _files_stage(plan: Plan) -> list[str]:
    """git sorts the files during the build, so its rules hold for later files too.

    The build sees only the workspace. So the rules from outside it are written out, and so are the
    files that must go in though a rule names them.
    """
    ignored, inner = plan.selection.ignored, _folder(plan)
    present = [*dict.fromkeys([*plan.needed, *plan.selection.files([plan.root])])]
    plan.selection.report(only=LIKELY_SECRET)
    rules = ignored.outer_rules()
    kept = sorted(ignored.matching(present, rules))
    own_rules = [one for one in present if one.name == RULES]

    def words(texts: Iterable[str]) -> str:
        """Folded, since Docker limits the length of a line."""
        lines = [""]
        for word in map(shlex.quote, map(require_writable, texts)):
            lines += [""] if len(lines[-1]) + len(word) > 90 and lines[-1] else []
            lines[-1] += f" {word}"
        return "".join(f" \\\n   {line}" for line in lines)

    def names(paths: Iterable[Path]) -> str:
        return words(f"./{path.relative_to(plan.root)}" for path in paths)

    folder = shlex.quote(inner)
    excluded = " ".join(f"--exclude={name}" for name in _NOT_COPIED)
    commands = [
        f"mkdir -p {folder}",
        f"tar -C /context {excluded} -cf - . | tar -C {folder} --no-same-owner -xpf -",
        f"git init --quiet {_FILES}",
    ]
    if rules:
        commands.append(f"printf '%s\\n'{words(rules)} > {_FILES}/.git/info/exclude")
    if own_rules:  # A `.dockerignore` may hide them.
        commands.append(f"git -C {folder} hash-object --{names(own_rules)} > /dev/null")
    if kept:
        commands.append(f"git -C {folder} update-index --add --remove --{names(kept)}")
    commands += [
        f"git -C {_FILES} clean -dffqX{words(f'-e{name}' for name in SECRET)}",
        f"rm -rf {_FILES}/.git",
    ]
    return [
        "# The workspace without what git ignores, and without files such as `.env`. The image",
        "# takes files only from here. A `.dockerignore` must not hide a `.gitignore`.",
        "FROM system AS files",
        'SHELL ["/bin/bash", "-o", "pipefail", "-c"]',
        _run(commands, "--mount=type=bind,target=/context "),
    ]


def _folder(plan: Plan) -> str:
    """The workspace in that stage. It is as deep as in its repository, for the outer rules."""
    inner = plan.root.relative_to(plan.selection.ignored.top or plan.root)
    return str(Path(_FILES, require_plain(inner.as_posix())))


def _run(commands: Sequence[str], options: str = "") -> str:
    return f"RUN {options}" + " \\\n && ".join(commands)


def _copy(plan: Plan, source: str, target: str, but: Sequence[str] = ()) -> str:
    excluded = (f"--exclude={one.replace(' ', '?')}" for one in but)
    paths = [str(Path(_folder(plan), source)), "./" if target == "./." else target]
    return " ".join(["COPY --from=files", *excluded, json.dumps(paths, ensure_ascii=False)])
