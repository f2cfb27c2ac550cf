"""An Apptainer definition. It has no layers, so the user's own code stays outside the image."""

from toolpin.exchange.containers.plan import (
    ACTIVATION,
    BASE,
    ROOT,
    SYSTEM,
    VARIABLES,
    Plan,
    is_plain,
)
from toolpin.toolchain.arch import arch_list


def definition(plan: Plan) -> str:
    pairs = _files(plan)
    variables = [f"export {name}={value}" for name, value in VARIABLES.items()]
    post = ["set -eu", *SYSTEM, *plan.install_toolpin("'{{ TOOLPIN_SPEC }}'"), *variables]
    post.append(f"cd {ROOT}")
    for step in plan.steps:
        post += ["", *(f"# {line}" for line in step.comment), *step.commands]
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
        "# Only the listed files go in. Export it again after adding one to a package or recipe.",
        "Bootstrap: docker",
        f"From: {BASE}",
    ]
    for name, body in sections.items():
        lines += ["", f"%{name}", *(f"    {line}".rstrip() for line in body)]
    return "\n".join(lines) + "\n"


def _files(plan: Plan) -> list[tuple[str, str]]:
    """Each file by its name: `%files` cannot leave anything out of a folder."""
    pairs, places = [], [plan.root / path for step in plan.steps for path in step.paths]
    for path in (one for one in plan.needed if one.suffix != ".sif"):
        if not is_plain(name := path.relative_to(plan.root).as_posix()):
            plan.selection.leave_out(path, "for the special characters in their names")
            continue
        if any(map(path.is_relative_to, places)):
            pairs.append((name, f"{ROOT}/{name}"))
        if plan.source and path.is_relative_to(source := plan.root / plan.source):
            pairs.append((name, str(plan.source_in_image / path.relative_to(source))))
    plan.selection.report()
    return pairs
