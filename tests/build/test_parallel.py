"""setuptools' extensions compile side by side, with the results of a serial build."""

import json
import subprocess

import pytest
from support import sources
from support.doctor import Activated

from toolpin.build import startup
from toolpin.build.startup import _toolpin_parallel as parallel

pytestmark = pytest.mark.e2e

SETUP = """from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
{command}
def extension(name, *files, **more):
    return Extension(name, ["shared.cpp", *files], define_macros=[("NAME", name)], **more)
setup(name="twins", version="1", py_modules=[], cmdclass=dict(build_ext=build_ext),
      ext_modules=[{extensions}])
"""
TWINS = 'extension("one", "a.cpp", "same.cpp"), extension("two", "b.cpp", "same.cpp")'
FILES = {"shared.cpp": 'extern "C" int NAME() { return 1; }\n', "broken.cpp": "no code\n"}
FILES |= {
    f"{name}.cpp": f'extern "C" int from_{name}() {{ return 1; }}\n' for name in ("a", "b", "same")
}
NINJA = "from torch.utils.cpp_extension import BuildExtension as build_ext"
OWN_STEP = """class build_ext(build_ext):
    def build_extension(self, extension):
        open("steps", "a").write(extension.name)
        super().build_extension(extension)
"""
# With `MEET`, a compile goes on only once that many have started.
WRAPPER = """#!/bin/sh
for word; do case $word in *.cpp) echo "${word##*/}" >>"${0%/*}/started";; esac; done
for _ in $(seq 600); do
  [ "$(wc -l <"${0%/*}/started")" -lt "${MEET:-0}" ] || exec "$@"
  sleep 0.1
done
exit 1
"""


@pytest.fixture(scope="module")
def real(toolpin, cpu_workspace):
    return Activated(toolpin, cpu_workspace)


@pytest.fixture
def build(real, tmp_path):
    def run(command="", extensions=TWINS, times=None, **more):
        setup = SETUP.format(command=command, extensions=extensions)
        sources.write(tmp_path, FILES | {"setup.py": setup, "times": json.dumps(times or {})})
        (wrapper := tmp_path / "wrapper").write_text(WRAPPER)
        wrapper.chmod(0o755)
        variables = real.variables | startup.variables({}) | {parallel.VARIABLE: "times"}
        variables |= {"CCACHE_DIR": str(tmp_path / "ccache"), "CCACHE_PREFIX": str(wrapper)}
        variables |= {"MAX_JOBS": "1", "TMPDIR": str(tmp_path), **more}
        words = [real.python, "setup.py", "build_ext", "--inplace"]
        return subprocess.run(words, cwd=tmp_path, env=variables, capture_output=True, text=True)

    def defined(name):
        listed = subprocess.check_output(
            ["nm", "-D", "--defined-only", *tmp_path.glob(f"{name}.*so")]
        )
        return {one for one in listed.decode().split()[2::3] if not one.startswith("_")}

    run.defined, run.started = defined, lambda: (tmp_path / "started").read_text().split()
    return run


@pytest.mark.parametrize(("command", "at_once"), [("", 6), (NINJA, 6), (OWN_STEP, 3)])
def test_extensions_that_share_a_file_each_get_their_own_code(build, tmp_path, command, at_once):
    done = build(command, MAX_JOBS="6", MEET=str(at_once))
    assert done.returncode == 0, done.stdout + done.stderr
    assert build.defined("one") == {"one", "from_a", "from_same"}
    assert build.defined("two") == {"two", "from_b", "from_same"}
    assert command != OWN_STEP or (tmp_path / "steps").read_text() == "onetwo"


def test_the_longest_start_first_and_an_equal_compile_runs_once(build):
    assert build(times={"b.cpp": 99, "same.cpp": 80, "a.cpp": 50}).returncode == 0
    assert build.started() == ["b.cpp", "same.cpp", "a.cpp", "shared.cpp", "shared.cpp"]


@pytest.mark.parametrize("is_optional", [True, False])
def test_an_error_is_that_of_its_extension(build, is_optional):
    done = build(extensions=f'extension("bad", "broken.cpp", optional={is_optional}), {TWINS}')
    assert (done.returncode == 0) == is_optional
    assert done.stderr.count("broken.cpp:1:1: error") == 1
    assert "Traceback" not in done.stderr
    assert not is_optional or build.defined("two") == {"two", "from_b", "from_same"}
