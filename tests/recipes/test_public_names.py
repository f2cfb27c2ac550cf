"""The public modules for recipe authors, and their older private names."""

import importlib
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import toolpin_kernels

NAMES = {
    "native_loader": "_native",
    "extension_loader": "_extension",
    "adam_reference": "_adam.reference",
}

USE_BOTH = """
import importlib, sys, torch
from toolpin_kernels.cpu_adam import CPUAdam, benchmark
from toolpin_kernels import _extension

for name in sys.argv[1:]:
    assert importlib.import_module(f"toolpin_kernels.{name}").OWN == name
param = torch.nn.Parameter(torch.ones(4))
param.grad = torch.ones(4)
CPUAdam([param], lr=0.5).step()
torch.testing.assert_close(param.data, torch.full((4,), 0.5))
"""


@pytest.mark.parametrize(("public", "private"), NAMES.items())
def test_both_names_give_the_same_module(public, private):
    module = importlib.import_module(f"toolpin_kernels.{public}")
    assert module is importlib.import_module(f"toolpin_kernels.{private}")
    assert module is getattr(toolpin_kernels, public)


def test_a_users_recipe_may_have_any_of_these_names(tmp_path):
    package = tmp_path / "toolpin_kernels"
    shutil.copytree(Path(toolpin_kernels.__file__).parent, package)
    names = [*NAMES, "native", "extension"]
    for name in names:
        (package / name).mkdir()
        (package / name / "__init__.py").write_text(f"from .. import _native\nOWN = {name!r}\n")
    subprocess.run([sys.executable, "-c", USE_BOTH, *names], cwd=tmp_path, check=True)
