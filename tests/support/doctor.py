"""Real environments to break, and running `toolpin doctor` on them."""

import json
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

MACHINE = sysconfig.get_platform().split("-")[-1]
TRIPLET = f"{MACHINE}-conda-linux-gnu"


@dataclass
class Diagnosis:
    findings: list
    observed: dict

    @property
    def problems(self):
        """The severity of each cause that is more than a note, root first."""
        found = {}
        for finding in self.findings:
            if finding["severity"] != "note":
                found.setdefault(finding["cause"], finding["severity"])
        return found

    def about(self, cause):
        """The evidence and the fixes of a cause."""
        texts = [f"{f['evidence']}\n{f['fix']}" for f in self.findings if f["cause"] == cause]
        assert texts, f"no {cause} in {json.dumps(self.findings, indent=1)}"
        return "\n".join(texts)


def doctor(*arguments, cwd, env):
    """`env` is the whole environment, in which `None` unsets a variable."""
    result = subprocess.run(
        [sys.executable, "-I", "-m", "toolpin", "doctor", "--json", *map(str, arguments)],
        cwd=cwd,
        env={name: str(value) for name, value in env.items() if value is not None},
        capture_output=True,
        text=True,
    )
    assert result.stdout, result.stderr
    assert "Traceback" not in result.stderr
    found = Diagnosis(**json.loads(result.stdout))
    assert result.returncode == ("error" in found.problems.values())
    return found


class Activated:
    """A real workspace as `toolpin run` leaves it."""

    def __init__(self, toolpin, root):
        pairs = toolpin("run", "env", "-0", cwd=root).stdout.split("\0")
        self.variables = dict(pair.split("=", 1) for pair in pairs if pair)
        self.prefix = Path(self.variables["CONDA_PREFIX"])
        self.python = self.prefix / "bin" / "python"
        [self.site] = {path.resolve() for path in self.prefix.glob("lib/python3*/site-packages")}

    def doctor(self, *flags, python=None, **changes):
        variables = {**self.variables, **changes}
        return doctor("--python", python or self.python, *flags, cwd="/", env=variables)

    def path_with(self, *folders):
        return ":".join([*map(str, folders), self.variables["PATH"]])

    def run(self, *command, check=True):
        result = subprocess.run(command, env=self.variables, capture_output=True, text=True)
        assert not (check and result.returncode), result.stderr
        return result

    def venv(self, folder):
        """A venv that sees this torch. Returns its own site-packages."""
        self.run(self.python, "-m", "venv", "--without-pip", "--system-site-packages", folder)
        return folder / self.site.relative_to(self.prefix.resolve())

    def library(self, path, code, *flags, torch=True):
        """Really compile a shared library, against this torch unless told otherwise."""
        path.parent.mkdir(parents=True, exist_ok=True)
        (source := path.with_name("source.cpp")).write_text(code)
        linked = [f"-L{self.site}/torch/lib", "-lc10"] if torch else []
        command = [self.variables["CXX"], "-std=c++20", "-shared", "-fPIC", source, "-o", path]
        self.run(*command, f"-I{self.prefix}/include", "-Wl,--no-as-needed", *linked, *flags)
        return path


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def driver(folder, answer):
    """A folder with an `nvidia-smi` that lists one GPU: the only part that is ever faked."""
    return script(folder / "driver" / "nvidia-smi", f"echo '{answer}'").parent


def fetch(prefix, *specs, only=None):
    """Install from conda-forge; with `only`, that package without its dependencies."""
    code = f"from support.doctor import _fetch; _fetch({str(prefix)!r}, {specs!r}, {only!r})"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[1], check=True)
    return prefix


def _fetch(prefix, specs, only):
    import os

    import rattler

    from toolpin.system import detect
    from toolpin.system.network.repodata import Channels
    from toolpin.workspace.model import Workspace

    workspace = Workspace.at(Path(prefix))
    channels = Channels(["conda-forge"], detect.conda_platform(), workspace.connection)
    records = channels.solve(specs, {"__glibc": detect.glibc(), "__linux": "5", "__unix": "0"})
    channels.wait(
        lambda: rattler.install(
            [record for record in records if only in (None, record.name.normalized)],
            prefix,
            cache_dir=workspace.caches.packages,
            client=rattler.Client.from_config(workspace.connection.config),
            show_progress=False,
        )
    )
    os._exit(0)  # py-rattler now and then crashes while the interpreter shuts down.
