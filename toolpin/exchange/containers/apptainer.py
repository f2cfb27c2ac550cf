"""An Apptainer definition. It has no layers, so the user's own code stays outside the image."""

import shlex
from pathlib import Path

from toolpin.exchange.containers.plan import (
    ACTIVATION,
    BASE,
    CCACHE,
    ROOT,
    SYSTEM,
    VARIABLES,
    Plan,
    is_plain,
)
from toolpin.toolchain.arch import arch_list


def definition(plan: Plan) -> str:
    places = [plan.root / path for step in plan.steps for path in step.paths]
    staying = [path for path in plan.needed if any(map(path.is_relative_to, places))]
    code = plan.selection.files([plan.root]) if plan.with_code else []
    pairs = _files(plan, {*staying, *code})
    variables = [f"export {name}={value}" for name, value in VARIABLES.items()]
    post = ["set -eu", *SYSTEM, *plan.install_toolpin("'{{ TOOLPIN_SPEC }}'"), *variables]
    post.append(f"cd {ROOT}")
    for step in plan.steps:
        post += ["", *(f"# {line}" for line in step.comment), *step.commands]
    if plan.with_code:
        comment = (
            "# What your code would compile at first use. The code goes in only for this step."
        )
        passing = _tops(plan, [name for name, _ in pairs], staying)
        post += ["", comment, *plan.with_code]
        post += (f"rm -rf -- {shlex.quote(name)}" for name in passing)
    post += ["", f"rm -rf {CCACHE}"]
    sections = {
        "files": [" ".join(f'"{one}"' if " " in one else one for one in pair) for pair in pairs],
        "post": post,
        "environment": [*variables, f". {ACTIVATION}"],
        "runscript": ["[ $# -gt 0 ] || set -- bash", 'exec "$@"'],
    }
    target = f" for GPUs {arch_list(plan.toolchain.archs)}" if plan.toolchain.archs else ""
    lines = [
        f"# Written by `toolpin export apptainer`{target}. It is yours to edit.",
        f"# In the workspace's folder, on {plan.locked.platform}: apptainer build env.sif env.def",
        "# Your code stays outside: apptainer exec --nv env.sif python train.py",
        "# Only the listed files go in. Export it again after adding one that a build reads.",
        "Bootstrap: docker",
        f"From: {BASE}",
    ]
    for name, body in sections.items():
        lines += ["", f"%{name}", *(f"    {line}".rstrip() for line in body)]
    return "\n".join(lines) + "\n"


def _tops(plan: Plan, names: list[str], staying: list[Path]) -> list[str]:
    """The fewest files and folders that have those of `names` that are not `staying`."""
    inner = [path.relative_to(plan.root) for path in staying]
    kept = {one for path in inner for one in (path, *path.parents)}
    chains = ([*reversed(Path(name).parents), Path(name)] for name in names)
    tops = (next((one for one in chain if one not in kept), None) for chain in chains)
    return sorted({str(one) for one in tops if one})


def _files(plan: Plan, in_workspace: set[Path]) -> list[tuple[str, str]]:
    """Each file by its name: `%files` cannot leave anything out of a folder."""
    pairs, wanted = [], dict.fromkeys([*plan.needed, *sorted(in_workspace)])
    for path in (one for one in wanted if one.suffix != ".sif"):
        if not is_plain(name := path.relative_to(plan.root).as_posix()):
            plan.selection.leave_out(path, "for the special characters in their names")
            continue
        if path in in_workspace:
            pairs.append((name, f"{ROOT}/{name}"))
        if plan.source and path.is_relative_to(source := plan.root / plan.source):
            pairs.append((name, str(plan.source_in_image / path.relative_to(source))))
    plan.selection.report()
    return pairs
