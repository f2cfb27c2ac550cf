"""What a build is told about GPUs. This machine's own is a fake `nvidia-smi`."""

import json
import shutil
import subprocess
import sys

import pytest
from support import sources
from support.doctor import script
from support.index import publish, sdist, wheel
from support.server import serve

from toolpin.build import target_gpu
from toolpin.build.packages import failure
from toolpin.documents.manifest.known_packages import Extension
from toolpin.system import detect
from toolpin.toolchain import facts, gpus
from toolpin.toolchain.arch import Arch, parse_archs
from toolpin.toolchain.model import Toolchain

TWO = Toolchain(nvcc="13.0.88", archs=parse_archs(["7.5;9.0;9.0a+PTX"]))
ASK = "import os; os.system('nvidia-smi --query-gpu=name --format=csv,noheader')"
TARGET, OWN = "NVIDIA T4\nNVIDIA H100\n", "this machine's\n"


@pytest.fixture
def machine(tmp_path, no_gpu):
    driver = script(tmp_path / "driver" / "nvidia-smi", f'echo "{OWN.strip()}"').parent
    return {"PATH": f"{driver}:{no_gpu}"}


@pytest.fixture
def run(tmp_path, machine):
    def python(variables, *words, program=sys.executable):
        options = {"cwd": tmp_path, "env": machine | variables, "text": True}
        return subprocess.run([program, *words], capture_output=True, **options)

    return python


@pytest.fixture
def building(tmp_path):
    return lambda toolchain: target_gpu.for_build(tmp_path / "a 'b", toolchain, Extension("x"), {})


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--query-gpu=compute_cap --format=csv", "compute_cap\n7.5\n9.0\n"),
        ("--query-gpu gpu_name,fan.speed -i 1 --format=csv,noheader", "NVIDIA H100, [N/A]\n"),
        ("--query-gpu=memory.total --id=0 --format=csv,nounits", "memory.total [MiB]\n14336\n"),
        ("-L", "GPU 1: NVIDIA H100 (UUID: GPU-"),
        ("-q", "Product Name : NVIDIA H100"),
        ("", "Driver Version: 580.65.06    CUDA Version: 13.0"),
    ],
)
def test_nvidia_smi_tells_of_the_target(run, building, arguments, expected):
    done = run(building(TWO), "-c", f"import os; os.system('nvidia-smi {arguments}')")
    assert expected in done.stdout


def test_toolpin_reads_it_like_the_real_one(building, tmp_path):
    building(TWO)
    found = detect.gpus({"PATH": str(tmp_path / "a 'b")})
    assert (found.driver, found.archs) == ("580.65.06", parse_archs(["7.5;9.0"]))


def test_each_architecture_has_a_gpu_of_its_own():
    for arch in set(facts.gpus().values()):
        assert gpus.find_arch(facts.typical_gpu(arch).name) == arch
    assert facts.typical_gpu(Arch(99, 0)).name == "GPU 99.0"


def test_a_cpu_toolchain_has_no_gpu(run, building, no_gpu):
    variables = building(Toolchain(archs=TWO.archs))
    assert run(variables, "-c", ASK).stdout == "No devices were found\n"
    code = "import shutil; print(shutil.which('nvidia-smi'))"
    assert run(variables | {"PATH": no_gpu}, "-c", code).stdout == "None\n"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["setup.py"], TARGET),
        (["-uW", "ignore", "-Xutf8", "./setup.py", "install"], TARGET),
        (["hooks/_in_process.py", "build_wheel"], TARGET),
        (["-c", f"{ASK}\nif 0: backend.build_wheel('.')"], TARGET),
        (["train.py", "setup.py"], OWN),
        (["-m", "train", "setup.py"], OWN),
        (["-c", ASK, "setup.py"], OWN),
    ],
)
def test_among_any_commands_only_a_build_is_told(run, tmp_path, words, expected):
    with_child = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {ASK!r}])"
    names = ("setup.py", "train.py", "hooks/_in_process.py")
    sources.write(tmp_path, dict.fromkeys(names, with_child))
    variables = target_gpu.for_installers(tmp_path / "gpu", TWO)
    assert run(variables, *words).stdout == expected
    assert run(variables | {"TOOLPIN_BUILD_GPUS": "off"}, *words).stdout == OWN


def test_the_users_sitecustomize_runs_once_behind_two_toolpins(run, building, tmp_path):
    variables = building(TWO)
    other = shutil.copytree(variables["PYTHONPATH"], tmp_path / "other")
    own = sources.write(tmp_path / "own", {"sitecustomize.py": "print('mine')"})
    variables["PYTHONPATH"] += f":{other}:{own}"
    done = run(variables, "-c", "import importlib.util as u; print(u.find_spec('torch'))")
    assert (done.stdout, done.stderr) == ("mine\nNone\n", "")


QUESTIONS = """import importlib.util, json
assert importlib.util.find_spec("torch")
import torch
from torch import cuda
from torch.utils import cpp_extension
torch.manual_seed(0), cuda.init(), cuda.is_current_stream_capturing()
def about():
    gpu = cuda.get_device_properties("cuda")
    basics = cuda.current_device(), cuda.get_device_name(), *cuda.get_device_capability()
    return [*basics, gpu.multi_processor_count, cuda.is_bf16_supported()]
with cuda.device(1):
    second = about()
flags = cpp_extension._get_cuda_arch_flags()
print(json.dumps([cuda.is_available(), about(), second, "sm_90" in cuda.get_arch_list(), flags]))
torch.ones(1).cuda()
"""


@pytest.mark.e2e
@pytest.mark.xdist_group("exec")
def test_torch_answers_and_refuses_real_use(run, building, wheel_workspace, tmp_path):
    (tmp_path / "setup.py").write_text(QUESTIONS)
    backend = "from setuptools import build_meta; build_meta.get_requires_for_build_wheel()"
    python = wheel_workspace / ".pixi/envs/default/bin/python"
    done = run(building(TWO), "-c", backend, program=python)
    assert done.stdout, done.stderr
    *answers, flags = json.loads(done.stdout)
    first, second = [0, "NVIDIA T4", 7, 5, 40, False], [1, "NVIDIA H100", 9, 0, 132, True]
    assert answers == [True, first, second, True]
    assert {flag[-2:] for flag in flags} == {"75", "90"}
    error = failure.first_error(done.stderr)
    assert error.startswith("RuntimeError: line 15 of `setup.py` uses a GPU")
    assert error.endswith(": torch.ones(1).cuda()")
    assert "`target-gpu = false`" in failure.hint_for("x", done.stderr, was_offline=False)


SETUP = """import subprocess
from setuptools import setup
seen = subprocess.getoutput("nvidia-smi --query-gpu=compute_cap --format=csv,noheader")
open("asker.py", "w").write(f"print({seen!r})")
needs = {"9.0": ["hopper"], "8.0": ["ampere"]}.get(seen, [])
setup(name="asker", version="1.0", py_modules=["asker"], install_requires=needs)
"""


@pytest.mark.e2e
@pytest.mark.xdist_group("pypi")
def test_locking_and_building_follow_the_target(with_python, machine, tmp_path):
    info = "Metadata-Version: 2.1\nName: asker\nVersion: 1.0\n"
    asker = sdist("asker", "1.0", {"PKG-INFO": info, "setup.py": SETUP})
    publish(tmp_path / "index", [asker, wheel("hopper", "1.0"), wheel("ampere", "1.0")])
    with serve(tmp_path / "index") as index:
        project = with_python(index)
        project.variables["PATH"] = machine["PATH"]

        def seen():
            return project("run", "python", "-Ic", "import asker").stdout

        project("add", "--pypi", "asker", env={"TOOLPIN_GPU": "a100"})
        assert "hopper" in (project.root / "pixi.lock").read_text()
        assert seen() == "9.0\n"
        project("remove", "asker")
        project("init", "--arch", "8.0")
        project("add", "--pypi", "asker")
        assert "hopper" not in (project.root / "pixi.lock").read_text()
        assert seen() == "8.0\n"
        sources.set_entry(project, "asker", "target-gpu = false")
        assert seen() == OWN
