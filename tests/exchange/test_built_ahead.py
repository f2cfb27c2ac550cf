"""Packs, images and the CI cache carry what is built ahead, so that a first job only links."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import passing
from support.channel import TRIPLET, Channel, Package
from support.doctor import Activated
from support.sources import write
from support.workflow import Runner

pytestmark = pytest.mark.e2e

# It builds where torch's loader would, and starts much faster.
LOADER = f"""import ctypes, os, pathlib, subprocess
def load(name, flags=""):
    (folder := pathlib.Path(os.environ["TORCH_EXTENSIONS_DIR"], name)).mkdir(0o777, True, True)
    (folder / "build.ninja").write_text(
        f"rule compile\\n command = {TRIPLET}-g++ -fPIC {{flags}} -c $in -o $out\\n"
        "rule link\\n command = {TRIPLET}-g++ -shared -Wl,--as-needed $in -o $out\\n"
        f"build op.o: compile {{pathlib.Path(__file__).absolute().with_name('op.cpp')}}\\n"
        "build op.so: link op.o\\n"
    )
    subprocess.run(["ninja", "--quiet", "-C", folder], check=True)
    print(ctypes.CDLL(folder / "op.so").value(), folder)
"""
FILES = {
    "ops/__init__.py": LOADER,
    "ops/op.cpp": '#include "value.h"\nextern "C" int value() { return VALUE; }\n',
    "ops/value.h": "#define VALUE 42\n",
    "notes.txt": "",
}
PLAIN, NATIVE = "import ops; ops.load('plain')", "import ops; ops.load('native', '-march=native')"
READ_ONLY = 'mount --bind "$TOP" "$TOP"; mount -o remount,bind,ro "$TOP"'


class Origin:
    """The workspace from which each route starts. No two commands share a ccache."""

    def __init__(self, toolpin, pixi, variables, real, top):
        self._toolpin, self.top, self.root = toolpin, top, top / "project"
        self._log = top / "compiler.log"
        self.variables = variables | {"TOOLPIN_PIXI": str(pixi)}
        self.variables["PIXI_CACHE_DIR"] = str(top / "cache")
        ccache = Package(
            "ccache", "4.11", files={"bin/ccache": passing.passing_to(real / "bin/ccache")}
        )
        channel = Channel(
            top / "channel", [ccache, *passing.packages(real, {f"{TRIPLET}-g++": self._log})]
        )
        self("init", "--cpu", "-c", channel.url, cwd=write(self.root, FILES))
        self("add", "ccache")
        with (self.root / "pixi.toml").open("a") as file:
            file.write(f'\n[tool.toolpin.first-use]\nplain = "{PLAIN}"\nnative = "{NATIVE}"\n')

    def __call__(self, *words, cwd=None, **changes):
        shutil.rmtree(own := self.top / "own", ignore_errors=True)
        variables = self.variables | {"TOOLPIN_CACHE_DIR": own} | changes
        return self._toolpin(*words, cwd=cwd or self.root, env=variables)

    def compiles(self):
        """How many there were since the last call."""
        count = self._log.read_text().count(" -c ")
        self._log.write_text("")
        return count


@pytest.fixture(scope="module")
def origin(toolpin, pixi, outer_environment, cpu_workspace, tmp_path_factory):
    real, top = Activated(toolpin, cpu_workspace).prefix, tmp_path_factory.mktemp("origin")
    return Origin(toolpin, pixi, outer_environment, real, top)


def unpacked(origin, top):
    """Like each route, it returns the folder of the job, and the command that starts it."""
    origin("build", "plain", "native")
    origin("pack", archive := origin.top / "env.tar")
    origin("unpack", archive, top / "workspace", PIXI_CACHE_DIR="")
    return top / "workspace", [sys.executable, "-m", "toolpin", "run"]


def exported(origin, kind, top):
    """The file with `top` for its root, and a function that runs its steps with our toolpin."""
    text = origin("export", kind).stdout.replace("\\\n", "")
    text = re.sub(r"(?<![\w/])/(workspace|etc|opt|tmp/toolpin-packages)\b", rf"{top}\g<0>", text)
    program = write(top / "bin", {"toolpin": passing.passing_to(sys.executable, "-m", "toolpin")})
    (program / "toolpin").chmod(0o755)
    for name in ("etc/profile.d", "workspace"):
        (top / name).mkdir(parents=True)
    variables = origin.variables | {"TOOLPIN_CACHE_DIR": f"{top}/opt/toolpin/cache"}
    variables["PATH"] = f"{program}:{variables['PATH']}"

    def run(script):
        subprocess.run(["sh", "-ec", script], cwd=top / "workspace", env=variables, check=True)

    return text, run


def from_dockerfile(origin, top):
    text, run = exported(origin, "dockerfile", top)

    def build(lines):
        for word, _, rest in (line.partition(" ") for line in lines.splitlines()):
            if word == "COPY":
                source, target = json.loads(rest[rest.index("[") :])
                tar = f"tar -C {origin.root} --exclude=.pixi -c .{source.removeprefix('/files')}"
                run(f"{tar} | tar -x {target.rstrip('/')}")
            elif word == "RUN":
                run(re.sub(r"^--mount=type=cache,\S+", "", rest))

    build(text.partition("WORKDIR")[2])
    origin.compiles()
    # After an edit to other code, a builder repeats the last steps with the cache that it has kept.
    shutil.rmtree(top / "workspace/.pixi/envs/default/var/toolpin/first-use")
    build(text.partition("# Your code comes last.")[2])
    assert origin.compiles() == 0
    [cache] = set(re.findall(r"type=cache,target=(\S+)", text))
    shutil.rmtree(cache)
    return top / "workspace", json.loads(re.search(r"^ENTRYPOINT (.*)", text, re.M)[1])


def from_definition(origin, top):
    """Its job runs in the user's own copy of the code."""
    text, run = exported(origin, "apptainer", top)
    sections = dict(part.split("\n", 1) for part in text.split("\n%")[1:])
    for source, target in map(shlex.split, sections["files"].strip().splitlines()):
        run(f"install -D {origin.root / source} {target}")
    run(sections["post"][sections["post"].index("export ") :])
    assert sorted(os.listdir(top / "workspace")) == [".pixi", "pixi.lock", "pixi.toml"]
    assert not [*top.glob("opt/**/ccache")]
    shutil.copytree(origin.root, top / "mine", ignore=shutil.ignore_patterns(".pixi"))
    return top / "mine", ["sh", "-c", sections["environment"] + sections["runscript"], "run"]


@pytest.fixture(scope="module", params=[unpacked, from_dockerfile, from_definition])
def arrived(request, origin, tmp_path_factory):
    if subprocess.run("unshare --map-root-user --mount true", shell=True).returncode:
        pytest.skip("this machine allows no mount namespaces")
    top = tmp_path_factory.mktemp("arrived")
    return top, *request.param(origin, top)


@pytest.fixture
def job(arrived, origin, tmp_path):
    """Run code after some mounts. Returns the number of compiles, and the loader's folder."""
    top, folder, start = arrived
    caches = ("PIXI_", "TOOLPIN_CACHE", "XDG_", "CCACHE_")
    variables = {k: v for k, v in origin.variables.items() if not k.startswith(caches)}
    variables |= {"TOP": str(top), "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}

    def run(code, mounts=":", user=0, **changes):
        script = f'{mounts}; cd "$PWD"; exec unshare --map-user={user} --map-group={user} "$@"'
        apart = ["unshare", "--map-root-user", "--mount", "--uts", "sh", "-ec", script, "sh"]
        origin.compiles()
        done = subprocess.run(
            [*apart, *start, "python", "-c", code],
            cwd=folder,
            env=variables | changes,
            capture_output=True,
            text=True,
        )
        assert done.stdout.startswith("42 "), done.stdout + done.stderr
        return origin.compiles(), Path(done.stdout.split()[1])

    return run


def test_another_processor_compiles_only_for_march_native(job, tmp_path):
    (tmp_path / "cpuinfo").write_text("model : 0\nflags : sse2\n")
    other = f"hostname other; mount --bind {tmp_path}/cpuinfo /proc/cpuinfo"
    assert job(PLAIN, other)[0] == 0
    assert (job(NATIVE)[0], job(NATIVE, other)[0]) == (0, 1)


def test_another_user_compiles_nothing(job, arrived, tmp_path):
    state = arrived[0] / "workspace/.pixi/envs/default/var/toolpin"
    assert all(path.stat().st_mode & 0o004 for path in state.glob("first-use/**/*"))
    subprocess.run(["chmod", "-R", "a-w", arrived[0]], check=True)
    try:
        compiles, folder = job(PLAIN, user=1234)
    finally:
        subprocess.run(["chmod", "-R", "u+w", arrived[0]], check=True)
    assert (compiles, folder.is_relative_to(tmp_path / ".cache")) == (0, True)


def test_a_read_only_folder_with_a_read_only_home_compiles_nothing(job, arrived, tmp_path):
    compiles, folder = job(PLAIN, READ_ONLY, 1234, HOME=str(arrived[0]))
    assert (compiles, folder.is_relative_to(own := tmp_path / "toolpin-1234")) == (0, True)
    assert own.stat().st_mode & 0o777 == 0o700


def test_no_home_and_dockers_tmpfs_leave_a_folder_to_link_in(job, arrived):
    mounts = f'{READ_ONLY}; mount -t tmpfs -o noexec none "$TMPDIR"; mount -t tmpfs none /var/tmp'
    compiles, folder = job(PLAIN, mounts, 1234, HOME=f"{arrived[0]}/none")
    assert (compiles, folder.is_relative_to("/var/tmp/toolpin-1234")) == (0, True)


def test_a_workflow_compiles_an_op_once_for_each_edit(origin, tmp_path):
    root = tmp_path / "repository"
    shutil.copytree(origin.root, root, ignore=shutil.ignore_patterns(".pixi"))
    workflow = origin("ci", "github", cwd=root).stdout
    # Other tests run these two, which would take most of the time.
    workflow = re.sub(r"toolpin doctor|(?s:: \"\$\{TOOLPIN_SPEC.*?GITHUB_PATH\")", "exit", workflow)

    def job(name):
        runner = Runner(tmp_path / name, tmp_path / "saved", origin.variables)
        runner.variables["TOOLPIN_PIXI"] = origin.variables["TOOLPIN_PIXI"]
        runner.variables["PATH"] = f"{Path(sys.executable).parent}:{runner.variables['PATH']}"
        runner.run(workflow, root)
        return origin.compiles(), len(runner.stored)

    origin.compiles()
    assert job("first") == (2, 2)
    write(root, {"notes.txt": "edited"})
    assert job("second") == (0, 0)
    write(root, {"ops/value.h": "#define VALUE 43\n"})
    assert job("third") == (2, 1)
