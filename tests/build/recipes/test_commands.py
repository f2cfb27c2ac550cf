"""`toolpin build` and `toolpin bench`, as a user runs them."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from toolpin.build.recipes import built_kernels

pytestmark = pytest.mark.e2e

DOCS = Path(__file__).parents[3] / "docs" / "recipes.md"


@pytest.fixture
def example(cpu_workspace):
    """The recipe in the docs, written into the workspace."""
    blocks = re.findall(r"^```(?:toml|cpp|python)\n(.*?)^```", DOCS.read_text(), re.M | re.S)
    names = ("recipe.toml", "csrc/scale.cpp", "__init__.py", "benchmark.py")
    folder = cpu_workspace / "recipes" / "scale"
    (folder / "csrc").mkdir(parents=True)
    for name, text in zip(names, blocks, strict=True):
        (folder / name).write_text(text)
    yield folder
    shutil.rmtree(folder.parent)


@pytest.fixture(scope="module", autouse=True)
def no_kernels_left(cpu_tools, cuda_tools):
    yield
    for environment in (cpu_tools, cuda_tools):
        for folder in built_kernels.folders(environment.paths.site_packages):
            shutil.rmtree(folder)


def test_the_recipe_in_the_docs_is_timed_until_it_is_wrong(
    toolpin, cpu_workspace, example, tmp_path
):
    report = json.loads(toolpin("bench", "scale", "--quick", "--json", cwd=example).stdout)
    (tmp_path / "saved.json").write_text(json.dumps(report))
    outside_any_workspace = toolpin("bench", "--show", "saved.json", cwd=tmp_path)
    assert "scale on cpu" in outside_any_workspace.stdout
    assert [row["implementation"] for row in report["results"]] == ["toolpin", "torch"]
    assert report["machine"]["torch"].startswith(report["toolchain"]["torch"])

    source = example / "csrc/scale.cpp"
    source.write_text(source.read_text().replace("factor * in[i]", "factor + in[i]"))
    failed = toolpin("bench", "scale", "--quick", cwd=cpu_workspace, check=False)
    assert failed.returncode == 1
    assert "error: scale 4m/fp32: wrong result" in failed.stderr


def test_without_cuda_only_the_cpu_recipes_build(toolpin, cpu_workspace):
    built = toolpin("build", cwd=cpu_workspace)
    assert re.search("skipped [^:]*`fused_adam`", built.stderr)
    assert "toolpin_kernels.cpu_adam" in built.stderr
    assert "Up to date: toolpin_kernels.cpu_adam" in toolpin("build", cwd=cpu_workspace).stderr

    refused = toolpin("build", "fused_adam", cwd=cpu_workspace, check=False)
    assert refused.returncode == 1
    assert "`fused_adam` needs CUDA" in refused.stderr


def test_a_wheel_from_the_cuda_workspace_runs_its_benchmark_under_another_torch(
    toolpin, cuda_workspace, cpu_tools, cuda_tools, tmp_path
):
    wheel = toolpin("build", "--wheel", str(tmp_path), cwd=cuda_workspace).stdout.strip()
    site = tmp_path / "site"
    install = ["install", "--quiet", "--no-index", "--no-deps", "--target", site, wheel]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    done = subprocess.run(
        [cpu_tools.paths.python, "-m", "toolpin_kernels.bench", "--quick", "--json"],
        env={"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["toolchain"]["nvcc"] == cuda_tools.toolchain.nvcc
    assert report["machine"]["torch_cuda"] is None
    assert "cpu_adam" in {row["recipe"] for row in report["results"]}
    reasons = {row["recipe"]: row["reason"] for row in report["skipped"]}
    assert reasons["fused_adam"].startswith("built but not run")


@pytest.fixture
def own_recipes(cpu_workspace, cuda_workspace):
    yield
    for workspace in (cpu_workspace, cuda_workspace):
        shutil.rmtree(workspace / "recipes", ignore_errors=True)


@pytest.mark.usefixtures("own_recipes")
@pytest.mark.parametrize(("place", "kind"), [("cpu", "c"), ("cuda", "c"), ("cuda", "torch")])
def test_a_new_recipe_builds_and_benches_as_it_stands(
    toolpin, cpu_workspace, cuda_workspace, place, kind
):
    workspace = cuda_workspace if place == "cuda" else cpu_workspace
    toolpin("new", "mine", "--kind", kind, cwd=workspace)
    report = json.loads(toolpin("bench", "mine", "--quick", "--json", cwd=workspace).stdout)
    on_cpu = [row["implementation"] for row in report["results"] if row["device"] == "cpu"]
    assert (on_cpu, report["failures"]) == (["toolpin", "torch"], [])

    folder = workspace / "recipes" / "mine"
    database = json.loads((folder.parent / "compile_commands.json").read_text())
    entries = {Path(entry["file"]): entry for entry in database if "mine" in entry["output"]}
    assert set(entries) == set((folder / "csrc").iterdir())
    assert any(file.suffix == ".cu" for file in entries) == (place == "cuda")
    if entry := entries.get(folder / "csrc" / "cpu.cpp"):
        subprocess.run([*entry["arguments"], "-fsyntax-only"], cwd=entry["directory"], check=True)


@pytest.mark.usefixtures("own_recipes")
def test_a_failed_build_names_its_cause_if_the_toolchain_is_at_fault(
    toolpin, cpu_workspace, example
):
    source = next(example.rglob("*.cpp"))
    source.write_text("#include <cusparse.h>\n")
    failed = toolpin("build", example.name, cwd=cpu_workspace, check=False)
    assert failed.returncode == 1
    assert "[cuda-headers-missing]" in failed.stderr
    assert "`toolpin add " in failed.stderr
    source.write_text("int broken = undeclared;\n")
    failed = toolpin("build", example.name, cwd=cpu_workspace, check=False)
    assert failed.stderr.count("\nerror: ") == 1


def test_new_overwrites_nothing_and_takes_only_importable_names(toolpin, cpu_workspace):
    toolpin("new", "mine", cwd=cpu_workspace)
    for name, code, said in [
        ("mine", 1, "exists already"),
        ("fused_adam", 1, "is a built-in recipe"),
        ("my-kernel", 2, "try `my_kernel`"),
        ("../out", 2, "cannot be a recipe"),
        ("class", 2, "cannot be a recipe"),
    ]:
        refused = toolpin("new", name, cwd=cpu_workspace, check=False)
        assert (refused.returncode, said in " ".join(refused.stderr.split())) == (code, True)
    assert [path.name for path in (cpu_workspace / "recipes").iterdir()] == ["mine"]


EXTENSIONS = {
    "bound": """
        #include <pybind11/pybind11.h>
        PYBIND11_MODULE(its_own_name, m) { m.def("answer", [] { return 42; }); }
    """,
    "registered": """
        #include <torch/library.h>
        TORCH_LIBRARY(registered, m) { m.def("triple", [](int64_t x) { return 3 * x; }); }
    """,
}


@pytest.mark.usefixtures("own_recipes")
def test_ordinary_extensions_are_wrapped_and_pinned_to_their_torch(
    toolpin, cpu_workspace, cpu_tools, cuda_tools, tmp_path
):
    for name, source in EXTENSIONS.items():
        (folder := cpu_workspace / "recipes" / name).mkdir(parents=True)
        (folder / "ext.cpp").write_text(source)
        (folder / "recipe.toml").write_text('format = 1\nkind = "torch"\nsources = ["ext.cpp"]\n')
    wheel = toolpin("build", *EXTENSIONS, "--wheel", tmp_path, cwd=cpu_workspace).stdout.strip()
    use = (
        "import torch; from toolpin_kernels import bound, registered;"
        "print(bound.answer(), torch.ops.registered.triple(5))"
    )
    assert toolpin("run", "python", "-c", use, cwd=cpu_workspace).stdout == "42 15\n"

    assert re.search(r"-cp3\d+-cp3\d+-linux_", wheel)
    shutil.unpack_archive(wheel, site := tmp_path / "site", "zip")
    [metadata] = site.glob("*.dist-info/METADATA")
    assert f"Requires-Dist: torch=={cpu_tools.toolchain.torch}.*" in metadata.read_text()
    if cuda_tools.toolchain.torch != cpu_tools.toolchain.torch:
        other = subprocess.run([cuda_tools.paths.python, "-c", use], cwd=site, capture_output=True)
        assert f"built for torch {cpu_tools.toolchain.torch}, not" in other.stderr.decode()
