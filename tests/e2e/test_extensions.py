"""An unmodified torch extension builds in real environments, amid a hostile outer one."""

import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.e2e


@pytest.fixture
def real(cuda_workspace):
    return cuda_workspace


def test_just_in_time(inside, source, built_by_the_lock):
    built_by_the_lock(inside("python", source / "report.py").stdout)


def test_pip_without_build_isolation(inside, source, tmp_path, built_by_the_lock):
    site = tmp_path / "site"
    inside("pip", "install", "--no-build-isolation", "--no-index", "--target", site, source)
    built_by_the_lock(inside("python", source / "report.py", site).stdout)


def test_cmake(inside, source, tmp_path, built_by_the_lock):
    inside("cmake", "-S", source, "-B", tmp_path / "build")
    inside("cmake", "--build", tmp_path / "build", "--parallel", "2")
    built_by_the_lock(inside("python", source / "report.py", tmp_path / "build").stdout)


def test_plain_pixi_builds_from_the_two_files_alone(built_by_plain_pixi):
    assert built_by_plain_pixi["doubled"] == [2.0, 5.0]
    assert built_by_plain_pixi["nvcc"] == built_by_plain_pixi["headers"]
    assert built_by_plain_pixi["own_runtimes"] == [True]


def test_the_driver_stub_links_but_is_never_loaded(inside, tmp_path):
    main = tmp_path / "main.c"
    main.write_text("#include <cuda.h>\nint main(void) { return cuInit(0); }\n")
    inside("bash", "-c", '"$CC" "$0" -lcuda -o "$0.out"', main)
    [line] = [row for row in inside("ldd", f"{main}.out").stdout.splitlines() if "libcuda" in row]
    assert "libcuda.so.1" in line
    assert "stubs" not in line


def test_bare_names_are_the_locked_compilers(inside, cuda_workspace):
    names = ("gcc", "g++", "cc", "c++", "nvcc", "python", "pip", "ninja")
    found = inside("bash", "-c", 'command -v "$@"', "-", *names).stdout.split()
    folder = cuda_workspace / ".pixi" / "envs" / "default" / "bin"
    for name, path in zip(names, found, strict=True):
        assert path.startswith(f"{folder.parent}/")
        assert inside(path, "--version").stdout == inside(folder / name, "--version").stdout


def test_a_build_that_calls_ccache_itself_notices_an_edit_to_host_code(inside, tmp_path):
    script = 'cd "$0" && CCACHE_DIR=$0/ccache ccache nvcc -arch=sm_90 -MD -MF a.d -c a.cu && nm a.o'
    for name in ("before", "after"):
        (tmp_path / "a.cu").write_text(f"#ifndef __CUDA_ARCH__\nint {name};\n#endif\n")
        assert f" B {name}\n" in inside("bash", "-c", script, tmp_path).stdout


def test_the_user_site_is_hidden(inside):
    assert inside("python", "-c", "import site; print(site.ENABLE_USER_SITE)").stdout == "False\n"


def test_cpu_environment(toolpin, cpu_workspace, source, hostile):
    info = json.loads(toolpin("info", "--json", cwd=cpu_workspace).stdout)["toolchain"]
    output = toolpin("run", "python", source / "report.py", cwd=cpu_workspace, env=hostile).stdout
    report = json.loads(output.splitlines()[-1])
    assert (report["doubled"], report["gcc"], report["runtimes"]) == ([2.0, 5.0], info["gcc"], [])
    assert (info["nvcc"], info["torch_cuda"], info["archs"]) == (None, None, [])
    rules = (Path(report["file"]).parent / "build.ninja").read_text().splitlines()
    assert [line for line in rules if line.startswith("cxx = ") and "ccache" not in line]
