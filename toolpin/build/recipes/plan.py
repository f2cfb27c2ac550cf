"""The compiler commands for a recipe.

Commands run in the build folder and reach the user's files through links with plain names. So
no command contains the workspace's path: the library's bytes do not depend on it, and no character
in it means anything to ninja, to a shell, or to the shell that nvcc starts.
"""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from toolpin.build.recipes.recipe import Recipe
from toolpin.build.recipes.torch_flags import TorchFlags, torch_flags
from toolpin.errors import ToolpinError
from toolpin.workspace.environment import Environment

SPECS = "plain.specs"
"""g++'s own link rules. conda's replace them to add the environment as an rpath."""

_HIDDEN = ("-fvisibility=hidden", "-fvisibility-inlines-hidden")
_LINK = ("-shared", f"-specs={SPECS}", "-s", "-Wl,--gc-sections")
_SELF_CONTAINED = (
    "-static-libstdc++",
    "-static-libgcc",
    # Static libraries would otherwise export their symbols, whatever the visibility.
    "-Wl,--exclude-libs,ALL",
    "-Wl,--as-needed",
    # A missing symbol fails the build rather than the import.
    "-Wl,-z,defs",
)
_TORCH = ("-lc10", "-ltorch", "-ltorch_cpu", "-ltorch_python")
_TORCH_CUDA = ("-lc10_cuda", "-ltorch_cuda", "-lcudart")
_CUDART = ("-lcudart_static", "-ldl", "-lrt", "-lpthread")

# Each changes what a compiler or ninja does without appearing in a command.
_HIDDEN_INPUTS = re.compile(
    r"CPATH|(C|CPLUS|OBJC)_INCLUDE_PATH|LIBRARY_PATH|COMPILER_PATH|GCC_EXEC_PREFIX|LD_RUN_PATH"
    r"|(SUNPRO_)?DEPENDENCIES(_OUTPUT)?|NVCC_\w+|\w*FLAGS|INCLUDES|LIBRARIES|NINJA_\w+"
)


@dataclass(frozen=True)
class Step:
    """One command. Its paths are relative to the build folder."""

    output: str
    command: tuple[str, ...]
    after: tuple[str, ...] = ()
    """Outputs of other steps that it reads."""
    depfile: str | None = None
    """Where the command lists the other files that it read."""


@dataclass
class Plan:
    """How to make one recipe's library, and what to put in the build folder beforehand."""

    recipe: Recipe
    torch: TorchFlags | None = None
    """For a recipe of the kind `torch`."""
    steps: list[Step] = field(default_factory=list)
    links: dict[str, Path] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)

    @property
    def library(self) -> str | None:
        return self.steps[-1].output if self.steps else None

    def link_to(self, folder: Path) -> str:
        """A plain name, inside the build folder, for `folder`."""
        folder = folder.resolve()
        known = {target: name for name, target in self.links.items()}
        name = known.get(folder, f"{self.recipe.name}/in{len(self.links)}")
        self.links[name] = folder
        return name


@dataclass(frozen=True)
class Tools:
    """The environment's programs, and the variables to run them with."""

    environment: Environment
    cxx: str
    ninja: str
    variables: dict[str, str]

    @classmethod
    def of(cls, environment: Environment) -> "Tools":
        variables = {
            name: value
            for name, value in environment.variables.items()
            if not _HIDDEN_INPUTS.fullmatch(name)
        }
        variables["SOURCE_DATE_EPOCH"] = "0"
        cxx = _program(environment, variables.get("CXX", "g++"), "gxx")
        return cls(environment, cxx, _program(environment, "ninja", "ninja"), variables)

    @property
    def cuda_home(self) -> Path:
        paths = self.environment.paths
        return Path(self.variables.get("CUDA_HOME") or paths.cuda_home or paths.compilers)

    @property
    def nvcc(self) -> str:
        return _program(self.environment, str(self.cuda_home / "bin" / "nvcc"), "cuda-nvcc")


def _program(environment: Environment, name: str, package: str) -> str:
    found = shutil.which(name, path=environment.paths.compilers / "bin")
    if not found:
        raise ToolpinError(
            f"the environment `{environment.name}` has no `{os.path.basename(name)}`",
            hint=f"add `{package}` to the dependencies in `pixi.toml`",
        )
    return found


def plan(recipe: Recipe, headers: Sequence[Path], tools: Tools) -> Plan:
    """Compile each source of `recipe` with `headers` on the include path, and link them."""
    if not recipe.sources:
        return Plan(recipe)
    result = Plan(recipe, torch_flags(tools.environment) if recipe.kind == "torch" else None)
    common = [f"-I{result.link_to(folder)}" for folder in headers]
    system = [tools.environment.paths.compilers / "include"]
    # An extension may include torch's CUDA headers from plain C++.
    if recipe.device == "cuda" or (result.torch and tools.environment.toolchain.nvcc):
        system = [tools.cuda_home / "include", *tools.cuda_home.glob("include/cccl"), *system]
    if result.torch:
        system = [*map(Path, result.torch.includes), *system]
        common += [f"-DTORCH_EXTENSION_NAME={recipe.name}", *result.torch.defines]
    common += [word for folder in dict.fromkeys(system) for word in ("-isystem", str(folder))]
    for number, source in enumerate(recipe.sources):
        result.steps.append(_compile(result, number, source, common, tools))
    result.steps.append(_link(result, tools))
    return result


def _compile(plan: Plan, number: int, source: Path, common: list[str], tools: Tools) -> Step:
    recipe = plan.recipe
    stem = f"{recipe.name}/{number}_{re.sub(r'[^A-Za-z0-9]', '_', source.stem)}"
    host = ["-fPIC", *(() if plan.torch else _HIDDEN), *(["-fopenmp"] if recipe.openmp else [])]
    # An `assert` in one of the environment's headers would otherwise record where that is.
    places = dict.fromkeys([tools.environment.paths.compilers, tools.cuda_home])
    host += [f"-ffile-prefix-map={place}=/toolchain" for place in places]
    if source.suffix == ".cu":
        # nvcc puts the real path of its input, unescaped, into shell commands: give it a stand-in.
        unit = f"{stem}.cu"
        plan.texts[unit] = _include(
            f"{os.path.basename(plan.link_to(source.parent))}/{source.name}"
        )
        compiler = [tools.nvcc, "-ccbin", tools.cxx, "-Xcompiler", ",".join(host)]
        compiler += _architectures(recipe, tools.environment)
        compiler += plan.torch.nvcc_flags if plan.torch else ()
        flags = recipe.nvcc_flags
    else:
        unit = f"{plan.link_to(source.parent)}/{source.name}"
        compiler = [tools.cxx, *host]
        flags = recipe.cxx_flags
    output, depfile = f"{stem}.o", f"{stem}.d"
    command = (*compiler, *_defaults(plan, flags), *common, *flags)
    return Step(output, (*command, "-MD", "-MF", depfile, "-c", unit, "-o", output), (), depfile)


def _include(path: str) -> str:
    if '"' in path:
        raise ToolpinError(
            f"nvcc cannot compile `{os.path.basename(path)}`: its name contains a double quote",
            hint="rename the file",
        )
    return f'#include "{path}"\n'


def _defaults(plan: Plan, flags: Sequence[str]) -> list[str]:
    """The usual flags, less those that the recipe sets itself: nvcc objects to a repeat."""
    standard = f"-std=c++{plan.torch.standard if plan.torch else 17}"
    usual = {standard: ("-std", "--std"), "-O3": ("-O", "--optimize")}
    return [flag for flag, family in usual.items() if not any(f.startswith(family) for f in flags)]


def _architectures(recipe: Recipe, environment: Environment) -> list[str]:
    if not environment.toolchain.archs:
        raise ToolpinError(
            f"`{recipe.name}` needs a GPU architecture to build for, and the workspace names none",
            hint="name one with `toolpin init --arch 9.0` or `toolpin init --gpu h100`",
        )
    return [flag for arch in environment.toolchain.archs for flag in arch.gencode]


def _link(plan: Plan, tools: Tools) -> Step:
    recipe, objects = plan.recipe, tuple(step.output for step in plan.steps)
    output = f"{recipe.name}/lib{recipe.name}.so"
    command = [tools.cxx, *_LINK, *(() if plan.torch else _SELF_CONTAINED)]
    command += [*objects, "-o", output, *recipe.link_flags]
    if recipe.openmp:
        # Dynamic, so that the name resolves to the runtime that torch has loaded already.
        command.append("-fopenmp")
    if plan.torch:
        command += [*(f"-L{folder}" for folder in plan.torch.libraries), *_TORCH]
    if recipe.device == "cuda":
        libraries = tools.cuda_home / "lib64"
        command += [f"-L{libraries}", f"-L{libraries / 'stubs'}"]
        command += _TORCH_CUDA if plan.torch else _CUDART
    command.append(f"-L{tools.environment.paths.compilers / 'lib'}")
    if not recipe.link_flags:  # Then it reads only the toolchain's own libraries.
        return Step(output, tuple(command), objects)
    depfile = f"{recipe.name}/link.d"
    return Step(output, (*command, f"-Wl,--dependency-file={depfile}"), objects, depfile)
