import dataclasses
import json

import pytest

from toolpin.build.recipes.known_recipes import KnownRecipes
from toolpin.workspace import install_record
from toolpin.workspace.environment import Environment
from toolpin.workspace.model import Workspace


class Sandbox:
    """A throwaway workspace, and a stand-in for toolpin's own recipes beside it."""

    def __init__(self, folder):
        # Characters that mean something to a shell, to ninja, to make or to nvcc.
        self.root = folder / """my $HOME: "it's" `here` #1"""
        self.built_in = folder / "built-in"
        self.folder = folder
        self.write("__init__.py", "", built_in=True)
        self.write("bench/__init__.py", "", built_in=True)

    def write(self, name, text, built_in=False):
        path = (self.built_in if built_in else self.root / "recipes") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def recipe(self, name, source="", file="k.cpp", built_in=False, **keys):
        keys = {"format": 1, "sources": [file], **keys}
        lines = [f"{key.replace('_', '-')} = {json.dumps(value)}" for key, value in keys.items()]
        self.write(f"{name}/recipe.toml", "\n".join(lines), built_in)
        self.write(f"{name}/__init__.py", "", built_in)
        return self.write(f"{name}/{file}", source, built_in)

    @property
    def available(self):
        return KnownRecipes(self.root, self.built_in)

    def environment(self, real):
        """The compilers of `real`, with a site-packages and a state folder of this sandbox's."""
        prefix = self.folder / "prefix"
        (prefix / "lib").mkdir(parents=True)
        (prefix / "bin").symlink_to(real.prefix / "bin")
        installation = dataclasses.replace(real.installation, prefix=prefix)
        return Environment(Workspace.at(self.root), real.name, installation, real.variables)


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(tmp_path / "first")


@pytest.fixture
def other_sandbox(tmp_path):
    return Sandbox(tmp_path / "another" / "place")


def describe(toolpin, root):
    dump = "import json, os; print(json.dumps(dict(os.environ)))"
    variables = json.loads(toolpin("run", "python", "-c", dump, cwd=root).stdout)
    installation = install_record.load(workspace := Workspace.at(root), "default")
    return Environment(
        workspace, "default", dataclasses.replace(installation, key="key"), variables
    )


@pytest.fixture(scope="session")
def cpu_tools(toolpin, cpu_workspace):
    return describe(toolpin, cpu_workspace)


@pytest.fixture(scope="session")
def cuda_tools(toolpin, cuda_workspace):
    return describe(toolpin, cuda_workspace)
