"""`recipe.toml`: what a kernel is built from."""

import keyword
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from toolpin import toml
from toolpin.errors import ToolpinError, did_you_mean

FILE_NAME = "recipe.toml"
FORMAT = 1
KINDS = ("c", "torch")
SUFFIXES = (".cu", ".cpp", ".cc", ".cxx")

_MODULES = ("bench", "native_loader", "extension_loader", "adam_reference")
"""Those of `toolpin_kernels`. A recipe of the same name would hide one from all the others."""
_EXAMPLES = {
    "format": str(FORMAT),
    "kind": '"torch"',
    "description": '"What the kernel does"',
    "sources": '["csrc/kernel.cpp"]',
    "include-dirs": '["csrc/include"]',
    "cxx-flags": '["-fno-math-errno"]',
    "nvcc-flags": '["--use_fast_math"]',
    "link-flags": '["-lm"]',
    "openmp": "true",
    "requires": '["cpu_adam"]',
    "optional": '["fused_adam"]',
}
_TYPE_NAMES = {int: "a whole number", str: "a string", bool: "true or false", list: "a list"}


@dataclass(frozen=True)
class Recipe:
    folder: Path
    kind: str = "c"
    description: str = ""
    sources: tuple[Path, ...] = ()
    include_dirs: tuple[Path, ...] = ()
    cxx_flags: tuple[str, ...] = ()
    nvcc_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    openmp: bool = False
    requires: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def file(self) -> Path:
        return self.folder / FILE_NAME

    @property
    def device(self) -> Literal["cuda", "cpu"]:
        return "cuda" if any(source.suffix == ".cu" for source in self.sources) else "cpu"


def load(folder: Path, built_in: Path) -> Recipe:
    """Read and check the recipe in `folder`.

    A path such as `../_adam/csrc` that leads nowhere from `folder` is tried among the recipes
    in `built_in`, so a workspace's recipe can use their shared code.
    """
    check_name(folder.name, folder)
    table = _Table(folder / FILE_NAME)
    table.check_format()
    table.check_keys()

    def locate(text: str) -> Path:
        path = folder / text
        if not path.exists() and text.startswith("../") and (built_in / text[3:]).exists():
            return built_in / text[3:]
        return path

    recipe = Recipe(
        folder=folder,
        kind=table.value("kind", "c"),
        description=table.value("description", ""),
        sources=tuple(dict.fromkeys(map(locate, table.strings("sources")))),
        include_dirs=tuple(map(locate, table.strings("include-dirs"))),
        cxx_flags=table.strings("cxx-flags"),
        nvcc_flags=table.strings("nvcc-flags"),
        link_flags=table.strings("link-flags"),
        openmp=table.value("openmp", False),
        requires=table.strings("requires"),
        optional=table.strings("optional"),
    )
    _check_values(recipe, table)
    return recipe


def check_name(name: str, folder: Path) -> None:
    if name in _MODULES or name.startswith("_"):
        raise ToolpinError(
            f"`{folder}` cannot be a recipe: {quoted(_MODULES)} and names that start with `_` "
            "are reserved",
            hint="rename the folder",
        )
    if not (name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
        raise ToolpinError(
            f"`{folder}` cannot be a recipe: Python could not import `toolpin_kernels.{name}`",
            hint="name the folder with ASCII letters, digits and `_`, as in `my_kernel`",
        )


def _check_values(recipe: Recipe, table: "_Table") -> None:
    if recipe.kind not in KINDS:
        hint = did_you_mean(recipe.kind, KINDS) or f"the kinds are {quoted(KINDS)}"
        raise table.error(f"`kind` cannot be `{recipe.kind}`", hint)
    if not recipe.sources and not recipe.requires:
        raise table.misspelt("sources", "lists no file")
    for source in recipe.sources:
        if source.suffix not in SUFFIXES:
            raise table.error(
                f"`sources` lists `{source.name}`, which is neither CUDA nor C++",
                f"sources end in {', '.join(SUFFIXES)}; headers need no listing",
            )
        if not source.is_file():
            raise table.error(f"`sources` lists `{source}`, which is not a file", _near(source))
    for folder in recipe.include_dirs:
        if not folder.is_dir():
            raise table.error(
                f"`include-dirs` lists `{folder}`, which is not a folder", _near(folder)
            )
    for flag in recipe.nvcc_flags:
        if "$" in flag or "`" in flag:
            raise table.error(
                f"`nvcc-flags` contains {flag!r}, which nvcc would hand to a shell to expand",
                "define a macro that needs a dollar sign or a backtick in a header",
            )


def _near(path: Path) -> str:
    neighbours = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
    close = did_you_mean(path.name, [name for name in neighbours if name != path.name])
    return close or "paths start at the recipe's folder, use `/`, and are not patterns"


class _Table:
    """The file's keys, read with messages that name the file and the key."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.values = toml.read(file)

    def error(self, message: str, hint: str) -> ToolpinError:
        return ToolpinError(f"in `{self.file}`, {message}", hint=hint)

    def misspelt(self, key: str, problem: str) -> ToolpinError:
        return self.error(f"`{key}` {problem}", f"write it as `{key} = {_EXAMPLES[key]}`")

    def check_format(self) -> None:
        found = self.value("format", FORMAT)
        if found > FORMAT:
            raise ToolpinError(
                f"`{self.file}` has format {found}, and this toolpin reads format {FORMAT}",
                hint="upgrade toolpin",
            )
        if found < 1:
            raise self.misspelt("format", f"cannot be {found}")

    def check_keys(self) -> None:
        for key, value in self.values.items():
            if key not in _EXAMPLES:
                if isinstance(value, dict):
                    raise self.error(f"`[{key}]` is not known", "a recipe has no tables: drop it")
                listed = "the keys are " + quoted(_EXAMPLES)
                hint = did_you_mean(key, list(_EXAMPLES)) or listed
                raise self.error(f"`{key}` is not a known key", hint)
        if "format" not in self.values:
            raise self.misspelt("format", "is missing")

    def value(self, key: str, default: Any) -> Any:
        value = self.values.get(key, default)
        if type(value) is not type(default):
            raise self.misspelt(key, f"must be {_TYPE_NAMES[type(default)]}, not {value!r}")
        return value

    def strings(self, key: str) -> tuple[str, ...]:
        items = self.value(key, [])
        for item in items:
            if not isinstance(item, str) or not item or any(stop in item for stop in "\n\r\0"):
                raise self.misspelt(key, f"must list strings of one line, not {item!r}")
        return tuple(items)


def visible_files(folder: Path) -> list[str]:
    """The relative paths of the files under `folder`, less hidden ones and bytecode."""
    found = []
    for parent, inner, names in os.walk(folder):
        inner[:] = [name for name in inner if not name.startswith((".", "__pycache__"))]
        inside = Path(parent).relative_to(folder)
        found += [(inside / name).as_posix() for name in names if not name.startswith(".")]
    return sorted(found)


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
